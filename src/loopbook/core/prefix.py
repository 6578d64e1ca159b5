"""The part of a prompt that comes before the messages."""

from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from .messages import Declaration
from .sink import Blob, make_blob
from .tokens import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from .tool_catalog import ToolCatalog


class PromptPrefix(Struct, frozen=True, eq=False, dict=True, weakref=True):
    system: str
    tools: tuple[Declaration, ...]  # without the deferred ones
    has_web_search: bool = False
    catalog: ToolCatalog | None = None  # None unless tool search is active

    @cached_property
    def callable_tools(self) -> tuple[Declaration, ...]:
        """The tools that a reply may call, including the deferred ones."""
        return (*self.tools, *self.catalog.deferred_tools.values()) if self.catalog else self.tools

    @cached_property
    def blobs(self) -> tuple[Blob, Blob]:
        """The system prompt and the tool declarations, each as JSON."""
        tools = [*self.tools, *self.catalog.stored_declarations] if self.catalog else self.tools
        return make_blob(msgspec.json.encode(self.system)), make_blob(msgspec.json.encode(tools))

    @cached_property
    def estimated_tokens(self) -> float:
        system, tools = self.blobs
        tools_data = msgspec.json.encode(self.tools) if self.catalog else tools.data
        return (len(system.data) + len(tools_data)) / BYTES_PER_TOKEN
