"""Splits a docstring into the description of a tool and those of its parameters."""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

from ..core.messages import escape_surrogates
from .schema import unwrap_function

HEADINGS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
NAMES = r"(?P<names>[\\*`]*\w+[*`]*(?:, *\w+)*)"
PARAMETER_SECTION = re.compile(
    rf"^(?P<google_heading>(?:{HEADINGS}):\n)(?P<google>(?:\n*[ \t]+.*\n)+)"
    rf"|^(?P<numpy_heading>(?:{HEADINGS})\n-+\n)"
    r"(?P<numpy>(?:\n*(?:\*{0,2}\w+(?:, *\w+)*(?: ?:.*)?\n(?!-)|[ \t]+.*\n))+)"
    r"|(?P<rest>^[:@](?:param|type) .*\n(?:[ \t]+.*\n)*)",  # reST, Epydoc
    re.MULTILINE,
)
ENTRY_PATTERNS = {
    "google": re.compile(
        rf"(?:[-*] +)?{NAMES} *(?:\([^\n]*?\))?(?: *:|\s+(?:--?|\u2013|\u2014)\s)(?P<text>.*)", re.DOTALL
    ),
    "numpy": re.compile(rf"{NAMES}[^\n]*(?P<text>.*)", re.DOTALL),
    "rest": re.compile(rf"[:@](?:param (?:[^:\n]* )?|type ){NAMES} *:(?P<text>.*)", re.DOTALL),
}


def parse_docstring(
    function: Callable[..., Any], visible_names: Collection[str], hidden_names: Collection[str]
) -> tuple[str, dict[str, str]]:
    """Return the description of `function`, and of each parameter in `visible_names` that its docstring covers.

    Entries for `hidden_names` are removed. Any other text stays in the description.
    """
    descriptions: dict[str, str] = {}

    def consume_entry(entry: str, style: str) -> bool:
        match = ENTRY_PATTERNS[style].fullmatch(entry.strip())
        if match is None:
            return False
        names = re.findall(r"\w+", match["names"])
        if not all(name in visible_names or name in hidden_names for name in names):
            return False
        if not entry.startswith((":type", "@type")) and (text := inspect.cleandoc(match["text"]).strip()):
            for name in names:
                descriptions[name] = f"{descriptions.get(name, '')}\n{text}".lstrip()
        return True

    def consume_section(section: re.Match[str]) -> str:
        style = next(style for style in ENTRY_PATTERNS if section[style])
        remainder = "".join(entry for entry in _split_entries(section[style]) if not consume_entry(entry, style))
        heading = section["google_heading"] or section["numpy_heading"] or ""
        return heading + remainder if remainder.strip() else ""

    docstring = _get_docstring(function)
    description = PARAMETER_SECTION.sub(consume_section, f"{docstring}\n")
    return re.sub(r"\n{3,}", "\n\n", description).strip(), descriptions


def _split_entries(section: str) -> list[str]:
    """An entry starts at each line that is indented no further than the first."""
    first_line = section.lstrip("\n")
    indent = len(first_line) - len(first_line.lstrip(" "))
    return re.split(rf"(?m)^(?= {{0,{indent}}}\S)", section)


def _get_docstring(function: Callable[..., Any]) -> str:
    target = unwrap_function(function)
    if inspect.isroutine(target) or inspect.isclass(target):
        text = inspect.getdoc(target)
    else:
        text = type(target).__call__.__doc__ or inspect.getdoc(target)
    return escape_surrogates(inspect.cleandoc(text or ""))
