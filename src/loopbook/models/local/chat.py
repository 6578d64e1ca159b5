"""Chat Completions, adapted to a small model."""

from collections.abc import Mapping
from typing import Any

from ...core.prefix import PromptPrefix
from ..protocols.base import DecoderContext, Json, RequestOptions
from ..protocols.chat import Chat
from ..protocols.chat_decoder import ChatDecoder
from ..protocols.schemas import adapt_tools
from .decoder import LocalChatDecoder
from .grammar import build_grammar

DEFAULT_MAX_TOKENS = 2_048  # without a limit, a small model can repeat itself until the context window is full


class LocalChat(Chat):
    """Tunes the requests to the default model. Requests to a user's GGUF file are standard Chat Completions."""

    @property
    def is_default_model(self) -> bool:
        return not self.options.name

    def open_body(self, fields: Mapping[str, Any], turns_key: str, tail_key: str = "") -> bytes:
        if self.is_default_model:
            # Only the chat template receives the tools. With a `tools` field, the server rejects a custom grammar
            # and parses quoted tags as calls.
            fields = {"temperature": 0, **fields}
            fields["chat_template_kwargs"] = {"declared": fields.pop("tools", [])}
        return super().open_body(fields, turns_key, tail_key)

    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        if not self.is_default_model:
            return super().encode_tail(prefix, request_options)
        fields: Json = {"max_tokens": request_options.max_tokens or self.options.max_tokens or DEFAULT_MAX_TOKENS}
        if prefix.tools and "response_format" not in self.options.extra:  # `response_format` is a grammar too
            tools = adapt_tools(prefix.tools, self.name, self.options.name)
            fields["grammar"] = build_grammar(tools, request_options)
        return self.close_body(fields)

    def create_decoder(self, context: DecoderContext) -> ChatDecoder:
        if not self.is_default_model:
            return super().create_decoder(context)
        return LocalChatDecoder(context, is_self_hosted=True)
