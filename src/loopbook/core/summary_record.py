"""The message that replaces old turns: the model's summary, what the user said, completed writes, instructions."""

from collections import Counter
from collections.abc import Callable, Sequence

from .messages import Message
from .tokens import BYTES_PER_TOKEN, estimate_text_tokens
from .tool_calls import ToolCallState
from .view import RunView

_SUMMARY_START = "<summary>\n"
_SUMMARY_END = "\n</summary>"
_TOKENS_PER_LINE = 2


def build_summary_record(
    run: RunView,
    summary: str,
    *,
    instructions: Sequence[str],
    is_replaced: Callable[[int], bool],
    available_tokens: int,
    recall_tool_name: str,
) -> Message:
    """`is_replaced` tells, by its index, whether a message leaves the prompt. `instructions` are included whole."""
    sections = [f"Earlier turns were replaced by this record. {recall_tool_name}(search=...) searches them in full."]
    if summary or instructions:  # `extract_summary` must not find these tags in the instructions
        sections.append(_SUMMARY_START + summary[: max(1_000, available_tokens)] + _SUMMARY_END)
    if user_texts := [quote_user_text(run, index) for index in list_user_texts(run) if is_replaced(index)]:
        title = "The user also said, word for word"
        sections.append(_format_list(title, user_texts, available_tokens / 3, f'{recall_tool_name}(id="user")'))
    if writes := list_completed_writes(run):
        counts = ", ".join(f"{count} x {tool}" for tool, count in Counter(write.call.tool for write in writes).items())
        lines = [f"{write.handle} {write.call.tool} {write.arguments[:200]}" for write in writes]
        title = f"Already done, not to be repeated ({counts})"
        sections.append(_format_list(title, lines, available_tokens / 10, f'{recall_tool_name}(id="writes")'))
    if instructions:
        sections += ["These instructions, from earlier tool results, still apply:", *instructions]
    return Message("user", "\n\n".join(sections))


def extract_summary(record: Message) -> str:
    return record.text.partition(_SUMMARY_START)[2].partition(_SUMMARY_END)[0]


def list_completed_writes(run: RunView) -> list[ToolCallState]:
    return [
        call for call in run.calls if call.effect not in (None, "read") and call.result and not call.result.is_error
    ]


def list_user_texts(run: RunView) -> list[int]:
    """Return the indexes of all messages that a person wrote, including answers and denial reasons."""
    return sorted([*run.user_message_indexes, *run.user_results])


def quote_user_text(run: RunView, index: int) -> str:
    """Return the text of message `index`, with the call that it responds to or the `recall` id of its media."""
    message = run.messages[index]
    if call := run.user_results.get(index):
        return f"(in response to {call.tool} {call.arguments[:200]}) {message.text}"
    if message.media:
        return f'{message.text} [{len(message.media)} attachment(s), id="{get_recall_id(message, index)}"]'
    return message.text


def get_recall_id(message: Message, index: int) -> str:
    return message.handle or f"message.{index}"


def _format_list(title: str, lines: list[str], max_tokens: float, recall_call: str) -> str:
    """List the `lines` that fit `max_tokens`, preferring the latest. `recall_call` retrieves the others."""
    included_lines: list[str] = []
    remaining_tokens = max_tokens
    max_line_chars = int(max_tokens * BYTES_PER_TOKEN / 2)
    for line in reversed(lines):
        if estimate_text_tokens(line) + _TOKENS_PER_LINE > remaining_tokens and len(line) > max_line_chars:
            line = f"{line[: max_line_chars // 2]} [cut; {recall_call} has all of it]"
        line_tokens = estimate_text_tokens(line) + _TOKENS_PER_LINE
        if line_tokens <= remaining_tokens:
            remaining_tokens -= line_tokens
            included_lines.append(f"- {line}")
    if omitted_count := len(lines) - len(included_lines):
        included_lines.append(f"({omitted_count} more do not fit here; {recall_call} lists all.)")
    return "\n".join([f"{title}:", *reversed(included_lines)])
