"""Derives `partial_output` deltas from the deltas of a run that has a typed output."""

from collections.abc import Callable
from typing import Any

from ..core.events import Delta, Event, PartialOutput, Replied, Requested, TextDelta, ToolCallDelta
from ..core.view import RunView
from ..tools.output import FINAL_ANSWER_TOOL_NAME, TypedOutput

# The answer is parsed again when it has grown by this factor, so at most 17 times its length is parsed in total.
GROWTH_FACTOR = 1 + 1 / 16
TEXT_POSITION = 0  # the positions of calls start at 1


class PartialOutputWatcher:
    """Must precede the run's other watchers, so that the complete answer reaches them before `Replied`."""

    def __init__(self, run_id: str, output: TypedOutput, emit: Callable[[Delta], None]) -> None:
        self._run_id = run_id
        self._output = output
        self._emit = emit
        self._restart(TEXT_POSITION)

    def __call__(self, run: RunView, event: Event | Delta) -> None:
        if run.id != self._run_id:  # sub-agents inherit watchers
            return
        match event:
            case TextDelta() if self._position == TEXT_POSITION:
                self._add_fragment(event.text)
            case ToolCallDelta() if event.tool == FINAL_ANSWER_TOOL_NAME:
                if self._position == TEXT_POSITION:
                    self._restart(event.position)
                if self._position == event.position:
                    self._add_fragment(event.text)
            case Replied() if self._length > self._parsed_length:
                self._emit_answer()
            case Requested():
                self._restart(TEXT_POSITION)

    def _restart(self, position: int) -> None:
        self._position = position
        self._fragments: list[str] = []
        self._length = 0
        self._parsed_length = 0
        self._last_value: Any = None

    def _add_fragment(self, text: str) -> None:
        self._fragments.append(text)
        self._length += len(text)
        if self._length >= self._parsed_length * GROWTH_FACTOR:
            self._emit_answer()

    def _emit_answer(self) -> None:
        text = "".join(self._fragments)
        self._fragments = [text]
        self._parsed_length = self._length
        value = self._output.partial_parser.parse(text, is_reply_text=self._position == TEXT_POSITION)
        if value is not None and value != self._last_value:
            self._last_value = value
            self._emit(PartialOutput(value))
