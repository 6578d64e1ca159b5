"""Gemini's generateContent protocol, as served by the Gemini API and Vertex."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec import Raw

from ...core.events import Replied, StopReason
from ...core.messages import NULL, Call, Media, Message, Usage, parse_arguments
from ...core.prefix import PromptPrefix
from ..classification import classify_embedded_error
from ..failures import Failure, create_truncation_failure
from .base import (
    STREAM_END_MARKER,
    Decoder,
    DecoderContext,
    Json,
    ProtocolOptions,
    RequestOptions,
    WireProtocol,
    add_response_identity,
    describe_unsupported_item,
    encode,
)
from .fields import (
    classify_stop_reason,
    encode_base64,
    normalize_stop_reason,
    omit_keys,
    read_token_count,
    sanitize_arguments,
    sanitize_tool_name,
    serialize_arguments,
    strip_control_tokens,
)
from .native_blocks import SKIP_SIGNATURE, pack_blocks, restore_text, strip_text, unpack_blocks
from .reasoning import build_gemini_thinking_config
from .schemas import adapt_tools, restore_calls
from .search_results import add_gemini_searches, count_gemini_searches
from .think_tags import split_think_tags

if TYPE_CHECKING:
    from ...core.tool_catalog import ToolCatalog

SIGNATURE_KEY = "thoughtSignature"
CONFIG_KEY = "generationConfig"
STOP_REASONS: dict[str, StopReason] = {
    "STOP": "done",
    "MAX_TOKENS": "cut_off",
    "CONTINUATION": "continue",
    **dict.fromkeys(("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), "refused"),
    **dict.fromkeys(("ESCALATION", "MODEL_ARMOR", "PUP_LIMITED_DISABLED"), "refused"),
    **dict.fromkeys(("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"), "refused"),
}
INVALID_REPLY_REASONS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE")
SERVER_TOOLS_KEY = "includeServerSideToolInvocations"
# A reply that ends in a part with one of these keys needs no answer from the client.
COMPLETE_PART_KEYS = {"text", "inlineData", "fileData", "codeExecutionResult", "toolResponse"}


class Gemini(WireProtocol):
    name = "gemini"
    web_search_hosts = ("gemini", "vertex")

    def __init__(self, options: ProtocolOptions) -> None:
        super().__init__(options)
        self.api_version = os.environ.get("GOOGLE_GENAI_API_VERSION") or "v1"

    def _build_api_root(self) -> str:
        base_url = self.options.base_url
        has_version = re.search(r"/v\d\w*$", base_url)
        return base_url if has_version else f"{base_url}/{self.api_version}"

    def build_url(self) -> str:
        method = "streamGenerateContent?alt=sse" if self.options.stream else "generateContent"
        return f"{self._build_api_root()}/models/{self.options.name.removeprefix('models/')}:{method}"

    def list_optional_features(self) -> dict[str, tuple[str, ...]]:
        if "toolConfig" in self.options.extra or not self.options.strict:
            return {}
        return self.exclude_dropped_features(
            {"strict": ("VALIDATED", "function_calling_config", "functionCallingConfig")}
        )

    def _is_search_billed_per_query(self) -> bool:
        """Gemini 2 charges once for each request that searches."""
        return "gemini-2" not in self.options.name

    def get_search_price(self) -> float:
        return 0.014 if self._is_search_billed_per_query() else 0.035

    def encode_head(self, prefix: PromptPrefix) -> bytes:
        fields: Json = {}
        if prefix.system:
            fields["systemInstruction"] = {"parts": [{"text": prefix.system}]}
        if prefix.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
                for tool in adapt_tools(prefix.tools, self.name, self.options.name)
            ]
            fields["tools"] = [{"functionDeclarations": declarations}]
        if prefix.has_web_search:
            fields.setdefault("tools", []).append({"googleSearch": {}})
        return self.open_body(fields, "contents", tail_key=CONFIG_KEY)

    def encode_turn(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        first = messages[0]
        role = "user"
        if first.role == "assistant":
            role = "model"
            parts = self._build_assistant_parts(first, is_stale)
        elif first.role == "user":
            parts = [{"text": first.text}] if first.text else []
            parts += _build_media_parts(first.media)
        else:
            parts = self._build_result_parts(messages, previous)
        if not parts:
            return b""
        turn = encode({"role": role, "parts": parts})
        if previous is None and role == "model":
            return self.prepend_initial_message(turn)
        return turn

    def _build_assistant_parts(self, message: Message, is_stale: bool) -> list[Json]:
        parts = _restore_parts(message, self.accepts_native_blocks(message))
        if self.is_author_of(message) and not is_stale:
            return parts
        parts = [omit_keys(part, SIGNATURE_KEY) for part in parts if part.get("text") != "" and not part.get("thought")]
        if first_call := next((part for part in parts if "functionCall" in part), None):
            first_call[SIGNATURE_KEY] = SKIP_SIGNATURE
        return parts

    def _build_result_parts(self, results: Sequence[Message], reply: Message | None) -> list[Json]:
        # A result has an id only if its call has one. Otherwise the server pairs them by position.
        reply_parts = unpack_blocks(reply.native) if reply and self.accepts_native_blocks(reply) else []
        call_ids = (part["functionCall"].get("id") for part in reply_parts if "functionCall" in part)
        return [{"functionResponse": _build_function_response(result, next(call_ids, None))} for result in results]

    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        fields: Json = {}
        if config := self._build_generation_config(request_options):
            fields[CONFIG_KEY] = config
        if prefix.tools:
            fields["toolConfig"] = self._build_tool_config(prefix, request_options)
        if request_options.continuation:
            fields["continuationToken"] = request_options.continuation
        return self.close_body(fields, tail_key=CONFIG_KEY)

    def _build_generation_config(self, request_options: RequestOptions) -> Json:
        config: Json = {}
        if max_tokens := request_options.max_tokens or self.options.max_tokens:
            config["maxOutputTokens"] = max_tokens
        if self.options.temperature is not None:
            config["temperature"] = self.options.temperature
        config |= self.options.extra.get(CONFIG_KEY, {})
        thinking = config.get("thinkingConfig") or {}
        effort = self.options.reasoning_effort
        if effort and not thinking.keys() & {"thinkingLevel", "thinkingBudget"}:  # the server rejects the two together
            config["thinkingConfig"] = build_gemini_thinking_config(self.options.name, effort) | thinking
        return config

    def _build_tool_config(self, prefix: PromptPrefix, request_options: RequestOptions) -> Json:
        # To combine a search with functions, the Gemini API needs this flag, and with it refuses the mode AUTO.
        has_server_tools = prefix.has_web_search and self.options.host != "vertex"
        is_strict = (self.options.strict or has_server_tools) and self.is_feature_enabled("strict")
        calling: Json = {"mode": "VALIDATED" if is_strict else "AUTO"}
        if request_options.answer_only:
            calling = {"mode": "NONE"}
        elif request_options.tool_choice == "required":
            calling = {"mode": "ANY"}
        elif request_options.tool_choice:
            calling = {"mode": "ANY", "allowedFunctionNames": [request_options.tool_choice]}
        config: Json = {"functionCallingConfig": calling}
        if has_server_tools:
            config[SERVER_TOOLS_KEY] = True
        return config

    def create_decoder(self, context: DecoderContext) -> GeminiDecoder:
        return GeminiDecoder(context, self._is_search_billed_per_query())


class VertexGemini(Gemini):
    def _build_api_root(self) -> str:
        return f"{self.options.base_url}/publishers/google"


def _build_default_skeleton(text: str, calls: Sequence[Call]) -> list[Json]:
    """Return the skeleton of a reply that has only text and calls."""
    parts: list[Json] = [{"text": None}] if text else []
    return parts + [{"functionCall": {}} for _ in calls]


def _restore_parts(reply: Message | Replied, use_native_blocks: bool) -> list[Json]:
    skeleton = unpack_blocks(reply.native) if use_native_blocks else _build_default_skeleton(reply.text, reply.calls)
    calls = iter(reply.calls)
    parts = []
    for part in skeleton:
        if "functionCall" not in part:
            parts.append(restore_text(part, "text", reply.reasoning if part.get("thought") else reply.text))
        elif call := next(calls, None):
            function = {"name": sanitize_tool_name(call.tool), "args": Raw(sanitize_arguments(call))}
            parts.append(part | {"functionCall": function | part["functionCall"]})
    return parts


def _build_media_parts(media: Sequence[Media]) -> list[Json]:
    return [
        {"fileData": {"mimeType": item.type, "fileUri": item.url}}
        if item.url
        else {"inlineData": {"mimeType": item.type, "data": encode_base64(item)}}
        for item in media
    ]


def _build_function_response(result: Message, call_id: str | None) -> Json:
    response: Json = {
        "name": sanitize_tool_name(result.tool),
        "response": {"error" if result.is_error else "output": result.text},
    }
    if call_id:
        response["id"] = call_id
    if result.media:
        response["parts"] = _build_media_parts(result.media)
    return response


class GeminiDecoder(Decoder):
    def __init__(self, context: DecoderContext, is_search_billed_per_query: bool = True) -> None:
        super().__init__(context)
        self.is_search_billed_per_query = is_search_billed_per_query
        self.grounding: Json = {}
        self.response_id = None
        self.response_model = None
        self.call_count = len(context.partial_reply.calls) if context.partial_reply else 0
        self.part_groups: list[list[Json]] = []  # each group holds the fragments of one part
        self.usage: Json = {}
        self.final_candidate: Json = {}  # the candidate that has the finish reason
        self.block_reason = ""
        if partial_reply := context.partial_reply:
            parts = _restore_parts(partial_reply, use_native_blocks=bool(partial_reply.protocol))
            for part in msgspec.json.decode(encode(parts)):  # the round trip parses the Raw arguments
                self._add_part(part)

    def feed_event(self, data: bytes) -> None:
        if data != STREAM_END_MARKER:
            self._add_chunk(msgspec.json.decode(data))

    def feed_document(self, body: bytes) -> None:
        document = msgspec.json.decode(body)
        chunks = document if isinstance(document, list) else [document]
        for chunk in chunks:
            self._add_chunk(chunk)

    def _add_chunk(self, chunk: Json) -> None:
        if chunk.get("error"):
            raise classify_embedded_error(encode(chunk))
        if usage := chunk.get("usageMetadata"):
            self.usage = self.usage | usage
        self.response_id = chunk.get("responseId", self.response_id)
        self.response_model = chunk.get("modelVersion", self.response_model)
        if not chunk.get("candidates"):
            self.block_reason = (chunk.get("promptFeedback") or {}).get("blockReason") or self.block_reason
            return
        candidate = chunk["candidates"][0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            self._add_part(part)
            text = part.get("text")
            if text and isinstance(text, str):
                self._emit_part_text(text, is_thought=bool(part.get("thought")))
            if "functionCall" in part:
                call = _parse_call(part["functionCall"])
                self.call_count += 1
                self.emit_call_delta(self.call_count, strip_control_tokens(call.tool), call.arguments)
        if grounding := candidate.get("groundingMetadata"):
            self.grounding |= grounding
        if candidate.get("finishReason"):
            self.final_candidate = candidate

    def _emit_part_text(self, text: str, is_thought: bool) -> None:
        if is_thought:
            self.emit_deltas(text, "")
        else:
            self.emit_raw_text(text)

    def _add_part(self, part: Json) -> None:
        """Group adjacent text fragments. A signed part stays separate, because its signature covers only that part."""
        if not _is_text_only(part):
            if part:
                self.part_groups.append([part])
        elif part["text"]:
            previous = self.part_groups[-1][0] if self.part_groups else {}
            if _is_text_only(previous) and previous.get("thought") == part.get("thought"):
                self.part_groups[-1].append(part)
            else:
                self.part_groups.append([part])

    def get_partial_output(self) -> str:
        parts = (part for group in self.part_groups for part in group)
        return "".join(str(part.get("text") or part.get("functionCall") or "") for part in parts)

    def count_billed_searches(self) -> int:
        return count_gemini_searches(self.grounding, self.is_search_billed_per_query)

    def get_usage(self) -> Usage:
        usage = self.usage
        return Usage(
            read_token_count(usage, "promptTokenCount") + read_token_count(usage, "toolUsePromptTokenCount"),
            read_token_count(usage, "candidatesTokenCount") + read_token_count(usage, "thoughtsTokenCount"),
            read_token_count(usage, "cachedContentTokenCount"),
        )

    def finish(self) -> Replied:
        stop, detail = self._get_stop_reason()
        parts = [_merge_fragments(group) for group in self.part_groups]
        self.flush_raw_text()
        raw_text = "".join([part.get("text") or "" for part in parts if not part.get("thought")])
        tagged_reasoning, text = split_think_tags(raw_text)
        reasoning = "".join([part.get("text") or "" for part in parts if part.get("thought")]) + tagged_reasoning
        raw_calls = tuple(_parse_call(part["functionCall"]) for part in parts if "functionCall" in part)
        calls = restore_calls(raw_calls, self.context.prefix.callable_tools)
        if stop == "done" and not calls and (part_type := _find_unanswered_part_type(parts)):
            stop, detail = describe_unsupported_item(part_type)
        skeleton = [_strip_part(part, text, reasoning) for part in parts]
        if catalog := self.context.prefix.catalog:
            _skip_invalidated_signatures(skeleton, raw_calls, calls, catalog)
        elif calls != raw_calls:
            _preserve_signed_calls(skeleton, raw_calls, calls)
        protocol = ""
        native = NULL
        if skeleton != _build_default_skeleton(text, calls):
            protocol = Gemini.name
            native = pack_blocks(skeleton)
        continuation = self.final_candidate["continuationToken"] if stop == "continue" else ""
        reply = Replied(text, reasoning, calls, stop, detail, self.get_usage(), None, protocol, native, continuation)
        reply = add_response_identity(reply, self.response_id, self.response_model)
        return add_gemini_searches(reply, self.grounding, self.is_search_billed_per_query) if self.grounding else reply

    def _get_stop_reason(self) -> tuple[StopReason, str]:
        """Return the stop reason, and the provider's description of it."""
        if self.block_reason:
            return "refused", f"the prompt was blocked ({self.block_reason})"
        candidate = self.final_candidate
        if not candidate:
            raise create_truncation_failure()
        raw_reason = candidate["finishReason"]
        detail = f"{raw_reason}: {candidate['finishMessage']:.500}" if candidate.get("finishMessage") else raw_reason
        reason = normalize_stop_reason(raw_reason).upper()
        if reason in INVALID_REPLY_REASONS:
            raise Failure(f"The reply is invalid ({detail}).", retry_after=0)
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise Failure(f"A thought signature is missing from the history ({detail}).", "reasoning")
        stop = STOP_REASONS.get(reason) or classify_stop_reason(reason)
        if stop == "continue" and not candidate.get("continuationToken"):
            stop = "cut_off"
        return stop, "" if stop == "done" else detail


def _find_unanswered_part_type(parts: Sequence[Json]) -> str | None:
    """Return the type of the last part that has content, unless that part is known to need no answer."""
    for part in reversed(parts):
        if keys := [key for key, value in part.items() if value and key not in (SIGNATURE_KEY, "thought")]:
            return None if COMPLETE_PART_KEYS.intersection(keys) else keys[0]
    return None


def _merge_fragments(fragments: list[Json]) -> Json:
    if len(fragments) == 1:
        return fragments[0]
    return fragments[0] | {"text": "".join([fragment["text"] for fragment in fragments])}


def _is_text_only(part: Json) -> bool:
    """Whether `part` has the key "text", and no other key except "thought"."""
    expected_key_count = 2 if "thought" in part else 1
    return "text" in part and len(part) == expected_key_count


def _parse_call(function_call: Json) -> Call:
    arguments = serialize_arguments(function_call.get("args") or {})
    return Call(function_call.get("id") or "", function_call["name"], arguments)


def _preserve_signed_calls(skeleton: list[Json], raw_calls: Sequence[Call], calls: Sequence[Call]) -> None:
    """Keep `skeleton` valid where `calls` differ from `raw_calls`, which the model signed."""
    call_parts = [part for part in skeleton if "functionCall" in part]
    for part, raw_call, call in zip(call_parts, raw_calls, calls, strict=True):
        if call.tool != raw_call.tool and SIGNATURE_KEY in part:  # the server rejects the raw name
            part[SIGNATURE_KEY] = SKIP_SIGNATURE
        elif call.arguments != raw_call.arguments:
            part["functionCall"]["args"] = Raw(sanitize_arguments(raw_call))


def _skip_invalidated_signatures(
    skeleton: list[Json], raw_calls: Sequence[Call], calls: Sequence[Call], catalog: ToolCatalog
) -> None:
    """Replace the signature of each call that the history will show in another form, such as through the dispatcher."""
    from .dispatcher import unwrap_call, wrap_call

    call_parts = [part for part in skeleton if "functionCall" in part]
    for part, raw_call, call in zip(call_parts, raw_calls, calls, strict=True):
        sent_call = wrap_call(unwrap_call(call, catalog), catalog)
        has_same_arguments = parse_arguments(sent_call.arguments) == parse_arguments(raw_call.arguments)
        if SIGNATURE_KEY in part and not (sent_call.tool == raw_call.tool and has_same_arguments):
            part[SIGNATURE_KEY] = SKIP_SIGNATURE


def _strip_part(part: Json, text: str, reasoning: str) -> Json:
    """Return the skeleton of `part`."""
    if "functionCall" in part:
        return part | {"functionCall": omit_keys(part["functionCall"], "name", "args")}
    return strip_text(part, "text", reasoning if part.get("thought") else text)
