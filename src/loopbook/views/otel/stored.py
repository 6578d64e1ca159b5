"""Export of stored runs as spans, with their original timestamps."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ...core.events import Event, Forked
from ...core.view import RunView, iter_history
from ...errors import LoopbookError, UsageError
from ...journal.run import Run
from . import collector
from .attributes import should_capture_content
from .spans import SpanRecorder

BATCH_SIZE = 512
BATCH_SIZE_WITH_CONTENT = 32


class ExportFailed(LoopbookError):
    """The collector did not accept a batch of spans."""


def export(runs: Iterable[Run[Any]], *, content: bool | None = None, exporter: SpanExporter | None = None) -> int:
    """Send stored runs and their sub-agents as spans. Sending a run again produces the same span ids.

    Args:
        runs: The runs to send.
        content: Whether spans include prompts, replies, arguments, results and error messages. The default is the
            value of `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT`, or False if that is unset.
        exporter: Receives the spans. The default sends them to the collector that the `OTEL_*` variables configure.

    Returns:
        The number of spans sent.

    Raises:
        UsageError: The `OTEL_*` variables are invalid or disable tracing.
        LoopbookError: The collector did not accept a batch.
    """
    if collector.is_tracing_disabled():
        raise UsageError("Tracing is disabled by OTEL_SDK_DISABLED=true or OTEL_TRACES_EXPORTER=none.")
    captures_content = should_capture_content(content)
    batch_size = BATCH_SIZE_WITH_CONTENT if captures_content else BATCH_SIZE
    span_buffer = _SpanBuffer(exporter or collector.create_exporter())
    tracer = collector.create_provider(span_buffer, ALWAYS_ON).get_tracer("loopbook")
    for run in runs:
        recorder = SpanRecorder(lambda: (tracer, Context()), captures_content)
        for view, event in _iter_tree_history(run):
            recorder.record_event(view, event)
            span_buffer.send_batch(min_size=batch_size)
        if run.status != "running":
            recorder.end_open_segments()
    span_buffer.send_batch(min_size=1)
    return span_buffer.sent_count


def _iter_tree_history(root: Run[Any]) -> Iterator[tuple[RunView, Event]]:
    """Yield the events of `root` and its descendants in time order, each with the view of its run at that time."""
    schedules = []
    for run in root.walk_tree():
        events = run.events
        # The events that a fork copied were billed to its source, so they update the view but are not yielded.
        fork_seq = max((seq for seq, event in enumerate(events) if isinstance(event, Forked)), default=0)
        history = iter_history(run.id, events)
        for _ in range(fork_seq):
            next(history)
        schedules.append(zip([event.at for event in events[fork_seq:]], repeat(history)))
    # `heapq.merge` reads ahead, so it merges timestamps, and each history advances only when its event is due.
    for _, history in heapq.merge(*schedules, key=lambda item: item[0]):
        yield next(history)


class _SpanBuffer(SpanProcessor):
    """Unlike the SDK's processors, it never drops a span, and it raises if an export fails."""

    def __init__(self, exporter: SpanExporter) -> None:
        self.sent_count = 0
        self._exporter = exporter
        self._spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self._spans.append(span)

    def send_batch(self, min_size: int) -> None:
        """Export the buffered spans if there are at least `min_size`."""
        if len(self._spans) < min_size:
            return
        batch = self._spans
        self._spans = []
        collector.exporter_warning.reset()
        if self._exporter.export(batch) is not SpanExportResult.SUCCESS:
            raise ExportFailed(
                f"Export failed after {self.sent_count:,} spans. Check the collector at OTEL_EXPORTER_OTLP_ENDPOINT, "
                f"then export again. {collector.exporter_warning.message}".strip()
            )
        self.sent_count += len(batch)
