"""Determines which parts of tool results were left out of the prompts of a run."""

from ..core import events as ev
from ..core.messages import Media
from ..core.view import RunView
from ..core.window import split_head_and_tail
from .entries import Omission, OmissionCause


def list_omitted_media(view: RunView) -> list[Media]:
    """Return the attachments that requests now leave out, because the provider rejected them."""
    for event in reversed(view.events):
        if isinstance(event, ev.RequestFailed) and event.omitted_media is not None:
            return [item for index in event.omitted_media for item in view.messages[index].media]
    return []


class OmissionTracker:
    """Follows the context window through a run's events. `omissions` is keyed by the handle of a result."""

    def __init__(self, view: RunView) -> None:
        self.omissions: dict[str, list[Omission]] = {}
        self._view = view
        self._messages = view.messages
        self._result_chars = 0
        self._next_index = 0
        self._window: dict[int, int | None] = {}  # message index to the characters that a compaction left, if fewer
        self._unchecked_indexes: list[int] = []  # of the messages that may have changed since the previous request
        self._compaction_method: OmissionCause = "evict"

    def apply_configuration(self, event: ev.Configured) -> None:
        if event.result_chars != self._result_chars:
            self._result_chars = event.result_chars
            self._unchecked_indexes += self._window

    def apply_compaction(self, event: ev.Compacted) -> None:
        self._add_messages_before(event.seq)
        self._compaction_method = event.method
        window: dict[int, int | None] = {}
        for entry in event.view:
            if isinstance(entry, int):
                window[entry] = None
            elif isinstance(entry, tuple):
                window[entry[0]] = entry[1]
        self._unchecked_indexes += [index for index, chars in self._window.items() if window.get(index, 0) != chars]
        self._window = window

    def apply_request(self, event: ev.Requested, step: int) -> None:
        self._add_messages_before(event.seq)
        for index in self._unchecked_indexes:
            self._record_omission(index, step)
        self._unchecked_indexes = []

    def _add_messages_before(self, seq: int) -> None:
        message_count = len(self._messages)
        while self._next_index < message_count and self._view.get_source_event(self._next_index).seq < seq:
            self._window[self._next_index] = None
            self._unchecked_indexes.append(self._next_index)
            self._next_index += 1

    def _record_omission(self, index: int, step: int) -> None:
        message = self._messages[index]
        if not message.handle:
            return
        length = len(message.text)
        max_chars = self._window.get(index, 0)
        pinned_chars = self._view.pinned_chars.get(index, 0)
        cause = self._compaction_method
        if max_chars is None:
            max_chars = length if index in self._view.user_results else self._result_chars + pinned_chars
            cause = "result_chars"
        if length <= max_chars:
            return
        head, tail = split_head_and_tail(message.text, max_chars, pinned_chars)
        omission = Omission(step, cause, len(head), length - len(tail))
        omissions = self.omissions.setdefault(message.handle, [])
        if not omissions or (omissions[-1].start, omissions[-1].end) != (omission.start, omission.end):
            omissions.append(omission)
