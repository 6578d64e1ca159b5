import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import support

from loopbook.toolkits.mcp import Server

SDK_SERVER_PATH = str(Path(support.__file__).with_name("mcp_server.py"))


@pytest.fixture(autouse=True)
def token_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPBOOK_MCP_TOKENS", str(tmp_path / "tokens"))
    return tmp_path / "tokens"


@pytest.fixture(scope="module")
def configure_server():
    """Return a function that gives the `Server` for a kind such as "stdio", "http-legacy" or "sse"."""
    pytest.importorskip("mcp")
    from support.mcp_http import run_http_server

    urls = {}
    with ExitStack() as stack:

        def configure(kind, **settings):
            if kind.startswith("stdio"):  # -P, because `support` has modules with the names of installed ones
                return Server(sys.executable, ["-P", SDK_SERVER_PATH, *kind.split("-")], **settings)
            if kind not in urls:
                urls[kind] = stack.enter_context(run_http_server(is_legacy=kind != "http", is_sse=kind == "sse")).url
            return Server(url=urls[kind], transport="sse" if kind == "sse" else "http", **settings)

        yield configure
