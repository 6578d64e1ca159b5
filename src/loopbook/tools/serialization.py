"""Converts a value to JSON types, with all of its data except the fields that its classes exclude."""

import dataclasses
import json
import math
from collections import UserString
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any

import msgspec

from ..core.json_convertible import JsonConvertible
from ..core.messages import Media
from ..errors import UsageError
from .data_libraries import read_orm_object, unpack_library_value
from .exclusions import build_exclusions, contains_excluded_fields, get_excluded_dataclass_fields, has_serializers
from .json_text import SPACED_ENCODER
from .secret_fields import mask_secret_fields

PLAIN_TYPES = frozenset({str, int, bool, type(None)})


class Placeholder(str):
    """Stands for a value that has no JSON form, and names its type."""


class JsonConverter:
    """Converts one result. `read_items` reads an iterable, which may be infinite.

    Attributes:
        media: The attachments that were found, in the order of their numbers.
    """

    def __init__(self, read_items: Callable[[Iterable[object]], object]) -> None:
        self.media: list[Media] = []
        self._read_items = read_items
        self._parent_ids: set[int] = set()
        self._expanded_orm_objects: dict[int, object] = {}

    def convert_value(self, value: object) -> Any:
        """A `Placeholder` replaces each part that cannot be converted, so the other parts are kept."""
        if type(value) in PLAIN_TYPES:
            return value
        if id(value) in self._parent_ids:
            return _build_placeholder(value)
        self._parent_ids.add(id(value))
        try:
            return self._convert_by_type(value)
        except Exception:
            return _build_placeholder(value)
        finally:
            self._parent_ids.discard(id(value))

    def _convert_by_type(self, value: Any) -> object:
        if type(value) is dict:
            return self._convert_pairs(value.items())
        if isinstance(value, list) or type(value) is tuple:
            return [self.convert_value(item) for item in value]
        if isinstance(value, Enum):
            return self.convert_value(value.value)
        if isinstance(value, float):
            return value if math.isfinite(value) else json.dumps(value)
        if isinstance(value, str | int):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value).decode(errors="backslashreplace")
        if isinstance(value, Media):
            if value not in self.media:
                self.media.append(value)
            return f"[attachment {self.media.index(value) + 1}]"
        if isinstance(value, JsonConvertible):
            return self._attach_inline_media(value.to_dict())
        if hasattr(type(value), "__pydantic_serializer__"):
            return self._attach_inline_media(self._convert_model(value))
        if (fields := self._read_fields(value)) is not None:
            return self._convert_pairs(fields.items())
        if (content := unpack_library_value(value)) is not value:
            return self.convert_value(content)
        is_collection = isinstance(value, Collection) and not isinstance(value, UserString)
        if isinstance(value, Iterable) and (is_collection or type(value).__str__ is object.__str__):
            return self.convert_value(self._read_items(value))
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value, fallback=_format_object)  # dates, Decimal, UUID and others

    def _attach_inline_media(self, json_value: object) -> object:
        """A field that is declared as `Media` serializes to base64 text, which a model cannot read."""
        if isinstance(json_value, list):
            return [self._attach_inline_media(item) for item in json_value]
        if not isinstance(json_value, dict):
            return json_value
        if tuple(json_value) == Media.__struct_fields__ and json_value["data"]:
            with suppress(msgspec.ValidationError, UsageError):
                return self.convert_value(msgspec.convert(json_value, Media))
        return {key: self._attach_inline_media(item) for key, item in json_value.items()}

    def _convert_pairs(self, pairs: Iterable[tuple[object, object]]) -> object:
        """Return an object, or a list of pairs if two keys have the same text, as 1 and "1" do."""
        converted = [(self.convert_value(key), self.convert_value(item)) for key, item in pairs]
        result = {key if isinstance(key, str) else SPACED_ENCODER.encode(key): item for key, item in converted}
        return result if len(result) == len(converted) else converted

    def _read_fields(self, value: Any) -> Mapping[str, object] | None:
        """Return the fields of an object whose class declares them, or None."""
        value_type = type(value)
        if orm_object := read_orm_object(value):
            columns, relationships = orm_object
            if id(value) not in self._expanded_orm_objects:  # the number of paths through a graph is exponential
                self._expanded_orm_objects[id(value)] = value
                columns |= {name: item for name, item in relationships.items() if id(item) not in self._parent_ids}
            excluded_names = get_excluded_dataclass_fields(value_type)
            return mask_secret_fields({name: item for name, item in columns.items() if name not in excluded_names})
        if dataclasses.is_dataclass(value_type):
            excluded_names = get_excluded_dataclass_fields(value_type)
            names = [field.name for field in dataclasses.fields(value) if field.name not in excluded_names]
            return {name: getattr(value, name) for name in names}
        if hasattr(value_type, "__attrs_attrs__"):
            names = [field.name for field in value_type.__attrs_attrs__ if field.repr is True]
        elif isinstance(value, msgspec.Struct):
            names = [name for name in value.__struct_fields__ if getattr(value, name) is not msgspec.UNSET]
        elif isinstance(value, SimpleNamespace):
            names = list(vars(value))
        else:
            return None
        return mask_secret_fields({name: getattr(value, name) for name in names})

    def _convert_model(self, model: Any) -> object:
        """pydantic converts the model, so that its serializers and exclusions apply."""
        with suppress(Exception):
            return self._serialize_model(model, None)
        model_type = type(model)
        declared_fields = getattr(model_type, "__pydantic_fields__", {})
        extra_names = getattr(model, "__pydantic_extra__", None) or ()
        fields = {}
        for name in (*declared_fields, *extra_names, *getattr(model_type, "__pydantic_computed_fields__", ())):
            field = declared_fields.get(name)
            if name in get_excluded_dataclass_fields(model_type) or (field and field.exclude):
                continue
            try:
                fields.update(self._serialize_model(model, name))
            except Exception:
                item = getattr(model, name, None)
                # A serializer, or a declared base class, may hide part of the value.
                is_plain = field and field.annotation in (Any, object, bytes) and not getattr(field, "exclude_if", None)
                is_convertible = is_plain and not has_serializers(model_type)
                fields[name] = self.convert_value(item) if is_convertible else _build_placeholder(item)
        return fields or _build_placeholder(model)

    def _serialize_model(self, model: Any, field_name: str | None) -> Any:
        from pydantic_core import to_json

        include = None if field_name is None else {field_name}
        exclude = build_exclusions(model, field_name)
        # Unlike a dict, JSON text retains both of the keys 1 and "1".
        text = to_json(model, include=include, exclude=exclude, inf_nan_mode="strings", fallback=self.convert_value)
        json_value = json.loads(text, object_pairs_hook=_build_object, parse_constant=str)
        if b"null" in text:
            with suppress(Exception):
                serializer = model.__pydantic_serializer__
                python_value = serializer.to_python(
                    model, include=include, exclude=exclude, by_alias=True, warnings=False
                )
                return _restore_non_finite_floats(json_value, python_value)
        return json_value


def _build_object(pairs: list[tuple[str, object]]) -> object:
    result = dict(pairs)
    return result if len(result) == len(pairs) else [list(pair) for pair in pairs]


def _restore_non_finite_floats(json_value: object, python_value: object) -> object:
    """pydantic writes NaN and infinity as null. `python_value` is its dump of the same model in Python mode."""
    if json_value is None and isinstance(python_value, float) and not math.isfinite(python_value):
        return json.dumps(python_value)
    if isinstance(json_value, dict) and isinstance(python_value, dict) and len(json_value) == len(python_value):
        items = map(_restore_non_finite_floats, json_value.values(), python_value.values(), strict=True)
        return dict(zip(json_value, items, strict=True))
    if isinstance(json_value, list) and isinstance(python_value, list | tuple) and len(json_value) == len(python_value):
        return list(map(_restore_non_finite_floats, json_value, python_value, strict=True))
    return json_value


def _format_object(value: object) -> str:
    """Return the text that the class of `value` defines. Raises TypeError if it defines none that may be shown."""
    value_type = type(value)
    has_text = value_type.__str__ is not object.__str__ or value_type.__repr__ is not object.__repr__
    if not has_text or contains_excluded_fields(value) or f"0x{id(value):x}" in (text := str(value)):
        raise TypeError(f"{value_type.__name__} has no JSON form.")
    return text


def _build_placeholder(value: object) -> Placeholder:
    return Placeholder(f"<{type(value).__name__}>")
