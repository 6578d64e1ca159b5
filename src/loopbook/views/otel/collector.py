"""The exporter and the tracer provider for the collector that the standard OTEL_* variables configure."""

import atexit
import logging
import os
import threading
import time
from functools import cache
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Sampler

from ...errors import UsageError
from .spans import DeterministicIdGenerator

EXIT_TIMEOUT_SECONDS = 1.0
FLUSH_POLL_SECONDS = 0.005

logger = logging.getLogger("loopbook.otel")


class _WarningRecorder(logging.Handler):
    """Records the exporter's first warning. The exporter reports a failed attempt only to its log, then retries."""

    message = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and not self.message:
            self.message = record.getMessage()

    def reset(self) -> None:
        self.message = ""


exporter_warning = _WarningRecorder()
logging.getLogger(OTLPSpanExporter.__module__).addHandler(exporter_warning)


def _get_otlp_setting(name: str, default: str) -> str:
    traces_value = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return traces_value or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") or default


def _get_lowercase_variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def is_tracing_disabled() -> bool:
    is_sdk_disabled = _get_lowercase_variable("OTEL_SDK_DISABLED") == "true"
    return is_sdk_disabled or _get_lowercase_variable("OTEL_TRACES_EXPORTER") == "none"


def create_exporter() -> OTLPSpanExporter:
    protocol = _get_otlp_setting("PROTOCOL", "http/protobuf").strip().lower()
    exporter_names = _get_lowercase_variable("OTEL_TRACES_EXPORTER") or "otlp"
    if protocol != "http/protobuf" or "otlp" not in exporter_names:
        raise UsageError(
            f"Unsupported OTEL_* settings: exporter {exporter_names!r} with protocol {protocol!r}. loopbook supports "
            "otlp over http/protobuf (usually port 4318). For any other, configure your own TracerProvider."
        )
    try:
        if urlsplit(_get_otlp_setting("ENDPOINT", "http:")).scheme not in ("http", "https"):
            raise ValueError("the endpoint must start with http:// or https://")
        return OTLPSpanExporter()
    except ValueError as error:
        raise UsageError(f"Invalid OTEL_EXPORTER_OTLP_* variable: {error}.") from None


def create_provider(processor: SpanProcessor, sampler: Sampler | None = None) -> TracerProvider:
    resource = Resource.create({"service.name": "loopbook"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False, id_generator=DeterministicIdGenerator())
    provider.add_span_processor(processor)
    return provider


@cache
def get_background_provider() -> TracerProvider:
    """Return the provider that exports from a background thread, and drops spans instead of blocking."""
    if is_tracing_disabled():
        return create_provider(SpanProcessor())
    exporter = create_exporter()
    try:
        provider = create_provider(BatchSpanProcessor(exporter))
    except ValueError as error:
        raise UsageError(f"Invalid OTEL_* variable: {error}") from None
    # The SDK's own exit handler would wait up to 30 seconds for an unreachable collector.
    atexit.register(_flush_at_exit, provider)
    return provider


def _flush_at_exit(provider: TracerProvider) -> None:
    """Wait up to EXIT_TIMEOUT_SECONDS for the remaining spans to be exported, or until an attempt fails."""
    had_earlier_failure = bool(exporter_warning.message)
    exporter_warning.reset()
    flush_thread = threading.Thread(target=provider.force_flush, name="loopbook-otel", daemon=True)
    flush_thread.start()
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while flush_thread.is_alive() and not exporter_warning.message and time.monotonic() < deadline:
        flush_thread.join(FLUSH_POLL_SECONDS)
    if flush_thread.is_alive() or exporter_warning.message or had_earlier_failure:
        logger.warning("Some spans may not have reached the collector. `loopbook trace RUN` sends a run again.")
