"""Conversion of events to spans. Live and stored runs both use it, so their traces are identical.

A segment is the part of a run that one process executed, from a start or resume to an ending. Each segment is one
agent span, because a wait for approval can last days and a span cannot stay open that long.
"""

from collections.abc import Callable
from contextvars import ContextVar
from itertools import islice, takewhile
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from ...core import events as ev
from ...core.tool_calls import ToolCallState
from ...core.view import RunView
from . import attributes
from .attributes import Attributes, SpanDescription

# The key of a span within its segment is one of these, or the handle of a call.
AGENT_KEY = "agent"
REQUEST_KEY = "request"
ERROR_STATUSES = ("failed", "stopped", "interrupted")
SPAN_EVENT_FIELDS = ("about", "tool", "verdict", "cause", "method")

_span_digest: ContextVar[str] = ContextVar("span_digest")


class DeterministicIdGenerator(IdGenerator):
    """Derives ids from the run, so that a span has the same id each time it is exported."""

    def generate_trace_id(self) -> int:
        return int(_span_digest.get(), 16)

    def generate_span_id(self) -> int:
        return int(_span_digest.get()[:16], 16)


class SpanRecorder:
    """Routes the events of any number of runs to their segments.

    Args:
        get_trace_root: Returns the tracer and the parent context for a top-level run.
        captures_content: Whether spans include prompts, replies, arguments, results and error messages.
        activate_span: Makes a span current, and returns a function that undoes it.
    """

    def __init__(
        self,
        get_trace_root: Callable[[], tuple[Tracer, Context]],
        captures_content: bool,
        activate_span: Callable[[Span], Callable[[], None]] | None = None,
    ) -> None:
        self.get_trace_root = get_trace_root
        self.captures_content = captures_content
        self.activate_span = activate_span
        self._segments: dict[str, RunSegment] = {}

    def record_event(self, view: RunView, event: ev.Event) -> None:
        run_key = view.derive_key()
        segment = self._segments.get(run_key)
        if isinstance(event, ev.Started | ev.Resumed):
            if segment and segment.view is view and len(view.events) == 2:
                return  # `Resumed` directly after `Started` belongs to the same segment
            if segment:
                segment.end_as_interrupted()
            self._segments[run_key] = RunSegment(self, view, event.at, self._find_parent_segment(view))
        elif segment and isinstance(event, ev.Ended):
            del self._segments[run_key]
            segment.end(event)
        elif segment:
            segment.record_event(event)

    def end_open_segments(self) -> None:
        """End the spans that a dead process left open, innermost first."""
        while self._segments:
            _, segment = self._segments.popitem()
            segment.end_as_interrupted()

    def _find_parent_segment(self, view: RunView) -> RunSegment | None:
        if not view.started.parent:
            return None
        segments = list(self._segments.values())  # a copy, because runs in other threads may modify the dictionary
        return next((segment for segment in reversed(segments) if segment.view.id == view.started.parent), None)


class _OpenSpan(NamedTuple):
    """The span of a request or call in flight."""

    span: Span
    deactivate: Callable[[], None] | None


class RunSegment:
    """The agent span of one segment, and its open request and call spans."""

    _tracer: Tracer
    _conversation_id: str

    def __init__(self, recorder: SpanRecorder, view: RunView, at: float, parent: RunSegment | None) -> None:
        self.view = view
        self._recorder = recorder
        self._parent = parent
        self._latest_time = at
        self._open_spans: dict[str, _OpenSpan] = {}
        if parent:
            self._tracer = parent._tracer
            self._conversation_id = parent._conversation_id
            context = parent._get_child_context(view.id, at)
        else:
            self._tracer, context = recorder.get_trace_root()
            self._conversation_id = view.id
        self._agent_span = self._start_span(
            AGENT_KEY, attributes.describe_agent(view, self._conversation_id), at, context
        )
        # Inbox events that arrived while the run was waiting are stored directly before the `Resumed` event.
        earlier_events = islice(reversed(view.events), 1, None)
        for inbox_event in takewhile(lambda event: isinstance(event, ev.InboxEvent), earlier_events):
            self._add_span_event(inbox_event, at)

    def record_event(self, event: ev.Event) -> None:
        if not isinstance(event, ev.InboxEvent):  # their timestamp is the time of posting, not of delivery
            self._advance_time(event.at)
        match event:
            case ev.Requested():
                self._open_request_span(event)
            case ev.Replied() | ev.RequestFailed():
                self._close_request_span(event)
            case ev.CallStarted():
                self._open_call_span(self._get_call(event), event.at)
            case ev.CallFinished():
                self._close_call_span(event)
            case ev.CallPaused():
                self._close_span(self._get_call(event).handle, {"loopbook.status": event.status})
            case ev.Asked(about="deferred"):  # the call has not failed
                self._close_span(self._get_call(event).handle, {"loopbook.status": "deferred"})
                self._add_span_event(event, event.at)
            case ev.Asked():
                self._close_span(self._get_call(event).handle, {}, event.about, event.detail)
                self._add_span_event(event, event.at)
            case (
                ev.Decided()
                | ev.Completed()
                | ev.Emitted()
                | ev.Steered()
                | ev.Cancelled()
                | ev.Nudged()
                | ev.Compacted()
            ):
                self._add_span_event(event, max(event.at, self._latest_time))

    def end(self, event: ev.Ended) -> None:
        self._advance_time(event.at)
        for key in list(self._open_spans):
            self._close_span(key, {}, "cut_off")
        error_type = event.status if event.status in ERROR_STATUSES else None
        self._end_span(self._agent_span, {"loopbook.status": event.status}, error_type, event.reason)

    def end_as_interrupted(self) -> None:
        self.end(ev.Ended("interrupted", "its process died", at=self._latest_time))

    def _get_child_context(self, child_run_id: str, at: float) -> Context:
        call = next(call for call in reversed(self.view.calls) if call.child_run_id == child_run_id)
        if call.handle not in self._open_spans:  # a resumed run reattaches to its child without a `CallStarted` event
            self._open_call_span(call, at)
        return trace.set_span_in_context(self._open_spans[call.handle].span)

    def _advance_time(self, at: float) -> None:
        self._latest_time = max(self._latest_time, at)
        if self._parent:
            self._parent._advance_time(at)

    def _get_call(self, event: ev.CallEvent) -> ToolCallState:
        return self.view.get_call(event.step, event.position)

    def _open_request_span(self, event: ev.Requested) -> None:
        description = attributes.describe_request(self.view, event)
        if self._recorder.captures_content:
            # Only the messages since the last reply: the entire history on every span would grow quadratically.
            new_messages = list(takewhile(lambda message: message.role != "assistant", reversed(self.view.messages)))
            description.attributes.update(attributes.build_input_content(reversed(new_messages)))
        self._open_span(REQUEST_KEY, description, event.at)

    def _close_request_span(self, event: ev.Replied | ev.RequestFailed) -> None:
        final_attributes = attributes.build_outcome_attributes(event)
        if isinstance(event, ev.RequestFailed):
            self._close_span(REQUEST_KEY, final_attributes, event.cause, event.error)
            return
        if self._recorder.captures_content:
            final_attributes |= attributes.build_output_content(event)
        self._close_span(REQUEST_KEY, final_attributes)

    def _open_call_span(self, call: ToolCallState, at: float) -> None:
        description = attributes.describe_call(self.view, call)
        if self._recorder.captures_content:
            description.attributes.update(attributes.build_arguments_content(call))
        self._open_span(call.handle, description, at)

    def _close_call_span(self, event: ev.CallFinished) -> None:
        call = self._get_call(event)
        if call.handle not in self._open_spans:  # the call was rejected before it started
            self._open_call_span(call, event.at)
        final_attributes = attributes.build_result_content(event.text) if self._recorder.captures_content else {}
        self._close_span(call.handle, final_attributes, "tool_error" if event.is_error else None, event.text)

    def _open_span(self, key: str, description: SpanDescription, at: float) -> None:
        self._close_span(key, {}, "cut_off")  # an earlier attempt may still be open
        span = self._start_span(key, description, at, trace.set_span_in_context(self._agent_span))
        activate_span = self._recorder.activate_span
        self._open_spans[key] = _OpenSpan(span, activate_span(span) if activate_span else None)

    def _close_span(
        self, key: str, final_attributes: Attributes, error_type: str | None = None, message: str = ""
    ) -> None:
        open_span = self._open_spans.pop(key, None)
        if open_span is None:
            return
        if open_span.deactivate:
            open_span.deactivate()
        self._end_span(open_span.span, final_attributes, error_type, message)

    def _start_span(self, key: str, description: SpanDescription, at: float, context: Context) -> Span:
        kind = SpanKind.CLIENT if key == REQUEST_KEY else SpanKind.INTERNAL
        initial_attributes = _drop_none_values(description.attributes | {"loopbook.run": self.view.id})
        token = _span_digest.set(self.view.derive_key("span", key, at))
        try:
            return self._tracer.start_span(
                description.name, context, kind, initial_attributes, start_time=_to_nanoseconds(at)
            )
        finally:
            _span_digest.reset(token)

    def _end_span(self, span: Span, final_attributes: Attributes, error_type: str | None, message: str) -> None:
        span.set_attributes(_drop_none_values(final_attributes | {"error.type": error_type}))
        if error_type:
            includes_message = self._recorder.captures_content and message  # it can quote a prompt or a result
            span.set_status(StatusCode.ERROR, attributes.truncate_text(message) if includes_message else error_type)
        span.end(_to_nanoseconds(self._latest_time))

    def _add_span_event(self, event: ev.Event, at: float) -> None:
        fields = {name: getattr(event, name, None) for name in SPAN_EVENT_FIELDS}
        self._agent_span.add_event(f"loopbook.{event.kind}", _drop_none_values(fields), _to_nanoseconds(at))


def _drop_none_values(values: Attributes) -> Attributes:
    return {name: value for name, value in values.items() if value is not None}


def _to_nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
