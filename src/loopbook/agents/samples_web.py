"""The research agent's sample: four pages about a fictional message queue, whose facts no model knows."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from yarl import URL

from ..errors import ToolError
from ..toolkits.web.download import Download
from ..toolkits.web.engines import SearchResults
from ..toolkits.web.fetch import create_fetch_tool
from ..toolkits.web.search import create_search_tool

MAX_RESULTS = 3


class SamplePage(NamedTuple):
    title: str
    summary: str
    first_paragraph: str
    second_paragraph: str


PAGES = {
    "https://larkmq.example/docs/limits": SamplePage(
        "Lark MQ limits",
        "This page lists the size and retention limits of the Lark message queue.",
        "A message can be at most 768 KB. A queue keeps unread messages for 9 days, and then deletes them.",
        "One broker serves up to 4,000 queues. A larger message is refused with the error E413.",
    ),
    "https://larkmq.example/releases/3.2": SamplePage(
        "Lark MQ 3.2 release notes",
        "What changed in version 3.2 of Lark MQ, and how to upgrade.",
        "The default port moves from 7410 to 7420. Version 3.2 was released on 12 March 2026.",
        "Upgrade the brokers before the clients. Clients older than 2.8 can no longer connect.",
    ),
    "https://status.larkmq.example/2026-05-outage": SamplePage(
        "Report on the Lark Cloud outage of May 2026",
        "The cause and the length of the outage of 6 May 2026.",
        "An expired TLS certificate on the coordinator stopped all deliveries for 47 minutes. No message was lost.",
        "Certificates are now renewed automatically, 30 days before they expire.",
    ),
    "https://blog.example/choosing-a-queue": SamplePage(
        "Choosing a queue: Lark MQ or Heron",
        "A comparison of the throughput and ordering of two message queues.",
        "On one broker Lark MQ delivered 52,000 messages a second, and Heron 31,000.",
        "Heron keeps messages in order across partitions, which Lark MQ does not.",
    ),
}
HTML_TEMPLATE = """\
<!doctype html><html><head><title>{title}</title></head><body><nav><a href="/">Home</a></nav>
<article><h1>{title}</h1><p>{summary}</p><p>{first_paragraph}</p><p>{second_paragraph}</p></article>\
<footer>Cookie settings</footer></body></html>"""


def create_sample_tools() -> list[Callable[..., Any]]:
    """Return `search` and `fetch` for `PAGES`. They do not use the network."""
    return [create_search_tool(_search_pages, _download_page), create_fetch_tool(_download_page)]


def _search_pages(query: str) -> SearchResults:
    words = set(re.findall(r"\w{3,}", query.lower()))
    scores = {url: sum(word in " ".join(page).lower() for word in words) for url, page in PAGES.items()}
    matching_urls = [url for url, score in scores.items() if score > 0]
    matching_urls.sort(key=lambda url: scores[url], reverse=True)
    return [
        {"title": PAGES[url].title, "url": url, "snippet": PAGES[url].summary} for url in matching_urls[:MAX_RESULTS]
    ]


async def _download_page(url: URL) -> Download:
    page_url = str(url).removesuffix("/")
    if page_url not in PAGES:
        raise ToolError("The sample has no such page. Call search, and fetch an address that it gives.")
    html = HTML_TEMPLATE.format(**PAGES[page_url]._asdict())
    return Download(page_url, html.encode(), "text/html", "utf-8")
