"""What tools, hooks and an agent's other functions are told about the run that calls them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Union, cast, get_args, get_origin

import msgspec

from ..core.messages import Message, escape_surrogates
from ..core.tool_calls import AnsweredQuestion
from ..core.view import RunView

EMBEDDED_MODEL_NAME = "local"


@dataclass(frozen=True)
class RunContext[Resources = Any]:
    """Passed to `system`, `enabled`, `prepare_step`, `check_input` and `resources`.

    Attributes:
        run_id: The id of the run.
        deps: A copy of the run's `deps`.
        metadata: The run's metadata.
        resources: The value of `resources`, which is never stored. It is None if the agent has none.
        run: The state of the run. It is None before the run exists, and when a tool is called outside one.
    """

    run_id: str = ""
    deps: Any = None
    metadata: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    resources: Resources = field(default=cast(Any, None), kw_only=True, repr=False, compare=False)
    run: RunView | None = field(default=None, kw_only=True, repr=False, compare=False)
    # For a script's call, the run whose model wrote the script
    _conversation: RunView | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation so far, with nothing truncated or compacted."""
        run = self._conversation or self.run
        return tuple(run.messages) if run else ()

    @property
    def step(self) -> int:
        """The number of model replies so far."""
        run = self._conversation or self.run
        return run.steps if run else 0


@dataclass(frozen=True)
class ToolContext[Resources = Any](RunContext[Resources]):
    """Passed to any parameter of a tool that is annotated with it. The model does not see that parameter.

    Attributes:
        key: An idempotency key, which is the same at each attempt of one call. `Journal.complete` takes it too.
        preview: What the person who approved this call was shown.
        answers: Internal: the decisions on the questions that an MCP server has asked in this call.
    """

    key: str = ""
    preview: str = ""
    answers: tuple[AnsweredQuestion, ...] = field(default=(), kw_only=True, repr=False, compare=False)
    _on_progress: Callable[[str], None] | None = field(default=None, kw_only=True, repr=False, compare=False)
    # For a call outside a run, the model that made it, as "host:name"
    _model_name: str = field(default="", kw_only=True, repr=False, compare=False)

    def report_progress(self, text: str) -> None:
        """Send a `tool_progress` delta to streams and watchers. It is not stored, and the model does not see it.

        Args:
            text: The status to show. Any thread may report it.
        """
        if self._on_progress:
            self._on_progress(escape_surrogates(text))


def build_run_context(run: RunView, resources: object) -> RunContext[Any]:
    return RunContext(run.id, run.deps, metadata=run.metadata, resources=resources, run=run)


def is_embedded_model(context: ToolContext[Any]) -> bool:
    """Whether the embedded model wrote the current call or answer. A user's GGUF file is another model.

    The result comes from the run's events, so it follows a fallback and is the same in a resume or a replay.
    """
    run = context._conversation or context.run
    model_name = run.last_request.model if run and run.last_request else context._model_name
    return is_embedded_model_name(model_name)


def is_embedded_model_name(model_name: str) -> bool:
    return model_name.removesuffix(":") == EMBEDDED_MODEL_NAME


def copy_deps(deps: Any) -> Any:
    """Each function gets its own copy, because a change to it would not survive a resume."""
    return None if deps is None else msgspec.json.decode(msgspec.json.encode(deps))


def is_context_annotation(annotation: object) -> bool:
    """Whether a parameter with this annotation receives the context, and not an argument from the model."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return is_context_annotation(get_args(annotation)[0])
    if origin is Union:
        members = [member for member in get_args(annotation) if member is not type(None)]
        return all(map(is_context_annotation, members))
    return (origin or annotation) in (ToolContext, RunContext)
