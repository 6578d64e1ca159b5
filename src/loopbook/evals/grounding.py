"""The `grounded` scorer, which finds ids and numbers in an answer that were in none of the agent's inputs."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ..core.events import Configured
from ..core.messages import FINAL_ANSWER_TOOL_NAME
from ..journal.run import Run
from .checks import remove_thousands_separators
from .scoring import Score

_WORD = re.compile(r"[a-z\d]+(?:[-_.][a-z\d]+)*", re.ASCII)
_NUMBER = re.compile(r"\d+(?:\.\d+)?", re.ASCII)
_QUANTITY = re.compile(r"(\d{1,25}(?:\.\d{1,25})?)(?:-[a-z]+|[a-z]{1,3})?")  # 12.5, 200ms, 30-day
_LIST_NUMBERING = re.compile(r"(?m)^[ \t#*]*\d{1,2}[.)] ")
_JSON_ESCAPE = re.compile(r"\\(?:[nrt]|u[\da-f]{4})")  # tool results are often JSON
_HASH_PREFIX = re.compile(r"[\da-f]{7,}")


def grounded(run: Run[Any]) -> Score:
    """Check that each id and number in a run's answer occurs in a prompt, a system prompt or a tool result.

    Case, thousands separators, units, list numbering, rounded decimals and shortened hashes are allowed for.

    Args:
        run: The run to score.

    Returns:
        A score whose reason lists the ids and numbers that were not found.
    """
    source_text = _JSON_ESCAPE.sub(" ", "\n".join(_iter_sources(run)).casefold())
    number_texts = _NUMBER.findall(source_text) + _NUMBER.findall(remove_thousands_separators(source_text))
    source_numbers = {Decimal(text) for text in number_texts}
    claims = _extract_claims(run.view.answer or "")
    unsupported = [claim for claim in claims if not _is_supported(claim, source_text, source_numbers)]
    if unsupported:
        return Score(False, f"no prompt or tool result contains {', '.join(unsupported)}")
    return Score(True)


def _extract_claims(answer: str) -> list[str]:
    """Return the distinct words of `answer` that contain a digit."""
    text = _JSON_ESCAPE.sub(" ", answer.casefold())
    text = remove_thousands_separators(_LIST_NUMBERING.sub("", text))
    return list(dict.fromkeys(word for word in _WORD.findall(text) if _NUMBER.search(word)))


def _is_supported(claim: str, source_text: str, source_numbers: set[Decimal]) -> bool:
    quantity = _QUANTITY.fullmatch(claim)
    if quantity:
        return _is_number_supported(quantity[1], source_numbers)
    if claim not in source_text:  # faster than compiling the pattern
        return False
    pattern = r"(?<![a-z\d])" + re.escape(claim)
    if not _HASH_PREFIX.fullmatch(claim):
        pattern += r"(?!\d)"
    return bool(re.search(pattern, source_text))


def _is_number_supported(number_text: str, source_numbers: set[Decimal]) -> bool:
    """An integer must match exactly. A decimal may be a source number rounded to its precision."""
    value = Decimal(number_text)
    if value in source_numbers:
        return True
    precision = len(number_text.partition(".")[2])
    if precision == 0:
        return False
    tolerance = Decimal("0.5").scaleb(-precision)
    return any(value - tolerance <= number <= value + tolerance for number in source_numbers)


def _iter_sources(run: Run[Any]) -> Iterator[str]:
    """Yield the inputs of `run`. Text that a model wrote, such as a sub-agent's task or answer, is not a source."""
    view = run.view
    yield view.started.system
    for index in view.user_message_indexes:
        yield view.messages[index].text
    for message in view.started.history:
        if message.role == "tool":
            yield message.text
    for member in run.walk_tree():
        yield from _load_system_prompts(member)
        yield from _iter_tool_results(member)


def _load_system_prompts(run: Run[Any]) -> list[str]:
    digests = {event.system for event in run.view.events if isinstance(event, Configured)}
    return [run.blob(digest).decode() for digest in digests]


def _iter_tool_results(run: Run[Any]) -> Iterator[str]:
    for call_state in run.view.calls:
        result = call_state.result
        if not result or call_state.child_run_id or call_state.call.tool == FINAL_ANSWER_TOOL_NAME:
            continue
        if result.is_error:
            yield _remove_argument_words(result.text, call_state.arguments)
        else:
            yield result.text


def _remove_argument_words(error_text: str, arguments: str) -> str:
    """An error message often repeats the call's arguments, which the model wrote."""
    argument_words = set(_WORD.findall(arguments.casefold()))
    if not argument_words:
        return error_text
    error_words = set(_WORD.findall(remove_thousands_separators(error_text.casefold())))
    return " ".join(error_words - argument_words)
