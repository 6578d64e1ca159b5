"""What the model is told about a script: its output, and what happened to calls that the script may have ignored."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...core.tool_calls import CallPhase, ToolCallState
from ...core.view import RunView
from ...runtime.subagents import is_failure_with_unknown_effect
from ...tools.denials import get_denied_tool
from .limits import ScriptLimits
from .values import AWAITABLE_PATTERN, encode_value, estimate_json_size

MAX_EXCERPT_CHARS = 200
MAX_FAILURE_CHARS = 2_000  # of the error and of the printed output, which precede the list of writes
OVERSIZED_RESULT_NOTE = "[The script finished, but its result is too large to show.]"


class BoundedOutput:
    """Keeps the first `max_chars` characters that are written."""

    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._parts: list[str] = []
        self._char_count = 0

    def write(self, _stream: str, text: str) -> None:
        if self._char_count < self._max_chars:
            self._parts.append(text[: self._max_chars - self._char_count])
        self._char_count += len(text)

    def get_text(self) -> str:
        text = "".join(self._parts).rstrip("\n")
        if self._char_count > self._max_chars:
            text += f"\n[Only the first {self._max_chars:,} of {self._char_count:,} characters were kept.]"
        return text


def format_value(value: object, limits: ScriptLimits) -> str:
    if isinstance(value, str) and AWAITABLE_PATTERN.fullmatch(value):
        return f"[The last expression, {value}, lacks `await`. An async function does not run without it.]"
    if estimate_json_size(value) > limits.memory_bytes:
        return OVERSIZED_RESULT_NOTE
    output = BoundedOutput(limits.output_chars)
    if value is not None:
        output.write("stdout", value if isinstance(value, str) else _serialize_value(value))
    return output.get_text()


def _serialize_value(value: object) -> str:
    with suppress(TypeError):
        return encode_value(value)
    with suppress(ValueError, RecursionError):
        return repr(value)
    return OVERSIZED_RESULT_NOTE


def format_success(run: RunView, printed: str, value: str, unawaited_calls: Iterable[ToolCallState]) -> str:
    """Notes come first, so that truncation does not remove them."""
    notes = list(_iter_notes(run))
    for call in unawaited_calls:
        assert call.result
        outcome = "failed" if call.result.is_error else "ran"
        notes.append(
            f"[{_describe_call(call)} was not awaited, and {outcome}: {call.result.text:.{MAX_EXCERPT_CHARS}}]"
        )
    output = "\n".join(filter(None, [printed, value]))
    return "\n".join([*notes, output if output.strip() else "The script finished, and printed and returned nothing."])


def format_failure(run: RunView, printed: str, error: str) -> str:
    sections = list(_iter_notes(run))
    for call in run.open_calls:
        if call.phase is CallPhase.AWAITING_APPROVAL:
            sections.append(f"[{_describe_call(call)} was not run. Its request for approval is withdrawn.]")
    if printed:
        sections.append(f"It printed:\n{_shorten_text(printed)}")
    return "\n".join(["the script failed.", *sections, _shorten_text(error)])


def _shorten_text(text: str) -> str:
    half = MAX_FAILURE_CHARS // 2
    return text if len(text) <= MAX_FAILURE_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"


def _iter_notes(run: RunView) -> Iterator[str]:
    """The notes derive from the journal, so neither an `except` clause nor a shorter replay can hide one."""
    for call in run.calls:
        if call.arguments_before_edit is not None:
            yield f"[The approver changed the arguments of {call.call.tool} to {call.arguments}]"
        if call.result is None:
            continue
        if denied_tool := get_denied_tool(run, call):
            yield f"[{_describe_call(call)}: {denied_tool} was not approved. {call.result.text:.{MAX_FAILURE_CHARS}}]"
        elif is_failure_with_unknown_effect(run, call):
            yield f"[{_describe_call(call)} failed, but may have had an effect.]"
        elif call.result.is_error and call.child_run_id and call.effect != "read":  # its text lists the writes
            yield f"[{_describe_call(call)} failed: {call.result.text}]"
        if call.result.media:
            yield f"[{_describe_call(call)} returned an image or a file, which a script cannot receive.]"


def _describe_call(call: ToolCallState) -> str:
    return f"{call.call.tool} {call.arguments:.{MAX_EXCERPT_CHARS}}"
