"""Reads the front matter of a SKILL.md file.

It is meant to be YAML, but often is not: descriptions have unquoted colons, `#` and stray quotes. So each top-level
field is read by itself, and an unquoted value is taken literally.
"""

import re
from contextlib import suppress
from textwrap import dedent

import yaml

from ...errors import ToolError

_FRONT_MATTER = re.compile(
    r"\s*(?:<!--(?:(?!-->).)*+-->\s*)*+-{3,}[ \t]*\n(?P<fields>.*?)^(?:-{3,}|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_FIELD_START = re.compile(r"""^["']?([A-Za-z][\w-]*)["']?[ \t]*[:\uff1a](?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*$", re.MULTILINE)
_BLOCK_HEADER = re.compile(r"\A[|>][\d+-]{0,2}(?:[ \t]+#.*)?(?:\s+|\Z)")
_QUOTES = ('"', "'")


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the fields of `text`, each as one line under its lower-case name, and the body that follows them.

    Raises `ToolError` if the front matter has no end.
    """
    text = text.replace("\r", "\n")
    match = _FRONT_MATTER.match(text)
    if match is None:
        if text.startswith("---\n") and _FIELD_START.match(text, len("---\n")):
            raise ToolError("Its front matter has no closing line `---`.")
        return {}, text.strip()
    _, *names_and_values = _FIELD_START.split(_COMMENT_LINE.sub("", dedent(match["fields"])))
    fields: dict[str, str] = {}
    for name, source in zip(names_and_values[::2], names_and_values[1::2], strict=True):
        fields.setdefault(name.lower(), " ".join(_parse_value(source.strip()).split()))
    return fields, text[match.end() :].strip()


def _parse_value(source: str) -> str:
    if not source.startswith(_QUOTES):
        return _BLOCK_HEADER.sub("", source)
    with suppress(yaml.YAMLError, ValueError):
        if isinstance(value := yaml.load(source, yaml.BaseLoader), str):
            return value
    return source[1:-1] if source.endswith(source[0]) else source
