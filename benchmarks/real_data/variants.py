"""Ablations. Each variant maps the names in loopbook that it replaces to their replacements."""

from collections.abc import Sequence

from loopbook.core.messages import Message
from loopbook.models.protocols.base import encode_items
from loopbook.models.protocols.chat import Chat


def _encode_without_reminder(
    chat: Chat, messages: Sequence[Message], previous: Message | None, is_stale: bool
) -> bytes:
    """Send results as user messages, which the chat template renders alike but without the reminder."""
    if messages[0].role != "tool":
        return Chat.encode_turn(chat, messages, previous, is_stale)
    texts = [f"<tool_response>\n{message.text}\n</tool_response>" for message in messages]
    return encode_items([{"role": "user", "content": text} for text in texts])


VARIANTS: dict[str, dict[str, object]] = {
    "default": {},
    "no-passage-ranking": {"loopbook.toolkits.files.reading.is_embedded_model": lambda _: False},
    "no-first-search": {"loopbook.models.local.grammar._has_file_tools": lambda _: False},
    "no-first-read": {"loopbook.models.request_options._is_first_request": lambda _: False},
    "no-forced-retry": {"loopbook.models.request_options._is_first_tool_error": lambda _: False},
    "no-reminder": {"loopbook.models.local.chat.LocalChat.encode_turn": _encode_without_reminder},
    "no-log-fallback": {"loopbook.toolkits.logs.fallback._search_alternatives": lambda *_: None},
    "long-log-results": {"loopbook.toolkits.logs.EMBEDDED_MAX_LIMIT": 50},
    "no-literal-hints": {"loopbook.toolkits.sql.query.find_unmatched_literals": lambda *_: []},
    "no-case-correction": {"loopbook.toolkits.sql.is_embedded_model": lambda _: False},
    "no-sql-answer-check": {"loopbook.agents.sql_answers.is_embedded_model": lambda _: False},
    "no-keys-or-values": {"loopbook.toolkits.sql.overview._format_section": lambda *_: ""},
}
