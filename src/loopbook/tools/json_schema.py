"""Validates arguments against the JSON Schema that `tool(schema=...)` declares."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from ..core.messages import parse_arguments
from ..errors import ToolError, UsageError
from .schema import MAX_REPORTED_ERRORS, remove_null


class JsonSchemaValidator:
    """Checks a JSON object against a schema. It never retrieves a remote reference."""

    def __init__(self, name: str, schema: Mapping[str, Any]) -> None:
        try:
            self.schema = {"type": "object", "properties": {}} | msgspec.json.decode(msgspec.json.encode(schema))
            validator_type = validator_for(self.schema, default=Draft202012Validator)
            validator_type.check_schema(self.schema)
        except (SchemaError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"The schema of {name} is not a valid JSON Schema: {cause}.") from None
        if self.schema["type"] != "object":
            raise UsageError(f"The schema of {name} must have the type 'object', not {self.schema['type']!r}.")
        self.schema.pop("$schema", None)
        root = specification_with(validator_type.META_SCHEMA["$schema"]).create_resource(self.schema)
        _check_references(name, root, Registry().resolver_with_root(root))
        self._validator = validator_type(self.schema, registry=Registry())

    def __call__(self, text: str) -> dict[str, Any]:
        arguments = parse_arguments(text)
        if arguments is None:
            raise ToolError("Invalid arguments: they must be one JSON object. Fix them and call again.")
        errors = list(self._validator.iter_errors(arguments))
        if not errors:
            return arguments
        # Under a strict schema, null is the only way to leave an optional field out.
        for path in list(_find_rejected_nulls(errors)):
            remove_null(arguments, path)
        if self._validator.is_valid(arguments):
            return arguments
        details = "; ".join(_format_error(best_match([error])) for error in errors[:MAX_REPORTED_ERRORS])
        raise ToolError(f"Invalid arguments: {details}. Fix them and call again.")


def _check_references(name: str, resource: Resource[Any], resolver: Any) -> None:
    resolver = resolver.in_subresource(resource)
    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        try:
            resolver.lookup(reference)
        except Unresolvable, ValueError:
            raise UsageError(f"The schema of {name} does not contain the target of its $ref {reference!r}.") from None
    for subresource in resource.subresources():
        _check_references(name, subresource, resolver)


def _find_rejected_nulls(errors: Iterable[ValidationError]) -> Iterator[tuple[int | str, ...]]:
    for error in errors:
        if error.instance is None:
            yield tuple(error.absolute_path)
        else:
            yield from _find_rejected_nulls(error.context or ())


def _format_error(error: ValidationError) -> str:
    location = ".".join(map(str, error.absolute_path))[:100] or "arguments"
    message = error.message.replace(repr(error.instance), f"{error.instance!r:.100}")
    return f"{location}: {message:.300}"
