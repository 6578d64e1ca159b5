"""Derives the async version of a blocking method."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any


def build_async_method[**P, T](method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return a coroutine function that calls `method` in a thread. Cancelling it does not undo the call."""

    @wraps(method)
    async def call_in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        from ..._internal.threads import run_in_thread

        return await run_in_thread(lambda: method(*args, **kwargs))

    call_in_thread.__name__ = f"a{method.__name__}"
    call_in_thread.__qualname__ = f"Journal.{call_in_thread.__name__}"
    return call_in_thread
