"""Finds the waiting sub-agents of a program that can continue while its other calls are in flight."""

from ..._internal.clock import get_clock
from ...core.tool_calls import ToolCallState
from ...journal.run_tree import ResumeTrigger, RunTreeRepository


class WaitingChildren:
    """A decision goes to the inbox of the run that asked for it, so the program's own inbox does not show it."""

    def __init__(self, tree: RunTreeRepository) -> None:
        self._tree = tree
        self._handled: set[ResumeTrigger] = set()  # so a child that cannot use one is not executed at each poll

    async def find_ready_calls(self, idle_calls: list[ToolCallState]) -> set[ToolCallState]:
        """Return those of `idle_calls` below which a run has received an inbox event or reached an expiry."""
        waiting_calls = [call for call in idle_calls if _is_waiting_for_child(call)]
        if not waiting_calls:
            return set()
        ready_calls = set()
        for trigger in await self._tree.load_resume_triggers(get_clock().time()) - self._handled:
            for call in waiting_calls:
                if f"{trigger.run_id}/".startswith(f"{call.child_run_id}/"):
                    self._handled.add(trigger)
                    ready_calls.add(call)
        return ready_calls


def _is_waiting_for_child(call: ToolCallState) -> bool:
    return bool(call.child_run_id and call.blocked_by and call.blocked_by.status == "waiting")
