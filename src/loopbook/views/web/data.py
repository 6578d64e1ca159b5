"""The data that the page receives. These functions block, so the server calls them in a thread."""

from functools import lru_cache
from typing import Any

import msgspec

from ..._internal.clock import get_clock
from ...core.events import Replied, Requested, Sent, Steered
from ...core.messages import parse_arguments
from ...journal import Journal
from ...journal.maintenance import count_events_through_step
from ...journal.run import Pending, Run
from ..entries import Entry, Mark, Message, Step
from ..timeline import build_timeline

type JsonObject = dict[str, Any]

# Each is one more than the page shows, which signals that the text is truncated.
PREVIEW_CHARS = 801
PROSE_PREVIEW_CHARS = 6_001


def describe_pending_items(run: Run[str]) -> list[JsonObject]:
    """Describe the pending items of `run` and its sub-agents."""
    items = run.list_decidable_items()
    if not items:
        return []
    owner_ids = {item.run_id for item in items}
    calls_by_key = {
        owner.view.derive_key(*call.path): (owner.agent, call.arguments)
        for owner in run.walk_tree()
        if owner.id in owner_ids
        for call in owner.view.open_calls
    }
    return [_describe_pending_item(item, *calls_by_key[item.key], run.id) for item in items]


def _describe_pending_item(item: Pending, agent_name: str, raw_arguments: str, root_id: str) -> JsonObject:
    values = {"": raw_arguments} if parse_arguments(raw_arguments) is None else item.args
    arguments = [_describe_argument(name, value) for name, value in values.items()]
    return {**vars(item), "args": raw_arguments, "arguments": arguments, "agent": agent_name, "root": root_id}


def _describe_argument(name: str, value: object) -> JsonObject:
    """A value that is not a string is sent as JSON text, because JavaScript would round a large number."""
    if isinstance(value, str):
        return {"name": name, "is_string": True, "text": value}
    return {"name": name, "is_string": False, "text": msgspec.json.encode(value).decode()}


def build_run_data(run: Run[str]) -> JsonObject:
    timelines = [build_timeline(member) for member in run.walk_tree()]
    return {"timelines": timelines, "pending": describe_pending_items(run), "now": get_clock().time()}


def build_run_preview(run: Run[str]) -> JsonObject:
    """Return `build_run_data(run)` with long texts truncated."""
    data = build_run_data(run)
    for timeline in data["timelines"]:
        for entry in timeline.entries:
            _truncate_entry(entry)
    return data


def describe_fork_inputs(run: Run[str], step: int) -> JsonObject:
    """Return the prompt if `step` is 0, and the messages that the next step saw but a fork at `step` does not copy."""
    events = run.view.events
    messages: list[Sent | Steered] = []
    requested_count = 0
    is_summary = False
    for event in events[count_events_through_step(run.id, events, step) :]:
        match event:
            case Sent() | Steered():
                messages.append(event)
            case Requested():
                requested_count = len(messages)
                is_summary = event.summary
            case Replied() if not is_summary:
                break
    del messages[requested_count:]
    return {
        "prompt": run.view.started.text if step == 0 else None,
        "message": "\n\n".join(message.text for message in messages),
        "attachment_count": sum(len(message.media) for message in messages if isinstance(message, Sent)),
    }


def _truncate_entry(entry: Entry) -> None:
    if isinstance(entry, Message | Step | Mark):
        entry.text = entry.text[:PROSE_PREVIEW_CHARS]
    if isinstance(entry, Step):
        entry.reasoning = entry.reasoning[:PROSE_PREVIEW_CHARS]
        for call in entry.calls:
            call.arguments = call.arguments[:PREVIEW_CHARS]
            call.traceback = call.traceback[:PREVIEW_CHARS]
            if call.result:
                call.result = call.result[:PREVIEW_CHARS]


class RunCache:
    """Caches loaded runs by run id and revision."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._load_run = lru_cache(4)(lambda run_id, _revision: journal.run(run_id))

    def get_run(self, run_id: str) -> Run[str]:
        return self._load_run(run_id, self._journal.revision(run_id))
