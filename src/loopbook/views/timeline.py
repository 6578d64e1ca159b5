"""Builds the timeline of a run, which `loopbook show` and the web page display, in one pass over its events."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import Struct

from ..core import events as ev
from ..core.messages import Media, Usage
from ..core.programs import get_call_name
from ..core.tool_calls import ToolCallState
from ..core.view import RunView
from ..journal.run import Pending, Run
from .entries import Attachment, Call, Compaction, Decision, Entry, Mark, Message, Request, Step
from .omissions import OmissionTracker, list_omitted_media

_CONFIGURATION_LABELS = {
    "endpoints": "model",
    "system": "system prompt",
    "tools": "tools",
    "result_chars": "result size",
}


class Timeline(Struct):
    """The JSON format of `loopbook show --json`. Times are Unix timestamps."""

    id: str
    agent: str
    status: ev.Status
    reason: str
    parent: str | None
    forked_from: str | None
    started: float
    updated: float
    seconds: float  # active time, which excludes waits for decisions
    steps: int
    usage: Usage  # includes sub-agents
    cost: float | None  # includes sub-agents; None if unknown
    cache_hit_rate: float | None
    answer: str | None
    pending: list[Pending]
    configuration_seq: int | None  # of the first `configured` event
    is_program: bool  # a workflow or a script
    entries: list[Entry]


def build_timeline(run: Run[Any]) -> Timeline:
    view = run.view
    usage = run.usage
    entries = build_entries(view)
    if run.status == "running":
        _mark_request_in_flight(view, entries)
    return Timeline(
        id=run.id,
        agent=run.agent,
        status=run.status,
        reason=run.reason,
        parent=view.started.parent,
        forked_from=view.forked.source if view.forked else None,
        started=run.started_at,
        updated=view.events[-1].at,
        seconds=view.seconds,
        steps=view.steps,
        usage=usage,
        cost=run.cost,
        cache_hit_rate=_compute_cache_hit_rate(usage),
        answer=view.answer if run.status == "done" else None,
        pending=run.pending,
        configuration_seq=next((event.seq for event in view.events if isinstance(event, ev.Configured)), None),
        is_program=not view.request_seqs and any(map(_is_program_event, view.events)),
        entries=entries,
    )


def _mark_request_in_flight(view: RunView, entries: list[Entry]) -> None:
    """Inbox events, such as a steering message, can follow a request that still waits for its reply."""
    latest_event = next(event for event in reversed(view.events) if not isinstance(event, ev.InboxEvent))
    if isinstance(latest_event, ev.Requested):
        step = next(entry for entry in reversed(entries) if isinstance(entry, Step))
        step.requests[-1].is_in_flight = True


def _is_program_event(event: ev.Event) -> bool:
    if isinstance(event, ev.Ended):
        return event.reason_code == "program_error"
    return isinstance(event, ev.CallOpened | ev.Returned)


def list_event_media(event: ev.Event) -> list[Media]:
    """Return the attachments of `event`, in the order of `Attachment.index`."""
    history = event.history if isinstance(event, ev.Started) else ()
    return [*(item for message in history for item in message.media), *getattr(event, "media", ())]


def build_entries(view: RunView) -> list[Entry]:
    return _EntryBuilder(view).build()


class _EntryBuilder:
    def __init__(self, view: RunView) -> None:
        self._view = view
        self._entries: list[Entry] = []
        self._answered_steps: dict[int, Step] = {}
        self._calls = {(call.step, call.position): _build_call(view, call) for call in view.calls}
        self._decisions: dict[str, Decision] = {}
        self._request_count = 0
        self._requested_step: Step | None = None
        self._is_inherited = view.forked is not None
        self._configuration: ev.Configured | None = None
        self._omission_tracker = OmissionTracker(view)

    def build(self) -> list[Entry]:
        for event in self._view.events:
            self._apply_event(event)
        for (step, position), call in self._calls.items():
            call.omissions = self._omission_tracker.omissions.get(self._view.get_call(step, position).handle, [])
            self._answered_steps[step].calls.append(call)
            self._link_forwarded_message(step, position)
        self._mark_omitted_attachments()
        return self._entries

    def _link_forwarded_message(self, step: int, position: int) -> None:
        """After a handoff, each message is forwarded by a call that is appended to the step of the handoff."""
        call = self._calls[step, position]
        if call.message_index is None and self._view.get_call(step, position).follow_up:
            indexes = reversed(range(len(self._entries)))
            call.message_index = next(index for index in indexes if isinstance(self._entries[index], Message))

    def _mark_omitted_attachments(self) -> None:
        """Media are compared by identity, because an equal file in another message may have been accepted."""
        omitted_ids = set(map(id, list_omitted_media(self._view)))
        messages = [entry for entry in self._entries if isinstance(entry, Message)]
        for attachments in [message.media for message in messages] + [call.media for call in self._calls.values()]:
            for attachment in attachments:
                media = list_event_media(self._view.events[attachment.seq])[attachment.index]
                attachment.is_omitted = id(media) in omitted_ids

    def _apply_event(self, event: ev.Event) -> None:
        match event:
            case ev.Requested():
                self._add_request(event)
            case ev.Replied() | ev.RequestFailed():
                self._finish_request(event)
            case ev.CallStarted() | ev.CallFinished() | ev.Asked():
                self._update_call(event)
            case ev.CallOpened():
                self._open_program_call(event)
            case ev.Emitted():
                self._add_entry(Mark, event, "emitted", f"{event.name} by {event.by}: {event.payload}")
            case ev.Returned():
                self._add_entry(Mark, event, "returned", event.text)
            case ev.Decided():
                self._record_decision(event)
            case ev.Completed():
                self._record_completion(event)
            case ev.Started():
                self._add_initial_messages(event)
            case ev.Sent():
                self._add_entry(Message, event, "sent", "", event.text, _build_attachments(event.media, event.seq))
            case ev.Steered():
                self._add_entry(Message, event, "steered", event.by, event.text)
            case ev.Nudged():
                self._add_entry(Message, event, "nudged", "", event.text)
            case ev.Compacted():
                self._add_entry(Compaction, event, event.method, event.tokens_before, event.tokens_after)
                self._omission_tracker.apply_compaction(event)
            case ev.Configured():
                self._add_configuration_change(event)
                self._omission_tracker.apply_configuration(event)
            case ev.Forked():
                self._is_inherited = event is not self._view.forked
                self._add_entry(Mark, event, "forked", _describe_fork(event))
            case ev.Resumed() if event is not self._view.events[1]:  # at seq 1, it is the start of a submitted run
                self._add_entry(Mark, event, "resumed")
            case ev.Cancelled():
                self._add_entry(Mark, event, "cancel", f"by {event.by}")
            case ev.Ended():
                self._add_entry(Mark, event, event.status, event.reason)

    def _add_entry(self, entry_type: type[Message | Compaction | Mark], event: ev.Event, *fields: Any) -> None:
        self._entries.append(entry_type(len(self._answered_steps), event.at, self._is_inherited, *fields))

    def _open_program_call(self, event: ev.CallOpened) -> None:
        """One step holds all calls of a program."""
        if not self._answered_steps:
            step = Step(event.step, event.at, self._is_inherited, False, is_program=True)
            self._answered_steps[event.step] = step
            self._entries.append(step)
        self._calls[event.step, event.position].opened = event.at

    def _add_initial_messages(self, event: ev.Started) -> None:
        attachments = iter(_build_attachments(list_event_media(event), event.seq))
        for message in event.history:
            lines = [message.text, *(f"{call.tool} {call.arguments}" for call in message.calls)]
            text = "\n".join(lines).strip()
            self._add_entry(
                Message, event, "history", message.role, text, list(islice(attachments, len(message.media)))
            )
        if event.text or event.media:
            self._add_entry(Message, event, "prompt", "", event.text, list(attachments))
            if self._view.forked and self._view.forked.has_new_prompt:
                self._entries[-1].inherited = False

    def _add_configuration_change(self, event: ev.Configured) -> None:
        previous = self._configuration
        self._configuration = event
        if previous is None:
            return
        changes = [
            label for name, label in _CONFIGURATION_LABELS.items() if getattr(previous, name) != getattr(event, name)
        ]
        if changes:
            self._add_entry(Mark, event, "configured", f"changed: {', '.join(changes)}", event.seq)

    def _add_request(self, event: ev.Requested) -> None:
        """A retry joins the step of the request before it. Any other request starts a step."""
        last_entry = self._entries[-1] if self._entries else None
        if isinstance(last_entry, Step) and last_entry.stop is None and last_entry.summary == event.summary:
            step = last_entry
        else:
            step_count = len(self._answered_steps)
            step = Step(step_count if event.summary else step_count + 1, event.at, self._is_inherited, event.summary)
            self._entries.append(step)
        self._request_count += 1
        step.requests.append(Request(self._request_count, event.model, event.at))
        self._requested_step = step
        if not event.summary:
            self._omission_tracker.apply_request(event, step.step)

    def _finish_request(self, event: ev.Replied | ev.RequestFailed) -> None:
        step = self._requested_step
        assert step is not None
        request = step.requests[-1]
        request.ended = event.at
        step.usage += event.usage
        step.cost = None if step.cost is None or event.cost is None else step.cost + event.cost
        if isinstance(event, ev.RequestFailed):
            request.error = event.error
            request.retry_in = event.retry_in
            return
        step.text = event.text
        step.reasoning = event.reasoning
        step.searches = event.searches
        step.citations = event.citations
        step.stop = event.stop
        step.detail = event.detail
        step.cache_hit_rate = _compute_cache_hit_rate(event.usage)
        if not step.summary:
            self._answered_steps[step.step] = step

    def _update_call(self, event: ev.CallStarted | ev.CallFinished | ev.Asked) -> None:
        call = self._calls[event.step, event.position]
        self._link_forwarded_message(event.step, event.position)
        match event:
            case ev.CallStarted():
                call.started = event.at
                call.tries += 1
            case ev.CallFinished():
                call.traceback = event.traceback
            case ev.Asked():
                decision = Decision(event.id, event.about, event.detail, event.at)
                self._decisions[event.id] = decision
                call.decisions.append(decision)

    def _record_decision(self, event: ev.Decided) -> None:
        if decision := self._decisions.get(event.id):
            decision.verdict = event.verdict
            decision.by = event.by
            decision.at = event.at
            decision.text = event.text
            decision.arguments = event.arguments

    def _record_completion(self, event: ev.Completed) -> None:
        for decision in self._calls[event.step, event.position].decisions:
            if decision.verdict is None:
                decision.verdict = "error" if event.is_error else "result"
                decision.by = event.by
                decision.at = event.at


def _describe_fork(event: ev.Forked) -> str:
    if event.has_new_prompt:
        return f"from {event.source} with another prompt"
    return f"from {event.source} after {f'step {event.step}' if event.step else 'the prompt'}"


def _build_call(view: RunView, state: ToolCallState) -> Call:
    """The result comes from `state`, because a denial or a cancellation sets one without a `CallFinished` event."""
    call = Call(
        position=state.position,
        tool=state.call.tool,
        arguments=state.arguments,
        result=None,
        is_error=False,
        media=[],
        effect=state.effect,
        child=state.child_run_id,
        name=get_call_name(view, state),
    )
    if state.result:
        call.result = state.result.text
        call.is_error = state.result.is_error
        call.result_length = len(state.result.text)
        call.media = _build_attachments(state.result.media, state.result_seq)
        call.ended = view.events[state.result_seq].at
    return call


def _build_attachments(media: Iterable[Media], seq: int) -> list[Attachment]:
    return [Attachment(item.name, item.type, len(item.data), item.url, seq, index) for index, item in enumerate(media)]


def _compute_cache_hit_rate(usage: Usage) -> float | None:
    return usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else None
