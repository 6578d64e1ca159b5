"""Maintains the table `pending`. Each function runs inside a transaction.

The table has a row for each pending item, except for the write of a process that died, which wrote no row. It may
also have a row for an item that a live run has just closed, so readers check each row against the state of its run.
"""

import msgspec

from ..core.events import Asked, CallOpened, CallStarted
from ..core.state import RunState, fold_events
from ..core.tool_calls import WAIT_TOOL_NAME, ToolCallState
from .backends.base import Sql, fetch_first


def add_item(sql: Sql, run_key: int, asked: Asked) -> None:
    sql(
        "INSERT INTO pending (id, run, seq, kind, since, expires) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (asked.id, run_key, asked.seq, asked.about, asked.at, asked.expires_at),
    )


def find_settled_item(sql: Sql, pending_id: str) -> Asked | None:
    """Return an item whose row is known to be exact, without loading the other events of its run.

    That holds while the run waits and has no owner, except for a write in doubt, which may have no `asked` event.
    A call with edited arguments is also excluded, because its result quotes them.
    """
    query = (
        "SELECT e.data FROM pending p JOIN runs r ON r.key = p.run JOIN events e ON e.run = p.run AND e.seq = p.seq"
        " WHERE p.id = ? AND p.kind <> 'in_doubt' AND r.status = 'waiting' AND r.owner IS NULL"
    )
    row = fetch_first(sql(query, (pending_id,)))
    asked = msgspec.json.decode(row[0], type=Asked) if row else None
    return None if asked and asked.is_edited else asked


def build_item_state(run_id: str, asked: Asked) -> RunState:
    """Return a state whose only call waits for `asked`. A decision finishes it as it would in the run's whole state."""
    opened = CallOpened(asked.step, asked.position, asked.tool, asked.id, arguments="")
    return fold_events(run_id, [opened, CallStarted(asked.step, asked.position, asked.tool, "read"), asked])


def remove_item(sql: Sql, pending_id: str) -> None:
    sql("DELETE FROM pending WHERE id = ?", (pending_id,))


def update_run(sql: Sql, run_key: int, state: RunState) -> None:
    """Replace the rows of a run with the items that `state` has once no process executes it."""
    sql("DELETE FROM pending WHERE run = ?", (run_key,))
    for asked in list_items(state, is_held=False):
        add_item(sql, run_key, asked)


def list_items(state: RunState, is_held: bool) -> list[Asked]:
    """Return the pending items of one run. Unless it `is_held`, each write in flight is one."""
    items = []
    for call in state.calls.open:
        if call.call.tool == WAIT_TOOL_NAME and call.call.id in state.calls.signals:
            continue  # its event has arrived, and the next resume records the result
        if call.pending:
            items.append(call.pending)
        elif not is_held and call.is_in_flight and call.effect == "write" and not call.child_run_id:
            items.append(_build_interrupted_write_item(state, call))
    return items


def _build_interrupted_write_item(state: RunState, call: ToolCallState) -> Asked:
    """The id depends on the call's latest event, so a decision about one attempt cannot apply to a later one."""
    suffix = state.derive_key("interrupted", call.step, call.position, call.updated_at)[:8]
    return Asked(
        call.step,
        call.position,
        call.call.tool,
        f"{state.id}:{suffix}",
        "in_doubt",
        "it was cut off while running",
        at=call.updated_at,
    )
