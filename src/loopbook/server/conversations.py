"""The operations of a principal on its conversations. Every protocol uses them, so the access rules exist once."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, Literal

import msgspec

from .._internal.threads import run_in_thread
from ..agent import Agent
from ..core.events import Decided, Ended, InboxEvent
from ..core.messages import Media
from ..errors import AlreadyDecided, NotFound, UsageError
from ..journal import Journal
from ..journal.lookup import RunLookup
from ..journal.queue import RunQueue
from ..journal.run import Pending, Run
from ..runtime.request import RunRequest
from ..runtime.service import RunService
from .frontend_tools import list_frontend_tools
from .principal import CONVERSATION_KEY, FIRST_MESSAGE_KEY, PRINCIPAL_KEY, Principal
from .projection import Projection, build_outcome
from .projection_cache import ProjectionCache
from .refusals import Refusal
from .turns import InputRequest, Outcome, RequestKind, Turn

MAX_ID_CHARS = 200


@dataclass(frozen=True)
class UserMessage:
    id: str
    parts: Sequence[str | Media]


@dataclass(frozen=True)
class Decision:
    """A client's response to an `InputRequest`.

    Attributes:
        id: The id of the request, or of its call.
        verdict: "approve" and "deny" decide an approval. "result" and "error" answer a question or a frontend call.
        value: The reason, the result or the error message.
        message_id: The client's message, if that does not name the request, so that a retry could answer the next one.
    """

    id: str
    verdict: Literal["approve", "deny", "result", "error"]
    value: Any = ""
    message_id: str = ""


@dataclass
class ConversationService:
    """The state that all conversations with one agent share."""

    agent: Agent[Any]
    max_runs_per_principal: int
    if_busy: Literal["interrupt", "reject"]
    frontend_tools: set[tuple[str, str]] = field(init=False)
    projections: ProjectionCache = field(init=False)
    _admissions: list[tuple[str, str]] = field(default_factory=list)  # principal id and run id, until they are stored

    def __post_init__(self) -> None:
        self.frontend_tools = list_frontend_tools(self.agent.config)
        self.projections = ProjectionCache(self.agent.config)

    def open_conversation(self, principal: Principal, conversation_id: str) -> Conversation:
        return Conversation(self, principal, _validate_id(conversation_id, "conversation"))

    @asynccontextmanager
    async def admit_run(self, principal_id: str, run_id: str) -> AsyncIterator[bool]:
        """Refuse a run beyond `max_runs_per_principal`. Yield whether the run exists; the block must activate it."""
        journal = self.agent.journal
        run_ids = {other_run_id for other_id, other_run_id in self._admissions if other_id == principal_id}

        def read_journal() -> bool:
            run_ids.update(RunQueue(journal).list_active_run_ids(PRINCIPAL_KEY, principal_id))
            return _has_run(journal, run_id)

        self._admissions.append((principal_id, run_id))
        try:
            exists = await run_in_thread(read_journal)
            if run_id not in run_ids and len(run_ids) >= self.max_runs_per_principal:
                raise Refusal(429, f"A principal may have at most {self.max_runs_per_principal} active runs.")
            yield exists
        finally:
            self._admissions.remove((principal_id, run_id))


class Conversation:
    """One request's access to a conversation. The run id derives from the principal, so no other can address it."""

    def __init__(self, service: ConversationService, principal: Principal, conversation_id: str) -> None:
        self.id = conversation_id
        self._service = service
        self._principal = principal
        self._agent = service.agent
        self._journal = service.agent.journal
        self._run_id = sha256(msgspec.json.encode([self._agent.name, principal.id, conversation_id])).hexdigest()[:32]
        self._projection = Projection(self._run_id, self._agent.config)

    @property
    def turns(self) -> list[Turn]:
        return self._projection.turns

    async def load(self) -> None:
        """Read `turns` from the journal. Raises `NotFound` if the principal has no such conversation."""

        def read_journal() -> None:
            run = self._journal.run(self._run_id)
            if RunQueue(self._journal).is_due(run.key):
                self._project_active_run(run)
            else:  # a worker may have served the run between the two reads
                self._project_run(self._journal.run(self._run_id))

        await run_in_thread(read_journal)

    async def load_turn(self, message_id: str) -> Turn | None:
        """Like `load`, but return the turn of `message_id`, or None if that or the conversation does not exist."""
        with suppress(NotFound):
            await self.load()
        return self._projection.find_turn(message_id)

    async def send_message(self, message: UserMessage) -> None:
        """Queue `message`, unless the conversation has accepted one with its id."""
        principal = self._principal
        _validate_id(message.id, "message")
        if all(isinstance(part, str) and not part.strip() for part in message.parts):
            raise Refusal(400, "The message is empty.")
        submit_message = partial(
            self._agent.asubmit_message,
            self._run_id,
            message.parts,
            idempotency_key=message.id,
            if_busy=self._service.if_busy,
            deps=principal.deps,
        )
        ownership = {PRINCIPAL_KEY: principal.id, CONVERSATION_KEY: self.id}
        initial_metadata = {**(principal.metadata or {}), **ownership, FIRST_MESSAGE_KEY: message.id}
        async with self._service.admit_run(principal.id, self._run_id) as exists:
            try:
                run = await submit_message(metadata=ownership if exists else initial_metadata)
            except UsageError:
                if exists and await self.load_turn(message.id):
                    raise Refusal(409, f"The message id {message.id!r:.60} was used for different content.") from None
                if exists or not await run_in_thread(lambda: _has_run(self._journal, self._run_id)):
                    raise
                run = await submit_message(metadata=ownership)  # a simultaneous message has created the run
        self._project_active_run(run)

    async def retry_turn(self) -> None:
        """Resume the latest turn, which has failed or was cancelled."""
        async with self._service.admit_run(self._principal.id, self._run_id):
            await run_in_thread(lambda: RunService(self._journal).submit(RunRequest.resume(self._run_id, None, False)))
        await self.load()

    async def cancel(self) -> None:
        await self._journal.acancel(self._run_id, by=self._principal.id)

    async def apply_decisions(self, decisions: Sequence[Decision]) -> None:
        """Record those of `decisions` that concern a waiting call. The others are history, which clients repeat."""
        requests = {}
        for call, request in self.turns[-1].waiting_calls:
            requests[call.id] = requests[request.id] = request
        matches = [(requests[decision.id], decision) for decision in decisions if decision.id in requests]
        if not matches:
            return
        for request, decision in matches:
            self._authorize_decision(request, decision)
        async with self._service.admit_run(self._principal.id, self._run_id):
            for request, decision in matches:
                with suppress(AlreadyDecided, NotFound):  # the stream shows the decision that came first
                    await self._record_decision(request, decision)
        await self.load()

    async def has_recorded_answer(self, message_id: str) -> bool:
        """Return whether a `Decision` with `message_id` is stored, in the run or in one of its sub-agents."""
        author = self._format_author(_validate_id(message_id, "message"))

        def read_journal() -> bool:
            events = (event for member in self._journal.run(self._run_id).walk_tree() for event in member.events)
            return any(isinstance(event, Decided) and event.by == author for event in events)

        return await run_in_thread(read_journal)

    async def follow_turn(self, message_id: str) -> AsyncGenerator[Turn]:
        """Yield the turn of `message_id` after each change. It has an outcome only the last time."""
        turn = self._projection.find_turn(message_id)
        while not (turn and turn.outcome):
            if turn:
                yield turn
            projection = self._projection
            async with aclosing(self._journal.asubscribe(self._run_id, after=projection.last_seq)) as items:
                async for item in items:
                    projection.apply(item)
                    turn = turn or projection.find_turn(message_id)
                    if turn is None:
                        continue
                    if isinstance(item, Ended) and item.status == "done" and not turn.outcome:
                        projection.end_turn(build_outcome(item))
                    yield turn
                    if turn.outcome:
                        return
            await self.load()
            turn = self._projection.find_turn(message_id)
            if turn is None and self.turns[-1].outcome:
                raise NotFound(f"Message {message_id!r} was not delivered to run {self._run_id}.")
        yield turn

    def _project_active_run(self, run: Run[Any]) -> None:
        events = run.events
        while isinstance(events[-1], InboxEvent):  # it may have no stored `seq` yet; the subscription will yield it
            events.pop()
        self._projection = self._service.projections.project_events(self._run_id, events)

    def _project_run(self, run: Run[Any]) -> None:
        self._project_active_run(run)
        if run.status in ("queued", "running"):
            return
        self._projection.apply_events(run.view.events[self._projection.last_seq + 1 :])
        code = run.reason_code or run.status
        match run.status:
            case "waiting":
                self._projection.pause_turn([(item, self._build_request(run, item)) for item in run.pending], code)
            case "interrupted":
                self._projection.end_turn(Outcome("failed", code))
            case status:
                self._projection.end_turn(Outcome(status, code))

    def _build_request(self, run: Run[Any], item: Pending) -> InputRequest:
        agent_name = next(member.agent for member in run.walk_tree() if member.id == item.run_id)
        kind: RequestKind = "external"
        detail = ""
        if item.kind == "approval":
            kind = "approval"
            detail = item.detail if self._principal.can_approve else ""
        elif item.kind == "question":
            kind = "question"
            detail = item.detail or str(item.args.get("question", ""))
        elif item.kind == "deferred" and (agent_name, item.tool) in self._service.frontend_tools:
            kind = "frontend"
        reveals_arguments = self._principal.can_approve if kind == "approval" else kind != "external"
        reveals_arguments = reveals_arguments and item.schema is None  # an MCP server's question is not in them
        return InputRequest(item.id, kind, detail, item.key, reveals_arguments)

    def _authorize_decision(self, request: InputRequest, decision: Decision) -> None:
        if request.kind == "external":
            raise Refusal(403, "A client cannot give the result of this call.")
        if request.kind == "approval" and not self._principal.can_approve:
            raise Refusal(403, "Only a principal with can_approve may decide an approval.")
        if (request.kind == "approval") != (decision.verdict in ("approve", "deny")):
            raise Refusal(
                400, f"The verdict {decision.verdict!r} does not apply to a request of kind {request.kind!r}."
            )
        if (request.kind, decision.verdict) == ("question", "result") and not str(decision.value).strip():
            raise Refusal(400, "The answer is empty.")

    def _format_author(self, message_id: str) -> str:
        return f"{self._principal.id} (message {message_id})" if message_id else self._principal.id

    async def _record_decision(self, request: InputRequest, decision: Decision) -> None:
        author = self._format_author(decision.message_id)
        text = decision.value if isinstance(decision.value, str) else msgspec.json.encode(decision.value).decode()
        match request.kind, decision.verdict:
            case "approval", "approve":
                await self._journal.aapprove(request.id, text, by=author)
            case ("approval", "deny") | ("question", "error"):
                await self._journal.adeny(request.id, text, by=author)
            case "question", "result":
                try:
                    await self._journal.aanswer(request.id, text, by=author)
                except NotFound:
                    raise
                except UsageError as error:  # it does not fit the form
                    raise Refusal(400, str(error)) from None
            case "frontend", "result":
                await self._journal.acomplete(request.key, text, by=author)
            case "frontend", "error":
                await self._journal.acomplete(request.key, error=text or "The client reported an error.", by=author)


def _has_run(journal: Journal, run_id: str) -> bool:
    return RunLookup(journal).list_ids_with_prefix(run_id, 1) == [run_id]


def _validate_id(value: str, subject: str) -> str:
    if not (value.isprintable() and 1 <= len(value) <= MAX_ID_CHARS):
        raise Refusal(400, f"A {subject} id must have 1 to {MAX_ID_CHARS} printable characters, not {value!r:.60}.")
    return value
