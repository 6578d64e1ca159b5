"""Keeps long workflows and scripts suspended in memory while they wait, so that n waits do not cost n replays."""

import asyncio
import atexit
import threading
from typing import NamedTuple

from ...core.events import Cancelled
from ...core.state import RunState
from .channel import CallChannel, Interpreter, Program

MIN_EVENT_COUNT = 200  # a shorter run is always replayed, which is cheap and exposes nondeterminism early
MAX_SUSPENDED_COUNT = 16


class Execution(NamedTuple):
    channel: CallChannel
    interpreter: Interpreter


_executions: dict[str, tuple[Program, Execution]] = {}  # by the run's derived key, oldest first
_lock = threading.Lock()


async def take_execution(program: Program, state: RunState) -> Execution | None:
    """Return the suspended execution of the run, unless a replay of `state` could differ from it."""
    with _lock:
        entry = _executions.pop(state.derive_key(), None)
    if entry is None:
        return None
    suspended_program, execution = entry
    if suspended_program is not program or not _is_continuation(execution.channel.state, state):
        await execution.interpreter.close()
        return None
    execution.channel.state = state
    return execution


def _is_continuation(earlier: RunState, current: RunState) -> bool:
    """Whether `current` extends `earlier`. What other processes have recorded meanwhile is then replayed."""
    new_events = current.events[len(earlier.events) :]
    return current.extends(earlier) and not any(isinstance(event, Cancelled) for event in new_events)


async def release_execution(program: Program, execution: Execution, may_keep: bool) -> None:
    """Keep `execution` if its run is long and waiting, and otherwise close it.

    `may_keep` is False if the `RunContext` of the execution belongs to that of a parent run, which is about to end.
    """
    may_keep = may_keep or not program.uses_context
    state = execution.channel.state
    is_waiting = state.lifecycle.ended is not None and state.lifecycle.ended.status == "waiting"
    is_settled = is_waiting and not execution.channel.has_unopened_requests  # another process could open those
    if not (may_keep and is_settled and len(state.events) >= MIN_EVENT_COUNT and await execution.interpreter.suspend()):
        await execution.interpreter.close()
        return
    with _lock:
        _executions[state.derive_key()] = program, execution
        evicted = _executions.pop(next(iter(_executions))) if len(_executions) > MAX_SUSPENDED_COUNT else None
    if evicted:
        await evicted[1].interpreter.close()


@atexit.register
def _close_executions() -> None:
    """Otherwise the interpreter would finalize their coroutines outside any event loop, and print warnings."""
    while _executions:
        _, (_, execution) = _executions.popitem()
        asyncio.run(execution.interpreter.close())
