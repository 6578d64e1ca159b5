"""Validation and encoding that the dialects share."""

import json
import re
from base64 import b64encode
from hashlib import sha512

JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}


class RequestRejected(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RequestRejected(message)


def require_known_fields(fields, allowed):
    unknown = set(fields) - set(allowed.split())
    require(not unknown, f"Unknown parameter: {sorted(unknown)}")


def compute_signature(*parts):
    return b64encode(sha512(json.dumps(parts, sort_keys=True).encode()).digest()).decode()


def split_text(text, size=24):
    return [text[offset : offset + size] for offset in range(0, len(text), size)]


def format_event(event, named=False, end="\n"):
    return (f"event: {event['type']}{end}" if named else "") + f"data: {json.dumps(event)}{end}{end}"


def normalize_call(call_id, name, arguments):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"Invalid function name {name!r}")
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def normalize_tool(name, description, schema):
    require(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name), f"Invalid tool name {name!r}")
    check_schema_syntax(schema)
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def check_call_pairing(messages):
    """Require exactly one result for each call, before any other message."""
    unanswered_ids = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered_ids,
                f"No tool call found for the result {message['tool_call_id']}",
            )
            unanswered_ids.remove(message["tool_call_id"])
        else:
            require(not unanswered_ids, f"No tool output found for {unanswered_ids}")
            unanswered_ids = [call["id"] for call in message.get("tool_calls", ())]


def iter_schema_nodes(schema):
    yield schema
    children = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("properties", "$defs", "definitions"):
        children += schema.get(keyword, {}).values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children += schema.get(keyword, ())
    for child in children:
        if isinstance(child, dict):
            yield from iter_schema_nodes(child)


def check_schema_syntax(schema):
    """The rules of every vendor, also for a tool that is not strict."""
    require(schema.get("type") == "object", "Invalid schema: the top level must have type 'object'")
    for node in iter_schema_nodes(schema):
        require(set(list_types(node)) <= JSON_TYPES, f"Invalid schema: {node.get('type')!r} is not a valid type")
        require(isinstance(node.get("required", []), list), "Invalid schema: 'required' is not of type 'array'")
        require(not isinstance(node.get("items"), list), "Invalid schema: 'items' is not of type 'object'")
        require(not isinstance(node.get("exclusiveMinimum"), bool), "Invalid schema: a bound is not of type 'number'")


def list_types(node):
    types = node.get("type", [])
    return types if isinstance(types, list) else [types]


def check_array_items(schema):
    for node in iter_schema_nodes(schema):
        require("array" not in list_types(node) or "items" in node, "Invalid schema: array schema missing items")


def check_anthropic_schema(schema):
    require(
        not schema.keys() & {"oneOf", "allOf", "anyOf"},
        "input_schema does not support oneOf, allOf, or anyOf at the top level",
    )
    for name in schema.get("properties", ()):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), f"Property key {name!r} should match the pattern")


def check_gemini_schema(schema):
    check_array_items(schema)
    for node in iter_schema_nodes(schema):
        require("$ref" not in node or all(key.startswith("$") for key in node), "$ref cannot have sibling keywords")


def check_openai_schema(schema, model):
    require(
        not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"},
        "Invalid schema: it must not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level",
    )
    require("properties" in schema, "Invalid schema: object schema missing properties")
    check_array_items(schema)
    if "gpt-oss" in model:  # a real server accepts the request, but the model does not see the definition
        require(all("$ref" not in node for node in iter_schema_nodes(schema)), "The template cannot render $ref")


def check_strict_schema(schema, forbidden):
    require(schema.get("type") == "object", "A strict schema must be an object")
    for node in iter_schema_nodes(schema):
        forbidden_keywords = node.keys() & set(forbidden.split())
        require(not forbidden_keywords, f"Invalid schema: {forbidden_keywords} is not permitted")
        require(node.keys() & {"type", "anyOf", "$ref"}, "Invalid schema: it must have a type")
        require(node.get("type") != "object" or node.get("additionalProperties") is False, "additionalProperties")
        require(not re.search(r"\(\?<?[=!]", node.get("pattern", "")), "Invalid schema: lookaround")


def check_openai_strict_schema(schema):
    check_strict_schema(
        schema,
        "oneOf allOf not default minLength maxLength uniqueItems contains patternProperties propertyNames "
        "minProperties maxProperties prefixItems",
    )
    for node in iter_schema_nodes(schema):
        require(set(node.get("required", ())) == set(node.get("properties", ())), "'required' must list every property")
        require("$ref" not in node or len(node) == 1, "$ref cannot have keywords")
        require(node.get("format") != "uri", "'uri' is not a valid format")


def build_openai_error(status, message, code=None):
    error_type = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": error_type, "param": None, "code": code}}
