"""Repairs arguments whose wrapping is wrong, where the schema allows exactly one reading."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from ..core.messages import EMPTY_OBJECT_PREFIX
from .definition import Tool
from .schema_types import SchemaIndex, get_json_type

CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
ENVELOPE_KEYS = ("arguments", "args", "parameters", "params", "input", "answer")
# Most calls need only this search. It finds a root that is no object, JSON in a string, null or an envelope.
CANDIDATE_PATTERN = re.compile(
    rf'\A\s*(?:[^\s{{]|\{{\s*"(?:{"|".join(ENVELOPE_KEYS)})")|null'
    r'|"(?:\s|\\[nrt])*(?:[\[{]|true|false|\\"|-?[\d.]+(?:[eE][+-]?\d+)?(?:\s|\\[nrt])*")'
)

# Decimal keeps every digit of a number.
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def repair_arguments(tool: Tool, text: str) -> str | None:
    """Return the repaired JSON, or None if `text` is valid or has no unambiguous repair."""
    if not (CANDIDATE_PATTERN.search(text) or EMPTY_OBJECT_PREFIX.match(text)):
        return None
    repaired = repair_json(text, tool.declaration.schema)
    if repaired is not None and tool.validates_types:
        with suppress(Exception):  # a user's validator may accept more than the schema states
            tool.validate(text)
            return None
    return repaired


def repair_json(text: str, schema: dict[str, Any]) -> str | None:
    """Return `text` as the object that `schema` describes, or None if that changes nothing or is not possible."""
    fenced = CODE_FENCE.fullmatch(text.strip())
    json_text = fenced[1] if fenced else EMPTY_OBJECT_PREFIX.sub("", text)
    index = SchemaIndex(schema)
    # The schema of an MCP server may be malformed. Validation then reports on the original arguments.
    with suppress(ValueError, RecursionError, TypeError, AttributeError, LookupError):
        original = _decode(json_text)
        alternatives = index.list_alternatives([schema])
        value = _repair_value(_unwrap_root(original, alternatives), [schema], index)
        if isinstance(value, dict) and (json_text != text or value != original):
            return _encode(value).decode()
    return None


def _unwrap_root(value: Any, alternatives: list[dict[str, Any]]) -> Any:
    value = _decode_string(value)
    if value in (None, "", []):
        return value if all(schema.get("required") for schema in alternatives) else {}
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return value[0]
    if isinstance(value, dict) and len(value) == 1:
        ((key, content),) = value.items()
        if key in ENVELOPE_KEYS and not any(_accepts_sole_key(schema, key) for schema in alternatives):
            content = _decode_string(content)
            return content if isinstance(content, dict) else value
    return value


def _accepts_sole_key(schema: dict[str, Any], key: str) -> bool:
    if key in schema.get("properties", ()) or "patternProperties" in schema:
        return True
    return schema.get("additionalProperties") is not False and set(schema.get("required", ())) <= {key}


def _repair_value(value: Any, schemas: Iterable[Any], index: SchemaIndex) -> Any:
    """`value` must match one of `schemas`. Only a value whose type none of them allows is replaced."""
    alternatives = index.list_alternatives(schemas)
    if not index.select_by_type(alternatives, value):
        if value is None and alternatives and all(_is_empty_object(schema) for schema in alternatives):
            return {}
        decoded = _decode_string(value)
        if not index.select_by_type(alternatives, decoded):
            return value
        value = decoded
    alternatives = index.select_by_type(alternatives, value)
    if isinstance(value, dict):
        alternatives = [schema for schema in alternatives if _matches_variant(schema, value)] or alternatives
        return {
            key: _repair_value(item, [_get_property_schema(schema, key) for schema in alternatives], index)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _repair_value(item, [_get_item_schema(schema, position) for schema in alternatives], index)
            for position, item in enumerate(value)
        ]
    return value


def _decode_string(value: Any) -> Any:
    """Remove every layer of JSON encoding from `value`."""
    with suppress(ValueError):
        while isinstance(value, str):
            value = _decode(value)
    return value


def _is_empty_object(schema: dict[str, Any]) -> bool:
    """With optional properties, `{}` could mean "match everything", which null does not state."""
    has_no_properties = schema.get("properties") == {} and not schema.get("additionalProperties")
    return schema.get("type") == "object" and has_no_properties


def _matches_variant(schema: dict[str, Any], value: dict[str, Any]) -> bool:
    """Whether the required keys and the discriminator of a union's member allow `value`."""
    for key, property_schema in schema.get("properties", {}).items():
        expected = property_schema.get("const") if isinstance(property_schema, dict) else None
        if get_json_type(expected) == "string" and value.get(key, expected) != expected:
            return False
    return all(key in value for key in schema.get("required", ()))


def _get_property_schema(schema: dict[str, Any], key: str) -> Any:
    other_schema = True if "patternProperties" in schema else schema.get("additionalProperties", True)
    return schema.get("properties", {}).get(key, other_schema)


def _get_item_schema(schema: dict[str, Any], position: int) -> Any:
    prefix = schema.get("prefixItems", ())
    return prefix[position] if position < len(prefix) else schema.get("items", True)
