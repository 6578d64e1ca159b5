"""Gives a deferred call its result."""

import re

from ..core.events import CallStarted, Completed
from ..core.messages import Media
from ..core.state import RunState
from ..core.tool_calls import CallPhase, ToolCallState
from ..errors import AlreadyDecided, NotFound
from . import inbox, pending_index, repository
from .backends.base import Database, Sql
from .repository import RunRecord
from .run import load_state

_KEY_PATTERN = re.compile("[0-9a-f]{32}")


def post_completion(
    sql: Sql, db: Database, key: str, text: str, media: tuple[Media, ...], is_error: bool, by: str
) -> RunRecord:
    """Post the result of the call with `key`, unless it has been posted. Return the top-level run."""
    run_id, started, pending_id = _require_call(sql, db, key)
    record = repository.require_run(sql, db, run_id, lock=True)
    [root] = repository.select_runs(sql, db, "WHERE key = ?", (record.root or record.key,))
    if earlier := inbox.find_posted_event(sql, record, key):
        assert isinstance(earlier, Completed)
        if (earlier.text, earlier.media, earlier.is_error) == (text, media, is_error):
            return root
        raise AlreadyDecided(
            f"The call {key} was already completed with a different result, "
            f"by {earlier.by} at {inbox.format_time(earlier.at)}."
        )
    if asked := pending_index.find_settled_item(sql, pending_id):
        state = pending_index.build_item_state(record.id, asked)
    else:
        state = load_state(sql, record)
        asked = _require_open_call(state, started, key).pending
    if asked:
        pending_id = asked.id
        inbox.check_not_expired(pending_id, asked.expires_at)
    pending_index.remove_item(sql, pending_id)
    completed = Completed(started.step, started.position, by, text, media, is_error, started.tool)
    inbox.post_event(sql, record, completed, key, state)
    return root


def _require_open_call(state: RunState, started: CallStarted, key: str) -> ToolCallState:
    call = state.calls.get((started.step, started.position))
    if call.phase is not CallPhase.DEFERRED and not call.is_in_flight:
        outcome = f" The model was told: {call.result.text:.200}" if call.result else ""
        raise AlreadyDecided(f"The call {key} of run {state.id} no longer waits for a result.{outcome}")
    return call


def find_call_run_id(db: Database, key: str) -> str:
    return db.read(lambda sql: _require_call(sql, db, key)[0])


def _require_call(sql: Sql, db: Database, key: str) -> tuple[str, CallStarted, str]:
    """Return the run id and the start of a call, and the id of its pending item if it is deferred.

    The index holds only a prefix of `key`, so all is compared here.
    """
    query = (
        "SELECT r.id, first.data, e.data FROM events e JOIN runs r ON r.key = e.run"
        " JOIN events first ON first.run = e.run AND first.seq = 0 WHERE e.call_key = ? AND e.call_key > 0"
    )
    rows = list(sql(query, (repository.truncate_call_key(key),))) if _KEY_PATTERN.fullmatch(key) else []
    for run_id, first_data, data in rows:
        first_event, started = repository.decode_events([(first_data,), (data,)])
        assert isinstance(started, CallStarted)
        state = RunState(run_id, [first_event])
        if state.derive_key(started.step, started.position) == key:
            return run_id, started, state.derive_deferral_id(started.step, started.position)
    raise NotFound(f"No call with the key {key!r:.80} has started in the journal {db.location}.")
