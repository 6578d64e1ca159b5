"""Reads the queries and the citations of a provider-side web search from a reply."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ...core.events import Replied
from ...core.messages import Citation
from .base import Json
from .fields import read_token_count


def add_anthropic_searches(reply: Replied, blocks: Sequence[Json], usage: Json) -> Replied:
    queries = [
        block["input"].get("query")
        for block in blocks
        if block["type"] == "server_tool_use" and block["name"] == "web_search" and isinstance(block["input"], dict)
    ]
    citations = [
        _create_citation(citation["url"], citation.get("title"), citation.get("cited_text"))
        for block in blocks
        if block["type"] == "text"
        for citation in block.get("citations") or ()
        if citation.get("url")
    ]
    return _add_searches(reply, queries, citations, read_token_count(usage, "server_tool_use", "web_search_requests"))


def count_anthropic_searches(blocks: Iterable[Json], usage: Json) -> int:
    """A stream reports the count only at its end. Until then, count the results, because an error is not billed."""
    results = [block.get("content") for block in blocks if block["type"] == "web_search_tool_result"]
    reported_count = read_token_count(usage, "server_tool_use", "web_search_requests")
    return reported_count or sum(isinstance(result, list) for result in results)


def add_responses_searches(reply: Replied, items: Sequence[Json], response: Json) -> Replied:
    searches = _list_search_actions(items)
    queries = [query for search in searches for query in search.get("queries") or [search.get("query")]]
    citations = [
        _parse_url_citation(annotation, part.get("text") or "")
        for item in items
        if item["type"] == "message"
        for part in item.get("content") or ()
        for annotation in part.get("annotations") or ()
        if annotation.get("url")
    ]
    return _add_searches(reply, queries, citations, count_responses_searches(items, response))


def count_responses_searches(items: Sequence[Json], response: Json) -> int:
    return read_token_count(response, "tool_usage", "web_search", "num_requests") or len(_list_search_actions(items))


def _list_search_actions(items: Sequence[Json]) -> list[Json]:
    actions = [item.get("action") or {} for item in items if item["type"] == "web_search_call"]
    return [action for action in actions if action.get("type", "search") == "search"]  # opening a page is free


def _parse_url_citation(annotation: Json, text: str) -> Citation:
    passage = text[annotation.get("start_index") or 0 : annotation.get("end_index") or 0]
    return _create_citation(annotation["url"], annotation.get("title"), passage)


def add_gemini_searches(reply: Replied, grounding: Json, is_billed_per_query: bool) -> Replied:
    """`grounding` is the candidate's `groundingMetadata`. A source that supports no passage is cited without text."""
    queries = list(filter(None, grounding.get("webSearchQueries") or ()))
    passages: dict[int, list[str | None]] = {}
    for support in grounding.get("groundingSupports") or ():
        for index in support.get("groundingChunkIndices") or ():
            passages.setdefault(index, []).append((support.get("segment") or {}).get("text"))
    citations = [
        _create_citation(page["uri"], page.get("title"), passage)
        for index, chunk in enumerate(grounding.get("groundingChunks") or ())
        if (page := chunk.get("web")) and page.get("uri")
        for passage in passages.get(index, [None])
    ]
    return _add_searches(reply, queries, citations, count_gemini_searches(grounding, is_billed_per_query))


def count_gemini_searches(grounding: Json, is_billed_per_query: bool) -> int:
    query_count = len(set(filter(None, grounding.get("webSearchQueries") or ())))
    return query_count if is_billed_per_query else min(query_count, 1)


def _create_citation(url: object, title: object, text: object) -> Citation:
    return Citation(str(url), str(title or ""), str(text or ""))


def _add_searches(
    reply: Replied, queries: Iterable[object], citations: Sequence[Citation], billed_count: int
) -> Replied:
    searches = tuple(str(query) for query in queries if query)
    if not (searches or citations or billed_count):
        return reply
    return replace(
        reply, searches=searches, citations=tuple(dict.fromkeys(citations)), billed_search_count=billed_count
    )
