"""Executes the planner's `CallModel` action as a series of attempts within the run's budget."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from .._internal.clock import get_clock
from ..core.budget import Budget
from ..core.planner import CallModel
from ..core.sink import EventSink
from ..core.window import ContextWindow
from .client import ModelClient
from .costs import compute_affordable_tokens, estimate_request_cost
from .encoding import EncodedRequest, RequestEncoder
from .failures import Failure
from .features import FeatureNegotiation, find_recorded_features
from .model import Model
from .overflow import is_fixable_by_compaction
from .recorder import RequestRecorder
from .recovery import RequestRecovery
from .request import ModelRequest
from .request_options import build_request_options
from .retry import RetryPlanner
from .shared_state import SharedState, get_shared_state


class ModelCaller:
    """Calls the models of one run. `models` is the primary model, followed by its fallbacks."""

    def __init__(self, sink: EventSink, models: Sequence[Model], window: ContextWindow, budget: Budget) -> None:
        self._sink = sink
        self._window = window
        self._budget = budget
        self._models = tuple(models)  # rotated so that the model that last succeeded is first
        self.encoder = RequestEncoder(window)
        self._recorder = RequestRecorder(sink, self._models, window)
        self._client = ModelClient(sink, window, self.encoder, self._recorder)
        self._shared_states: dict[Model, SharedState] = {}
        self._dropped_features: dict[str, frozenset[str]] = {}  # by model name
        self._variants: dict[tuple[Model, frozenset[str]], Model] = {}
        window.max_fallback_window = _find_max_fallback_window(models)

    def select_models(self, models: Sequence[Model]) -> None:
        """Call `models` from now on. If they are the current ones, the one that last succeeded stays first."""
        if set(models) == set(self._models):
            return
        self._models = tuple(models)
        self._recorder.add_models(models)
        self._window.model_window = min(filter(None, (model.context_window for model in models)), default=None)
        self._window.max_fallback_window = _find_max_fallback_window(models)

    def estimate_cost(self, tokens: int) -> float:
        """Return the estimated cost in US dollars of the next request, if its prompt has `tokens` tokens."""
        return estimate_request_cost(self._models[0], tokens)

    def encode_request(self, model: Model, action: CallModel, dropped_features: Iterable[str] = ()) -> EncodedRequest:
        """Return the request that `call_model` would send to `model` without `dropped_features`."""
        return self.encoder.encode_request(self._build_request(model, action, frozenset(dropped_features)))

    async def call_model(self, action: CallModel) -> None:
        """Make attempts until a reply is recorded, or a failure that no retry or fallback follows."""
        model, *fallback_models = self._models
        while await self._call_with_retries(model, action, fallback_models):
            model = fallback_models.pop(0)
            estimated_cost = estimate_request_cost(model, action.estimated_tokens)
            action = CallModel(action.estimated_tokens, estimated_cost, action.summary_prompt)

    async def _call_with_retries(self, model: Model, action: CallModel, fallback_models: list[Model]) -> bool:
        """Return whether to fall back. Models that the cost limit rules out are removed from `fallback_models`."""
        await model.start_embedded_server()
        state = self._sink.state
        if state.requests.system is None and not state.started.system:  # otherwise the prefix has text of this run
            await model.load_cached_prefix(self._window.prefix)
        shared = self._get_shared_state(model)
        has_deferred_tools = self._window.prefix.catalog is not None
        features = FeatureNegotiation(model, self._find_dropped_features(model, shared), has_deferred_tools)
        retries = RetryPlanner(model, has_fallback=bool(fallback_models), has_replied=shared.backoff.success_count > 0)
        recovery = RequestRecovery(model, self._window, features, shared, is_summary=bool(action.summary_prompt))
        while True:
            request = self._build_request(model, action, features.dropped)
            failure = await self._make_attempt(request, shared, retries)
            if failure is None:
                self._record_success(model, shared, request, features.refused)
                return False
            is_affordable = partial(self._is_affordable, action, failure)
            fallback_models[:] = filter(is_affordable, fallback_models)
            if await recovery.repair_request(failure):
                await self._recorder.record_failure(model, failure, 0.0)
                continue
            delay_seconds = retries.plan_retry(failure, shared.backoff.pause_seconds) if is_affordable(model) else None
            if delay_seconds is None:
                should_fall_back = bool(fallback_models) and not is_fixable_by_compaction(self._window, failure)
                await self._recorder.record_failure(model, failure, 0.0 if should_fall_back else None)
                return should_fall_back
            await self._recorder.record_failure(model, failure, delay_seconds)
            await get_clock().sleep(delay_seconds)

    async def _make_attempt(self, request: ModelRequest, shared: SharedState, retries: RetryPlanner) -> Failure | None:
        """Wait for the rate limits, send `request` and record its reply, or else return its unrecorded failure."""
        with self._budget.reserve(request.estimated_tokens, request.estimated_cost):
            permit = await shared.acquire_permit(request, retries)
            sent_at = get_clock().monotonic()
            used_tokens = request.estimated_tokens
            try:
                reply = await self._client.send_request(request)
                used_tokens = reply.event.usage.total_tokens or used_tokens
            except Failure as failure:
                used_tokens = failure.usage.total_tokens
                failure.check_token_rate_limit(request.estimated_tokens)
                retries.add_attempt(get_clock().monotonic() - sent_at)
                if failure.is_throttled:
                    shared.backoff.add_rejection(sent_at, failure.retry_after)
                return failure
            finally:
                permit.release(used_tokens)
        await self._recorder.record_reply(reply)  # outside the reservation, or the budget would count it twice
        return None

    def _get_shared_state(self, model: Model) -> SharedState:
        if model not in self._shared_states:
            self._shared_states[model] = get_shared_state(model)
        return self._shared_states[model]

    def _find_dropped_features(self, model: Model, shared: SharedState) -> frozenset[str]:
        """A run keeps the features of its last accepted request, so that other runs cannot change its prefix."""
        if model.name in self._dropped_features:
            return self._dropped_features[model.name]
        recorded = find_recorded_features(self._sink.state, model.name)
        return shared.dropped_features if recorded is None else recorded

    def _record_success(
        self, model: Model, shared: SharedState, request: ModelRequest, refused_features: frozenset[str]
    ) -> None:
        self._prefer_model(model)
        self._dropped_features[model.name] = request.dropped_features
        shared.add_success(request, refused_features)

    def _build_request(self, model: Model, action: CallModel, dropped_features: frozenset[str]) -> ModelRequest:
        self._window.refresh()  # omitting media after a failure can change the prefix
        if dropped_features:
            if (model, dropped_features) not in self._variants:
                self._variants[model, dropped_features] = model.without_features(dropped_features)
            model = self._variants[model, dropped_features]
        max_tokens = None
        remaining_cost = self._get_remaining_cost()
        if remaining_cost is not None:
            max_tokens = compute_affordable_tokens(model, remaining_cost - action.estimated_cost)
        options = build_request_options(self._sink.state, action, model, max_tokens)
        return ModelRequest(
            model,
            self._window.prefix,
            options,
            action.summary_prompt,
            action.estimated_tokens,
            action.estimated_cost,
            dropped_features,
        )

    def _prefer_model(self, model: Model) -> None:
        index = self._models.index(model)
        self._models = self._models[index:] + self._models[:index]

    def _get_remaining_cost(self) -> float | None:
        """Return None if no cost limit applies. A wrap-up request is exempt from the limit."""
        return None if self._sink.state.turn.is_wrapping_up else self._budget.remaining_cost

    def _is_affordable(self, action: CallModel, unrecorded_failure: Failure, model: Model) -> bool:
        """The planner checked only the first attempt, but a failure can be billed and a fallback can cost more."""
        remaining_cost = self._get_remaining_cost()
        if remaining_cost is None:
            return True
        return estimate_request_cost(model, action.estimated_tokens) <= remaining_cost - (
            unrecorded_failure.cost or 0.0
        )


def _find_max_fallback_window(models: Sequence[Model]) -> float:
    return max(model.context_window or math.inf for model in models) if len(models) > 1 else 0
