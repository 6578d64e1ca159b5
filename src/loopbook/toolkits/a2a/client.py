"""Sends one message with the A2A SDK, and waits until its task ends or needs input."""

import asyncio
from collections.abc import Iterable, Iterator

import httpx
import msgspec
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from yarl import URL

from ...core.messages import MEDIA_TYPES, Media
from ...errors import InDoubt, ToolError

POLL_INTERVAL_SECONDS = 0.25
HTTP_TIMEOUT_SECONDS = 60

_ACTIVE_STATES = (a2a.TASK_STATE_SUBMITTED, a2a.TASK_STATE_WORKING)
_REFUSAL_ERRORS = (
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.MethodNotFoundError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.ContentTypeNotSupportedError,
    errors.VersionNotSupportedError,
)


async def send_message(url: str, token: str | None, message_id: str, text: str, task_id: str) -> list[str | Media]:
    """Return the parts of the result. Raises `ToolError` only if the agent has certainly not accepted the message."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    message = a2a.Message(message_id=message_id, task_id=task_id, role=a2a.ROLE_USER, parts=[a2a.Part(text=text)])
    async with httpx.AsyncClient(headers=headers, timeout=HTTP_TIMEOUT_SECONDS) as http_client:
        client = await _connect_client(url, http_client)
        response = await _post_message(client, message)
        if response.HasField("message"):
            return list(_convert_parts(response.message.parts))
        task = response.task
        while task.status.state in _ACTIVE_STATES:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            try:
                task = await client.get_task(a2a.GetTaskRequest(id=task.id))
            except errors.A2AError as error:
                raise InDoubt(f"The remote task {task.id} has started, but its state is unknown: {error}") from error
    return list(_describe_task(task))


async def _connect_client(url: str, http_client: httpx.AsyncClient) -> Client:
    try:
        card = await A2ACardResolver(http_client, url).get_agent_card()
    except errors.A2AError as error:
        raise ToolError(f"Cannot read the card of the remote agent: {error}") from error
    origin = URL(url).origin()
    interfaces = [item for item in card.supported_interfaces if URL(item.url).absolute]
    interfaces = [item for item in interfaces if URL(item.url).origin() == origin]
    if not interfaces:
        raise ToolError(f"The card of the remote agent has no interface at the origin {origin}.")
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(interfaces)
    bindings = ["JSONRPC", "HTTP+JSON"]
    config = ClientConfig(streaming=False, polling=True, httpx_client=http_client, supported_protocol_bindings=bindings)
    try:
        return ClientFactory(config).create(card)
    except ValueError as error:
        raise ToolError(f"The remote agent supports none of the bindings {bindings}.") from error


async def _post_message(client: Client, message: a2a.Message) -> a2a.StreamResponse:
    try:
        [response] = [item async for item in client.send_message(a2a.SendMessageRequest(message=message))]
    except errors.A2AError as error:
        if _is_refusal(error):
            raise ToolError(f"The remote agent refused the message: {error}") from error
        raise InDoubt(f"The remote agent may have accepted the message {message.message_id}: {error}") from error
    return response


def _is_refusal(error: errors.A2AError) -> bool:
    cause = error.__cause__
    if isinstance(cause, httpx.HTTPStatusError):
        return cause.response.status_code in (401, 403, 404, 413, 429)
    return isinstance(error, _REFUSAL_ERRORS) or isinstance(cause, httpx.ConnectError)


def _describe_task(task: a2a.Task) -> Iterator[str | Media]:
    state = task.status.state
    if state == a2a.TASK_STATE_INPUT_REQUIRED:
        yield f"The task is unfinished and needs input. To answer a question, call again with task_id={task.id!r}."
    elif state != a2a.TASK_STATE_COMPLETED:
        yield f"The task was not completed ({a2a.TaskState.Name(state)}). It may have had effects."
    yield from _convert_parts(task.status.message.parts)
    for artifact in task.artifacts:
        yield from _convert_parts(artifact.parts)


def _convert_parts(parts: Iterable[a2a.Part]) -> Iterator[str | Media]:
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                yield part.text
            case "data":
                yield msgspec.json.encode(MessageToDict(part.data)).decode()
            case "url":
                yield f"[File {part.filename}: {part.url}]"
            case "raw" if part.raw and part.media_type in MEDIA_TYPES:
                yield Media(part.raw, part.media_type, part.filename)
            case "raw" if part.media_type.startswith("text/"):
                yield part.raw.decode(errors="replace")
            case _:
                yield f"[File {part.filename} of type {part.media_type}, which cannot be shown]"
