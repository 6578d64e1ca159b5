"""Parses the forms that a prompt may take."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..errors import UsageError
from .messages import NULL, Call, Media, Message, find_pairing_error, split_content
from .saved_messages import is_system_message, parse_messages, read_system_text

Content = str | Media | Sequence[str | Media]
Prompt = str | Media | Sequence[str | Media | Message | Mapping[str, Any]]

MAX_MESSAGE_CHARS = 10_000_000  # a message is never truncated, and a request holds several copies of it

# Several models reject a request that ends with an assistant message.
CONTINUE_FEEDBACK = Message("user", "Continue.", is_feedback=True)


class ParsedPrompt(NamedTuple):
    text: str
    media: tuple[Media, ...] = ()
    history: tuple[Message, ...] = ()
    system: str = ""


def parse_content(content: Content) -> tuple[str, tuple[Media, ...]]:
    parts: Any = [content] if isinstance(content, str | Media) else content
    if not (isinstance(parts, list | tuple) and all(isinstance(part, str | Media) for part in parts)):
        raise UsageError(f"A message is text, or a list of text and Media, not {content!r:.80}.")
    text, media = split_content(parts)
    if not (text.strip() or media):
        raise UsageError("The message is empty.")
    check_message_length(text)
    return text, media


def check_message_length(text: str) -> None:
    if len(text) > MAX_MESSAGE_CHARS:
        raise UsageError(
            f"A message may have at most {MAX_MESSAGE_CHARS:,} characters, not {len(text):,}. "
            "Let a tool read or search a larger text."
        )


def parse_prompt(prompt: Prompt) -> ParsedPrompt:
    items: Any = prompt
    if not (isinstance(items, list | tuple) and any(isinstance(item, Message | Mapping) for item in items)):
        return ParsedPrompt(*parse_content(items))
    # The message classes of the vendors' SDKs are pydantic models.
    items = [item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else item for item in items]
    system = [read_system_text(item) for item in items if is_system_message(item)]
    messages = parse_messages(item for item in items if not is_system_message(item))
    for message in messages:
        if message.role == "user":
            check_message_length(message.text)
    if messages and messages[-1].role == "user" and _is_empty(messages[-1]):
        raise UsageError("The last user message of the saved conversation is empty.")
    messages = _order_results([message for message in messages if not _is_empty(message)])
    if pairing_error := find_pairing_error(messages):
        raise UsageError(f"The saved conversation is not valid: {pairing_error}.")
    if not messages:
        raise UsageError("A saved conversation must have a message besides the system prompt.")
    last = messages.pop() if messages[-1].role == "user" else Message("user")
    if not (last.text or last.media) and messages[-1].role == "assistant":
        messages.append(CONTINUE_FEEDBACK)
    return ParsedPrompt(last.text, last.media, tuple(normalize_history(messages)), "\n\n".join(system))


def _is_empty(message: Message) -> bool:
    if message.role == "user":
        return not (message.text.strip() or message.media)
    has_content = message.text or message.calls or message.reasoning or message.media or message.native != NULL
    return message.role == "assistant" and not has_content


def _order_results(messages: list[Message]) -> list[Message]:
    """Providers match results to calls by id, in any order. The journal keeps them in call order."""
    ordered: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        remaining = list(group)
        for call in ordered[-1].calls if is_result and ordered else ():
            if result := next((message for message in remaining if message.call_id == call.id), None):
                remaining.remove(result)
                ordered.append(result)
        ordered += remaining
    return ordered


def normalize_history(messages: Sequence[Message]) -> Iterator[Message]:
    """Give each call a unique id, which some providers require, and each result its tool's name and a handle."""
    used_ids = set[str]()
    unanswered_calls = list[Call]()
    for index, message in enumerate(messages):
        if message.role == "tool":
            call = unanswered_calls.pop(0)
            yield replace(message, call_id=call.id, tool=call.tool, handle=f"0.{index}")
            continue
        for position, call in enumerate(message.calls):
            unanswered_calls.append(
                call if call.id and call.id not in used_ids else replace(call, id=f"saved_{index}_{position}")
            )
            used_ids.add(call.id)
        yield replace(message, calls=tuple(unanswered_calls))
