"""Parses JSON as an annotated type.

pydantic's own parser holds up to two more copies of a long string, and `json.loads` holds none. Its result can be
validated instead only if the type has the same rules for Python values as for JSON.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NewType

from pydantic import ConfigDict, TypeAdapter

# The values of "type" in pydantic's core schemas
_SCALAR_TYPES = ("none", "bool", "int", "float", "str")
_MODE_INDEPENDENT_TYPES = (
    *_SCALAR_TYPES,
    *("any", "literal", "nullable", "default", "definitions", "definition-ref"),
    *("list", "tuple", "set", "frozenset", "dict", "date", "time", "datetime", "uuid"),
    *("typed-dict", "typed-dict-field", "model", "model-fields", "model-field"),
    *("dataclass", "dataclass-args", "dataclass-field"),
    *("enum", "function-after", "no-info"),  # a validator with an `info` parameter can read the mode
)
_MODE_DEPENDENT_KEY_TYPES = ("literal", "enum", "definition-ref", "function-after")  # JSON has only string keys
_MAPPING_KEYS = ("fields", "choices")  # their values can map the names that users chose to schemas
_USER_DATA_KEYS = ("default", "metadata", "expected")  # their values can be anything, and are no schemas


def build_parser(result_type: Any, config: ConfigDict, uses_aliases: bool) -> Callable[[str], Any]:
    """Return a function that parses JSON as `result_type`. It raises `ValueError` for an invalid text."""
    options: dict[str, Any] = {} if uses_aliases else {"by_alias": False, "by_name": True}
    wrapped_type = NewType("wrapped_type", result_type)  # type: ignore[valid-newtype]
    adapter = TypeAdapter(wrapped_type, config=config)  # pydantic refuses `config` for a model that is not wrapped
    if all(map(_is_mode_independent, _walk_schema(adapter.core_schema))):
        return lambda text: adapter.validate_python(json.loads(text), **options)
    # pydantic would cache the UTF-8 of a non-ASCII `text` in it, for as long as the run's state lives.
    return lambda text: adapter.validate_json(text if text.isascii() else text.encode(), **options)


def can_read_own_aliases(core_schema: object) -> bool:
    """Whether each field is read under the name that it is written with. Otherwise it would get its default."""
    return all(
        node.get("serialization_alias") == node.get("validation_alias") and node.get("validate_by_alias") is not False
        for node in _walk_schema(core_schema)
    )


def has_union_of_bytes_and_str(core_schema: object) -> bool:
    """Both are JSON strings, so text would be decoded as base64, or the reverse."""
    return any({"bytes", "str"} <= set(_list_choice_types(node)) for node in _walk_schema(core_schema))


def has_validators(core_schema: object) -> bool:
    """Whether parsing calls a function that can change a value, including `__post_init__` and `model_post_init`."""
    return any(
        str(node.get("type")).startswith("function-") or node.get("post_init") for node in _walk_schema(core_schema)
    )


def _is_mode_independent(node: dict[str, Any]) -> bool:
    if node.get("strict") is True:
        return False
    match node.get("type"):
        case "union":  # otherwise the modes differ in the choice that they prefer
            return all(choice_type in _SCALAR_TYPES for choice_type in _list_choice_types(node))
        case "dict":
            return node.get("keys_schema", {}).get("type") not in _MODE_DEPENDENT_KEY_TYPES
        case schema_type:
            return schema_type is None or schema_type in _MODE_INDEPENDENT_TYPES


def _list_choice_types(node: dict[str, Any]) -> list[str]:
    """A choice with a label is a tuple that starts with its schema."""
    choices = node["choices"] if node.get("type") == "union" else ()
    return [(choice if isinstance(choice, dict) else choice[0])["type"] for choice in choices]


def _walk_schema(node: object) -> Iterator[dict[str, Any]]:
    """Yield each schema and each configuration in `node`, which is any part of a core schema."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from _walk_schema(item)
    elif isinstance(node, dict):
        yield node
        for key, value in node.items():
            if key in _MAPPING_KEYS and isinstance(value, dict):
                yield from _walk_schema(list(value.values()))
            elif key not in _USER_DATA_KEYS:
                yield from _walk_schema(value)
