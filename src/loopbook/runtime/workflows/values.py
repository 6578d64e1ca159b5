"""Handles the values that JSON does not represent faithfully: sets, which have no order, and masked secrets."""

from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

SECRET_MASK = "**********"
_ANY_ADAPTER: TypeAdapter[Any] = TypeAdapter(Any)


def sort_sets(value: object) -> object:
    """Return a value with the same JSON, but sorted sets. The order of a set of strings differs between processes."""
    match value:
        case str() | int() | float() | None:
            return value
        case set() | frozenset():
            return sorted(map(sort_sets, value), key=_encode_sort_key)
        case list() | tuple():
            return [sort_sets(item) for item in value]
        case dict():
            return {key: sort_sets(item) for key, item in value.items()}
        case _ if isinstance(value, BaseModel) or is_dataclass(value):
            json_value = to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings")
            return _sort_converted_sets(json_value, value)
        case _:
            return value


def _sort_converted_sets(json_value: Any, original: Any) -> object:
    """A class's own serializer has produced `json_value`, so only `original` shows which of its lists were sets."""
    if isinstance(original, BaseModel) or is_dataclass(original):
        original = _ANY_ADAPTER.dump_python(original, by_alias=True, warnings=False)
    match json_value, original:
        case list(), set() | frozenset() | list() | tuple() if len(json_value) == len(original):
            items = list(map(_sort_converted_sets, json_value, original, strict=True))
            return sorted(items, key=_encode_sort_key) if isinstance(original, set | frozenset) else items
        case dict(), dict() if len(json_value) == len(original):
            pairs = zip(json_value.items(), original.values(), strict=True)
            return {key: _sort_converted_sets(item, original_item) for (key, item), original_item in pairs}
        case _:
            return json_value


def _encode_sort_key(value: object) -> bytes:
    return to_json(value, bytes_mode="base64")


def has_masked_secret(value: object, text: str) -> bool:
    """Whether `text`, the JSON of `value`, has a mask in place of a secret."""
    return SECRET_MASK in text and _contains_secret(_ANY_ADAPTER.dump_python(value, warnings=False))


def _contains_secret(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_contains_secret, value))
    return isinstance(value, SecretStr | SecretBytes | Secret)
