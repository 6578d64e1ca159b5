"""Applies the restrictions that other clients store in a configuration file, which must not be lost silently."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from .config_entry import Entry
from .server import Server

_CODEX_MODES_WITHOUT_APPROVAL = (None, "auto", "approve")  # "approve" means approved in advance


def apply_client_rules(server: Server, entry: Entry, config: dict[str, Any]) -> Server:
    """Return `server` with the exclusions and approvals of Codex's `entry` and of OpenCode's `config`."""
    prefix = server.qualify_tool_name("")
    excluded_patterns: list[str] = []
    needs_approval = False
    for pattern, action in _list_opencode_rules(config):
        if pattern.endswith("*") and fnmatchcase(prefix, pattern):  # it overrides all earlier rules
            excluded_patterns = []
            needs_approval = False
        elif not _may_match_prefix(pattern, prefix):
            continue
        needs_approval |= action not in ("allow", "deny")
        if action == "deny":
            excluded_patterns.append(pattern)
        elif excluded_patterns:
            excluded_patterns.append(f"!{pattern}")
    if excluded_patterns:
        server = replace(server, without=[*excluded_patterns, *server.without])
    if "approval" not in entry and (needs_approval or _requires_codex_approval(entry)):
        server = replace(server, approval=True)
    return server


def _list_opencode_rules(config: dict[str, Any]) -> list[tuple[str, object]]:
    """Return each pattern for the names of tools with "allow", "ask" or "deny". The last match decides."""
    tools = config.get("tools")
    switches = tools.items() if isinstance(tools, dict) else ()
    rules: list[tuple[str, object]] = [
        (str(pattern), "allow" if value else "deny") for pattern, value in switches if isinstance(value, bool)
    ]
    match config.get("permission"):
        case str(action):
            rules.append(("*", action))
        case dict(permissions):
            rules += [(str(pattern), action) for pattern, action in permissions.items()]
    return rules


def _may_match_prefix(pattern: str, prefix: str) -> bool:
    literal_start = re.split(r"[*?]", pattern)[0]
    return literal_start.startswith(prefix) or (literal_start != pattern and prefix.startswith(literal_start))


def _requires_codex_approval(entry: Entry) -> bool:
    tools = entry.get("tools")
    tool_settings = tools.values() if isinstance(tools, dict) else ()
    modes = [settings.get("approval_mode") for settings in tool_settings if isinstance(settings, dict)]
    return any(mode not in _CODEX_MODES_WITHOUT_APPROVAL for mode in (entry.get("defaulttoolsapprovalmode"), *modes))
