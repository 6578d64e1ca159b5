"""The Anthropic Messages protocol, as served by Anthropic, Bedrock and Vertex."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from ...core.events import ReasoningDelta, Replied, StopReason
from ...core.messages import NULL, Call, Media, Message, Usage, parse_arguments
from ...core.prefix import PromptPrefix
from ..classification import classify_embedded_error
from ..failures import Failure, create_truncation_failure
from .base import (
    STREAM_END_MARKER,
    TOOL_SEARCH_FEATURE,
    Decoder,
    DecoderContext,
    Json,
    RequestOptions,
    WireProtocol,
    add_response_identity,
    describe_unsupported_item,
    encode,
    is_placeholder_fragment,
)
from .fields import (
    PDF_MEDIA_TYPE,
    classify_stop_reason,
    encode_base64,
    normalize_stop_reason,
    omit_keys,
    read_token_count,
    sanitize_arguments,
    sanitize_call_id,
    sanitize_tool_name,
    serialize_arguments,
    strip_control_tokens,
)
from .native_blocks import pack_blocks, restore_text, strip_text, unpack_blocks
from .reasoning import build_claude_output_config, build_claude_thinking
from .schemas import adapt_tools, restore_calls
from .search_results import add_anthropic_searches, count_anthropic_searches
from .strict import iter_anthropic_schemas
from .think_tags import split_think_tags

if TYPE_CHECKING:
    from ...core.tool_catalog import ToolCatalog

API_VERSION = "2026-10-21"
SAMPLING_API_VERSION = "2023-06-01"  # `API_VERSION` rejects `temperature`
VERTEX_SAMPLING_API_VERSION = "vertex-2023-10-16"
CONFIG_KEY = "output_config"
WEB_SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}
CACHE_LOOKBACK_BLOCKS = 20
FALLBACK_MAX_TOKENS = 8_192  # after the server has refused the default
# The first match applies. Later Claude models accept at least 64,000.
MAX_TOKENS_BY_PATTERN = {
    re.compile(r"claude-3-(haiku|sonnet|opus)"): 4_096,
    re.compile(r"claude-3[-.]5"): 8_192,
    re.compile(r"claude-opus-4(?![-.][5-9])"): 32_000,
    re.compile(r"claude-"): 64_000,
}
FORCED_TOOL_CHOICE_PATTERN = re.compile(r"claude-(3|[a-z]+-4)")  # most later models reject a forced `tool_choice`
TOOL_SEARCH_HOSTS = ("anthropic", "vertex", "foundry")
TOOL_SEARCH_MODEL_PATTERN = re.compile(r"claude-[a-z]+-(4[-.][5-9]|[5-9])(?!\d)")  # from version 4.5
CACHE_CONTROL = {"type": "ephemeral"}
CALL_ID_PATTERN = re.compile(r"[a-zA-Z0-9_-]+")
SIGNED_BLOCK_TYPES = ("thinking", "redacted_thinking")
PAUSE_REASONS = ("pause_turn", "compaction")


class Anthropic(WireProtocol):
    name = "anthropic"
    web_search_hosts = ("anthropic", "vertex", "foundry")

    def build_url(self) -> str:
        return f"{self.options.base_url.removesuffix('/v1')}/v1/messages"

    def build_headers(self, key: str | None) -> dict[str, str]:
        version = API_VERSION if self.options.temperature is None else SAMPLING_API_VERSION
        return super().build_headers(key) | {"anthropic-version": version}

    def list_optional_features(self) -> dict[str, tuple[str, ...]]:
        features: dict[str, tuple[str, ...]] = {}
        if self.options.strict:
            features["strict"] = ("strict", "grammar", "structured_outputs")
        if "cache_control" not in self.options.extra:
            features["cache_control"] = ("cache_control",)
        if not (self.options.max_tokens or "max_tokens" in self.options.extra):
            features["default_max_tokens"] = ("max_tokens",)
        return self.exclude_dropped_features(features)

    def list_search_features(self) -> dict[str, tuple[str, ...]]:
        if self.options.host in TOOL_SEARCH_HOSTS and TOOL_SEARCH_MODEL_PATTERN.search(self.options.name):
            return self.exclude_dropped_features({TOOL_SEARCH_FEATURE: ("defer_loading", "tool_reference")})
        return {}

    def _build_cache_breakpoint(self) -> Json:
        default = CACHE_CONTROL if self.is_feature_enabled("cache_control") else None
        cache_control = self.options.extra.get("cache_control", default)
        return {"cache_control": cache_control} if cache_control else {}

    def _build_model_fields(self) -> Json:
        return {"model": self.options.name}

    def encode_head(self, prefix: PromptPrefix) -> bytes:
        # The top-level cache breakpoint follows the end of the conversation, so no stored byte has to change.
        # The breakpoint after the tools and the system prompt lets other runs share them.
        cache_breakpoint = self._build_cache_breakpoint()
        fields: Json = self._build_model_fields() | {"stream": self.options.stream} | cache_breakpoint
        if self.options.temperature is not None:
            fields["temperature"] = self.options.temperature
        if prefix.tools or prefix.has_web_search:
            fields["tools"] = self._build_tools(prefix)
        if prefix.system.strip():
            fields["system"] = [{"type": "text", "text": prefix.system} | cache_breakpoint]
        elif prefix.tools:
            fields["tools"][-1] |= cache_breakpoint
        if prefix.catalog and self.list_search_features():  # after the breakpoint, which a deferred tool must not have
            fields["tools"] += self._build_deferred_tools(prefix.catalog)
        return self.open_body(fields, "messages", tail_key=CONFIG_KEY)

    def _build_tools(self, prefix: PromptPrefix) -> list[Json]:
        tools: list[Json] = [WEB_SEARCH_TOOL] if prefix.has_web_search else []
        declarations = adapt_tools(self.list_declared_tools(prefix), self.name, self.options.name)
        strict_schemas = iter_anthropic_schemas(declarations, self.options.strict and self.is_feature_enabled("strict"))
        for tool, strict_schema in zip(declarations, strict_schemas, strict=True):
            item: Json = {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            if strict_schema:
                item |= {"input_schema": strict_schema, "strict": True}
            tools.append(item)
        return tools

    def _build_deferred_tools(self, catalog: ToolCatalog) -> list[Json]:
        """They are not strict, because the limits on strict tools apply to the whole request."""
        return [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema, "defer_loading": True}
            for tool in adapt_tools(catalog.deferred_tools.values(), self.name, self.options.name)
        ]

    def encode_search_turn(
        self, messages: Sequence[Message], previous: Message | None, is_stale: bool, catalog: ToolCatalog
    ) -> bytes:
        if not self.list_search_features():
            return super().encode_search_turn(messages, previous, is_stale, catalog)
        if messages[0].role != "tool":
            return self.encode_turn(messages, previous, is_stale)
        blocks = [_build_tool_result(message) for message in messages]
        for block, message in zip(blocks, messages, strict=True):
            if tools := catalog.list_loaded_tools(message):  # references must not be mixed with text
                block["content"] = [{"type": "tool_reference", "tool_name": tool.name} for tool in tools]
        return encode({"role": "user", "content": blocks})

    def encode_turn(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        first = messages[0]
        role = "user"
        if first.role == "assistant":
            role = "assistant"
            blocks = self._build_assistant_blocks(first, is_stale)
        elif first.role == "user":
            blocks = _build_content(first.text, first.media)
        else:
            blocks = [_build_tool_result(message) for message in messages]
        if not blocks:
            return b""
        turn = encode({"role": role, "content": blocks})
        if previous is None and role == "assistant":
            return self.prepend_initial_message(turn)
        return turn

    def find_cache_anchor(self, messages: Sequence[Message]) -> int | None:
        """Bedrock counts each call and result as a block, so the last breakpoint may not reach the previous one."""
        if self.options.host != "bedrock" or not self._build_cache_breakpoint():
            return None
        index = next((index for index in range(len(messages) - 1, 0, -1) if messages[index].role == "assistant"), None)
        if index is None:
            return None
        # Each message has one block, except that the reply has its calls, its text and its thinking.
        block_count = len(messages) - index + len(messages[index].calls) + 1
        return index if block_count >= CACHE_LOOKBACK_BLOCKS and messages[index].calls else None

    def add_cache_mark(self, turn: bytes) -> bytes:
        message = msgspec.json.decode(turn)
        first_call = next(block for block in message["content"] if block["type"] == "tool_use")
        first_call |= self._build_cache_breakpoint()
        return encode(message)

    def _build_assistant_blocks(self, message: Message, is_stale: bool) -> list[Json]:
        if self.accepts_native_blocks(message):
            skeleton = unpack_blocks(message.native)
        else:
            skeleton = _build_default_skeleton(message.text, message.calls)
        has_valid_signatures = self.is_author_of(message) and not is_stale  # a signature covers all earlier content
        calls = iter(message.calls)
        blocks: list[Json] = []
        for block in skeleton:
            if block["type"] == "tool_use":
                if call := next(calls, None):
                    blocks.append(block | _build_tool_use(call))
            elif block["type"] == "text":
                text_block = restore_text(block, "text", message.text)
                text = text_block.get("text") or ""
                # The server rejects blank text unless it follows other text, such as between two citations.
                follows_text = bool(blocks) and blocks[-1]["type"] == "text"
                if text.strip() or (text and follows_text):
                    blocks.append(text_block)
            elif has_valid_signatures or block["type"] not in SIGNED_BLOCK_TYPES:
                blocks.append(restore_text(block, "thinking", message.reasoning))
        if all(block["type"] in SIGNED_BLOCK_TYPES for block in blocks):
            return []
        return blocks

    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        max_tokens = self.options.max_tokens or self.get_default_max_tokens()
        if request_options.max_tokens:
            max_tokens = min(max_tokens, request_options.max_tokens)
        fields = {"max_tokens": max_tokens} | self._build_reasoning_fields(max_tokens)
        tool_choice = request_options.tool_choice if prefix.tools else ""
        instruction = b""
        if request_options.answer_only and (prefix.tools or prefix.has_web_search):
            fields["tool_choice"] = {"type": "none"}
        elif tool_choice and self._can_force_tool_choice():
            fields["tool_choice"] = (
                {"type": "any"} if tool_choice == "required" else {"type": "tool", "name": tool_choice}
            )
        elif tool_choice:
            instruction = b"," + _encode_tool_instruction(tool_choice)
        return instruction + self.close_body(fields, tail_key=CONFIG_KEY)

    def _build_reasoning_fields(self, max_tokens: int) -> Json:
        fields: Json = {}
        config = self.options.extra.get(CONFIG_KEY) or {}
        if effort := self.options.reasoning_effort:
            config = build_claude_output_config(self.options.name, effort) | config
            max_tokens = self.options.extra.get("max_tokens", max_tokens)
            if thinking := build_claude_thinking(self.options.name, effort, max_tokens):
                fields["thinking"] = thinking
        if config:
            fields[CONFIG_KEY] = config
        return fields

    def _can_force_tool_choice(self) -> bool:
        """A forced `tool_choice` conflicts with thinking. Where it is refused, an instruction replaces it."""
        may_think = self.options.reasoning_effort not in (None, "none") or "thinking" in self.options.extra
        return not may_think and bool(FORCED_TOOL_CHOICE_PATTERN.search(self.options.name))

    def get_default_max_tokens(self) -> int:
        listed_limits = (limit for pattern, limit in MAX_TOKENS_BY_PATTERN.items() if pattern.search(self.options.name))
        max_tokens = next(listed_limits, self.default_max_tokens)
        if not self.is_feature_enabled("default_max_tokens"):
            max_tokens = min(max_tokens, FALLBACK_MAX_TOKENS)
        if self.options.context_window:
            return min(max_tokens, self.options.context_window // 4 + 1)
        return max_tokens

    def create_decoder(self, context: DecoderContext) -> AnthropicDecoder:
        # Signatures would cover the instruction that replaces `tool_choice`, which later requests do not contain.
        return AnthropicDecoder(context, keeps_signed_blocks=not context.tool_choice)


class VertexAnthropic(Anthropic):
    def build_url(self) -> str:
        method = "streamRawPredict" if self.options.stream else "rawPredict"
        return f"{self.options.base_url}/publishers/anthropic/models/{self.options.name}:{method}"

    def _build_model_fields(self) -> Json:
        return {"anthropic_version": API_VERSION if self.options.temperature is None else VERTEX_SAMPLING_API_VERSION}


def _encode_tool_instruction(tool_choice: str) -> bytes:
    target = "one of the tools" if tool_choice == "required" else f"the tool {tool_choice}"
    return encode({"role": "user", "content": _build_content(f"Your next reply must call {target}.", ())})


def _build_default_skeleton(text: str, calls: Sequence[Call]) -> list[Json]:
    """Return the skeleton of a reply that has only text and calls."""
    blocks: list[Json] = [{"type": "text", "text": None}] if text else []
    return blocks + [{"type": "tool_use"} for _ in calls]


def _build_tool_use(call: Call) -> Json:
    return {
        "id": sanitize_call_id(call.id, CALL_ID_PATTERN),
        "name": sanitize_tool_name(call.tool),
        "input": Raw(sanitize_arguments(call)),
    }


def _build_content(text: str, media: Sequence[Media]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        if item.url:
            source = {"type": "url", "url": item.url}
        else:
            source = {"type": "base64", "media_type": item.type, "data": encode_base64(item)}
        blocks.append({"type": "document" if item.type == PDF_MEDIA_TYPE else "image", "source": source})
    return blocks


def _build_tool_result(message: Message) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": sanitize_call_id(message.call_id, CALL_ID_PATTERN)}
    if message.media:
        block["content"] = _build_content(message.text, message.media)
    else:
        block["content"] = message.text if message.text.strip() else "(no output)"
    if message.is_error:
        block["is_error"] = True
    return block


class _Delta(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta = msgspec.field(default_factory=_Delta)
    content_block: Json = {}
    message: Any = None
    usage: Json | None = None
    incomplete: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class AnthropicDecoder(Decoder):
    def __init__(self, context: DecoderContext, keeps_signed_blocks: bool = True) -> None:
        super().__init__(context)
        self.keeps_signed_blocks = keeps_signed_blocks
        self.call_positions: dict[int, int] = {}  # by block index
        self.message: Json = {}
        self.usage: Json = {}
        self.blocks: dict[int, Json] = {}
        self.fragments: dict[tuple[int, str], list[str]] = defaultdict(list)  # by block index and field name
        self.is_complete = False

    def feed_event(self, data: bytes) -> None:
        if data == STREAM_END_MARKER:  # some gateways add it
            return
        event = _decode_event(data)
        match event.type:
            case "content_block_delta":
                self._add_delta(event.index, event.delta, data)
            case "content_block_start":
                self._start_block(event.index, event.content_block)
            case "content_block_stop" if event.incomplete:
                del self.blocks[event.index]
            case "message_start":
                self._start_message(event.message)
            case "message_delta":  # its token counts are totals, not increments
                self.message |= _decode_all_delta_fields(data)
                self.usage |= {name: value for name, value in (event.usage or {}).items() if value is not None}
            case "message_stop":
                self.is_complete = True
            case _ if event.error:
                raise classify_embedded_error(data)

    def feed_document(self, body: bytes) -> None:
        message = msgspec.json.decode(body)
        if message.get("error"):
            raise classify_embedded_error(body)
        self._start_message(message)
        self.is_complete = "content" in message

    def _start_message(self, message: Json) -> None:
        self.message = message
        self.usage = message.get("usage") or {}
        for index, block in enumerate(message.get("content") or ()):
            self._start_block(index, block)

    def _start_block(self, index: int, block: Json) -> None:
        self.blocks[index] = block
        self.emit_deltas(_join_blocks("thinking", [block]), "")
        self.emit_raw_text(_join_blocks("text", [block]))
        if block["type"] == "tool_use":
            self.call_positions[index] = len(self.call_positions) + 1
            self._emit_arguments(index, serialize_arguments(block.get("input") or ""))

    def _emit_arguments(self, index: int, text: str) -> None:
        if position := self.call_positions.get(index):  # a server-side tool has no position
            self.emit_call_delta(position, strip_control_tokens(self.blocks[index]["name"]), text)

    def _add_delta(self, index: int, delta: _Delta, data: bytes) -> None:
        match delta.type:
            case "text_delta":
                self.fragments[index, "text"].append(delta.text)
                self.emit_raw_text(delta.text)
            case "thinking_delta":
                self.fragments[index, "thinking"].append(delta.thinking)
                self.emit(ReasoningDelta(delta.thinking))
            case "input_json_delta":
                fragments = self.fragments[index, "input"]
                if not is_placeholder_fragment(delta.partial_json, fragments):
                    fragments.append(delta.partial_json)
                    self._emit_arguments(index, delta.partial_json)
            case "citations_delta":
                block = self.blocks[index]
                block["citations"] = [*(block.get("citations") or ()), _decode_all_delta_fields(data)["citation"]]
            case "signature_delta" | "compaction_delta":
                self.blocks[index] |= omit_keys(_decode_all_delta_fields(data), "type")

    def _assemble_blocks(self) -> list[Json]:
        for (index, key), fragments in self.fragments.items():
            block = self.blocks.get(index, {})
            text = "".join(fragments)
            if key != "input":
                block[key] = (block.get(key) or "") + text
            elif text:
                # Input that is not a JSON object is kept, so that argument validation reports it to the model.
                arguments = parse_arguments(text)
                block[key] = text if arguments is None else arguments
        return list(self.blocks.values())

    def get_partial_output(self) -> str:
        return "".join(fragment for fragments in self.fragments.values() for fragment in fragments)

    def count_billed_searches(self) -> int:
        return count_anthropic_searches(self.blocks.values(), self.usage)

    def get_usage(self) -> Usage:
        # The totals exclude additional server-side iterations, such as a compaction.
        iterations = [
            iteration for iteration in self.usage.get("iterations") or () if iteration.get("type") != "message"
        ]
        return sum(map(_parse_usage, iterations), _parse_usage(self.usage))

    def finish(self) -> Replied:
        if not self.is_complete:
            raise create_truncation_failure()
        stop, detail = self._get_stop_reason()
        blocks = self._assemble_blocks()
        self.flush_raw_text()
        tagged_reasoning, text = split_think_tags(_join_blocks("text", blocks))
        reasoning = _join_blocks("thinking", blocks) + tagged_reasoning
        call_blocks = [block for block in blocks if block["type"] == "tool_use"]
        calls = restore_calls(map(_parse_call, call_blocks), self.context.prefix.callable_tools)
        if stop == "done" and blocks and not (calls or _is_complete_block(blocks[-1])):
            stop, detail = describe_unsupported_item(blocks[-1]["type"])
        skeleton = [
            _strip_block(block, text, reasoning)
            for block in blocks
            if self.keeps_signed_blocks or block["type"] not in SIGNED_BLOCK_TYPES
        ]
        protocol = ""
        native = NULL
        if skeleton != _build_default_skeleton(text, calls):
            protocol = Anthropic.name
            native = pack_blocks(skeleton)
        reply = Replied(text, reasoning, calls, stop, detail, self.get_usage(), None, protocol, native)
        reply = add_response_identity(reply, self.message.get("id"), self.message.get("model"))
        return add_anthropic_searches(reply, blocks, self.usage)

    def _get_stop_reason(self) -> tuple[StopReason, str]:
        """Return the stop reason, and the provider's description of it."""
        reason = self.message.get("stop_reason") or "no stop reason"
        if reason == "schema_enforcement_failed":
            raise Failure("The reply violates its schema (stop_reason is schema_enforcement_failed).", retry_after=0)
        if reason == "model_context_window_exceeded" and len(self.context.messages) > 1:
            raise Failure("The reply was cut off at the end of the context window.", "overflow")
        stop = "continue" if normalize_stop_reason(reason) in PAUSE_REASONS else classify_stop_reason(reason)
        explanation = (self.message.get("stop_details") or {}).get("explanation")
        if stop == "done":
            return stop, ""
        return stop, f"{reason}: {explanation}" if explanation else reason


def _is_complete_block(block: Json) -> bool:
    """Whether a reply that ends in `block` is known to need no answer from the client."""
    return block["type"] in ("text", "compaction", *SIGNED_BLOCK_TYPES) or bool(block.get("tool_use_id"))


def _decode_all_delta_fields(data: bytes) -> Json:
    return dict(msgspec.json.decode(data)["delta"])


def _join_blocks(block_type: str, blocks: Sequence[Json]) -> str:
    """Concatenate the blocks of type "text" or "thinking", whose content is in the field of the same name."""
    return "".join([block.get(block_type) or "" for block in blocks if block["type"] == block_type])


def _parse_call(block: Json) -> Call:
    return Call(block.get("id") or "", block["name"], serialize_arguments(block.get("input", {})))


def _strip_block(block: Json, text: str, reasoning: str) -> Json:
    """Return the skeleton of `block`."""
    if block["type"] == "tool_use":
        if block.get("caller") in (None, {"type": "direct"}):  # the default
            block = omit_keys(block, "caller")
        return omit_keys(block, "id", "name", "input")
    if block["type"] == "text":
        if not block.get("citations"):
            block = omit_keys(block, "citations")
        return strip_text(block, "text", text)
    return strip_text(block, "thinking", reasoning)


def _parse_usage(usage: Json) -> Usage:
    cache_read_tokens = read_token_count(usage, "cache_read_input_tokens")
    cache_write_tokens = read_token_count(usage, "cache_creation_input_tokens")
    input_tokens = read_token_count(usage, "input_tokens") + cache_read_tokens + cache_write_tokens
    return Usage(input_tokens, read_token_count(usage, "output_tokens"), cache_read_tokens, cache_write_tokens)
