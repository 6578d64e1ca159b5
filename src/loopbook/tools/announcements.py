"""Detects an answer in which the embedded model announces a requested call, and does not make it."""

import re
from collections.abc import Mapping

from ..core.events import Nudged
from ..core.state import RunState
from .context import is_embedded_model_name
from .definition import Tool

# The answer's last sentence. One with a negation or a condition is no announcement.
ANNOUNCEMENT_PATTERN = re.compile(
    r"(?i)(?:^|[.!?]\s+|\n)(?:now,? )?(?:I will|I'll|let me) "
    r"(?![^.!?\n]*\b(?:not|never|if|when|once|after|until)\b)([^.!?\n]*)[.!]?\Z"
)
MAX_SENTENCE_CHARS = 300
NEGATION_PATTERN = re.compile(
    r"(?i)n['\u2019]t\b|\b(?:no|not|dont|never|nothing|without|instead of|stop|skip|cancel|avoid|forget)\b"
)
# A negation in a condition, as in "If db is not up, post a digest", does not apply to the verb.
CONDITION_PATTERN = re.compile(r"(?i)\b(?:if|when)\b[^,]*,")


def check_announced_call(text: str, state: RunState, tools: Mapping[str, Tool]) -> Nudged | None:
    """Require the call, at most once in a turn, if the user and the announcement use the verb of its tool's name.

    Only the user's latest message counts, because a steering message can withdraw the prompt's request in any words.
    """
    request = state.requests.latest
    if not (request and is_embedded_model_name(request.model)) or state.turn.rejection_count:
        return None
    announcement = ANNOUNCEMENT_PATTERN.search(text.strip()[-MAX_SENTENCE_CHARS:])
    if not announcement:
        return None
    conversation = state.conversation
    user_index = conversation.user_message_indexes[-1] if conversation.user_message_indexes else 0
    user_message, *later_messages = conversation.messages[user_index:]
    verbs = _extract_words(announcement[1]) & _extract_requested_words(user_message.text)
    called_names = {message.tool for message in later_messages}
    for name, tool in tools.items():
        is_safe = tool.declaration.effect == "read" or tool.options.approval is True  # the match may be wrong
        is_enabled = state.enabled_tool_names is None or name in state.enabled_tool_names
        if is_safe and is_enabled and name not in called_names and name.partition("_")[0].lower() in verbs:
            return Nudged(f"Call {name} now.", "check", code="announced_call", required_tool=name)
    return None


def _extract_requested_words(text: str) -> set[str]:
    """Return the words of `text` that are in no sentence with a negation."""
    sentences = re.split(r"[.!?]\s|\n", text)
    negated = [sentence for sentence in sentences if NEGATION_PATTERN.search(CONDITION_PATTERN.sub("", sentence))]
    return _extract_words(text) - _extract_words(" ".join(negated))


def _extract_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))
