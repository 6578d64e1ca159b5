"""The built-in tool with which a model reads what was truncated, evicted or summarized."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from ..core.messages import Media, Message, parse_arguments
from ..core.summary_record import get_recall_id, list_completed_writes, list_user_texts, quote_user_text
from ..core.view import RunView
from ..errors import ToolError
from .context import ToolContext
from .definition import Tool, as_tool, tool

SNIPPET_CONTEXT_CHARS = 150
FOOTER_CHARS = 120


@cache
def build_recall_tool(name: str, result_chars: int) -> Tool:
    page_chars = max(result_chars - FOOTER_CHARS, result_chars // 2, 1)  # so that a page is never itself cut

    @tool(effect="read", name=name)
    def recall(context: ToolContext, search: str = "", id: str = "", offset: int = 0) -> str | list[str | Media]:
        """Look up what you saw earlier but was cut or removed: search for words, or read an id from an offset."""
        run = context.run
        assert run
        if search.strip():
            return _search_conversation(run, name, id, search.strip(), page_chars)
        if not id:
            raise ToolError("Give the id of a result, or words to search for.")
        text, media = _read_by_id(run, id, name)
        if not 0 <= offset <= len(text):
            raise ToolError(f"offset must be from 0 to {len(text)}.")
        end = offset + page_chars
        footer = f'\n[{len(text) - end:,} more: {name}(id="{id}", offset={end})]' if end < len(text) else ""
        excerpt = text[offset:end] + footer
        return [excerpt, *media] if media and offset == 0 else excerpt

    return as_tool(recall)


def _read_by_id(run: RunView, recall_id: str, own_name: str) -> tuple[str, tuple[Media, ...]]:
    if recall_id == "user":
        return "\n\n".join(quote_user_text(run, index) for index in list_user_texts(run)), ()
    if recall_id == "writes":
        lines = [f"{write.handle} {write.call.tool} {write.arguments}" for write in list_completed_writes(run)]
        return "\n".join(lines), ()
    for index in reversed(range(len(run.messages))):
        message = run.messages[index]
        if get_recall_id(message, index) == recall_id:
            return _format_message(message, own_name), message.media
    raise ToolError(f'No result has the id {recall_id!r:.50}. Ids look like "3.1". Leave it out to search all results.')


def _format_message(message: Message, own_name: str) -> str:
    """The searchable text of `message`: its text, the arguments of its calls and the names of its media."""
    lines = [message.text] if message.text else []
    for call in message.calls:
        if call.tool != own_name:
            lines.append(f"{call.tool} {_format_value(parse_arguments(call.arguments) or call.arguments)}")
    lines += [f"[Attachment: {media.name} ({media.type})]" for media in message.media]
    return "\n".join(lines)


def _format_value(value: object) -> str:
    """Format a JSON value without string escapes, so that a phrase with quotes or line breaks matches."""
    lines = []
    stack = [("", value)]
    while stack:
        key, item = stack.pop()
        if isinstance(item, dict):
            stack += reversed(item.items())
        elif isinstance(item, list):
            stack += [(key, element) for element in reversed(item)]
        else:
            lines.append(f"{key}: {item}" if key else str(item))
    return "\n".join(lines)


def _search_conversation(run: RunView, own_name: str, first_id: str, query: str, max_chars: int) -> str:
    """Search the message `first_id`, then all messages, newest first, except the results of `recall` itself."""
    texts = {first_id: _read_by_id(run, first_id, own_name)[0]} if first_id else {}
    if texts and _contains_phrase(texts[first_id], query):
        return _search_texts([*texts.items()], query, max_chars)
    # A model often misremembers which result it was, and each match is labelled anyway.
    for index in reversed(range(len(run.messages))):
        message = run.messages[index]
        if message.tool != own_name:
            texts.setdefault(get_recall_id(message, index), _format_message(message, own_name))
    # A query often repeats words of the current prompt, so matches there must not displace the others.
    prompt_id = get_recall_id(run.messages[run.prompt_index], run.prompt_index)
    prompt_text = texts.pop(prompt_id, "")
    matches = _search_texts([*texts.items()], query, max_chars * 3 // 4)
    if not matches or _contains_phrase(prompt_text, query):
        prompt_matches = _search_texts([(prompt_id, prompt_text)], query, max_chars - len(matches))
        matches = f"{matches}\n{prompt_matches}".strip()
    return matches or f"Nothing matches {query!r:.100}. Try fewer or other words."


def _contains_phrase(text: str, phrase: str) -> bool:
    return next(_find_offsets(text, phrase), None) is not None


class _Hit(NamedTuple):
    recall_id: str
    text: str
    offset: int

    @property
    def snippet_start(self) -> int:
        return max(0, self.offset - SNIPPET_CONTEXT_CHARS)

    @property
    def snippet(self) -> str:
        return self.text[self.snippet_start : self.offset + 2 * SNIPPET_CONTEXT_CHARS]

    def overlaps(self, other: _Hit) -> bool:
        return self.recall_id == other.recall_id and abs(self.offset - other.offset) < SNIPPET_CONTEXT_CHARS


def _search_texts(texts: list[tuple[str, str]], query: str, max_chars: int) -> str:
    """Find the exact phrase in `texts`, which are pairs of id and text, or else passages with its words."""
    hits = _find_hits(texts, query.strip()) or _rank_word_hits(texts, query)
    lines: list[str] = []
    included_hits: list[_Hit] = []
    remaining_chars = max_chars
    for hit in hits:
        if any(map(hit.overlaps, included_hits)):
            continue
        line = f"[{hit.recall_id} offset {hit.snippet_start}] {hit.snippet}"
        remaining_chars -= len(line) + 1
        if remaining_chars < 0 and lines:
            lines.append("[There are more matches. Search for something more specific.]")
            break
        lines.append(line)
        included_hits.append(hit)
    return "\n".join(lines)


def _rank_word_hits(texts: list[tuple[str, str]], query: str) -> list[_Hit]:
    """Return the passages with most of the words of `query`. Rare words score highest."""
    words = dict.fromkeys(re.findall(r"\w+", query.lower()))
    hits_by_word = {word: _find_hits(texts, word) for word in words}

    def score_hit(hit: _Hit) -> float:
        snippet = hit.snippet.lower()
        return sum(1 / len(hits) for word, hits in hits_by_word.items() if hits and word in snippet)

    candidates = [hit for hits in hits_by_word.values() for hit in hits[:200]]
    return sorted(candidates, key=score_hit, reverse=True)[:20]


def _find_hits(texts: list[tuple[str, str]], phrase: str) -> list[_Hit]:
    return [_Hit(recall_id, text, offset) for recall_id, text in texts for offset in _find_offsets(text, phrase)]


def _find_offsets(text: str, phrase: str) -> Iterator[int]:
    matches = re.finditer(re.escape(phrase), text, re.IGNORECASE)
    return (match.start() for match in islice(matches, 1_000))
