"""Posting decisions, steering messages and cancellations to a run's inbox. Posting needs no lease."""

import getpass
from datetime import datetime
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from .._internal.clock import get_clock
from ..core.events import Asked, Cancelled, Decided, Emitted, Event, InboxEvent, PendingKind, Steered, Verdict
from ..core.messages import parse_arguments
from ..core.state import RunState
from ..errors import AlreadyDecided, NotFound, UsageError
from . import call_results, pending_index, queue, repository
from .backends.base import Database, Sql, fetch_first
from .edited_arguments import validate_arguments
from .event_chunks import get_inbox_chunk_seq, insert_chunks
from .repository import RunRecord
from .run import load_state

_ALLOWED_VERDICTS: dict[PendingKind, tuple[Verdict, ...]] = {
    "approval": ("approve", "deny", "expire"),
    "question": ("answer", "deny"),
    "in_doubt": ("result", "error", "retry"),
    "deferred": ("result", "error", "expire"),
}
_WRONG_VERDICT_MESSAGES: dict[PendingKind, str] = {
    "approval": "needs `approve` or `deny`",
    "question": "is a question: use `answer`",
    "in_doubt": "is a write in doubt: use `resolve`",
    "deferred": "is a deferred call: use `complete`",
}
_PAST_TENSES = {
    "approve": "approved",
    "deny": "denied",
    "answer": "answered",
    "result": "resolved",
    "retry": "resolved",
    "error": "resolved",
}
_FINISHED_STATUSES = ("done", "cancelled")


def get_current_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError, ImportError:  # a container's user may have no name, and Windows has no `pwd`
        return "unknown"


def parse_run_id(pending_id: str) -> str:
    return pending_id.rpartition(":")[0]


def post_decision(sql: Sql, db: Database, decision: Decided) -> int:
    """Return the key of the top-level run."""
    record = repository.find_run(sql, db, parse_run_id(decision.id), lock=True)
    if record is None:
        raise NotFound(f"Nothing with the id {decision.id!r} is pending. `loopbook show RUN` lists what is.")
    _check_undecided(sql, record, decision.id)
    if decision.verdict == "deny":  # the result must end with the stored reason, and the reducer strips it
        decision = replace(decision, text=decision.text.rstrip())
    needs_state = decision.arguments is not None or decision.verdict == "answer"  # an answer may fill in a form
    if not needs_state and (asked := pending_index.find_settled_item(sql, decision.id)):
        _check_verdict(decision, asked)
        state = pending_index.build_item_state(record.id, asked)
    else:
        state = load_state(sql, record)
        decision = _reconcile_with_state(sql, record, state, decision)
    pending_index.remove_item(sql, decision.id)
    post_event(sql, record, decision, decision.id, state)
    return record.root or record.key


def _check_verdict(decision: Decided, asked: Asked) -> None:
    if decision.verdict != "expire":
        check_not_expired(decision.id, asked.expires_at)
    if decision.verdict not in _ALLOWED_VERDICTS[asked.about]:
        raise UsageError(f"{decision.id} {_WRONG_VERDICT_MESSAGES[asked.about]}.")


def _reconcile_with_state(sql: Sql, record: RunRecord, state: RunState, decision: Decided) -> Decided:
    """Validate `decision` against all events of the run, and return it as it is to be posted."""
    asked = _require_pending_item(record, state, decision.id)
    _check_verdict(decision, asked)
    call = state.calls.get((asked.step, asked.position))
    if decision.arguments is not None and parse_arguments(decision.arguments) == parse_arguments(call.arguments):
        decision = replace(decision, arguments=None)
    if decision.arguments is not None:
        validate_arguments(sql, state, asked.tool, decision.arguments)
    if asked.answer_schema is not None and decision.verdict == "answer":
        decision = _normalize_form_answer(asked.answer_schema, decision)
    if call.pending is None:  # an interrupted write, about which no process has asked yet
        repository.append_without_lease(sql, record, state, [asked], record.stored_status)
    return decision


def _normalize_form_answer(schema: dict[str, Any], decision: Decided) -> Decided:
    from ..core.forms import parse_answer

    values = parse_answer(schema, decision.text)
    if values is None:
        return replace(decision, verdict="deny", text="")
    return replace(decision, text=msgspec.json.encode(values).decode())


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def find_posted_event(sql: Sql, record: RunRecord, subject: str) -> Event | None:
    """Return the decision about a pending id, or the completion of a call key."""
    # SQLite uses the index inbox_by_subject only for a query that needs no other column.
    query = "SELECT seq, data FROM inbox WHERE run = ? AND seq IN (SELECT seq FROM inbox WHERE run = ? AND decides = ?)"
    row = fetch_first(sql(query, (record.key, record.key, subject)))
    if row is None:
        return None
    seq, data = row
    return repository.load_whole_event(sql, record.key, get_inbox_chunk_seq(seq), data)


def _check_undecided(sql: Sql, record: RunRecord, pending_id: str) -> None:
    decision = find_posted_event(sql, record, pending_id)
    if not isinstance(decision, Decided):
        return
    if decision.verdict == "expire":
        raise AlreadyDecided(f"{pending_id} has expired, so it can no longer be decided.")
    raise AlreadyDecided(
        f"{pending_id} was already decided: "
        f"{_PAST_TENSES[decision.verdict]} by {decision.by} at {format_time(decision.at)}."
    )


def check_not_expired(pending_id: str, expires_at: float | None) -> None:
    if expires_at is not None and expires_at <= get_clock().time():
        raise AlreadyDecided(
            f"{pending_id} has expired, so it can no longer be decided. Its deadline was {format_time(expires_at)}."
        )


def _require_pending_item(record: RunRecord, state: RunState, pending_id: str) -> Asked:
    for asked in pending_index.list_items(state, record.is_held):
        if asked.id == pending_id:
            return asked
    raise NotFound(f"Nothing with the id {pending_id!r} is pending: run {record.id} is {record.status}.")


def post_steering_message(sql: Sql, db: Database, run_id: str, message: Steered) -> None:
    record = repository.require_run(sql, db, run_id, lock=True)
    if record.status in _FINISHED_STATUSES:
        raise UsageError(f"Run {run_id} is {record.status}, so there is nothing to steer. `send` continues it.")
    if _find_first_action(sql, record) == "call_opened":
        raise UsageError(f"Run {run_id} has no model to steer. Steer one of its agents, or use `emit`.")
    post_event(sql, _find_recipient(sql, db, record), message)


def post_workflow_event(sql: Sql, db: Database, run_id: str, event: Emitted) -> None:
    """A repeated event with the same payload changes nothing, so a webhook can be retried."""
    record = repository.require_run(sql, db, run_id, lock=True)
    subject = f"event {sha256(event.name.encode()).hexdigest()}"  # PostgreSQL limits the size of an index entry
    if earlier := find_posted_event(sql, record, subject):
        assert isinstance(earlier, Emitted)
        if earlier.payload != event.payload:
            raise AlreadyDecided(f"Run {run_id} already has the event {event.name!r}, with a different payload.")
        return
    if _find_first_action(sql, record) == "requested":
        raise UsageError(f"Run {run_id} is an agent's, and only a workflow waits for events. Use `steer` or `send`.")
    if record.status in _FINISHED_STATUSES:
        raise UsageError(f"Run {run_id} is {record.status}, so it waits for no event.")
    post_event(sql, record, event, subject)


def _find_first_action(sql: Sql, record: RunRecord) -> str | None:
    """Return "requested" for an agent's run, "call_opened" for a program's, and None if it has done neither yet."""
    query = "SELECT kind FROM events WHERE run = ? AND kind IN ('requested', 'call_opened') ORDER BY seq LIMIT 1"
    row = fetch_first(sql(query, (record.key,)))
    return row[0] if row else None


def _find_recipient(sql: Sql, db: Database, record: RunRecord) -> RunRecord:
    """Return the sub-agent's run that has the conversation after a handoff, or else `record`."""
    unfinished_children = {
        child.id: child
        for child in repository.list_descendants(sql, db, record)
        if child.parent == record.key and child.status not in _FINISHED_STATUSES
    }
    if not unfinished_children:
        return record
    for call in load_state(sql, record).calls.open:
        child = unfinished_children.get(call.child_run_id or "")
        if child and call.is_in_flight and load_state(sql, child).started.handoff:
            return _find_recipient(sql, db, child)
    return record


def post_cancellation(sql: Sql, db: Database, run_id: str, cancelled: Cancelled) -> None:
    record = repository.require_run(sql, db, run_id, lock=True)
    for unlocked_member in repository.list_run_tree(sql, db, record):
        # It may just have ended or been claimed.
        member = repository.require_run(sql, db, unlocked_member.id, lock=True)
        if member.status in _FINISHED_STATUSES:
            continue
        state = None if member.is_held else load_state(sql, member)
        post_event(sql, member, cancelled, state=state)
        if state:
            sql("UPDATE runs SET status = 'cancelled', updated = ? WHERE key = ?", (cancelled.at, member.key))
            pending_index.update_run(sql, member.key, state)


def post_event(
    sql: Sql, record: RunRecord, event: InboxEvent, subject: str | None = None, state: RunState | None = None
) -> None:
    """`state` has the calls that `event` may finish. Unless the run has an owner, `event` is applied to it."""
    encoded = repository.encode_event_row(event)
    [(inbox_count,)] = sql("UPDATE runs SET mail = mail + 1 WHERE key = ? RETURNING mail", (record.key,))
    sql(
        "INSERT INTO inbox (run, seq, decides, data) VALUES (?, ?, ?, ?)",
        (record.key, inbox_count - 1, subject, encoded.data.decode()),
    )
    if encoded.read_chunks:
        insert_chunks(sql, record.key, get_inbox_chunk_seq(inbox_count - 1), encoded.read_chunks())
    if state and not record.is_held:
        call_results.store_inbox_results(sql, record.key, state, event, inbox_count - 1)
    queue.wake(sql, record.root or record.key)
