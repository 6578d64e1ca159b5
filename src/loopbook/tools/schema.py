"""From a function's parameters to a JSON schema and a validator."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NotRequired, ReadOnly, Required, TypedDict, get_args, get_origin, get_type_hints

import msgspec
from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import PydanticUndefined, SchemaError, core_schema

from ..errors import ToolError, UsageError

MAX_REPORTED_ERRORS = 8


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Omits titles, which only repeat names. Every token of a schema is paid for at every step."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def generate(self, schema: core_schema.CoreSchema, mode: Any = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
        return generated

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


class Validator:
    """Checks a JSON object against named, typed fields. Any name is allowed, and no field beyond them."""

    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        create_typed_dict: Any = TypedDict
        arguments_type = create_typed_dict(name, dict(fields))
        arguments_type.__pydantic_config__ = ConfigDict(extra="forbid")
        try:
            self._adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(arguments_type)
            self.schema = self._adapter.json_schema(schema_generator=_CompactSchemaGenerator)
        except PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise UsageError(f"The parameters of {name} must have types that JSON can carry. {cause}.") from None
        except SchemaError as error:
            raise UsageError(f"A constraint on a parameter of {name} cannot be used: {error}") from None
        nested = self.schema.get("$defs", {}).values()
        self._extra: Any = None if any(part.get("additionalProperties") for part in nested) else "forbid"

    def __call__(self, arguments: str, is_wrapped: bool = False) -> dict[str, Any]:
        """Return the validated fields. `is_wrapped` means that the model wrote only the value of the one field."""
        validate = partial(self._adapter.validate_json, extra=self._extra)
        try:
            return validate(arguments.strip() or "{}")
        except ValidationError as error:
            errors = error.errors(include_url=False)
        # Under a strict schema, null is the only way to leave an optional field out.
        if null_paths := [detail["loc"] for detail in errors if detail["input"] is None and detail["loc"]]:
            value = msgspec.json.decode(arguments)
            for path in null_paths:
                remove_null(value, path)
            try:
                return validate(msgspec.json.encode(value))
            except ValidationError:
                pass
        raise ToolError(self._format_errors(errors, is_wrapped))

    def _format_errors(self, errors: list[Any], is_wrapped: bool) -> str:
        lines = []
        for detail in errors[:MAX_REPORTED_ERRORS]:
            location = ".".join(map(str, detail["loc"][is_wrapped:]))[:100]
            match detail["type"]:
                case "json_invalid":
                    lines.append(f"the arguments are not valid JSON ({detail['ctx']['error']})")
                case "missing":
                    lines.append(f"{location} is required")
                case "extra_forbidden" | "unexpected_keyword_argument":
                    lines.append(f"{location} is not a parameter")
                case _:
                    lines.append(f"{location or 'arguments'}: {detail['msg']}, got {detail['input']!r:.100}")
        required = self.schema.get("required", ())
        names = [name if name in required else f"{name} (optional)" for name in self.schema["properties"]]
        expected = "" if is_wrapped else f" Parameters: {', '.join(names) or 'none'}."
        return f"Invalid arguments: {'; '.join(lines)}.{expected} Fix them and call again."


def remove_null(value: Any, path: tuple[int | str, ...]) -> None:
    for part in path:  # a path also names the branches of unions, which the value lacks
        if isinstance(value, dict) and part in value:
            if value[part] is None:
                del value[part]
                return
            value = value[part]
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]


def unwrap_function(function: Callable[..., Any]) -> Any:
    """The function, method or object behind any partials and decorators."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function


def list_unpacked_keys(unpacked_type: Any, name: str) -> dict[str, tuple[Any, bool]]:
    """Return the type of each key of the `TypedDict` in `**kwargs: Unpack[...]`, and whether the key is required."""
    typed_dict = get_origin(unpacked_type) or unpacked_type
    try:
        annotations = get_type_hints(typed_dict, include_extras=True)
        required_keys = typed_dict.__required_keys__
    except (NameError, AttributeError) as error:
        raise UsageError(f"Cannot resolve the keys of Unpack[{typed_dict.__name__}] in {name}: {error}.") from None
    type_arguments = dict(zip(getattr(typed_dict, "__parameters__", ()), get_args(unpacked_type), strict=False))
    keys = {}
    for key, qualified_type in annotations.items():
        annotation, qualifiers = _split_qualifiers(qualified_type)
        if type_arguments and (variables := getattr(Annotated[annotation, None], "__parameters__", ())):
            generic_type: Any = Annotated[annotation, None]
            annotation = generic_type[tuple(type_arguments.get(variable, Any) for variable in variables)]
        # `__required_keys__` ignores the qualifiers in annotations that are strings.
        keys[key] = annotation, Required in qualifiers or (key in required_keys and NotRequired not in qualifiers)
    return keys


def _split_qualifiers(annotation: Any) -> tuple[Any, set[object]]:
    origin = get_origin(annotation)
    if origin not in (Annotated, Required, NotRequired, ReadOnly):
        return annotation, set()
    inner_type, *metadata = get_args(annotation)
    inner_type, qualifiers = _split_qualifiers(inner_type)
    return (Annotated[inner_type, *metadata], qualifiers) if metadata else (inner_type, qualifiers | {origin})


def build_field(annotation: Any, default: Any, description: str | None) -> Any:
    """A parameter as a field. A plain default is only shown: the function itself supplies it."""
    descriptions = [item for item in getattr(annotation, "__metadata__", ()) if isinstance(item, str | FieldInfo)]
    for metadata in descriptions:  # what the annotation says outranks the docstring
        description = metadata if isinstance(metadata, str) else metadata.description or description
    if isinstance(default, FieldInfo):
        described = Annotated[annotation, Field(description=description), default]
        return described if default.is_required() else NotRequired[described]
    has_default = default is not inspect.Parameter.empty and default is not None
    schema_default = _to_schema_default(default) if has_default else PydanticUndefined
    extra: Any = None if schema_default is PydanticUndefined else {"default": schema_default}
    described = Annotated[annotation, Field(description=description, json_schema_extra=extra)]  # type: ignore[misc]
    return described if default is inspect.Parameter.empty else NotRequired[described]


def _to_schema_default(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value)
    except ValueError:
        return PydanticUndefined
