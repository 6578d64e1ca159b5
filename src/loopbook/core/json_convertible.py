"""The JSON form of the public values: messages, usage, events and deltas."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct


class JsonConvertible(Struct, frozen=True):
    """A value that converts to JSON. A FastAPI route can also return it, alone or inside another value."""

    def to_dict(self) -> dict[str, Any]:
        """Convert the value to JSON types.

        Returns:
            Every field, including those that have their default. Bytes become base64 text.
        """
        converted: dict[str, Any] = _convert_value(self)
        return converted

    def to_json(self) -> str:
        """Convert the value to JSON text.

        Returns:
            The result of `to_dict`, on one line.
        """
        return msgspec.json.encode(self.to_dict()).decode()

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())  # FastAPI's encoder calls `dict(value)`

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> Any:
        from pydantic_core import core_schema

        def parse(value: object) -> object:
            return value if isinstance(value, cls) else msgspec.json.decode(msgspec.json.encode(value), type=cls)

        schema = core_schema.dict_schema(core_schema.str_schema())
        serializer = core_schema.plain_serializer_function_ser_schema(cls.to_dict, return_schema=schema)
        return core_schema.no_info_plain_validator_function(
            parse, serialization=serializer, json_schema_input_schema=schema
        )


def _convert_value(value: object) -> Any:
    if isinstance(value, Struct):
        fields = {name: _convert_value(getattr(value, name)) for name in value.__struct_fields__}
        kind = getattr(type(value), "kind", None)
        return {"kind": kind, **fields} if isinstance(kind, str) else fields
    if isinstance(value, tuple | list):
        return [_convert_value(item) for item in value]
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    return msgspec.to_builtins(value, enc_hook=_convert_model)


def _convert_model(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
