"""Decides what to do about a write whose outcome is unknown: record a result, run it again, or ask a person."""

from typing import NamedTuple

from .._internal.clock import get_clock
from .._internal.threads import call_user_function
from ..core.tool_calls import ToolCallState
from .context import ToolContext
from .definition import RETRY, Arguments, Tool, bind_named_arguments
from .invoke import wait_for_abandoned_threads, wait_for_subprocesses
from .outcome import Outcome
from .results import serialize_result

MAX_ATTEMPTS = 3


class Doubt(NamedTuple):
    """Why the outcome of a write is unknown. As the result of `recover_write`, a person must resolve it."""

    reason: str
    is_idempotent: bool
    may_still_run: bool = False  # in a thread that cannot be observed


class Retry:
    """The write is known to be safe to run again."""


async def recover_write(
    tool: Tool, call: ToolCallState, arguments: Arguments, context: ToolContext, doubt: Doubt, root_run_key: str
) -> Outcome | Retry | Doubt:
    can_retry = call.attempt_count < MAX_ATTEMPTS and not call.is_cancelled
    is_retry_safe = doubt.is_idempotent and can_retry
    if not (is_retry_safe or tool.options.reconcile):
        return doubt
    # While its thread or subprocess still runs, the write may yet happen, whatever `reconcile` finds.
    if not await wait_for_abandoned_threads(root_run_key):
        return doubt
    if pid := await wait_for_subprocesses(context.key):
        return doubt._replace(reason=f"{doubt.reason} (its process {pid} is still running)")
    if is_retry_safe:
        return Retry()
    verdict = await _reconcile(tool, arguments, context)
    if verdict is RETRY:
        return Retry() if can_retry and not doubt.may_still_run else doubt
    if not verdict and type(verdict) is not int:  # "not found" may only mean "not yet"
        return doubt
    return Outcome(*serialize_result(verdict))


async def _reconcile(tool: Tool, arguments: Arguments, context: ToolContext) -> object:
    assert tool.options.reconcile
    try:
        async with get_clock().timeout(tool.options.timeout):
            return await call_user_function(bind_named_arguments(tool.options.reconcile, arguments, context))
    except Exception:  # it cannot tell, so a person must
        return None
