"""Decides which tools are left out of the prompt until the model searches for them."""

from collections.abc import Collection

import msgspec

from ..core.messages import Declaration
from ..core.tokens import BYTES_PER_TOKEN
from .definition import Tool

MAX_DECLARED_TOKENS = 10_000
MAX_UNSEARCHED_TOOLS = 10  # a search would save little, however large their definitions are


def estimate_declaration_tokens(tool: Declaration) -> float:
    return len(msgspec.json.encode([tool.name, tool.description, tool.schema])) / BYTES_PER_TOKEN


def select_deferred_names(tools: Collection[Tool]) -> frozenset[str]:
    """Return the names of those `tools` that have `defer_loading=True`, and of others if the rest is too large.

    The tools of MCP servers are deferred first, because an agent's own functions are usually needed in every run.
    """
    deferred_tools = [tool for tool in tools if tool.options.defer_loading]
    automatic_tools = [tool for tool in tools if _is_deferred_automatically(tool)]
    if _is_too_large(automatic_tools):
        local_tools = [tool for tool in automatic_tools if not _is_remote(tool)]
        deferred_tools += automatic_tools if _is_too_large(local_tools) else filter(_is_remote, automatic_tools)
    return frozenset(tool.name for tool in deferred_tools)


def _is_deferred_automatically(tool: Tool) -> bool:
    """The answer, handoffs and `ask_user` are ways to end a turn, which a model would not search for."""
    return tool.options.defer_loading is None and not (tool.final or tool.asks_user)


def _is_remote(tool: Tool) -> bool:
    return not (tool.validates_types or tool.agent)


def _is_too_large(tools: Collection[Tool]) -> bool:
    if len(tools) <= MAX_UNSEARCHED_TOOLS:
        return False
    return sum(estimate_declaration_tokens(tool.declaration) for tool in tools) > MAX_DECLARED_TOKENS
