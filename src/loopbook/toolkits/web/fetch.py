"""The `fetch` tool, which returns the text of a document one page at a time."""

import math
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import NamedTuple

from yarl import URL

from ..._internal import threads
from ...errors import MissingExtra, ToolError
from ...tools.definition import tool
from .download import Downloader, validate_url
from .extract import extract_text

PAGE_CHARS = 5_000
MAX_CACHED_DOCUMENTS = 16


class _Document(NamedTuple):
    source: str
    text: str


def create_fetch_tool(downloader: Downloader) -> Callable[..., Awaitable[str]]:
    if not (find_spec("trafilatura") and find_spec("pypdf")):
        raise MissingExtra("web")
    cache: dict[URL, _Document] = {}  # keeps the later pages of a document consistent with its first

    @tool(effect="read", timeout=120)
    async def fetch(url: str, page: int = 1) -> str:
        """Read the main text of a web page or PDF."""
        url = url.strip().strip("<>")
        parsed_url = validate_url(url if "://" in url else f"https://{url}")
        document = cache.get(parsed_url) if page > 1 else None
        if document is None:
            document = await _load_document(downloader, parsed_url)
            cache[parsed_url] = document
            for evicted_url in list(cache)[:-MAX_CACHED_DOCUMENTS]:
                cache.pop(evicted_url, None)
        return _format_page(document, max(page, 1))

    return fetch


async def _load_document(downloader: Downloader, url: URL) -> _Document:
    download = await downloader(url)
    source = download.url if download.url == str(url) else f"{download.url} (asked for as {url})"
    return _Document(source, await threads.call_user_function(extract_text, download))


def _format_page(document: _Document, page: int) -> str:
    page_count = math.ceil(len(document.text) / PAGE_CHARS)
    if page > page_count:
        raise ToolError(f"The last page of {document.source} is {page_count}.")
    text = document.text[(page - 1) * PAGE_CHARS : page * PAGE_CHARS]
    if page < page_count:
        text += f"\n[Page {page} of {page_count}. For more, fetch it with page={page + 1}.]"
    return f"Source: {document.source}\n\n{text}"
