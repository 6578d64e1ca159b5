"""The part of the transcript that the model sees, and its size in tokens."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..errors import UsageError
from .early_eviction import EvictionCandidates
from .messages import Message
from .prefix import PromptPrefix
from .state import RunState
from .tokens import estimate_text_tokens, estimate_tokens

Policy = Callable[[list[Message], int], Sequence[Message] | Awaitable[Sequence[Message]]]
WindowEntry = int | tuple[int, int] | Message
"""The index of a message; that index with the number of characters to show; or a synthetic message.

The number of characters includes the pinned instructions of a result. If it is smaller, they are removed too.
"""

DEFAULT_BUDGET = 100_000
MIN_WINDOW_TOKENS = 1_500
STUB_TOKENS = 30
MEDIA_REFUSED = "[This result has an image or a PDF that you cannot be shown.]"
USER_MEDIA_REFUSED = "[This message has an image or a PDF that you cannot be shown: the server rejected the request.]"


@dataclass(frozen=True)
class Context:
    """How the prompt is kept within bounds. The journal keeps everything regardless.

    Args:
        budget: The tokens of prompt above which it is compacted. None derives it from the model's context window.
        compact: False turns compaction off, so a prompt that exceeds the context window fails the run.
        result_chars: A longer tool result is truncated for the model.
        policy: Replaces the built-in compaction. It takes the messages and the budget, and returns those to keep.
        evict_early: Whether old results are also evicted within the budget, when that lowers the cost of the run.

    Raises:
        UsageError: `budget` or `result_chars` is not positive.
    """

    budget: int | None = None
    compact: bool = True
    result_chars: int = 8_000
    policy: Policy | None = None
    evict_early: bool = True

    def __post_init__(self) -> None:
        if self.budget is not None and self.budget < 1:
            raise UsageError(f"Context(budget=...) must be a positive number of tokens, not {self.budget}.")
        if self.result_chars < 1:
            raise UsageError(f"Context(result_chars=...) must be positive, not {self.result_chars}.")


def get_message_index(entry: WindowEntry) -> int | None:
    """Return the index of `entry` in the transcript, or None for a synthetic message such as a summary."""
    if isinstance(entry, Message):
        return None
    return entry if isinstance(entry, int) else entry[0]


def split_head_and_tail(text: str, total_chars: int, pinned_chars: int = 0) -> tuple[str, str]:
    tail_chars = max(0, total_chars - pinned_chars) // 4
    return text[: total_chars - tail_chars], text[len(text) - tail_chars :]


def truncate_result(result: Message, max_chars: int, recall_tool_name: str, pinned_chars: int = 0) -> Message:
    """Return `result` as the model sees it when it may take `max_chars` characters. At 0, it is a stub.

    The first `pinned_chars` characters are shown whole, unless `max_chars` is 0.
    """
    size = len(result.text)
    if max_chars > 0 and size <= max_chars:
        return result
    hint = f' {recall_tool_name}(id="{result.handle}") reads it' if result.handle else ""
    if max_chars == 0 and pinned_chars:
        note = f"[Removed: {size:,} characters of instructions that are superseded or exceed the context window.{hint}]"
        return replace(result, text=note, media=())
    if max_chars == 0:
        attachments = f" and {len(result.media)} attachment(s)" if result.media else ""
        return replace(result, text=f"[Removed to save space: {size:,} characters{attachments}.{hint}]", media=())
    head, tail = split_head_and_tail(result.text, max_chars, pinned_chars)
    note = f"[Cut: {size - max_chars:,} of {size:,} characters are left out here, from offset {len(head)}.{hint}]"
    return replace(result, text=f"{head}\n{note}\n{tail}")


class ContextWindow:
    """The messages that the model sees: a cache over the state, which only `refresh` changes.

    `select_prefix` gives the system prompt and the tools. Its argument says whether part of the transcript is hidden.
    """

    def __init__(
        self,
        state: RunState,
        settings: Context,
        select_prefix: Callable[[bool], PromptPrefix],
        recall_tool_name: str,
        model_window: int | None,
    ) -> None:
        self.state = state
        self.settings = settings
        self.prefix = select_prefix(False)
        self.recall_tool_name = recall_tool_name
        self._select_prefix = select_prefix
        self.entries: list[WindowEntry] = []
        self.messages: list[Message] = []
        self.model_window = model_window  # the smallest among the models
        self.max_fallback_window: float = 0  # the largest, if there are several models; infinite if one is unknown
        self.eviction_candidates = EvictionCandidates()
        self._cumulative_tokens = [0.0]  # the estimate for the first n messages
        self._stubs: dict[tuple[int, int], Message] = {}  # rendered; each eviction lists all earlier stubs again
        self._has_hidden_content = False
        self._epoch = -1
        self._next_index = 0

    def continue_from(self, earlier: ContextWindow) -> None:
        """Take over the entries of a window with the same settings, whose state this one's extends."""
        self.prefix = earlier.prefix
        self.entries = earlier.entries
        self.messages = earlier.messages
        self.eviction_candidates = earlier.eviction_candidates
        self._cumulative_tokens = earlier._cumulative_tokens
        self._stubs = earlier._stubs
        self._has_hidden_content = earlier._has_hidden_content
        self._epoch = earlier._epoch
        self._next_index = earlier._next_index

    def refresh(self) -> None:
        """Catch up with the state, in time proportional to what has changed."""
        context = self.state.context
        if self._epoch != context.epoch:
            self._epoch = context.epoch
            self._next_index = context.compacted_at_index
            self.entries = []
            self.messages = []
            self.eviction_candidates = EvictionCandidates()
            self._cumulative_tokens = [0.0]
            self._has_hidden_content |= context.compaction is not None
            self.prefix = self._select_prefix(self._has_hidden_content)
            if context.compaction:
                for entry in context.compaction.view:
                    self._add_entry(entry)
                self._stubs = {
                    entry: message
                    for entry, message in zip(self.entries, self.messages, strict=True)
                    if isinstance(entry, tuple) and entry[1] == 0 and message.role == "tool"
                }
        if self.messages and self.messages[-1].calls:  # its arguments may have been repaired
            self.messages[-1] = self.render_entry(self.entries[-1])
        message_count = len(self.state.conversation.messages)
        for index in range(self._next_index, message_count):
            self._add_entry(index)
        self._next_index = message_count

    def _add_entry(self, entry: WindowEntry) -> None:
        message = self.render_entry(entry)
        is_changed = isinstance(entry, int) and message is not self.state.conversation.messages[entry]
        if is_changed and not self.is_search_result(message):
            self._has_hidden_content = True
            self.prefix = self._select_prefix(True)
        offset_tokens = self._cumulative_tokens[-1]
        tokens = estimate_tokens(message)
        if message.role == "assistant":
            self.eviction_candidates.add_reply(len(self.entries), offset_tokens)
        elif message.role == "tool":
            evictable_tokens = self._estimate_evictable_tokens(entry, message, tokens)
            self.eviction_candidates.add_result(len(self.entries), offset_tokens, evictable_tokens)
        self.entries.append(entry)
        self.messages.append(message)
        self._cumulative_tokens.append(offset_tokens + tokens)

    def _estimate_evictable_tokens(self, entry: WindowEntry, result: Message, result_tokens: float) -> float:
        if result_tokens < 2 * STUB_TOKENS or self.is_search_result(result):
            return 0
        index = get_message_index(entry)
        if index is None or index in self.state.conversation.user_results:
            return 0
        return max(0, result_tokens - STUB_TOKENS - estimate_text_tokens(self.get_instructions(index)))

    def is_search_result(self, message: Message) -> bool:
        """Whether `message` holds tool definitions. Evicting it saves nothing, since they would move to the prefix."""
        return self.prefix.catalog is not None and self.prefix.catalog.is_search_result(message)

    def get_instructions(self, message_index: int) -> str:
        """Return the pinned instructions with which the message starts, or ""."""
        conversation = self.state.conversation
        return conversation.messages[message_index].text[: conversation.pinned_chars.get(message_index, 0)]

    @property
    def is_early_eviction_due(self) -> bool:
        """Whether evicting the old results now costs less than keeping them."""
        if not self.settings.evict_early or self.settings.policy:
            return False
        # The first eviction declares `recall`, which changes the prefix.
        changed_prefix_tokens = 0 if self._has_hidden_content else self.prefix.estimated_tokens
        return self.eviction_candidates.is_eviction_cheaper(self.state.context.cache, changed_prefix_tokens)

    def render_entry(self, entry: WindowEntry) -> Message:
        if isinstance(entry, Message):
            return entry
        if isinstance(entry, tuple) and entry in self._stubs:
            return self._stubs[entry]
        conversation = self.state.conversation
        index, max_chars = self._unpack_entry(entry)
        message = conversation.messages[index]
        if isinstance(entry, int) and (catalog := self.prefix.catalog) and catalog.is_search_result(message):
            return catalog.expand_result(message)
        is_verbatim = message.role != "tool" or (index in conversation.user_results and isinstance(entry, int))
        if not is_verbatim:
            message = truncate_result(
                message, max_chars, self.recall_tool_name, conversation.pinned_chars.get(index, 0)
            )
        if message.media and index in self.state.context.omitted_media:
            note = MEDIA_REFUSED if message.role == "tool" else USER_MEDIA_REFUSED
            return replace(message, text=f"{message.text}\n{note}".lstrip(), media=())
        return message

    def _unpack_entry(self, entry: int | tuple[int, int]) -> tuple[int, int]:
        if isinstance(entry, int):
            return entry, self.settings.result_chars + self.state.conversation.pinned_chars.get(entry, 0)
        return entry

    def is_stale(self, index: int) -> bool:
        """Whether the prompt before `messages[index]` has changed since the model wrote that message."""
        entry = self.entries[index]
        return not isinstance(entry, int) or entry < self.state.context.changed_at_index

    def get_stored_texts(self, index: int) -> tuple[int, list[str]]:
        """Return the seq of the event behind `messages[index]`, and the parts of its text that the model sees."""
        entry = self.entries[index]
        if isinstance(entry, Message):
            return 0, []
        message_index, max_chars = self._unpack_entry(entry)
        original = self.state.conversation.messages[message_index]
        seq = self.state.conversation.source_seqs[message_index]
        if self.messages[index] is original:
            return seq, [original.text]
        pinned_chars = self.state.conversation.pinned_chars.get(message_index, 0)
        return seq, list(split_head_and_tail(original.text, max_chars, pinned_chars))

    def _get_calibration(self) -> tuple[float, float]:
        """Return the estimate for the last request and the provider's count of it, or zeros if there is no count."""
        measurement = self.state.context.measurement
        if measurement is None:
            return 0, 0
        message_count = min(measurement.message_count, len(self.messages))
        estimated = self.prefix.estimated_tokens + self._cumulative_tokens[message_count]
        if measurement.input_tokens < estimated / 4:  # some servers report nothing, or a constant
            return 0, 0
        return estimated, measurement.input_tokens

    @property
    def token_ratio(self) -> float:
        """Real tokens for each estimated one. A small prompt is mostly the provider's template, so it is ignored."""
        estimated, reported = self._get_calibration()
        return min(3.0, max(0.7, reported / estimated)) if estimated > 1_000 else 1.0

    @property
    def tokens(self) -> int:
        """The size of the next prompt: the provider's last count, plus an estimate of what was added since."""
        estimated, reported = self._get_calibration()
        added = self.prefix.estimated_tokens + self._cumulative_tokens[-1] - estimated
        return int(reported + added * self.token_ratio)

    def estimate_prompt_tokens(self, entries: Sequence[WindowEntry]) -> int:
        """Return the size of the prompt if a compaction left only `entries`."""
        message_tokens = sum(estimate_tokens(self.render_entry(entry)) for entry in entries)
        return int((self._select_prefix(True).estimated_tokens + message_tokens) * self.token_ratio)

    @property
    def size(self) -> int | None:
        """The model's context window in tokens, as far as it is known."""
        learned = self.state.context.learned_window
        if learned is None:
            return self.model_window
        return min(learned.tokens, self.model_window or learned.tokens)

    @property
    def budget(self) -> int:
        """The size of prompt above which it is compacted."""
        size = self.size
        requested = self.settings.budget or DEFAULT_BUDGET
        if size is None:
            return requested
        is_size_trusted = self.settings.budget and not self.state.context.learned_window
        return min(requested, int(size * (0.9 if is_size_trusted else 0.7)))

    def detect_truncation(self, reported_tokens: int, model_name: str) -> int | None:
        """If the server's count shows that it dropped part of the prompt, return the most tokens that it reads."""
        if not (self.settings.compact and MIN_WINDOW_TOKENS <= reported_tokens < self.tokens):
            return None
        previous_count = 0
        previous_tokens = 0
        measurement = self.state.context.measurement
        if measurement and (measurement.model, measurement.epoch) == (model_name, self.state.context.epoch):
            previous_count = measurement.message_count
            previous_tokens = measurement.input_tokens
        added_texts = [message.text for message in self.messages[previous_count:]]
        if previous_count == 0:
            added_texts.append(self.prefix.system)
        # A word is at least one token.
        min_added_tokens = 0.8 * sum(min(len(text.split()), len(text) / 6) for text in added_texts)
        min_expected_tokens = previous_tokens + min_added_tokens - self._count_droppable_reasoning_bytes(previous_count)
        if min_added_tokens <= 50 or reported_tokens >= min_expected_tokens:
            return None
        return max(reported_tokens, previous_tokens)

    def _count_droppable_reasoning_bytes(self, message_count: int) -> int:
        """Return an upper bound on the reasoning tokens in the first messages that a server may stop counting.

        Chat templates keep reasoning only since the last user message, or only for the last reply.
        """
        starts_turn = any(message.role == "user" for message in self.messages[message_count:])
        byte_count = 0
        for index in reversed(range(min(message_count, len(self.messages)))):
            message = self.messages[index]
            byte_count += len(message.reasoning.encode())
            if message.role == "user" or (message.role == "assistant" and not starts_turn):
                break
        return byte_count
