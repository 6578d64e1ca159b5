"""Builds an instance of the output type from a prefix of the answer's JSON."""

import re
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema, from_json, to_json

LEADING_CODE_FENCE = re.compile(r"\s*(```(json)?)?\s*", re.IGNORECASE)
NUMBER_CHARACTERS = "0123456789.-"
NON_SCHEMA_KEYS = {"default", "metadata", "serialization", "expected", "members", "config"}
ELEMENT_KEYS_BY_TYPE = {"dict": "values_schema", **dict.fromkeys(("list", "set", "frozenset"), "items_schema")}


class PartialParser:
    """A field that is missing or not yet valid has its default, or else None. Such an element is omitted."""

    def __init__(self, output_type: Any, is_unwrapped: bool) -> None:
        """`is_unwrapped` means that the arguments are the answer itself, instead of `{"answer": ...}`."""
        self._is_unwrapped = is_unwrapped
        # Without `_use_prebuilt=False`, each pydantic class would keep its own complete validator.
        self._validator = SchemaValidator(_relax_schema(TypeAdapter(output_type).core_schema), _use_prebuilt=False)

    def parse(self, text: str, is_reply_text: bool) -> Any:
        """Return the answer in the call arguments or reply `text`, or None if it has no valid part yet."""
        fence = LEADING_CODE_FENCE.match(text)
        assert fence
        text = text[fence.end() :].rstrip(NUMBER_CHARACTERS)  # 12 is not a part of 125, but another value
        if not text.startswith(("{", "[")):
            return None
        try:
            value = from_json(text, allow_partial="trailing-strings")
            if not self._is_unwrapped and (not is_reply_text or (isinstance(value, dict) and "answer" in value)):
                value = value["answer"]
            return self._validator.validate_json(to_json(value))
        except Exception:  # a field validator of the output type can raise anything on incomplete data
            return None


def _relax_schema(node: Any) -> Any:
    """Return a copy of the pydantic core schema `node` that accepts incomplete values."""
    if isinstance(node, list | tuple):
        return type(node)(_relax_schema(child) for child in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # a mapping from field names or union tags to schemas
        return {key: _relax_schema(child) for key, child in node.items()}
    relaxed = {key: child if key in NON_SCHEMA_KEYS else _relax_schema(child) for key, child in node.items()}
    relaxed.pop("min_length", None)
    if element_key := ELEMENT_KEYS_BY_TYPE.get(node["type"]):
        element_schema = relaxed.get(element_key, core_schema.any_schema())
        relaxed[element_key] = core_schema.with_default_schema(element_schema, on_error="omit")
    match node["type"]:
        case "model-field" | "dataclass-field":
            relaxed["schema"] = _add_fallback(relaxed["schema"])
        case "typed-dict-field":
            relaxed["schema"] = _add_fallback(relaxed["schema"])
            relaxed["required"] = False
        case "model" | "dataclass":  # the checks of a whole object expect all of its fields
            relaxed.pop("post_init", None)
            relaxed.pop("custom_init", None)
        case "function-after" if relaxed["schema"]["type"] in ("model", "dataclass"):
            return relaxed["schema"] | ({"ref": node["ref"]} if "ref" in node else {})
    return relaxed


def _add_fallback(field_schema: Any) -> Any:
    if field_schema["type"] == "default":
        return field_schema | {"on_error": "default"}
    return core_schema.with_default_schema(field_schema, default=None, on_error="default", validate_default=False)
