"""Expands environment variables in the configuration, and registers an endpoint's secrets for redaction."""

import os
import re
from base64 import b64encode

from yarl import URL

from ..._internal.redaction import Redactor, is_credential_name, is_token_like
from ...errors import UsageError

# `${NAME}` anywhere, or `$NAME` as the whole value or as its last word.
_VARIABLE = re.compile(r"\$\{(\w+)\}|^\$(\w+)$|(?<= )\$(\w+)$")


def expand_variables(template: str, key_path: str, redactor: Redactor) -> str:
    """Substitute environment variables in `template`, and add their values to `redactor`."""

    def read_variable(match: re.Match[str]) -> str:
        name = match[match.lastindex or 0]
        value = os.environ.get(name, "").strip()
        if not value:
            raise UsageError(f"{key_path} requires the environment variable {name}, which is not set.")
        redactor.add_secret(value, f"${{{name}}}")
        return value

    if "${" in _VARIABLE.sub("", template):
        raise UsageError(f"{key_path} has invalid variable syntax. Expected ${{NAME}}.")
    return _VARIABLE.sub(read_variable, template)


def is_single_variable(template: str) -> bool:
    return _VARIABLE.fullmatch(template) is not None


def register_credentials(url: URL, headers: dict[str, str], redactor: Redactor) -> None:
    """Add the credentials of a request, including those that are literals or only part of a variable."""
    if url.user or url.password:
        redactor.add_secret(url.password or url.user or "")
        basic_auth = f"{url.user or ''}:{url.password or ''}"
        for encoding in ("utf-8", "latin-1"):
            redactor.add_secret(b64encode(basic_auth.encode(encoding, "replace")).decode())
    for name, value in (*url.query.items(), *headers.items()):
        if is_credential_name(name):
            redactor.add_secret(value.rpartition(" ")[2])  # without "Bearer"


def register_url_tokens(url: URL, redactor: Redactor) -> None:
    """Add the path segments and query values of `url` that look like tokens."""
    for part in (*url.parts, *url.raw_parts, *url.query.values()):
        if is_token_like(part):
            redactor.add_secret(part)
