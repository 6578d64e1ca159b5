"""Finds out which of the optional features that loopbook adds to a request the server refuses."""

import re

from ..core.events import Replied, Requested
from ..core.state import RunState
from .failures import Failure
from .model import Model


class FeatureNegotiation:
    """Chooses the features to omit from the attempts of one request.

    Features that an error names are dropped first. If it names none, the request is repeated unchanged, since the
    error may not recur. Then each feature is dropped in turn, and then all.

    Attributes:
        dropped: The features that the next attempt omits.
    """

    def __init__(self, model: Model, dropped: frozenset[str], has_deferred_tools: bool = False) -> None:
        self.dropped = dropped
        self._model = model
        self._has_deferred_tools = has_deferred_tools
        self._initially_dropped = dropped
        self._named: frozenset[str] = frozenset()
        self._candidates: list[frozenset[str]] | None = None
        self._original_failure: Failure | None = None

    @property
    def refused(self) -> frozenset[str]:
        """The part of `dropped` that this request's rejections have added."""
        return self.dropped - self._initially_dropped

    def drop_features(self, failure: Failure, *, may_guess: bool) -> bool:
        """Update `dropped` after the rejection `failure`. If nothing is left to try, restore it and return False."""
        protocol = self._model.without_features(self.dropped).protocol
        remaining = protocol.list_optional_features()
        if self._has_deferred_tools:
            remaining = protocol.list_search_features() | remaining
        if named := {name for name, fields in remaining.items() if _names_any_field(failure.description, fields)}:
            self._named |= named
            self.dropped |= named
        elif may_guess and (candidate := self._pop_candidate(failure, list(remaining))) is not None:
            self.dropped = self._initially_dropped | self._named | candidate
        else:
            self._restore_request(failure)
            return False
        failure.dropped_features = self.dropped
        return True

    def _pop_candidate(self, failure: Failure, names: list[str]) -> frozenset[str] | None:
        if self._candidates is None:
            self._original_failure = failure
            self._candidates = [frozenset([name]) for name in names]
            if names:
                self._candidates.insert(0, frozenset())
            if len(names) > 1:
                self._candidates.append(frozenset(names))
        return self._candidates.pop(0) if self._candidates else None

    def _restore_request(self, failure: Failure) -> None:
        """Report the error that preceded the guesses, because a guess can cause an error of its own."""
        if self._original_failure and failure.is_invalid_request:
            failure.args = self._original_failure.args
        self._original_failure = None
        self._named = frozenset()
        self.dropped = self._initially_dropped


def _names_any_field(description: str, fields: tuple[str, ...]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(field)}(?!\w)", description, re.IGNORECASE) for field in fields)


def find_recorded_features(state: RunState, model_name: str) -> frozenset[str] | None:
    """Return the features that the last request which `model_name` answered omitted, or None if it answered none."""
    if model_name not in state.context.max_accepted_tokens:
        return None
    is_answered = False
    for event in reversed(state.events):
        if isinstance(event, Replied):
            is_answered = True
        elif isinstance(event, Requested):
            if is_answered and event.model == model_name:
                return frozenset(event.dropped_features)
            is_answered = False
    return None
