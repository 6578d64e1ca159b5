"""The live view of a run and its sub-agents, on standard error."""

import asyncio
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import ClassVar, NamedTuple, Self

from .._internal.clock import get_clock
from ..core import events as ev
from ..core.messages import parse_arguments
from ..core.programs import get_call_name
from ..core.tool_calls import ToolCallState
from ..core.view import RunView
from .run_output import RunOutput
from .screen import apply_style, is_terminal, screen
from .text import format_call, format_cost, format_count, format_duration, format_single_line

FRAME_SECONDS = 0.1
BACKGROUND_FRAME_SECONDS = 1.0  # for a view that does not own the status line
# If standard error is not a terminal, a heartbeat line follows a period without output, which doubles each time.
MIN_HEARTBEAT_SECONDS = 5.0
MAX_HEARTBEAT_SECONDS = 60.0
PARTIAL_LINE_TIMEOUT_SECONDS = 30.0
MODEL_POSITION = 0  # the key of a request among the activities; call positions start at 1
SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
NUDGE_LABELS = {
    "repeats": "the model is repeating itself, and was warned",
    "check": "the answer was sent back",
    "wrap_up": "asking for a best-effort answer",
}
COMPACTION_LABELS = {"evict": "old results evicted", "summary": "history summarized", "policy": "compacted by policy"}
STATUS_STYLES = {"done": "green", "failed": "red"}


class _Activity(NamedTuple):
    """A request or call in flight. `description` is empty for a sub-agent, which shows its own activities."""

    description: str
    started_at: float


@dataclass(eq=False)
class _DisplayedRun:
    view: RunView
    output: RunOutput
    activities: dict[int, _Activity] = field(default_factory=dict)  # by call position

    def finish_activity(self, position: int, at: float) -> float:
        """Remove the activity at `position` and return its duration, or 0 if it never started."""
        activity = self.activities.pop(position, None)
        return at - activity.started_at if activity else 0.0


class LiveView:
    """A watcher that prints a run. Deltas are buffered, and a timer on the run's event loop writes them.

    Args:
        undeclared_tools: The names of the tools that do not declare an effect.
        heading: Whether to print a first line with the run's id.
        earlier: Sub-agents from before a resume, whose usage is included in the totals.

    Attributes:
        answer: The text of the top-level run's last reply, which has been printed in full.
        has_ended: Whether the final status has been printed.
    """

    _open_views: ClassVar[list[LiveView]] = []
    _has_shown_effect_tip = False

    def __init__(
        self, undeclared_tools: Collection[str] = (), *, heading: bool = True, earlier: Iterable[RunView] = ()
    ) -> None:
        self.answer: str | None = None
        self.has_ended = False
        self._undeclared_tools = undeclared_tools
        self._shows_heading = heading
        self._counted_views = {view.id: view for view in earlier}
        self._runs: dict[str, _DisplayedRun] = {}
        self._is_closed = False
        self._has_uncounted_runs = False
        self._reset_heartbeat()

    def __enter__(self) -> Self:
        self._open_views.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for run in list(self._runs.values()):
            run.output.flush()
        self._open_views.remove(self)
        screen.reset_line()

    def __call__(self, view: RunView, event: ev.Event | ev.Delta) -> None:
        if self._is_closed:
            return
        run = self._runs.get(view.id) or self._add_run(view)
        if isinstance(event, ev.Delta):
            if isinstance(event, ev.TextDelta | ev.ReasoningDelta):
                run.output.buffer_delta(event.kind, event.text)
            return
        run.view = view
        self._counted_views[view.id] = view
        run.output.flush()
        self._show_event(run, event)

    def _add_run(self, view: RunView) -> _DisplayedRun:
        started = view.started
        parent = self._runs.get(started.parent or "")
        label = view.id
        depth = 0
        if parent:
            label = f"{started.agent} {view.id.rpartition('/')[2]}"
            depth = parent.output.depth if started.handoff else parent.output.depth + 1
        output = RunOutput(format_single_line(label, 40), depth, self._get_root_prefix, self._reset_heartbeat)
        run = _DisplayedRun(view, output)
        self._runs[view.id] = run
        if any(call.child_run_id and call.child_run_id not in self._counted_views for call in view.calls):
            self._has_uncounted_runs = True
        if len(self._runs) == 1:
            asyncio.get_running_loop().call_later(FRAME_SECONDS, self._draw_frame)
            if self._shows_heading:
                output.write_message(f"run {view.id} · {started.agent}", "dim")
        return run

    def _get_root_run(self) -> _DisplayedRun:
        return next(iter(self._runs.values()))

    def _get_root_prefix(self) -> str:
        return f"[{self._get_root_run().output.label}] " if len(self._open_views) > 1 else ""

    # Events

    def _show_event(self, run: _DisplayedRun, event: ev.Event) -> None:
        match event:
            case ev.Requested():
                run.output.streamed_kinds.clear()
                self._reset_heartbeat()  # loading the model may have taken long, and it reports its own progress
                description = f"{event.model} (summarizing)" if event.summary else event.model
                run.activities[MODEL_POSITION] = _Activity(description, event.at)
            case ev.Replied():
                self._show_reply(run, event)
            case ev.RequestFailed():
                self._show_request_failure(run, event)
            case ev.CallStarted():
                self._show_call_start(run, event)
            case ev.CallFinished():
                self._show_call_result(run, event)
            case ev.Asked():
                run.finish_activity(event.position, event.at)
            case ev.Emitted():
                run.output.write_message(f"» event {event.name} by {event.by}: {event.payload}", "cyan")
            case ev.Compacted():
                sizes = f"{event.tokens_before:,} → {event.tokens_after:,} tokens"
                run.output.write_message(f"≡ {COMPACTION_LABELS[event.method]}: {sizes}", "cyan")
            case ev.Nudged():
                detail = f": {event.text}" if event.cause == "check" else ""
                run.output.write_message(f"! {NUDGE_LABELS[event.cause]}{detail}", "yellow")
            case ev.Steered():
                run.output.write_message(f"» {event.by}: {event.text}", "cyan")
            case ev.Decided(verdict="deny"):
                run.output.write_message(f"✗ denied by {event.by}: {event.text}".removesuffix(": "), "yellow")
            case ev.Ended():
                self._show_ending(run, event)

    def _show_reply(self, run: _DisplayedRun, reply: ev.Replied) -> None:
        seconds = run.finish_activity(MODEL_POSITION, reply.at)
        if run.view.last_request and run.view.last_request.summary:
            return
        for kind, text in (("reasoning_delta", reply.reasoning), ("text_delta", reply.text)):
            if kind not in run.output.streamed_kinds:
                run.output.buffer_delta(kind, text)
        run.output.flush()
        screen.reset_line()
        if run.output.depth == 0:
            self.answer = reply.text
        if reply.calls:
            totals = f"{format_duration(seconds)} · {self._format_usage()}"
            run.output.write_message(f"step {run.view.steps} · {totals}", "dim")

    def _show_request_failure(self, run: _DisplayedRun, event: ev.RequestFailed) -> None:
        run.finish_activity(MODEL_POSITION, event.at)
        discard_note = "; the partial reply above is dropped" if run.output.streamed_kinds else ""
        if event.retry_in is not None:
            delay = f" in {format_duration(event.retry_in)}" if event.retry_in else ""
            run.output.write_message(f"↻ trying again{delay}{discard_note}: {event.error}", "yellow")
        elif discard_note or not run.view.next_ending:  # otherwise the final status line reports the error
            run.output.write_message(f"! the request failed{discard_note}: {event.error}", "yellow")

    def _show_call_start(self, run: _DisplayedRun, event: ev.CallStarted) -> None:
        signature = _format_signature(run.view, run.view.get_call(event.step, event.position))
        if event.child:
            run.output.write_line(f"{apply_style('▸', 'cyan')} {signature}")
        run.activities[event.position] = _Activity("" if event.child else signature, event.at)

    def _show_call_result(self, run: _DisplayedRun, event: ev.CallFinished) -> None:
        call = run.view.get_call(event.step, event.position)
        duration = format_duration(run.finish_activity(event.position, event.at))
        symbol = apply_style("✗", "red") if event.is_error else apply_style("✓", "green")
        title = _format_signature(run.view, call)
        if call.child_run_id:
            title = _format_name_prefix(run.view, call) + format_single_line(event.tool, 64)
        run.output.write_line(f"{symbol} {title} {apply_style(f'· {duration}', 'dim')}")
        if event.text.strip() and not call.child_run_id:
            run.output.write_line(f"  {_format_result_preview(event)}")
        if event.tool in self._undeclared_tools and run.view.steps and not LiveView._has_shown_effect_tip:
            self._show_effect_tip(run, event.step)

    def _show_effect_tip(self, run: _DisplayedRun, step: int) -> None:
        """Explain once per process why several calls of one step ran sequentially."""
        recent_calls = list(takewhile(lambda call: call.step >= step, reversed(run.view.calls)))
        tool_names = [
            call.call.tool
            for call in reversed(recent_calls)
            if call.step == step and call.attempt_count and call.call.tool in self._undeclared_tools
        ]
        if len(tool_names) > 1:
            LiveView._has_shown_effect_tip = True
            names = ", ".join(dict.fromkeys(tool_names))
            advice = 'Mark tools that change nothing with @tool(effect="read"), and they run together.'
            run.output.write_message(f"tip: calls to {names} ran one by one. {advice}", "yellow")

    def _show_ending(self, run: _DisplayedRun, event: ev.Ended) -> None:
        for position, activity in run.activities.items():
            if position != MODEL_POSITION and activity.description:
                note = apply_style("· cut off", "dim")
                run.output.write_line(f"{apply_style('…', 'yellow')} {activity.description} {note}")
        run.activities.clear()
        if run is self._get_root_run():
            self.has_ended = True
            status = format_single_line(f"{event.status}: {event.reason}".removesuffix(": "), 2_000)
            status_style = STATUS_STYLES.get(event.status, "yellow")
            steps = format_count(run.view.steps, "step")
            if run.view.calls and not run.view.steps:  # a program
                steps = format_count(len(run.view.calls), "call")
            totals = f" · {steps} · {format_duration(run.view.seconds)} · {self._format_usage()}"
            run.output.write_line(apply_style(status, status_style) + apply_style(totals, "dim"))

    def _format_usage(self) -> str:
        views = self._counted_views.values()
        tokens = format_count(sum(view.usage.total_tokens for view in views), "token")
        if self._has_uncounted_runs:
            return f"at least {tokens}"
        costs = [view.cost for view in views]
        if None in costs or not any(costs):
            return tokens
        return f"{tokens} · {format_cost(sum(filter(None, costs)))}"

    # The timer

    def _reset_heartbeat(self) -> None:
        self._last_write_time = time.monotonic()
        self._heartbeat_seconds = MIN_HEARTBEAT_SECONDS

    def _draw_frame(self) -> None:
        if self._is_closed:
            return
        owns_status_line = self._open_views[0] is self
        delay = FRAME_SECONDS if owns_status_line else BACKGROUND_FRAME_SECONDS
        asyncio.get_running_loop().call_later(delay, self._draw_frame)
        for run in self._runs.values():
            run.output.flush(keep_incomplete=True)
        self._show_activity(owns_status_line)

    def _show_activity(self, owns_status_line: bool) -> None:
        """Show the oldest activity, as a spinner on a terminal and as a heartbeat line otherwise."""
        in_flight = [
            (activity, run)
            for run in self._runs.values()
            for activity in run.activities.values()
            if activity.description
        ]
        if not in_flight:
            return  # in particular before the first request, when a model download may be drawing its progress
        idle_seconds = time.monotonic() - self._last_write_time
        if screen.has_partial_line and idle_seconds < PARTIAL_LINE_TIMEOUT_SECONDS:
            return  # a slow reply must not be interrupted in the middle of a word

        (description, started_at), run = min(in_flight, key=lambda item: item[0].started_at)
        if len(in_flight) > 1:
            description += f" and {len(in_flight) - 1} more"
        elapsed = _format_elapsed_time(get_clock().time() - started_at)
        if not is_terminal():
            if idle_seconds > self._heartbeat_seconds:
                next_heartbeat_seconds = min(2 * self._heartbeat_seconds, MAX_HEARTBEAT_SECONDS)
                run.output.write_message(f"… still working: {description} · {elapsed}")  # resets the heartbeat
                self._heartbeat_seconds = next_heartbeat_seconds
        elif owns_status_line:
            spinner = SPINNER_FRAMES[int(time.monotonic() / FRAME_SECONDS) % len(SPINNER_FRAMES)]
            status = f"{elapsed} · {format_single_line(description, 200)}"
            screen.show_status(f"{apply_style(spinner, 'cyan')} {apply_style(status, 'dim')}")


def _format_name_prefix(view: RunView, call: ToolCallState) -> str:
    name = get_call_name(view, call)
    return f"{format_single_line(name, 80)}: " if name else ""


def _format_signature(view: RunView, call: ToolCallState) -> str:
    arguments = parse_arguments(call.arguments)
    signature = format_call(call.call.tool, call.arguments if arguments is None else arguments)
    return _format_name_prefix(view, call) + signature


def _format_result_preview(event: ev.CallFinished) -> str:
    if event.is_error:
        return apply_style(format_single_line(event.text, 300), "red")
    preview = format_single_line(event.text, 60)
    line_count = event.text.removesuffix("\n").count("\n") + 1
    if line_count > 1:
        preview += f" ({line_count:,} lines)"
    return apply_style(preview, "dim")


def _format_elapsed_time(seconds: float) -> str:
    whole_seconds = max(1, round(seconds))
    return f"{whole_seconds} s" if whole_seconds < 60 else format_duration(whole_seconds)
