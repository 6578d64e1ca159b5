"""Converts the values that leave a script, which are its arguments and its result, to JSON."""

import json
import re
from collections.abc import Iterator

# Monty passes an object that it cannot transfer as the text of its `repr`, so only that text identifies it.
AWAITABLE_PATTERN = re.compile(r"<coroutine external_future\(\d+\)>|<coroutine object \w+>|<gather\(\d+\)>")
OBJECT_PATTERN = re.compile(
    r"<[\w.]+ object>|<function \S+ at 0x\w+>|<re\.Match object; .*>|<module '\w+'>"
    r"|dict_(?:keys|values|items)\(\[.*\]\)|range\(-?\d+, -?\d+(?:, -?\d+)?\)",
    re.DOTALL,
)


def encode_value(value: object) -> str:
    """Return the JSON of a script's value, which is the same in every process. Raises `TypeError` if it has none."""
    try:
        return json.dumps(value, ensure_ascii=False, default=_convert_value)
    except (ValueError, RecursionError) as error:
        raise TypeError(f"The value cannot be converted to JSON: {error}") from None


def _convert_value(value: object) -> object:
    from pydantic_core import to_jsonable_python
    from pydantic_monty import MontyClassProxy

    if isinstance(value, set | frozenset):  # the order of a set of strings differs between processes
        return sorted(value, key=encode_value)
    return value.attributes if isinstance(value, MontyClassProxy) else to_jsonable_python(value)


def check_transferred_value(value: object, code: str) -> None:
    """Raise `TypeError` if `value` has the `repr` of an object in place of data. A literal in `code` is data."""
    for text, _ in _iter_objects(value):
        if not isinstance(text, str):
            continue
        if (match := AWAITABLE_PATTERN.search(text)) and match[0] not in code:
            raise TypeError(f"An argument contains {match[0]} in place of a call's result. Add the missing `await`")
        if OBJECT_PATTERN.fullmatch(text) and text not in code:
            raise TypeError(f"An argument contains {text:.80}, which is not a JSON value. Convert it, as with list()")


def estimate_json_size(value: object) -> int:
    """Return a lower bound of the length of its JSON, in which a shared object is repeated for each reference."""
    sizes: dict[int, int] = {}
    for item, children in _iter_objects(value):
        sizes[id(item)] = _estimate_scalar_size(item) + sum(sizes.get(id(child), 0) for child in children)
    return sizes[id(value)]


def _iter_objects(value: object) -> Iterator[tuple[object, list[object]]]:
    """Yield each distinct object in `value` with its children, after those children."""
    visited: dict[int, object] = {}  # holding an object prevents the reuse of its id
    stack: list[tuple[object, list[object] | None]] = [(value, None)]
    while stack:
        item, children = stack.pop()
        if children is not None:
            yield item, children
        elif id(item) not in visited:
            visited[id(item)] = item
            children = _list_children(item)
            stack.append((item, children))
            stack += [(child, None) for child in children]


def _estimate_scalar_size(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value) + 2
    return value.bit_length() // 4 + 1 if isinstance(value, int) else 2


def _list_children(value: object) -> list[object]:
    match value:
        case str() | int() | float() | None:
            return []
        case dict():
            return [*value, *value.values()]
        case list() | tuple() | set() | frozenset():
            return list(value)
        case _:
            return list(getattr(value, "attributes", {}).values())  # an instance of a script's class has them
