"""The `search` tool, which adds excerpts from the first pages to a search engine's results."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from itertools import islice, zip_longest

from ..._internal import threads
from ..._internal.clock import get_clock
from ..._internal.stemming import extract_stems
from ...errors import LoopbookError, ToolError
from ...tools.context import ToolContext, is_embedded_model
from ...tools.definition import tool
from .download import MAX_URL_CHARS, Downloader, validate_url
from .engines import MAX_RESULTS, SearchEngine, SearchResult, SearchResults, SearchUnavailableError, resolve_engine
from .extract import extract_text

MAX_QUERY_CHARS = 500
MAX_FIELD_CHARS = {"title": 150, "url": MAX_URL_CHARS, "snippet": 300}
EXCERPT_COUNT = 3
EXCERPT_CHARS = 400
EXCERPT_TIMEOUT_SECONDS = 15
ENGINE_TIMEOUT_SECONDS = 55

_MISSING_NAMES_MARKER = "None of these excerpts mentions"
_PROPER_NAME = re.compile(r"\b\w+[A-Z]\w*|(?<= )[A-Z]\w+")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?]) +(?=[A-Z])|\n+")


def create_search_tool(
    source: str | SearchEngine, downloader: Downloader | None = None
) -> Callable[..., Awaitable[str]]:
    """With a `downloader`, the first results include excerpts, because a small model does not fetch the pages."""
    engine = resolve_engine(source)

    @tool(effect="read", timeout=ENGINE_TIMEOUT_SECONDS + 5 + EXCERPT_TIMEOUT_SECONDS)
    async def search(query: str, context: ToolContext = ToolContext()) -> str:  # noqa: B008 (frozen)
        """Search the web. Gives titles, addresses and excerpts."""
        if not 0 < len(query.strip()) <= MAX_QUERY_CHARS:
            raise ToolError(f"Give a few words to search for, in at most {MAX_QUERY_CHARS} characters.")
        results = await _query_engine(engine, query.strip())
        if not results:
            return "Nothing was found. Try fewer or other words."
        summaries = [_format_result(result) for result in results]
        excerpts = []
        if downloader:
            excerpts = await asyncio.gather(
                *(_fetch_excerpt(downloader, result, query) for result in results[:EXCERPT_COUNT])
            )
        entries = [
            f"{summary}\n{excerpt}".strip() for summary, excerpt in zip_longest(summaries, excerpts, fillvalue="")
        ]
        text = "\n\n".join(entries)
        footer = _build_footer(query, text, includes_instructions=is_embedded_model(context))
        return f"{text}\n\n{footer}"

    return search


def _build_footer(query: str, text: str, includes_instructions: bool) -> str:
    """An engine always finds something, and the embedded model takes facts about a similar name for the answer."""
    names = dict.fromkeys(_PROPER_NAME.findall(query))
    missing_names = [name for name in names if name.lower() not in text.lower()]
    if missing_names:
        fact = f"{_MISSING_NAMES_MARKER} {' or '.join(missing_names)}."
        instruction = "Do not take facts about other things for it."
    else:
        fact = "These are only excerpts: fetch gives a whole page."
        instruction = "End your answer with Source: and the address."
    return f"{fact} {instruction}" if includes_instructions else fact


def reports_missing_names(tool_result: str) -> bool:
    """Whether `tool_result` has the footer that `_build_footer` writes when a name in the query was not found."""
    return _MISSING_NAMES_MARKER in tool_result


async def _query_engine(engine: SearchEngine, query: str) -> list[SearchResult]:
    try:
        async with get_clock().timeout(ENGINE_TIMEOUT_SECONDS):
            results: SearchResults = await threads.call_user_function(engine, query)
            return await threads.run_in_thread(lambda: list(islice(results, MAX_RESULTS)))  # a lazy iterator can block
    except LoopbookError:
        raise
    except TimeoutError:
        raise SearchUnavailableError("the request timed out") from None
    except Exception as error:
        raise SearchUnavailableError(f"{type(error).__name__}: {error}") from error


def _format_result(result: SearchResult) -> str:
    if not (isinstance(result, Mapping) and "url" in result):
        raise ToolError("The search function must return dictionaries with a title, a url and a snippet.")
    lines = []
    for field, max_chars in MAX_FIELD_CHARS.items():
        if result.get(field):
            lines.append(" ".join(str(result[field]).split())[:max_chars])
    return "\n".join(lines)


async def _fetch_excerpt(downloader: Downloader, result: SearchResult, query: str) -> str:
    try:
        async with get_clock().timeout(EXCERPT_TIMEOUT_SECONDS):
            download = await downloader(validate_url(str(result["url"])))
            text = await threads.call_user_function(extract_text, download)
            return await threads.run_in_thread(
                lambda: _select_sentences(text, extract_stems(query), _format_result(result))
            )
    except ToolError, TimeoutError:
        return "(This page could not be read.)"


def _select_sentences(text: str, stems: list[str], summary: str) -> str:
    """Return the sentences of `text` that contain the most `stems` and are not in `summary`, in document order."""

    def count_stems(sentence: str) -> int:
        return sum(stem in sentence.lower() for stem in stems)

    sentences = [part.strip("# ")[:EXCERPT_CHARS] for part in _SENTENCE_BOUNDARY.split(text)]
    candidates = [sentence for sentence in dict.fromkeys(sentences) if sentence not in summary]
    selected = set()
    remaining_chars = EXCERPT_CHARS
    for sentence in sorted(candidates, key=count_stems, reverse=True):
        remaining_chars -= len(sentence)
        if remaining_chars < 0:
            break
        selected.add(sentence)
    separator = " " if len(selected) == len(candidates) else " … "
    return separator.join(sentence for sentence in candidates if sentence in selected)
