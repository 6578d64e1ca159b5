"""Span names and attributes. The GenAI conventions are not stable, so all of their names are literals here."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from ...core.events import Replied, Requested, RequestFailed
from ...core.messages import Message, parse_arguments
from ...core.programs import get_call_name
from ...core.tool_calls import ToolCallState
from ...core.view import RunView

type Attributes = dict[str, Any]

MAX_TEXT_CHARS = 20_000
MAX_TOOL_NAME_CHARS = 100  # a model can request a tool by any name
PROVIDER_NAMES = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "foundry": "azure.ai.inference",
    "moonshot": "moonshot_ai",
    "xai": "x_ai",
}
FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "content_filter", "unknown": "error"}


class SpanDescription(NamedTuple):
    name: str
    attributes: Attributes


def should_capture_content(content: bool | None) -> bool:
    """Return `content`, or if it is None, the setting of the standard environment variable."""
    if content is not None:
        return content
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower()
    return setting in ("true", "span_only", "span_and_event")


def describe_agent(view: RunView, conversation_id: str) -> SpanDescription:
    # Usage is omitted, because backends sum the spans of a trace and would count each token twice.
    agent = view.started.agent
    attributes = {"gen_ai.agent.name": agent, "gen_ai.conversation.id": conversation_id}
    return _describe_operation("invoke_agent", agent, attributes)


def describe_request(view: RunView, request: Requested) -> SpanDescription:
    host, _, model = request.model.partition(":")
    provider = host.removesuffix("-chat")
    endpoints = view.configured.endpoints if view.configured else ()
    url = next((endpoint.url for endpoint in endpoints if endpoint.model == request.model), "")
    attributes = {
        "gen_ai.provider.name": PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model or host,
        "gen_ai.request.stream": request.is_streamed or None,
        "server.address": urlsplit(url).hostname,
        "loopbook.request": len(view.request_seqs),
        "loopbook.summary": request.summary or None,
    }
    return _describe_operation("generate_content" if host == "gemini" else "chat", model or host, attributes)


def describe_call(view: RunView, call: ToolCallState) -> SpanDescription:
    tool_name = call.call.tool[:MAX_TOOL_NAME_CHARS]
    attributes = {
        "gen_ai.tool.name": tool_name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.call.id or None,
        "loopbook.call": call.handle,
        "loopbook.step_name": get_call_name(view, call),
    }
    return _describe_operation("execute_tool", tool_name, attributes)


def build_outcome_attributes(outcome: Replied | RequestFailed) -> Attributes:
    usage = outcome.usage
    reply = outcome if isinstance(outcome, Replied) else None
    return {
        "gen_ai.response.id": reply and (reply.response_id or None),
        "gen_ai.response.model": reply and (reply.response_model or None),
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,  # the former name, which Phoenix reads
        "gen_ai.response.finish_reasons": [_get_finish_reason(outcome)],
        "loopbook.cost": outcome.cost,
    }


def _describe_operation(operation: str, subject: str, attributes: Attributes) -> SpanDescription:
    return SpanDescription(f"{operation} {subject}", {"gen_ai.operation.name": operation} | attributes)


def _get_finish_reason(outcome: Replied | RequestFailed) -> str:
    if isinstance(outcome, RequestFailed):
        return "error"
    if outcome.calls and outcome.stop == "done":
        return "tool_call"
    return FINISH_REASONS.get(outcome.stop, outcome.stop)


# Content, which is sent only if capture is enabled


def build_input_content(messages: Iterable[Message]) -> Attributes:
    converted = [_convert_message(message) for message in messages]
    return {"gen_ai.input.messages": msgspec.json.encode(converted).decode()}


def build_output_content(reply: Replied) -> Attributes:
    converted = _convert_message(Message("assistant", reply.text, reasoning=reply.reasoning, calls=reply.calls))
    converted["finish_reason"] = _get_finish_reason(reply)
    return {"gen_ai.output.messages": msgspec.json.encode([converted]).decode()}


def build_arguments_content(call: ToolCallState) -> Attributes:
    return {"gen_ai.tool.call.arguments": truncate_text(call.arguments)}


def build_result_content(text: str) -> Attributes:
    return {"gen_ai.tool.call.result": truncate_text(text)}


def truncate_text(text: str) -> str:
    """Limit `text` to MAX_TEXT_CHARS, because a collector rejects an entire batch that is too large."""
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[:MAX_TEXT_CHARS]}[{len(text) - MAX_TEXT_CHARS:,} more in the journal]"


def _convert_message(message: Message) -> Attributes:
    if message.role == "tool":
        part = {"type": "tool_call_response", "id": message.call_id, "response": truncate_text(message.text)}
        return {"role": "tool", "parts": [part]}
    parts: list[Attributes] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": truncate_text(message.reasoning)})
    if message.text:
        parts.append({"type": "text", "content": truncate_text(message.text)})
    for call in message.calls:
        arguments_text = truncate_text(call.arguments)
        arguments = parse_arguments(arguments_text) or arguments_text
        parts.append({"type": "tool_call", "id": call.id, "name": call.tool, "arguments": arguments})
    return {"role": message.role, "parts": parts}
