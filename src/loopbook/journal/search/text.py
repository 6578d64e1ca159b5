"""The searchable texts of an event, their normalization, and matching. Pure."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple

import msgspec

from ...core import events
from ...core.messages import Call

ROLES = ("user", "assistant", "reasoning", "call", "tool", "system")
SNIPPET_CHARS = 200
LEAD_CHARS = 50  # of context before the first match
MAX_HIGHLIGHTS_PER_PHRASE = 20
BLOCK_CHARS = 1_000
OVERLAP_CHARS = 20_000  # between the windows of a chunked text; twice the longest query
Range = tuple[int, int]

_ACCENTS = re.compile("[\u0300-\u036f\u00ad\u200b\ufeff\ufe0f]")  # and invisible characters
# Characters that look like ASCII but have no Unicode decomposition to it.
_LOOKALIKES = str.maketrans("\0\u00f8\u0142\u0111\u0131\u2018\u2019\u201c\u201d\u2010\u2013\u2014", " oldi''\"\"---")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Passage(NamedTuple):
    role: str
    text: str
    tool: str | None = None
    is_error: bool = False
    read_chunks: Callable[[], Iterable[str]] | None = None  # of a large text, which `text` follows

    def generate_segments(self) -> Iterable[str]:
        return chain(self.read_chunks(), [self.text]) if self.read_chunks else [self.text]

    def generate_windows(self) -> Iterator[str]:
        """Yield each segment with the end of the previous one, so that some window has all of a phrase."""
        overlap = ""
        for segment in self.generate_segments():
            window = overlap + segment
            yield window
            overlap = window[-OVERLAP_CHARS:]


class Snippet(NamedTuple):
    text: str
    highlights: list[Range]


def extract_passages(event: events.Event, read_chunks: Callable[[], Iterable[str]] | None = None) -> list[Passage]:
    """`read_chunks` yields the event's own text, which starts its first passage, if `event` has a placeholder."""
    passages = list(_generate_passages(event))
    if read_chunks and passages:
        passages[0] = passages[0]._replace(read_chunks=read_chunks)
    return [passage for passage in passages if passage.text or passage.tool or passage.read_chunks]


def _generate_passages(event: events.Event) -> Iterator[Passage]:
    match event:
        case events.Replied():
            yield from _list_reply_passages(event.text, event.reasoning, event.calls)
        case events.CallFinished():
            yield Passage("tool", f"{event.text}\n{event.traceback}".rstrip(), event.tool, event.is_error)
        case events.Completed():
            yield Passage("tool", event.text, event.tool or None, event.is_error)
        case events.Started():
            yield Passage("user", event.text)
            for message in event.history:
                if message.role == "assistant":
                    yield from _list_reply_passages(message.text, message.reasoning, message.calls)
                else:
                    yield Passage(message.role, message.text, message.tool or None, message.is_error)
        case events.Sent() | events.Steered() | events.Decided():
            yield Passage("user", event.text)
        case events.Returned():
            yield Passage("assistant", event.text)
        case events.Emitted():
            yield Passage("user", f"{event.name} {event.payload}")
        case events.CallOpened():
            yield Passage("call", f"{event.name} {event.arguments}", event.tool)
        case events.CallCleared() | events.Asked():
            if event.arguments:
                yield Passage("call", event.arguments, event.tool)
            if isinstance(event, events.Asked) and event.detail:
                yield Passage("system", event.detail, event.tool, event.about == "in_doubt")
        case events.RequestFailed():
            yield Passage("system", event.error, None, True)
        case events.Nudged():
            yield Passage("system", event.text)
        case events.Ended():
            yield Passage("system", event.reason, None, event.status == "failed")


def _list_reply_passages(text: str, reasoning: str, calls: Sequence[Call]) -> list[Passage]:
    call_passages = [Passage("call", call.arguments, call.tool) for call in calls]
    return [Passage("assistant", text), Passage("reasoning", reasoning), *call_passages]


def list_variants(text: str) -> list[str]:
    """Return `text` and, if it differs, `text` with its JSON escapes decoded: arguments and many results are JSON."""
    text = unicodedata.normalize("NFC", text)
    if "\\" not in text:
        return [text]
    unescaped = unicodedata.normalize("NFC", _ESCAPES.sub(_decode_escapes, text))
    return [text] if unescaped == text else [text, unescaped]


def _decode_escapes(escapes: re.Match[str]) -> str:
    try:
        return msgspec.json.decode(f'"{escapes[0]}"', type=str)
    except msgspec.DecodeError:  # a lone surrogate
        return escapes[0]


class _FoldTable(dict[int, str]):
    """A table for `str.translate` that computes each entry on first use."""

    def __missing__(self, code_point: int) -> str:
        casefolded = unicodedata.normalize("NFKD", chr(code_point)).casefold()
        unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", casefolded))
        self[code_point] = unicodedata.normalize("NFC", unaccented).translate(_LOOKALIKES)
        return self[code_point]


_FOLD_TABLE = _FoldTable()


def fold_text(text: str) -> str:
    """Remove case and accents. Each character is folded separately, so that offsets can be mapped back."""
    if text.isascii():
        return text.lower().replace("\0", " ")
    return text.translate(_FOLD_TABLE)


class Pattern:
    """Matches a text that contains all the folded `phrases`, with any whitespace between their words."""

    def __init__(self, phrases: Sequence[str]) -> None:
        self.phrases = phrases
        self._regexes = [re.compile(r"\s+".join(map(re.escape, phrase.split()))) for phrase in phrases]

    def find_snippet(self, passage: Passage) -> Snippet | None:
        """Return one line around the first match, or None if `passage` does not match."""
        if passage.read_chunks is None:
            return self._match_text(passage.text, self._regexes)
        first_match = self._scan_windows(passage)
        if first_match is None:
            return None
        index, regexes = first_match
        adjacent_segments = islice(passage.generate_segments(), max(0, index - 1), index + 2)
        return self._match_text("".join(adjacent_segments), regexes[:1])

    def _scan_windows(self, passage: Passage) -> tuple[int, list[re.Pattern[str]]] | None:
        """If every phrase is in some window, return the index of the first window with any, and their regexes."""
        first_match = None
        unmatched = self._regexes
        for index, window in enumerate(passage.generate_windows()):
            folded_variants = [fold_text(variant) for variant in list_variants(window)]
            matched = [regex for regex in unmatched if any(map(regex.search, folded_variants))]
            unmatched = [regex for regex in unmatched if regex not in matched]
            if matched or not unmatched:
                first_match = first_match or (index, matched)
            if not unmatched:
                return first_match
        return None

    def _match_text(self, text: str, required_regexes: list[re.Pattern[str]]) -> Snippet | None:
        for variant in list_variants(text):
            folded = fold_text(variant)
            if all(regex.search(folded) for regex in required_regexes):
                spans = [
                    match.span()
                    for regex in self._regexes
                    for match in islice(regex.finditer(folded), MAX_HIGHLIGHTS_PER_PHRASE)
                ]
                return _build_snippet(variant, _unfold_ranges(variant, sorted(spans)))
        return None


def _unfold_ranges(text: str, ranges: list[Range]) -> list[Range]:
    """Map `ranges` from the folded text to `text`. They are exact only near the first, which a snippet shows."""
    if text.isascii() or not ranges:
        return ranges
    offset = 0
    folded_offset = 0
    while True:
        folded_length = len(fold_text(text[offset : offset + BLOCK_CHARS]))
        if folded_offset + folded_length > ranges[0][0]:
            break
        offset += BLOCK_CHARS
        folded_offset += folded_length
    window = text[offset : offset + 2 * BLOCK_CHARS]
    folded_ends = list(accumulate(len(_FOLD_TABLE[ord(character)]) for character in window))
    unfolded_ranges = []
    for folded_start, folded_end in ranges:
        start = offset + bisect_right(folded_ends, folded_start - folded_offset)
        end = offset + bisect_left(folded_ends, folded_end - folded_offset) + 1
        unfolded_ranges.append((start, end))
    return unfolded_ranges


def _build_snippet(text: str, ranges: list[Range]) -> Snippet:
    first_match_start = ranges[0][0] if ranges else 0
    position = max(0, first_match_start - LEAD_CHARS)
    snippet_end = position + SNIPPET_CHARS
    line = "…" if position else ""
    highlights = []
    for match_start, match_end in ranges:
        start = max(match_start, position)
        end = min(match_end, snippet_end)
        if start < end:
            line += _collapse_whitespace(text[position:start])
            matched_text = _collapse_whitespace(text[start:end])
            highlights.append((len(line), len(line) + len(matched_text)))
            line += matched_text
            position = end
    line += _collapse_whitespace(text[position:snippet_end])
    if snippet_end < len(text):
        line += "…"
    return Snippet(line, highlights)


def _collapse_whitespace(text: str) -> str:
    return re.sub(r"\s+", " ", text)
