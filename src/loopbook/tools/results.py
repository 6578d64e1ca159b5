"""Turns whatever a tool returns into text and media."""

import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from types import AsyncGeneratorType, GeneratorType

from ..core.messages import Media, escape_surrogates
from ..errors import ToolError
from .json_text import SPACED_ENCODER, encode_json
from .serialization import JsonConverter, Placeholder

MAX_RESULT_CHARS = 100_000_000
MAX_YIELDS, MAX_YIELDED_BYTES = 1_000_000, 80_000_000


class _BoundedItemList(list[object]):
    """The items of an iterator, which may be infinite."""

    size = 0

    def add(self, item: object) -> bool:
        """Append `item` and return True, or append a note and return False if the list is full."""
        self.size += sys.getsizeof(item)
        is_full = len(self) == MAX_YIELDS or self.size > MAX_YIELDED_BYTES
        self.append(f"[Only the first {len(self):,} items were kept.]" if is_full else item)
        return not is_full


async def collect_items(items: AsyncIterator[object]) -> list[object]:
    collected = _BoundedItemList()
    try:
        async for item in items:
            if not collected.add(item):
                break
    except Exception as error:
        if _is_generator_function_body(items):
            raise
        collected.append(_describe_unreadable_result(error))
    return collected


def serialize_result(value: object, is_read: bool = False) -> tuple[str, tuple[Media, ...]]:
    """Return the text and the attachments of `value`.

    If it has no JSON form, a read raises `ToolError`. Any other call gets a note, because an error invites a retry.
    """
    if isinstance(value, Iterator):
        value = _read_iterator(value)
    if isinstance(value, str):
        return _limit_length(value), ()
    if isinstance(value, bytes | bytearray):
        return _limit_length(value.decode(errors="backslashreplace")), ()
    if isinstance(value, Media):
        return "", (value,)
    converter = JsonConverter(_read_nested_items)
    is_named_tuple = hasattr(type(value), "_fields")
    if isinstance(value, list | tuple) and not is_named_tuple and any(isinstance(part, Media) for part in value):
        converter.media += [part for part in value if isinstance(part, Media)]  # nested media are numbered after these
        texts = [_serialize_part(part, converter) for part in value if not isinstance(part, Media)]
        return "\n".join(texts), tuple(converter.media)
    return _serialize_as_json(value, converter, is_read), tuple(converter.media)


def _serialize_part(part: object, converter: JsonConverter) -> str:
    if isinstance(part, str | bytes | bytearray):
        return serialize_result(part)[0]
    return _serialize_as_json(part, converter, is_read=False)


def _serialize_as_json(value: object, converter: JsonConverter, is_read: bool) -> str:
    with suppress(Exception):
        json_value = converter.convert_value(value)
        if not isinstance(json_value, Placeholder):
            return _limit_length(encode_json(json_value, SPACED_ENCODER))
    if is_read:
        raise ToolError(f"The tool's result, of type {type(value).__name__}, cannot be converted to JSON.")
    return f"[The call succeeded, but its result, of type {type(value).__name__}, cannot be shown.]"


def _read_nested_items(items: Iterable[object]) -> list[object] | str:
    return _read_iterator(item for item in items)  # the tool has returned, so an exception is not its failure


def _read_iterator(items: Iterator[object]) -> list[object] | str:
    collected = _BoundedItemList()
    try:
        for item in items:
            if not collected.add(item):
                break
    except Exception as error:
        if _is_generator_function_body(items):
            raise
        note = _describe_unreadable_result(error)
        return [*collected, note] if collected else note
    return collected


def _is_generator_function_body(items: object) -> bool:
    """Iterating over such a generator runs the tool's code. Any other iterator is a result that the tool returned."""
    return isinstance(items, GeneratorType | AsyncGeneratorType) and items.__name__ != "<genexpr>"


def _describe_unreadable_result(error: Exception) -> str:
    return f"[The call succeeded, but reading its result raised {type(error).__name__}.]"


def _limit_length(text: str) -> str:
    if len(text) > MAX_RESULT_CHARS:
        note = f"\n[Only the first {MAX_RESULT_CHARS:,} of {len(text):,} characters were kept.]"
        text = text[:MAX_RESULT_CHARS] + note
    return escape_surrogates(str.__str__(text))
