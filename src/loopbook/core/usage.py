"""What a run has spent. `UsageLedger` is the only code that turns events into steps, tokens and dollars."""

from collections.abc import Iterable
from operator import add, sub

from msgspec import Struct, field
from msgspec.structs import astuple

from .events import Event, Replied, Requested, RequestFailed
from .messages import Usage


class Spending(Struct, frozen=True, gc=False):
    """An amount that counts against `Limits`. Costs are in US dollars. `steps` counts from the latest `send`."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    turn_tokens: int = 0
    turn_cost: float = 0.0

    def __add__(self, other: Spending) -> Spending:
        return Spending(*map(add, astuple(self), astuple(other), strict=True))

    def __sub__(self, other: Spending) -> Spending:
        return Spending(*map(sub, astuple(self), astuple(other), strict=True))


class UsageLedger(Struct, eq=False):
    """The totals of one run, without its sub-agents."""

    step_count: int = 0
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0.0
    is_priced: bool = True  # False once the cost of any request is unknown
    # The limits count these too, so that a server which reports no usage does not make a request free.
    estimated_tokens: int = 0
    estimated_cost: float = 0.0
    # A turn starts at each `send`.
    turn_started_at: float = 0.0
    steps_before_turn: int = 0
    tokens_before_turn: int = 0
    cost_before_turn: float = 0.0
    _unanswered_request: Requested | None = None

    @property
    def cost(self) -> float | None:
        return self.known_cost if self.is_priced else None

    @property
    def spending(self) -> Spending:
        tokens = self.usage.total_tokens + self.estimated_tokens
        cost = self.known_cost + self.estimated_cost
        turn_steps = self.step_count - self.steps_before_turn
        return Spending(turn_steps, tokens, cost, tokens - self.tokens_before_turn, cost - self.cost_before_turn)

    def start_turn(self, at: float) -> None:
        self.turn_started_at = at
        self.steps_before_turn = self.step_count
        self.tokens_before_turn = self.spending.tokens
        self.cost_before_turn = self.spending.cost

    def add_request(self, request: Requested) -> None:
        self.charge_unanswered_request()
        self._unanswered_request = request

    def add_outcome(self, outcome: Replied | RequestFailed) -> None:
        request = self._unanswered_request
        self._unanswered_request = None
        self.usage += outcome.usage
        self.known_cost += outcome.cost or 0.0
        if outcome.cost is None:
            self.is_priced = False
        if isinstance(outcome, Replied):
            self.estimated_tokens += outcome.estimated_tokens
            self.estimated_cost += outcome.estimated_cost
            if not (request and request.summary):
                self.step_count += 1

    def charge_unanswered_request(self) -> None:
        """The provider may have billed a request that has no stored outcome, so its cost is unknown."""
        request = self._unanswered_request
        self._unanswered_request = None
        if request and request.estimated_tokens:
            self.usage += Usage(request.estimated_tokens)
            self.estimated_cost += request.estimated_cost
            self.is_priced = False

    def start_fork(self) -> UsageLedger:
        """Return the ledger of a fork, which continues the step count but does not pay for the copied events."""
        return UsageLedger(
            self.step_count, turn_started_at=self.turn_started_at, steps_before_turn=self.steps_before_turn
        )


def count_spending(events: Iterable[Event], turn_started_at: float) -> Spending:
    """Return the spending in the request events of one inactive run, whose turn began at `turn_started_at`."""
    ledger = UsageLedger()
    is_before_turn = True
    for event in events:
        if isinstance(event, Requested):
            is_before_turn = event.at < turn_started_at
            ledger.add_request(event)
        elif isinstance(event, Replied | RequestFailed):
            ledger.add_outcome(event)
            if is_before_turn:
                ledger.start_turn(turn_started_at)
    ledger.charge_unanswered_request()
    return ledger.spending
