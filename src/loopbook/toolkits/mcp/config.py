"""Reads the configuration file of an MCP client, and finds the servers in it."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ...errors import MissingExtra, UsageError
from .config_entry import Entry, is_disabled, normalize_keys, parse_server
from .config_rules import apply_client_rules
from .server import Server
from .variables import Variables

MAX_CONFIG_BYTES = 10_000_000

_SERVER_SECTIONS = (
    ("mcpServers",),  # Claude Desktop and Code, Cursor, Windsurf, Gemini CLI, Cline, Continue and others
    ("servers",),  # VS Code's mcp.json
    ("mcp", "servers"),  # VS Code's settings.json
    ("mcp.servers",),
    ("settings", "mcp", "servers"),  # a VS Code workspace
    ("customizations", "vscode", "mcp", "servers"),  # a dev container
    ("context_servers",),  # Zed
    ("mcp_servers",),  # Codex
    ("amp.mcpServers",),
)


def read_config(path: str | os.PathLike[str], names: Collection[str] | None = None) -> list[Server]:
    """Return the enabled servers in the configuration file of an MCP client.

    Args:
        path: The path of a JSON file, which may have comments and trailing commas, or of a TOML or YAML file.
        names: The servers to return. None returns all of them.

    Returns:
        The servers, with their variables expanded.

    Raises:
        UsageError: The file is unreadable or invalid, or has no enabled server for one of `names`.
    """
    try:
        file_path = Path(path).expanduser().absolute()
        config = _parse_file(file_path)
        variables = Variables(file_path.parent, _read_input_defaults(config), file_path.suffix.lower() == ".toml")
        entries = _find_enabled_entries(config)
        if unknown_names := set(names or ()) - entries.keys():
            raise UsageError(f"it has no enabled server {min(unknown_names)!r}. Its servers: {', '.join(entries)}")
        return [
            apply_client_rules(parse_server(name, entry, variables), entry, config)
            for name, entry in entries.items()
            if names is None or name in names
        ]
    except OSError as error:
        reason = (
            str(error.strerror) if error.filename in (None, str(file_path)) else f"{error.filename}: {error.strerror}"
        )
    except ImportError as error:
        raise MissingExtra("mcp") from error
    except (ValueError, RecursionError) as error:  # UsageError is a ValueError
        reason = str(error)
    raise UsageError(f"Cannot use {path}: {reason.rstrip('.')}.")


def _parse_file(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"it exceeds the limit of {MAX_CONFIG_BYTES:,} bytes")
    text = data.decode(json.detect_encoding(data))
    if not text.strip():
        raise UsageError("it is empty")
    match path.suffix.lower():
        case ".toml":
            return _parse_toml(text)
        case ".yaml" | ".yml":
            return _parse_yaml(text)
        case _:
            return _parse_json(text)


def _parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"it is not valid TOML: {error}") from None


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:  # its message quotes the line, which can contain a secret
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"it is not valid YAML{f': see line {mark.line + 1}' if mark else ''}") from None


def _parse_json(text: str) -> Any:
    """`json5` is too slow for a file of several megabytes, such as `~/.claude.json`, which is plain JSON."""
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        import json5

    try:
        return json5.loads(text)
    except ValueError as error:
        raise UsageError(f"it is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _get_value(config: Any, *keys: str) -> Any:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config


def _get_list(config: Any, *keys: str) -> list[Any]:
    value = _get_value(config, *keys)
    return value if isinstance(value, list) else []


def _find_enabled_entries(config: Any) -> dict[str, Entry]:
    project = _get_value(config, "projects", Path.cwd().as_posix())  # Claude Code's settings for this directory
    sections = [*(_get_value(config, *keys) for keys in _SERVER_SECTIONS), _get_value(project, "mcpServers")]
    entries = {name: entry for section in sections for name, entry in _walk_section(section)}
    entries = entries or _find_unlabeled_entries(_get_value(config, "mcp")) or _find_unlabeled_entries(config)
    if not entries:
        raise UsageError('it lists no servers. Expected {"mcpServers": {"NAME": {"command": "...", "args": []}}}')
    excluded_names = [*_get_list(config, "mcp", "excluded"), *_get_list(project, "disabledMcpServers")]
    allowed_names = _get_value(config, "mcp", "allowed")  # Gemini CLI
    return {
        name: entry
        for name, entry in entries.items()
        if not (is_disabled(entry) or name in excluded_names)
        and (not isinstance(allowed_names, list) or name in allowed_names)
    }


def _walk_section(section: Any) -> Iterator[tuple[str, Entry]]:
    if isinstance(section, list):
        section = {_get_value(entry, "name") or str(index): entry for index, entry in enumerate(section, 1)}
    for name, entry in section.items() if isinstance(section, dict) else ():
        if str(name).startswith(("//", "_comment", "$comment")):
            continue
        if not isinstance(entry, dict):
            raise UsageError(f"the server {name} must be an object with a command or a url")
        yield str(name), normalize_keys(entry)


def _find_unlabeled_entries(section: Any) -> dict[str, Entry]:
    """OpenCode's `mcp` and the file of a Claude Code plugin map names to servers directly."""
    if not isinstance(section, dict):
        return {}
    server_keys = {"command", "url", "enabled"}
    has_only_servers = all(isinstance(entry, dict) and entry.keys() & server_keys for entry in section.values())
    return dict(_walk_section(section)) if has_only_servers else {}


def _read_input_defaults(config: Any) -> dict[str, str]:
    inputs = [*_get_list(config, "inputs"), *_get_list(config, "mcp", "inputs")]
    return {str(_get_value(item, "id")): str(item["default"]) for item in inputs if _get_value(item, "default")}
