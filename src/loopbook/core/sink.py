"""The interface through which models and tools record events, so that they need not import the journal."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Protocol

from msgspec import Struct

from .events import Delta, Event
from .state import RunState
from .view import RunView

type Watcher = Callable[[RunView, Event | Delta], None]
"""A function that receives each event once it is committed, and each delta. It runs on the event loop."""


class Blob(Struct, frozen=True):
    """Bytes that many runs send, such as a system prompt. They are stored once, under their digest."""

    digest: str
    data: bytes


def make_blob(data: bytes) -> Blob:
    return Blob(sha256(data).hexdigest(), data)


class Fragment(Struct, frozen=True):
    """Bytes of a request. Each quote is a part of `data` that the event with that seq already holds."""

    data: bytes
    quotes: Sequence[tuple[int, bytes]] = ()


class MediaPart(Struct, frozen=True):
    """Media of the event `seq` within a request. It is encoded on each access, so that no copy is retained."""

    seq: int
    media_data: bytes

    @property
    def data(self) -> bytes:
        return b64encode(self.media_data)


type RequestPart = Fragment | Blob | MediaPart


class RequestDelta(Struct, frozen=True):
    """The bytes of a request: the first `keep` bytes of request number `base`, followed by `parts`."""

    base: int
    keep: int
    parts: Sequence[RequestPart]


Attachment = RequestDelta | bytes | tuple[Blob, ...] | None
"""What is stored beside an event: a request, a response, or the blobs that the event names."""


class StaleAction(BaseException):
    """An inbox event arrived before the first event of the current action, so the loop must plan again.

    Like a cancellation it unwinds to the action's cancel scope, and is not a failure of a tool or a model.
    """


class EventSink(Protocol):
    state: RunState

    async def append(self, event: Event, attachment: Attachment = None) -> None:
        """Apply `event` to the state. Return when it is committed, unless it can share the commit of the next event.

        Raises:
            StaleAction: `event` is the first of an action that an inbox event has preceded. It was not applied.
        """

    def emit(self, delta: Delta) -> None:
        """Pass `delta` to the watchers."""
