"""The built-in tools `search_tools` and `call_tool`, and the declarations of a step in which tools are deferred."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NoReturn
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ...core.events import Compacted
from ...core.messages import Declaration
from ...core.state import RunState
from ...core.tool_catalog import ToolCatalog
from ...errors import ToolError
from ..context import ToolContext
from ..deferral import select_deferred_names
from ..definition import Tool, as_tool, tool
from .name_index import format_name_index
from .ranking import ToolIndex
from .retention import select_retained_names

MAX_CACHED_SELECTIONS = 64
DISPATCHER_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
    "required": ["name", "arguments"],
}


class ToolSearch:
    """Tool search for one agent, whose tools are `own_tools`."""

    def __init__(self, own_tools: Mapping[str, Tool]) -> None:
        self._own_tools = own_tools
        self._declarations = {name: own_tool.declaration for name, own_tool in own_tools.items()}
        self.search_tool = self._build_search_tool(_choose_name("search_tools", own_tools))
        self.dispatcher = _build_dispatcher(_choose_name("call_tool", own_tools), self.search_tool.name)
        self.get_deferred_names = lru_cache(MAX_CACHED_SELECTIONS)(self._select_deferred_names)
        self._retained_names: WeakKeyDictionary[RunState, tuple[Compacted, frozenset[str]]] = WeakKeyDictionary()

    @cached_property
    def _index(self) -> ToolIndex:
        return ToolIndex(self._declarations.values())

    def _select_deferred_names(self, enabled_names: Sequence[str] | None) -> frozenset[str]:
        names = self._own_tools.keys() if enabled_names is None else self._own_tools.keys() & enabled_names
        return select_deferred_names([self._own_tools[name] for name in names])

    def _build_search_tool(self, name: str) -> Tool:
        @tool(effect="read", name=name)
        def search_tools(query: str, context: ToolContext) -> list[str]:
            """Load tools before you call them. The query is their exact names, or what you need to do."""
            assert context.run
            return self._index.search(query, self.get_deferred_names(context.run.enabled_tool_names))

        return as_tool(search_tools)

    def list_promoted_names(self, state: RunState, budget: int) -> frozenset[str]:
        """Return the tools that are declared in this step even if they are deferred.

        A `tool_choice` can name only a declared tool, and a compaction must not unload the tools in use.
        """
        forced_names = frozenset(state.requests.preparation.forced_tools if state.requests.preparation else ())
        compaction = state.context.compaction
        if compaction is None:
            return forced_names
        if state not in self._retained_names or self._retained_names[state][0] is not compaction:
            if learned_window := state.context.learned_window:
                budget = min(budget, learned_window.tokens)
            names = select_retained_names(state, self.search_tool.name, self._declarations, budget)
            self._retained_names[state] = (compaction, names)
        return forced_names | self._retained_names[state][1]

    def defer_tools(
        self, tools: Sequence[Declaration], deferred_names: Collection[str]
    ) -> tuple[tuple[Declaration, ...], ToolCatalog]:
        """Return the tools to declare, with the built-ins in place of `deferred_names`, and the catalog."""
        search = self.search_tool.declaration
        search = replace(search, description=f"{search.description} Tools: {format_name_index(deferred_names)}")
        declared_tools = (
            *(declaration for declaration in tools if declaration.name not in deferred_names),
            search,
            self.dispatcher.declaration,
        )
        catalog = ToolCatalog(
            {declaration.name: declaration for declaration in tools if declaration.name in deferred_names},
            frozenset(declaration.name for declaration in declared_tools),
            search.name,
            self.dispatcher.name,
        )
        return declared_tools, catalog


def _choose_name(name: str, used_names: Collection[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def _build_dispatcher(name: str, search_name: str) -> Tool:
    """A well-formed call is recorded as a call of the tool that it names, so only a malformed one reaches this tool."""

    def reject_call(*_: object) -> NoReturn:
        raise ToolError(
            f'Invalid arguments: {name} takes {{"name": "<a name from {search_name}>", "arguments": {{...}}}}.'
        )

    declaration = Declaration(name, f"Call a tool that {search_name} loaded.", DISPATCHER_SCHEMA)
    return Tool(declaration, validate=reject_call, bind=reject_call)
