"""Calls the functions through which an application configures each step, checks input and learns of pending items."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from .._internal.threads import call_user_function
from ..core.events import Notified, Prepared
from ..core.messages import escape_surrogates
from ..core.sink import EventSink
from ..core.state import RunState
from ..core.tool_calls import ToolCallState
from ..core.view import RunView
from ..errors import UsageError, check_argument_type
from ..journal.run import Pending
from ..models.caller import ModelCaller
from ..models.model import Model
from ..tools.context import RunContext, build_run_context
from ..tools.definition import Tool
from .script_stubs import list_stubs

if TYPE_CHECKING:
    from .config import AgentConfig

TOOL_CHOICE_MODES = ("auto", "none", "required")


@dataclass(frozen=True)
class StepSettings:
    """What `prepare_step` changes for the next request only. A field that is None keeps the agent's setting.

    Attributes:
        model: The model, in place of the agent's models.
        tools: The tools that the model may call, by name or as the functions themselves. A tool that is not
            `enabled` stays hidden.
        tool_choice: "auto", "none", "required", or the name of the tool that the model must call.
    """

    model: str | Model | None = None
    tools: Sequence[str | Callable[..., Any]] | None = None
    tool_choice: str | None = None


type SystemFunction = Callable[[RunContext[Any]], str | Awaitable[str]]
type PrepareStep = Callable[[RunContext[Any]], StepSettings | Awaitable[StepSettings | None] | None]
type CheckInput = Callable[[str, RunContext[Any]], str | Awaitable[str | None] | None]
type OnPending = Callable[[Pending], object]


async def run_check_input(check_input: CheckInput, text: str, context: RunContext[Any]) -> str:
    """Return the text that may be stored and sent. Raises `InputRejected` if the function does."""
    replacement: str | None = await call_user_function(check_input, text, context)
    if replacement is None:
        return text
    check_argument_type(replacement, str, "The result of check_input", "None or the replacement text")
    if not replacement.strip():
        raise UsageError("check_input returned empty text. To refuse a message, raise InputRejected.")
    return escape_surrogates(replacement)


class RunCallbacks:
    """The callbacks of one run. What they decide is journaled, so a resume and a replay see the same."""

    def __init__(
        self,
        config: AgentConfig,
        sink: EventSink,
        caller: ModelCaller,
        resources: object,
        build_pending: Callable[[ToolCallState], Awaitable[Pending]],
        needs_prices: bool,
        refresh_tools: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._refresh_tools = refresh_tools
        self._config = config
        self._sink = sink
        self._state = sink.state
        self._caller = caller
        self._resources = resources
        self.notifier = PendingNotifier(config.on_pending, sink, build_pending)
        self._needs_prices = needs_prices
        self._prepared_position: tuple[int, int] | None = None
        self._models_by_name: dict[str, Model] = {}

    def needs_preparation(self) -> bool:
        if not (self._config.is_configured_per_step or self._state.requests.preparation):
            return False
        return self._prepared_position != self._get_position()

    def _get_position(self) -> tuple[int, int]:
        return self._state.ledger.step_count, len(self._state.conversation.messages)

    async def prepare_step(self) -> None:
        """Evaluate `system`, `enabled` and `prepare_step`, and record their outcome if it has changed."""
        if self._refresh_tools:
            await self._refresh_tools()
        position = self._get_position()
        previous = self._state.requests.preparation or Prepared()
        settings = await self._evaluate_step_settings()
        tool_names, hidden_stubs = await self._select_tools(settings)
        _check_tool_choice(settings.tool_choice, tuple(self._config.own_tools) if tool_names is None else tool_names)
        model = self._resolve_model(settings.model)
        if model and model not in self._config.models:
            await model.discover_context_window()
        self._caller.select_models([model] if model else self._config.models)
        system = await self._evaluate_system(self._state.requests.system)
        event = Prepared(
            system=None if system == self._state.requests.system else system or "",
            has_own_system=system is not None,
            tools=tool_names,
            model=model.name if model else None,
            tool_choice=settings.tool_choice,
            tool_lists=previous.tool_lists,
            hidden_stubs=hidden_stubs,
            forced_tools=self._add_forced_tool(previous.forced_tools, settings.tool_choice, tool_names),
        )
        if event.system is not None or _get_settings(event) != _get_settings(previous):
            await self._sink.append(event)
        self._prepared_position = position

    def _add_forced_tool(
        self, forced_tools: tuple[str, ...], tool_choice: str | None, tool_names: tuple[str, ...] | None
    ) -> tuple[str, ...]:
        """A deferred tool that `tool_choice` names stays declared afterwards, so the prefix changes only once."""
        is_deferred = tool_choice in self._config.tool_registry.get_deferred_names(tool_names)
        if tool_choice and is_deferred and tool_choice not in forced_tools:
            return (*forced_tools, tool_choice)
        return forced_tools

    def _build_context(self) -> RunContext[Any]:
        return build_run_context(RunView(self._state), self._resources)

    async def _evaluate_step_settings(self) -> StepSettings:
        if self._config.prepare_step is None:
            return StepSettings()
        settings: StepSettings | None = await call_user_function(self._config.prepare_step, self._build_context())
        check_argument_type(settings, StepSettings | None, "The result of prepare_step", "None or a StepSettings")
        return settings or StepSettings()

    async def _evaluate_system(self, current: str | None) -> str | None:
        """It is evaluated once for each prompt, so the prompt cache holds for the whole turn."""
        if self._config.system_function is None:
            return None
        if current is not None and _has_request_in_turn(self._state):
            return current
        system: str = await call_user_function(self._config.system_function, self._build_context())
        check_argument_type(system, str, "The result of the system function", "text")
        return escape_surrogates(system)

    async def _select_tools(self, settings: StepSettings) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
        """Return `Prepared.tools` and `Prepared.hidden_stubs` for this step."""
        own_tools = self._config.own_tools
        selected_names = own_tools.keys() if settings.tools is None else self._config.get_tool_names(settings.tools)
        names = []
        hidden_stubs = []
        for name, tool in own_tools.items():
            is_answer = tool.final and not tool.agent
            if not ((is_answer or name in selected_names) and await self._is_enabled(tool)):
                continue
            stubs = list_stubs(tool)
            disabled_paths = [path for path, inner_tool in stubs.items() if not await self._is_enabled(inner_tool)]
            if stubs and len(disabled_paths) == len(stubs):
                continue
            names.append(name)
            hidden_stubs += disabled_paths
        return None if len(names) == len(own_tools) else tuple(names), tuple(hidden_stubs)

    async def _is_enabled(self, tool: Tool) -> bool:
        enabled = tool.options.enabled
        return enabled is None or bool(await call_user_function(enabled, self._build_context()))

    def _resolve_model(self, model: str | Model | None) -> Model | None:
        if model is None:
            return None
        check_argument_type(model, str | Model, "StepSettings.model", "a 'host:name' string or a Model")
        if isinstance(model, str):
            if model not in self._models_by_name:
                own_model = next((own for own in self._config.models if own.name == model), None)
                self._models_by_name[model] = own_model or Model(model)
            model = self._models_by_name[model]
        self._config.validate_model(model, self._needs_prices)
        return model


class PendingNotifier(Struct, frozen=True):
    """Passes the pending items of one run to `on_pending`."""

    on_pending: OnPending | None
    sink: EventSink
    build_pending: Callable[[ToolCallState], Awaitable[Pending]]

    def needs_notification(self, call: ToolCallState) -> bool:
        return self.on_pending is not None and call.pending is not None and not call.is_notified

    async def notify_pending(self, calls: Sequence[ToolCallState]) -> None:
        """A delivery is recorded after the function returns, so a crash repeats it and cannot lose it."""
        for call in list(filter(self.needs_notification, calls)):
            assert self.on_pending
            pending = await self.build_pending(call)
            await call_user_function(self.on_pending, pending)
            await self.sink.append(Notified(call.step, call.position, call.call.tool, pending.id))


def _get_settings(event: Prepared) -> tuple[object, ...]:
    return event.has_own_system, event.tools, event.model, event.tool_choice, event.hidden_stubs, event.forced_tools


def _has_request_in_turn(state: RunState) -> bool:
    prompt_seq = state.conversation.source_seqs[state.conversation.prompt_index]
    return bool(state.requests.seqs) and state.requests.seqs[-1] > prompt_seq


def _check_tool_choice(tool_choice: str | None, tool_names: Sequence[str]) -> None:
    if tool_choice is None or tool_choice in tool_names:
        return
    if tool_choice not in TOOL_CHOICE_MODES or (tool_choice == "required" and not tool_names):
        raise UsageError(
            f"StepSettings.tool_choice is {tool_choice!r}, but it must be 'auto', 'none', 'required' or the name of a "
            f"tool of this step: {', '.join(tool_names) or 'there is none'}."
        )
