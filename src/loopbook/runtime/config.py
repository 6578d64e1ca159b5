"""The parts of an agent, validated and prepared once for any number of runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._internal.proxies import LOOPBACK_HOSTS
from ..core.events import Endpoint
from ..core.limits import Limits
from ..core.messages import Declaration, Usage
from ..core.prefix import PromptPrefix
from ..core.sink import Watcher
from ..core.state import RunState
from ..core.window import DEFAULT_BUDGET, Context, ContextWindow
from ..errors import UsageError
from ..models.model import Model
from ..tools.context import is_embedded_model_name
from ..tools.definition import Tool, get_tool_name
from ..tools.hooks import Hooks
from ..tools.instructions import list_instructions
from ..tools.sources import ToolSource
from ..tools.toolset import ToolRegistry, Toolset
from .callbacks import CheckInput, OnPending, PrepareStep, SystemFunction
from .resources import ResourceFactory
from .script_stubs import has_conditional_stubs, hide_stubs

if TYPE_CHECKING:
    from ..tools.output import TypedOutput
    from .programs.channel import Program

MAX_CACHED_PREFIXES = 64


@dataclass(frozen=True, eq=False)
class AgentConfig:
    name: str
    models: Sequence[Model]  # in the order of fallback
    system: str
    own_tools: dict[str, Tool]  # without the built-in ones
    output: TypedOutput | None
    limits: Limits
    context: Context
    hooks: Hooks
    watchers: Sequence[Watcher]
    system_function: SystemFunction | None = None  # replaces `system`
    provider_system: str | None = None  # replaces a `system` that only the embedded model may receive
    resources: ResourceFactory | None = None
    prepare_step: PrepareStep | None = None
    check_input: CheckInput | None = None
    on_pending: OnPending | None = None
    program: Program | None = None  # makes the calls, in place of a model
    has_web_search: bool = False
    allows_tool_search: bool = True
    tool_sources: tuple[ToolSource, ...] = ()  # their initial tools are in `own_tools`

    @cached_property
    def is_configured_per_step(self) -> bool:
        has_conditional_tools = any(
            tool.options.enabled or has_conditional_stubs(tool) for tool in self.own_tools.values()
        )
        return bool(self.system_function or self.prepare_step or has_conditional_tools)

    @property
    def parse_output(self) -> Callable[[str], Any] | None:
        """Converts the text of the answer, unless the output is text."""
        if self.program:
            return self.program.parse_output
        return self.output.parse if self.output else None

    @cached_property
    def output_type_name(self) -> str:
        return self.output.type_name if self.output else "of its workflow"

    def get_tool_names(self, tools: Iterable[str | Callable[..., Any]]) -> set[str]:
        """Raises `UsageError` if one of `tools`, which are names or functions, is not a tool of this agent."""
        names = {tool if isinstance(tool, str) else get_tool_name(tool) for tool in tools}
        if unknown_names := sorted(names - self.own_tools.keys()):
            raise UsageError(
                f"The agent {self.name!r} has no tool {unknown_names[0]!r}. Its tools are: {', '.join(self.own_tools)}."
            )
        return names

    @cached_property
    def tool_registry(self) -> ToolRegistry:
        return ToolRegistry(self.own_tools, self.context.result_chars, self.allows_tool_search)

    @property
    def tools(self) -> dict[str, Tool]:
        """All tools by name, including the built-in ones."""
        return self.tool_registry.tools

    @property
    def declarations(self) -> dict[str, Declaration]:
        return self.tool_registry.declarations

    @property
    def undeclared_tool_names(self) -> set[str]:
        """The tools, including those of sub-agents, that are writes only because no effect was declared."""
        names = {name for name, tool in self.own_tools.items() if not tool.options.is_effect_declared}
        return names.union(*(subagent.undeclared_tool_names for subagent in self._list_subagents()))

    def _list_subagents(self) -> list[AgentConfig]:
        return [tool.agent for tool in self.own_tools.values() if tool.agent]

    @cached_property
    def _get_prefix(self) -> Callable[[str, Toolset], PromptPrefix]:
        """Runs share their prefixes, so that each is encoded and hashed only once."""
        return lru_cache(MAX_CACHED_PREFIXES)(self._build_prefix)

    def _build_prefix(self, system: str, toolset: Toolset) -> PromptPrefix:
        """Append each distinct `Tool.instructions` in `toolset`, unless `system` already contains it."""
        names = [declaration.name for declaration in toolset.declarations]
        if toolset.catalog:  # loading a tool must not change the system prompt
            names = [name for name in self.tools if name in names or name in toolset.catalog.deferred_tools]
        texts = list_instructions(self.tools[name] for name in names)
        sections = [system, *(text for text in texts if text not in system)]
        system = "\n\n".join(filter(None, sections))
        return PromptPrefix(system, toolset.declarations, self.has_web_search, toolset.catalog)

    def build_window(self, state: RunState) -> ContextWindow:
        def select_prefix(has_hidden_content: bool) -> PromptPrefix:
            system = self.system if state.requests.system is None else state.requests.system
            config = hide_stubs(self, state.hidden_stubs) if state.hidden_stubs else self
            toolset = config.tool_registry.select_toolset(state, has_hidden_content, budget)
            return config._get_prefix(_merge_system_prompts(system, state.started.system), toolset)

        window_sizes = [model.context_window for model in self.models if model.context_window]
        budget = min([self.context.budget or DEFAULT_BUDGET, *window_sizes])
        recall_tool_name = self.tool_registry.recall_tool.name
        return ContextWindow(state, self.context, select_prefix, recall_tool_name, min(window_sizes, default=None))

    def replace_models(self, models: tuple[Model, ...]) -> AgentConfig:
        if self.provider_system is None or are_all_embedded(model.endpoint for model in models):
            return replace(self, models=models)
        return replace(self, models=models, system=self.provider_system)

    def map_tree(self, transform: Callable[[AgentConfig], AgentConfig]) -> AgentConfig:
        """Return a copy in which `transform` is applied to this agent and to each of its sub-agents."""

        def map_tool(tool: Tool) -> Tool:
            return replace(tool, agent=tool.agent.map_tree(transform)) if tool.agent else tool

        tools = {name: map_tool(tool) for name, tool in self.own_tools.items()}
        program = self.program and self.program.map_tools(map_tool)  # its tools are known only when they are called
        return transform(replace(self, own_tools=tools, program=program))

    def validate(self, limits: Limits | None = None, needs_prices: bool = False) -> None:
        """Raise `UsageError`, before anything is spent, for a model that cannot be called or priced."""
        needs_prices = needs_prices or (limits or self.limits).has_cost_limit
        for model in self.models:
            self.validate_model(model, needs_prices)
        for subagent in self._list_subagents():
            subagent.validate(needs_prices=needs_prices)

    def validate_model(self, model: Model, needs_price: bool) -> None:
        model.validate()
        if self.has_web_search and not model.protocol.supports_web_search():
            raise UsageError(
                f"The agent {self.name!r} has WebSearch(), but {model.name} has no provider-side web search. "
                "Use a model on anthropic, openai or gemini, or give the agent a search tool of its own."
            )
        if needs_price and model.compute_cost(Usage()) is None:
            raise UsageError(
                f"A cost limit needs a price, and none is known for {model.name}. "
                "Give one with Model(..., price=Price(input=..., output=...)), in dollars per million tokens."
            )


def _merge_system_prompts(own: str, saved: str) -> str:
    """A saved conversation may bring a system prompt, which includes the agent's if this agent exported it."""
    if not saved or saved.strip() == own.strip():
        return own
    return saved if saved.startswith(f"{own}\n\n") else f"{own}\n\n{saved}".strip()


def are_all_embedded(endpoints: Iterable[Endpoint]) -> bool:
    """The name is not enough, because `base_url` can send the requests for `local` to another machine."""
    local_hosts = (*LOOPBACK_HOSTS, None)  # the URL has no host until the embedded server has started
    return all(
        is_embedded_model_name(endpoint.model) and urlsplit(endpoint.url).hostname in local_hosts
        for endpoint in endpoints
    )
