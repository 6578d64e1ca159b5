"""Removes credentials from text, by syntax (URLs, DSNs, headers) and by known value.

Patterns are strings, which `re` compiles on first use. Each one matches in time linear in the text.
"""

import re
from collections.abc import Iterable

PLACEHOLDER = "[hidden]"
SETTING_PLACEHOLDER = "<secret>"
MIN_SECRET_LENGTH = 8  # a shorter value also occurs in ordinary text
MAX_REGISTERED_SECRETS = 1_024

_PASSWORD_NAME = r"(?:password|passwd|passphrase|pwd)"
_HEADER_NAME = r"(?:authorization|cookie)"
_KEY_NAME = r"""(?:
    secret | credentials? | (?<!page.)(?<!page)(?<!next.)(?<!next)token
    | (?:api|access|secret|private|account|subscription|auth|app|application|license|signing|functions)[_-]?key
)"""
_SECRET_NAME = rf"(?:{_PASSWORD_NAME}|{_HEADER_NAME}|{_KEY_NAME})"
_QUERY_NAME = rf"(?:[\w.-]{{0,40}}(?:{_SECRET_NAME}|signature)|key|sig|auth|pass|jwt|appid|session_?id)"
# At least MIN_SECRET_LENGTH characters, and not a word or an identifier in lowercase.
_TOKEN = r"(?=[\w.~+/=-]{8})(?!(?-i:[A-Z]?[a-z_.-]*+)(?![\w+/=]))[\w.~+/=-]++"
_QUOTED_VALUE = r"""b?(?P<quote>\\?["'])(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\n]))++)"""

# In each pattern, the group `secret` is replaced.
_PATTERNS = (
    # A URL's password, which may contain an unescaped @ or /. In an HTTP URL, digits and a slash are a port.
    r"""(?:(?<!http)(?<!https)://[^\s:/\[]*+: | ://[^\s:/\[]*+:(?!\d+[/?\#,']))
        (?P<secret>(?:(?!://|\?\w+=)[^\s"])+)@""",
    r"""https?://(?P<secret>[^\s:/@?"']++)@""",
    r"""(?<![\w:/.-])(?!(?:mailto|sip|npm|from|to|cc|email):)[\w.-]++:(?P<secret>[^\s:@/"']++)@(?!sha\d)(?=\w)""",
    rf"""(?:[?&]|&amp;){_QUERY_NAME}=(?P<secret>[^\s&\#"'<>]++)""",
    rf"""%(?:3F|26){_QUERY_NAME}%3D(?P<secret>(?:(?!%26)[^\s&"'])++)""",
    # Keyword arguments, DSNs, dict reprs and JSON; then header pairs and argument lists.
    rf"""{_SECRET_NAME}(?:\ ?=\ ?|\\?["']\ ?:\ ?){_QUOTED_VALUE}""",
    rf"""(?:\(b?["'](?:[\w-]{{0,40}}-{_KEY_NAME}|[\w-]{{0,10}}{_HEADER_NAME})|--[\w-]{{0,40}}{_SECRET_NAME})
        ["'],\ ?{_QUOTED_VALUE}""",
    # ODBC values are in braces, or end at a semicolon.
    rf"{_PASSWORD_NAME}=\{{(?P<secret>(?:\}}\}}|[^}}\n])++)",
    rf""";\ ?{_PASSWORD_NAME}=(?![{{"'])(?P<secret>[^;\n"']++)""",
    rf"""(?:{_PASSWORD_NAME}|secret|api[_-]?key)(?:=|\ =\ )(?![={{]|b?\\?["'])(?P<secret>[^\s;&"']++)""",
    r"""authorization:\ ?(?:digest|oauth|aws4-hmac-sha256)\ (?P<secret>[^\r\n]++)""",
    r"""authorization[:=]\ ?(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm)\ (?P<secret>[^\s"'\\]++)""",
    rf"""authorization:\ ?[a-z]{{1,20}}\ (?P<secret>{_TOKEN})""",
    r"""cookie:\ ?(?P<secret>[\w.-]{1,100}=[^\r\n']++)""",
    rf"""(?:{_SECRET_NAME}(?:\ ?=\ ?|:\ ?)|\bbearer\ )(?!aws4-)(?P<secret>{_TOKEN})""",
)

# A setting is one value, so each pattern takes everything that could be part of the secret.
_SETTING_PATTERNS = (
    r"(?s)://[^:/]*:(.*)@",
    r"(?i)https?://([^:/]+)@",  # over HTTP a lone user name is a token
    r"(?is)(?:password|passwd|pwd|token|secret|key) *=(.+)",
)
_SETTING_NAME = r"(?i)password|passwd|token(?!s)|secret|credential|key$|webhook"

_registered_secrets: dict[str, None] = {}  # in order of last registration


def register_secret(value: str) -> None:
    """Make `redact_secrets` replace `value` in this process. Only the latest values are retained, as tokens rotate."""
    if len(value) < MIN_SECRET_LENGTH:
        return
    _registered_secrets.pop(value, None)
    _registered_secrets[value] = None
    if len(_registered_secrets) > MAX_REGISTERED_SECRETS:
        _registered_secrets.pop(next(iter(_registered_secrets.copy())), None)


def redact_secrets(text: str) -> str:
    """Return `text` with each registered or recognized credential replaced by PLACEHOLDER."""
    return _redact_patterns(redact_values(text, _registered_secrets.copy()))


def redact_values(text: str, values: Iterable[str], placeholder: str = PLACEHOLDER) -> str:
    """Replace each of `values`, in plain or escaped form, with `placeholder`."""
    encodings = {encoding for value in values for encoding in _list_encodings(value)}
    for encoding in sorted(encodings, key=len, reverse=True):
        text = text.replace(encoding, placeholder)
    return text


def redact_setting(name: str, value: str) -> str:
    """Return a `--set` value as it may be journaled, with SETTING_PLACEHOLDER in place of its secrets."""
    if value and re.search(_SETTING_NAME, name):
        return SETTING_PLACEHOLDER
    matches = [match for pattern in _SETTING_PATTERNS if (match := re.search(pattern, value))]
    if matches:
        start = min(match.start(1) for match in matches)
        end = max(match.end(1) for match in matches)
        value = value[:start] + SETTING_PLACEHOLDER + value[end:]
    return _redact_patterns(value, SETTING_PLACEHOLDER)


def is_credential_name(name: str) -> bool:
    """Whether a configured header or query parameter called `name` may contain a credential."""
    return bool(re.search(r"(?i)auth|key|token|secret|pass|pwd|cookie|sig|session|code", name))


def is_token_like(segment: str) -> bool:
    """Whether a URL's path segment or query value is long, and more than a lowercase word."""
    is_word = segment.isalpha() and segment.islower() and len(segment) < 2 * MIN_SECRET_LENGTH
    return len(segment) >= MIN_SECRET_LENGTH and not is_word


class Redactor:
    """Replaces a set of known secrets of any length, each with its own label."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def add_secret(self, value: str, label: str = PLACEHOLDER) -> None:
        for encoding in _list_encodings(value):
            self._labels.setdefault(encoding, label)

    def redact_prefix(self, text: str, max_chars: int) -> str:
        """Return about `max_chars` characters of `text`, with no secret in them and no partial one at the end."""
        if not self._labels:
            return redact_secrets(text[:max_chars])
        encodings = sorted(self._labels, key=len, reverse=True)
        pattern = "|".join(
            re.escape(encoding) if len(encoding) >= MIN_SECRET_LENGTH else rf"(?<!\w){re.escape(encoding)}(?!\w)"
            for encoding in encodings
        )
        margin = len(encodings[0])
        redacted = re.sub(pattern, lambda match: self._labels[match[0]], text[: max_chars + margin])
        return redact_secrets(redacted if len(text) <= max_chars + margin else redacted[:-margin])


def _list_encodings(value: str) -> set[str]:
    """The forms in which a server or a library may quote `value`."""
    import html
    import json
    from urllib.parse import quote, quote_plus

    escaped = json.dumps(value)[1:-1]
    url_encodings = {quote(value), quote(value, safe=""), quote_plus(value)}
    json_encodings = {escaped, escaped.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]}
    return {value, html.escape(value), *url_encodings, *json_encodings} - {""}


def _redact_patterns(text: str, placeholder: str = PLACEHOLDER) -> str:
    def replace_secret(match: re.Match[str]) -> str:
        if re.fullmatch(r"(?:\w+ )?(?:\$\{\w+\}|\[hidden\]|\[key\]|<secret>)[.,:)]*", match["secret"]):
            return match[0]
        start, end = match.span("secret")
        return match.string[match.start() : start] + placeholder + match.string[end : match.end()]

    for pattern in _PATTERNS:
        text = re.sub(pattern, replace_secret, text, flags=re.IGNORECASE | re.VERBOSE)
    return text
