"""The form of a tool's question: a flat JSON Schema from an untrusted server, and a person's answer to it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ..errors import UsageError
from .messages import parse_arguments

_BOOLEANS = {"yes": True, "y": True, "true": True, "done": True, "ok": True, "no": False, "n": False, "false": False}
# Neither `pattern` nor `$ref` is evaluated: the one can be slow, and the other can be remote.
_CHECKED_KEYWORDS = ("type", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")

type Schema = Mapping[str, Any]


def list_fields(schema: Schema) -> dict[str, Schema]:
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {name: field if isinstance(field, dict) else {} for name, field in properties.items()}


def describe_form(schema: Schema) -> str:
    """Return the instructions for the person who answers."""
    fields = list_fields(schema)
    if not fields:
        return "Answer yes to continue, or no to decline."
    heading = (
        "Answer with the value of this field:" if len(fields) == 1 else "Answer with a JSON object of these fields:"
    )
    return "\n".join([heading, *(f"  {describe_field(schema, name)}" for name in fields)])


def describe_field(schema: Schema, name: str) -> str:
    field = list_fields(schema)[name]
    type_name = "yes or no" if field.get("type") == "boolean" else str(field.get("format") or field.get("type", "text"))
    if choices := _list_choices(field):
        type_name = f"{'any' if field.get('type') == 'array' else 'one'} of {' | '.join(choices.values())}"
    type_name += "".join(f", {keyword} {field[keyword]}" for keyword in ("minimum", "maximum") if keyword in field)
    if "default" in field:
        type_name += f", default {msgspec.json.encode(field['default']).decode()}"
    elif name not in list_required_names(schema):
        type_name += ", optional"
    title = "" if str(field.get("title")).lower() == name.replace("_", " ").lower() else field.get("title")
    return f"{name} ({type_name}): {field.get('description') or title or ''}".removesuffix(": ")


def parse_answer(schema: Schema, text: str) -> dict[str, Any] | None:
    """Return the values of the form, or None if `text` declines a confirmation. Raises `UsageError`."""
    fields = list_fields(schema)
    values = parse_arguments(text) if text.lstrip().startswith("{") else None
    if values is None and not fields:
        is_confirmed = _BOOLEANS.get(text.strip().lower())
        if is_confirmed is None:
            raise UsageError(f"Invalid answer {text!r:.80}. {describe_form(schema)}")
        return {} if is_confirmed else None
    if len(fields) == 1 and (values is None or values.keys() - fields.keys()):
        values = dict.fromkeys(fields, text)
    if values is None:
        raise UsageError(f"The answer is not a JSON object. {describe_form(schema)}")
    if unknown_names := values.keys() - fields.keys():
        raise UsageError(f"The form has no field {min(unknown_names)!r}. {describe_form(schema)}")
    defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    values = defaults | {name: parse_value(schema, name, value) for name, value in values.items() if value is not None}
    if missing_names := [name for name in list_required_names(schema) if name not in values]:
        raise UsageError(f"The answer lacks {', '.join(missing_names)}. {describe_form(schema)}")
    return values


def parse_value(schema: Schema, name: str, value: object) -> object:
    """Convert text to the type of the field `name`, and validate the result. Raises `UsageError`."""
    from jsonschema import Draft202012Validator

    field = list_fields(schema)[name]
    if isinstance(value, str):
        value = _convert_text(value, field.get("type"))
    constraints = {keyword: field[keyword] for keyword in _CHECKED_KEYWORDS if keyword in field}
    is_checkable = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(constraints)
    errors = [error.message for error in Draft202012Validator(constraints).iter_errors(value)] if is_checkable else []
    choices = _list_choices(field)
    items = value if isinstance(value, list) else [value]
    errors += [f"{item!r} is not one of the choices" for item in items if choices and str(item) not in choices]
    if isinstance(value, dict) or (isinstance(value, list) and not all(isinstance(item, str) for item in value)):
        errors.append("it must be a single value or a list of strings")
    if errors:
        raise UsageError(f"Invalid value for {describe_field(schema, name)}: {errors[0]:.200}.")
    return value


def _convert_text(text: str, type_name: object) -> object:
    if type_name == "boolean":
        return _BOOLEANS.get(text.strip().lower(), text)
    if type_name in ("integer", "number", "array"):
        with suppress(ValueError):
            return msgspec.json.decode(text, type=list[str] if type_name == "array" else int | float)
    return [item.strip() for item in text.split(",")] if type_name == "array" else text


def list_required_names(schema: Schema) -> list[str]:
    required = schema.get("required")
    return [name for name in list_fields(schema) if isinstance(required, list) and name in required]


def _list_choices(field: Schema) -> dict[str, str]:
    """Return the label of each allowed value of `field`, or of its items. It is empty if any value is allowed."""
    if isinstance(items := field.get("items"), dict):
        field = items
    if isinstance(values := field.get("enum"), list):
        return {str(value): str(value) for value in values}
    options = field.get("oneOf") or field.get("anyOf")
    if not (isinstance(options, list) and all(isinstance(option, dict) and "const" in option for option in options)):
        return {}
    return {
        str(option["const"]): f"{option['const']} = {option['title']}" if "title" in option else str(option["const"])
        for option in options
    }
