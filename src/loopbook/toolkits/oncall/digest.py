"""The `post_digest` tool, which posts at most once in a run."""

import html
from collections.abc import Callable, Sequence
from typing import Any

from ..._internal.http_request import HttpResponse, NoResponseError, NotSentError
from ...core.messages import Message
from ...core.view import RunView
from ...errors import InDoubt, ToolError
from ...tools.context import ToolContext
from ...tools.definition import tool
from .client import TOOL_TIMEOUT_SECONDS, format_response, parse_body, request_endpoint
from .config import Endpoint, OncallConfig

MAX_DIGEST_CHARS = 4_000  # Slack splits longer messages

_DELIVERY_ERROR_PREFIX = "Not posted: the channel did not take it"


def create_post_tool(config: OncallConfig, webhook: Endpoint) -> Callable[..., Any]:
    def requires_approval(text: str, context: ToolContext) -> bool:
        _validate_post(config, text, context)  # so that nobody is asked to approve a post that would be rejected
        return config.requires_approval

    @tool(effect="write", approval=requires_approval, timeout=TOOL_TIMEOUT_SECONDS)
    async def post_digest(text: str, context: ToolContext = ToolContext()) -> str:  # noqa: B008 (frozen)
        """Post the finished digest to the team's channel, if the user asked for one."""
        _validate_post(config, text, context)
        payload = {"text": html.escape(text, quote=False)}  # so that the model cannot ping the channel or mask a link
        try:
            response = await request_endpoint("POST", webhook, json=payload)
        except NotSentError as error:
            raise _build_delivery_error(f"{error}.") from None
        except NoResponseError as error:
            raise InDoubt(f"The post was sent, but {error}. Look in the channel.") from None
        if _is_rejection(response):
            raise _build_delivery_error(format_response(response, config.redactor, 200))
        if response.status >= 300:  # a gateway can fail after the post has been delivered
            raise InDoubt(f"The post was sent, and the answer was HTTP {response.status}. Look in the channel.")
        return "Posted."

    return post_digest


def _build_delivery_error(reason: str) -> ToolError:
    return ToolError(f"{_DELIVERY_ERROR_PREFIX}: {reason}")


def is_delivery_error(result: Message) -> bool:
    """Whether `result` came from `_build_delivery_error`: the post was valid, and certainly was not delivered."""
    return result.is_error and result.text.startswith(_DELIVERY_ERROR_PREFIX)


def _is_rejection(response: HttpResponse) -> bool:
    if response.status == 200:  # Slack's Web API reports errors with this status
        body = parse_body(response)
        return isinstance(body, dict) and body.get("ok") is False
    return 400 <= response.status < 500


def _validate_post(config: OncallConfig, text: str, context: ToolContext) -> None:
    if context.run:
        if _has_earlier_post(context.run, context.key):
            raise ToolError("Not posted again: a run posts one digest. Give your final answer now.")
        if missing_tools := _list_missing_tools(config, context.run.messages):
            names = " and ".join(missing_tools)
            raise ToolError(f"Not posted: you wrote it before seeing the results of {names}. Get those, then post.")
    if not text.strip() or len(text) > MAX_DIGEST_CHARS:
        raise ToolError(f"Not posted: the text must have from 1 to {MAX_DIGEST_CHARS:,} characters, not {len(text):,}.")


def _has_earlier_post(run: RunView, call_key: str) -> bool:
    """Whether a post before the call `call_key` has not failed. This reads the run's state, so it survives restarts."""
    current = next(state for state in run.open_calls if run.derive_key(state.step, state.position) == call_key)
    for earlier in run.calls[: run.calls.index(current)]:
        has_failed = earlier.result is not None and earlier.result.is_error
        if earlier.call.tool == current.call.tool and not has_failed:
            return True
    return False


def _list_missing_tools(config: OncallConfig, messages: Sequence[Message]) -> list[str]:
    """Return the tools whose results the model has not received. Without them it invents a digest."""
    missing_tools = []
    if not any(message.tool == "check_service" and not message.is_error for message in messages):
        missing_tools.append("check_service")
    # An error counts here, because the digest can report that the incidents are unknown.
    if config.incidents and not any(message.tool == "list_incidents" for message in messages):
        missing_tools.append("list_incidents")
    return missing_tools
