"""Converts one entry of a configuration file to a `Server`. Keys that only other clients use are ignored."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...errors import UsageError
from .auth import ClientCredentials, OAuth
from .server import Server
from .variables import Variables, read_environment_variable

type Entry = dict[str, Any]

_FIELD_BY_KEY = {  # from a normalized key to a field of `_Settings`
    "command": "command",
    "args": "args",
    "env": "env",
    "environment": "env",
    "cwd": "cwd",
    "url": "url",
    "serverurl": "url",
    "httpurl": "url",
    "headers": "headers",
    "httpheaders": "headers",
    "trusthints": "trust_hints",
    "approval": "approval",
    "timeoutseconds": "timeout",
    "tooltimeoutsec": "timeout",
    "startuptimeoutsec": "start_timeout",
    "only": "only",
    "includetools": "only",
    "enabledtools": "only",
    "tools": "only",
    "without": "without",
    "excludetools": "without",
    "disabledtools": "without",
    "resources": "resources",
    "deferloading": "defer_loading",
}


class _Settings(msgspec.Struct):
    """The types of the fields of `Server` that a file can set. A default here is never passed on."""

    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | bool | int | float | None] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    trust_hints: bool = False
    approval: bool = False
    timeout: float = 0
    start_timeout: float = 0
    only: list[str] = []
    without: list[str] = []
    resources: bool = False
    defer_loading: bool = False


class _IndirectSettings(msgspec.Struct):
    """Settings that name an environment variable or a file, by their normalized keys."""

    env_file: str | None = msgspec.field(default=None, name="envfile")
    variable_names: list[str] | None = msgspec.field(default=None, name="envvars")
    header_variables: dict[str, str] | None = msgspec.field(default=None, name="envhttpheaders")
    token_variable: str | None = msgspec.field(default=None, name="bearertokenenvvar")


class _OAuthSettings(msgspec.Struct, rename=lambda name: name.replace("_", "")):
    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    scopes: list[str] | str | None = None
    scope: str | None = None
    redirect_uri: str = ""
    callback_port: int | None = None
    grant_type: str = ""


def normalize_keys(entry: dict[Any, Any]) -> Entry:
    return {re.sub("[_-]", "", str(key).lower()): value for key, value in entry.items() if value is not None}


def is_disabled(entry: Entry) -> bool:
    """An entry of Zed that has only `settings` belongs to an extension of that editor, which starts the server."""
    is_extension = "settings" in entry and not entry.keys() & {"command", "url"}
    return is_extension or str(entry.get("disabled")).lower() == "true" or str(entry.get("enabled")).lower() == "false"


def parse_server(name: str, entry: Entry, variables: Variables) -> Server:
    try:
        entry = _flatten_entry(entry)
        fields = _read_fields(entry, variables)
        _add_indirect_values(fields, msgspec.convert(entry, _IndirectSettings), variables)
        server = Server(name=name, transport=_select_transport(entry, fields.get("url", "")), **fields)
        has_credentials = "authorization" in map(str.lower, fields["headers"]) or re.match(r"\w+://[^/]*@", server.url)
        return replace(server, auth=_read_auth(entry, variables)) if server.url and not has_credentials else server
    except (msgspec.ValidationError, ValueError) as error:  # UsageError is a ValueError
        raise UsageError(f"in {name}: {error}") from None


def _flatten_entry(entry: Entry) -> Entry:
    match entry.get("command"):
        case {"path": path, **settings}:  # Zed
            entry = entry | normalize_keys(settings) | {"command": path}
        case [program, *arguments]:  # OpenCode
            entry = entry | {"command": program, "args": arguments}
        case str(line) if not entry.get("args") and _is_command_line(line, str(entry.get("cwd", ""))):  # Cursor
            program, *arguments = shlex.split(line)
            entry = entry | {"command": program, "args": arguments}
    if isinstance(transport := entry.get("transport"), dict):
        entry = normalize_keys(transport) | entry
    if isinstance(milliseconds := entry.get("startuptimeoutms"), int | float):
        entry = {"startuptimeoutsec": milliseconds / 1_000} | entry
    match entry.get("tools"):
        case ["*"] | dict() | [dict(), *_]:  # all tools, Codex's settings for each, or descriptions of them
            entry = {key: value for key, value in entry.items() if key != "tools"}
    return entry


def _is_command_line(command: str, directory: str) -> bool:
    """Whether `command` is a program's name with arguments, and not a path with spaces that starts in `directory`."""
    is_file = os.path.exists(os.path.join(os.path.expanduser(directory), command))
    return bool(re.fullmatch(r"\s*[\w.+-]+\s+\S[^\\]*", command)) and not is_file


def _read_fields(entry: Entry, variables: Variables) -> dict[str, Any]:
    own_variables = entry["env"] if isinstance(entry.get("env"), dict) else {}
    values: dict[str, Any] = {}
    for key, raw_value in entry.items():
        if field := _FIELD_BY_KEY.get(key):
            value = raw_value
            if field != "args":
                value = variables.expand(raw_value, has_shell_syntax=field in ("env", "headers"))
            elif not variables.has_literal_arguments:
                value = variables.expand(raw_value, program_names=own_variables)
            if field in values and values[field] != value:
                raise UsageError(f"two keys for `{field}` have different values. Remove one")
            values[field] = value.strip() if isinstance(value, str) else value
    settings = msgspec.convert(values, _Settings, strict=False)
    env = {name: _format_variable(value) for name, value in settings.env.items() if value is not None}
    return {field: getattr(settings, field) for field in values} | {"env": env, "headers": settings.headers}


def _format_variable(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _add_indirect_values(fields: dict[str, Any], settings: _IndirectSettings, variables: Variables) -> None:
    inherited = {name: os.environ[name] for name in settings.variable_names or () if name in os.environ}
    if settings.env_file:
        from dotenv import dotenv_values

        path = variables.workspace_directory / Path(variables.expand(settings.env_file)).expanduser()
        with path.open(encoding="utf-8-sig") as file:
            inherited |= {name: value for name, value in dotenv_values(stream=file).items() if value is not None}
    fields["env"] = inherited | fields["env"]
    for header, variable_name in (settings.header_variables or {}).items():
        if value := os.environ.get(variable_name):
            fields["headers"][header] = value
    if settings.token_variable:
        fields["headers"]["Authorization"] = f"Bearer {read_environment_variable(settings.token_variable)}"


def _select_transport(entry: Entry, url: str) -> Any:
    """Several clients save no type, and then a path that ends in /sse is the only sign of that transport."""
    declared_types = [entry[key] for key in ("type", "transport", "transporttype") if isinstance(entry.get(key), str)]
    declared_type = declared_types[0].lower() if declared_types else ""
    if declared_type in ("ws", "websocket"):
        raise UsageError("the WebSocket transport is not supported. Use the server's streamable HTTP endpoint")
    if declared_type == "sse" or "http" in declared_type or "httpurl" in entry:
        return "sse" if declared_type == "sse" else "http"
    return "sse" if re.match(r"[^?#]*/sse/?(?:[?#]|$)", url) else "http"


def _read_auth(entry: Entry, variables: Variables) -> OAuth | ClientCredentials | None:
    section = entry.get("oauth", entry.get("auth"))
    values = normalize_keys(section) if isinstance(section, dict) else {}
    if section is False or values.get("enabled") is False:
        return None
    values = variables.expand({"scopes": entry.get("scopes")} | values, has_shell_syntax=True)
    settings = msgspec.convert(values, _OAuthSettings, strict=False)
    scopes = settings.scope if settings.scopes is None else settings.scopes
    scopes = scopes.split() if isinstance(scopes, str) else scopes
    client: dict[str, Any] = {name: getattr(settings, name) for name in ("issuer", "client_id", "client_secret")}
    if settings.grant_type == "client_credentials":
        return ClientCredentials(scopes=scopes or (), **client)
    callback_uri = f"http://localhost:{settings.callback_port}/callback" if settings.callback_port else ""
    return OAuth(scopes=scopes, redirect_uri=settings.redirect_uri or callback_uri, **client)
