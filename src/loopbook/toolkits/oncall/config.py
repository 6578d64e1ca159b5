"""Reads the TOML file of endpoints. Errors never quote a value, because any value can be a secret."""

import tomllib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from yarl import URL

from ..._internal.http_request import parse_http_url
from ..._internal.redaction import Redactor
from ...errors import UsageError
from .secrets import expand_variables, is_single_variable, register_credentials, register_url_tokens

MAX_CONFIG_BYTES = 1_000_000
MAX_SERVICES = 200
MAX_NAME_CHARS = 80
DEFAULT_TIMEOUT_SECONDS = 10
MAX_TIMEOUT_SECONDS = 60

type Table = dict[str, Any]


@dataclass(frozen=True)
class Endpoint:
    url: URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    timeout: float


@dataclass(frozen=True)
class OncallConfig:
    services: dict[str, Endpoint]
    incidents: Endpoint | None
    incident_fields: list[str]  # empty for all fields
    webhook: Endpoint | None
    requires_approval: bool
    redactor: Redactor  # has the secrets of all endpoints


def read_config(path: str | PathLike[str]) -> OncallConfig:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise UsageError(f"the file exceeds the limit of {MAX_CONFIG_BYTES:,} bytes.")
        return parse_config(tomllib.loads(data.decode("utf-8-sig")))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " It contains a no-break space (U+00A0)." if "\xa0".encode() in data else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{hint}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse_config(document: Table) -> OncallConfig:
    root = _validate_table(document, "the top level", "services", "incidents", "webhook")
    redactor = Redactor()

    services = {}
    for name, entry in _index_services(root.get("services")).items():
        key_path = f"services.{name}"
        services[name] = _parse_endpoint(_validate_section(entry, key_path), key_path, redactor)

    incidents = None
    incident_fields: list[str] = []
    if "incidents" in root:
        section = _validate_section(root["incidents"], "incidents", "fields")
        incident_fields = section.get("fields", [])
        if not (isinstance(incident_fields, list) and all(isinstance(name, str) for name in incident_fields)):
            raise UsageError('incidents.fields must be a list of strings, such as ["title", "status"].')
        incidents = _parse_endpoint(section, "incidents", redactor)

    webhook = None
    requires_approval = True
    if "webhook" in root:
        section = _validate_section(root["webhook"], "webhook", "approval")
        requires_approval = section.get("approval", True)
        if not isinstance(requires_approval, bool):
            raise UsageError("webhook.approval must be true or false, without quotes.")
        webhook = _parse_endpoint(section, "webhook", redactor, is_url_secret=True)

    return OncallConfig(services, incidents, incident_fields, webhook, requires_approval, redactor)


def _index_services(value: object) -> Table:
    """Return the services by name. `value` is a [services] table, or a list of [[services]] entries with names."""
    entries: list[tuple[object, object]] = []
    if isinstance(value, dict):
        entries = list(value.items())
    elif isinstance(value, list):
        sections = [_validate_section(entry, "each [[services]]", "name") for entry in value]
        entries = [(section.pop("name", None), section) for section in sections]
    if not 0 < len(entries) <= MAX_SERVICES:
        raise UsageError(f'[services] must list from 1 to {MAX_SERVICES} services, such as api = "https://...".')

    services: Table = {}
    for name, entry in entries:
        if not (isinstance(name, str) and 0 < len(name.strip()) <= MAX_NAME_CHARS):
            raise UsageError(f"each service requires a name of at most {MAX_NAME_CHARS} characters.")
        if name.strip().casefold() in ("all", *map(str.casefold, services)):
            raise UsageError(f"the service name {name!r} is already in use. Names must be unique; 'all' is reserved.")
        services[name.strip()] = entry
    return services


def _validate_section(value: object, key_path: str, *extra_keys: str) -> Table:
    """Return the table of an endpoint. A string is short for a table that has only `url`."""
    table = {"url": value} if isinstance(value, str) else value
    return _validate_table(table, key_path, "url", "headers", "timeout", *extra_keys)


def _validate_table(value: object, key_path: str, *valid_keys: str) -> Table:
    """Return `value` with lowercase keys, all of which are in `valid_keys`."""
    if not isinstance(value, dict):
        raise UsageError(f"{key_path} must be a URL or a table.")
    table = {key.lower(): item for key, item in value.items()}
    if len(table) < len(value):
        raise UsageError(f"{key_path} has two keys that differ only in case.")
    for key in table:
        if key not in valid_keys:
            raise UsageError(f"{key_path} has the unknown key {key!r:.50}. Valid keys: {', '.join(valid_keys)}.")
    return table


def _parse_endpoint(table: Table, key_path: str, redactor: Redactor, is_url_secret: bool = False) -> Endpoint:
    """Return the endpoint that `table` describes, and add its secrets to `redactor`."""
    url_template = table["url"].strip() if isinstance(table.get("url"), str) else ""
    url = parse_http_url(expand_variables(url_template, f"{key_path}.url", redactor))
    if url is None:
        raise UsageError(f"{key_path} requires a url that starts with http:// or https://.")
    headers = _parse_headers(table.get("headers", {}), f"{key_path}.headers", redactor)
    timeout = table.get("timeout", DEFAULT_TIMEOUT_SECONDS)
    if type(timeout) not in (int, float) or not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise UsageError(f"{key_path}.timeout must be a number of seconds, above 0 and at most {MAX_TIMEOUT_SECONDS}.")

    register_credentials(url, headers, redactor)
    if is_url_secret or is_single_variable(url_template):
        register_url_tokens(url, redactor)
    return Endpoint(url, headers, timeout)


def _parse_headers(table: object, key_path: str, redactor: Redactor) -> dict[str, str]:
    if not (isinstance(table, dict) and all(isinstance(value, str) for value in table.values())):
        raise UsageError(f'{key_path} must be a table of strings, such as {{ Authorization = "Bearer ${{TOKEN}}" }}.')
    headers = {name: expand_variables(value.strip(), f"{key_path}.{name}", redactor) for name, value in table.items()}
    if not all((name + value).isprintable() for name, value in headers.items()):
        raise UsageError(f"{key_path} contains a line break or another control character.")
    return headers
