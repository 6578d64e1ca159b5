"""A tool as a script sees it: a Python function whose arguments and result are JSON values."""

import builtins
import inspect
import json
import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..._internal.signatures import get_signature, resolve_annotation
from ...core.events import ResultFormat
from ...errors import ToolError, UsageError
from ...tools.definition import Tool, build_tool_registry
from .values import encode_value

type Schema = dict[str, Any]

TEXT_SCHEMA: Schema = {"type": "string"}
JSON_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
}


@dataclass(frozen=True)
class ScriptFunction:
    name: str  # a Python identifier, which the tool's name need not be
    tool: Tool
    result_schema: Schema  # empty if the type of the result is unknown
    is_python_function: bool  # whereas an MCP tool returns its JSON as text

    def list_parameter_names(self) -> list[str]:
        """Return the parameters that a Python signature can name, with the required ones first."""
        schema = self.tool.declaration.schema
        names = [name for name in schema.get("properties", ()) if is_identifier(name)]
        return sorted(names, key=lambda name: name not in (schema.get("required") or ()))

    def encode_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        """Return the JSON object of a call. Raises `TypeError` if the arguments cannot be bound or encoded."""
        names = self.list_parameter_names()
        if len(args) > len(names):
            raise TypeError(f"{self.name}() takes {len(names)} positional arguments, but {len(args)} were given")
        positional = dict(zip(names, args, strict=False))
        if repeated_names := positional.keys() & kwargs.keys():
            raise TypeError(f"{self.name}() got multiple values for argument {min(repeated_names)!r}")
        return encode_value({**positional, **kwargs})

    def decode_result(self, text: str, result_format: ResultFormat) -> object:
        """The journal stores a `str` result as it is. Without `result_format`, only its type tells "12" from 12."""
        if self.is_python_function and result_format == "text":
            return text
        if self.tool.agent and self.tool.agent.output:  # the text may wrap the answer in an object
            with suppress(ToolError, TypeError):
                return json.loads(encode_value(self.tool.agent.output.parse(text)))
        try:
            value = _parse_json(text)
        except ValueError, RecursionError:
            return text
        if self.is_python_function and result_format == "json":
            return value
        if self.tool.output_schema:  # its results are always JSON, and its schema may be malformed
            return value
        members = [member for member in self.result_schema.get("anyOf", [self.result_schema]) if member]
        if not any(member.get("type") == "string" for member in members):
            return value
        if isinstance(value, str):  # a date, for example, is stored with quotation marks
            return text if TEXT_SCHEMA in members else value
        declared_types = {member.get("type", "object") for member in members}
        return value if declared_types & JSON_TYPES[type(value)] else text


def _parse_json(text: str) -> object:
    """Monty fails the whole script on a lone surrogate, so one stays escaped, as it does in a `str` result."""
    value = json.loads(text)
    if "\\ud" not in text.lower():
        return value
    unescaped_text = json.dumps(value, ensure_ascii=False)
    return json.loads(re.sub(r"[\ud800-\udfff]", lambda match: rf"\\u{ord(match[0]):x}", unescaped_text))


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def build_script_functions(tools: Iterable[Callable[..., Any] | Tool]) -> dict[str, ScriptFunction]:
    """Return the functions by their names in a script."""
    sources = list(tools)
    if not sources:
        raise UsageError("tools is empty. Give code_mode the tools that a script may call.")
    functions: dict[str, ScriptFunction] = {}
    for source, tool in zip(sources, build_tool_registry(sources).values(), strict=True):
        if tool.final:
            raise UsageError(f"A script cannot call the handoff {tool.name}. Give it to the agent directly.")
        name = tool.name.replace("-", "_")
        if keyword.iskeyword(name) or name in _RESERVED_NAMES or name in _MODULE_NAMES:
            name += "_"
        if name in functions:
            raise UsageError(
                f"The tools {functions[name].tool.name!r} and {tool.name!r} would both be {name} in a script. "
                "Rename one with tool(name=...)."
            )
        if tool.bind_structured:
            tool = replace(tool, bind=tool.bind_structured)
        functions[name] = ScriptFunction(name, tool, _build_result_schema(source), not isinstance(source, Tool))
    return functions


_RESERVED_NAMES = {*vars(builtins), "_", "copyright", "credits", "exit", "help", "license", "quit"}  # `site` adds some
_MODULE_NAMES = {"asyncio", "collections", "datetime", "itertools", "json", "math", "random", "re", "time"}


def _build_result_schema(source: Callable[..., Any] | Tool) -> Schema:
    from pydantic import PydanticUserError, TypeAdapter

    from ...tools.schema import unwrap_function

    if isinstance(source, Tool):
        if source.agent and source.agent.output:
            return TypeAdapter(source.agent.output.output_type).json_schema(mode="serialization")
        return TEXT_SCHEMA if source.agent and not source.agent.program else dict(source.output_schema or {})
    annotation = get_signature(source).return_annotation
    if annotation is inspect.Signature.empty:
        return {}
    parameter = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
    try:
        result_type = resolve_annotation(parameter, getattr(unwrap_function(source), "__globals__", {}))
        return TypeAdapter(result_type).json_schema(mode="serialization")
    except NameError, PydanticUserError:  # a direct call needs no usable return type either
        return {}
