"""Agent Skills: directories of instructions, which a model loads when a task needs them."""

import os
from collections.abc import Callable, Iterable

from ..._internal.project_directory import resolve_directory
from ...errors import UsageError
from .discovery import Skill, find_skills
from .library import build_skill_tools

__all__ = ["skill_tools"]


def skill_tools(
    directory: str | os.PathLike[str], *more_directories: str | os.PathLike[str]
) -> list[Callable[..., str]]:
    """Create the tools with which a model loads the skills in `directory`.

    The name and description of each skill are added to the system prompt. The tools only read, and no field of a
    skill changes the agent's tools or approvals.

    Args:
        directory: A skill, which is a directory with a SKILL.md file, or a directory that contains skills.
        *more_directories: Further such directories. Of two skills with one name, the earlier takes precedence.

    Returns:
        The tools `load_skill(name)` and `read_skill_file(name, path)`, in that order.

    Raises:
        UsageError: A path is not a directory, or contains no skill.
    """
    return [*build_skill_tools(require_skills([directory, *more_directories]))]


def require_skills(directories: Iterable[str | os.PathLike[str]]) -> list[Skill]:
    """Return the skills in `directories`. Raises `UsageError` if one of them has none."""
    skills = []
    for directory in directories:
        found_skills = find_skills(resolve_directory(directory))
        if not found_skills:
            raise UsageError(f"There is no skill in {os.fspath(directory)!r}: no directory in it has a valid SKILL.md.")
        skills += found_skills
    return skills
