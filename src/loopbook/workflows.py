"""`workflow`: an async function whose steps are journaled, so that it resumes where it stopped."""

import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, cast, overload

from .agent import Agent, JournalLocation
from .core.limits import Limits
from .core.messages import parse_arguments
from .core.sink import Watcher
from .errors import ToolError, UsageError
from .journal import Journal
from .journal.run import Run
from .runtime.callbacks import OnPending
from .runtime.config import AgentConfig
from .runtime.programs.channel import CallChannel, Program
from .runtime.request import RunRequest
from .runtime.resources import ResourceFactory
from .runtime.subscriptions import StreamItem
from .runtime.workflows.context import WorkflowContext, get_agent_tool
from .runtime.workflows.interpreter import WorkflowInterpreter
from .runtime.workflows.references import list_referenced_values
from .runtime.workflows.steps import ArgumentCodec, ResultCodec
from .runtime.workflows.values import has_masked_secret
from .tools.context import RunContext
from .tools.definition import Arguments, Tool, as_tool, tool
from .tools.parameters import read_parameters

if TYPE_CHECKING:
    from typing import TypedDict, Unpack

    class _Settings(TypedDict, total=False):
        name: str | None
        concurrency: int
        limits: Limits
        journal: JournalLocation
        verbose: bool
        watchers: Sequence[Watcher]
        resources: ResourceFactory | None
        on_pending: OnPending | None


type WorkflowFunction[Output] = Callable[Concatenate[WorkflowContext, ...], Coroutine[Any, Any, Output]]

_RUN_PARAMETERS = {"id", "deps", "metadata", "resources"}


class Workflow[Output]:
    """A durable async function. Create one with the decorator `workflow`.

    Args:
        function: An async function whose first parameter is a `WorkflowContext`.
        name: The name that is recorded with each run. By default it is that of the function.
        concurrency: The most steps and agents in flight.
        limits: The limits that all its agents share. By default there are none.
        journal: A path, a URL or a `Journal`, as for `Agent`.
        verbose: Whether to show the live view on stderr.
        watchers: Functions that receive every event.
        resources: Opens what steps receive as `context.resources`.
        on_pending: Receives each `Pending` item at least once.

    Attributes:
        name: The name that is recorded with each run.
        agent: The workflow as an `Agent`, whose prompt is the JSON object of the arguments.

    Raises:
        UsageError: `function` is not async, a parameter or the result has no JSON form, or a setting is invalid.
    """

    def __init__(
        self,
        function: WorkflowFunction[Output],
        *,
        name: str | None = None,
        concurrency: int = 32,
        limits: Limits = Limits(steps=None),  # noqa: B008 (frozen)
        journal: JournalLocation = None,
        verbose: bool = False,
        watchers: Sequence[Watcher] = (),
        resources: ResourceFactory | None = None,
        on_pending: OnPending | None = None,
    ) -> None:
        if not (inspect.iscoroutinefunction(function) and function.__code__.co_argcount):
            raise UsageError(f"A workflow is an async function of a WorkflowContext, not {function!r:.80}.")
        if type(concurrency) is not int or concurrency < 1:
            raise UsageError(f"concurrency must be a positive integer, not {concurrency!r}.")
        self.name = name or function.__name__
        self._function = function
        self._without_context = partial(function, cast(Any, None))
        self._signature_tool = as_tool(tool(name=self.name)(self._without_context))
        self._parameters = read_parameters(self._without_context, self.name, needs_types=True).list_visible()
        if reserved := _RUN_PARAMETERS.intersection(parameter.name for parameter in self._parameters):
            raise UsageError(f"A workflow's parameter cannot be named {reserved.pop()!r}, which `run` itself takes.")
        self._arguments = ArgumentCodec(self._parameters, self.name)
        self._results = ResultCodec(function, self.name)
        agent: Agent[Any] = Agent(
            "local",
            name=self.name,
            limits=limits,
            journal=journal,
            verbose=verbose,
            watchers=watchers,
            resources=resources,
            on_pending=on_pending,
        )
        program = Program(
            self._create_interpreter,
            self._results.decode,
            concurrency,
            encode_input=self._encode_input,
            find_tools=self._find_tools,
        )
        agent.config = replace(agent.config, models=(), program=program)
        self.agent: Agent[Output] = agent

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    @property
    def journal(self) -> Journal:
        """The journal of its runs."""
        return self.agent.journal

    @property
    def config(self) -> AgentConfig:
        """Internal: with `execute`, it lets a worker take a workflow as it takes an agent."""
        return self.agent.config

    async def execute(self, request: RunRequest) -> Run[Output]:
        """Internal: see `config`."""
        return await self.agent.execute(request)

    def _create_interpreter(self, text: str, channel: CallChannel, context: RunContext[Any]) -> WorkflowInterpreter:
        arguments = self._parse_input(self._encode_input(text) if parse_arguments(text) is None else text)

        async def run_function(interpreter: WorkflowInterpreter) -> str:
            flow = WorkflowContext(interpreter, context)
            return self._results.verify(self._results.encode(await self._function(flow, **arguments)))

        return WorkflowInterpreter(channel, run_function)

    def _find_tools(self) -> list[Tool]:
        values = list_referenced_values(self._function)
        agent_tools = [get_agent_tool(value.config) for value in values if isinstance(value, Agent | Workflow)]
        return agent_tools + [value for value in values if isinstance(value, Tool)]

    def _encode_input(self, value: object) -> str:
        """`value` is a mapping of the arguments, its JSON, or the first argument."""
        if isinstance(value, str) and (parsed := parse_arguments(value)) is not None:
            value = parsed
        return self._encode_arguments((), value) if isinstance(value, Mapping) else self._encode_arguments([value], {})

    def _encode_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        arguments, text = self._arguments.encode(args, kwargs)
        if has_masked_secret(arguments, text):
            raise UsageError(
                f"An argument of {self.name} has a secret, which the journal would replace by a mask. "
                "Pass secrets as `resources`."
            )
        self._parse_input(text)
        return text

    def _parse_input(self, text: str) -> Arguments:
        try:
            return self._signature_tool.validate(text)
        except ToolError as error:
            raise UsageError(f"The workflow {self.name} cannot take {text:.200}. {error}") from None

    def _split_arguments(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the prompt for `self.agent`, and the keyword arguments of its method."""
        own_kwargs = {name: value for name, value in kwargs.items() if name not in _RUN_PARAMETERS}
        text = self._encode_arguments(args, own_kwargs)
        return text, {name: value for name, value in kwargs.items() if name in _RUN_PARAMETERS}

    def as_tool(self, *, name: str | None = None, description: str | None = None, approval: bool = False) -> Tool:
        """Let an agent start this workflow. The tool has the workflow's parameters, and is a write.

        Args:
            name: The name for the model. By default it is that of the workflow.
            description: The description for the model. By default it is the function's docstring.
            approval: Whether a person must approve each call.

        Returns:
            A tool for `Agent(tools=...)`.
        """
        declare = tool(name=name or self.name, description=description, approval=approval, parallel=True)
        own_tool = as_tool(declare(self._without_context))
        return replace(own_tool, agent=self.agent.config, output_schema=self._results.build_schema())

    def run(self, *args: Any, **kwargs: Any) -> Run[Output]:
        """Run the workflow until it returns, fails or waits. An existing `id` continues that run.

        Args:
            *args: The workflow's arguments.
            **kwargs: Its keyword arguments, and those of `Agent.run`, such as `id` and `metadata`.

        Returns:
            The run. Its `output` is the return value.

        Raises:
            UsageError: The arguments are invalid, two steps have one name, or a recorded step has changed.
        """
        prompt, options = self._split_arguments(args, kwargs)
        return self.agent.run(prompt, **options)

    def resume(self, id: str, *, limits: Limits | None = None, resources: object = None) -> Run[Output]:
        """Continue an unfinished run. No recorded step is executed again.

        Args:
            id: The id of the run.
            limits: Replaces the workflow's limits from here on.
            resources: What steps receive as `context.resources`.

        Returns:
            The run.

        Raises:
            UsageError: The arguments are invalid, two steps have one name, or a recorded step has changed.
        """
        return self.agent.resume(id, limits=limits, resources=resources)

    def submit(self, *args: Any, **kwargs: Any) -> Run[Output]:
        """Queue a run for a worker.

        Args:
            *args: The workflow's arguments.
            **kwargs: Its keyword arguments, and those of `Agent.submit`, such as `id` and `metadata`.

        Returns:
            The queued run.

        Raises:
            UsageError: The arguments are invalid, two steps have one name, or a recorded step has changed.
        """
        prompt, options = self._split_arguments(args, kwargs)
        return self.agent.submit(prompt, **options)

    def stream(self, *args: Any, **kwargs: Any) -> Generator[StreamItem[Output]]:
        """Do what `run` does, and yield its events.

        Args:
            *args: The workflow's arguments.
            **kwargs: Its keyword arguments, and those of `Agent.stream`, such as `id` and `metadata`.

        Returns:
            The events, and then the `Result`.

        Raises:
            UsageError: The arguments are invalid, two steps have one name, or a recorded step has changed.
        """
        prompt, options = self._split_arguments(args, kwargs)
        return self.agent.stream(prompt, **options)

    async def arun(self, *args: Any, **kwargs: Any) -> Run[Output]:
        """The async version of `run`."""
        prompt, options = self._split_arguments(args, kwargs)
        return await self.agent.arun(prompt, **options)

    async def aresume(self, id: str, *, limits: Limits | None = None, resources: object = None) -> Run[Output]:
        """The async version of `resume`."""
        return await self.agent.aresume(id, limits=limits, resources=resources)

    async def asubmit(self, *args: Any, **kwargs: Any) -> Run[Output]:
        """The async version of `submit`."""
        prompt, options = self._split_arguments(args, kwargs)
        return await self.agent.asubmit(prompt, **options)

    def astream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamItem[Output]]:
        """The async version of `stream`."""
        prompt, options = self._split_arguments(args, kwargs)
        return self.agent.astream(prompt, **options)


@overload
def workflow[Output](function: WorkflowFunction[Output], /) -> Workflow[Output]: ...
@overload
def workflow[Output](**settings: Unpack[_Settings]) -> Callable[[WorkflowFunction[Output]], Workflow[Output]]: ...
def workflow(function: Any = None, /, **settings: Any) -> Any:
    """Make an async function durable.

    Args:
        function: The function, when `workflow` is used as a decorator without settings.
        **settings: The keyword arguments of `Workflow`.

    Returns:
        A `Workflow`, or a decorator that returns one.
    """
    return partial(Workflow, **settings) if function is None else Workflow(function, **settings)
