"""The loop of a program's run: advance the program, execute the calls that it requests, and record how it ends."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ..._internal.clock import get_clock
from ...core.events import CallOpened, Completed, Decided, Emitted, Ended, Event, Returned
from ...core.planner import ExecuteCalls, plan_interruption
from ...core.tool_calls import PROGRAM_STEP, WAIT_TOOL_NAME, CallPhase, ToolCallState
from ...errors import RequeueRun, ToolError
from ...tools.definition import Tool
from ...tools.executor import ToolExecutor
from ...tools.outcome import Outcome, build_error_outcome
from ..callbacks import PendingNotifier
from ..session import RunSession
from .channel import CallChannel, Interpreter, ProgramFailed
from .children import WaitingChildren

POLL_SECONDS = 0.1  # for inbox events and expiries, while calls are in flight


class CallAbandoned(ToolError):
    """The error result of a call that is still open when its program ends. `CallFinished.error_type` identifies it."""

    def __init__(self) -> None:
        super().__init__("Abandoned: the program ended without waiting for this call.")


class ProgramDriver:
    """An inbox event that concerns a call in flight is applied only after that call has returned."""

    def __init__(
        self,
        session: RunSession,
        channel: CallChannel,
        interpreter: Interpreter,
        create_executor: Callable[[Tool | None], ToolExecutor],
        notifier: PendingNotifier,
        concurrency: int,
    ) -> None:
        self._session = session
        self._state = session.state
        self._channel = channel
        self._interpreter = interpreter
        self._create_executor = create_executor
        self._notifier = notifier
        self._concurrency = concurrency
        self._outcome: Returned | Ended | None = None  # set once the program has ended
        self._tasks: dict[ToolCallState, asyncio.Task[None]] = {}
        self._reopened_calls: list[ToolCallState] = []  # those of earlier attempts that can proceed
        self._waiting_children = WaitingChildren(session.tree)
        self._ready_child_calls: set[ToolCallState] = set()  # their `blocked_by` is out of date
        self._wakeup = asyncio.Event()  # a task has ended, or a poll is due
        self._poll_timer: asyncio.TimerHandle | None = None
        self._is_poll_due = False
        self._next_expiry: float | None = None
        self._is_draining = False  # the worker is shutting down, so the calls in flight are the last
        self._write_lock = asyncio.Lock()
        self._write_lock_owner: ToolCallState | None = None

    async def run_program(self) -> None:
        session = self._session
        while True:
            await session.expire_pending_items()
            await session.start_step()
            await self._receive_signals()
            async with session.open_cancel_scope(enforce_deadline=False):  # a script may compute for a long time
                await self._advance_program()
            await self._notifier.notify_pending(self._state.calls.open)
            match action := plan_interruption(self._state, session.check_deadline()):
                case ExecuteCalls(calls):
                    for call in calls:
                        await self._execute_call(call)
                case Ended():
                    if await session.end_run(action):
                        return
                case None:
                    if not await self._execute_calls() and await self._end_run():
                        return

    async def _advance_program(self) -> None:
        self._channel.collect_results(self._tasks)
        if self._outcome is not None:
            return
        try:
            output = await self._interpreter.advance()
        except ProgramFailed as failure:
            self._outcome = Ended("failed", str(failure), "program_error")
        else:
            self._outcome = None if output is None else Returned(output)

    async def _receive_signals(self) -> None:
        for call in self._list_idle_calls():
            await self._receive_signal(call)

    async def _receive_signal(self, call: ToolCallState) -> None:
        payload = self._state.calls.signals.get(call.call.id)
        if payload is not None and call.result is None and call.call.tool == WAIT_TOOL_NAME:
            await self._create_executor(None).recorder.record_result(call, Outcome(payload))

    async def _execute_calls(self) -> bool:
        """Keep calls in flight until none can start, or the inbox must be read. Return whether any was executed."""
        self._scan_open_calls()
        event_count = len(self._state.events)
        async with self._session.open_cancel_scope(enforce_deadline=False):
            try:
                while await self._start_calls():
                    await self._wait_for_call()
                    await self._apply_inbox_events()
                    await self._reopen_ready_children()
                    await self._advance_program()
                    self._cancel_unneeded_reads()
                    self._release_write_lock()
            finally:
                await self._cancel_tasks()
                self._release_write_lock()
        if self._is_draining:
            raise RequeueRun
        return len(self._state.events) > event_count or self._must_pause()

    def _scan_open_calls(self) -> None:
        idle_calls = self._list_idle_calls()
        self._reopened_calls = [call for call in reversed(idle_calls) if self._can_proceed(call)]
        self._next_expiry = None
        for call in idle_calls:
            self._note_expiry(call)

    def _list_idle_calls(self) -> list[ToolCallState]:
        return [call for call in self._state.calls.open if call not in self._tasks]

    def _can_proceed(self, call: ToolCallState) -> bool:
        return call.result is None and (not call.blocked_by or call in self._ready_child_calls)

    async def _reopen_ready_children(self) -> None:
        if not self._is_poll_due:
            return
        self._is_poll_due = False
        if ready_calls := await self._waiting_children.find_ready_calls(self._list_idle_calls()):
            self._ready_child_calls |= ready_calls
            self._scan_open_calls()

    async def _apply_inbox_events(self) -> None:
        """Let a branch that has received its decision, event or expiry continue beside the calls in flight."""
        session = self._session
        if self._has_expired_item():
            await session.expire_pending_items()
        read_count = self._state.lifecycle.inbox_read_count
        if session.writer.inbox_count <= read_count:
            return
        for event in await session.tree.load_inbox(read_count):
            if not self._is_independent_of_tasks(event):
                break
            await session.append(event)
        await self._receive_signals()
        self._scan_open_calls()

    def _is_independent_of_tasks(self, event: Event) -> bool:
        match event:
            case Decided():
                return self._state.calls.find_pending(event.id) not in self._tasks
            case Completed():
                return self._state.calls.get((event.step, event.position)) not in self._tasks
            case _:
                return isinstance(event, Emitted)

    def _is_needed(self, call: ToolCallState) -> bool:
        return self._outcome is None and self._channel.is_awaited(call)

    def _cancel_unneeded_reads(self) -> None:
        for call, task in self._tasks.items():
            if call.is_in_flight and not (call.may_have_acted or self._is_needed(call) or task.cancelling()):
                task.cancel()

    def _has_expired_item(self) -> bool:
        return self._next_expiry is not None and self._next_expiry <= get_clock().time()

    def _must_pause(self) -> bool:
        if self._is_draining or self._has_expired_item():
            return True
        return self._session.has_work_between_steps or self._session.check_deadline() is not None

    async def _start_calls(self) -> bool:
        """Return whether any call is in flight."""
        loop = asyncio.get_running_loop()
        while len(self._tasks) < self._concurrency and not self._must_pause() and (call := await self._take_call()):
            self._tasks[call] = asyncio.Task(self._execute_call_and_wake(call), loop=loop, eager_start=True)
        return bool(self._tasks)

    async def _execute_call_and_wake(self, call: ToolCallState) -> None:
        """A done callback would wake the driver one iteration of the event loop later."""
        try:
            await self._execute_call(call)
        finally:
            self._wakeup.set()

    def _handle_poll_timer(self) -> None:
        self._poll_timer = None
        self._is_poll_due = True
        self._wakeup.set()

    async def _take_call(self) -> ToolCallState | None:
        # A recorded call waits until the replay has requested it again, since only the program knows its function.
        for call in reversed(self._reopened_calls):
            if self._is_needed(call) or (call.may_have_acted and self._outcome is not None):
                self._reopened_calls.remove(call)
                return call
        if self._outcome is not None or (request := self._channel.pop_unopened_request()) is None:
            return None
        position = len(self._state.calls.all) + 1
        # Only a top-level program is resumed after a cancel, and it can start a deferred read again.
        survives_cancel = request.tool.declaration.effect != "read" and not self._state.started.parent
        await self._session.append(
            CallOpened(PROGRAM_STEP, position, request.tool.name, request.name, request.arguments, survives_cancel)
        )
        return self._state.calls.by_name[request.name]

    async def _wait_for_call(self) -> None:
        if self._poll_timer is None:
            self._poll_timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._handle_poll_timer)
        if self._wakeup.is_set():  # calls that never wait must not starve the event loop
            await asyncio.sleep(0)
        await self._wakeup.wait()
        self._wakeup.clear()
        for call in [call for call, task in self._tasks.items() if task.done()]:
            task = self._tasks.pop(call)
            if task.cancelled() and not self._is_needed(call):
                continue
            if isinstance(task.exception(), RequeueRun):
                self._is_draining = True
                continue
            task.result()
            self._note_expiry(call)
            await self._receive_signal(call)  # it may have arrived while the call was being deferred
            if self._can_proceed(call) and self._is_needed(call):  # a write that did not start
                self._reopened_calls.append(call)

    def _note_expiry(self, call: ToolCallState) -> None:
        if call.pending and (expires_at := call.pending.expires_at) is not None:
            self._next_expiry = min(expires_at, self._next_expiry or expires_at)

    async def _cancel_tasks(self) -> None:
        """A write gets its grace period here, so the wait outlasts a second cancellation."""
        tasks = list(self._tasks.values())
        self._tasks.clear()
        if self._poll_timer:
            self._poll_timer.cancel()
            self._poll_timer = None
        for task in tasks:
            task.cancel()
        while not all(task.done() for task in tasks):
            with suppress(asyncio.CancelledError):
                await asyncio.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # the first error is propagating; asyncio would log each of the others

    async def _execute_call(self, call: ToolCallState) -> None:
        tool = self._channel.build_tool(call)
        executor = self._create_executor(tool)
        await self._receive_signal(call)
        if call.result is None and executor.needs_authorization(call):
            await executor.authorize(call.path)
        if self._can_proceed(call):
            self._ready_child_calls.discard(call)
            if tool and _is_exclusive_write(tool) and not call.may_have_acted:
                await self._execute_exclusive_write(executor, call)
            else:
                await self._enforce_deadline_on_read(tool, executor.execute(call.path))
        await self._notifier.notify_pending([call])

    async def _execute_exclusive_write(self, executor: ToolExecutor, call: ToolCallState) -> None:
        """While it waits for earlier writes, its branch may be cancelled or the run may have to stop."""
        await self._write_lock.acquire()
        self._write_lock_owner = call
        if self._is_needed(call) and not self._must_pause():
            await executor.execute(call.path)

    def _release_write_lock(self) -> None:
        """The next write starts only after the program has seen the result of the previous one."""
        if self._write_lock_owner and self._write_lock_owner not in self._tasks:
            self._write_lock_owner = None
            self._write_lock.release()

    async def _enforce_deadline_on_read(self, tool: Tool | None, execution: Coroutine[Any, Any, None]) -> None:
        deadline = self._session.cancellation.deadline
        if deadline is None or tool is None or tool.agent or tool.declaration.effect != "read":
            return await execution
        with suppress(TimeoutError):
            async with get_clock().timeout(deadline.remaining_seconds):
                await execution

    async def _end_run(self) -> bool:
        """No call can proceed. A write in doubt keeps the run waiting, even if the program has ended."""
        open_calls = list(self._state.calls.open)
        if self._outcome is None:
            blockers = [call.blocked_by for call in open_calls if call.blocked_by and self._channel.is_awaited(call)]
        else:
            blockers = [call.blocked_by for call in open_calls if call.blocked_by and call.may_have_acted]
        if blockers:
            ending = next((blocker for blocker in blockers if blocker.status != "waiting"), blockers[0])
            return await self._session.end_run(ending.with_current_time())
        if isinstance(self._outcome, Returned) or self._state.started.parent:  # a failed child is not resumed
            for call in open_calls:
                outcome = build_error_outcome(CallAbandoned())
                outcome = outcome._replace(may_have_effect=call.phase is CallPhase.DEFERRED)
                await self._create_executor(None).recorder.record_result(call, outcome)
        if not isinstance(self._outcome, Returned):
            deadlock = Ended("failed", "the program waits for something that no step will provide", "program_error")
            return await self._session.end_run((self._outcome or deadlock).with_current_time())
        if self._state.conversation.answer is None:
            await self._session.append(Returned(self._outcome.text))
        return await self._session.end_run(Ended("done", reason_code="answered"))


def _is_exclusive_write(tool: Tool) -> bool:
    return not (tool.agent or tool.declaration.parallel or tool.declaration.effect == "read")
