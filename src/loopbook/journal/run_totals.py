"""Maintains the columns `cost` and `duration` of `runs`, whose indexes order the runs.

They are stored when a run ends or waits, and are NULL from its next event until then. The cost includes sub-agents,
and is also NULL if that of a sub-agent is.
"""

import math
from copy import copy

from ..core.state import RunState

UNKNOWN_COST = math.inf  # so that a sum is unknown if any term is
CLEAR_TOTALS = "cost = NULL, duration = NULL"
# The parameter is the cost of the row's own requests.
TREE_COST = """(SELECT CASE WHEN count(*) = count(child.cost) THEN ? + coalesce(sum(child.cost), 0) END
 FROM runs child WHERE child.root = coalesce(runs.root, runs.key) AND child.parent = runs.key)"""


def build_assignments(state: RunState, duration: float) -> tuple[str, tuple[float, float]]:
    """Return the part of an UPDATE of `runs` that stores the totals of a run that ends, and its parameters."""
    ledger = copy(state.ledger)
    ledger.charge_unanswered_request()
    cost_expression = TREE_COST if state.calls.has_children else "?"
    return f"cost = {cost_expression}, duration = ?", (UNKNOWN_COST if ledger.cost is None else ledger.cost, duration)
