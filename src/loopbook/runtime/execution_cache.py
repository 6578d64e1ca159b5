"""What one execution of a run has derived from its history, which the next one in this process reuses."""

from msgspec import Struct
from msgspec.structs import replace

from ..core.events import CallStarted, Resumed, Sent
from ..core.state import RunState
from ..core.usage import Spending
from ..journal.repository import RunRecord
from ..journal.state_cache import state_cache
from ..models.encoding import RequestEncoder
from ..tools.repeats import RepeatGuard
from .config import AgentConfig


class RunTreeSummary(Struct, frozen=True):
    """What a resume otherwise derives from the events of all sub-agents."""

    descendant_spending: Spending
    repeat_guard: RepeatGuard
    done_states: dict[int, RunState]  # for `Run.load_descendants`


class ExecutionCache(Struct, frozen=True):
    state: RunState  # as the execution left it
    config: AgentConfig
    tree_summary: RunTreeSummary
    encoder: RequestEncoder | None  # with its window

    def get_encoder(self, config: AgentConfig) -> RequestEncoder | None:
        return self.encoder if config is self.config else None

    def get_tree_summary(self, state: RunState) -> RunTreeSummary | None:
        """Return None if another execution may have run a sub-agent. `state` has this execution's `resumed` event."""
        new_events = state.events[len(self.state.events) :]
        has_open_child = any(call.child_run_id for call in self.state.calls.open)
        if has_open_child and sum(isinstance(event, Resumed) for event in new_events) > 1:
            return None
        if any(isinstance(event, CallStarted) and event.child for event in new_events):
            return None
        if not any(isinstance(event, Sent) for event in new_events):
            return self.tree_summary
        spending = self.tree_summary.descendant_spending
        return replace(self.tree_summary, descendant_spending=Spending(tokens=spending.tokens, cost=spending.cost))


def take_execution_cache(record: RunRecord, state: RunState) -> ExecutionCache | None:
    cache = state_cache.take_derived(record)
    return cache if isinstance(cache, ExecutionCache) and state.extends(cache.state) else None
