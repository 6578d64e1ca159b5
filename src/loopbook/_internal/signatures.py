"""Reads a user's function, whose annotations may name types that only the type checker imports."""

import inspect
from annotationlib import Format, call_evaluate_function
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAliasType, get_type_hints


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def resolve_annotation(
    parameter: inspect.Parameter, global_names: dict[str, Any], local_names: Mapping[str, Any] | None = None
) -> Any:
    """Resolve this annotation alone, so that the others cannot make it fail."""
    annotated_object = SimpleNamespace(__annotations__={"parameter": parameter.annotation})
    return get_type_hints(annotated_object, global_names, local_names, include_extras=True)["parameter"]


def get_alias_value(annotation: object) -> Any:
    """Return the value of a `type` statement, with undefined names as forward references, or None for other types."""
    if not isinstance(annotation, TypeAliasType):
        return None
    return call_evaluate_function(annotation.evaluate_value, Format.FORWARDREF)
