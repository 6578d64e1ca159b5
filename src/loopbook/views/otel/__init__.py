"""OpenTelemetry traces under the GenAI conventions: live with `Tracing`, or afterwards with `export`."""

from ...errors import MissingExtra

try:
    from .live import Tracing
    from .stored import export
except ModuleNotFoundError as error:
    if not (error.name or "").startswith("opentelemetry"):
        raise
    raise MissingExtra("otel") from None

__all__ = ["Tracing", "export"]
