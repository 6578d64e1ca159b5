"""Reads the parameters of a tool's function, and resolves their annotations."""

import inspect
import re
import sys
from annotationlib import ForwardRef
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Union, get_args, get_origin

from msgspec import Struct, field

from .._internal import signatures
from ..errors import UsageError
from .context import ToolContext, is_context_annotation

CONTEXT_ANNOTATION_PATTERN = re.compile(
    r"""(?:(?:\w+\.)*(?:Optional|Annotated|Union)\[|None *[|,] *|['"])*(?:\w+\.)*(?:Tool|Run)Context\b"""
)
RESOLUTION_ERRORS = (NameError, AttributeError, SyntaxError)


class FunctionParameters(Struct):
    """The parameters of a function.

    Attributes:
        named: Those that a caller can fill, including the context, with their annotations resolved.
        context_names: Those that receive the `ToolContext`.
        bound_names: Those that a partial fixes, which the model may not change.
        accepts_any_keyword: Whether there is a `**kwargs` parameter.
        unpacked_type: The `TypedDict` of `**kwargs: Unpack[...]`, or None.
    """

    named: list[inspect.Parameter] = field(default_factory=list)
    context_names: list[str] = field(default_factory=list)
    bound_names: set[str] = field(default_factory=set)
    accepts_any_keyword: bool = False
    unpacked_type: Any = None

    def list_visible(self) -> list[inspect.Parameter]:
        """Return the named parameters that the model fills."""
        return [parameter for parameter in self.named if parameter.name not in self.context_names]

    def collect_defaults(self) -> dict[str, Any]:
        return {item.name: item.default for item in self.list_visible() if item.default is not item.empty}

    def find_rejected_names(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the model may not pass to the function."""
        if self.accepts_any_keyword:
            return [name for name in names if name in self.context_names or name in self.bound_names]
        visible_names = {parameter.name for parameter in self.list_visible()}
        return [name for name in names if name not in visible_names]


def read_parameters(function: Callable[..., Any], name: str, needs_types: bool) -> FunctionParameters:
    """Unless `needs_types` is set, an annotation that cannot be resolved counts as `Any`."""
    try:
        signature = signatures.get_signature(function)
    except ValueError:
        raise UsageError(f"{name} has no signature to read. Wrap it in a function of your own.") from None
    parameters = FunctionParameters()
    wrapped = function
    while isinstance(wrapped := inspect.unwrap(wrapped), partial):
        parameters.bound_names.update(wrapped.keywords)
        wrapped = wrapped.func

    def resolve_type(parameter: inspect.Parameter) -> Any:
        try:
            return _resolve_parameter_type(parameter, wrapped)
        except RESOLUTION_ERRORS as error:
            if _refers_to_context(parameter.annotation):
                return ToolContext
            if needs_types:
                raise UsageError(f"Cannot resolve the type of {name}({parameter.name}): {error}.") from None
            return Any

    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters.accepts_any_keyword = True
            if needs_types and "Unpack[" in str(parameter.annotation):
                (parameters.unpacked_type,) = get_args(resolve_type(parameter))
        elif parameter.kind is not parameter.VAR_POSITIONAL and parameter.name not in parameters.bound_names:
            annotation = resolve_type(parameter)
            parameters.named.append(parameter.replace(annotation=annotation))
            if is_context_annotation(annotation) or _refers_to_context(annotation):
                parameters.context_names.append(parameter.name)
    return parameters


def _refers_to_context(annotation: Any) -> bool:
    """Recognize the context behind a `type` alias, and in names that only the type checker imports."""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return bool(CONTEXT_ANNOTATION_PATTERN.match(annotation))
    origin = get_origin(annotation)
    if origin is Annotated:
        return _refers_to_context(get_args(annotation)[0])
    if origin is Union:
        return all(_refers_to_context(member) for member in get_args(annotation) if member is not type(None))
    if alias_value := signatures.get_alias_value(origin or annotation):
        return is_context_annotation(alias_value) or (
            isinstance(alias_value, ForwardRef) and _refers_to_context(alias_value)
        )
    return is_context_annotation(annotation)


def _resolve_parameter_type(parameter: inspect.Parameter, function: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    module_globals = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    try:
        return signatures.resolve_annotation(parameter, module_globals)
    except RESOLUTION_ERRORS:
        pass
    # An annotation written as a string may name a class defined in a function that is still running.
    local_names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module_globals:
            local_names = {**frame.f_locals, **local_names}
    return signatures.resolve_annotation(parameter, module_globals, local_names)
