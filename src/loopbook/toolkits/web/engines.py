"""Search engines. Each is a function from a query to results with the keys `title`, `url` and `snippet`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import msgspec

from ..._internal.http_request import NoResponseError, parse_http_url, send_request
from ..._internal.proxies import get_proxy_url
from ...errors import MissingExtra, ToolError, UsageError

SearchResult = Mapping[str, Any]
SearchResults = Iterable[SearchResult]
SearchEngine = Callable[[str], SearchResults | Awaitable[SearchResults]]

MAX_RESULTS = 6
CONTROL_QUERY = "how long to boil an egg"  # has results in every web search engine that is working


def resolve_engine(source: str | SearchEngine) -> SearchEngine:
    """Return the engine for `source`, which is a function, "ddgs" or the URL of a SearXNG server."""
    if callable(source):
        return source
    if source != "ddgs":
        return _create_searxng_engine(source)
    if not find_spec("ddgs"):
        raise MissingExtra("web")
    return _search_ddgs


class SearchUnavailableError(ToolError):
    """The engine failed for `reason`, so it is unknown whether the query has results."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Search is unavailable: {reason}. Try once more. If that fails, say that you cannot search.")


def _search_ddgs(query: str) -> SearchResults:
    """Query several public engines through the ddgs package, which needs no API key."""
    results = _query_ddgs(query)
    if not results and not _query_ddgs(CONTROL_QUERY):  # ddgs parses a block page with HTTP 200 as an empty result
        raise SearchUnavailableError("the engines return no results for any query, so they may be blocking requests")
    return [
        {"title": result.get("title"), "url": result.get("href"), "snippet": result.get("body")} for result in results
    ]


def _query_ddgs(query: str) -> list[dict[str, Any]]:
    from ddgs.exceptions import DDGSException

    from .ddgs_client import StatusCheckingClient

    try:
        return StatusCheckingClient(timeout=10).text(query, max_results=MAX_RESULTS)
    except DDGSException as error:
        if str(error) == "No results found.":  # ddgs has no exception class for this case
            return []
        # The message is omitted, because it can contain the proxy's URL and password.
        raise SearchUnavailableError(f"the engines refused or did not answer ({type(error).__name__})") from None


class _SearxngResponse(msgspec.Struct):
    results: list[dict[str, Any]]
    unresponsive_engines: list[Any] = []


def _create_searxng_engine(server_url: str) -> SearchEngine:
    """The user chose `server_url`, so it need not be public."""
    base_url = parse_http_url(server_url.strip())
    if base_url is None:
        raise UsageError("search must be 'ddgs', the http or https URL of a SearXNG server, or a function.")
    base_path = base_url.path.rstrip("/").removesuffix("/search")
    endpoint = base_url.with_path(f"{base_path}/search", keep_query=True)

    async def search_searxng(query: str) -> SearchResults:
        url = endpoint.update_query(q=query, format="json")
        proxy = get_proxy_url(str(endpoint))
        try:
            response = await send_request("GET", url, timeout=30, max_bytes=5_000_000, proxy=proxy)
        except NoResponseError as error:
            raise SearchUnavailableError(f"the SearXNG server failed: {error}") from None
        if response.status >= 300 and response.status not in (403, 404):  # these two suggest a configuration error
            raise SearchUnavailableError(f"the SearXNG server answered HTTP {response.status}")
        try:
            payload = msgspec.json.decode(response.body or b"", type=_SearxngResponse)
        except msgspec.DecodeError:
            hint = "The user must check its address, and that its settings list json under search.formats"
            reason = f"the SearXNG server gave no JSON results (HTTP {response.status}). {hint}"
            raise SearchUnavailableError(reason) from None
        if payload.unresponsive_engines and not payload.results:
            raise SearchUnavailableError("some of SearXNG's engines did not answer")
        return [result | {"snippet": result.get("content")} for result in payload.results]

    return search_searxng
