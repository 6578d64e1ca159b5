"""Plans how to shrink a prompt that is over its budget, or that is cheaper without its old results. Pure.

Each compaction invalidates the provider's prompt cache, so it is rare and removes much: old results become stubs, and
if too much remains, a summary replaces the old turns.
"""

import math
from collections.abc import Sequence
from copy import copy

import msgspec
from msgspec import Struct

from ..errors import UsageError
from .context_state import ContextState
from .events import CallFinished, Compacted, Ended, RequestFailed
from .messages import Message, find_pairing_error, parse_arguments
from .pinning import MAX_PROMPT_SHARE, PinnedContent
from .summary_record import build_summary_record, extract_summary
from .tokens import BYTES_PER_TOKEN, estimate_text_tokens, estimate_tokens
from .view import RunView
from .window import ContextWindow, Policy, WindowEntry, get_message_index

TARGET_DIVISOR = 4  # a compaction aims for the available tokens divided by this
MAX_RECENT_SHARE = 0.75  # of the available tokens; the latest results are kept if their turns fit in it
MAX_OVERFLOWS = 6
MIN_TRUNCATED_CHARS = 80
TRUNCATION_NOTE_TOKENS = 50
SUMMARY_PROMPT = (
    "Pause the task. The conversation so far is about to be replaced by your summary of it. Write down "
    "what has been found out (with exact names, numbers and ids), what has been done, what failed, and "
    "what remains. Use at most {words} words. Reply with the summary alone and call no tool."
)


class Summarize(Struct, frozen=True):
    prompt: Message


class ApplyPolicy(Struct, frozen=True):
    policy: Policy


CompactionAction = Compacted | Summarize | ApplyPolicy | Ended


def plan_compaction(window: ContextWindow) -> CompactionAction | None:
    """Return what must happen before the next request, if anything."""
    context = window.state.context
    is_enabled = window.settings.compact
    if context.overflow_count and (not is_enabled or context.overflow_count > MAX_OVERFLOWS):
        cause = "compaction did not help" if is_enabled else "compaction is turned off"
        return _build_overflow_ending(context, f"the prompt does not fit the model's context window, and {cause}")
    if context.pending_summary is not None:
        return _CompactionPlanner(window).apply_summary(context.pending_summary)
    if not is_enabled or window.state.requests.partial_reply:
        return None
    if window.tokens <= window.budget:
        return _CompactionPlanner(window).plan_early_eviction() if window.is_early_eviction_due else None
    return _CompactionPlanner(window).plan()


def build_policy_compaction(window: ContextWindow, messages: Sequence[Message]) -> Compacted:
    """Return the compaction that leaves the `messages` which the user's policy returned."""
    if not (isinstance(messages, Sequence) and messages and all(isinstance(item, Message) for item in messages)):
        raise UsageError("Context(policy=...) must return a list of at least one Message.")
    if pairing_error := find_pairing_error(messages):
        raise UsageError(f"Context(policy=...) must keep calls and results together, but {pairing_error}.")
    if messages[0].role != "user":
        raise UsageError("Context(policy=...) must keep a user message first, such as the task.")
    entries_by_id = {id(message): entry for message, entry in zip(window.messages, window.entries, strict=True)}
    entries = tuple(entries_by_id.get(id(message), message) for message in messages)
    return Compacted("policy", entries, window.tokens, window.estimate_prompt_tokens(entries))


def can_compact_after(window: ContextWindow, overflow: RequestFailed) -> bool:
    """Whether another request would follow if `overflow` were recorded. It plans on a copy of the context."""
    trial = copy(window)
    trial.state = copy(window.state)
    context = copy(window.state.context)
    trial.state.context = context
    context.add_overflow(overflow, window.state.ledger.step_count)
    message_count = len(window.state.conversation.messages)
    while isinstance(action := plan_compaction(trial), Compacted):
        context.add_compaction(action, message_count)
        context.invalidate_prefix(message_count)
        trial.refresh()
    return not isinstance(action, Ended)


def _build_overflow_ending(context: ContextState, reason: str) -> Ended:
    if context.overflow_count:
        reason = f"{reason}. {context.overflow_error}"
    return Ended("failed", reason, "context_overflow")


def _is_stub(entry: WindowEntry) -> bool:
    return isinstance(entry, tuple) and entry[1] == 0


class _CompactionPlanner:
    def __init__(self, window: ContextWindow) -> None:
        self.window = window
        self.context = window.state.context
        self.conversation = window.state.conversation
        self.tokens = window.tokens
        self.window_tokens = window.size or math.inf
        self.max_prompt_tokens = MAX_PROMPT_SHARE * self.window_tokens
        self.pinned = PinnedContent(window)
        self.budget = self._choose_budget()
        self.available_tokens = self.budget - self.pinned.tokens
        self.protected_index = self._find_protected_index()

    def _find_protected_index(self) -> int | None:
        """Return the index in the window of the first turn with one of the latest results, if those turns fit."""
        index = self.window.eviction_candidates.first_recent_index
        if self.context.cache is None or index == 0:
            return None
        while self.window.messages[index].role == "tool":
            index -= 1
        tokens = sum(map(self.pinned.estimate_unpinned_tokens, self.window.entries[index:])) * self.window.token_ratio
        return index if tokens <= MAX_RECENT_SHARE * self.available_tokens else None

    def _choose_budget(self) -> int:
        """A large prompt raises a default budget. A large later prompt, or instructions, raise an explicit one too."""
        budget = self.window.budget
        is_later_prompt = self.conversation.user_message_indexes[:1] != [self.conversation.prompt_index]
        has_grown = (is_later_prompt or self.pinned.instructions) and self.pinned.tokens >= 0.7 * budget
        if self.window.settings.budget is None or has_grown:
            return int(max(budget, min(2 * self.pinned.tokens, self.max_prompt_tokens)))
        return budget

    @property
    def fits_window(self) -> bool:
        return self.tokens <= self.max_prompt_tokens

    @property
    def latest_compaction(self) -> Compacted | None:
        """The last compaction, if no message has been added since."""
        is_current = self.context.compacted_at_index == len(self.conversation.messages)
        return self.context.compaction if is_current else None

    def plan_early_eviction(self) -> Compacted | None:
        """Evict every result that is older than the latest ones."""
        entries = list(self.window.entries)
        for index in range(self.window.eviction_candidates.first_recent_index):
            if self._can_truncate(index) and not self.window.is_search_result(self.window.messages[index]):
                self._truncate_entry(entries, index, 0)
        if entries == self.window.entries:
            return None
        return Compacted("evict", tuple(entries), self.tokens, self.window.estimate_prompt_tokens(entries))

    def plan(self) -> CompactionAction | None:
        if self.tokens <= self.budget:
            return self.plan_early_eviction() if self.window.is_early_eviction_due else None
        if self.available_tokens <= 0:
            if self._may_fit_fallback():
                return None
            return _build_overflow_ending(
                self.context,
                f"the system prompt, tools and task take about {self.pinned.tokens:,} tokens, more than the context "
                f"budget of {self.budget:,}: shorten them, or raise Context(budget=...) or Model(context_window=...)",
            )
        if policy := self.window.settings.policy:
            is_already_applied = self.latest_compaction and (self.fits_window or not self.context.overflow_count)
            return self._send_or_fail() if is_already_applied else ApplyPolicy(policy)
        if self.fits_window and self.context.summary_failed_in_step:
            return None  # try again after the next step
        action = self._plan_eviction_or_summary()
        is_sufficient = isinstance(action, Summarize) or (
            isinstance(action, Compacted) and action.method == "evict" and action.tokens_after <= self.budget
        )
        if is_sufficient or self.protected_index is None:
            return action
        self.protected_index = None
        return self._plan_eviction_or_summary()

    def _may_fit_fallback(self) -> bool:
        """Whether only the smallest of several models rules out the prompt."""
        is_within_budget = self.tokens <= (self.window.settings.budget or math.inf)
        return is_within_budget and not self.context.overflow_count and self.tokens < self.window.max_fallback_window

    def _plan_eviction_or_summary(self) -> CompactionAction | None:
        entries = self._evict_results()
        tokens_after = self.window.estimate_prompt_tokens(entries)
        is_summary_useful = self._is_summary_useful(entries, tokens_after)
        should_skip_summary = self.context.summary_failure_count > 1 and tokens_after < self.budget
        if is_summary_useful and self.fits_window and not should_skip_summary:
            word_count = min(1_500, max(50, self.available_tokens // 16))
            return Summarize(Message("user", SUMMARY_PROMPT.format(words=word_count)))
        if entries != self.window.entries and (tokens_after < 0.9 * self.tokens or not self.fits_window):
            return Compacted("evict", tuple(entries), self.tokens, tokens_after)
        if is_summary_useful:  # the prompt is too long even to be summarized; `recall` still reaches what is dropped
            return self.apply_summary("")
        return self._send_or_fail()

    def _is_summary_useful(self, evicted_entries: list[WindowEntry], tokens_after_eviction: int) -> bool:
        if self.latest_compaction and self.latest_compaction.method == "summary":
            return False
        recent_entries = self._select_recent_entries(evicted_entries)
        retained_tokens = self.window.estimate_prompt_tokens(self.pinned.entries + recent_entries)
        replaced_indexes = self.pinned.instructions.keys() - map(get_message_index, recent_entries)
        retained_tokens += self.pinned.estimate_instruction_tokens(replaced_indexes)
        saved_tokens = tokens_after_eviction - retained_tokens
        is_still_large = tokens_after_eviction > self.pinned.tokens + self.available_tokens / 2
        return is_still_large and saved_tokens > self.available_tokens / TARGET_DIVISOR

    def _send_or_fail(self) -> Ended | None:
        """Nothing more can be removed. The prompt is sent over budget, unless the provider has already refused it."""
        if self.fits_window or not self.context.overflow_count:
            return None
        return _build_overflow_ending(
            self.context, f"the latest turn alone does not fit the context window of {self.window_tokens:,} tokens"
        )

    def _evict_results(self) -> list[WindowEntry]:
        """Replace old results by stubs, oldest first. Then truncate the last reply's results if they are too large."""
        messages = self.window.messages
        entries = list(self.window.entries)
        result_indexes = [index for index in range(len(messages)) if self._can_truncate(index)]
        reply_indexes = [index for index, message in enumerate(messages) if message.role == "assistant"]
        last_reply_index = max(reply_indexes, default=0)
        target_tokens = self.available_tokens / TARGET_DIVISOR
        excess_tokens = (self.tokens - self.pinned.tokens - target_tokens) / self.window.token_ratio
        for index in self._list_repeated_reads(result_indexes) + result_indexes:
            if excess_tokens > 0 and index < (self.protected_index or last_reply_index):
                excess_tokens -= self._truncate_entry(entries, index, 0)
        if self.protected_index is None:
            self._truncate_latest_results(entries, [index for index in result_indexes if index > last_reply_index])
        return entries

    def _list_repeated_reads(self, result_indexes: list[int]) -> list[int]:
        """Return those of `result_indexes` for which a later read with the same arguments succeeded."""
        if self.context.cache is None:
            return []
        state = self.window.state
        later_reads = set()
        repeated_indexes = []
        for index in reversed(result_indexes):
            message_index = get_message_index(self.window.entries[index])
            source = None if message_index is None else state.events[self.conversation.source_seqs[message_index]]
            if not isinstance(source, CallFinished):
                continue
            call = state.calls.get((source.step, source.position))
            read = (source.tool, msgspec.json.encode(parse_arguments(call.arguments), order="sorted"))
            if read in later_reads:
                repeated_indexes.append(index)
            elif call.effect == "read" and not source.is_error:
                later_reads.add(read)
        return repeated_indexes[::-1]

    def _truncate_latest_results(self, entries: list[WindowEntry], indexes: list[int]) -> None:
        """Limit the results at `indexes` to half of the available tokens, in equal parts."""
        messages = self.window.messages
        max_tokens = self.available_tokens / 2 / self.window.token_ratio
        if sum(self.pinned.estimate_unpinned_tokens(entries[index]) for index in indexes) <= max_tokens:
            return
        for index in indexes:
            text = messages[index].text
            chars_per_token = len(text) / estimate_text_tokens(text) if text else BYTES_PER_TOKEN
            max_chars = int((max_tokens / len(indexes) - TRUNCATION_NOTE_TOKENS) * chars_per_token)
            self._truncate_entry(entries, index, max_chars if max_chars >= MIN_TRUNCATED_CHARS else 0)

    def _can_truncate(self, index: int) -> bool:
        """A person's answer or denial reason is truncated only if it exceeds the context window."""
        message = self.window.messages[index]
        if message.role != "tool":
            return False
        if get_message_index(self.window.entries[index]) not in self.conversation.user_results:
            return True
        return self.pinned.tokens + estimate_tokens(message) * self.window.token_ratio > self.max_prompt_tokens

    def _truncate_entry(self, entries: list[WindowEntry], index: int, max_chars: int) -> float:
        """Show at most `max_chars` of the result `entries[index]`, and return the estimated tokens saved.

        Instructions are never shown in part. The selected ones come on top of `max_chars`, and others are removed.
        """
        message_index = get_message_index(entries[index])
        if message_index is None:
            return 0
        if message_index in self.pinned.instructions:
            max_chars += len(self.pinned.instructions[message_index])
        elif message_index in self.conversation.pinned_chars:
            max_chars = 0
        if entries[index] == (message_index, max_chars):
            return 0
        truncated = self.window.render_entry((message_index, max_chars))
        saved_tokens = estimate_tokens(self.window.render_entry(entries[index])) - estimate_tokens(truncated)
        if saved_tokens <= 0:
            return 0
        entries[index] = (message_index, max_chars)
        return saved_tokens

    def _select_recent_entries(self, entries: list[WindowEntry]) -> list[WindowEntry]:
        """Return the latest whole turns that fit the target size, and at least the last and the protected ones."""
        start = len(entries)
        remaining_tokens = (self.available_tokens // TARGET_DIVISOR) / self.window.token_ratio
        for index in reversed(range(len(entries))):
            entry = entries[index]
            message = self.window.render_entry(entry)
            remaining_tokens -= self.pinned.estimate_unpinned_tokens(entry)
            is_full = remaining_tokens < 0 and start <= (self.protected_index or len(entries) - 1)
            if is_full or entry in self.pinned.entries or isinstance(entry, Message):
                break
            if message.role != "tool":
                start = index
        return entries[start:]

    def apply_summary(self, summary: str) -> Compacted:
        """Replace the old turns by a record with `summary`, or with the previous summary if it is empty."""
        window = self.window
        recent_entries = self._select_recent_entries(
            self._evict_results() if self.tokens > self.budget else window.entries
        )
        first_recent_index = get_message_index(recent_entries[0]) if recent_entries else None
        end_index = first_recent_index or len(self.conversation.messages)
        previous_record = next((entry for entry in window.entries if isinstance(entry, Message)), None)
        if not summary and previous_record:
            summary = extract_summary(previous_record)
        whole_indexes = {get_message_index(entry) for entry in recent_entries if not _is_stub(entry)}
        record = build_summary_record(
            RunView(window.state),
            summary,
            instructions=[text for index, text in self.pinned.instructions.items() if index not in whole_indexes],
            is_replaced=lambda index: index < end_index and index not in self.pinned.entries,
            available_tokens=self.available_tokens,
            recall_tool_name=window.recall_tool_name,
        )
        entries = [*self.pinned.entries, *recent_entries]
        starts_with_first_prompt = entries[0] in self.conversation.user_message_indexes[:1]
        entries.insert(1 if starts_with_first_prompt else 0, record)
        return Compacted("summary", tuple(entries), self.tokens, window.estimate_prompt_tokens(entries))
