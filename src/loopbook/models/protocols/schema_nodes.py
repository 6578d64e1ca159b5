"""Rewrites of JSON Schema nodes. None of them mutates its input, and all of them tolerate a malformed schema."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from .base import Json
from .fields import omit_keys

DEFINITION_KEYWORDS = ("$defs", "definitions")
SCHEMA_MAP_KEYWORDS = {"properties", "patternProperties", "dependentSchemas", *DEFINITION_KEYWORDS}
SUBSCHEMA_KEYWORDS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
TYPES_BY_ALIAS = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
}
MAX_INLINED_REFERENCES = 1_000  # definitions that each use the next one twice expand exponentially


def map_children(node: Json, convert: Callable[[Json], Json]) -> Json:
    """Apply `convert` to each direct subschema of `node`. Values of `default`, `enum` and `const` are not schemas."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, list):
            return [convert_value(item) for item in value]
        return convert(value) if isinstance(value, dict) else value

    converted = dict(node)
    for keyword, value in node.items():
        if keyword in SUBSCHEMA_KEYWORDS:
            converted[keyword] = convert_value(value)
        elif keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            converted[keyword] = {name: convert_value(child) for name, child in value.items()}
    return converted


def map_nodes(node: Json, convert: Callable[[Json], Json]) -> Json:
    """Apply `convert` to `node`, and then to every schema nested in the result."""
    return map_children(convert(node), lambda child: map_nodes(child, convert))


def upgrade_node(node: Json) -> Json:
    """Return `node` in the syntax of draft 2020-12, with the `items` that OpenAI and Gemini require of an array."""
    node = _upgrade_required(_upgrade_bounds(_upgrade_type(node)))
    if isinstance(node.get("items"), list):
        tuple_fields = {"prefixItems": node["items"], "items": node.get("additionalItems", {})}
        node = omit_keys(node, "additionalItems") | tuple_fields
    if "array" in _list_types(node) and node.get("items", True) is True:
        node = node | {"items": {}}
    return node


def _list_types(node: Json) -> list[Any]:
    declared = node.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def _upgrade_type(node: Json) -> Json:
    declared_types = _list_types(node)
    if all(name in JSON_TYPES for name in declared_types):
        return node
    names = [str(name).lower() for name in declared_types]
    types = list(dict.fromkeys(TYPES_BY_ALIAS.get(name, name) for name in names))
    if not all(name in JSON_TYPES for name in types):  # such as "any"
        return omit_keys(node, "type")
    return node | {"type": types if len(types) > 1 else types[0]}


def _upgrade_bounds(node: Json) -> Json:
    """In draft 4 and OpenAPI 3.0, `exclusiveMinimum` is a flag that modifies `minimum`."""
    for bound, exclusive_bound in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        is_exclusive = node.get(exclusive_bound)
        if is_exclusive is True and bound in node:
            node = omit_keys(node, bound) | {exclusive_bound: node[bound]}
        elif isinstance(is_exclusive, bool):
            node = omit_keys(node, exclusive_bound)
    return node


def _upgrade_required(node: Json) -> Json:
    """In draft 3, `required` is a flag on the property."""
    if not isinstance(node.get("required", []), list):
        node = omit_keys(node, "required")
    properties = node.get("properties")
    if not isinstance(properties, dict):
        return omit_keys(node, "properties")
    required = node.get("required", [])
    flagged = [name for name, child in properties.items() if isinstance(child, dict) and child.get("required") is True]
    if not flagged:
        return node
    return node | {"required": required + [name for name in flagged if name not in required]}


def isolate_reference(node: Json) -> Json:
    """Move a `$ref` that has sibling keywords into a union of one, because Gemini rejects the siblings."""
    if "$ref" not in node or all(keyword.startswith("$") for keyword in node):
        return node
    reference = {"$ref": node["$ref"]}
    siblings = omit_keys(node, "$ref")
    if "anyOf" in node:
        return siblings | {"allOf": [reference, *node.get("allOf", ())]}
    return siblings | {"anyOf": [reference]}


def inline_references(schema: Json) -> Json:
    """Replace each local `$ref` by its target. A recursive one is replaced by its type and a description."""
    inlined_count = 0

    def inline(node: Json, enclosing_references: tuple[str, ...]) -> Json:
        nonlocal inlined_count
        node = omit_keys(node, *DEFINITION_KEYWORDS)
        reference = node.get("$ref", "")
        target = _find_target(reference, schema)
        if target is None:
            return map_children(node, lambda child: inline(child, enclosing_references))
        siblings = inline(omit_keys(node, "$ref"), enclosing_references)
        if reference in enclosing_references or inlined_count >= MAX_INLINED_REFERENCES:
            return _summarize_target(target) | siblings
        inlined_count += 1
        inlined = inline(target, (*enclosing_references, reference))
        if (inlined.keys() & siblings.keys()) - {"description", "title", "default"}:
            return {"allOf": [inlined, siblings]}
        return inlined | siblings

    return inline(schema, ("#",))


def _find_target(reference: Any, root: Json) -> Json | None:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    target: Any = root
    try:
        for segment in unquote(reference).split("/")[1:]:
            key = segment.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except LookupError, TypeError, ValueError:
        return None
    return target if isinstance(target, dict) else None


def _summarize_target(target: Json) -> Json:
    summary = {"type": target["type"]} if "type" in target else {}
    if properties := target.get("properties"):
        summary["description"] = f"Same structure as the object above with the properties {', '.join(properties)}."
    return upgrade_node(summary)
