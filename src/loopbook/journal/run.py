"""`Run`, a snapshot of one run that is read from the journal on first use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..core.events import (
    Asked,
    Ended,
    Event,
    Nudged,
    PendingKind,
    ReasonCode,
    Replied,
    Requested,
    RequestFailed,
    Status,
)
from ..core.messages import Media, Message, Usage, parse_arguments
from ..core.state import RunState
from ..core.tool_calls import ToolCallState, build_waiting_status
from ..core.view import RunView
from ..errors import NotFound, RunUnfinished, ToolError, UsageError
from . import pending_index, repository, request_recipes
from .backends.base import Database, Sql
from .repository import RunRecord
from .state_cache import state_cache

ALL_DECIDED_REASON = "all is decided, and it has yet to be resumed"
_NEXT_ACTIONS = {
    "queued": "A worker or `resume` will start it.",
    "running": "Read it again when it has ended.",
    "waiting": "Decide what is in `run.pending`, then `resume` it.",
    "stopped": "`resume` it, with higher limits if it met one, or with wrap_up=True for a best-effort answer.",
    "failed": "Fix the cause, then `resume` it.",
    "cancelled": "`resume` it, or `send` it a message.",
    "interrupted": "`resume` it.",
}


@dataclass(frozen=True)
class ToolCall:
    """A tool call that the model requested.

    Attributes:
        tool: The tool's name.
        args: The arguments. Empty if the model's arguments were not a JSON object.
        result: The text returned to the model, or None while the call has no result.
        is_error: Whether `result` reports a failure.
        step: The step whose reply requested the call, from 1.
        position: The call's position in that reply, from 1.
        media: The images and files in the result.
    """

    tool: str
    args: dict[str, Any]
    result: str | None
    is_error: bool
    step: int
    position: int
    media: tuple[Media, ...] = ()


@dataclass(frozen=True)
class Pending:
    """An item that needs a decision or a result before the run can continue.

    Attributes:
        id: The id to pass to `Journal.approve`, `deny`, `answer` or `resolve`.
        kind: "approval", "question", "in_doubt" or "deferred".
        tool: The name of the tool whose call is waiting.
        args: The call's arguments.
        detail: The question, or the reason for the wait. It may be empty.
        run_id: The id of the run that made the call, which may be a sub-agent's.
        since: When the wait began, in seconds since the Unix epoch.
        messages: Messages sent to that run or an ancestor, which are queued until the call has a result.
        expires_at: When the wait ends without a decision, in seconds since the Unix epoch.
        key: The call's `context.key`, which `Journal.complete` takes.
        metadata: The metadata of the run.
        schema: For the question of an MCP server, the JSON Schema of its form.
    """

    id: str
    kind: PendingKind
    tool: str
    args: dict[str, Any]
    detail: str
    run_id: str
    since: float
    messages: tuple[str, ...] = ()
    expires_at: float | None = None
    key: str = ""
    metadata: dict[str, str] = field(default_factory=dict, hash=False)
    schema: dict[str, Any] | None = field(default=None, hash=False)


def load_state(sql: Sql, record: RunRecord) -> RunState:
    """Return the state of a run that the caller acts on, as it will be once its owner has read its inbox."""
    state = state_cache.load_state(sql, record)
    if state_cache.is_outdated(record, state):
        state_cache.store_state(record, state.clone())
    return repository.apply_inbox(sql, record.key, state)


def build_snapshots(sql: Sql, db: Database, records: list[RunRecord]) -> list[Run[str]]:
    """Return runs that, with their sub-agents, stay as they are in this transaction, though they load lazily."""
    root_keys = {record.root or record.key for record in records}
    records_by_parent: dict[int | None, list[RunRecord]] = {}
    for descendant in repository.select_runs_in(sql, db, "root", root_keys):
        records_by_parent.setdefault(descendant.parent, []).append(descendant)
    return [_build_snapshot(db, record, records_by_parent) for record in records]


def _build_snapshot(db: Database, record: RunRecord, records_by_parent: dict[int | None, list[RunRecord]]) -> Run[str]:
    run: Run[str] = Run(db, record)
    run.children = [_build_snapshot(db, child, records_by_parent) for child in records_by_parent.get(record.key, [])]
    for child in run.children:
        child._parent = run
    return run


class Run[Output]:
    """A snapshot of one run. `Agent` and `Journal` create it; `Journal.run` takes a newer snapshot.

    Attributes:
        id: The run's id.
        agent: The agent's name.
        status: "queued", "running", "waiting", "done", "stopped", "failed", "cancelled" or "interrupted".
        started_at: When the run started, in seconds since the Unix epoch.
        key: The run's primary key in the journal's tables.
    """

    def __init__(
        self,
        db: Database,
        record: RunRecord,
        state: RunState | None = None,
        parse: Callable[[str], Output] | None = None,
        output_type_name: str = "of its agent",
    ) -> None:
        self._db = db
        self._record = record
        self._parse = parse
        self._output_type_name = output_type_name
        self._is_held = record.is_held  # now, because its process may finish a write that is in flight in this snapshot
        self.key = record.key
        self.id = record.id
        self.agent = record.agent
        self.started_at = record.started
        ended = state.lifecycle.ended if state else None
        self.status: Status = ended.status if ended else record.status
        if state:
            self.state = state

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}>"

    @cached_property
    def state(self) -> RunState:
        """The fold of the run's events. It is not a stable interface: use `view`."""

        def read_state(sql: Sql) -> RunState:
            # Events and inboxes only grow, so their prefixes give the state as it was when the record was read.
            state = state_cache.load_state(sql, self._record, self._record.last_seq)
            repository.apply_inbox(sql, self.key, state, self._record.inbox_count)
            if not state.events:
                raise NotFound(f"Run {self.id} has been deleted from the journal {self._db.location}.")
            if self.status != "running":  # no process is waiting for a request's outcome
                state.ledger.charge_unanswered_request()
            return state

        return self._db.read(read_state)

    @cached_property
    def view(self) -> RunView:
        """The state of the run in full, as a watcher receives it."""
        return RunView(self.state)

    @property
    def events(self) -> list[Event]:
        """The run's events, in order."""
        return list(self.state.events)

    @property
    def prompt(self) -> str:
        """The text that started the run."""
        return self.state.started.text

    @property
    def metadata(self) -> dict[str, str]:
        """The labels that the run was started with, or inherited from its parent."""
        return dict(self.view.metadata)

    @property
    def steps(self) -> int:
        """The number of model replies, without summaries and sub-agents."""
        return self.state.ledger.step_count

    @property
    def reason(self) -> str:
        """Why the run has its status, in English. It may be empty."""
        lifecycle = self.state.lifecycle
        if self.status == "cancelled" and lifecycle.cancelled:
            return f"cancelled by {lifecycle.cancelled.by}"
        if self.status == "interrupted" and not lifecycle.ended:
            return "its process died"
        ended = self._get_current_ending()
        return ended.reason if ended else ""

    @property
    def reason_code(self) -> ReasonCode | None:
        """`reason` as a fixed identifier. None while the run is active or all is decided, or if none is stored."""
        ended = self._get_current_ending()
        if self.status == "cancelled":
            return "cancelled"
        if self.status == "interrupted" and not ended:
            return "process_died"
        return ended.reason_code if ended else None

    @property
    def output(self) -> Output:
        """The final answer, parsed as the agent's output type. A run loaded from `Journal` has it as text.

        Raises:
            RunUnfinished: The status is not "done".
            UsageError: The stored answer does not fit the agent's current output type.
        """
        answer: Any = self.state.conversation.answer
        if self.status != "done" or answer is None:
            status = f"{self.status} ({self.reason})" if self.reason else self.status
            raise RunUnfinished(f"Run {self.id} has no output: it is {status}. {_NEXT_ACTIONS[self.status]}", self.id)
        try:
            return self._parse(answer) if self._parse else answer
        except ToolError as error:
            raise UsageError(
                f"The stored answer of run {self.id} does not fit the output type {self._output_type_name}. "
                f"`Journal.run` gives it as text. {error}"
            ) from None

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, with nothing truncated or compacted. Messages that wait for open calls come last."""
        results = [call.result for call in self.state.calls.open if call.result]
        return self.state.conversation.messages + results + self._collect_queued_messages()

    @property
    def calls(self) -> list[ToolCall]:
        """The run's tool calls, in the order that the model requested them."""
        return [_build_tool_call(call) for call in self.state.calls.all]

    @property
    def pending(self) -> list[Pending]:
        """The items of this run and its sub-agents that wait for a decision, including a dead process's write."""
        own_items = {
            (asked.step, asked.position): asked for asked in pending_index.list_items(self.state, self._is_held)
        }
        items = []
        for call in self.state.calls.open:
            if asked := own_items.get(call.path):
                items.append(self.build_pending(call, asked))
            elif child := self._find_open_child(call):
                items += child.pending
        return items

    @property
    def has_write_in_doubt(self) -> bool:
        """Whether a write of this run or of a sub-agent awaits `resolve`. Unlike `pending`, it loads no ancestor."""
        for call in self.state.calls.open:
            if call.pending:
                is_in_doubt = call.pending.about == "in_doubt"
            else:
                child = self._find_open_child(call)
                is_in_doubt = child is not None and child.has_write_in_doubt
            if is_in_doubt:
                return True
        return False

    @cached_property
    def children(self) -> list[Run[str]]:
        """The runs of its direct sub-agents, oldest first."""
        if not self.state.calls.has_children:
            return []
        clause = "WHERE root = ? AND parent = ? ORDER BY key"
        parameters = (self._record.root or self.key, self.key)
        records = self._db.read(lambda sql: repository.select_runs(sql, self._db, clause, parameters))
        children: list[Run[str]] = [Run(self._db, record) for record in records]
        for child in children:
            child._parent = self
        return children

    @property
    def has_remote_children(self) -> bool:
        """Whether `usage`, `cost` and `pending` would wait for a server, which would block an event loop."""
        return self._db.is_shared and self.state.calls.has_children

    @property
    def usage(self) -> Usage:
        """The tokens used, sub-agents included. A request whose process died counts with its estimated input."""
        return sum((child.usage for child in self.children), self.state.ledger.usage)

    @property
    def cost(self) -> float | None:
        """US dollars, sub-agents included. None if the cost of any request is unknown."""
        costs = [self.state.ledger.cost, *(child.cost for child in self.children)]
        known_costs = [cost for cost in costs if cost is not None]
        return sum(known_costs, 0.0) if len(known_costs) == len(costs) else None

    def walk_tree(self) -> Iterator[Run[Any]]:
        """Iterate over this run and all its sub-agents' runs.

        Yields:
            This run, then its descendants, depth first.
        """
        yield self
        for child in self.children:
            yield from child.walk_tree()

    def load_descendants(self, done_states: dict[int, RunState] | None = None) -> None:
        """Load all sub-agents' runs now, so that no property reads them from the journal later.

        Args:
            done_states: A cache of the states of done runs, by key. It is read and updated.
        """
        done_states = {} if done_states is None else done_states
        for child in self.children:
            cached_state = done_states.get(child.key)
            if cached_state and len(cached_state.events) == child._record.last_seq + 1:
                child.state = cached_state
            if child.state.lifecycle.ended and child.status == "done":  # loads the events
                done_states[child.key] = child.state
            child.load_descendants(done_states)

    def request(self, n: int) -> bytes:
        """Rebuild the exact body of a request to the model.

        Args:
            n: The request's number, from 1. Retries and summaries count as requests.

        Returns:
            The bytes that were sent.

        Raises:
            NotFound: The run has no such request, or has been pruned.
            JournalError: The stored request does not match its recorded hash.
        """
        requested = self.state.events[self._get_request_seq(n)]
        assert isinstance(requested, Requested)
        seqs = self.state.requests.seqs
        return self._read_own_rows(lambda sql: request_recipes.load_request(sql, self.key, seqs, n, requested.sha256))

    def response(self, n: int) -> bytes:
        """Load the exact body of a response from the model.

        Args:
            n: The request's number, as for `request`.

        Returns:
            The bytes that were received; for a stream, all its events.

        Raises:
            NotFound: The run has no such request, the request has no response, or the run has been pruned.
        """
        seq = self._get_request_seq(n) + 1
        events = self.state.events
        if seq >= len(events) or not isinstance(events[seq], Replied | RequestFailed):
            raise NotFound(f"Request {n} of run {self.id} has no response: it was cut off or is still in flight.")
        return self._read_own_rows(lambda sql: request_recipes.load_response(sql, self.key, seq))

    def blob(self, digest: str) -> bytes:
        """Load a system prompt or a list of tool declarations.

        Args:
            digest: A digest from one of the run's `configured` events.

        Returns:
            The stored JSON.

        Raises:
            NotFound: The run has been pruned.
        """

        def read_blob(sql: Sql) -> bytes:
            [(data,)] = sql("SELECT data FROM blobs WHERE digest = ?", (digest,))
            return bytes(data)

        return self._read_own_rows(read_blob)

    @cached_property
    def _parent(self) -> Run[Any] | None:
        parent_id = self.state.started.parent
        if parent_id is None:
            return None
        record = self._db.read(lambda sql: repository.find_run(sql, self._db, parent_id))
        return Run(self._db, record) if record else None

    def _find_open_child(self, call: ToolCallState) -> Run[str] | None:
        if call.child_run_id is None or call.result is not None:
            return None
        return next((child for child in self.children if child.id == call.child_run_id), None)

    def _get_current_ending(self) -> Ended | None:
        """The stored ending of a waiting run can name an item that has been decided since."""
        ended = self.state.lifecycle.ended
        if ended is None or self.status != "waiting":
            return ended
        waiting_runs = list(self._walk_open_tree())
        if all(isinstance(run.state.events[-1], Ended) for run in waiting_runs):
            return ended
        items = (call.pending for run in waiting_runs for call in run.state.calls.open if call.pending)
        return next(map(build_waiting_status, items), Ended("waiting", ALL_DECIDED_REASON, at=ended.at))

    def _walk_open_tree(self) -> Iterator[Run[Any]]:
        """Yield this run, and the descendants whose calls have no result yet."""
        yield self
        for call in self.state.calls.open:
            if child := self._find_open_child(call):
                yield from child._walk_open_tree()

    def list_own_items(self) -> list[Pending]:
        """Internal: the pending items without those of sub-agents, and with the writes that were interrupted."""
        items = pending_index.list_items(self.state, self._is_held)
        return [self.build_pending(self.state.calls.get((asked.step, asked.position)), asked) for asked in items]

    def list_decidable_items(self) -> list[Pending]:
        """Internal: `pending`, and the interrupted writes about which no process has asked yet."""
        return [item for run in self._walk_open_tree() for item in run.list_own_items()]

    def build_pending(self, call: ToolCallState, asked: Asked | None = None) -> Pending:
        """Internal: the pending item of an open call of this run. `asked` defaults to `call.pending`."""
        asked = asked or call.pending
        assert asked
        arguments = parse_arguments(call.arguments) or {}
        queued_messages = sorted(self._walk_queued_messages(), key=lambda entry: entry[0])
        texts = tuple(message.text for _, message in queued_messages)
        return Pending(
            asked.id,
            asked.about,
            asked.tool,
            arguments,
            asked.detail,
            self.id,
            asked.at,
            texts,
            asked.expires_at,
            self.state.derive_key(call.step, call.position),
            self.metadata,
            asked.answer_schema,
        )

    def _collect_queued_messages(self) -> list[Message]:
        """Includes those of a handoff's sub-agent, which is where `steer` delivers them."""
        messages = [message for _, message in _list_queued_messages(self.state)]
        for call in self.state.calls.open:
            child = self._find_open_child(call)
            if child and child.state.started.handoff:
                messages += child._collect_queued_messages()
        return messages

    def _walk_queued_messages(self) -> Iterator[tuple[float, Message]]:
        """Yield the queued messages of this run and its ancestors."""
        yield from _list_queued_messages(self.state)
        if self._parent:
            yield from self._parent._walk_queued_messages()

    def _read_own_rows(self, work: Callable[[Sql], bytes]) -> bytes:
        """Call `work` in a read transaction, unless the run was pruned. A new run may have reused its id."""

        def read(sql: Sql) -> bytes:
            if repository.require_run(sql, self._db, self.id).key != self.key:
                raise NotFound(f"Run {self.id} has been pruned.")
            return work(sql)

        return self._db.read(read)

    def _get_request_seq(self, number: int) -> int:
        seqs = self.state.requests.seqs
        if not 1 <= number <= len(seqs):
            existing = f"requests 1 to {len(seqs)}" if seqs else "no request"
            raise NotFound(f"Run {self.id} has no request {number}: it has made {existing}.")
        return seqs[number - 1]


def _list_queued_messages(state: RunState) -> list[tuple[float, Message]]:
    """Return the user messages that wait for open calls, each with the time at which it was sent."""
    messages = []
    for message, seq, _ in state.conversation.queued_messages:
        event = state.events[seq]
        if not isinstance(event, Nudged):
            messages.append((event.at, message))
    return messages


def _build_tool_call(call: ToolCallState) -> ToolCall:
    arguments = parse_arguments(call.arguments) or {}
    result = call.result
    if result is None:
        return ToolCall(call.call.tool, arguments, None, False, call.step, call.position)
    return ToolCall(call.call.tool, arguments, result.text, result.is_error, call.step, call.position, result.media)
