"""The tools through which a model reads a set of skills."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ..._internal.project_directory import OutsideRootError, ProjectDirectory, decode_text
from ...agent import Agent
from ...errors import ToolError
from ...tools.definition import Tool, as_tool, tool
from ...tools.pinned_text import PinnedText
from .discovery import MAX_DESCRIPTION_CHARS, Skill, index_skills, truncate_description

MAX_LISTED_FILES = 50
MAX_CATALOG_CHARS = 32_000  # a system prompt cannot be compacted
CATALOG_HEADER = (
    "Skills are instructions for particular tasks. If one of these fits the task, "
    "first call load_skill with its name, then follow it."
)


@dataclass(frozen=True)
class SkillTool(Tool):
    """A tool that can be called like its function. `skills` lets the command line add more to an agent's own."""

    function: Callable[..., str] = field(kw_only=True)
    skills: tuple[Skill, ...] = field(kw_only=True)

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        return self.function(*args, **kwargs)


def build_skill_tools(skills: Iterable[Skill]) -> list[SkillTool]:
    """Return `load_skill` and `read_skill_file`. Of two `skills` with one name, the first takes precedence."""
    index = index_skills(skills)
    listed_skills = [skill for skill in index.values() if skill.is_listed]

    def require_skill(name: str) -> Skill:
        key = name.strip().casefold()
        if skill := index.get(key) or index.get(key.replace("_", "-")):
            return skill
        names = ", ".join(skill.name for skill in listed_skills) or "none"
        raise ToolError(f"There is no skill named {name!r:.80}. The skills are: {names}.")

    @tool(effect="read", defer_loading=False)
    def load_skill(name: str) -> str:
        """Get the instructions of a skill."""
        skill = require_skill(name)
        body = skill.read_body() or skill.description
        sections = [f"Follow these instructions of the skill {skill.name} yourself:", body, _describe_files(skill)]
        return PinnedText({f"skill:{skill.name}": "\n\n".join(filter(None, sections))})

    @tool(effect="read", defer_loading=False)
    def read_skill_file(name: str, path: str = "SKILL.md") -> str:
        """Read a file that the instructions of a skill mention."""
        if path.casefold() == "skill.md":  # as an ordinary result, the instructions could be truncated or evicted
            return load_skill(name)
        return _read_bundled_file(require_skill(name), path)

    catalog = _build_catalog(listed_skills) if listed_skills else ""
    indexed_skills = tuple(index.values())
    return [
        SkillTool(
            **vars(replace(as_tool(load_skill), instructions=catalog)), function=load_skill, skills=indexed_skills
        ),
        SkillTool(**vars(as_tool(read_skill_file)), function=read_skill_file, skills=indexed_skills),
    ]


def add_skills[Output](agent: Agent[Output], skills: Iterable[Skill]) -> Agent[Output]:
    """Return a copy of `agent` with `skills`, which take precedence over any that it has."""
    own_tools = agent.config.own_tools
    skill_tool = own_tools.get("load_skill")
    if not isinstance(skill_tool, SkillTool):
        return agent.using(extra_tools=build_skill_tools(skills))
    merged_tools = dict(own_tools)
    for new_tool in build_skill_tools([*skills, *skill_tool.skills]):
        old_tool = own_tools.get(new_tool.name, new_tool)  # its options may require approval
        merged_tools[new_tool.name] = replace(new_tool, options=old_tool.options)
    clone = agent.using()
    clone.config = replace(clone.config, own_tools=merged_tools)
    return clone


def _build_catalog(skills: Sequence[Skill]) -> str:
    """List every name. The longest descriptions are truncated, as far as `MAX_CATALOG_CHARS` requires."""

    def format_catalog(max_chars: int) -> str:
        lines = [f"- {skill.name}: {truncate_description(skill.description, max_chars)}" for skill in skills]
        return "\n".join([CATALOG_HEADER, *lines])

    lengths = range(1, MAX_DESCRIPTION_CHARS + 1)
    return format_catalog(bisect_right(lengths, MAX_CATALOG_CHARS, key=lambda length: len(format_catalog(length))))


def _describe_files(skill: Skill) -> str:
    directory = ProjectDirectory(skill.directory)
    other_names = (name for name in directory.walk_file_names(skill.directory) if skill.directory / name != skill.file)
    names = list(islice(other_names, MAX_LISTED_FILES + 1))
    if not names:
        return ""
    names[MAX_LISTED_FILES:] = ["and more"] if len(names) > MAX_LISTED_FILES else []
    return f"The skill's directory is {skill.directory}. read_skill_file reads its files: {', '.join(names)}"


def _read_bundled_file(skill: Skill, path: str) -> str:
    directory = ProjectDirectory(skill.directory)
    try:
        file = directory.resolve_path(path)
    except OutsideRootError:
        raise ToolError(f"{path} is outside the directory of the skill {skill.name}.") from None
    if file.is_dir():
        return "\n".join(directory.walk_file_names(file)) or "There are no files."
    if not file.exists():
        raise ToolError(f"The skill {skill.name} has no file {path}. load_skill gives its instructions and its files.")
    return decode_text(directory.read_bytes(file))
