"""Declares a function as a tool, and builds the `Tool` that the runtime executes."""

import enum
import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args, overload

from .._internal.signatures import get_signature
from .._internal.threads import is_async
from ..core.messages import Declaration, Effect
from ..errors import ToolError, UsageError
from .context import RunContext, ToolContext
from .instructions import Instructions
from .parameters import FunctionParameters, read_parameters

Arguments = dict[str, Any]
TOOL_NAME_PATTERN = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")  # what every provider accepts
OPTIONS_ATTRIBUTE = "__loopbook__"


class _Retry(enum.Enum):
    RETRY = "retry"


RETRY = _Retry.RETRY
"""What `reconcile` returns when the write did not happen and may be run again."""


@dataclass(frozen=True)
class ToolOptions:
    effect: Effect = "write"
    approval: bool | Callable[..., bool | Awaitable[bool]] = False
    timeout: float | None = 300
    parallel: bool | None = None
    reconcile: Callable[..., object] | None = None
    preview: Callable[..., str | Awaitable[str]] | None = None
    name: str | None = None
    description: str | None = None
    enabled: Callable[[RunContext[Any]], bool | Awaitable[bool]] | None = None
    approval_timeout: float | None = None
    poll_interval: float | None = None
    schema: Mapping[str, Any] | None = None
    is_effect_declared: bool = True
    defer_loading: bool | None = None


@dataclass(frozen=True)
class Tool:
    """A tool ready to run. Build one directly only when there is no signature to read, as for MCP."""

    declaration: Declaration
    validate: Callable[[str], Arguments]  # raises ToolError
    bind: Callable[[Arguments, ToolContext], Callable[[], object]]
    options: ToolOptions = ToolOptions()
    is_async: bool = False
    asks_user: bool = False
    final: bool = False  # its result is the run's answer
    agent: Any = None  # the sub-agent that does the work, in place of `bind`
    validates_types: bool = False  # whether `validate` checks the types of values, or leaves that to a server
    is_workflow_step: bool = False  # exempt from the repeat guard
    instructions: Instructions = ""  # added to the system prompt while the tool is declared
    output_schema: Mapping[str, Any] | None = None  # describes the JSON result of `bind_structured`
    bind_structured: Callable[[Arguments, ToolContext], Callable[[], object]] | None = None  # for a program

    @property
    def name(self) -> str:
        return self.declaration.name


@overload
def tool[F: Callable[..., Any] | Tool](function: F, /) -> F: ...


@overload
def tool[F: Callable[..., Any] | Tool](
    *,
    effect: Effect = "write",
    approval: bool | Callable[..., bool | Awaitable[bool]] = False,
    timeout: float | None = 300,
    parallel: bool | None = None,
    reconcile: Callable[..., object] | None = None,
    preview: Callable[..., str | Awaitable[str]] | None = None,
    name: str | None = None,
    description: str | None = None,
    enabled: Callable[[RunContext[Any]], bool | Awaitable[bool]] | None = None,
    approval_timeout: float | None = None,
    poll_interval: float | None = None,
    schema: Mapping[str, Any] | None = None,
    defer_loading: bool | None = None,
) -> Callable[[F], F]: ...


def tool(function: Callable[..., Any] | Tool | None = None, /, **settings: Any) -> Any:
    """Declare how a function behaves as a tool. It stays a plain function.

    `approval`, `preview` and `reconcile` receive whichever of the tool's arguments they name. Applied to an MCP tool,
    to `Agent.as_tool()` or to a declared function, it returns a copy that keeps the settings which are omitted.

    Args:
        function: The function, when `tool` is used as a decorator without settings.
        effect: "read" may be repeated freely. "idempotent" is retried with the same `context.key` when its outcome
            is unknown. "write", the default, is never repeated without a decision.
        approval: Whether a person must approve each call, or a function that decides this for one call.
        timeout: The limit in seconds on one call, or None for no limit.
        parallel: Whether adjacent calls may overlap. By default only reads do.
        reconcile: Examines a write in doubt. It returns the result if the write happened, `RETRY` if it did not, and
            None if it cannot tell.
        preview: Returns the text that the approver is shown.
        name: The name for the model. By default it is that of the function.
        description: The description for the model. By default it is the docstring.
        enabled: Decides from the `RunContext`, at each step and again at execution, whether the tool is available.
        approval_timeout: The seconds after which an undecided approval expires. The call is then not run.
        poll_interval: The least time in seconds between two calls. It exempts the tool from the loop guard.
        schema: A JSON Schema of the arguments, in place of the signature. They are validated against it and passed
            by keyword.
        defer_loading: True sends the definition only after the model has searched for it, and False always sends it.
            By default, tools are deferred when their definitions exceed about 10,000 tokens in total.

    Returns:
        A function with the same signature and behavior, or a decorator that returns one.

    Raises:
        UsageError: A setting is unknown or invalid.
    """
    if function is not None and not (callable(function) or isinstance(function, Tool)):
        raise UsageError(f"`tool` takes its settings by name, as in tool(effect={function!r}).")
    if unknown := settings.keys() - ToolOptions.__dataclass_fields__.keys():
        raise UsageError(f"`tool` has no setting {unknown.pop()!r}.")
    options = ToolOptions(**settings)
    if options.effect not in get_args(Effect):
        raise UsageError(f"effect must be 'read', 'idempotent' or 'write', not {options.effect!r}.")
    for setting in ("timeout", "approval_timeout", "poll_interval"):
        seconds = getattr(options, setting)
        if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
            raise UsageError(f"{setting} must be None or a positive number of seconds, not {seconds!r}.")
    if options.enabled is not None and not callable(options.enabled):
        raise UsageError(f"enabled must be a function of the RunContext, not {options.enabled!r}.")
    if not isinstance(options.defer_loading, bool | None):
        raise UsageError(f"defer_loading must be True, False or None, not {options.defer_loading!r}.")

    def declare(function: Any) -> Any:
        if isinstance(function, Tool):
            return _apply_settings(function, settings)
        _require_callable(function)

        # A wrapper, so that one function can be declared differently for two agents.
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        wrapper = functools.update_wrapper(acall if is_async(function) else call, function, updated=())
        earlier_options = _get_options(function)  # renaming a tool must not drop its need for approval
        setattr(
            wrapper,
            OPTIONS_ATTRIBUTE,
            replace(
                earlier_options,
                **settings,
                is_effect_declared=earlier_options.is_effect_declared or "effect" in settings,
            ),
        )
        return wrapper

    return declare(function) if function else declare


def _apply_settings(built_tool: Tool, settings: dict[str, Any]) -> Tool:
    """Return a copy of `built_tool` in which `settings` replace the earlier ones."""
    earlier = built_tool.declaration
    options = replace(built_tool.options, **settings)
    name = validate_tool_name(settings.get("name") or earlier.name)
    if "schema" in settings:
        raise UsageError(f"The schema of {name} cannot be replaced. tool(schema=...) applies only to a function.")
    effect = settings.get("effect", earlier.effect)
    if "effect" in settings:
        options = replace(options, is_effect_declared=True)
    if options.parallel is not None:
        parallel = options.parallel
    else:
        parallel = effect == "read" if "effect" in settings else earlier.parallel
    if built_tool.agent:
        if unused_settings := settings.keys() & {"timeout", "reconcile"}:
            raise UsageError(
                f"{unused_settings.pop()} does not apply to the sub-agent {name}. Set it on the sub-agent's tools."
            )
        if effect != earlier.effect and effect != "write":
            raise UsageError(f"The sub-agent {name} has the effect of its tools, so effect cannot be {effect!r}.")
        if parallel and built_tool.final:
            raise UsageError(f"The handoff {name} cannot have parallel=True.")
    declaration = Declaration(
        name, settings.get("description") or earlier.description, earlier.schema, effect, parallel
    )
    return replace(built_tool, declaration=declaration, options=_prepare_callbacks(options, declaration))


def _require_callable(function: object) -> None:
    if not callable(function):
        hint = " For an agent, pass agent.as_tool()." if hasattr(function, "as_tool") else ""
        raise UsageError(f"A tool must be a function, not {function!r:.80}.{hint}")


def _get_options(function: Any) -> ToolOptions:
    while True:
        for candidate in (function, type(function).__call__):
            if isinstance(options := getattr(candidate, OPTIONS_ATTRIBUTE, None), ToolOptions):
                return options
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
        if function is None:
            return ToolOptions(is_effect_declared=False)


@tool(effect="read")
def ask_user(question: str) -> str:
    """Ask the user a question, when you cannot go on without their answer."""
    return input(f"{question} ")  # outside a run; in one, the run waits for `answer`


def as_tool(function: Callable[..., Any] | Tool) -> Tool:
    if isinstance(function, Tool):
        return function
    _require_callable(function)
    from .docstrings import parse_docstring  # pydantic is slow to import, and readers of the journal do not need it
    from .schema import list_unpacked_keys, unwrap_function

    options = _get_options(function)
    name = validate_tool_name(get_tool_name(function))
    parameters = read_parameters(function, name, needs_types=options.schema is None)
    hidden_names = {*parameters.context_names, *parameters.bound_names}
    if options.schema is None:
        keys = list_unpacked_keys(parameters.unpacked_type, name) if parameters.unpacked_type else {}
        names = [*(parameter.name for parameter in parameters.named), *keys]
        description, descriptions = parse_docstring(function, names, hidden_names)
        schema, validate = _build_signature_validator(name, parameters, keys, descriptions)
    else:
        description, _ = parse_docstring(function, (), hidden_names)
        schema, validate = _build_schema_validator(name, parameters, options.schema)
    positional = [parameter for parameter in parameters.named if parameter.kind is parameter.POSITIONAL_ONLY]

    def bind(arguments: Arguments, context: ToolContext) -> Callable[[], object]:
        keywords = arguments | dict.fromkeys(parameters.context_names, context)
        return functools.partial(function, *[keywords.pop(parameter.name) for parameter in positional], **keywords)

    parallel = options.effect == "read" if options.parallel is None else options.parallel
    description = options.description or description or schema.get("description", "")
    declaration = Declaration(name, description, schema, options.effect, parallel)
    asks_user = unwrap_function(function) is inspect.unwrap(ask_user)
    options = _prepare_callbacks(options, declaration)
    return Tool(declaration, validate, bind, options, is_async(function), asks_user, validates_types=True)


def _build_signature_validator(
    name: str, parameters: FunctionParameters, unpacked_keys: dict[str, tuple[Any, bool]], descriptions: dict[str, str]
) -> tuple[dict[str, Any], Callable[[str], Arguments]]:
    from .schema import Validator, build_field

    fields = {
        parameter.name: build_field(parameter.annotation, parameter.default, descriptions.get(parameter.name))
        for parameter in parameters.list_visible()
    }
    for key, (annotation, is_required) in unpacked_keys.items():
        if key not in parameters.bound_names:
            fields[key] = build_field(
                annotation, inspect.Parameter.empty if is_required else None, descriptions.get(key)
            )
    validator = Validator(name, fields)
    defaults = parameters.collect_defaults()
    return validator.schema, lambda text: defaults | validator(text)


def _build_schema_validator(
    name: str, parameters: FunctionParameters, schema: Mapping[str, Any]
) -> tuple[dict[str, Any], Callable[[str], Arguments]]:
    from .json_schema import JsonSchemaValidator

    validator = JsonSchemaValidator(name, schema)
    if rejected_names := parameters.find_rejected_names(validator.schema["properties"]):
        raise UsageError(
            f"The schema of {name} has the property {rejected_names[0]!r}, which its function cannot take."
        )
    defaults = parameters.collect_defaults()

    def validate(text: str) -> Arguments:
        arguments = defaults | validator(text)
        errors = [f"{key:.100} is not a parameter" for key in parameters.find_rejected_names(arguments)]
        errors += [f"{item.name} is required" for item in parameters.list_visible() if item.name not in arguments]
        if errors:
            raise ToolError(f"Invalid arguments: {'; '.join(errors)}. Fix them and call again.")
        return arguments

    return validator.schema, validate


def get_tool_name(function: Callable[..., Any] | Tool) -> str:
    if isinstance(function, Tool):
        return function.name
    from .schema import unwrap_function

    target = unwrap_function(function)
    return _get_options(function).name or str(getattr(target, "__name__", type(target).__name__))


def validate_tool_name(name: str) -> str:
    if not TOOL_NAME_PATTERN.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a tool: providers take up to 64 ASCII letters, digits, _ and -. "
            "Give it one with tool(name=...)."
        )
    return name


def build_tool_registry(functions: Iterable[Callable[..., Any] | Tool]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for function in functions:
        built_tool = as_tool(function)
        if built_tool.name in tools:
            raise UsageError(f"Two tools are named {built_tool.name!r}. Rename one with tool(name=...).")
        tools[built_tool.name] = built_tool
    return tools


def bind_named_arguments(function: Callable[..., Any], arguments: Arguments, context: ToolContext) -> Callable[[], Any]:
    """Bind a callback of a tool, such as `approval`, to those of the call's arguments that it names."""
    keywords: Arguments = {}
    for name, parameter in get_signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords = arguments | keywords
        elif name in arguments:
            keywords[name] = arguments[name]
        elif re.search("ToolContext|RunContext", str(parameter.annotation)) or name in (
            "ctx",
            "context",
        ):  # a lambda cannot annotate
            keywords[name] = context
        elif name in ("args", "arguments") and parameter.kind is not parameter.VAR_POSITIONAL:
            keywords[name] = arguments
    return functools.partial(function, **keywords)


def _prepare_callbacks(options: ToolOptions, declaration: Declaration) -> ToolOptions:
    """Check the callbacks. One that names an argument which a call omits gets the schema's default, or None."""
    properties = declaration.schema.get("properties", {})
    callbacks: dict[str, Any] = {}
    for setting in ("approval", "preview", "reconcile"):
        if callable(callback := getattr(options, setting)):
            _validate_callback(callback, declaration.name, properties)
            defaults = {
                name: properties[name].get("default") if isinstance(properties[name], dict) else None
                for name, parameter in get_signature(callback).parameters.items()
                if name in properties
                and name not in declaration.schema.get("required", ())
                and parameter.default is parameter.empty
            }
            if defaults:
                callbacks[setting] = functools.partial(callback, **defaults)
    return replace(options, **callbacks)


def _validate_callback(function: Callable[..., Any], tool_name: str, names: Iterable[str]) -> None:
    bound = bind_named_arguments(function, dict.fromkeys(names), ToolContext())
    try:
        get_signature(bound).bind()
    except TypeError as error:
        raise UsageError(f"The functions in tool(...) of {tool_name} may name only its arguments: {error}.") from None
