"""Builds request bodies incrementally, so that no message is encoded or hashed twice."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from ..core.events import Requested
from ..core.messages import NULL, Message
from ..core.prefix import PromptPrefix
from ..core.sink import Fragment, RequestDelta, RequestPart
from ..core.window import ContextWindow
from .media_placeholders import MediaPlaceholders
from .model import Model
from .protocols.base import RequestOptions, encode
from .request import ModelRequest

MIN_QUOTE_LENGTH = 48  # a reference to a shorter string saves no space
LONG_STRING_PATTERN = re.compile(rb'[^"\\]{%d,}' % MIN_QUOTE_LENGTH)  # finds signatures in native blocks
CONTINUE_MESSAGE = Message("user", "Continue.")

Quote = tuple[int, bytes]
"""The `seq` of an event, and bytes of a request that this event already stores."""


class EncodedRequest(NamedTuple):
    body: memoryview  # valid until the next request to the same model is encoded
    sha256: str
    delta: RequestDelta  # the journal's representation of `body`


class _PreviousRequest(NamedTuple):
    number: int
    sha256: str


class _TurnEnd(NamedTuple):
    """The values of a `_RequestBuffer` after it appended a turn."""

    message_count: int
    size: int
    last_message: Message | None


class RequestEncoder:
    """Encodes the requests of one run, with one buffer for each model."""

    def __init__(self, window: ContextWindow) -> None:
        self._window = window
        self._buffers: dict[Model, _RequestBuffer] = {}
        self._last_model: Model | None = None

    def continue_from(self, earlier: RequestEncoder) -> None:
        """Take over the window and the latest buffer of an earlier execution of the run by the same agent."""
        self._window.continue_from(earlier._window)
        if model := earlier._last_model:
            self._last_model = model
            self._buffers[model] = earlier._buffers[model]
            self._buffers[model].window = self._window

    def encode_request(self, request: ModelRequest) -> EncodedRequest:
        self._window.refresh()
        buffer = self._buffers.get(request.model)
        if buffer is None or not buffer.is_valid_for(request.prefix):
            buffer = _RequestBuffer(request.model, request.prefix, self._window, replaced=buffer)
            self._buffers[request.model] = buffer
        self._last_model = request.model
        return buffer.encode_request(request.options, request.summary_prompt)


class _RequestBuffer:
    """The head and the turns of one model's requests. It only grows, and is replaced when earlier bytes change."""

    def __init__(
        self, model: Model, prefix: PromptPrefix, window: ContextWindow, replaced: _RequestBuffer | None
    ) -> None:
        self._model = model
        self._prefix = prefix
        self.window = window
        self._epoch = window.state.context.epoch
        self._data = bytearray()
        self._size = 0  # the bytes of `_data` before the tail
        self._hash = sha256()
        self._message_count = 0
        self._last_message: Message | None = None
        # The journal has the first `_stored_size` bytes in request number `_base_number`, and lacks `_unstored_parts`.
        self._base_number = 0
        self._stored_size = 0
        self._unstored_parts: list[RequestPart] = []
        self._previous_request: _PreviousRequest | None = None
        self._messages = window.messages  # the window starts another list in each epoch
        self._stale_turns: list[_TurnEnd] = []  # they precede all other turns
        # After other compactions a buffer starts from nothing, which bounds the chain of a request's bases.
        compaction = window.state.context.compaction
        is_eviction = compaction is not None and compaction.method == "evict"
        self._replaced = replaced if is_eviction and replaced and replaced._prefix is prefix else None
        for blob in model.get_head_blobs(prefix):
            self._append_part(blob)
        self._reuse_stored_request()

    def is_valid_for(self, prefix: PromptPrefix) -> bool:
        return self._epoch == self.window.state.context.epoch and self._prefix is prefix

    def encode_request(self, options: RequestOptions, extra_message: Message | None) -> EncodedRequest:
        """Encode the next request. `extra_message` follows the window's messages in this request only."""
        self._reuse_previous_request()
        marked_parts = self._append_window()
        tail = self._model.protocol.encode_tail(self._prefix, options)
        if extra_message:
            tail = self._encode_turn([extra_message], is_stale=False) + tail
        tail_parts = [*marked_parts, Fragment(tail)]
        delta = RequestDelta(self._base_number, self._stored_size, [*self._unstored_parts, *tail_parts])
        body_size = self._size
        for part in tail_parts:
            body_size = self._write_at(body_size, part.data)
        body = memoryview(self._data)[:body_size]
        digest = self._compute_digest(body[self._size :])
        self._previous_request = _PreviousRequest(len(self.window.state.requests.seqs) + 1, digest)
        return EncodedRequest(body, digest, delta)

    def _reuse_previous_request(self) -> None:
        """Use the previous request as the base, if it was recorded. An inbox event can prevent that."""
        state = self.window.state
        previous = self._previous_request
        if previous and previous.number <= len(state.requests.seqs):
            event = state.events[state.requests.seqs[previous.number - 1]]
            if isinstance(event, Requested) and event.sha256 == previous.sha256:
                self._mark_stored(previous.number)

    def _append_window(self) -> list[RequestPart]:
        """Append the window's new messages, and return the turns that must follow them in this request only.

        A request may have few cache breakpoints, so a turn that has one, and each later turn, stays out of the buffer.
        """
        messages = self.window.messages
        start = self._model.protocol.find_cache_anchor(messages)
        if start is None or start < self._message_count:
            self._append_messages(len(messages))
            return []
        self._append_messages(start)
        parts: list[RequestPart] = []
        while start < len(messages):
            end = find_turn_end(messages, start, len(messages))
            turn, placeholders = self._load_turn(start, end)
            data = self._encode_messages(turn, messages[start - 1], self.window.is_stale(start))
            if not parts:
                data = self._model.protocol.add_cache_mark(data)
            parts += self._create_parts(data and b"," + data, start, end, placeholders)
            start = end
        return parts

    def _load_turn(self, start: int, end: int) -> tuple[list[Message], MediaPlaceholders]:
        """Return the messages from index `start` up to `end`, with placeholders for their media."""
        placeholders = MediaPlaceholders()
        turn = [
            placeholders.replace_media(message, self.window.get_stored_texts(index)[0]) if message.media else message
            for index, message in enumerate(self.window.messages[start:end], start)
        ]
        return turn, placeholders

    def _create_parts(self, data: bytes, start: int, end: int, placeholders: MediaPlaceholders) -> list[RequestPart]:
        """`data` encodes the messages from index `start` up to `end`."""
        quotes = [quote for index in range(start, end) for quote in self._collect_quotes(index)]
        if len(quotes) > 1:
            quotes = _sort_quotes(quotes, data)
        pieces = placeholders.split_turn(data)
        return [Fragment(piece, quotes) if isinstance(piece, bytes) else piece for piece in pieces]

    def _mark_stored(self, request_number: int) -> None:
        self._base_number = request_number
        self._stored_size = self._size
        self._unstored_parts = []

    def _reuse_stored_request(self) -> None:
        """After a resume, use the model's last stored request as the base, if encoding reproduces its bytes."""
        state = self.window.state
        for number in range(len(state.requests.seqs), 0, -1):
            event = state.events[state.requests.seqs[number - 1]]
            assert isinstance(event, Requested)
            if event.model != self._model.name or event.summary:
                continue
            if self._is_turn_boundary(event.messages):
                self._append_messages(event.messages)
                tail = self._model.protocol.encode_tail(self._prefix, RequestOptions())
                if self._compute_digest(tail) == event.sha256:
                    self._mark_stored(number)
            return

    def _is_turn_boundary(self, index: int) -> bool:
        messages = self.window.messages
        if index < len(messages):
            return messages[index].role != "tool"
        return index == len(messages)

    def _append_messages(self, message_count: int) -> None:
        """Append turns until the buffer has the first `message_count` messages of the window."""
        if replaced := self._replaced:
            self._replaced = None
            self._copy_common_turns(replaced, message_count)
        messages = self.window.messages
        while self._message_count < message_count:
            start = self._message_count
            end = find_turn_end(messages, start, message_count)
            turn, placeholders = self._load_turn(start, end)
            is_stale = self.window.is_stale(start)
            data = self._encode_turn(turn, is_stale)
            for part in self._create_parts(data, start, end, placeholders):
                self._append_part(part)
            self._message_count = end
            self._last_message = messages[end - 1]
            if self._ends_with_foreign_pause():
                self._append_part(Fragment(self._encode_turn([CONTINUE_MESSAGE], is_stale=False)))
                self._last_message = CONTINUE_MESSAGE
            if is_stale:
                self._stale_turns.append(_TurnEnd(end, self._size, self._last_message))

    def _copy_common_turns(self, replaced: _RequestBuffer, max_message_count: int) -> None:
        """Start with the turns of `replaced` that an eviction did not change, and with its request as the base."""
        replaced._reuse_previous_request()
        common_count = 0
        for old_message, message in zip(replaced._messages, self._messages[:max_message_count], strict=False):
            if old_message != message:
                break
            common_count += 1
        turns = replaced._stale_turns
        # The message after a turn must be common too, because it determines where and how that turn ends.
        turn_count = min(
            bisect_left(turns, common_count, key=attrgetter("message_count")),
            bisect_right(turns, replaced._stored_size, key=attrgetter("size")),
        )
        if turn_count == 0 or not self.window.is_stale(turns[turn_count - 1].message_count - 1):
            return
        self._stale_turns = turns[:turn_count]
        self._message_count, size, self._last_message = self._stale_turns[-1]
        self._append_part(Fragment(bytes(replaced._data[self._size : size])))
        self._mark_stored(replaced._base_number)

    def _ends_with_foreign_pause(self) -> bool:
        """Whether the last message is another model's paused reply, and no user message follows it.

        Only the model that paused accepts a history that ends with an assistant message.
        """
        last = self._last_message
        if last is None or last.role != "assistant" or last.calls or last.model == self._model.name:
            return False
        messages = self.window.messages
        return self._message_count >= len(messages) or messages[self._message_count].role == "assistant"

    def _encode_turn(self, messages: Sequence[Message], is_stale: bool) -> bytes:
        data = self._encode_messages(messages, self._last_message, is_stale)
        is_first_item = self._data[self._size - 1] == ord("[")
        return b"," + data if data and not is_first_item else data

    def _encode_messages(self, messages: Sequence[Message], previous: Message | None, is_stale: bool) -> bytes:
        if catalog := self._prefix.catalog:
            return self._model.protocol.encode_search_turn(messages, previous, is_stale, catalog)
        return self._model.protocol.encode_turn(messages, previous, is_stale)

    def _collect_quotes(self, index: int) -> list[Quote]:
        seq, texts = self.window.get_stored_texts(index)
        message = self.window.messages[index]
        texts += [message.reasoning, *(call.arguments for call in message.calls)]
        quotes = [encode(text)[1:-1] for text in texts if len(text) >= MIN_QUOTE_LENGTH]  # without the quotation marks
        if message.native is not NULL:
            quotes += LONG_STRING_PATTERN.findall(bytes(message.native))
        return [(seq, quote) for quote in quotes]

    def _append_part(self, part: RequestPart) -> None:
        data = part.data
        self._size = self._write_at(self._size, data)
        self._hash.update(data)
        self._unstored_parts.append(part)

    def _write_at(self, offset: int, data: bytes) -> int:
        """Replace everything from `offset` with `data`, and return the new size."""
        try:
            self._data[offset:] = data
        except BufferError:  # the previous body is a memoryview of the buffer, and is still referenced
            self._data = self._data[:offset] + data
        return len(self._data)

    def _compute_digest(self, tail: bytes | memoryview) -> str:
        body_hash = self._hash.copy()
        body_hash.update(tail)
        return body_hash.hexdigest()


def find_turn_end(messages: Sequence[Message], start: int, limit: int) -> int:
    """Return the exclusive end, at most `limit`, of the turn at `start`. Consecutive tool results form one turn."""
    end = start + 1
    while end < limit and messages[start].role == messages[end].role == "tool":
        end += 1
    return end


def _sort_quotes(quotes: list[Quote], data: bytes) -> list[Quote]:
    """Sort `quotes` by their offset in `data`, which depends on the protocol. The journal searches them in order."""
    offsets = []
    search_start = 0
    for _, text in quotes:
        offset = data.find(text, search_start)
        if offset >= 0:
            search_start = offset + len(text)
        else:
            offset = data.find(text)
        offsets.append(offset)
    return [quote for _, quote in sorted(zip(offsets, quotes, strict=True))]
