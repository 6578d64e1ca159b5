"""Expands the variables in a configuration file, in the syntax of each common MCP client."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import UsageError

_BRACED_VARIABLE = r"""
    \$\{ (?:(?P<kind>env|input|file):(?!-))? (?P<name>(?(kind)[^}]+?|(?:[^\W\d]\w*|/))) (?::-(?P<default>[^}]*))? \}
  | \{ (?P<bare_kind>env|file): (?P<bare_name>[^}]+) \}
"""
# Only in `env` and `headers`, and only as a whole word, because a shell command or a password can contain a `$`.
_SHELL_VARIABLE = r"| (?<!\S) \$(?P<shell_name>[A-Z_][A-Z0-9_]*) (?!\S)"


@dataclass(frozen=True)
class Variables:
    config_directory: Path
    input_defaults: Mapping[str, str] = field(default_factory=dict)  # by the id of a VS Code input
    has_literal_arguments: bool = False  # Codex expands nothing, so a variable in `args` is meant for a shell

    @property
    def workspace_directory(self) -> Path:
        """The project of a file such as `.vscode/mcp.json`, and otherwise the working directory."""
        directory = self.config_directory
        is_in_project = directory.name.startswith(".") and directory.parent != Path.home()
        return directory.parent if is_in_project else Path.cwd()

    def expand(self, value: Any, *, has_shell_syntax: bool = False, program_names: Collection[str] = ()) -> Any:
        """Return `value` with its variables replaced. `program_names` are left to the program, if they are unset."""
        pattern = _BRACED_VARIABLE + _SHELL_VARIABLE if has_shell_syntax else _BRACED_VARIABLE

        def replace_variable(match: re.Match[str]) -> str:
            name = match["name"] or match["bare_name"] or match["shell_name"]
            if name in program_names and name not in os.environ:
                return match[0]
            return self._read_variable(match["kind"] or match["bare_kind"], name, match["default"])

        def expand_item(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: expand_item(member) for key, member in item.items()}
            if isinstance(item, list):
                return [expand_item(member) for member in item]
            return re.sub(pattern, replace_variable, item, flags=re.VERBOSE) if isinstance(item, str) else item

        return expand_item(value)

    def _read_variable(self, kind: str | None, name: str, default: str | None) -> str:
        if kind == "file":
            return (self.config_directory / Path(name).expanduser()).read_text(encoding="utf-8-sig").strip()
        if kind == "input":
            variable_name = re.sub(r"\W", "_", name).upper()
            if value := os.environ.get(variable_name, self.input_defaults.get(name)):
                return value
            raise UsageError(f"set the environment variable {variable_name} to the value of ${{input:{name}}}")
        editor_variables = {
            "workspaceFolder": str(self.workspace_directory),
            "workspaceRoot": str(self.workspace_directory),
            "workspaceFolderBasename": self.workspace_directory.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if kind is None and name in editor_variables:
            return editor_variables[name]
        claude_variables = {"CLAUDE_PLUGIN_ROOT": self.config_directory, "CLAUDE_PROJECT_DIR": self.workspace_directory}
        if kind is None and name in claude_variables and name not in os.environ:
            return str(claude_variables[name])
        return read_environment_variable(name, default)


def read_environment_variable(name: str, default: str | None = None) -> str:
    value = os.environ.get(name, default)
    if value is None:
        raise UsageError(f"the environment variable {name} is not set")
    return value or default or ""
