"""Writes the JSON Schemas of tools as the Python stubs that the model reads."""

import re
from collections.abc import Iterable
from textwrap import indent
from typing import Any

from .functions import Schema, ScriptFunction, is_identifier

MAX_SCHEMA_DEPTH = 20
SCALAR_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
STRUCTURAL_KEYWORDS = {
    *("$ref", "$defs", "definitions", "anyOf", "oneOf", "type", "enum", "const", "title", "description", "default"),
    *("properties", "required", "additionalProperties", "items", "prefixItems"),
}


def format_stubs(functions: Iterable[ScriptFunction]) -> str:
    writer = _StubWriter()
    stubs = [writer.format_function(function) for function in functions]
    return "\n\n".join([*writer.classes.values(), *stubs])


class _StubWriter:
    """An MCP server's schema may be any JSON, so whatever is not understood becomes `Any`."""

    def __init__(self) -> None:
        self.classes: dict[str, str] = {}  # the source of each `TypedDict`, by name
        self._class_names: dict[str, str] = {}  # by the text of the schema
        self._root: Schema = {}

    def format_function(self, function: ScriptFunction) -> str:
        schema = self._root = function.tool.declaration.schema
        properties = schema.get("properties", {})
        required_names = schema.get("required") or ()
        parameters = []
        for name in function.list_parameter_names():
            spec = properties[name]
            parameter = f"{name}: {self._format_type(spec, name)}"
            if name not in required_names:
                parameter += f" = {spec['default']!r}" if isinstance(spec, dict) and "default" in spec else " = ..."
            parameters.append(parameter)
        lines = [function.tool.declaration.description]
        for name, spec in properties.items():
            if not is_identifier(name):
                presence = "required" if name in required_names else "optional"
                lines.append(f"**{{{name!r}: {self._format_type(spec, name)}}}, {presence}. {_describe_value(spec)}")
            elif description := _describe_value(spec):
                lines.append(f"{name}: {description}")
        if len(parameters) < len(properties) or schema.get("additionalProperties"):
            parameters.append("**kwargs")
        self._root = function.result_schema
        result_type = self._format_type(function.result_schema, f"{function.name}_result")
        docstring = "\n".join(filter(None, lines)).strip()
        body = indent(f'"""{docstring}"""' if docstring else "...", "    ")
        return f"async def {function.name}({', '.join(parameters)}) -> {result_type}:\n{body}"

    def _format_type(self, schema: Any, name: str, depth: int = 0) -> str:
        if depth > MAX_SCHEMA_DEPTH:
            return "Any"
        depth += 1
        match schema:
            case {"$ref": str(reference)}:
                return self._format_type(self._resolve_reference(reference), reference.rpartition("/")[2], depth)
            case {"const": value}:
                return f"Literal[{value!r}]"
            case {"enum": list(values)}:
                return f"Literal[{', '.join(map(repr, values))}]"
            case {"properties": dict(properties)} if properties:
                return self._declare_class(schema, name, depth)
            case {"anyOf": list(members)} | {"oneOf": list(members)} | {"allOf": [_] as members}:
                return " | ".join(dict.fromkeys(self._format_type(member, name, depth) for member in members))
            case {"type": list(types)}:
                return " | ".join(self._format_type(schema | {"type": each}, name, depth) for each in map(str, types))
            case {"prefixItems": list(items)}:
                return f"tuple[{', '.join(self._format_type(item, name, depth) for item in items)}]"
            case {"type": "array"}:
                return f"list[{self._format_type(schema.get('items'), name, depth)}]"
            case {"type": "object"}:
                return f"dict[str, {self._format_type(schema.get('additionalProperties'), name, depth)}]"
            case {"type": str(type_name)}:
                return SCALAR_TYPES.get(type_name, "Any")
            case _:
                return "Any"

    def _resolve_reference(self, reference: str) -> Any:
        """A reference to another document is not followed. Each target is expanded once, so cycles end."""
        target: Any = self._root
        for key in reference.removeprefix("#").split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        if not reference.startswith("#") or not isinstance(target, dict):
            return None
        return target if target.get("properties") or "$ref" not in repr(target) else {"type": target.get("type")}

    def _declare_class(self, schema: Schema, name: str, depth: int) -> str:
        # Pydantic gives the fields of a result a title, and those of an argument none.
        key = re.sub(r"'title': '[^']*', |, 'title': '[^']*'", "", repr([schema["properties"], schema.get("required")]))
        if key in self._class_names:
            return self._class_names[key]
        words = re.findall(r"[A-Za-z][A-Za-z0-9]*", str(schema.get("title") or name))
        class_name = "".join(word[0].upper() + word[1:] for word in words) or "Object"
        if class_name in self._class_names.values():
            class_name += f"_{len(self._class_names)}"
        self._class_names[key] = class_name
        required_names = schema["required"] if isinstance(schema.get("required"), list) else []
        lines = [f"class {class_name}(TypedDict):"]
        for field, spec in schema["properties"].items():
            field_type = self._format_type(spec, field, depth)
            if field not in required_names:
                field_type = f"NotRequired[{field_type}]"
            line = f"    {field if is_identifier(field) else repr(field)}: {field_type}"
            description = _describe_value(spec)
            lines.append(f"{line}  # {description}" if description else line)
        self.classes[class_name] = "\n".join(lines)
        return class_name


def _describe_value(schema: Any) -> str:
    """Return the description and the constraints, such as `minimum`, that a type does not express."""
    if not isinstance(schema, dict):
        return ""
    constraints = [f"{key}={value!r}" for key, value in schema.items() if key not in STRUCTURAL_KEYWORDS]
    if isinstance(members := schema.get("anyOf"), list):
        constraints += filter(None, map(_describe_value, members))
    return " ".join([*str(schema.get("description") or "").split(), *constraints])
