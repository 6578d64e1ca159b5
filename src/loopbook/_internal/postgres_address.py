"""Parsing PostgreSQL URLs without exposing their passwords."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..errors import UsageError

_DEFAULT_PARAMETERS = {"connect_timeout": 10, "application_name": "loopbook"}
_SECRET_OPTION = re.compile("password|secret|_key$")


class Address(NamedTuple):
    location: str  # the URL without its secrets
    parameters: dict[str, Any]  # for `psycopg.connect`

    def __repr__(self) -> str:
        return self.location


def parse_postgres_url(url: str, name: str = "The journal's URL") -> Address:
    """Parse `url`, or raise a `UsageError` that calls it `name`.

    The password is removed first: libpq would parse one with an unescaped @ or / as a host, and quote it in errors.
    """
    authority_and_path, *query_parts = re.split(r"\?(?=[a-z_]+=)", url.partition("://")[2], maxsplit=1)
    query = "".join(query_parts)
    credentials, _, server = authority_and_path.rpartition("@")
    user, _, password = credentials.partition(":")
    server_parameters = _parse_server(f"postgresql://{server}?{query}".removesuffix("?"))
    if server_parameters is None:
        raise UsageError(f"{name} is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE.")

    url_parameters = [("user", unquote(user)), ("password", unquote(password)), *server_parameters.items()]
    parameters = _DEFAULT_PARAMETERS | {key: value for key, value in url_parameters if value}
    parameters["client_encoding"] = "utf8"

    public_options = [option for option in query.split("&") if not _SECRET_OPTION.search(unquote(option.split("=")[0]))]
    user_prefix = f"{user}@" if user else ""
    location = f"postgresql://{user_prefix}{server}?{'&'.join(public_options)}".removesuffix("?")
    return Address(location, parameters)


def _parse_server(url: str) -> dict[str, Any] | None:
    """Return None if `url` is invalid. A port that is not numeric may be part of a password."""
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:
        return None
    return parameters if re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))) else None


def describe_connection_error(error: Exception) -> str:
    """Return the reason for a failed connection, in one line."""
    reason = str(error).strip().partition("\n")[0].removeprefix("connection failed: ").rstrip(".")
    if "no password" in reason:
        return f"{reason}. Set PGPASSWORD, or use ~/.pgpass"
    return reason
