"""The interface of a wire protocol: messages to bytes, and bytes to a reply. Implementations do no I/O.

A request body is the head, then the turns joined by commas, then the tail. Each turn is encoded once, so its bytes
may depend only on the arguments of `encode_turn`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...core.events import Delta, ReasoningDelta, Replied, StopReason, TextDelta, ToolCallDelta
from ...core.messages import Declaration, Message, Usage
from ...core.prefix import PromptPrefix
from ..classification import classify_error_response
from .think_tags import ThinkTagSplitter

if TYPE_CHECKING:
    from ...core.tool_catalog import ToolCatalog

encode = msgspec.json.Encoder().encode
Json = dict[str, Any]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

STREAM_END_MARKER = b"[DONE]"
TOOL_SEARCH_FEATURE = "tool_search"
# Precedes a saved conversation that opens with the assistant, on protocols that require a user message first.
INITIAL_USER_MESSAGE = Message("user", "(Start of the conversation.)")


@dataclass(frozen=True)
class ProtocolOptions:
    """The settings of a `Model` that its protocol needs.

    Attributes:
        host: The part of the model name before the colon.
        name: The part of the model name after the colon.
        base_url: The server's base URL, without a trailing slash.
        stream: Whether to request server-sent events.
        max_tokens: The output token limit that the user set.
        extra: Fields that are added to every request body.
        context_window: The context window that the user set.
        key_header: The header that carries the API key. If None, the key is sent as a bearer token.
        strict: Whether to request constrained decoding of tool arguments.
        temperature: The sampling temperature that the user set.
        reasoning_effort: The reasoning effort that the user set.
        dropped_features: The optional features that the server has refused, which requests omit.
    """

    host: str
    name: str
    base_url: str = ""
    stream: bool = True
    max_tokens: int | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    context_window: int | None = None
    key_header: str | None = None
    strict: bool = True
    temperature: float | None = None
    reasoning_effort: ReasoningEffort | None = None
    dropped_features: frozenset[str] = frozenset()


class RequestOptions(Struct, frozen=True):
    """The settings that vary between requests. They are encoded after the messages, so the prefix stays cacheable.

    Attributes:
        answer_only: The tools stay declared, but the model must not call them.
        max_tokens: An output token limit below the model's own, derived from the cost limit.
        continuation: The provider's token for continuing a partial reply.
        is_first_request: The conversation has no reply yet, or it was compacted and the latest prompt has no reply.
        is_first_tool_error: The latest tool result is an error, and no earlier step of this turn had one.
        required_tool: The tool that the latest feedback requires the model to call, or an empty string.
        tool_choice: "required" or the name of the tool that the model must call, from `prepare_step`.
    """

    answer_only: bool = False
    max_tokens: int | None = None
    continuation: str = ""
    is_first_request: bool = False
    is_first_tool_error: bool = False
    required_tool: str = ""
    tool_choice: str = ""


class DecoderContext(Struct, frozen=True):
    """The parts of a request that its response's decoder needs.

    Attributes:
        emit: Receives each text, reasoning and tool call delta.
        prefix: The system prompt and the tool declarations.
        messages: The messages that were sent.
        partial_reply: The reply that this response continues. The decoded reply must include it.
        max_tokens: The output token limit that was sent.
        tool_choice: The `tool_choice` of the request's options.
    """

    emit: Callable[[Delta], None]
    prefix: PromptPrefix
    messages: Sequence[Message] = ()
    partial_reply: Replied | None = None
    max_tokens: int | None = None
    tool_choice: str = ""


class Decoder(ABC):
    """Assembles one reply. Any method may raise `Failure`."""

    def __init__(self, context: DecoderContext) -> None:
        self.context = context
        self.emit = context.emit
        self._text_splitter = ThinkTagSplitter()

    @abstractmethod
    def feed_event(self, data: bytes) -> None:
        """Consume the data of one server-sent event."""

    @abstractmethod
    def feed_document(self, body: bytes) -> None:
        """Consume the body of a response that was not streamed."""

    @abstractmethod
    def finish(self) -> Replied:
        """Return the reply. The caller adds its cost, and replaces missing or duplicate call ids."""

    @abstractmethod
    def get_usage(self) -> Usage:
        """Return the usage reported so far, which is billed even if the response then fails."""

    @abstractmethod
    def get_partial_output(self) -> str:
        """Return the text, reasoning and call arguments received so far, to estimate an incomplete reply's usage."""

    def count_billed_searches(self) -> int:
        """Return the number of provider-side web searches so far, which are billed even if the response then fails."""
        return 0

    def decode_error_response(self, status: int, headers: Mapping[str, str], body: bytes) -> Replied:
        """Handle a response whose `status` is not 200. A subclass may recover a reply from it."""
        raise classify_error_response(status, headers, body)

    def emit_deltas(self, reasoning: str, text: str) -> None:
        if reasoning:
            self.emit(ReasoningDelta(reasoning))
        if text:
            self.emit(TextDelta(text))

    def emit_raw_text(self, text: str) -> None:
        """Emit a fragment of the reply's text. The part inside leading `<think>` tags is emitted as reasoning."""
        self.emit_deltas(*self._text_splitter.feed(text))

    def flush_raw_text(self) -> None:
        self.emit_deltas(*self._text_splitter.flush())

    def emit_call_delta(self, position: int, tool: str, text: str) -> None:
        if text:
            self.emit(ToolCallDelta(position, tool, text))


class WireProtocol(ABC):
    name: ClassVar[str]
    default_max_tokens: ClassVar[int] = 32_000  # an output limit that all models of this protocol accept
    web_search_hosts: tuple[str, ...] = ()

    def __init__(self, options: ProtocolOptions) -> None:
        self.options = options

    @abstractmethod
    def build_url(self) -> str: ...

    def build_headers(self, key: str | None) -> dict[str, str]:
        if not key:
            return {}
        if self.options.key_header:
            return {self.options.key_header: key}
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def encode_head(self, prefix: PromptPrefix) -> bytes:
        """Encode the body up to the first turn. The result ends with `[` or with a list item."""

    @abstractmethod
    def encode_turn(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        """Encode one turn as zero or more comma-separated list items.

        Args:
            messages: One user message, one assistant message, or all tool results of one reply.
            previous: The message that precedes the turn.
            is_stale: Whether the preceding history has changed since the model wrote the turn, which invalidates
                its signatures.
        """

    @abstractmethod
    def encode_tail(self, prefix: PromptPrefix, request_options: RequestOptions) -> bytes:
        """Encode the rest of the body, starting with the `]` that closes the list of turns."""

    @abstractmethod
    def create_decoder(self, context: DecoderContext) -> Decoder: ...

    def encode_search_turn(
        self, messages: Sequence[Message], previous: Message | None, is_stale: bool, catalog: ToolCatalog
    ) -> bytes:
        """Encode one turn of a request that has deferred tools. A protocol with a native form overrides this."""
        from .dispatcher import wrap_message

        return self.encode_turn([wrap_message(message, catalog) for message in messages], previous, is_stale)

    def list_search_features(self) -> dict[str, tuple[str, ...]]:
        """Like `list_optional_features`, for requests that have deferred tools. It is empty with the dispatcher."""
        return {}

    def list_declared_tools(self, prefix: PromptPrefix) -> Sequence[Declaration]:
        """Return `prefix.tools`, without the dispatcher if tool search is native."""
        if prefix.catalog and self.list_search_features():
            return [tool for tool in prefix.tools if tool.name != prefix.catalog.dispatcher_name]
        return prefix.tools

    def prepend_initial_message(self, encoded_turn: bytes) -> bytes:
        """Put a user turn before an assistant turn that starts the conversation, for protocols that require one."""
        return self.encode_turn([INITIAL_USER_MESSAGE], None, is_stale=False) + b"," + encoded_turn

    def list_optional_features(self) -> dict[str, tuple[str, ...]]:
        """Return what loopbook adds to requests by itself, without what the user set or the server has refused.

        Each key may be put in `options.dropped_features`. Its value holds the wire names that the feature adds.
        """
        return {}

    def is_feature_enabled(self, feature: str) -> bool:
        return feature not in self.options.dropped_features

    def exclude_dropped_features(self, features: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        return {feature: names for feature, names in features.items() if self.is_feature_enabled(feature)}

    def get_default_max_tokens(self) -> int:
        """Return the length of the longest expected reply, if the user set no output token limit."""
        return self.default_max_tokens

    def find_cache_anchor(self, messages: Sequence[Message]) -> int | None:
        """Return the index of a recent assistant message that needs `add_cache_mark` in this request only, if any."""
        return None

    def add_cache_mark(self, turn: bytes) -> bytes:
        """Add a cache breakpoint to the result of `encode_turn`."""
        return turn

    def get_search_price(self) -> float:
        """Return the vendor's list price of one billed web search, in US dollars."""
        return 0.01

    def supports_web_search(self) -> bool:
        """Whether the host runs the search tool that `PromptPrefix.has_web_search` adds."""
        return self.options.host in self.web_search_hosts

    def is_author_of(self, message: Message | None) -> bool:
        """Whether this exact model wrote `message`. No other model can verify its signatures."""
        return message is not None and message.model == f"{self.options.host}:{self.options.name}"

    def accepts_native_blocks(self, message: Message) -> bool:
        """Whether `message` has native blocks from this protocol and host."""
        return message.protocol == self.name and message.model.startswith(f"{self.options.host}:")

    def open_body(self, fields: Mapping[str, Any], turns_key: str, tail_key: str = "") -> bytes:
        """Encode `fields`, overridden by `options.extra`, and open the list `turns_key`.

        The field `tail_key` is omitted, because `close_body` encodes it.
        """
        extra = self.options.extra
        merged = {**fields, **extra}
        merged.pop(tail_key, None)
        if "tools" in fields and "tools" in extra:  # provider-side tools are added to the agent's tools
            merged["tools"] = [*fields["tools"], *extra["tools"]]
        return encode(merged | {turns_key: []}).removesuffix(b"]}")

    def close_body(self, fields: Mapping[str, Any], tail_key: str = "") -> bytes:
        """Close the list of turns and encode `fields`, except those that `open_body` took from `options.extra`."""
        fields = {name: value for name, value in fields.items() if name == tail_key or name not in self.options.extra}
        if not fields:
            return b"]}"
        return b"]," + encode(fields).removeprefix(b"{")


def is_placeholder_fragment(fragment: str, earlier_fragments: Sequence[str]) -> bool:
    """Whether `fragment` is the empty object with which some servers open a stream of arguments."""
    return fragment.strip() == "{}" and not any(map(str.strip, earlier_fragments))


def describe_unsupported_item(item_type: str) -> tuple[StopReason, str]:
    """Return the stop reason and the detail of a reply that waits for an answer that loopbook cannot give."""
    return "unknown", f"it has an item of type {item_type!r:.80}, which loopbook cannot answer"


def add_response_identity(reply: Replied, response_id: object, response_model: object) -> Replied:
    return replace(reply, response_id=str(response_id or ""), response_model=str(response_model or ""))


def encode_items(items: Sequence[Json]) -> bytes:
    """Encode `items` as a JSON list without its brackets."""
    return encode(items)[1:-1]
