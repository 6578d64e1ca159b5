"""Whether a run is active, what it runs under, and how long it has run."""

from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import replace

from .events import Cancelled, Ended, Event, Forked, Launch, Resumed, Started
from .limits import Limits

_INBOX_KINDS = frozenset({"decided", "completed", "emitted", "steered", "cancelled"})
_ACTIVATION_KINDS = frozenset({"started", "resumed", "forked"})


class Lifecycle(Struct, eq=False):
    ended: Ended | None = None
    cancelled: Cancelled | None = None
    forked: Forked | None = None
    launch: Launch | None = None
    limits: Limits | None = None  # replaces those of the agent
    limit_changes: dict[str, float | None] = field(default_factory=dict)
    inbox_read_count: int = 0
    active_seconds: float = 0.0
    seconds_before_turn: float = 0.0
    last_active_at: float = 0.0
    # Copies, because applications receive the events, and a state can outlive the execution that built it.
    deps_json: bytes | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    unchecked_seqs: list[int] = field(default_factory=list)  # of the inputs that `check_input` has yet to see

    def resolve_limits(self, agent_limits: Limits) -> Limits:
        return replace(self.limits or agent_limits, **self.limit_changes)

    def count_event(self, event: Event) -> None:
        if event.kind in _INBOX_KINDS:  # its time is when it was posted, not when it was read
            self.inbox_read_count += 1
            return
        if event.kind not in _ACTIVATION_KINDS and event.at > self.last_active_at:
            self.active_seconds += event.at - self.last_active_at
        self.last_active_at = event.at

    def start(self, event: Started) -> None:
        self.launch = event.launch
        self.metadata = dict(event.metadata)
        self.replace_deps(event.deps)

    def replace_deps(self, deps: Any) -> None:
        """None keeps the current value."""
        if deps is not None:
            self.deps_json = json.encode(deps)

    def load_deps(self) -> Any:
        """Return a new copy of the current `deps`."""
        return None if self.deps_json is None else json.decode(self.deps_json)

    def resume(self, event: Resumed) -> None:
        self.ended = None
        self.launch = event.launch or self.launch
        self.replace_deps(event.deps)
        if event.limits:
            self.limits = event.limits
            self.limit_changes = {}
        self.limit_changes = self.limit_changes | event.limit_changes
        if event.revive:
            self.cancelled = None

    def fork(self, event: Forked) -> None:
        self.forked = event
        self.cancelled = None
        self.inbox_read_count = 0
        self.active_seconds = 0.0
        self.seconds_before_turn = 0.0


class TurnState(Struct, eq=False):
    """The attempts to answer the latest prompt. A `send` starts a new turn."""

    rejection_count: int = 0
    wrap_up_step: int | None = None  # the step count when a best-effort answer was requested
    next_ending: Ended | None = None  # the outcome of the last request, if that ends the run

    @property
    def is_wrapping_up(self) -> bool:
        return self.wrap_up_step is not None
