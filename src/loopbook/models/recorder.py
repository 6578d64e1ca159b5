"""Appends model requests and their outcomes to the journal."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..core.events import Configured, Requested, RequestFailed
from ..core.messages import Call, Usage, escape_surrogates
from ..core.prefix import PromptPrefix
from ..core.sink import EventSink
from ..core.window import ContextWindow
from ..errors import LoopbookError
from .cache_pricing import build_cache_pricing
from .encoding import EncodedRequest
from .failures import Failure
from .model import Model
from .overflow import infer_window
from .protocols.fields import DERIVED_CALL_ID_LENGTH
from .request import ModelReply, ModelRequest


class RequestRecorder:
    def __init__(self, sink: EventSink, models: Sequence[Model], window: ContextWindow) -> None:
        self._sink = sink
        self._models = models
        self._window = window
        self._recorded_prefix: PromptPrefix | None = None

    def add_models(self, models: Sequence[Model]) -> None:
        """The next `Configured` event lists these too. Earlier ones stay, so alternating models changes nothing."""
        known_endpoints = [model.endpoint for model in self._models]
        if new_models := [model for model in models if model.endpoint not in known_endpoints]:
            self._models = [*self._models, *new_models]
            self._recorded_prefix = None

    async def record_configuration(self, prefix: PromptPrefix) -> None:
        """Append a `Configured` event, unless the latest one has the same values."""
        if prefix is self._recorded_prefix:
            return
        system, tools = prefix.blobs
        endpoints = tuple(model.endpoint for model in self._models)
        event = Configured(endpoints, system.digest, tools.digest, self._window.settings.result_chars)
        previous = self._sink.state.requests.configuration
        # A change of prices alone is not recorded, because the event discards the model's signed reasoning.
        if previous is None or replace(previous, at=event.at, seq=event.seq, cache_pricing={}) != event:
            cache_pricing = {model.name: build_cache_pricing(model) for model in self._models}
            await self._sink.append(replace(event, cache_pricing=cache_pricing), prefix.blobs)
        self._recorded_prefix = prefix

    async def record_request(self, request: ModelRequest, encoded: EncodedRequest) -> None:
        event = Requested(
            request.model.name,
            len(self._window.messages),
            encoded.sha256,
            request.summary_prompt is not None,
            request.estimated_tokens,
            request.estimated_cost,
            tuple(sorted(request.dropped_features)),
            request.model.protocol.options.stream,
        )
        await self._sink.append(event, encoded.delta)

    async def record_reply(self, reply: ModelReply) -> None:
        event = replace(reply.event, calls=self._assign_unique_ids(reply.event.calls))
        await self._sink.append(event, reply.body)

    def _assign_unique_ids(self, calls: tuple[Call, ...]) -> tuple[Call, ...]:
        """Replace each call id that is missing or already used in the run."""
        state = self._sink.state
        seen_ids: set[str] = set()
        unique_calls = []
        for position, call in enumerate(calls, 1):
            if not call.id or call.id in seen_ids or call.id in state.calls.used_ids:
                key = state.derive_key("call", len(state.requests.seqs), position)
                call = replace(call, id=key[:DERIVED_CALL_ID_LENGTH])
            seen_ids.add(call.id)
            unique_calls.append(call)
        return tuple(unique_calls)

    async def record_failure(self, model: Model, failure: Failure, retry_in: float | None) -> None:
        """Append a `RequestFailed` event. `retry_in` is the delay in seconds, or None if no attempt follows."""
        message = f"{model.name}: {failure}"
        if retry_in is None and failure.cause == "transient":
            if failure.retry_after is not None and failure.retry_after >= 1:
                message += f" The server asks for a wait of {failure.retry_after:,.0f} s."
            message += " Resume the run to try again."
        window_tokens, window_source = infer_window(failure, self._window.tokens)
        event = RequestFailed(
            escape_surrogates(message),
            failure.cause,
            retry_in,
            window_tokens,
            failure.usage,
            failure.cost,
            usage_is_estimated=failure.usage_is_estimated,
            window_source=window_source,
            omitted_media=failure.omitted_media,
            dropped_features=tuple(sorted(failure.dropped_features)),
        )
        await self._sink.append(event, failure.response)

    async def record_interruption(
        self, model: Model, estimated_usage: Usage, cost: float | None, response: bytes, partial_text: str
    ) -> None:
        """Record a cancelled request. Providers bill it, but report usage only at the end of a response."""
        event = RequestFailed(
            f"{model.name}: The request was interrupted before the response ended.",
            "transient",
            usage=estimated_usage,
            cost=cost,
            usage_is_estimated=True,
            interrupted=True,
            partial_text=escape_surrogates(partial_text),
        )
        with suppress(LoopbookError):  # the cancellation must propagate; the request then counts as unanswered
            await self._sink.append(event, response)
