"""Stores what the view `calls` needs beyond `call_finished` events, so that it has each result as the model got it.

The table `call_results` has the results that the reducer derives from a decision, a completion, a cancellation, a spent
budget or a reply that was cut off. Such a row has the `seq` of that event, and the JSON of an equivalent
`call_finished` event. While the event is only in the inbox of a run without an owner, the row has the negative `seq` of
`get_inbox_chunk_seq`.

The reducer may also prefix the text of an event, as with the note on edited arguments. If an event has text chunks, the
view returns their concatenation. So the start of such a result is stored as a chunk that precedes the event's own.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..core.events import CallFinished, Completed, Decided, Event, InboxEvent, Nudged, Replied
from ..core.state import RunState
from ..core.tool_calls import ToolCallState
from .backends.base import Sql
from .event_chunks import encode_leading_chunk, get_inbox_chunk_seq, insert_chunks, is_large


class _Result(NamedTuple):
    seq: int
    source: Event
    finished: CallFinished  # with the text that the model received


class ResultChanges(NamedTuple):
    results: list[_Result]
    inbox_read_count: int  # `results` supersede those of that many inbox events


def may_derive_results(event: Event) -> bool:
    if type(event) is Replied:
        return event.stop == "cut_off"
    return isinstance(event, CallFinished | InboxEvent | Nudged)


def apply_event(state: RunState, event: Event) -> ResultChanges | None:
    """Apply `event` to `state`, and return the results that it derives. None means that nothing is to be stored."""
    if isinstance(event, CallFinished):
        state.apply(event)
        changes = collect_changes(state, [state.calls.get((event.step, event.position))], event.seq)
        return changes if changes.results else None
    open_calls = state.calls.open.copy()
    call_count = len(state.calls.all)
    state.apply(event)
    return collect_changes(state, open_calls + state.calls.all[call_count:], event.seq)


def collect_changes(state: RunState, calls: Iterable[ToolCallState], start_seq: int) -> ResultChanges:
    """Return the derived results that `calls` got from the events at `start_seq` and later."""
    results = []
    for call in calls:
        if call.result and call.result_seq >= start_seq:
            source = state.events[call.result_seq]
            if isinstance(source, CallFinished) and source.text == call.result.text:
                continue
            finished = CallFinished(
                *call.path, call.call.tool, call.result.text, is_error=call.result.is_error, at=source.at
            )
            results.append(_Result(call.result_seq, source, finished))
    return ResultChanges(results, state.lifecycle.inbox_read_count)


def store_changes(sql: Sql, run_key: int, changes: ResultChanges, *, uses_chunks: bool = True) -> None:
    """`uses_chunks` is False for events of format 1, which have even a large text in their JSON."""
    first_unread_seq = get_inbox_chunk_seq(changes.inbox_read_count)
    sql("DELETE FROM call_results WHERE run = ? AND seq < 0 AND seq > ?", (run_key, first_unread_seq))
    for result in changes.results:
        _insert_result(sql, run_key, result, uses_chunks)


def store_inbox_results(
    sql: Sql, run_key: int, state: RunState, event: Event, inbox_seq: int, *, uses_chunks: bool = True
) -> None:
    """Apply `event`, which is in the inbox at `inbox_seq`, to `state`, and store the results that it derives."""
    if changes := apply_event(state, event):
        for result in changes.results:
            _insert_result(sql, run_key, result._replace(seq=get_inbox_chunk_seq(inbox_seq)), uses_chunks)


def _insert_result(sql: Sql, run_key: int, result: _Result, uses_chunks: bool) -> None:
    seq, source, finished = result
    chunked_text = _get_large_text(source) if uses_chunks else ""
    if chunked_text or isinstance(source, CallFinished):
        # A denial that was posted in format 1 can have trailing whitespace, which its result lacks.
        suffix = chunked_text if finished.text.endswith(chunked_text) else chunked_text.rstrip()
        if leading_text := finished.text.removesuffix(suffix):
            insert_chunks(sql, run_key, seq, [encode_leading_chunk(leading_text)])
        finished = replace(finished, text="")
    if not isinstance(source, CallFinished):
        sql(
            "INSERT INTO call_results (run, seq, position, kind, data) VALUES (?, ?, ?, ?, ?)",
            (run_key, seq, finished.position, source.kind, msgspec.json.encode(finished).decode()),
        )


def _get_large_text(event: Event) -> str:
    return event.text if isinstance(event, CallFinished | Completed | Decided) and is_large(event.text, str) else ""
