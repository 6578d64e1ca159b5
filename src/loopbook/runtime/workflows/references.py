"""The values that a function refers to by name. `inspect.getclosurevars` would miss those in nested code."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any


def list_referenced_values(function: Callable[..., Any]) -> list[object]:
    """Return the distinct values of the global and closure variables that `function` uses."""
    original = inspect.unwrap(function)
    values = [original.__globals__.get(name) for name in _iter_names(original.__code__)]
    for cell in original.__closure__ or ():
        with suppress(ValueError):  # the variable is unbound
            values.append(cell.cell_contents)
    return list({id(value): value for value in values}.values())


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)
