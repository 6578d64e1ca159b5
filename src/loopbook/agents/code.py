"""An agent that answers questions about the code in a directory and, with write=true, changes it."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from .._internal.project_directory import ProjectDirectory, resolve_directory
from .._internal.secret_files import has_secret_name
from ..agent import Agent, JournalLocation, Models
from ..toolkits.files import read_tools, write_tools
from ..toolkits.skills import require_skills
from ..toolkits.skills.discovery import Skill, find_skills
from ..toolkits.skills.library import build_skill_tools
from .project_instructions import NestedInstructions, list_enclosing_directories, read_root_instructions

PROJECT_SKILL_DIRECTORIES = (".agents/skills", ".claude/skills", ".github/skills")
MAX_SYSTEM_INSTRUCTION_CHARS = 32_000  # a system prompt cannot be compacted, so longer instructions go into a result
SYSTEM_PROMPT = (
    "You answer questions about the files in a project. You know nothing about it until you look, so never guess. "
    "First call search with one or two keywords. If the result points to another name or file, search for that name "
    "or call read_file. When you have seen the answer, give the exact name or value, then its file."
)
WRITE_INSTRUCTIONS = (
    " To change something, also call search first, to find its file and exact text. Only then call edit_file. "
    "write_file makes a new file, and shell runs a command."
)


def build(
    *,
    model: Models = None,
    journal: JournalLocation = None,
    folder: str = ".",
    write: bool = False,
    approve_shell: bool = False,
    expose: str = "",
    sample: bool = False,
    skills: Sequence[str] = (),
) -> Agent[str]:
    """Build the `code` agent.

    Args:
        model: The model, as for `Agent`.
        journal: The journal, as for `Agent`.
        folder: The project directory.
        write: Whether to add the tools `edit_file`, `write_file` and `shell`.
        approve_shell: Whether every shell command requires approval.
        expose: Additional directories that the shell may read, separated by commas.
        sample: Whether to use loopbook's own source code instead of `folder`.
        skills: Directories of skills, which take precedence over the project's own.

    Returns:
        The agent.

    Raises:
        UsageError: If `folder` or an entry of `expose` is not a valid directory, or one of `skills` has no skill.
    """
    root = resolve_directory(_get_sample_directory(write) if sample else folder)
    all_skills = require_skills(skills)
    root_instructions = ""
    if not sample:  # an installed package may be inside an unrelated repository
        all_skills += _find_project_skills(root)
        root_instructions = read_root_instructions(root)
    is_oversized = len(root_instructions) > MAX_SYSTEM_INSTRUCTION_CHARS
    nested_instructions = NestedInstructions(root, includes_root=is_oversized)
    tools: list[Callable[..., object]] = [*read_tools(root)]
    system_prompt = SYSTEM_PROMPT
    if write:
        from ..toolkits.shell import shell_tool

        exposed_directories = [path.strip() for path in expose.split(",") if path.strip()]
        exposed_directories += [str(skill.directory) for skill in all_skills if _should_expose(skill.directory, root)]
        shell = shell_tool(
            root,
            expose=exposed_directories,
            approval=approve_shell,
            check_changes=nested_instructions.refuse_uninformed_changes,
        )
        tools += [*write_tools(root), shell]
        system_prompt += WRITE_INSTRUCTIONS
    if all_skills:
        tools += build_skill_tools(all_skills)
    return Agent(
        model,
        name="code",
        system=system_prompt if is_oversized else f"{system_prompt}\n\n{root_instructions}".strip(),
        tools=tools,
        before_call=nested_instructions.refuse_uninformed_write if write else None,
        after_call=nested_instructions.prepend_to_result,
        journal=journal,
    )


def _find_project_skills(root: Path) -> Iterator[Skill]:
    """Yield the nearest first. A repository cannot make the agent read outside it through a symlink."""
    directories = list_enclosing_directories(root)
    repository = directories[0]
    for directory in reversed(directories):
        for name in PROJECT_SKILL_DIRECTORIES:
            yield from find_skills(directory / name, boundary=repository)


def _should_expose(skill_directory: Path, root: Path) -> bool:
    """Whether the shell must and may be given a skill's scripts. An exposed directory is readable without filtering."""
    if root.is_relative_to(skill_directory):
        return False
    if skill_directory.is_relative_to(root) and ProjectDirectory(root).is_visible(skill_directory):
        return False
    return not _contains_secret(skill_directory)


def _contains_secret(directory: Path) -> bool:
    for parent, subdirectories, file_names in os.walk(directory):
        for name in (*subdirectories, *file_names):
            if has_secret_name(name, os.path.basename(parent), is_directory=name in subdirectories):
                return True
    return False


def _get_sample_directory(write: bool) -> Path:
    """Changes go to a copy. Its path is fixed, so that another process can resume the run."""
    source = Path(__file__).parents[1]
    if not write:
        return source
    copy = user_cache_path("loopbook") / "code-sample"
    if not copy.exists():
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    return copy
