"""Finds the skills under a directory."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..._internal.project_directory import ProjectDirectory, decode_text
from ...console.text import escape_control_characters
from ...core.messages import escape_surrogates
from ...errors import ToolError
from .front_matter import split_front_matter

SKILL_FILE_NAME = "skill.md"  # in any case
MAX_DEPTH = 6
MAX_NAME_CHARS = 255
MAX_DESCRIPTION_CHARS = 2_000
SKIPPED_DIRECTORIES = (".git", ".venv", "node_modules")

_TRAILING_COMMENT = re.compile(r"\s#.*")
_HEADING_LINE = re.compile(r"^#.*$", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    file: Path  # with symlinks resolved
    is_listed: bool  # whether the model is told of it

    @property
    def directory(self) -> Path:
        return self.file.parent

    def read_body(self) -> str:
        return _read_skill_file(self.file)[1]


def find_skills(directory: Path, boundary: Path | None = None) -> list[Skill]:
    """Return the skills in and under `directory`.

    One that cannot be read, or that a symlink places outside `boundary`, is skipped with a warning.
    """
    skills = []
    for file in _find_skill_files(directory):
        try:
            if boundary and not Path(os.path.realpath(file)).is_relative_to(boundary):
                raise ToolError(f"it is outside {boundary}. To use it, pass its directory with --skills.")
            skills.append(_read_skill(file))
        except ToolError as error:
            warn_of_skipped_file(file, str(error))
    return skills


def index_skills(skills: Iterable[Skill]) -> dict[str, Skill]:
    """Return `skills` by case-folded name. One whose name is taken uses that of its directory, or else is shadowed."""
    index: dict[str, Skill] = {}
    for skill in {skill.file: skill for skill in skills}.values():
        names = (skill.name, _get_directory_name(skill.file))
        if name := next((name for name in names if name.casefold() not in index), None):
            index[name.casefold()] = replace(skill, name=name)
        else:
            shadowing_file = index[skill.name.casefold()].file
            if shadowing_file.read_bytes() != skill.file.read_bytes():
                warn_of_skipped_file(skill.file, f"{shadowing_file} has the name {skill.name!r}.")
    return index


def truncate_description(description: str, max_chars: int) -> str:
    return description if len(description) <= max_chars else description[:max_chars] + "…"


def warn_of_skipped_file(file: Path, reason: str) -> None:
    warnings.warn(escape_control_characters(f"{file} is skipped: {reason}"), stacklevel=2)


def _find_skill_files(top: Path) -> Iterator[Path]:
    """Symlinks to directories are followed, because installers link skills into place."""
    visited_paths = set()
    for directory, subdirectories, file_names in os.walk(top, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        depth = len(Path(directory).relative_to(top).parts)
        name = min((name for name in file_names if name.lower() == SKILL_FILE_NAME), default=None)
        if name:
            yield Path(real_path, name)
        if depth == MAX_DEPTH or (name and depth > 0):  # a SKILL.md within a skill is one of its bundled files
            subdirectories.clear()
        subdirectories[:] = sorted(set(subdirectories).difference(SKIPPED_DIRECTORIES))


def _read_skill(link: Path) -> Skill:
    file = Path(os.path.realpath(link))
    if file.name.lower() != SKILL_FILE_NAME:  # a symlink to any other file must not disclose a secret
        file = ProjectDirectory(link.parent).resolve_path(link.name)
    fields, body = _read_skill_file(file)
    description = fields.get("description") or _get_first_paragraph(body)
    if not description:
        raise ToolError(f"{file.name} has neither a description nor instructions.")
    description = truncate_description(description, MAX_DESCRIPTION_CHARS)
    name = _TRAILING_COMMENT.sub("", fields.get("name", ""))
    if not 0 < len(name) <= MAX_NAME_CHARS:
        name = _get_directory_name(link)
    is_unlisted = fields.get("disable-model-invocation", "").lower().startswith(("true", "yes"))
    return Skill(escape_surrogates(name), escape_surrogates(description), file, is_listed=not is_unlisted)


def _read_skill_file(file: Path) -> tuple[dict[str, str], str]:
    return split_front_matter(decode_text(ProjectDirectory(file.parent).read_bytes(file)))


def _get_directory_name(file: Path) -> str:
    return escape_surrogates(" ".join(file.parent.name.split()))


def _get_first_paragraph(body: str) -> str:
    text = _HEADING_LINE.sub("", body).strip() or body
    return " ".join(text.partition("\n\n")[0].split())
