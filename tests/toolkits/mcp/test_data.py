import asyncio
from types import SimpleNamespace

import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from loopbook import Media, ToolError
from loopbook.toolkits.mcp.listing import fetch_tools
from loopbook.toolkits.mcp.results import convert_result


def build_result(texts, data, **fields):
    blocks = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=blocks, structured_content=data, **fields)


@pytest.mark.parametrize(
    ("texts", "data", "expected"),
    [
        (["1 match"], {"id": 7}, '1 match\n{"id": 7}'),
        (["1 match"], {"result": 1}, '1 match\n{"result": 1}'),
        (['{"a":1}'], {"a": True}, '{"a":1}\n{"a": true}'),
        (['{"b":2,"a":1}'], {"a": 1, "b": 2}, '{"b":2,"a":1}'),
        (["Oslo"], {"result": "Oslo"}, "Oslo"),
        (["a", "2"], {"result": ["a", 2]}, "a\n2"),
        (["a"], {"content": [{"type": "text", "text": "a"}]}, "a"),
        (["a" * 200], {"id": 7, "text": "a" * 200}, "a" * 200 + '\n{"id": 7, "text": "[the text above]"}'),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_is_included_once(texts, data, expected):
    assert convert_result(build_result(texts, data), is_read=True) == expected


def test_error_includes_structured_content():
    with pytest.raises(ToolError, match="E42"):
        convert_result(build_result(["Failed"], {"code": "E42"}, is_error=True), is_read=True)


def test_resources_keep_their_uri_and_content():
    blocks = [
        {"type": "resource", "resource": {"uri": "app://a", "text": "alpha"}},
        {"type": "resource", "resource": {"uri": "app://b", "blob": "WzFd", "mimeType": "application/json"}},
        {"type": "image", "data": "WzFd", "mimeType": "IMAGE/PNG; q=1"},
        {"type": "resource_link", "uri": "app://c", "name": "c"},
    ]
    *parts, link = convert_result(types.CallToolResult.model_validate({"content": blocks}), is_read=True)
    assert parts == ["[Resource app://a]", "alpha", "[Resource app://b]", "[1]", Media(b"[1]", "image/png")]
    assert "app://c" in link


@pytest.mark.parametrize(
    "pages",
    [
        [("a", ""), ("b", None)],
        [("a", ""), ("", "next"), ("b", None)],
        [("a", "same"), ("", "same"), ("b", None)],
        [("a", "next"), ("b", ""), ("a", "next")],
        [("ab", ""), ("", "")],
        [("ab", ""), MCPError(types.INVALID_PARAMS, "invalid cursor")],
    ],
)
def test_every_page_is_read(pages):
    remaining_pages = iter(pages)

    async def list_tools(cursor):
        page = next(remaining_pages)
        if isinstance(page, Exception):
            raise page
        names, next_cursor = page
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=next_cursor)

    client = SimpleNamespace(server_capabilities=SimpleNamespace(tools=True), list_tools=list_tools)
    assert [tool.name for tool in asyncio.run(fetch_tools(client))] == ["a", "b"]
