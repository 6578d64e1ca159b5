"""Tools that search the web and read pages."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .download import download_page
from .engines import SearchEngine
from .fetch import create_fetch_tool
from .guard import AddressGuard
from .search import create_search_tool

__all__ = ["web_tools"]


def web_tools(*, search: str | SearchEngine = "ddgs", allow: str | Iterable[str] = ()) -> list[Callable[..., Any]]:
    """Create tools that search the web and read pages at public addresses.

    Args:
        search: `"ddgs"`, the URL of a SearXNG server, or a sync or async function that takes a query and returns
            dictionaries with the keys `title`, `url` and `snippet`.
        allow: Hosts that may be fetched although they are not public, as a list or a comma-separated string. An entry
            is a name, `*.domain`, `host:port`, an IP address or a network.

    Returns:
        The tools `search` and `fetch`, in that order.

    Raises:
        UsageError: If `search` or `allow` is invalid, or the `web` extra is not installed.
    """
    downloader = partial(download_page, AddressGuard(allow))
    return [create_search_tool(search, downloader), create_fetch_tool(downloader)]
