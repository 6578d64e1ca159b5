"""Everything loopbook raises. Expected outcomes, such as a limit or a wait, are statuses instead."""

from types import UnionType


class LoopbookError(Exception):
    """The base of all loopbook errors."""


class UsageError(LoopbookError, ValueError):
    """A mistake in how loopbook was called or configured."""


class NotFound(UsageError):
    """No such run, request or pending item."""


class MissingExtra(UsageError):
    """An optional dependency is not installed."""

    def __init__(self, extra: str) -> None:
        super().__init__(f"This needs the '{extra}' extra. In the loopbook checkout: pip install '.[{extra}]'")


class RunBusy(LoopbookError):
    """A live process holds the run."""


class LeaseLost(RunBusy):
    """Another process took the run over while this one was frozen."""


class RunUnfinished(LoopbookError):
    """`output` was read from a run that has none.

    Attributes:
        run_id: The id of the run.
    """

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class AlreadyDecided(LoopbookError):
    """The pending item already has a decision."""


class JournalError(LoopbookError):
    """The journal cannot be read or written."""


class WatcherError(LoopbookError):
    """A watcher raised the exception in `__cause__`. The step in progress was completed and recorded."""


class RequeueRun(Exception):
    """Raised by a watcher between two steps, to leave the run queued for another worker."""


class ToolError(LoopbookError):
    """Raise it in a tool to give the model its message as an error result. It asserts that the tool had no effect."""


class InDoubt(LoopbookError):
    """Raise it in a write whose effect may or may not have happened. `reconcile` or a person must then resolve it."""


class StepFailed(LoopbookError):
    """Raised in a workflow by a step whose result is an error. It is also an instance of the step's exception class.

    Attributes:
        step: The name of the step.
    """

    step: str


class InputRejected(LoopbookError):
    """Raise it in `check_input` to refuse a message. Nothing is stored or sent, and the caller gets this error."""


class Deferred(Exception):
    """Raise it in a tool whose result comes later, through `Journal.complete(context.key, ...)`. The run waits.

    Args:
        timeout: The seconds after which the call ends without `complete`, or None to wait for good.
        timeout_result: The result in that case. By default the model gets an error.

    Raises:
        UsageError: `timeout` is negative or not a number.
    """

    def __init__(self, timeout: float | None = None, timeout_result: object = ...) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout < float("inf")):
            raise UsageError(f"Deferred(timeout=...) must be None or a number of seconds, not {timeout!r}.")
        super().__init__(timeout)
        self.timeout = timeout
        self.timeout_result = timeout_result


def check_argument_type(value: object, expected_type: type | UnionType, name: str, description: str) -> None:
    """Raise `UsageError` for an argument whose wrong type would otherwise fail much later."""
    if not isinstance(value, expected_type):
        raise UsageError(f"{name} must be {description}, not {value!r:.80}.")
