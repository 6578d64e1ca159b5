"""The part of a prompt that compaction keeps whole: the prompts, and the instructions in results. Pure."""

import math
from collections.abc import Iterable

from .tokens import estimate_text_tokens, estimate_tokens
from .window import ContextWindow, WindowEntry, get_message_index

MAX_PROMPT_SHARE = 0.9  # of the context window
MAX_PINNED_SHARE = 0.75  # of the context window; instructions that would exceed it are not kept


class PinnedContent:
    """The pinned content of `window` at one moment.

    Attributes:
        entries: The prompts that no summary replaces.
        instructions: The instructions that are kept, by the index of their message in the transcript.
        tokens: The size of both, with the system prompt and the tools.
    """

    def __init__(self, window: ContextWindow) -> None:
        self._window = window
        self._conversation = window.state.conversation
        self._window_tokens = window.size or math.inf
        self.entries = self._select_prompts()
        prompt_tokens = window.estimate_prompt_tokens(self.entries)
        self.instructions = self._select_instructions(prompt_tokens)
        self.tokens = prompt_tokens + self.estimate_instruction_tokens(self.instructions)

    def _select_prompts(self) -> list[WindowEntry]:
        """No summary replaces the current prompt while it fits the window, nor the first prompt if both fit."""
        first: list[WindowEntry] = [*self._conversation.user_message_indexes[:1]]
        current: list[WindowEntry] = [self._conversation.prompt_index]
        both = [*dict.fromkeys(first + current)]
        for entries in (both, current):
            if self._window.estimate_prompt_tokens(entries) < MAX_PROMPT_SHARE * self._window_tokens:
                return entries
        return first

    def _select_instructions(self, prompt_tokens: int) -> dict[int, str]:
        """Return those that are not superseded and fit the window, preferring the latest."""
        remaining_tokens = MAX_PINNED_SHARE * self._window_tokens - prompt_tokens
        selected = {}
        for index in sorted({item.message_index for item in self._conversation.instructions.values()}, reverse=True):
            text = self._window.get_instructions(index)
            tokens = estimate_text_tokens(text) * self._window.token_ratio
            if tokens <= remaining_tokens:
                remaining_tokens -= tokens
                selected[index] = text
        return dict(reversed(selected.items()))

    def estimate_instruction_tokens(self, message_indexes: Iterable[int]) -> int:
        """Return the size of the `instructions` with those keys."""
        estimated_tokens = sum(estimate_text_tokens(self.instructions[index]) for index in message_indexes)
        return int(estimated_tokens * self._window.token_ratio)

    def estimate_unpinned_tokens(self, entry: WindowEntry) -> float:
        """Return the size of the part of `entry` that `tokens` does not count, without the `token_ratio`."""
        if entry in self.entries:
            return 0
        index = get_message_index(entry)
        instructions = "" if index is None else self.instructions.get(index, "")
        return max(0, estimate_tokens(self._window.render_entry(entry)) - estimate_text_tokens(instructions))
