"""A model's base URL, and the parts of it that may be tokens."""

import re
from urllib.parse import unquote_plus, urlsplit

from .._internal.redaction import MIN_SECRET_LENGTH, is_credential_name, is_token_like, redact_values, register_secret
from ..errors import UsageError

URL_PATH_VARIABLE = "${MODEL_URL_PATH}"
URL_QUERY_VARIABLE = "${MODEL_URL_QUERY}"
# Any other path segment or query parameter of a custom base URL may be a token.
PUBLIC_SEGMENT_PATTERN = r"|v\d{1,2}((alpha|beta)\d?)?|api|openai|anthropic|gemini|inference|compat|proxy|gateway"
PUBLIC_QUERY_PATTERN = r"(api-version=[\w.-]*)?"


class Address:
    """A validated base URL.

    Attributes:
        base_url: The URL without its query and trailing slashes, or an empty string if there is none.
        query: The query, which is added to the URL of each request.
    """

    def __init__(self, url: str, default_path: str, vendor_url: str) -> None:
        _validate_url(url)
        base_url, _, self.query = url.partition("?")
        self.base_url = base_url.rstrip("/")
        if self.base_url and not urlsplit(self.base_url).path:
            self.base_url += default_path
        self._private_path = _find_private_path(self.base_url, vendor_url)
        self._private_query = "" if re.fullmatch(PUBLIC_QUERY_PATTERN, self.query) else self.query
        for name, value in self._list_private_parts():
            if is_credential_name(name) or is_token_like(value):
                register_secret(value)

    def _list_private_parts(self) -> list[tuple[str, str]]:
        """Return the name, if any, and the value of each path segment and query parameter that may be a token."""
        parts = [("", segment) for segment in self._private_path.split("/")]
        for parameter in self._private_query.split("&"):
            name, separator, value = parameter.partition("=")
            value = value if separator else name
            parts += [(name, value), (name, unquote_plus(value))]
        return parts

    def add_query(self, url: str) -> str:
        return _append_query(url, self.query)

    def build_public_url(self, url: str) -> str:
        """Return `url` with the query, and with a shell variable in place of each part that may be a token."""
        if self._private_path:
            parts = urlsplit(url)
            path = parts.path.replace(f"/{self._private_path}/", f"/{URL_PATH_VARIABLE}/", 1)
            url = parts._replace(path=path).geturl()
        return _append_query(url, URL_QUERY_VARIABLE if self._private_query else self.query)

    def redact(self, text: str) -> str:
        if self._private_path:
            text = redact_values(text, [f"/{self._private_path}/"], "/[key]/")
        if self._private_query:
            text = redact_values(text, [f"?{self._private_query}"], "?[key]")
        values = [value for _, value in self._list_private_parts() if len(value) >= MIN_SECRET_LENGTH]
        return redact_values(text, values, "[key]")


def is_same_origin(first_url: str, second_url: str) -> bool:
    return _get_origin(first_url) == _get_origin(second_url)


def _get_origin(url: str) -> tuple[str, str]:
    scheme, _, remainder = url.lower().partition("://")
    return scheme, re.split("[/?]", remainder)[0]


def _append_query(url: str, query: str) -> str:
    if not query:
        return url
    return f"{url}&{query}" if "?" in url else f"{url}?{query}"


def _validate_url(url: str) -> None:
    """The errors omit `url`, because it may contain a credential."""
    if not url:
        return
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError("A model's base URL must have the form https://host/path or http://host:port/path.")
    if "#" in url or "@" in parts.netloc:
        raise UsageError("A model's base URL cannot contain a password or a fragment. Use api_key or headers.")


def _find_private_path(url: str, vendor_url: str) -> str:
    """Return the path of `url` from the first to the last segment that may be a token."""
    segments = urlsplit(url).path.split("/")
    vendor_segments = urlsplit(vendor_url).path.split("/")
    indexes = [
        index
        for index, segment in enumerate(segments)
        if segment not in vendor_segments and not re.fullmatch(PUBLIC_SEGMENT_PATTERN, segment)
    ]
    return "/".join(segments[indexes[0] : indexes[-1] + 1]) if indexes else ""
