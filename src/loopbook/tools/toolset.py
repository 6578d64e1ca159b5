"""The tools of an agent, and those of them that are declared to the model in one step."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from ..core.messages import Declaration
from ..core.state import RunState
from ..core.window import DEFAULT_BUDGET
from ..errors import ToolError
from .deferral import select_deferred_names
from .definition import Tool
from .recall import build_recall_tool

if TYPE_CHECKING:
    from ..core.tool_catalog import ToolCatalog
    from .search.builtins import ToolSearch

MAX_CACHED_TOOLSETS = 64
NO_NAMES: frozenset[str] = frozenset()


class Toolset(Struct, frozen=True, eq=False):
    """The tools that are declared in one step. It changes rarely, because each change invalidates the prompt cache."""

    declarations: tuple[Declaration, ...]
    catalog: ToolCatalog | None = None  # the tools that are deferred in that step


class ToolLookup(Protocol):
    """The tools that a `ToolExecutor` can execute."""

    tools: dict[str, Tool]

    def require_tool(self, name: str, enabled_names: tuple[str, ...] | None) -> Tool: ...


class SingleTool:
    """The tool of one call of a program, or None if the program no longer makes that call."""

    def __init__(self, tool: Tool | None) -> None:
        self.tools = {tool.name: tool} if tool else {}

    def require_tool(self, name: str, enabled_names: tuple[str, ...] | None) -> Tool:
        if name not in self.tools:
            raise ToolError(f"The program no longer calls {name}.")
        return self.tools[name]


class ToolRegistry:
    """Every tool that a run of one agent can execute: `own_tools`, `recall`, and the built-ins of tool search."""

    def __init__(self, own_tools: Mapping[str, Tool], result_chars: int, allows_search: bool = True) -> None:
        self.recall_tool = build_recall_tool("recall_result" if "recall" in own_tools else "recall", result_chars)
        self.tools = {**own_tools, self.recall_tool.name: self.recall_tool}
        self._search: ToolSearch | None = None
        if allows_search and select_deferred_names(own_tools.values()):
            from .search import builtins

            self._search = builtins.ToolSearch(own_tools)
            self.tools |= {tool.name: tool for tool in (self._search.search_tool, self._search.dispatcher)}
        self.declarations = {name: tool.declaration for name, tool in self.tools.items()}
        self._own_tools = own_tools
        self._get_toolset = lru_cache(MAX_CACHED_TOOLSETS)(self._build_toolset)

    def select_toolset(self, state: RunState, has_hidden_content: bool, budget: int = DEFAULT_BUDGET) -> Toolset:
        """The choice derives from the run's events alone, so a resume and a replay make the same one.

        `recall` is declared from the first step in which part of the transcript is hidden from the model. `budget`,
        the size of the prompt in tokens, limits the loaded tools that stay declared after a compaction.
        """
        promoted_names = self._search.list_promoted_names(state, budget) if self._search else NO_NAMES
        return self._get_toolset(state.enabled_tool_names, has_hidden_content, promoted_names)

    def _build_toolset(
        self, enabled_names: tuple[str, ...] | None, has_hidden_content: bool, promoted_names: frozenset[str]
    ) -> Toolset:
        names = self._list_own_names(enabled_names)
        if has_hidden_content:
            names.append(self.recall_tool.name)
        declarations = tuple(self.declarations[name] for name in names)
        if self._search and (deferred_names := self.get_deferred_names(enabled_names) - promoted_names):
            return Toolset(*self._search.defer_tools(declarations, deferred_names))
        return Toolset(declarations)

    def get_deferred_names(self, enabled_names: tuple[str, ...] | None) -> frozenset[str]:
        """Return the tools that the model must search for in a step with the tools `enabled_names`."""
        return self._search.get_deferred_names(enabled_names) if self._search else NO_NAMES

    def _list_own_names(self, enabled_names: tuple[str, ...] | None) -> list[str]:
        return [name for name in self._own_tools if enabled_names is None or name in enabled_names]

    def require_tool(self, name: str, enabled_names: tuple[str, ...] | None) -> Tool:
        """Return the tool `name`. Raises `ToolError`, worded for the model, if it is unknown or not enabled."""
        if name in self._own_tools:
            if enabled_names is None or name in enabled_names:
                return self.tools[name]
        elif name == self.recall_tool.name or (name in self.tools and self.get_deferred_names(enabled_names)):
            return self.tools[name]
        deferred_names = self.get_deferred_names(enabled_names)
        names = [own_name for own_name in self._list_own_names(enabled_names) if own_name not in deferred_names]
        if self._search and deferred_names:
            names.append(f"{self._search.search_tool.name}, which finds {len(deferred_names)} more")
        raise ToolError(f"There is no tool named {name!r:.80}. The tools are: {', '.join(names) or 'none'}.")
