"""The live events of a run as an iterator. Leaving it early interrupts the run, which can then be resumed."""

import asyncio
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from .._internal import portal
from ..core.events import Delta, Event, RequestFailed
from ..core.json_convertible import _convert_value
from ..core.view import RunView
from ..journal.run import Run
from .request import RunRequest

# With this many unread entries, no further step starts. A step in progress completes, and its entries are buffered.
HIGH_WATER_MARK = 16

type ExecuteRequest[Output] = Callable[[RunRequest], Coroutine[Any, Any, Run[Output]]]


@dataclass(frozen=True)
class Result[Output]:
    """The last item of every stream.

    Attributes:
        run: The run, as `Agent.run` would have returned it.
    """

    kind: ClassVar[Literal["result"]] = "result"
    run: Run[Output]

    def to_dict(self) -> dict[str, Any]:
        """Convert the outcome of the run to JSON types.

        Returns:
            `kind`, `run_id`, `status`, `reason`, `reason_code`, `output`, `usage` and `cost`. `output` is None unless
            the run is done.
        """
        run = self.run
        return {
            "kind": self.kind,
            "run_id": run.id,
            "status": run.status,
            "reason": run.reason,
            "reason_code": run.reason_code,
            "output": _convert_value(run.output) if run.status == "done" else None,
            "usage": run.usage.to_dict(),
            "cost": run.cost,
        }

    def to_json(self) -> str:
        """Convert the outcome of the run to JSON text.

        Returns:
            The result of `to_dict`, on one line.
        """
        return msgspec.json.encode(self.to_dict()).decode()


type StreamItem[Output] = Event | Delta | Result[Output]


class _Marker:
    """A buffer entry that is counted but not yielded. A paused run waits until the consumer reaches it."""

    def __init__(self) -> None:
        self.reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def acknowledge(self) -> None:
        if not self.reached.done():
            self.reached.set_result(None)


type _Entry = Event | Delta | _Marker


class _Subscription(Struct, eq=False):
    """Moves the events of one run into its consumer's buffer."""

    run_id: str
    enqueue: Callable[[_Entry], None]
    get_buffer_size: Callable[[], int]
    is_iterator_dropped: Callable[[], bool] = lambda: False

    def add_to_request(self, request: RunRequest) -> RunRequest:
        return replace(request, watchers=(*request.watchers, self._watch), consumer=self)

    def _watch(self, run: RunView, event: Event | Delta) -> None:
        if run.id == self.run_id or (run.started.handoff and isinstance(event, Delta | RequestFailed)):
            self.enqueue(event)
        elif not isinstance(event, Delta):  # counted, so that a stalled consumer pauses sub-agents too
            self.enqueue(_Marker())

    @property
    def is_behind(self) -> bool:
        return self.get_buffer_size() >= HIGH_WATER_MARK

    @property
    def has_left(self) -> bool:
        return self.is_iterator_dropped()

    async def wait_until_caught_up(self) -> None:
        marker = _Marker()
        self.enqueue(marker)
        await marker.reached


def stream_run[Output](execute: ExecuteRequest[Output], request: RunRequest) -> Generator[StreamItem[Output]]:
    buffer: SimpleQueue[_Entry | None] = SimpleQueue()
    subscription = _Subscription(request.id, buffer.put, buffer.qsize)
    with portal.start_coroutine(lambda: execute(subscription.add_to_request(request))) as outcome:
        outcome.add_done_callback(lambda _: buffer.put(None))
        while True:
            try:
                entry = buffer.get(timeout=1)  # on Windows, a wait with no timeout does not see Ctrl-C
            except Empty:
                continue
            if entry is None:
                break
            if isinstance(entry, _Marker):
                entry.reached.get_loop().call_soon_threadsafe(entry.acknowledge)
            else:
                yield entry
    yield Result(outcome.result())


def astream_run[Output](execute: ExecuteRequest[Output], request: RunRequest) -> AsyncGenerator[StreamItem[Output]]:
    # The weak reference dies at a `break`, whereas the event loop closes the generator only some time later.
    iterator = _iterate_events(execute, request, lambda: iterator_reference() is None)
    iterator_reference: Callable[[], object] = weakref.ref(iterator)
    return iterator


async def _iterate_events[Output](
    execute: ExecuteRequest[Output], request: RunRequest, is_iterator_dropped: Callable[[], bool]
) -> AsyncGenerator[StreamItem[Output]]:
    # Not an asyncio.Queue: every delta passes through here, and a bare future takes half the time.
    loop = asyncio.get_running_loop()
    buffer: deque[_Entry] = deque()
    wakeup: asyncio.Future[None] = loop.create_future()

    def wake_consumer(_: object = None) -> None:
        if not wakeup.done():
            wakeup.set_result(None)

    def enqueue(entry: _Entry) -> None:
        buffer.append(entry)
        wake_consumer()

    subscription = _Subscription(request.id, enqueue, buffer.__len__, is_iterator_dropped)
    task = loop.create_task(execute(subscription.add_to_request(request)))
    task.add_done_callback(wake_consumer)
    try:
        while buffer or not task.done():
            if not buffer:
                wakeup = loop.create_future()
                await wakeup
            elif isinstance(entry := buffer.popleft(), _Marker):
                entry.acknowledge()
            else:
                yield entry
    finally:
        if not task.done():
            task.cancel()
            await asyncio.wait([task])
    yield Result(task.result())
