"""Detects a call that would repeat a failed write which may have had an effect."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import fields, is_dataclass
from weakref import WeakValueDictionary

from msgspec import Struct, field

from ..core.events import CallFinished, CallStarted, Decided, Sent, Steered
from ..core.messages import parse_arguments
from ..core.view import RunView
from .definition import Tool

REPEAT_REFUSAL = (
    "Not run: an identical call failed after it had started, and may have had an effect. "
    "Check whether it did, or ask the user. This call is refused until another write succeeds "
    "or the user sends a message."
)


class _Cursor(Struct):
    """The position of the guard in the events of one run."""

    seq: int
    clock: float = 0.0  # the latest event time, strictly increasing even if the system clock is not
    start_times: dict[tuple[int, int], float] = field(default_factory=dict)  # of writes, by step and position


class RepeatGuard:
    """The failed writes of a top-level run and its sub-agents, derived from their events.

    A failure blocks identical calls if it is later than `_cleared_at`, so runs may be observed in any order.
    """

    def __init__(self) -> None:
        self._cursors: dict[str, _Cursor] = {}
        self._cleared_at = 0.0
        # By tool name: the JSON arguments and the time of each failure that is not yet in `_failure_times`.
        self._unindexed: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
        self._failure_times: dict[Hashable, float] = {}
        self._last_failure_at = 0.0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def observe_events(self, run: RunView, until: float = math.inf) -> None:
        """Process the new events of `run`, up to the time `until`."""
        if run.id not in self._cursors:
            self._cursors[run.id] = _Cursor(_find_last_message(run, until))
        cursor = self._cursors[run.id]
        while cursor.seq < len(run.events) and (event := run.events[cursor.seq]).at <= until:
            cursor.seq += 1
            cursor.clock = max(event.at, math.nextafter(cursor.clock, math.inf))
            match event:
                case Sent() if _is_from_user(run, event):
                    self._cleared_at = max(self._cleared_at, event.at)
                case Steered() | Decided(verdict="answer" | "result"):
                    self._cleared_at = max(self._cleared_at, event.at)
                case CallStarted(child=None) if event.effect != "read":
                    cursor.start_times[event.step, event.position] = cursor.clock
                case CallFinished():
                    self._observe_result(run, cursor, event)

    def _observe_result(self, run: RunView, cursor: _Cursor, event: CallFinished) -> None:
        started_at = cursor.start_times.pop((event.step, event.position), 0.0)
        if event.may_have_effect:
            self._unindexed[event.tool].append((run.get_call(event.step, event.position).arguments, cursor.clock))
            self._last_failure_at = max(self._last_failure_at, cursor.clock)
        elif not event.is_error:  # by its start time: a write that overlapped a failure does not clear it
            self._cleared_at = max(self._cleared_at, started_at)

    def is_repeat(self, run: RunView, tool: Tool, arguments: str) -> bool:
        """Whether a call of `run` would repeat a failed write, given all events so far."""
        self.observe_events(run)
        return self.has_failed_before(tool, arguments)

    def has_failed_before(self, tool: Tool, arguments: str) -> bool:
        """Like `is_repeat`, given only the events that have been observed."""
        if self._last_failure_at <= self._cleared_at:
            return False
        for failed_arguments, failed_at in self._unindexed.pop(tool.name, ()):
            for key in _build_keys(tool, failed_arguments):
                self._failure_times[key] = max(failed_at, self._failure_times.get(key, 0.0))
        return any(self._failure_times.get(key, 0.0) > self._cleared_at for key in _build_keys(tool, arguments))

    @asynccontextmanager
    async def serialize_identical_calls(self, tool: Tool, arguments: str) -> AsyncIterator[None]:
        """Make identical calls of a parallel tool run in sequence, so that each sees the previous outcome."""
        async with AsyncExitStack() as stack:
            for key in _build_keys(tool, arguments):
                await stack.enter_async_context(self._locks.setdefault(key, asyncio.Lock()))
            yield


def _is_from_user(run: RunView, event: Sent) -> bool:
    """A sub-agent's message with a key is one that its parent forwarded, possibly long after the user sent it."""
    return not (event.key and run.started.parent)


def _find_last_message(run: RunView, until: float) -> int:
    """The seq of the last `send` before `until`, or 0. No earlier failure blocks a call."""
    for seq in reversed(range(len(run.events))):
        event = run.events[seq]
        if isinstance(event, Sent) and _is_from_user(run, event) and event.at <= until:
            return seq
    return 0


def _build_keys(tool: Tool, arguments: str) -> list[Hashable]:
    """Two calls are identical if they share a key. The JSON key covers defaults that differ at each validation."""
    if tool.is_workflow_step:  # its name identifies it: one function name and equal arguments may be different writes
        return []
    keys: list[Hashable] = [(tool.name, "json", _freeze_value(parse_arguments(arguments)))]
    with suppress(Exception):  # the tool's signature may have changed since `arguments` was recorded
        keys.append((tool.name, "validated", _freeze_value(_get_schema_defaults(tool) | tool.validate(arguments))))
    return keys


def _get_schema_defaults(tool: Tool) -> dict[str, object]:
    """The defaults that an MCP server fills in, and that `tool.validate` therefore omits."""
    properties = tool.declaration.schema.get("properties", {})
    return {name: spec["default"] for name, spec in properties.items() if isinstance(spec, dict) and "default" in spec}


def _freeze_value(value: object) -> Hashable:
    """A hashable form that is equal for equal values."""
    if isinstance(value, Mapping):
        return frozenset((key, _freeze_value(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_freeze_value, value))
    if isinstance(value, set):
        return frozenset(value)
    if is_dataclass(value):
        return _freeze_value({each.name: getattr(value, each.name) for each in fields(value)})
    if isinstance(value, Hashable):
        return value
    return _freeze_value(getattr(value, "__dict__", None) or repr(value))
