"""The OpenAI Responses protocol, without server-side storage: every request contains the entire conversation."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from ...core.events import ReasoningDelta, Replied, StopReason, TextDelta
from ...core.messages import EMPTY_OBJECT_PREFIX, NULL, Call, Declaration, Media, Message, Usage
from ...core.prefix import PromptPrefix
from ..classification import classify_embedded_error
from ..failures import create_truncation_failure
from ..providers import OPENAI_MODEL_PATTERN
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
    encode_items,
    is_placeholder_fragment,
)
from .fields import (
    PDF_MEDIA_TYPE,
    build_media_url,
    classify_stop_reason,
    omit_keys,
    read_reported_cost,
    read_token_count,
    sanitize_arguments,
    sanitize_call_id,
    sanitize_tool_name,
    serialize_arguments,
    strip_control_tokens,
)
from .native_blocks import pack_blocks, restore_text, strip_text, unpack_blocks
from .schemas import adapt_tools, restore_calls
from .search_results import add_responses_searches, count_responses_searches
from .strict import build_openai_function
from .think_tags import split_think_tags

if TYPE_CHECKING:
    from ...core.tool_catalog import ToolCatalog

CALL_ID_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")
STANDARD_ITEM_KEYS = {"type", "id", "status", "role", "content", "call_id", "name", "arguments"}
REASONING_KEY = "reasoning"
TOOL_SEARCH_HOSTS = ("openai", "azure")
TOOL_SEARCH_MODEL_PATTERN = re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9])(?!.*nano)")  # from version 5.4
SEARCH_ID_PREFIX = "tsc_"
CLIENT_SEARCH_FIELDS = {"execution": "client", "status": "completed"}
ENCRYPTED_REASONING = "reasoning.encrypted_content"
# The item types that loopbook handles or the server completes. Any other may wait for an answer from the client.
HANDLED_ITEM_TYPES = {
    *("message", "reasoning", "function_call", "compaction", "program", "mcp_list_tools", "mcp_call"),
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
}


class Responses(WireProtocol):
    name = "openai-responses"
    web_search_hosts = ("openai", "azure", "xai")

    def build_url(self) -> str:
        return f"{self.options.base_url}/responses"

    def list_optional_features(self) -> dict[str, tuple[str, ...]]:
        # An omitted `strict` field may mean true, so it is omitted only after the server has also refused false.
        features: dict[str, tuple[str, ...]] = {"strict" if self._is_strict() else "strict_field": ("strict",)}
        if "include" not in self.options.extra:
            features["include"] = ("include", ENCRYPTED_REASONING, "encrypted_content")
        return self.exclude_dropped_features(features)

    def list_search_features(self) -> dict[str, tuple[str, ...]]:
        if self.options.host in TOOL_SEARCH_HOSTS and TOOL_SEARCH_MODEL_PATTERN.match(self.options.name):
            names = ("tool_search", "tool_search_call", "tool_search_output", "defer_loading", "namespace")
            return self.exclude_dropped_features({TOOL_SEARCH_FEATURE: names})
        return {}

    def _is_strict(self) -> bool:
        return self.options.strict and self.is_feature_enabled("strict")

    def encode_head(self, prefix: PromptPrefix) -> bytes:
        fields: Json = {"model": self.options.name, "stream": self.options.stream, "store": False}
        if self.is_feature_enabled("include"):
            fields["include"] = [ENCRYPTED_REASONING]
        if self.options.temperature is not None:
            fields["temperature"] = self.options.temperature
        if tools := self._build_tools(prefix):
            fields["tools"] = tools
        # The `instructions` field is not used: every response repeats it, so the journal would store it each time.
        system = encode({"role": "system", "content": prefix.system}) if prefix.system else b""
        return self.open_body(fields, "input", tail_key=REASONING_KEY) + system

    def _build_tools(self, prefix: PromptPrefix) -> list[Json]:
        tools = self._build_functions(self.list_declared_tools(prefix))
        if prefix.catalog and self.list_search_features():
            search_name = prefix.catalog.search_name
            tools = [_convert_search_tool(tool) if tool["name"] == search_name else tool for tool in tools]
        return [*tools, {"type": "web_search"}] if prefix.has_web_search else tools

    def _build_functions(self, declarations: Sequence[Declaration]) -> list[Json]:
        declarations = adapt_tools(declarations, self.name, self.options.name)
        tools = [{"type": "function"} | build_openai_function(tool, self._is_strict()) for tool in declarations]
        if not self.is_feature_enabled("strict_field"):
            tools = [omit_keys(tool, "strict") for tool in tools]
        return tools

    def encode_search_turn(
        self, messages: Sequence[Message], previous: Message | None, is_stale: bool, catalog: ToolCatalog
    ) -> bytes:
        """Deferred tools are defined only in search outputs. In `tools`, their descriptions would be billed."""
        if not self.list_search_features():
            return super().encode_search_turn(messages, previous, is_stale, catalog)
        first = messages[0]
        if first.role == "user":
            return self.encode_turn(messages, previous, is_stale)
        if first.role == "assistant":
            items = self._build_assistant_items(first, is_stale)
            if any(_is_search_call(item, catalog) and "id" in item and not _has_search_id(item) for item in items):
                items = list(filter(None, map(_remove_encrypted_reasoning, items)))  # that call loses its id
            return encode_items([_convert_call(item, catalog) for item in items])
        items = [
            self._build_search_output(message, catalog)
            if message.tool == catalog.search_name
            else _build_result_item(message)
            for message in messages
        ]
        # A search output has no field for text.
        errors = [message.text for message in messages if message.tool == catalog.search_name and message.is_error]
        return encode_items(items + [{"role": "user", "content": f"The tool search failed: {text}"} for text in errors])

    def _build_search_output(self, result: Message, catalog: ToolCatalog) -> Json:
        tools = [tool | {"defer_loading": True} for tool in self._build_functions(catalog.list_loaded_tools(result))]
        call_id = sanitize_call_id(result.call_id, CALL_ID_PATTERN)
        return {"type": "tool_search_output", "call_id": call_id, **CLIENT_SEARCH_FIELDS, "tools": tools}

    def encode_turn(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        first = messages[0]
        if first.role == "user":
            return encode({"role": "user", "content": _build_content(first.text, first.media)})
        if first.role == "assistant":
            items = self._build_assistant_items(first, is_stale)
            if any(map(_has_search_id, items)):  # a native search, in a request that has none
                items = list(filter(None, map(_remove_encrypted_reasoning, items)))
            return encode_items(items)
        return encode_items([_build_result_item(message) for message in messages])

    def _build_assistant_items(self, message: Message, is_stale: bool) -> list[Json]:
        if not self.accepts_native_blocks(message):
            text_items = [_build_message_item(message.text)] if message.text else []
            return text_items + [_build_call_item(call) for call in message.calls]
        items = _restore_items(message)
        reasoning_items = [item for item in items if item["type"] == "reasoning"]
        if not reasoning_items:
            return items
        if self.is_author_of(message) and not is_stale and all(map(self._is_self_contained, reasoning_items)):
            return items
        return list(filter(None, map(_remove_encrypted_reasoning, items)))

    def _is_self_contained(self, reasoning_item: Json) -> bool:
        """False if `reasoning_item` refers to reasoning that the server cannot resolve, because `store` is false."""
        if reasoning_item.get("encrypted_content") or reasoning_item.get("content"):
            return True
        # OpenAI's summaries stand for hidden reasoning. Other vendors put the reasoning itself in `summary`.
        may_be_openai_model = self.options.host in ("azure", "bedrock") or OPENAI_MODEL_PATTERN.match(self.options.name)
        return bool(reasoning_item.get("summary")) and not may_be_openai_model

    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        fields: Json = {}
        if max_tokens := request_options.max_tokens or self.options.max_tokens:
            fields["max_output_tokens"] = max_tokens
        effort = {"effort": self.options.reasoning_effort} if self.options.reasoning_effort else {}
        if reasoning := effort | (self.options.extra.get(REASONING_KEY) or {}):
            fields[REASONING_KEY] = reasoning
        tool_choice = request_options.tool_choice if prefix.tools else ""
        if request_options.answer_only and (prefix.tools or prefix.has_web_search):
            fields["tool_choice"] = "none"
        elif tool_choice:
            fields["tool_choice"] = (
                tool_choice if tool_choice == "required" else {"type": "function", "name": tool_choice}
            )
        return self.close_body(fields, tail_key=REASONING_KEY)

    def create_decoder(self, context: DecoderContext) -> ResponsesDecoder:
        return ResponsesDecoder(context)


def _convert_search_tool(function: Json) -> Json:
    return {"type": "tool_search", "execution": "client"} | omit_keys(function, "type", "name", "strict")


def _convert_call(item: Json, catalog: ToolCatalog) -> Json:
    """Return the history item `item` in the form of native tool search. Each deferred tool is its own namespace."""
    if item["type"] == "function_call" and item["name"] in catalog.deferred_tools:
        return {"namespace": item["name"]} | item
    if not _is_search_call(item, catalog):
        return item
    search_call = {"type": "tool_search_call", "call_id": item["call_id"], "arguments": Raw(item["arguments"])}
    return search_call | CLIENT_SEARCH_FIELDS | ({"id": item["id"]} if _has_search_id(item) else {})


def _is_search_call(item: Json, catalog: ToolCatalog) -> bool:
    return bool(item["type"] == "function_call" and item["name"] == catalog.search_name)


def _has_search_id(item: Json) -> bool:
    """The server requires the prefix of an id to match the type of its item."""
    return item["type"] == "function_call" and str(item.get("id")).startswith(SEARCH_ID_PREFIX)


def _normalize_call(item: Json, catalog: ToolCatalog) -> Json:
    """Invert `_convert_call`, so that the reply is also valid in a request without native tool search."""
    if item["type"] == "tool_search_call" and item.get("execution") == "client":
        return omit_keys(item, "execution", "created_by") | {"type": "function_call", "name": catalog.search_name}
    if item["type"] == "function_call" and item.get("namespace") == item["name"]:
        return omit_keys(item, "namespace")
    return item


def _restore_items(message: Message) -> list[Json]:
    calls = iter(message.calls)
    items = []
    for item in unpack_blocks(message.native):
        if item["type"] != "function_call":
            items.append(_map_text_parts(item, restore_text, message.text, message.reasoning))
        elif call := next(calls, None):
            items.append(item | _build_call_item(call))
    while items and items[-1]["type"] == "reasoning":  # the server rejects reasoning that no item follows
        items.pop()
    return items


def _remove_encrypted_reasoning(item: Json) -> Json | None:
    """Remove encrypted reasoning, and the id that links `item` to it. Return None if nothing remains."""
    if item["type"] == "reasoning":
        return omit_keys(item, "encrypted_content") if item.get("content") else None
    if item["type"] == "message":
        message_item = _build_message_item(_get_message_text(item))
        if item.get("phase"):
            message_item["phase"] = item["phase"]
        return message_item
    if item["type"] == "web_search_call":  # the server requires its id
        return None
    return omit_keys(item, "id")


def _map_text_parts(item: Json, transform: Callable[[Json, str, str], Json], text: str, reasoning: str) -> Json:
    """Apply `transform`, which is `strip_text` or `restore_text`, to each part of a message or reasoning item."""
    if item["type"] not in ("message", "reasoning"):
        return item
    full_text = text if item["type"] == "message" else reasoning
    keys = [key for key in ("content", "summary") if item.get(key)]
    return item | {key: [transform(part, "text", full_text) for part in item[key]] for key in keys}


def _build_message_item(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}  # llama.cpp requires the type


def _build_call_item(call: Call) -> Json:
    return {
        "type": "function_call",
        "call_id": sanitize_call_id(call.id, CALL_ID_PATTERN),
        "name": sanitize_tool_name(call.tool),
        "arguments": sanitize_arguments(call),
    }


def _build_result_item(message: Message) -> Json:
    call_id = sanitize_call_id(message.call_id, CALL_ID_PATTERN)
    return {"type": "function_call_output", "call_id": call_id, "output": _build_content(message.text, message.media)}


def _build_content(text: str, media: Sequence[Media]) -> str | list[Json]:
    if not media:
        return text
    parts: list[Json] = [{"type": "input_text", "text": text}] if text else []
    for item in media:
        url = build_media_url(item)
        if item.type == PDF_MEDIA_TYPE and item.url:
            parts.append({"type": "input_file", "file_url": url})
        elif item.type == PDF_MEDIA_TYPE:
            parts.append({"type": "input_file", "filename": item.name or "file.pdf", "file_data": url})
        else:
            parts.append({"type": "input_image", "image_url": url, "detail": "auto"})
    return parts


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    output_index: int | None = None
    response: Raw = NULL
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _StreamedCall(Struct):
    position: int
    tool: str
    fragments: list[str] = []


class ResponsesDecoder(Decoder):
    def __init__(self, context: DecoderContext) -> None:
        super().__init__(context)
        self.response: Json = {}
        self.streamed_items: dict[int, Json] = {}
        self.streamed_calls: list[_StreamedCall] = []
        self.calls_by_output_index: dict[int | None, _StreamedCall] = {}
        self.deltas: list[str] = []
        self.has_emitted_text = False
        self.has_emitted_reasoning = False

    def feed_event(self, data: bytes) -> None:
        if data == STREAM_END_MARKER:
            return
        event = _decode_event(data)
        has_delta = isinstance(event.delta, str)
        if has_delta:
            self.deltas.append(event.delta)
        match event.type:
            case "response.output_text.delta" if has_delta:
                self.has_emitted_text = True
                self.emit_raw_text(event.delta)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" if has_delta:
                self.has_emitted_reasoning = True
                self.emit(ReasoningDelta(event.delta))
            case "response.reasoning_summary_part.added" if self.has_emitted_reasoning:
                self.emit(ReasoningDelta("\n\n"))
            case "response.function_call_arguments.delta" if has_delta:
                call = self.calls_by_output_index.get(event.output_index)
                if call and not is_placeholder_fragment(event.delta, call.fragments):
                    call.fragments.append(event.delta)
                    self.emit_call_delta(call.position, call.tool, event.delta)
            case "response.output_item.added" if event.item:
                self._start_item(event.output_index, event.item)
            case "response.output_item.done" if event.item:
                index = len(self.streamed_items) if event.output_index is None else event.output_index
                self.streamed_items[index] = event.item
            case "response.completed" | "response.incomplete" | "response.failed":
                self.response = {"status": event.type.removeprefix("response.")} | msgspec.json.decode(event.response)
            case _ if event.error or event.type == "error":
                raise classify_embedded_error(data)

    def _start_item(self, output_index: int | None, item: Json) -> None:
        if catalog := self.context.prefix.catalog:
            item = _normalize_call(item, catalog)
        if item["type"] == "message" and self.has_emitted_text:
            self.emit(TextDelta("\n\n"))
        elif item["type"] == "function_call":
            call = _StreamedCall(len(self.streamed_calls) + 1, strip_control_tokens(item.get("name") or ""))
            self.streamed_calls.append(call)
            self.calls_by_output_index[output_index] = call

    def _parse_calls(self, call_items: list[Json]) -> tuple[Call, ...]:
        """Parse `call_items`, and emit the arguments of each call that had no deltas."""
        streamed_arguments = {call.position: "".join(call.fragments) for call in self.streamed_calls}
        calls = []
        for position, item in enumerate(call_items, 1):
            streamed_text = streamed_arguments.get(position)
            if streamed_text and item.get("arguments") in (None, "", "{}"):  # the item repeats its initial value
                item = item | {"arguments": streamed_text}
            call = _parse_call(item)
            if not streamed_text:
                self.emit_call_delta(position, strip_control_tokens(call.tool), call.arguments)
            calls.append(call)
        return restore_calls(calls, self.context.prefix.callable_tools)

    def feed_document(self, body: bytes) -> None:
        self.response = msgspec.json.decode(body)

    def get_partial_output(self) -> str:
        return "".join(self.deltas)

    def count_billed_searches(self) -> int:
        return count_responses_searches(self._collect_items(), self.response)

    def get_usage(self) -> Usage:
        usage = self.response.get("usage") or {}
        return Usage(
            read_token_count(usage, "input_tokens"),
            read_token_count(usage, "output_tokens"),
            read_token_count(usage, "input_tokens_details", "cached_tokens"),
            read_token_count(usage, "input_tokens_details", "cache_write_tokens"),
        )

    def _collect_items(self) -> list[Json]:
        # The final event repeats the items, but often with a different ciphertext, so streamed items take precedence.
        streamed_items = [self.streamed_items[index] for index in sorted(self.streamed_items)]
        final_items: list[Json] = self.response.get("output") or []
        if len(final_items) <= len(streamed_items):
            return streamed_items
        streamed_by_id = {item["id"]: item for item in streamed_items if item.get("id")}
        return [streamed_by_id.get(item.get("id"), item) for item in final_items]

    def finish(self) -> Replied:
        self._raise_for_status()
        items = self._collect_items()
        if catalog := self.context.prefix.catalog:
            items = [_normalize_call(item, catalog) for item in items]
        call_items = [item for item in items if item["type"] == "function_call"]
        message_items = [item for item in items if item["type"] == "message"]
        answer_items = [item for item in message_items if item.get("phase") != "commentary"]
        text_items = answer_items if answer_items and not call_items else message_items
        tagged_reasoning, text = split_think_tags("\n\n".join(filter(None, map(_get_message_text, text_items))))
        reasoning = "\n\n".join([part["text"] for item in items for part in _get_reasoning_parts(item)])
        self.emit_deltas("" if self.has_emitted_reasoning else reasoning, "")
        if not self.has_emitted_text:
            self.emit_deltas(tagged_reasoning, text)
        self.flush_raw_text()
        reasoning += tagged_reasoning
        calls = self._parse_calls(call_items)
        stop, detail = self._get_stop_reason(message_items, call_items)
        if stop == "done" and (unanswered_item := _find_unanswered_item(items)):
            stop, detail = describe_unsupported_item(unanswered_item["type"])
        if stop == "done" and message_items and not (answer_items or calls):
            stop = "continue"
            detail = "commentary"
        usage = self.get_usage()
        cost = read_reported_cost(self.response.get("usage") or {})
        protocol = ""
        native = NULL
        if len(message_items) > 1 or not all(map(_is_standard_item, items)) or items != message_items + call_items:
            protocol = Responses.name
            native = pack_blocks([_strip_item(item, text, reasoning) for item in items])
        reply = Replied(text, reasoning, calls, stop, detail, usage, cost, protocol, native)
        reply = add_response_identity(reply, self.response.get("id"), self.response.get("model"))
        return add_responses_searches(reply, items, self.response)

    def _raise_for_status(self) -> None:
        error = self.response.get("error")
        status = self.response.get("status")
        if error or status == "failed":
            raise classify_embedded_error(encode({"error": error or "The response failed."}))
        if not status:
            raise create_truncation_failure()

    def _get_stop_reason(self, message_items: list[Json], call_items: list[Json]) -> tuple[StopReason, str]:
        """Return the stop reason, and the provider's description of it."""
        for item in message_items:
            for part in item.get("content") or ():
                if part.get("type") == "refusal":
                    return "refused", part.get("refusal") or "refusal"
        status = self.response["status"]
        if classify_stop_reason(status) != "done":
            reason = (self.response.get("incomplete_details") or {}).get("reason") or status
            stop = classify_stop_reason(reason)
            return "unknown" if stop == "done" else stop, reason
        if any(item.get("status") == "incomplete" for item in (*message_items, *call_items)):
            return "cut_off", "incomplete"
        if self.get_usage().output_tokens == self.context.max_tokens:  # llama.cpp reports this as "completed"
            return "cut_off", "max_output_tokens"
        return "done", ""


def _find_unanswered_item(items: Sequence[Json]) -> Json | None:
    """Return an item that may wait for the client: a request, a call without output, or an unknown last item."""
    for index, item in enumerate(items):
        if item["type"] in HANDLED_ITEM_TYPES or item["type"].endswith("_output") or item.get("output"):
            continue
        later_items = [later for later in items[index + 1 :] if later["type"] != "reasoning"]
        call_id = item.get("call_id")
        lacks_output = call_id and all(later.get("call_id") != call_id for later in later_items)
        if lacks_output or not later_items or item["type"].endswith("_request"):
            return item
    return None


def _parse_call(item: Json) -> Call:
    arguments = EMPTY_OBJECT_PREFIX.sub("", serialize_arguments(item.get("arguments", "")))
    return Call(item.get("call_id") or "", item["name"], arguments)


def _get_message_text(item: Json) -> str:
    return "".join([part.get("text") or "" for part in item.get("content") or ()])


def _get_reasoning_parts(item: Json) -> list[Json]:
    if item["type"] != "reasoning":
        return []
    return item.get("content") or item.get("summary") or []


def _is_standard_item(item: Json) -> bool:
    """Whether the protocol-neutral fields of a reply represent `item` completely."""
    if item["type"] == "message":
        for part in item.get("content") or ():
            if part.get("type") != "output_text" or part.get("annotations"):
                return False
    return all(key in STANDARD_ITEM_KEYS or value is None for key, value in item.items())


def _strip_item(item: Json, text: str, reasoning: str) -> Json:
    """Return the skeleton of `item`."""
    if item["type"] == "function_call":
        return omit_keys(item, "call_id", "name", "arguments")
    return _map_text_parts(item, strip_text, text, reasoning)
