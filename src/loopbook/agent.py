"""`Agent`: a model, a table of tools, and the ways to run them."""

import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

from ._internal import portal
from ._internal.threads import is_async
from .core.limits import Limits
from .core.messages import escape_surrogates
from .core.prompts import Content, Prompt
from .core.sink import Watcher
from .core.web_search import WebSearch, split_web_search
from .core.window import Context
from .errors import UsageError, check_argument_type
from .journal import Journal
from .journal.run import Run
from .models.model import Model
from .runtime.callbacks import CheckInput, OnPending, PrepareStep, SystemFunction
from .runtime.config import AgentConfig
from .runtime.executor import execute_run
from .runtime.request import RunRequest
from .runtime.resources import ResourceFactory
from .runtime.subagents import build_agent_tool
from .runtime.subscriptions import StreamItem, astream_run, stream_run
from .tools.definition import Tool, build_tool_registry
from .tools.hooks import AfterCall, BeforeCall, CheckAnswer, Hooks
from .tools.sources import ToolList, ToolSource, list_initial_tools, split_tool_sources

Models = str | Model | Sequence[str | Model] | None
JournalLocation = Journal | str | os.PathLike[str] | None


class Agent[Output]:
    """A model in a loop with a table of tools. It holds no state, so it serves any number of runs at once.

    Args:
        model: A "host:name" string or a `Model`, or a list of them for fallback in order. By default it is
            LOOPBOOK_MODEL, else the first provider whose key is set, else the embedded model.
        tools: Plain functions, functions declared with `tool`, the results of `as_tool`, `WebSearch()`, and for MCP
            a `Server` or the list that `connect` yields.
        system: The system prompt, or a function of the `RunContext` that is called once for each prompt.
        name: Identifies the agent in the journal. Only an agent of this name can continue its runs.
        output: The type of the answer. By default it is text.
        limits: The limits of each run.
        context: How the prompt is kept within the context window.
        journal: A `Journal`, or its path or URL. By default it is LOOPBOOK_JOURNAL, else a file in the data directory.
        verbose: Shows the progress of each run on standard error.
        before_call: Receives each call before it runs. It returns None to allow it, a string or False to refuse it, or
            a dict of new arguments.
        after_call: Receives each call and its result before that is stored. It returns None, or a replacement.
        check_answer: Receives each answer, and a `ToolContext` if it has a parameter for one. It returns None or True
            to accept it, or a string, a `Feedback` or False to have the model answer again.
        watchers: Functions of a `RunView` and an event or delta. They see sub-agents too, and run on the event loop.
        resources: A function of the `RunContext` that returns a value or a context manager, or that yields once. It is
            entered whenever a process takes a run, and tools receive its value as `context.resources`.
        prepare_step: Receives the `RunContext` before each request, and returns None or `StepSettings`.
        check_input: Receives each prompt or message and the `RunContext`, before anything is stored or sent. It returns
            None or a replacement text, or raises `InputRejected`.
        on_pending: Receives each `Pending` item, including those of sub-agents, at least once.
        tool_search: Whether the model searches for deferred tools, as it does by default once the definitions exceed
            about 10,000 tokens. False sends every definition, whatever its `defer_loading`.

    Raises:
        UsageError: An argument is invalid, or a function cannot be a tool.
    """

    @overload
    def __init__(
        self: Agent[str],
        model: Models = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | WebSearch | ToolSource | ToolList] = (),
        system: str | SystemFunction | None = None,
        name: str = "agent",
        output: None = None,
        limits: Limits = ...,
        context: Context = ...,
        journal: JournalLocation = None,
        verbose: bool = False,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        check_answer: CheckAnswer[str] | None = None,
        watchers: Sequence[Watcher] = (),
        resources: ResourceFactory | None = None,
        prepare_step: PrepareStep | None = None,
        check_input: CheckInput | None = None,
        on_pending: OnPending | None = None,
        tool_search: bool = True,
    ) -> None: ...

    @overload
    def __init__(
        self,
        model: Models = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | WebSearch | ToolSource | ToolList] = (),
        system: str | SystemFunction | None = None,
        name: str = "agent",
        output: type[Output],
        limits: Limits = ...,
        context: Context = ...,
        journal: JournalLocation = None,
        verbose: bool = False,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        check_answer: CheckAnswer[Output] | None = None,
        watchers: Sequence[Watcher] = (),
        resources: ResourceFactory | None = None,
        prepare_step: PrepareStep | None = None,
        check_input: CheckInput | None = None,
        on_pending: OnPending | None = None,
        tool_search: bool = True,
    ) -> None: ...

    def __init__(
        self,
        model: Models = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool | WebSearch | ToolSource | ToolList] = (),
        system: str | SystemFunction | None = None,
        name: str = "agent",
        output: Any = None,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
        context: Context = Context(),  # noqa: B008 (frozen)
        journal: JournalLocation = None,
        verbose: bool = False,
        before_call: BeforeCall | None = None,
        after_call: AfterCall | None = None,
        check_answer: CheckAnswer[Any] | None = None,
        watchers: Sequence[Watcher] = (),
        resources: ResourceFactory | None = None,
        prepare_step: PrepareStep | None = None,
        check_input: CheckInput | None = None,
        on_pending: OnPending | None = None,
        tool_search: bool = True,
    ) -> None:
        check_argument_type(limits, Limits, "limits", "a Limits")
        check_argument_type(context, Context, "context", "a Context")
        check_argument_type(tool_search, bool, "tool_search", "True or False")
        system_function = system if callable(system) else None
        system = None if callable(system) else system
        check_argument_type(system, str | None, "system", "text or a function of the RunContext")
        callbacks = {
            "resources": resources,
            "prepare_step": prepare_step,
            "check_input": check_input,
            "on_pending": on_pending,
        }
        for parameter_name, callback in callbacks.items():
            if callback is not None and not callable(callback):
                raise UsageError(f"{parameter_name} must be a function, not a {type(callback).__name__}.")
        check_argument_type(tools, Iterable, "tools", "a list of functions")
        if any(map(is_async, watchers)):
            raise UsageError("A watcher must be a plain function, not an async one.")
        if not (name.strip() and name.isprintable()):
            raise UsageError(f"An agent's name must be printable text, not {name!r}.")
        items, tool_sources = split_tool_sources(tools)
        own_tools, has_web_search = split_web_search([*items, *list_initial_tools(tool_sources)])
        typed_output = None
        if output not in (None, str):
            from .tools.output import TypedOutput

            typed_output = TypedOutput(output)
            own_tools.append(typed_output.tool)
        self.name = name
        self.verbose = verbose
        self.journal = _open_journal(journal)
        self.config = AgentConfig(
            name=name,
            models=_parse_models(model),
            system=escape_surrogates(system or ""),
            own_tools=build_tool_registry(own_tools),
            output=typed_output,
            limits=limits,
            context=context,
            hooks=Hooks(before_call, after_call, check_answer),
            watchers=tuple(watchers),
            system_function=system_function,
            resources=resources,
            prepare_step=prepare_step,
            check_input=check_input,
            on_pending=on_pending,
            has_web_search=has_web_search,
            allows_tool_search=tool_search,
            tool_sources=tool_sources,
        )

    def __repr__(self) -> str:
        if self.config.program:
            return f"<Agent {self.name}: a workflow>"
        return f"<Agent {self.name}: {self.config.models[0].name} with {len(self.config.own_tools)} tools>"

    def using(
        self,
        model: Models = None,
        *,
        journal: JournalLocation = None,
        limits: Limits | None = None,
        tools: Iterable[Callable[..., Any] | Tool | WebSearch | ToolSource | ToolList] | None = None,
        extra_tools: Iterable[Callable[..., Any] | Tool | WebSearch | ToolSource | ToolList] = (),
    ) -> Agent[Output]:
        """Copy the agent. Each argument that is given replaces the agent's own.

        Args:
            model: The model or models, for the agent and for its sub-agents.
            journal: The journal, or its path or URL.
            limits: The limits.
            tools: The tools. An empty list leaves the copy with none.
            extra_tools: Tools to add.

        Returns:
            The copy. This agent is unchanged.

        Raises:
            UsageError: An argument is invalid, or two tools have the same name.
        """
        check_argument_type(tools, Iterable | None, "tools", "a list of functions")
        check_argument_type(extra_tools, Iterable, "extra_tools", "a list of functions")
        config = self.config
        output_tools = [config.output.tool] if config.output else []
        keeps_web_search = tools is None and config.has_web_search
        if tools is None:
            source_names = {tool.name for tool in list_initial_tools(config.tool_sources)}
            fixed_tools = [tool for tool in config.own_tools.values() if tool.name not in source_names]
            tools = [*(tool for tool in fixed_tools if tool.agent or not tool.final), *config.tool_sources]
        items, tool_sources = split_tool_sources(tools, extra_tools)
        own_tools, adds_web_search = split_web_search([*items, *list_initial_tools(tool_sources), *output_tools])
        clone = copy(self)
        clone.config = replace(
            config,
            limits=limits or config.limits,
            own_tools=build_tool_registry(own_tools),
            has_web_search=keeps_web_search or adds_web_search,
            tool_sources=tool_sources,
        )
        if model:
            models = _parse_models(model)
            clone.config = clone.config.map_tree(lambda member: member.replace_models(() if member.program else models))
        if journal:
            clone.journal = _open_journal(journal)
        return clone

    def as_tool(
        self, *, name: str | None = None, description: str | None = None, handoff: bool = False, approval: bool = False
    ) -> Tool:
        """Make this agent a tool of another agent.

        Args:
            name: The name of the tool. By default it is the agent's name.
            description: The description for the calling model. By default it quotes the system prompt's first line.
            handoff: Whether this agent takes over the conversation, so that its answer is the run's answer.
            approval: Whether a person must approve each call.

        Returns:
            A tool with one parameter, `task`.

        Raises:
            UsageError: `name` is not a valid name for a tool.
        """
        return build_agent_tool(self.config, name, description, handoff, approval)

    def run(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
        resources: object = None,
    ) -> Run[Output]:
        """Run until there is an answer, or a reason to stop or wait.

        Args:
            prompt: Text, a list of text and `Media`, or a saved conversation.
            id: The id of the run. If that run exists, it is continued; if it is done, it is returned as it is.
            deps: A JSON value that tools receive as `context.deps`. The model does not see it.
            metadata: Labels with string keys and values, by which runs are listed, searched and deleted.
            resources: What tools receive as `context.resources`, in place of the agent's own. It is never stored.

        Returns:
            The run. A limit, a wait or a provider's failure is its `status`, not an exception.

        Raises:
            UsageError: An argument is invalid, or the run exists with another agent, prompt or `deps`.
            InputRejected: `check_input` refused the prompt.
            RunBusy: A live process holds the run.
            JournalError: The journal cannot be read or written.
            WatcherError: A watcher raised an exception.
        """
        return self._execute_sync(
            RunRequest.start(self.name, prompt, id, deps, metadata=metadata).with_resources(resources)
        )

    def resume(
        self, id: str, *, limits: Limits | None = None, wrap_up: bool = False, resources: object = None
    ) -> Run[Output]:
        """Continue a run that waits, or that stopped, failed, was cancelled or was interrupted.

        Args:
            id: The id of the run.
            limits: Replaces the run's limits from here on.
            wrap_up: Asks for a best-effort answer in one more step, whatever the limits.
            resources: What tools receive as `context.resources`, in place of the agent's own. It is never stored.

        Returns:
            The run.

        Raises:
            NotFound: There is no such run. The errors of `run` apply too.
        """
        return self._execute_sync(RunRequest.resume(id, limits, wrap_up).with_resources(resources))

    def send(self, id: str, message: Content, *, deps: Any = None, resources: object = None) -> Run[Output]:
        """Add a message to a conversation, and run until it is answered.

        Args:
            id: The id of the run.
            message: Text, or a list of text and `Media`.
            deps: Replaces the run's `deps` from here on.
            resources: What tools receive as `context.resources`, in place of the agent's own. It is never stored.

        Returns:
            The run.

        Raises:
            NotFound: There is no such run. The errors of `run` apply too.
        """
        return self._execute_sync(RunRequest.send(id, message, deps).with_resources(resources))

    def stream(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
        resources: object = None,
    ) -> Generator[StreamItem[Output]]:
        """Like `run`, with the same arguments and errors, but yield each event and delta as it happens.

        Leaving the iteration early interrupts the run, which can then be resumed.

        Returns:
            The events and deltas, and last a `Result` that holds the run.
        """
        return stream_run(
            self.execute, RunRequest.start(self.name, prompt, id, deps, metadata=metadata).with_resources(resources)
        )

    def stream_resume(
        self, id: str, *, limits: Limits | None = None, wrap_up: bool = False, resources: object = None
    ) -> Generator[StreamItem[Output]]:
        """Like `resume`, with the same arguments and errors, but yield what `stream` yields."""
        return stream_run(self.execute, RunRequest.resume(id, limits, wrap_up).with_resources(resources))

    def stream_send(
        self, id: str, message: Content, *, deps: Any = None, resources: object = None
    ) -> Generator[StreamItem[Output]]:
        """Like `send`, with the same arguments and errors, but yield what `stream` yields."""
        return stream_run(self.execute, RunRequest.send(id, message, deps).with_resources(resources))

    def submit(
        self, prompt: Prompt, *, id: str | None = None, deps: Any = None, metadata: Mapping[str, str] | None = None
    ) -> Run[Output]:
        """Queue a run for a `Worker`, and return once that is durable.

        Args:
            prompt: Text, a list of text and `Media`, or a saved conversation.
            id: The id of the run. If that run exists, it is continued, unless it is done or cancelled.
            deps: A JSON value that tools receive as `context.deps`. The model does not see it.
            metadata: Labels with string keys and values, by which runs are listed, searched and deleted.

        Returns:
            A snapshot of the run after the commit. `Journal.wait` and `Journal.subscribe` follow it.

        Raises:
            UsageError: An argument is invalid, or the run exists with another agent, prompt, `deps` or `metadata`.
            InputRejected: `check_input` refused the prompt.
            JournalError: The journal cannot be read or written.
        """
        return portal.run_sync(partial(self.asubmit, prompt, id=id, deps=deps, metadata=metadata))

    def submit_message(
        self,
        id: str,
        message: Content,
        *,
        idempotency_key: str | None = None,
        if_busy: Literal["queue", "interrupt", "reject"] = "queue",
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Run[Output]:
        """Queue a message for a `Worker`, and return once that is durable. The first message creates the run.

        Args:
            id: The id of the conversation's run.
            message: Text, or a list of text and `Media`.
            idempotency_key: A repeated message with the same key is ignored, and a different one is refused.
            if_busy: What happens if the previous message is unfinished. With "queue" this one gets its turn
                afterwards, with "interrupt" it ends that turn early, and with "reject" it is refused.
            deps: Replaces the run's `deps`, from this message's turn on.
            metadata: The labels of a new run. An existing run must have each of them.

        Returns:
            A snapshot of the run after the commit. `Journal.wait` and `Journal.subscribe` follow it.

        Raises:
            UsageError: An argument is invalid, or the run exists with another agent or other `metadata`.
            InputRejected: `check_input` refused the message.
            RunBusy: `if_busy` is "reject", and the previous message is unfinished.
            JournalError: The journal cannot be read or written.
        """
        return portal.run_sync(
            lambda: self.asubmit_message(
                id, message, idempotency_key=idempotency_key, if_busy=if_busy, deps=deps, metadata=metadata
            )
        )

    async def arun(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
        resources: object = None,
    ) -> Run[Output]:
        """The async form of `run`, with the same arguments, result and errors."""
        return await self.execute(
            RunRequest.start(self.name, prompt, id, deps, metadata=metadata).with_resources(resources)
        )

    async def aresume(
        self, id: str, *, limits: Limits | None = None, wrap_up: bool = False, resources: object = None
    ) -> Run[Output]:
        """The async form of `resume`, with the same arguments, result and errors."""
        return await self.execute(RunRequest.resume(id, limits, wrap_up).with_resources(resources))

    async def asend(self, id: str, message: Content, *, deps: Any = None, resources: object = None) -> Run[Output]:
        """The async form of `send`, with the same arguments, result and errors."""
        return await self.execute(RunRequest.send(id, message, deps).with_resources(resources))

    def astream(
        self,
        prompt: Prompt,
        *,
        id: str | None = None,
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
        resources: object = None,
    ) -> AsyncGenerator[StreamItem[Output]]:
        """The async form of `stream`, with the same arguments, items and errors."""
        return astream_run(
            self.execute, RunRequest.start(self.name, prompt, id, deps, metadata=metadata).with_resources(resources)
        )

    def astream_resume(
        self, id: str, *, limits: Limits | None = None, wrap_up: bool = False, resources: object = None
    ) -> AsyncGenerator[StreamItem[Output]]:
        """The async form of `stream_resume`, with the same arguments, items and errors."""
        return astream_run(self.execute, RunRequest.resume(id, limits, wrap_up).with_resources(resources))

    def astream_send(
        self, id: str, message: Content, *, deps: Any = None, resources: object = None
    ) -> AsyncGenerator[StreamItem[Output]]:
        """The async form of `stream_send`, with the same arguments, items and errors."""
        return astream_run(self.execute, RunRequest.send(id, message, deps).with_resources(resources))

    async def asubmit(
        self, prompt: Prompt, *, id: str | None = None, deps: Any = None, metadata: Mapping[str, str] | None = None
    ) -> Run[Output]:
        """The async form of `submit`, with the same arguments, result and errors."""
        from .runtime.submission import submit_run

        request = RunRequest.start(self.name, prompt, id, deps, metadata=metadata)
        return await submit_run(self.config, self.journal, request)

    async def asubmit_message(
        self,
        id: str,
        message: Content,
        *,
        idempotency_key: str | None = None,
        if_busy: Literal["queue", "interrupt", "reject"] = "queue",
        deps: Any = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Run[Output]:
        """The async form of `submit_message`, with the same arguments, result and errors."""
        from .runtime.submission import submit_message

        request = RunRequest.send(id, message, deps)
        return await submit_message(self.config, self.journal, request, idempotency_key, if_busy, metadata)

    async def execute(self, request: RunRequest) -> Run[Output]:
        """Internal: every method above, the command line and the workers execute a run through this."""
        if not self.verbose:
            return await execute_run(self.config, self.journal.store, request)
        from .console.live import LiveView

        with LiveView(self.config.undeclared_tool_names) as live_view:
            request = replace(request, watchers=(*request.watchers, live_view))
            return await execute_run(self.config, self.journal.store, request)

    def _execute_sync(self, request: RunRequest) -> Run[Output]:
        return portal.run_sync(partial(self.execute, request))


def _open_journal(location: JournalLocation) -> Journal:
    return location if isinstance(location, Journal) else Journal(location)


def _parse_models(model: Models) -> tuple[Model, ...]:
    models = [model] if model is None or isinstance(model, str | Model) else model
    if not (isinstance(models, Sequence) and models and all(isinstance(item, str | Model | None) for item in models)):
        raise UsageError(f"A model is a 'host:name' string, a Model, or a list of them, not {model!r:.80}.")
    return tuple(item if isinstance(item, Model) else Model(item) for item in models)
