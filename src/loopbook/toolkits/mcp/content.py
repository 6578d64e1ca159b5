"""The resources and prompts of connected servers, for a program."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import mcp_types as types
from mcp import Client

from ..._internal import portal
from ...core.messages import Media, Message
from ...errors import UsageError
from ...tools.context import ToolContext
from . import operations
from .client import ReconnectingClient
from .elicitation import Exchange
from .group import ServerGroup
from .listing import fetch_prompts, fetch_resource_templates, fetch_resources
from .results import convert_block


class ServerContent:
    """Each method takes the `name` of a server, unless there is only one, and has an async twin with the prefix `a`.

    They raise `UsageError` if no server has that name, and `ToolError` if the request fails or the server asks a
    question, which only a call in a run can wait for.
    """

    def __init__(self, group: ServerGroup) -> None:
        self._group = group

    def list_resources(self, server: str | None = None) -> list[types.Resource]:
        """Return the resources of `server`."""
        return portal.run_sync(lambda: self.alist_resources(server))

    def list_resource_templates(self, server: str | None = None) -> list[types.ResourceTemplate]:
        """Return the URI templates of `server`."""
        return portal.run_sync(lambda: self.alist_resource_templates(server))

    def read_resource(self, uri: str, server: str | None = None) -> str | list[str | Media]:
        """Return the text of the resource at `uri`, or a list of text and media if it has an image or a PDF."""
        return portal.run_sync(lambda: self.aread_resource(uri, server))

    def list_prompts(self, server: str | None = None) -> list[types.Prompt]:
        """Return the prompts of `server`."""
        return portal.run_sync(lambda: self.alist_prompts(server))

    def get_prompt(
        self, name: str, arguments: Mapping[str, object] | None = None, server: str | None = None
    ) -> list[Message]:
        """Return the messages of the prompt `name` for `arguments`, which `Agent.run` accepts."""
        return portal.run_sync(lambda: self.aget_prompt(name, arguments, server))

    async def alist_resources(self, server: str | None = None) -> list[types.Resource]:
        """Like `list_resources`."""
        return await self._fetch_list(server, fetch_resources)

    async def alist_resource_templates(self, server: str | None = None) -> list[types.ResourceTemplate]:
        """Like `list_resource_templates`."""
        return await self._fetch_list(server, fetch_resource_templates)

    async def aread_resource(self, uri: str, server: str | None = None) -> str | list[str | Media]:
        """Like `read_resource`."""
        return await self._group.run_operation(self._find_index(server), operations.read_resource, uri, ToolContext())

    async def alist_prompts(self, server: str | None = None) -> list[types.Prompt]:
        """Like `list_prompts`."""
        return await self._fetch_list(server, fetch_prompts)

    async def aget_prompt(
        self, name: str, arguments: Mapping[str, object] | None = None, server: str | None = None
    ) -> list[Message]:
        """Like `get_prompt`."""
        index = self._find_index(server)
        result = await self._group.run_operation(index, operations.fetch_prompt, name, arguments or {})
        return [_convert_message(message) for message in result.messages]

    async def _fetch_list(self, server: str | None, fetch: Callable[[Client], Awaitable[list[Any]]]) -> list[Any]:
        async def send_request(client: ReconnectingClient) -> list[Any]:
            exchange = Exchange(client, lambda sdk_client, _: fetch(sdk_client), True, ToolContext())
            return list(await exchange.fetch_result())

        return await self._group.run_operation(self._find_index(server), send_request)

    def _find_index(self, name: str | None) -> int:
        names = [server.name for server in self._group.servers]
        if name is None and len(names) == 1:
            return 0
        if name is None or names.count(name) != 1:
            raise UsageError(f"server must be the name of one of the connected servers {names}, not {name!r:.80}.")
        return names.index(name)


def _convert_message(message: types.PromptMessage) -> Message:
    parts = convert_block(message.content)
    text = "\n".join(part for part in parts if isinstance(part, str))
    return Message(message.role, text, tuple(part for part in parts if isinstance(part, Media)))
