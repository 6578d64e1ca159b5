"""The outcome of one execution of a tool, and what an exception means for its effect."""

from contextlib import suppress
from traceback import format_exception, format_tb
from typing import NamedTuple

from .._internal.redaction import redact_secrets
from ..core.events import Pin, ResultFormat
from ..core.messages import Media, escape_surrogates
from ..errors import Deferred, ToolError
from .classification import RemoteToolError, classify_error
from .error_codes import WriteEffect


class Outcome(NamedTuple):
    text: str
    media: tuple[Media, ...] = ()
    error: BaseException | None = None
    is_unknown: bool = False  # if it was a write, it may or may not have had its effect
    may_still_run: bool = False  # in a thread that it started and that cannot be watched
    may_have_effect: bool = False  # an error result that does not show that the write had no effect
    denied_tool: str = ""  # a tool that a person denied in the sub-agent that the call ran
    pin: Pin | None = None  # the instructions with which `text` starts
    result_format: ResultFormat = ""  # known only for a value that a function has returned


def build_error_outcome(error: BaseException) -> Outcome:
    if isinstance(error, Deferred):
        return Outcome("Only a tool can defer its result.", error=error)
    if isinstance(error, ToolError):
        return Outcome(escape_surrogates(redact_secrets(str(error)) or "The tool refused."), error=error)
    text = type(error).__name__
    with suppress(Exception):  # its __str__ is the user's code too
        text = str(error) if isinstance(error, RemoteToolError) else f"{text}: {error}".removesuffix(": ")
    effect = classify_error(error)
    return Outcome(
        escape_surrogates(redact_secrets(text)),
        error=error,
        is_unknown=effect is WriteEffect.UNKNOWN,
        may_have_effect=effect is WriteEffect.POSSIBLE,
    )


def format_error_type(error: BaseException | None) -> str:
    return f"{type(error).__module__}:{type(error).__qualname__}" if error else ""


def format_traceback(error: BaseException | None, with_messages: bool) -> str:
    if error is None or isinstance(error, ToolError):
        return ""
    lines = format_exception(error) if with_messages else format_tb(error.__traceback__)
    return escape_surrogates(redact_secrets("".join(lines)))
