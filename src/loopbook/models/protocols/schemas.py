"""Adapts tool schemas to what a host accepts, and maps the model's calls back to the original declarations.

A host rejects the whole request if one schema breaks its rules. A gateway can hide which vendor serves a model, so
every rewrite that is harmless applies to all hosts.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ...core.messages import Call, Declaration, parse_arguments
from .base import Json, encode
from .fields import omit_keys, strip_control_tokens
from .schema_nodes import DEFINITION_KEYWORDS, inline_references, isolate_reference, map_nodes, upgrade_node

WRAPPER_PROPERTY = "tool_arguments"
# Anthropic and OpenAI reject these at the root, and chat templates show only the root's `properties`.
NESTED_ONLY_KEYWORDS = {"anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"}
CLAUDE_PARAMETER_PATTERN = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def adapt_tools(tools: Iterable[Declaration], protocol_name: str, model_name: str) -> list[Declaration]:
    """Return `tools` with schemas that the model `model_name` accepts over the protocol `protocol_name`."""
    target = f"{protocol_name} {model_name}".lower()
    return [replace(tool, schema=_adapt_schema(tool.schema, target)) for tool in tools]


def restore_calls(calls: Iterable[Call], tools: Sequence[Declaration]) -> tuple[Call, ...]:
    """Return `calls` with the names and arguments that `tools`, the original declarations, describe."""
    return tuple(_restore_call(call, tools) for call in calls)


def _adapt_schema(original: Json, target: str) -> Json:
    schema = map_nodes(original, upgrade_node)
    if "gpt-oss" in target:  # its chat template does not render `$defs`
        schema = inline_references(schema)
    is_claude = "anthropic" in target or "claude" in target
    if schema.keys() & NESTED_ONLY_KEYWORDS or (is_claude and _has_nonstandard_parameter(schema)):
        schema = _wrap_schema(schema)
    if "gemini" in target:
        schema = map_nodes(schema, isolate_reference)
    schema = schema | {"type": "object"}
    if "properties" not in schema:
        schema = {"additionalProperties": True} | schema | {"properties": {}}
    return original if schema == original else omit_keys(schema, "$schema")


def _has_nonstandard_parameter(schema: Json) -> bool:
    return not all(CLAUDE_PARAMETER_PATTERN.fullmatch(name) for name in schema.get("properties") or ())


def _wrap_schema(schema: Json) -> Json:
    """Return an object whose only property has `schema`. The definitions stay at the root."""
    schema = map_nodes(schema, _rebase_reference)
    root_fields = {keyword: schema[keyword] for keyword in (*DEFINITION_KEYWORDS, "$id") if keyword in schema}
    return {
        "type": "object",
        "properties": {WRAPPER_PROPERTY: omit_keys(schema, "$schema", *root_fields)},
        "required": [WRAPPER_PROPERTY],
        "additionalProperties": False,
    } | root_fields


def _rebase_reference(node: Json) -> Json:
    document, _, pointer = str(node.get("$ref")).partition("/")
    if document != "#" or pointer.partition("/")[0] in DEFINITION_KEYWORDS:
        return node
    return node | {"$ref": f"#/properties/{WRAPPER_PROPERTY}{node['$ref'].removeprefix('#')}"}


def _restore_call(call: Call, tools: Sequence[Declaration]) -> Call:
    name = strip_control_tokens(call.tool)
    if WRAPPER_PROPERTY in call.arguments and any(tool.name == name and _may_be_wrapped(tool.schema) for tool in tools):
        return Call(call.id, name, _unwrap_arguments(call.arguments))
    return call if name == call.tool else replace(call, tool=name)


def _may_be_wrapped(schema: Json) -> bool:
    return bool(schema.keys() & NESTED_ONLY_KEYWORDS) or _has_nonstandard_parameter(schema)


def _unwrap_arguments(arguments: str) -> str:
    """The history shows calls without the wrapper, so a model may omit it too."""
    fields = parse_arguments(arguments) or {}
    if fields.keys() != {WRAPPER_PROPERTY}:
        return arguments
    return encode(fields[WRAPPER_PROPERTY]).decode()
