"""Finds the fields that pydantic models and dataclasses exclude from serialization."""

import dataclasses
import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType, FunctionType, ModuleType
from typing import Any

SCALAR_TYPES = frozenset({str, bytes, int, float})


def contains_excluded_fields(value: object) -> bool:
    """Whether `str` or `repr` of `value` could show an excluded field of any object that it refers to."""
    seen = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType | FrameType):
            continue
        seen.add(id(item))
        item_type: type = type(item)
        if _has_excluded_fields(item_type):
            return True
        pending += (referent for referent in _get_referents(item) if type(referent) not in SCALAR_TYPES)
    return False


def _get_referents(value: Any) -> Iterable[object]:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray) and value.dtype.kind == "O":
        return list(value.flat)  # the garbage collector does not traverse arrays
    return gc.get_referents(value)


@lru_cache(maxsize=1024)
def _has_excluded_fields(value_type: type) -> bool:
    schema = vars(value_type).get("__pydantic_core_schema__")
    has_excluded_model_fields = _has_keyword(schema, ("serialization_exclude", "serialization_exclude_if"), set())
    has_hidden_attrs_fields = any(field.repr is not True for field in getattr(value_type, "__attrs_attrs__", ()))
    return bool(get_excluded_dataclass_fields(value_type)) or has_excluded_model_fields or has_hidden_attrs_fields


def has_serializers(model_type: type) -> bool:
    return _has_keyword(vars(model_type).get("__pydantic_core_schema__"), ("serialization",), set())


def _has_keyword(schema: object, keywords: tuple[str, ...], seen: set[int]) -> bool:
    if id(schema) in seen:
        return False
    seen.add(id(schema))
    if isinstance(schema, dict):
        if any(schema.get(keyword) for keyword in keywords):
            return True
        return any(_has_keyword(item, keywords, seen) for item in schema.values())
    return isinstance(schema, list | tuple) and any(_has_keyword(item, keywords, seen) for item in schema)


def get_excluded_dataclass_fields(value_type: type) -> list[str]:
    fields = dataclasses.fields(value_type) if dataclasses.is_dataclass(value_type) else ()
    return [field.name for field in fields if not field.repr or getattr(field.default, "exclude", None) is True]


def _get_field_names(value: Any) -> Iterable[str]:
    if dataclasses.is_dataclass(type(value)):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(type(value), "__pydantic_fields__", ())


def build_exclusions(value: object, field_name: str | None = None) -> dict[Any, Any] | None:
    """pydantic's `exclude` argument for the dataclass fields in `value`, which it would otherwise serialize.

    Raises TypeError if such a field is in a container to which pydantic cannot apply `exclude`.
    """
    children: Iterable[tuple[object, object]]
    if value is None or isinstance(value, str | int | float):
        return None
    if isinstance(value, set | frozenset | deque | Iterator):
        has_exclusions = contains_excluded_fields(value) if isinstance(value, Iterator) else build_exclusions([*value])
        if has_exclusions:
            raise TypeError(f"Cannot exclude fields from the items of a nested {type(value).__name__}.")
        return None
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = enumerate(value)
    elif getattr(type(value), "__pydantic_root_model__", False):
        return build_exclusions(vars(value)["root"])
    else:
        names = _get_field_names(value) if field_name is None else [field_name]
        children = [(name, getattr(value, name, None)) for name in names]
    exclusions = {key: nested for key, child in children if (nested := build_exclusions(child))}
    return exclusions | dict.fromkeys(get_excluded_dataclass_fields(type(value)), True) or None
