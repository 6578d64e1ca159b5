"""Tracing of a run while it executes."""

import asyncio
import os
from collections.abc import Callable

from opentelemetry import context, propagate, trace
from opentelemetry.trace import ProxyTracerProvider, Span, Tracer, TracerProvider

from ...core.events import Delta, Event
from ...core.view import RunView
from .attributes import should_capture_content
from .collector import get_background_provider, logger
from .spans import SpanRecorder


class Tracing:
    """A watcher that records runs and their sub-agents as spans: `Agent(watchers=[Tracing()])`.

    An error in tracing is logged once and does not affect the run.

    Args:
        provider: Receives the spans. The default is the program's global provider if one is set, and otherwise the
            collector that the `OTEL_*` variables configure.
        content: Whether spans include prompts, replies, arguments, results and error messages. The default is the
            value of `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`, or False if that is unset.
    """

    def __init__(self, provider: TracerProvider | None = None, *, content: bool | None = None) -> None:
        self._provider = provider
        self._recorder = SpanRecorder(self._get_trace_root, should_capture_content(content), _activate_span)
        self._has_logged_error = False

    @classmethod
    def from_environment(cls) -> Tracing:
        """Create a watcher as `Tracing()` does, but validate the `OTEL_*` variables immediately.

        Returns:
            A watcher that uses the default provider.

        Raises:
            UsageError: An `OTEL_*` variable is invalid or selects an unsupported protocol.
        """
        return cls(_get_default_provider())

    def __call__(self, view: RunView, event: Event | Delta) -> None:
        if isinstance(event, Delta):
            return
        try:
            self._recorder.record_event(view, event)
        except Exception as error:  # a tracing error must not fail the run
            if not self._has_logged_error:
                logger.warning("Tracing failed, and the run continues: %s: %s", type(error).__name__, error)
            self._has_logged_error = True

    def _get_trace_root(self) -> tuple[Tracer, context.Context]:
        # The provider is resolved when a run starts, because programs often build agents before they set up tracing.
        tracer = (self._provider or _get_default_provider()).get_tracer("loopbook")
        if trace.get_current_span().get_span_context().is_valid:
            return tracer, context.get_current()
        carrier = {"traceparent": os.getenv("TRACEPARENT", ""), "tracestate": os.getenv("TRACESTATE", "")}
        return tracer, propagate.extract(carrier)


def _get_default_provider() -> TracerProvider:
    global_provider = trace.get_tracer_provider()
    return get_background_provider() if isinstance(global_provider, ProxyTracerProvider) else global_provider


def _activate_span(span: Span) -> Callable[[], None]:
    """Make `span` current in this task, so that a tool's own spans nest in it. Return a function that undoes it."""
    task = asyncio.current_task()
    token = context.attach(trace.set_span_in_context(span))

    def deactivate_span() -> None:
        # If another task ends the span, the original task was cancelled and its context no longer exists.
        if asyncio.current_task() is task:
            context.detach(token)

    return deactivate_span
