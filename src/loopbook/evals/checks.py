"""The built-in checks of a task. Each check function yields one reason for each failure."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Any

from .._internal.patterns import Pattern
from ..errors import LoopbookError, ToolError
from ..journal.run import Run
from .run_inspection import count_steps
from .tasks import Task

REGEX_TIMEOUT_SECONDS = 2
MAX_CACHED_REGEXES = 32

# Word processors and some models write typographic quotes and hyphens.
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2212", "''\"\"----")
_GROUPED_NUMBER = re.compile(r"(?<![\d,.])\d{1,3}(?:,\d{3})+(?!,?\d)")


class ScoringError(LoopbookError):
    """A check could not determine whether the run passed."""


def check_answer(answer: str, task: Task) -> Iterator[str]:
    """Apply `contains`, `not_contains`, `equals` and `regex`. Raises `ScoringError` if a regex times out."""
    normalized_answer = _normalize_text(answer)
    for text in task.contains:
        if not _contains_text(normalized_answer, text):
            yield f"the answer does not contain {text!r}"
    for text in task.not_contains:
        if _contains_text(normalized_answer, text):
            yield f"the answer contains {text!r}"
    if task.equals and _normalize_value(answer) != _normalize_value(task.equals):
        yield f"the answer is {answer!r:.200}, not {task.equals!r:.200}"
    for source in task.regex:
        try:
            match = copy(_compile_regex(source, REGEX_TIMEOUT_SECONDS)).search(answer)  # a search consumes the timeout
        except ToolError:
            raise ScoringError(f"the regex {source} timed out after {REGEX_TIMEOUT_SECONDS} seconds") from None
        if not match:
            yield f"the answer does not match {source}"


def check_tool_calls(run: Run[Any], task: Task) -> Iterator[str]:
    """Apply `must_call` and `must_not_call`."""
    called_tools = {call.tool for member in run.walk_tree() for call in member.calls}
    for tool_name in task.must_call:
        if tool_name not in called_tools:
            yield f"{tool_name} was not called"
    for tool_name in task.must_not_call:
        if tool_name in called_tools:
            yield f"{tool_name} was called"


def check_usage(run: Run[Any], task: Task) -> Iterator[str]:
    """Apply `max_steps`, `max_tokens` and `max_cost`. Raises `ScoringError` if the cost is needed and unknown."""
    measurements = [
        ("max_steps", task.max_steps, count_steps(run)),
        ("max_tokens", task.max_tokens, run.usage.total_tokens),
        ("max_cost", task.max_cost, run.cost),
    ]
    for name, maximum, actual in measurements:
        if maximum is None:
            continue
        if actual is None:
            raise ScoringError("max_cost cannot be checked, because the model's price is unknown")
        if round(actual, 12) > maximum:
            yield f"{name} is {maximum:.12g}, but the run used {actual:.12g}"


def remove_thousands_separators(text: str) -> str:
    """Replace each number such as "1,234" in `text` with "1234"."""
    return _GROUPED_NUMBER.sub(lambda match: match[0].replace(",", ""), text)


@lru_cache(MAX_CACHED_REGEXES)
def _compile_regex(source: str, timeout: float) -> Pattern[str]:
    return Pattern(source, timeout, ignore_case=False)


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFC", text).casefold().translate(_ASCII_PUNCTUATION)
    return remove_thousands_separators(" ".join(text.split()))


def _contains_text(normalized_answer: str, text: str) -> bool:
    """Search for a substring that does not split a number: "42" is in "42.0", but not in "142" or "42.5"."""
    text = _normalize_text(text)
    pattern = re.escape(text)
    if text[:1].isdigit():
        pattern = r"(?<!\d)(?<!\d\.)" + pattern
    if text[-1:].isdigit():
        pattern += r"(?!\d|\.0*[1-9])"
    return bool(re.search(pattern, normalized_answer))


def _normalize_value(text: str) -> object:
    """Return what `equals` compares: a parsed JSON object or array, or else normalized text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list):
            return value
    return re.sub(r"^(-?\d+)\.0+$", r"\1", _normalize_text(text).removesuffix("."))
