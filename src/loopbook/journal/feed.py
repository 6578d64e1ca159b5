"""What this process knows of a run before the journal does: its deltas, and that it has just changed."""

from collections.abc import Callable

from ..core.events import Delta, Event, PartialOutput, ReasoningDelta, TextDelta, ToolProgress

MAX_BUFFERED_SEGMENTS = 16

type Listener = Callable[[], None]


class RunFeed:
    """Shared by the owner of a run and its subscribers. Listeners are called from any thread, and must not block.

    Subscribers read the deltas at their own pace and have no buffer of their own. A segment is the deltas that follow
    one event, and only the latest segments are kept.

    Attributes:
        listeners: Called after each delta and each change of the run.
        wake_listeners: Called when a message may have been queued for the run.
        change_count: Increases when the journal may have something new about the run.
        last_seq: The `seq` of the latest event that this process has published.
        handoff_source: The feed of the run that handed its conversation to this one. It gets the text deltas too.
    """

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.wake_listeners: list[Listener] = []
        self.change_count = 0
        self.last_seq = -1
        self.handoff_source: RunFeed | None = None
        self._segments: dict[int, list[Delta]] = {}

    def publish(self, item: Event | Delta) -> None:
        if not isinstance(item, Delta):
            self.last_seq = item.seq
            if self._segments and not self.listeners:
                self._segments = {}
            self.notify_change()
        elif self.listeners or not isinstance(item, PartialOutput | ToolProgress):
            self._add_delta(item)
            if self.handoff_source and isinstance(item, TextDelta | ReasoningDelta):
                self.handoff_source.publish(item)

    def _add_delta(self, delta: Delta) -> None:
        if segment := self._segments.get(self.last_seq):
            segment.append(delta)
        else:
            if len(self._segments) == MAX_BUFFERED_SEGMENTS:
                del self._segments[next(iter(self._segments))]
            self._segments[self.last_seq] = [delta]
        if self.listeners:
            _call_listeners(self.listeners)

    def get_deltas(self, seq: int, start_index: int = 0) -> list[Delta]:
        """Return the deltas that follow event `seq`, from `start_index` on."""
        return self._segments.get(seq, [])[start_index:]

    def get_streamed_text(self) -> str:
        """Return the text that has been streamed since the latest event."""
        return "".join(delta.text for delta in self.get_deltas(self.last_seq) if isinstance(delta, TextDelta))

    def notify_change(self) -> None:
        self.change_count += 1
        if self.listeners:
            _call_listeners(self.listeners)

    def notify_wake(self) -> None:
        _call_listeners(self.wake_listeners)


def _call_listeners(listeners: list[Listener]) -> None:
    for listener in tuple(listeners):  # another thread may add or remove one
        listener()
