"""Makes one attempt to call a model: a `ModelRequest` in, a `ModelReply` out."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from ..core.events import Delta, TextDelta
from ..core.messages import Usage
from ..core.sink import EventSink
from ..core.window import ContextWindow
from .costs import add_reply_cost, compute_failure_cost
from .encoding import RequestEncoder
from .failures import Failure
from .model import Model
from .protocols.base import DecoderContext
from .reader import ResponseReader
from .recorder import RequestRecorder
from .request import ModelReply, ModelRequest


class ModelClient:
    def __init__(
        self, sink: EventSink, window: ContextWindow, encoder: RequestEncoder, recorder: RequestRecorder
    ) -> None:
        self._sink = sink
        self._window = window
        self._encoder = encoder
        self._recorder = recorder

    async def send_request(self, request: ModelRequest) -> ModelReply:
        """Record the exact bytes of `request`, send them, and decode the response.

        A cancellation is recorded here. The caller records the reply or the failure.

        Raises:
            Failure: The attempt failed. The exception carries the billed usage and the redacted response.
        """
        model = request.model
        await self._recorder.record_configuration(request.prefix)
        encoded = self._encoder.encode_request(request)
        reader = self._create_reader(request, _discard_delta if request.summary_prompt else self._sink.emit)
        key = None
        is_sent = False
        try:
            await self._recorder.record_request(request, encoded)
            key = await model.get_api_key()
            is_sent = True
            status, headers, error_body = await model.post(encoded.body, key, reader.feed)
            reader.body += error_body
            if status == 200:
                event = reader.finish()
            else:
                event = reader.decoder.decode_error_response(status, headers, error_body)
            self._raise_if_truncated(model, event.usage)
        except Failure as failure:
            _add_billed_usage(failure, request, reader)
            _add_redacted_response(failure, model, key, bytes(reader.body))
            raise
        except asyncio.CancelledError:
            usage = _estimate_partial_usage(request, reader) if is_sent else Usage()
            response = bytes(reader.body)
            cost = compute_failure_cost(model, usage, reader.count_billed_searches())
            await self._recorder.record_interruption(model, usage, cost, response, self._decode_text(request, response))
            raise
        if catalog := request.prefix.catalog:
            from .protocols.dispatcher import unwrap_call

            event = replace(event, calls=tuple(unwrap_call(call, catalog) for call in event.calls))
        return ModelReply(add_reply_cost(event, model, request.estimated_tokens), bytes(reader.body))

    def _decode_text(self, request: ModelRequest, response: bytes) -> str:
        """Return the text that an incomplete `response` streamed. Decoding it again spares other requests a copy."""
        if request.summary_prompt:
            return ""
        deltas: list[Delta] = []
        reader = self._create_reader(request, deltas.append)
        with suppress(Failure):
            reader.feed(response)
        earlier_reply = reader.decoder.context.partial_reply
        earlier_text = earlier_reply.text if earlier_reply else ""
        return earlier_text + "".join(delta.text for delta in deltas if isinstance(delta, TextDelta))

    def _create_reader(self, request: ModelRequest, emit: Callable[[Delta], None]) -> ResponseReader:
        if catalog := request.prefix.catalog:
            from .protocols.dispatcher import DispatchedCallStream

            emit = DispatchedCallStream(emit, catalog).emit_delta
        context = DecoderContext(
            emit=emit,
            prefix=request.prefix,
            messages=self._window.messages,
            partial_reply=self._sink.state.requests.partial_reply if request.options.continuation else None,
            max_tokens=request.options.max_tokens or request.model.max_tokens,
            tool_choice=request.options.tool_choice,
        )
        return ResponseReader(request.model.protocol.create_decoder(context))

    def _raise_if_truncated(self, model: Model, usage: Usage) -> None:
        """Raise an overflow if `usage` shows that the server dropped part of the prompt."""
        if not model.host.truncates_silently:
            return
        if window_tokens := self._window.detect_truncation(usage.input_tokens, model.name):
            message = (
                f"The server truncated the prompt: it read only {usage.input_tokens:,} of about "
                f"{self._window.tokens:,} tokens. Increase its context length, and set Model(context_window=...)."
            )
            raise Failure(message, "overflow", window=window_tokens, window_source="measured")


def _discard_delta(delta: Delta) -> None:
    """A summary is not streamed to the user."""


def _add_billed_usage(failure: Failure, request: ModelRequest, reader: ResponseReader) -> None:
    reported_usage = reader.get_reported_usage()
    has_output = reader.estimate_output_tokens() > 0 or reader.count_billed_searches() > 0
    lacks_final_count = reported_usage.output_tokens <= 1 and has_output
    failure.usage = _estimate_partial_usage(request, reader) if lacks_final_count else reported_usage
    failure.usage_is_estimated = failure.usage != reported_usage
    failure.cost = compute_failure_cost(request.model, failure.usage, reader.count_billed_searches())


def _estimate_partial_usage(request: ModelRequest, reader: ResponseReader) -> Usage:
    """Return the usage of an incomplete response: the counts reported so far, completed by estimates."""
    reported_usage = reader.get_reported_usage()
    return replace(
        reported_usage,
        input_tokens=reported_usage.input_tokens or request.estimated_tokens,
        output_tokens=max(reported_usage.output_tokens, reader.estimate_output_tokens()),
    )


def _add_redacted_response(failure: Failure, model: Model, key: str | None, response: bytes) -> None:
    """Some servers quote the API key or the URL path of a request that they reject."""
    failure.args = (model.redact(str(failure), key),)
    failure.response = model.redact(response.decode(errors="surrogateescape"), key).encode(errors="surrogateescape")
