"""The A2A operations. The journal is the task store, so a task survives a restart and any process can serve it."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from ..conversations import Conversation, UserMessage
from ..endpoints import ClientRequest
from ..refusals import convert_error
from ..turns import Turn
from . import tasks

REQUEST_KEY = "loopbook.request"


class TaskHandler(RequestHandler):
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _convert_errors():
            conversation, message_id = await _accept_message(params.message, context)
            return await _wait_for_task(conversation, message_id, params.configuration.return_immediately)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _convert_errors():
            conversation, message_id = await _accept_message(params.message, context)
            async with aclosing(_stream_task(conversation, message_id)) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _convert_errors():
            conversation, turn = await _load_task(params.id, context)
            _check_not_terminal(turn)
            async with aclosing(_stream_task(conversation, turn.message_id)) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _convert_errors():
            conversation, turn = await _load_task(params.id, context)
            return tasks.build_task(conversation.id, turn)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _convert_errors():
            conversation, turn = await _load_task(params.id, context)
            if _is_terminal(turn):
                raise errors.TaskNotCancelableError
            await conversation.cancel()
            await conversation.load()
            return await _wait_for_task(conversation, turn.message_id, return_immediately=False)

    async def on_list_tasks(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("ListTasks is not supported.")

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("The agent has no extended card.")

    async def _refuse_push_notifications(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _refuse_push_notifications
    on_get_task_push_notification_config = _refuse_push_notifications
    on_list_task_push_notification_configs = _refuse_push_notifications
    on_delete_task_push_notification_config = _refuse_push_notifications


@contextmanager
def _convert_errors() -> Iterator[None]:
    """The SDK would send the text of any other exception to the client."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        refusal = convert_error(error)
        if refusal.status_code == 404:
            raise errors.TaskNotFoundError from None
        error_type = errors.InvalidParamsError if refusal.status_code < 500 else errors.InternalError
        raise error_type(str(refusal)) from None


async def _accept_message(message: a2a.Message, context: ServerCallContext) -> tuple[Conversation, str]:
    """Start or continue a task. Return its conversation and the id of its first message."""
    if message.task_id:
        conversation, turn = await _load_task(message.task_id, context)
        if message.context_id not in ("", conversation.id):
            raise errors.InvalidParamsError("`contextId` is not the context of `taskId`.")
        if await conversation.has_recorded_answer(message.message_id):
            await conversation.load()  # the answer may have been stored after `turn` was read
            return conversation, turn.message_id
        _check_not_terminal(turn)
        await conversation.apply_decisions(list(tasks.parse_decisions(message, turn)))
        return conversation, turn.message_id
    request: ClientRequest = context.state[REQUEST_KEY]
    # A new context takes the id of its first message, so that a retry of that message starts no second task.
    conversation = request.open_conversation(message.context_id or message.message_id)
    await conversation.send_message(UserMessage(message.message_id, list(tasks.parse_parts(message))))
    return conversation, message.message_id


async def _load_task(task_id: str, context: ServerCallContext) -> tuple[Conversation, Turn]:
    request: ClientRequest = context.state[REQUEST_KEY]
    context_id, message_id = tasks.parse_task_id(task_id)
    conversation = request.open_conversation(context_id)
    turn = await conversation.load_turn(message_id)
    if turn is None:
        raise errors.TaskNotFoundError
    return conversation, turn


def _is_terminal(turn: Turn) -> bool:
    return turn.outcome is not None and turn.outcome.status != "waiting"


def _check_not_terminal(turn: Turn) -> None:
    if _is_terminal(turn):
        raise errors.UnsupportedOperationError("The task has ended. To start another task, omit `taskId`.")


async def _wait_for_task(conversation: Conversation, message_id: str, return_immediately: bool) -> a2a.Task:
    async with aclosing(conversation.follow_turn(message_id)) as updates:
        turn = await anext(updates)
        while not (return_immediately or turn.outcome):
            turn = await anext(updates)
    return tasks.build_task(conversation.id, turn)


async def _stream_task(conversation: Conversation, message_id: str) -> AsyncGenerator[Event]:
    """The one artifact is the text of the latest step, so a retry or a later step replaces it."""
    task_id = tasks.format_task_id(conversation.id, message_id)
    sent_text: str | None = None
    async with aclosing(conversation.follow_turn(message_id)) as updates:
        async for turn in updates:
            text = tasks.get_answer_text(turn)
            if sent_text is None:
                yield tasks.build_task(conversation.id, turn)
            elif text != sent_text:
                is_append = bool(sent_text) and text.startswith(sent_text)
                artifact = tasks.build_artifact(turn, text.removeprefix(sent_text) if is_append else text)
                yield a2a.TaskArtifactUpdateEvent(
                    task_id=task_id, context_id=conversation.id, artifact=artifact, append=is_append
                )
            sent_text = text
    status = tasks.build_status(conversation.id, turn)
    yield a2a.TaskStatusUpdateEvent(task_id=task_id, context_id=conversation.id, status=status)
