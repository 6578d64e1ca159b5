"""Changes a request that the server rejected, starting with the change that loses the least."""

from ..core.window import MIN_WINDOW_TOKENS, ContextWindow
from .failures import Failure
from .features import FeatureNegotiation
from .media_recovery import plan_media_recovery
from .model import Model
from .overflow import is_fixable_by_compaction
from .shared_state import SharedState

CREDENTIAL_STATUSES = (401, 403)  # AWS rejects expired credentials with 403


class RequestRecovery:
    """The repairs of one request on one model. They do not count as retries."""

    def __init__(
        self,
        model: Model,
        window: ContextWindow,
        features: FeatureNegotiation,
        shared: SharedState,
        *,
        is_summary: bool,
    ) -> None:
        self._model = model
        self._window = window
        self._features = features
        self._shared = shared
        self._is_summary = is_summary
        self._initially_omitted = window.state.context.omitted_media
        self._has_dropped_reasoning = False
        self._has_refreshed_credentials = False

    async def repair_request(self, failure: Failure) -> bool:
        """Return whether the next attempt will differ once `failure` is recorded. This may reclassify `failure`."""
        if failure.status in CREDENTIAL_STATUSES and not self._has_refreshed_credentials:
            self._has_refreshed_credentials = True
            return await self._model.refresh_credentials()
        if failure.cause == "reasoning" and not self._has_dropped_reasoning:
            self._has_dropped_reasoning = True
            return True
        may_guess = failure.is_invalid_request and self._model.retries != 0
        is_rejection = failure.is_invalid_request or failure.cause == "media"
        if is_rejection and self._features.drop_features(failure, may_guess=may_guess):
            failure.cause = "fatal"  # recording a media failure would omit media
            return True
        plan_media_recovery(self._window, failure, self._initially_omitted)
        if failure.cause == "media":
            return True
        if may_guess and self._is_largest_prompt() and self._is_compaction_possible(failure):
            failure.cause = "overflow"
        return False

    def _is_largest_prompt(self) -> bool:
        accepted_in_run = self._window.state.context.max_accepted_tokens.get(self._model.name, 0)
        return self._window.tokens > max(MIN_WINDOW_TOKENS, accepted_in_run, self._shared.max_accepted_tokens)

    def _is_compaction_possible(self, failure: Failure) -> bool:
        """An unexplained rejection gets one attempt with a smaller prompt."""
        if self._is_summary or self._window.state.context.overflow_count:
            return False
        return is_fixable_by_compaction(self._window, Failure(str(failure), "overflow"))
