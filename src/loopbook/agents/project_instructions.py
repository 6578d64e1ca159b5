"""The AGENTS.md files of a project. Those at and above its root go into the system prompt, and others into results."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._internal.project_directory import OutsideRootError, ProjectDirectory, decode_text
from ..core.messages import escape_surrogates, parse_arguments
from ..errors import ToolError
from ..toolkits.skills.discovery import warn_of_skipped_file
from ..tools.context import ToolContext
from ..tools.hooks import HookCall
from ..tools.pinned_text import PinnedText, compute_digest

FILE_NAME = "agents.md"  # in any case
PATH_TOOLS = ("search", "read_file", "list_files", "edit_file", "write_file")
WRITE_TOOLS = ("edit_file", "write_file", "shell")
UNREAD_REASON = "Read the instructions above, then call again in the way that they require."


def list_enclosing_directories(root: Path) -> list[Path]:
    """Return the directories from the top of the git repository down to `root`, or `root` alone outside of one."""
    directories = [root, *root.parents]
    for index, directory in enumerate(directories):
        if os.path.exists(directory / ".git"):
            return directories[index::-1]
    return [root]


def read_root_instructions(root: Path) -> str:
    """Return the instructions that apply to all of `root`, outermost first."""
    directories = list_enclosing_directories(root)
    repository = ProjectDirectory(directories[0])
    return "\n\n".join(filter(None, (_read_instructions(repository, directory, root) for directory in directories)))


@dataclass(frozen=True)
class NestedInstructions:
    """Hooks that deliver the AGENTS.md of a subdirectory with the first result of a call that reaches a path in it.

    With `includes_root`, the instructions that apply to all of `root` are delivered in the same way.
    """

    root: Path
    includes_root: bool = False

    def refuse_uninformed_write(self, call: HookCall) -> str | None:
        if call.tool not in WRITE_TOOLS:
            return None
        paths = _list_named_paths(ProjectDirectory(self.root), call.tool, call.args)
        return UNREAD_REASON if self._find_undelivered(paths, call.context) else None

    def refuse_uninformed_changes(self, changed_names: list[str], context: ToolContext) -> None:
        """The sandbox shows the paths that a command reaches through a glob, a variable or a script."""
        if self._find_undelivered([self.root / name for name in changed_names], context):
            raise ToolError(f"None of the command's changes were saved. {UNREAD_REASON}")

    def prepend_to_result(self, call: HookCall, result: str) -> str | None:
        """Of the calls in one reply that reach a directory, only the first gets its instructions."""
        instructions = self._find_undelivered(self._list_paths(call.tool, call.args, call.context.key), call.context)
        if instructions:
            for directory in self._list_directories(self._list_earlier_paths(call.context)):
                instructions.pop(self._get_pin_name(directory), None)
        return PinnedText(instructions, result) if instructions else None

    def _find_undelivered(self, paths: list[Path], context: ToolContext) -> dict[str, str]:
        """Return the instructions for `paths` that are new to the conversation or have changed, outermost first."""
        project = ProjectDirectory(self.root)
        undelivered = {}
        for directory in self._list_directories(paths):
            name = self._get_pin_name(directory)
            if directory == self.root:
                text = read_root_instructions(self.root)
            else:
                text = _read_instructions(project, directory, self.root)
            if text and context.run and context.run.get_instructions_digest(name) != compute_digest(text):
                undelivered[name] = text
        return undelivered

    def _get_pin_name(self, directory: Path) -> str:
        return escape_surrogates(f"AGENTS.md:{directory.relative_to(self.root).as_posix()}")

    def _list_directories(self, paths: list[Path]) -> list[Path]:
        """Return the directories whose AGENTS.md would apply to one of `paths`, outermost first."""
        directories = {directory for path in paths for directory in (path, *path.parents)}
        nested_directories = sorted(directory for directory in directories if self.root in directory.parents)
        return [self.root, *nested_directories] if self.includes_root and paths else nested_directories

    def _list_earlier_paths(self, context: ToolContext) -> list[Path]:
        """Return the paths of the calls that precede the call of `context` in its reply."""
        assert context.run
        paths = []
        for call in context.run.open_calls:
            key = context.run.derive_key(call.step, call.position)
            if key == context.key:
                break
            paths += self._list_paths(call.call.tool, parse_arguments(call.arguments) or {}, key)
        return paths

    def _list_paths(self, tool_name: str, arguments: Mapping[str, object], call_key: str) -> list[Path]:
        """Return the paths that a call names, and those that it has changed in the sandbox."""
        paths = _list_named_paths(ProjectDirectory(self.root), tool_name, arguments)
        if tool_name == "shell":
            from ..toolkits.shell.changes import ChangeSet, get_staging_directory

            if change_set := ChangeSet.load(get_staging_directory(self.root, call_key)):
                paths += [self.root / change.name for change in change_set.changes]
        return paths


def _list_named_paths(project: ProjectDirectory, tool_name: str, arguments: Mapping[str, object]) -> list[Path]:
    """Return the visible paths that `arguments` name. They need not exist."""
    if tool_name == "shell":
        texts = _split_command(str(arguments.get("command", "")))
    else:
        texts = [str(arguments.get("path", "."))] if tool_name in PATH_TOOLS else []
    paths = []
    for text in texts:
        with suppress(ToolError, ValueError):
            paths.append(project.resolve_path(text))
    return paths


def _split_command(command: str) -> list[str]:
    """Return the words of `command`, also relative to each directory that it enters with `cd`."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # an unbalanced quote, as in a here-document
        words = re.split(r"""[\s;&|<>()"']+""", command)
    paths = []
    directory = ""
    for previous_word, word in zip(["", *words], words, strict=False):
        path = os.path.join(directory, word)
        paths += [word, path]
        if previous_word == "cd":
            directory = path
    return list(dict.fromkeys(paths))


def _read_instructions(project: ProjectDirectory, directory: Path, root: Path) -> str:
    """Return the AGENTS.md of `directory` under a heading that names it relative to `root`, or "" if there is none."""
    try:
        name = min(name for name in os.listdir(directory) if name.lower() == FILE_NAME)
    except OSError, ValueError:
        return ""
    file = directory / name
    try:
        # A personal AGENTS.md is often ignored by git, so only the target of a symlink must be visible.
        target = project.resolve_path(os.path.realpath(file)) if file.is_symlink() else file
        text = decode_text(project.read_bytes(target)).strip()
    except OutsideRootError:
        warn_of_skipped_file(file, f"it is a symbolic link that does not resolve to a file in {project.root}.")
        return ""
    except ToolError as error:
        warn_of_skipped_file(file, str(error))
        return ""
    scope = f"the files under {directory.relative_to(root).as_posix()}/" if root in directory.parents else "the project"
    path = file.relative_to(root, walk_up=True).as_posix()
    heading = f"Instructions for {scope}, from {path}. Where AGENTS.md files conflict, the one nearest a file wins."
    return escape_surrogates(f"{heading}\n\n{text}") if text else ""
