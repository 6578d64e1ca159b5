"""What a server offers to a model, in the form in which it is journaled."""

from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from typing import Any, Literal

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPError
from msgspec import Struct

from ...core.messages import Effect, escape_surrogates
from .failures import ServerError
from .server import Server

MAX_TOOLS = 2_000
MAX_RESOURCES = 10_000
MAX_PAGES = 2_000


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    hinted_effect: Effect = "write"
    method: Literal["tools/call", "resources/list", "resources/read"] = "tools/call"


class Listing(Struct, frozen=True, omit_defaults=True):
    tools: tuple[ToolSpec, ...] = ()
    instructions: str = ""


RESOURCE_TOOLS = (
    ToolSpec(
        "resources/list",
        "List the resources of this server, and its templates for the URIs of others.",
        {"type": "object", "properties": {}},
        method="resources/list",
    ),
    ToolSpec(
        "resources/read",
        "Read a resource of this server.",
        {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        method="resources/read",
    ),
)


async def fetch_tools(client: Client) -> list[types.Tool]:
    if not client.server_capabilities.tools:
        return []
    return await _fetch_pages(client.list_tools, "tools", "name", MAX_TOOLS)


async def fetch_resources(client: Client) -> list[types.Resource]:
    if not client.server_capabilities.resources:
        return []
    return await _fetch_pages(client.list_resources, "resources", "uri", MAX_RESOURCES)


async def fetch_resource_templates(client: Client) -> list[types.ResourceTemplate]:
    if not client.server_capabilities.resources:
        return []
    return await _fetch_pages(client.list_resource_templates, "resource_templates", "uri_template", MAX_RESOURCES)


async def fetch_prompts(client: Client) -> list[types.Prompt]:
    if not client.server_capabilities.prompts:
        return []
    return await _fetch_pages(client.list_prompts, "prompts", "name", MAX_RESOURCES)


def build_listing(server: Server, client: Client, tools: list[types.Tool]) -> Listing:
    """Apply `server.only` and `server.without`. Sort by name, so that the prompt is the same in every process."""
    specs = [
        _build_spec(tool)
        for tool in sorted(tools, key=lambda tool: tool.name)
        if (server.only is None or tool.name in server.only) and not _is_excluded(server, tool.name)
    ]
    if server.resources and client.server_capabilities.resources:
        specs += [spec for spec in RESOURCE_TOOLS if not _is_excluded(server, spec.name)]
    return Listing(tuple(specs), escape_surrogates(client.instructions or "").strip())


def _is_excluded(server: Server, tool_name: str) -> bool:
    """`server.without` may have the server's name for a tool or the one with the prefix, which users see."""
    names = (tool_name, server.qualify_tool_name(tool_name))
    for entry in reversed(list(server.without)):
        pattern = entry.removeprefix("!")
        if any(name == pattern or fnmatchcase(name, pattern) for name in names):
            return pattern == entry
    return False


def _build_spec(tool: types.Tool) -> ToolSpec:
    hints = tool.annotations or types.ToolAnnotations()
    effect: Effect = "idempotent" if hints.idempotent_hint else "write"
    description = escape_surrogates(tool.description or tool.title or "")
    return ToolSpec(
        tool.name, description, tool.input_schema, tool.output_schema, "read" if hints.read_only_hint else effect
    )


async def _fetch_pages(fetch_page: Callable[..., Awaitable[Any]], field: str, key: str, max_items: int) -> list[Any]:
    """Return the items in `field` of every page, without those that repeat the `key` of another."""
    items: dict[str, Any] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await fetch_page(cursor=cursor)
        except MCPError as error:
            is_past_last_page = cursor == "" and error.code == types.INVALID_PARAMS  # it marks its last page with ""
            if is_past_last_page or (field == "resource_templates" and error.code == types.METHOD_NOT_FOUND):
                return list(items.values())
            raise
        page_items = {str(getattr(item, key)): item for item in getattr(page, field)}
        has_new_items = bool(page_items.keys() - items.keys())
        items |= page_items
        if len(items) > max_items:
            break
        # A cursor is opaque: "" is valid, and a stateful server may send the same one for every page.
        # A server that marks its last page with "" answers that cursor with its first page, or with an empty one.
        is_repeating = cursor == "" and not has_new_items and (bool(page_items) or page.next_cursor == "")
        if page.next_cursor is None or is_repeating:
            return list(items.values())
        cursor = page.next_cursor
    raise ServerError(f"its list of {field} does not end within {max_items:,} items or {MAX_PAGES:,} pages")
