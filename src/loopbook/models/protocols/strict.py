"""Converts tool schemas to the JSON Schema subsets that providers support for constrained decoding."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from ...core.messages import Declaration
from .base import Json, encode
from .fields import omit_keys

ANNOTATION_KEYWORDS = {"title", "$schema", "$comment", "examples", "deprecated"}
COMMON_KEYWORDS = {
    *("type", "description", "properties", "required", "additionalProperties", "items", "anyOf", "$ref", "$defs"),
    *("enum", "const", "default", "pattern", "format", "minItems"),
}
BOUND_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"}
COMMON_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
# Lookarounds, inline flags, backreferences, boundaries and Unicode properties.
UNSUPPORTED_REGEX_SYNTAX = re.compile(r"\(\?[^:]|\\[1-9bBpPAZz]")
MAX_DEPTH = 10
MAX_ENUM_VALUES = 250
MAX_EXPANDED_NODES = 2_000
# Anthropic applies these limits to the sum over all strict tools of a request.
MAX_STRICT_TOOLS = 20
MAX_OPTIONAL_PROPERTIES = 24
MAX_UNIONS = 16


class _UnsupportedSchemaError(Exception):
    pass


class _SchemaSubset(Struct, frozen=True):
    keywords: set[str]
    formats: set[str]
    requires_all_properties: bool  # if so, null represents an omitted property

    def convert_schema(self, schema: Json) -> Json | None:
        """Return `schema` in this subset, or None if the subset cannot express it."""
        try:
            return self._convert_node(schema, 0) if schema.get("type") == "object" else None
        except _UnsupportedSchemaError, TypeError, AttributeError:  # an MCP server can send a malformed schema
            return None

    def _convert_node(self, node: Any, depth: int) -> Json:
        if not isinstance(node, dict) or depth > MAX_DEPTH:
            raise _UnsupportedSchemaError
        converted = omit_keys(node, *ANNOTATION_KEYWORDS)
        is_free_form_object = depth > 0 and node.get("properties") == {} and "additionalProperties" not in node
        if is_free_form_object or not self._supports_node(converted):
            raise _UnsupportedSchemaError
        for key in node.keys() & {"properties", "$defs"}:
            converted[key] = {name: self._convert_node(child, depth + 1) for name, child in node[key].items()}
        if "items" in node:
            converted["items"] = self._convert_node(node["items"], depth + 1)
        if "anyOf" in node:
            converted["anyOf"] = [self._convert_node(child, depth) for child in node["anyOf"]]
        if "$ref" in node and len(converted) > 1:  # a reference must have no sibling keywords
            converted["anyOf"] = [{"$ref": converted.pop("$ref")}]
        if "properties" in node:
            converted["additionalProperties"] = False
        if self.requires_all_properties:
            _require_all_properties(converted)
        return converted

    def _supports_node(self, node: Json) -> bool:
        types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        enum_values = [*node.get("enum", ()), node.get("const")]
        return (
            node.keys() <= self.keywords
            and len(node.keys() & {"type", "anyOf", "$ref"}) == 1
            and ("object" not in types or ("properties" in node and node.get("additionalProperties", False) is False))
            and ("array" not in types or "items" in node)
            and set(node.get("required", ())) <= set(node.get("properties", ()))
            and ("$ref" not in node or node["$ref"].rpartition("/")[0] == "#/$defs")
            and ("format" not in node or node["format"] in self.formats)
            and not UNSUPPORTED_REGEX_SYNTAX.search(node.get("pattern", ""))
            and (node.get("minItems", 0) <= 1 or "maxItems" in self.keywords)
            and len(enum_values) <= MAX_ENUM_VALUES
            and not any(isinstance(value, dict | list) for value in enum_values)
        )


def _require_all_properties(node: Json) -> None:
    """Make each optional property of `node` required and nullable, and move a default into the description."""
    default = node.pop("default", None)
    if default is not None:
        node["description"] = f"{node.get('description', '')} Default: {encode(default).decode()}".strip()
    if "properties" in node:
        required = node.get("required", ())
        node["properties"] = {
            name: child if name in required else _make_nullable(child) for name, child in node["properties"].items()
        }
        node["required"] = list(node["properties"])


def _make_nullable(node: Json) -> Json:
    alternatives = node.get("anyOf") or [omit_keys(node, "description")]
    if {"type": "null"} in alternatives or "null" in node.get("type", ()):
        return node
    nullable: Json = {"anyOf": [*alternatives, {"type": "null"}]}
    if "description" in node:
        nullable["description"] = node["description"]
    return nullable


_OPENAI_SUBSET = _SchemaSubset(COMMON_KEYWORDS | BOUND_KEYWORDS, COMMON_FORMATS, requires_all_properties=True)
_ANTHROPIC_SUBSET = _SchemaSubset(COMMON_KEYWORDS, COMMON_FORMATS | {"uri"}, requires_all_properties=False)


def build_openai_function(tool: Declaration, strict: bool = True) -> Json:
    """Return the function definition of `tool` for Chat Completions and Responses."""
    strict_schema = _OPENAI_SUBSET.convert_schema(tool.schema) if strict else None
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": strict_schema or tool.schema,
        "strict": bool(strict_schema),
    }


def iter_anthropic_schemas(tools: Sequence[Declaration], strict: bool) -> Iterator[Json | None]:
    """Yield each tool's strict schema, or None if it has none or would exceed the limits of a request."""
    tool_total = 0
    optional_total = 0
    union_total = 0
    for tool in tools:
        schema = _ANTHROPIC_SUBSET.convert_schema(tool.schema) if strict else None
        counts = None if schema is None else _count_optionals_and_unions(schema)
        if counts is None:
            yield None
            continue
        optional_count, union_count = counts
        if (
            tool_total == MAX_STRICT_TOOLS
            or optional_total + optional_count > MAX_OPTIONAL_PROPERTIES
            or union_total + union_count > MAX_UNIONS
        ):
            yield None
            continue
        tool_total += 1
        optional_total += optional_count
        union_total += union_count
        yield schema


def _count_optionals_and_unions(schema: Json) -> tuple[int, int] | None:
    """Return None if `schema` expands to `MAX_EXPANDED_NODES` nodes or more, as a recursive schema does."""
    definitions = schema.get("$defs", {})
    optional_count = 0
    union_count = 0
    stack = [schema]
    for _ in range(MAX_EXPANDED_NODES):
        if not stack:
            return optional_count, union_count
        node = stack.pop()
        properties = node.get("properties", {})
        optional_count += len(properties.keys() - set(node.get("required", ())))
        if "anyOf" in node or isinstance(node.get("type"), list):
            union_count += 1
        stack.extend(properties.values())
        stack.extend(node.get("anyOf", ()))
        if "items" in node:
            stack.append(node["items"])
        if "$ref" in node:
            stack.append(definitions.get(node["$ref"].rpartition("/")[2], node))
    return None


def remove_placeholder_nulls(value: Any, node: Any, root: Json) -> Any:
    """Remove the nulls that represent omitted properties, for a tool that validates its arguments elsewhere.

    Args:
        value: The arguments, or a value nested in them.
        node: The schema of `value`.
        root: The schema that contains the `$defs`.
    """
    if not isinstance(value, dict | list):
        return value
    alternatives = [_resolve_reference(child, root) for child in _resolve_reference(node, root).get("anyOf") or [node]]
    if isinstance(value, list):
        item_schema: Any = next((schema["items"] for schema in alternatives if "items" in schema), {})
        return [remove_placeholder_nulls(item, item_schema, root) for item in value]
    object_schema = next((schema for schema in alternatives if value.keys() <= set(schema.get("properties", ()))), {})
    properties = object_schema.get("properties", {})
    optional_properties = _get_optional_properties(object_schema)
    non_nullable_names = [name for name, child in optional_properties.items() if not _may_be_null(child, root)]
    return {
        name: remove_placeholder_nulls(item, properties.get(name), root)
        for name, item in value.items()
        if item is not None or name not in non_nullable_names
    }


def preserve_explicit_nulls(schema: Json) -> Json:
    """Exclude `schema` from the strict subsets if a null property can differ from an omitted one.

    With a required `assignee: string or null`, a model that changes only a ticket's title would have to unassign it.
    """
    queue: list[Any] = [schema]
    for node in queue:
        if isinstance(node, dict):
            optional_properties = _get_optional_properties(node).values()
            if any(_may_be_null(child, schema) and not _defaults_to_null(child) for child in optional_properties):
                return {"minProperties": 0} | schema  # this keyword constrains nothing, and no subset supports it
            queue.extend(node.values())
        elif isinstance(node, list):
            queue.extend(node)
    return schema


def _get_optional_properties(node: Json) -> Json:
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return {}
    required = node.get("required")
    return omit_keys(properties, *required) if isinstance(required, list) else properties


def _defaults_to_null(node: Any) -> bool:
    return isinstance(node, dict) and "default" in node and node["default"] is None


def _may_be_null(node: Any, root: Json, depth: int = 0) -> bool:
    """Return False only if `node` explicitly rejects null."""
    node = _resolve_reference(node, root)
    if node.get("nullable") or depth > MAX_DEPTH:
        return True
    alternatives = node.get("anyOf") or node.get("oneOf")
    if isinstance(alternatives, list):
        return any(_may_be_null(alternative, root, depth + 1) for alternative in alternatives)
    return "null" in str(node.get("type", "null")) and None in node.get("enum", [None])


def _resolve_reference(node: Any, root: Json) -> Json:
    if isinstance(node, dict) and "$ref" in node:
        node = root.get("$defs", {}).get(node["$ref"].rpartition("/")[2])
    return node if isinstance(node, dict) else {}
