"""Classifying a write's exception by its type, the phase in which it was raised, and the errors chained to it."""

from traceback import walk_tb

from ..errors import InDoubt, LoopbookError, ToolError
from . import error_types
from .error_codes import WriteEffect, classify_code
from .error_types import is_instance


class RemoteToolError(LoopbookError):
    """A failure that a tool in another process reported. The model gets the message unchanged."""

    def __init__(self, message: str, effect: WriteEffect = WriteEffect.POSSIBLE) -> None:
        super().__init__(message)
        self.effect = effect


def classify_error(error: BaseException) -> WriteEffect:
    if isinstance(error, ToolError):
        return WriteEffect.NONE
    try:
        return _classify_chain(error)
    except Exception:  # the exception's attributes can be properties that raise
        return WriteEffect.UNKNOWN


def _classify_chain(error: BaseException) -> WriteEffect:
    """The greatest effect of `error` and of the errors that were being handled when it was raised."""
    effects = []
    seen = {id(error)}
    pending = [error]
    while pending:
        effect, other_errors = _classify_operation(pending.pop(), seen)
        effects.append(effect)
        pending += other_errors
    return max(effects)


def _classify_operation(error: BaseException, seen: set[int]) -> tuple[WriteEffect, list[BaseException]]:
    """The effect of `error` with the errors that it wraps, and the chained errors of other operations."""
    wrapped_effects = []
    other_errors = []
    for chained in _get_chained_errors(error):
        if id(chained) in seen:
            continue
        seen.add(id(chained))
        if _is_wrapped(chained, error):
            effect, earlier_errors = _classify_operation(chained, seen)
            wrapped_effects.append(effect)
            other_errors += earlier_errors
        else:
            other_errors.append(chained)
    return _classify_single(error, wrapped_effects), other_errors


def _classify_single(error: BaseException, wrapped_effects: list[WriteEffect]) -> WriteEffect:
    if isinstance(error, RemoteToolError):
        return error.effect
    if isinstance(error, InDoubt):
        return WriteEffect.UNKNOWN
    if is_instance(error, error_types.NOT_SENT) or _was_connecting(error):
        return WriteEffect.NONE
    if isinstance(error, BaseExceptionGroup):  # the tasks that are not in the group may have succeeded
        return max([WriteEffect.POSSIBLE, *wrapped_effects])
    if isinstance(error, ToolError):
        return max([WriteEffect.NONE, *wrapped_effects])
    if (effect := classify_code(error)) is not None:
        return max([effect, *wrapped_effects])
    if is_instance(error, error_types.NO_RESPONSE):
        return WriteEffect.NONE if set(wrapped_effects) == {WriteEffect.NONE} else WriteEffect.UNKNOWN
    return max(wrapped_effects, default=WriteEffect.POSSIBLE)


def _get_chained_errors(error: BaseException) -> list[BaseException]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    candidates = (error.__cause__, *error.args, *members, error.__context__)
    return [candidate for candidate in candidates if isinstance(candidate, BaseException)]


def _is_wrapped(chained: BaseException, error: BaseException) -> bool:
    """False for an earlier failure that the tool was handling, such as the first of two attempts."""
    if chained is not error.__context__ or chained is error.__cause__ or chained.__traceback__ is None:
        return True
    if any(chained is argument for argument in error.args):
        return True
    handler_module = chained.__traceback__.tb_frame.f_globals.get("__name__", "")
    return handler_module.partition(".")[0] in error_types.CLIENT_PACKAGES


def _was_connecting(error: BaseException) -> bool:
    return any(
        frame.f_code.co_name in error_types.CONNECT_FUNCTIONS.get(frame.f_globals.get("__name__", ""), ())
        for frame, _ in walk_tb(error.__traceback__)
    )
