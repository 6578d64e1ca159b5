"""Takes one request to its result, through the questions that the server asks a person on the way."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple
from uuid import uuid4

import mcp_types as types
import msgspec
from mcp import Client
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from msgspec import Struct

from ...core.events import Decided
from ...core.forms import describe_form
from ...errors import InDoubt, ToolError
from ...tools.context import ToolContext
from ...tools.questions import InputRequired
from .client import ReconnectingClient
from .failures import RequestRejected, build_reported_error
from .open_request import OpenRequest, ProgressCallback

MAX_ROUNDS = 40
POLL_INTERVAL_SECONDS = 0.25  # between the rounds of a server that asks nothing
MAX_SUSPENDED_REQUESTS = 1_000
# The Python SDK's key for a `Resolve` parameter is "module:function". The key of any other module cannot be told from
# one that a tool has chosen, such as "com.example:confirm", and such a tool may have had an effect before it asked.
RESOLVER_KEY_PREFIX = "__main__:"


class RoundParameters(NamedTuple):
    progress_callback: ProgressCallback
    input_responses: types.InputResponses | None
    request_state: str | None


type Sender = Callable[[Client, RoundParameters], Awaitable[Any]]


class Question(Struct):
    text: str
    schema: dict[str, Any]
    is_url: bool = False
    response: dict[str, Any] | None = None  # an `ElicitResult`


class Round(Struct):
    """The questions that a server needs answered before it continues. It is the journaled continuation of a call.

    Attributes:
        kind: "resend" if the request is sent again with the answers, "open" if it is still open, and "restart" if
            the server has rejected it until a person has visited some URLs.
        questions: The questions, by the server's keys.
        state: The server's `requestState`, or the key of the open request.
    """

    kind: Literal["resend", "open", "restart"]
    questions: dict[str, Question]
    state: str | None = None

    @property
    def precedes_tool_body(self) -> bool:
        """Whether only resolvers have run. The SDK runs them again in each round, so a restart repeats nothing more."""
        return bool(self.questions) and all(key.startswith(RESOLVER_KEY_PREFIX) for key in self.questions)

    def find_unanswered_question(self) -> Question | None:
        return next((question for question in self.questions.values() if question.response is None), None)


class _ContinuationLost(Exception):
    """The server can no longer take the answers for the request that asked."""

    def __init__(self, message: str, precedes_tool_body: bool = False) -> None:
        super().__init__(message)
        self.precedes_tool_body = precedes_tool_body


class Exchange:
    """One attempt of a call. It raises `InputRequired` at a question, and the next attempt continues from there."""

    def __init__(self, client: ReconnectingClient, send: Sender, is_read: bool, context: ToolContext[Any]) -> None:
        self._client = client
        self._send = send
        self._is_read = is_read
        self._context = context
        self._label = client.server.label
        self._reusable_answers = list(context.answers)

    async def fetch_result(self) -> Any:
        """A write is not restarted here if it may have had an effect before its question."""
        try:
            latest = self._context.answers[-1] if self._context.answers else None
            if latest and not latest.is_delivered:
                try:
                    return await self._continue_round(latest.question.continuation or "", latest.decision)
                except _ContinuationLost as error:
                    if latest.decision.verdict == "deny":
                        if self._can_restart(error):
                            raise ToolError(f"Not run: the user declined a question of {self._label}.") from None
                        raise build_reported_error(f"The user declined a question. {error}", is_read=False) from None
                    if not self._can_restart(error):
                        raise
                    self._reusable_answers = list(self._context.answers)
            return await self._complete_rounds(await self._send_request())
        except _ContinuationLost as error:
            message = f"{error} A retry starts the call again, and reuses the answers."
            raise (ToolError(str(error)) if self._can_restart(error) else InDoubt(message)) from None

    def _can_restart(self, error: _ContinuationLost) -> bool:
        return self._is_read or error.precedes_tool_body

    async def _continue_round(self, continuation: str, decision: Decided) -> Any:
        self._reusable_answers = []  # a server that repeats a question wants another answer
        current_round = msgspec.json.decode(continuation, type=Round)
        question = current_round.find_unanswered_question()
        assert question
        question.response = _build_response(question, decision)
        return await self._complete_rounds(current_round)

    async def _complete_rounds(self, outcome: Any) -> Any:
        for _ in range(MAX_ROUNDS):
            if not isinstance(outcome, Round):
                return outcome
            while question := outcome.find_unanswered_question():
                decision = self._take_earlier_decision(question)
                if decision is None:
                    raise InputRequired(question.text, question.schema, msgspec.json.encode(outcome).decode())
                question.response = _build_response(question, decision)
            outcome = await self._send_responses(outcome)
        raise _ContinuationLost(f"{self._label} did not finish the call within {MAX_ROUNDS} rounds.")

    def _take_earlier_decision(self, question: Question) -> Decided | None:
        for answer in self._reusable_answers:
            if (answer.question.detail, answer.question.answer_schema) == (question.text, question.schema):
                self._reusable_answers.remove(answer)
                return answer.decision
        return None

    async def _send_responses(self, current_round: Round) -> Any:
        responses: dict[str, Any] = {
            key: types.ElicitResult.model_validate(question.response)
            for key, question in current_round.questions.items()
        }
        if current_round.kind == "restart":
            if any(response.action != "accept" for response in responses.values()):
                raise ToolError(f"Not run: the user declined to open the URL that {self._label} requires.")
            return await self._send_request()
        if current_round.kind == "open":
            request = self._client.suspended_requests.pop(current_round.state or "", None)
            if request is None or request.task.cancelled():
                raise _ContinuationLost(f"The connection on which {self._label} asked its question has closed.")
            request.answer_question(*responses.values())
            return await self._await_request(request)
        if not responses:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        try:
            return await self._send_request(responses or None, current_round.state)
        except RequestRejected as error:
            message = f"The started call cannot continue. {str(error).rstrip('.')}."
            raise _ContinuationLost(message, current_round.precedes_tool_body and error.is_state_invalid) from None

    async def _send_request(self, responses: types.InputResponses | None = None, state: str | None = None) -> Any:
        def send(client: Client, progress_callback: ProgressCallback) -> Awaitable[Any]:
            return self._send(client, RoundParameters(progress_callback, responses, state))

        return await self._await_request(await self._client.start_request(send, self._is_read))

    async def _await_request(self, request: OpenRequest) -> Any:
        """Return the result of `request`, or the `Round` that it needs."""
        request.on_progress = lambda text: self._context.report_progress(self._client.redact_credentials(text))
        try:
            match outcome := await self._client.await_request(request, self._is_read):
                case types.InputRequiredResult():
                    requests = outcome.input_requests or {}
                    questions = {key: self._build_question(item.params) for key, item in requests.items()}
                    return Round("resend", questions, outcome.request_state)
                case types.ElicitRequestFormParams() | types.ElicitRequestURLParams():
                    return Round("open", {"": self._build_question(outcome)}, self._suspend_request(request))
                case MCPError():
                    return self._build_restart_round(outcome)
                case _:
                    return outcome
        except BaseException:
            request.cancel()
            raise

    def _build_restart_round(self, error: MCPError) -> Round:
        try:
            elicitations = UrlElicitationRequiredError.from_error(error.error).elicitations
        except ValueError, AttributeError, TypeError:
            elicitations = []
        if not elicitations:
            raise build_reported_error(f"{self._label} failed: {error}", self._is_read)
        return Round("restart", {str(index): self._build_question(item) for index, item in enumerate(elicitations)})

    def _suspend_request(self, request: OpenRequest) -> str:
        requests = self._client.suspended_requests
        if len(requests) >= MAX_SUSPENDED_REQUESTS:
            requests.pop(next(iter(requests))).cancel()
        key = uuid4().hex
        requests[key] = request
        return key

    def _build_question(self, params: object) -> Question:
        match params:
            case types.ElicitRequestFormParams():
                schema_text = self._client.redact_credentials(msgspec.json.encode(params.requested_schema).decode())
                schema = msgspec.json.decode(schema_text)
                question = Question(f"{params.message}\n\n{describe_form(schema)}", schema)
            case types.ElicitRequestURLParams() if re.fullmatch(r"(?i)https?://\S+", params.url):
                instructions = "Open this URL if you trust it. Answer yes when you are done there, or no to decline."
                question = Question(f"{params.message}\n\n{params.url}\n\n{instructions}", {}, is_url=True)
            case _:
                message = f"{self._label} asked for input that is neither a form nor a visit to an HTTP URL."
                raise build_reported_error(message, self._is_read)
        question.text = self._client.redact_credentials(f"{self._label} asks: {question.text}")
        return question


def _build_response(question: Question, decision: Decided) -> dict[str, Any]:
    if decision.verdict != "answer":
        return {"action": "decline"}
    if question.is_url:
        return {"action": "accept"}
    return {"action": "accept", "content": msgspec.json.decode(decision.text)}
