"""Encodes requests for Chat Completions, the protocol of OpenAI and of many compatible servers."""

import re
from collections.abc import Sequence

from ...core.messages import Call, Declaration, Media, Message
from ...core.prefix import PromptPrefix
from ..providers import OPENAI_MODEL_PATTERN
from .base import DecoderContext, Json, ProtocolOptions, RequestOptions, WireProtocol, encode, encode_items
from .chat_decoder import PLAIN_REASONING_KEYS, PROTOCOL_NAME, THINK_TAGS_KEY, ChatDecoder
from .chat_hosts import MAX_TOKENS_ONLY_SERVERS, build_reasoning_fields, identify_server, is_self_hosted
from .fields import PDF_MEDIA_TYPE, build_media_url, sanitize_arguments, sanitize_call_id, sanitize_tool_name
from .native_blocks import SKIP_SIGNATURE, restore_text, unpack_blocks
from .schemas import adapt_tools
from .strict import build_openai_function
from .think_tags import CLOSE_TAG, OPEN_TAG

CALL_ID_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,40}")
MISTRAL_CALL_ID_PATTERN = re.compile(r"[a-zA-Z0-9]{9}")
UNSIGNED_CALL_FIELDS = {"extra_content": {"google": {"thought_signature": SKIP_SIGNATURE}}}
# Mistral rejects an empty assistant message, and a user message that directly follows a tool result.
MISTRAL_FILLER_MESSAGE = {"role": "assistant", "content": "OK."}


class Chat(WireProtocol):
    name = PROTOCOL_NAME
    default_max_tokens = 8_192

    def __init__(self, options: ProtocolOptions) -> None:
        super().__init__(options)
        self.server = identify_server(options)
        self.is_mistral = self.server == "mistral"
        self.is_deepseek = self.server == "deepseek"
        self.is_google = self.server == "google"
        self.is_openai = self.server == "openai" or bool(OPENAI_MODEL_PATTERN.match(options.name))
        self.is_self_hosted = is_self_hosted(self.server, options.name)
        self.features = self.list_optional_features()
        is_renamed = "max_tokens_name" in options.dropped_features
        self.max_tokens_key = "max_completion_tokens" if self.is_openai != is_renamed else "max_tokens"

    def list_optional_features(self) -> dict[str, tuple[str, ...]]:
        options = self.options
        features: dict[str, tuple[str, ...]] = {}
        if self.is_openai and options.strict:
            features["strict"] = ("strict",)
        if options.stream and not self.is_mistral:  # Mistral always reports usage, and rejects unknown fields
            features["stream_options"] = ("stream_options", "include_usage")
        if self.server == "openrouter" and "anthropic/" in options.name:
            features["cache_control"] = ("cache_control",)
        if self.server not in MAX_TOKENS_ONLY_SERVERS:  # dropping this sends the same limit under the other name
            features["max_tokens_name"] = ("max_completion_tokens" if self.is_openai else "max_tokens",)
        enabled_features = self.exclude_dropped_features(features)
        return {feature: names for feature, names in enabled_features.items() if names[0] not in options.extra}

    def build_url(self) -> str:
        return f"{self.options.base_url}/chat/completions"

    def encode_head(self, prefix: PromptPrefix) -> bytes:
        fields: Json = {"model": self.options.name}
        if self.options.stream:
            fields["stream"] = True
        if "stream_options" in self.features:
            fields["stream_options"] = {"include_usage": True}
        if "cache_control" in self.features:
            fields["cache_control"] = {"type": "ephemeral"}
        if self.options.temperature is not None:
            fields["temperature"] = self.options.temperature
        if self.options.reasoning_effort:
            fields |= build_reasoning_fields(self.server, self.options.reasoning_effort)
        if tools := adapt_tools(prefix.tools, self.name, self.options.name):
            fields["tools"] = [{"type": "function", "function": self._build_function(tool)} for tool in tools]
        system = encode({"role": "system", "content": prefix.system}) if prefix.system else b""
        return self.open_body(fields, "messages") + system

    def _build_function(self, tool: Declaration) -> Json:
        if "strict" in self.features:
            return build_openai_function(tool)
        return {"name": tool.name, "description": tool.description, "parameters": tool.schema}

    def encode_turn(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        first = messages[0]
        if first.role == "assistant":
            return encode(self._build_assistant_message(first, is_stale))
        if first.role == "user":
            follows_results = previous is not None and previous.role == "tool"
            return encode_items(self._build_user_messages(first.text, first.media, follows_results))
        items = [
            {"role": "tool", "tool_call_id": self._sanitize_call_id(message.call_id, previous), "content": message.text}
            for message in messages
        ]
        media = [item for message in messages for item in message.media]
        if media:  # tool results can contain only text
            items += self._build_user_messages("Attached to the tool results above:", media, follows_results=True)
        return encode_items(items)

    def _build_user_messages(self, text: str, media: Sequence[Media], follows_results: bool) -> list[Json]:
        message: Json = {"role": "user", "content": text}
        if media:
            text_parts = [{"type": "text", "text": text}] if text else []
            message["content"] = text_parts + [self._build_media_part(item) for item in media]
        if self.is_mistral and follows_results:
            return [MISTRAL_FILLER_MESSAGE, message]
        return [message]

    def _build_media_part(self, media: Media) -> Json:
        url = build_media_url(media)
        if media.type != PDF_MEDIA_TYPE:
            return {"type": "image_url", "image_url": {"url": url}}
        if self.is_mistral:
            return {"type": "document_url", "document_url": url}
        return {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": url}}

    def _sanitize_call_id(self, call_id: str, reply: Message | None) -> str:
        if self.is_mistral:
            return sanitize_call_id(call_id, MISTRAL_CALL_ID_PATTERN)
        if self.is_author_of(reply):
            return call_id
        return sanitize_call_id(call_id, CALL_ID_PATTERN)

    def _build_assistant_message(self, message: Message, is_stale: bool) -> Json:
        item: Json = {"role": "assistant", "content": message.text or self._get_empty_content(message)}
        is_author = self.is_author_of(message)
        native = unpack_blocks(message.native) if is_author and message.protocol == self.name else {}
        if native.pop(THINK_TAGS_KEY, False):
            item["content"] = f"{OPEN_TAG}{message.reasoning}{CLOSE_TAG}{message.text}"
        call_extras = native.pop("tool_calls", ())
        if message.calls:
            calls = [self._build_call(call, message) for call in message.calls]
            if not is_stale:
                for call, extra_fields in zip(calls, call_extras, strict=False):
                    call |= extra_fields
            lacks_signature = is_stale or not is_author
            if lacks_signature and (self.is_google or any("extra_content" in extra for extra in call_extras)):
                calls[0] |= UNSIGNED_CALL_FIELDS
            item["tool_calls"] = calls
            if self.is_deepseek:  # DeepSeek requires this field beside calls, even those of another model
                item["reasoning_content"] = ""
        if native:
            item |= _restore_native_fields(native, message, is_stale)
        return item

    def _get_empty_content(self, message: Message) -> str | None:
        """Return the `content` of an assistant message that has no text."""
        if message.calls:
            return None
        return MISTRAL_FILLER_MESSAGE["content"] if self.is_mistral else ""

    def _build_call(self, call: Call, reply: Message) -> Json:
        function = {"name": sanitize_tool_name(call.tool), "arguments": sanitize_arguments(call)}
        return {"id": self._sanitize_call_id(call.id, reply), "type": "function", "function": function}

    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        fields: Json = {}
        if max_tokens := request_options.max_tokens or self.options.max_tokens:
            fields[self.max_tokens_key] = max_tokens
        if request_options.answer_only and prefix.tools:
            fields["tool_choice"] = "none"
        elif request_options.tool_choice and prefix.tools:
            fields["tool_choice"] = self._build_tool_choice(request_options.tool_choice)
        return self.close_body(fields)

    def _build_tool_choice(self, tool_choice: str) -> str | Json:
        if tool_choice == "required" or self.server == "llamacpp":  # llama.cpp's server ignores a named tool
            return "required"
        return {"type": "function", "function": {"name": tool_choice}}

    def create_decoder(self, context: DecoderContext) -> ChatDecoder:
        return ChatDecoder(context, is_self_hosted=self.is_self_hosted)


def _restore_native_fields(native: Json, message: Message, is_stale: bool) -> Json:
    """Return reasoning in the field where it was received. If `is_stale`, return only unsigned reasoning."""
    fields: Json = {key: message.reasoning for key in PLAIN_REASONING_KEYS if key in native}
    details = native.pop("reasoning_details", ())
    if is_stale:
        details = [detail for detail in details if not (detail.get("signature") or detail.get("data"))]
    if details:
        fields["reasoning_details"] = [restore_text(detail, "text", message.reasoning) for detail in details]
    if is_stale:
        return fields
    fields = native | fields
    if chunks := native.get("content"):
        thinking = {"thinking": [{"type": "text", "text": message.reasoning}]}
        fields["content"] = [chunk | thinking if chunk.get("type") == "thinking" else chunk for chunk in chunks]
        if message.text:
            fields["content"].append({"type": "text", "text": message.text})
    return fields
