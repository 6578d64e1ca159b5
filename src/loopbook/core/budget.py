"""Compares the spending of a run and its sub-agents with their limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .events import Ended, ExceededLimit, ReasonCode
from .limits import Limits
from .state import RunState
from .usage import Spending

_NO_SPENDING = Spending()


class BudgetRefusal(NamedTuple):
    budget: Budget  # the one whose limit would be exceeded: the run's own, or an ancestor's
    ending: Ended


class Budget:
    """The limits of one run. It counts nothing itself: it reads the ledgers of the run and its sub-agents.

    `descendant_spending` is what the sub-agents had spent before this process took the run.
    """

    def __init__(
        self,
        limits: Limits,
        state: RunState,
        parent: Budget | None = None,
        descendant_spending: Spending | None = None,
    ) -> None:
        self.limits = limits
        self.parent = parent
        self._state = state
        self._descendant_spending = descendant_spending or _NO_SPENDING
        self._reserved = _NO_SPENDING
        self._active_children: dict[Budget, Spending] = {}  # each with its spending when it was attached
        self._is_exhausted = False

    @property
    def spending(self) -> Spending:
        total = self._state.ledger.spending
        for addend in (self._descendant_spending, self._reserved):
            if addend is not _NO_SPENDING:  # the usual case, at every step
                total += addend
        for child, initial_spending in self._active_children.items():
            total += child.spending - initial_spending
        return total

    @property
    def descendant_spending(self) -> Spending:
        """What the sub-agents that are not executing have spent."""
        return self._descendant_spending

    @property
    def remaining_cost(self) -> float | None:
        """US dollars until the nearest cost limit of this run or an ancestor. None if there is no such limit."""
        inherited = self.parent.remaining_cost if self.parent else None
        if not self.limits.has_cost_limit:
            return inherited
        remainders = [] if inherited is None else [inherited]
        if self.limits.cost is not None:
            remainders.append(self.limits.cost - self.spending.cost)
        if self.limits.turn_cost is not None:
            remainders.append(self.limits.turn_cost - self.spending.turn_cost)
        return min(remainders)

    @property
    def is_exhausted(self) -> bool:
        """Whether the limits of this run or an ancestor have stopped any run."""
        return self._is_exhausted or (self.parent is not None and self.parent.is_exhausted)

    def mark_exhausted(self) -> None:
        self._is_exhausted = True

    @contextmanager
    def attach_to_parent(self) -> Iterator[None]:
        """Count what this run spends within the block against its ancestors too."""
        parent = self.parent
        if parent is None:
            yield
            return
        parent._active_children[self] = self.spending
        try:
            yield
        finally:
            parent._descendant_spending += self.spending - parent._active_children.pop(self)

    @contextmanager
    def reserve(self, tokens: int, cost: float) -> Iterator[None]:
        """Count a request in flight, so that parallel sub-agents cannot each spend all that remains."""
        self._reserved = Spending(1, tokens, cost, tokens, cost)
        try:
            yield
        finally:
            self._reserved = _NO_SPENDING

    def find_refusal(self, tokens: int, cost: float) -> BudgetRefusal | None:
        """Return the outermost limit that one more request of `tokens` and `cost` would exceed."""
        if self.parent and (refusal := self.parent.find_refusal(tokens, cost)):
            return refusal
        ending = _check_limits(self.limits, self.spending, tokens, cost)
        return BudgetRefusal(self, ending) if ending else None


def _check_limits(limits: Limits, spent: Spending, tokens: int, cost: float) -> Ended | None:
    if limits.steps is not None and spent.steps >= limits.steps:
        reason = f"step limit of {limits.steps} reached"
        return Ended("stopped", reason, "step_limit", ExceededLimit(limits.steps, spent.steps, 1))
    return (
        _check_token_limit("token_limit", limits.tokens, spent.tokens, tokens)
        or _check_cost_limit("cost_limit", limits.cost, spent.cost, cost)
        or _check_token_limit("turn_token_limit", limits.turn_tokens, spent.turn_tokens, tokens)
        or _check_cost_limit("turn_cost_limit", limits.turn_cost, spent.turn_cost, cost)
    )


def _check_token_limit(code: ReasonCode, limit: int | None, used: int, required: int) -> Ended | None:
    if limit is None or used + required <= limit:
        return None
    reason = f"{code.replace('_', ' ')} of {limit:,} reached: {used:,} used, the next call needs {required:,}"
    return Ended("stopped", reason, code, ExceededLimit(limit, used, required))


def _check_cost_limit(code: ReasonCode, limit: float | None, used: float, required: float) -> Ended | None:
    if limit is None or used + required <= limit:
        return None
    reason = f"{code.replace('_', ' ')} of ${limit:g} reached: ${used:.4f} spent, the next call needs ${required:.4f}"
    return Ended("stopped", reason, code, ExceededLimit(limit, used, required))
