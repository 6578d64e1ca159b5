import asyncio
import itertools
import json

import pytest
from ddgs.ddgs import DDGS
from ddgs.engines.mojeek import Mojeek
from ddgs.exceptions import DDGSException
from ddgs.results import TextResult
from support.site import respond_with

from loopbook import ToolError, UsageError
from loopbook.toolkits.web.search import create_search_tool


def run_search(source, query="lark queue"):
    """Return the tool's result without its footer."""
    search = create_search_tool(source)
    return asyncio.run(search(query)).partition("\n\nThese are only")[0]


@pytest.fixture
def engine(monkeypatch):
    """The only engine of the real ddgs package. It replaces those that use the network."""

    class Engine:
        name = provider = "fake"

    monkeypatch.setattr(DDGS, "_get_engines", lambda *_: [Engine])
    return Engine


def test_ddgs_results_have_title_url_and_snippet(engine):
    engine.search = lambda query, **_: [TextResult("Lark", "https://lark.example/", f"About {query}")]
    assert run_search("ddgs") == "Lark\nhttps://lark.example/\nAbout lark queue"


def test_empty_ddgs_result_is_not_an_error(engine):
    engine.search = lambda query, **_: [] if "lark" in query else [TextResult("T", "https://a.example/", "c")]
    assert run_search("ddgs").startswith("Nothing was found")


def test_ddgs_failure_is_an_error_without_the_proxy_password(engine):
    def raise_timeout(query, **_):
        raise DDGSException("proxy http://me:hunter22@proxy.test timed out")

    engine.search = raise_timeout
    with pytest.raises(ToolError, match=r"^Search is unavailable: .*\(TimeoutException\)") as caught:
        run_search("ddgs")
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize("path", ["/sx", "/sx/", "/sx/search"])
def test_searxng_url_is_normalized_and_query_is_encoded(site, path):
    site.pages["/sx/search"] = respond_with(
        json.dumps({"results": [{"title": "T", "url": "https://a.example", "content": "c"}]})
    )
    assert run_search(site.url + path, "a&b=c") == "T\nhttps://a.example\nc"
    assert site.requests[0].path == "/sx/search?q=a%26b%3Dc&format=json"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (respond_with("Forbidden", status=403), "search.formats"),
        (respond_with('{"results": [], "unresponsive_engines": [["brave", "timeout"]]}'), "did not answer"),
    ],
)
def test_searxng_failure_names_its_cause(site, response, message):
    site.pages["/search"] = response
    with pytest.raises(ToolError, match=message):
        run_search(site.url)


def test_custom_engine_results_are_truncated():
    infinite_results = (
        {"title": "t" * 9_999, "url": f"https://a.example/{index}", "snippet": "s\n" * 9_999}
        for index in itertools.count()
    )
    text = run_search(lambda query: infinite_results)
    assert text.count("https://") == 6
    assert len(text) < 3_000


def test_custom_engine_can_be_async():
    async def search_async(query):
        return [{"url": "https://a.example"}]

    assert run_search(search_async) == "https://a.example"


def test_unknown_engine_is_a_usage_error():
    with pytest.raises(UsageError, match="SearXNG"):
        create_search_tool("google")


def test_blank_query_is_an_error():
    with pytest.raises(ToolError, match="a few words"):
        run_search(lambda query: [], " ")


def test_result_that_is_not_a_mapping_is_an_error():
    with pytest.raises(ToolError, match="must return dictionaries"):
        run_search(lambda query: ["just text"])


@pytest.mark.parametrize("backend", ["ddgs", "searxng"])
@pytest.mark.parametrize("status", [200, 202, 403, 429, 503])
def test_http_error_or_block_page_means_search_is_unavailable(site, monkeypatch, backend, status):
    site.pages["/search"] = respond_with("<html><body>Prove that you are human</body></html>", status=status)
    monkeypatch.setattr(Mojeek, "search_url", f"{site.url}/search")
    monkeypatch.setattr(DDGS, "_get_engines", lambda *_: [Mojeek()])
    with pytest.raises(ToolError, match=r"^Search is unavailable"):
        run_search("ddgs" if backend == "ddgs" else site.url)
    assert site.requests


@pytest.mark.parametrize("error", [TimeoutError(), ConnectionError("refused")])
def test_custom_engine_failure_means_search_is_unavailable(error):
    def raise_error(query):
        raise error

    with pytest.raises(ToolError, match=r"^Search is unavailable"):
        run_search(raise_error)
