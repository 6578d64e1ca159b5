"""Chooses the loaded tools that must be declared because a compaction removed the results that loaded them."""

from collections.abc import Mapping

from ...core.messages import Declaration
from ...core.state import RunState
from ...core.tool_catalog import list_result_names
from ..deferral import estimate_declaration_tokens

MAX_RETAINED_TOKENS = 10_000
MAX_RETAINED_TOOLS = 64  # OpenAI accepts 128 tools
BUDGET_DIVISOR = 4


def select_retained_names(
    state: RunState, search_name: str, tools: Mapping[str, Declaration], budget: int
) -> frozenset[str]:
    """Return as many of those tools as fit a quarter of `budget`. The others can be found again.

    The tools that were called come first, latest first, and then those that were only found.
    """
    assert state.context.compaction
    visible_indexes = {entry for entry in state.context.compaction.view if isinstance(entry, int)}
    called_names: list[str] = []
    removed_names: list[str] = []
    visible_names: set[str] = set()
    for index in reversed(range(state.context.compacted_at_index)):
        message = state.conversation.messages[index]
        called_names += [call.tool for call in message.calls]
        if message.tool != search_name or message.is_error:
            continue
        if index in visible_indexes:
            visible_names.update(list_result_names(message))
        else:
            removed_names += list_result_names(message)
    lost_names = set(removed_names).intersection(tools) - visible_names
    remaining_tokens = min(MAX_RETAINED_TOKENS, budget / BUDGET_DIVISOR)
    retained_names = []
    for name in dict.fromkeys(called_names + removed_names):
        if name in lost_names and (tokens := estimate_declaration_tokens(tools[name])) <= remaining_tokens:
            remaining_tokens -= tokens
            retained_names.append(name)
    return frozenset(retained_names[:MAX_RETAINED_TOOLS])
