"""Opens an agent's `resources`: objects that tools need, such as a database session, and that are never stored."""

import inspect
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import replace
from functools import partial
from typing import Any

from .._internal.threads import call_user_function, run_in_thread
from ..tools.context import RunContext, copy_deps

type ResourceFactory = Callable[[RunContext[Any]], object]


class ResourceScope:
    """The resources of one run while one process holds it. `value` is used as it is if there is no `factory`."""

    def __init__(self, factory: ResourceFactory | None, value: object) -> None:
        self.value = value
        self._factory = factory
        self._exit_stack: AsyncExitStack | None = None
        self._opened_for: tuple[Any, dict[str, str]] | None = None  # the `deps` and `metadata` that the factory saw

    async def open(self, build_context: Callable[[], RunContext[Any]]) -> None:
        """Call the factory, and enter its result if that is a context manager.

        Open resources are kept only if `deps` and `metadata` are unchanged, since those may identify another user.
        """
        if self._factory is None:
            return
        context = replace(build_context(), resources=None)
        identity = (copy_deps(context.deps), dict(context.metadata))
        if identity == self._opened_for:
            return
        await self.close(None)
        self._opened_for = identity
        self._exit_stack = AsyncExitStack()
        value = await call_user_function(_wrap_generator_function(self._factory), context)
        if isinstance(value, AbstractAsyncContextManager):
            self.value = await self._exit_stack.enter_async_context(value)
        elif isinstance(value, AbstractContextManager):  # it may block, as when it connects or commits
            self.value = await run_in_thread(value.__enter__)
            self._exit_stack.push_async_exit(lambda *error: run_in_thread(partial(value.__exit__, *error)))
        else:
            self.value = value

    async def close(self, error: BaseException | None) -> None:
        """Exit the context manager, which sees `error` but cannot suppress it."""
        if self._exit_stack is not None:
            error_details = (type(error), error, error.__traceback__) if error else (None, None, None)
            await self._exit_stack.__aexit__(*error_details)


def _wrap_generator_function(factory: Any) -> Any:
    if inspect.isasyncgenfunction(factory):
        return asynccontextmanager(factory)
    return contextmanager(factory) if inspect.isgeneratorfunction(factory) else factory
