"""Separates the reasoning that a server leaves at the start of a reply's text, in `<think>` tags."""

from collections.abc import Sequence
from typing import Literal

from ...core.messages import Message

OPEN_TAG = "<think>"
CLOSE_TAG = "</think>"


class ThinkTagSplitter:
    """Splits one reply as it arrives. A tag after the start of the answer is ordinary text."""

    def __init__(self) -> None:
        self._state: Literal["start", "reasoning", "separator", "text"] = "start"
        self._pending = ""  # may be the start of a tag

    def feed(self, fragment: str) -> tuple[str, str]:
        """Return the reasoning and the text that `fragment` adds."""
        if self._state == "text":
            return "", fragment
        self._pending += fragment
        if self._state == "start":
            self._read_open_tag()
        reasoning = self._read_reasoning() if self._state == "reasoning" else ""
        if self._state == "separator":
            self._pending = self._pending.lstrip()
            if self._pending:
                self._state = "text"
        return reasoning, self._take_pending() if self._state == "text" else ""

    def flush(self) -> tuple[str, str]:
        """Return the reasoning and the text that are still buffered when the reply ends."""
        pending = self._take_pending()
        return (pending, "") if self._state == "reasoning" else ("", pending)

    def _take_pending(self) -> str:
        pending = self._pending
        self._pending = ""
        return pending

    def _read_open_tag(self) -> None:
        start = self._pending.lstrip()
        if start.startswith(OPEN_TAG):
            self._pending = start.removeprefix(OPEN_TAG)
            self._state = "reasoning"
        elif not OPEN_TAG.startswith(start):
            self._state = "text"

    def _read_reasoning(self) -> str:
        reasoning, close_tag, self._pending = self._pending.partition(CLOSE_TAG)
        if close_tag:
            self._state = "separator"
            return reasoning
        tag_offset = reasoning.rfind("<")
        if tag_offset >= 0 and CLOSE_TAG.startswith(reasoning[tag_offset:]):
            self._pending = reasoning[tag_offset:]
            return reasoning[:tag_offset]
        return reasoning


class PrefilledTagDetector:
    """Detects a reply whose opening tag was in the prompt, where some chat templates put it."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._fragments: list[str] = []
        self._tail = ""
        self._is_decided = False

    def feed(self, fragment: str) -> str | None:
        """If `fragment` completes the closing tag of such a reply, return all of its text with the opening tag."""
        if self._is_decided:
            return None
        self._fragments.append(fragment)
        recent_text = self._tail + fragment
        self._tail = recent_text[-len(CLOSE_TAG) :]
        if CLOSE_TAG not in recent_text:
            return None
        self._is_decided = True
        text = "".join(self._fragments)
        return None if self._may_be_quoted(text.partition(CLOSE_TAG)[0]) else OPEN_TAG + text

    def _may_be_quoted(self, preceding_text: str) -> bool:
        if OPEN_TAG in preceding_text or preceding_text.count("```") % 2:
            return True
        if preceding_text.endswith("\n"):  # as the templates write it
            return False
        is_in_input = any(message.role != "assistant" and CLOSE_TAG in message.text for message in self._messages)
        return is_in_input or preceding_text.endswith((" ", "`", '"', "'"))


def split_think_tags(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer in the complete `text`."""
    splitter = ThinkTagSplitter()
    reasoning, answer = splitter.feed(text)
    remaining_reasoning, remaining_answer = splitter.flush()
    return reasoning + remaining_reasoning, answer + remaining_answer
