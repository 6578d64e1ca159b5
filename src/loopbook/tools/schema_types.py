"""Finds the JSON types that a schema allows. A keyword that is not understood allows everything."""

from collections.abc import Iterable
from typing import Any

MAX_ALTERNATIVES = 256
JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
COMBINING_KEYWORDS = ("$ref", "allOf", "anyOf", "oneOf")

type Schema = dict[str, Any]


def get_json_type(value: Any) -> str:
    return JSON_TYPES.get(type(value)) or ("integer" if value == round(float(value), 0) else "number")


class SchemaIndex:
    """Flattens the references and unions of the parts of one root schema."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._alternatives_by_id: dict[int, list[Schema]] = {}

    def list_alternatives(self, schemas: Iterable[Any]) -> list[Schema]:
        """Return schemas without combining keywords. A value that matches one of `schemas` matches one of them."""
        alternatives = [alternative for schema in schemas for alternative in self._flatten_schema(schema)]
        return alternatives if len(alternatives) <= MAX_ALTERNATIVES else [{}]

    @staticmethod
    def select_by_type(alternatives: list[Schema], value: object) -> list[Schema]:
        json_type = get_json_type(value)
        return [schema for schema in alternatives if _allows_type(schema, json_type)]

    def _flatten_schema(self, schema: Any) -> list[Schema]:
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if id(schema) not in self._alternatives_by_id:
            self._alternatives_by_id[id(schema)] = [{}]  # ends a cycle of references
            self._alternatives_by_id[id(schema)] = self._combine_keywords(schema)
        return self._alternatives_by_id[id(schema)]

    def _combine_keywords(self, schema: Schema) -> list[Schema]:
        unions = [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
        unions += [[member] for member in schema.get("allOf", ())]
        if "$ref" in schema:
            unions.append([self._resolve_reference(schema["$ref"])])
        alternatives = [{key: value for key, value in schema.items() if key not in COMBINING_KEYWORDS}]
        for union in unions:
            members = self.list_alternatives(union)
            if len(alternatives) * len(members) <= MAX_ALTERNATIVES:
                alternatives = [_merge_schemas(first, second) for first in alternatives for second in members]
        return alternatives

    def _resolve_reference(self, reference: str) -> Any:
        base, *path = reference.split("/")
        target: Any = self._root if base == "#" else True
        for part in path:
            target = target.get(part, True) if isinstance(target, dict) else True
        return target


def _merge_schemas(first: Schema, second: Schema) -> Schema:
    if "properties" in first and "properties" in second:
        return first | second | {"properties": first["properties"] | second["properties"]}
    return first | second


def _allows_type(schema: Schema, json_type: str) -> bool:
    if "type" in schema:
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    elif "enum" in schema or "const" in schema:
        types = [get_json_type(value) for value in schema.get("enum", [schema.get("const")])]
    else:
        return True
    if any(name != "number" and name not in JSON_TYPES.values() for name in types):
        return True
    is_nullable = json_type == "null" and bool(schema.get("nullable"))
    return json_type in types or (json_type == "integer" and "number" in types) or is_nullable
