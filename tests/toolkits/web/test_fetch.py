import asyncio
import gzip
import socket
import tracemalloc

import pytest
from support.site import never_respond, redirect_to, respond_with

from loopbook import ToolError
from loopbook._internal.http_request import HttpResponse
from loopbook.toolkits.web import download, extract, web_tools
from loopbook.toolkits.web.fetch import PAGE_CHARS
from loopbook.toolkits.web.guard import AddressGuard


def fetch_url(url, allow=(), **arguments):
    _, fetch_tool = web_tools(allow=allow)
    return asyncio.run(fetch_tool(url, **arguments))


def fetch_response(site, response):
    site.pages["/"] = response
    return fetch_url(site.url, site.host)


def build_pdf(text):
    content = b"BT /F1 12 Tf 20 100 Td (%b) Tj ET" % text
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
        b"<</Length %d>>\nstream\n%b\nendstream" % (len(content), content),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = b"%PDF-1.4\n"
    xref_table = b"xref\n0 6\n0000000000 65535 f \n"
    for number, item in enumerate(objects, 1):
        xref_table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%b\nendobj\n" % (number, item)
    return body + xref_table + b"trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % len(body)


def test_html_is_reduced_to_its_main_text(site):
    article = "<p>Die Größe einer Nachricht ist begrenzt, und zwar auf 768 KB je Warteschlange.</p>" * 5
    html = f"""<html><head><title>Grenzen</title><script>track()</script></head><body>
        <nav><a href="/a">Pricing</a></nav><article>{article}</article><footer>Cookie settings</footer></body></html>"""
    text = fetch_response(site, respond_with(html.encode("latin-1"), "text/html; charset=ISO-8859-1"))
    assert text.startswith(f"Source: {site.url}\n\nGrenzen")
    assert "Die Größe" in text
    assert not any(boilerplate in text for boilerplate in ("Pricing", "Cookie", "track()", "<p>"))


def test_pdf_is_detected_by_its_signature(site):
    assert fetch_response(
        site, respond_with(build_pdf(b"Revenue rose by 7 percent"), "application/octet-stream")
    ).endswith("7 percent")


@pytest.mark.parametrize("content_type", ["text/plain", "application/json", "application/ld+json", ""])
def test_text_is_returned_unchanged(site, content_type):
    assert fetch_response(site, respond_with('{"名前":\n  1}', content_type)).endswith('\n\n{"名前":\n  1}')


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (respond_with(b"\x89PNG", "image/png"), "is image/png"),
        (respond_with(b"\0\1", ""), "is binary"),
        (respond_with(b"%PDF-1.4 and then nothing", "application/pdf"), "Could not read"),
        (respond_with("  "), "has no text"),
        (respond_with(status=404), "HTTP 404"),
        (respond_with(b"not gzip", content_encoding="gzip"), "Could not fetch"),
        (redirect_to("/"), "after 5 redirects"),
        (redirect_to("file:///no/such/file"), "not a usable web address"),
        (respond_with(content_length="999999999"), "over the limit"),
    ],
)
def test_failure_is_a_tool_error_that_names_its_cause(site, response, message):
    with pytest.raises(ToolError, match=message):
        fetch_response(site, response)


@pytest.mark.parametrize("url", ["file:///no/such/file", "ftp://a.test/", "http://", "http://u:p@a.test/", "a" * 3000])
def test_invalid_url_is_rejected_before_a_dns_lookup(url, dns_lookups):
    with pytest.raises(ToolError, match="Give an http or https address"):
        fetch_url(url)
    assert not dns_lookups


def test_later_pages_are_cached_and_the_first_is_not(site):
    site.pages["/"] = respond_with("a" * PAGE_CHARS + "tail")
    _, fetch_tool = web_tools(allow=site.host)
    assert asyncio.run(fetch_tool(site.url)).endswith("a\n[Page 1 of 2. For more, fetch it with page=2.]")
    site.pages["/"] = respond_with("changed")
    assert asyncio.run(fetch_tool(site.url, page=2)).endswith("\n\ntail")
    with pytest.raises(ToolError, match=r"last page of .* is 2"):
        asyncio.run(fetch_tool(site.url, page=3))
    assert asyncio.run(fetch_tool(site.url)).endswith("changed")


@pytest.mark.parametrize("host", ["127.0.0.1", "wiki.test", "[::ffff:127.0.0.1]", "127.1", "2130706433", "0x7f000001"])
def test_loopback_is_rejected_in_every_notation(site, host):
    with pytest.raises(ToolError, match=r"not a public address|malformed"):
        fetch_url(f"http://{host}:{site.server_port}/")
    assert site.connection_count == 0


def test_guard_checks_each_redirect(site, other_site):
    site.pages["/"] = redirect_to(f"http://admin.test:{other_site.server_port}/")
    other_site.pages["/"] = respond_with("private")
    start_url = f"http://wiki.test:{site.server_port}/"
    with pytest.raises(ToolError, match=r"admin\.test:\d+ is not a public address"):
        fetch_url(start_url, "wiki.test")
    assert other_site.connection_count == 0
    assert (
        fetch_url(start_url, "*.test")
        == f"Source: http://admin.test:{other_site.server_port}/ (asked for as {start_url})\n\nprivate"
    )


def test_dns_rebinding_does_not_bypass_the_guard(site, monkeypatch, dns_lookups):
    """The name resolves to an allowed address first, and to a forbidden one at the second lookup."""
    addresses = iter(["127.0.0.1", "::ffff:127.0.0.1", "127.0.0.1"])
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kwargs: resolve(next(addresses), *args, **kwargs))
    monkeypatch.setattr(AddressGuard, "allows_address", lambda self, host, port, address: address == "127.0.0.1")
    site.pages |= {"/": redirect_to("/again"), "/again": respond_with("private")}
    with pytest.raises(ToolError, match="not a public address"):
        fetch_url(f"http://rebinding.test:{site.server_port}/")
    assert [request.path for request in site.requests] == ["/"]
    assert len(dns_lookups) == 2


def test_decompression_stops_at_the_size_limit(site, monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 1_000_000)
    bomb = respond_with(gzip.compress(bytes(60_000_000), 1), content_encoding="gzip")
    tracemalloc.start()
    try:
        with pytest.raises(ToolError, match="over the limit"):
            fetch_response(site, bomb)
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("sends_partial_body", [True, False])
def test_incomplete_response_times_out(site, clock, sends_partial_body):
    def respond_slowly(handler):
        if sends_partial_body:
            respond_with("a")(handler)
        clock.advance(download.TIMEOUT_SECONDS)
        never_respond(handler)

    with pytest.raises(ToolError, match="30 seconds"):
        fetch_response(site, respond_slowly)


def test_slow_parser_is_killed(site, monkeypatch):
    monkeypatch.setattr(extract, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(ToolError, match=r"Reading .* took over"):
        fetch_response(site, respond_with("<html><body>" + "<div><p>word</p></div>" * 200_000, "text/html"))


@pytest.fixture
def proxy(other_site, monkeypatch):
    """A proxy that forwards nothing. It responds to plain HTTP itself, and rejects CONNECT."""

    def respond(handler):
        status = 403 if handler.command == "CONNECT" else 200
        respond_with("proxied", status=status)(handler)

    other_site.pages["*"] = respond
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:hunter22@{other_site.host}")
    return other_site


def test_guard_applies_with_a_proxy(site, proxy):
    with pytest.raises(ToolError, match="not a public address"):
        fetch_url(f"http://wiki.test:{site.server_port}/")
    with pytest.raises(ToolError, match="cannot be checked"):
        fetch_url("https://only-the-proxy-knows.invalid/")
    assert proxy.connection_count == site.connection_count == 0


def test_proxy_receives_the_checked_ip_address(site, proxy):
    assert fetch_url(f"http://wiki.test:{site.server_port}/a", site.host).endswith("proxied")
    with pytest.raises(ToolError, match="the proxy refused") as caught:
        fetch_url(f"https://wiki.test:{site.server_port}/a", site.host)
    assert [request.path for request in proxy.requests] == [f"{site.url}/a", site.host]
    assert proxy.requests[0].headers["Host"] == f"wiki.test:{site.server_port}"
    assert "hunter22" not in str(caught.value)


def test_proxy_receives_an_allowed_name_unresolved(proxy):
    assert fetch_url("http://intranet.invalid/", "intranet.invalid").endswith("proxied")
    assert proxy.requests[0].path == "http://intranet.invalid/"


def test_proxied_http_is_upgraded_to_https_with_the_original_hostname(proxy, monkeypatch):
    async def send_get(url, server_hostname, **_):
        return HttpResponse(200, f"{url} as {server_hostname}".encode())

    monkeypatch.setattr(download, "_send_get", send_get)
    assert fetch_url("http://wiki.test/a", "127.0.0.1").endswith("https://127.0.0.1/a as wiki.test")
