"""The user's hooks, and what their return values mean."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from .._internal.threads import call_user_function
from ..core.events import Pin
from ..core.messages import escape_surrogates
from ..errors import ToolError
from .context import ToolContext
from .definition import bind_named_arguments
from .outcome import Outcome
from .pinned_text import get_pin
from .results import serialize_result


@dataclass(frozen=True)
class HookCall:
    """A tool call, as the `before_call` and `after_call` hooks receive it.

    Attributes:
        tool: The name of the tool.
        args: The arguments, as the JSON that the model wrote.
        context: The context that the tool receives.
    """

    tool: str
    args: dict[str, Any]
    context: ToolContext


@dataclass(frozen=True)
class Feedback:
    """A rejection that `check_answer` can return in place of a string.

    Attributes:
        text: What the model is told.
        code: An identifier of your choice. It is stored on the `nudged` event, so that a later check can recognize it.
        required_tool: The name of a tool that the next reply must call. Only the embedded model is forced to.
    """

    text: str
    code: str = ""
    required_tool: str = ""


type BeforeCallResult = bool | str | dict[str, Any] | None
type CheckAnswerResult = bool | str | Feedback | None
type BeforeCall = Callable[[HookCall], BeforeCallResult | Awaitable[BeforeCallResult]]
type AfterCall = Callable[[HookCall, str], object]
type CheckAnswer[Output] = (
    Callable[[Output], CheckAnswerResult | Awaitable[CheckAnswerResult]]
    | Callable[[Output, ToolContext[Any]], CheckAnswerResult | Awaitable[CheckAnswerResult]]
)


class Hooks(Struct, frozen=True):
    before_call: Callable[[HookCall], Any] | None = None
    after_call: Callable[[HookCall, str], Any] | None = None
    check_answer: Callable[..., Any] | None = None


async def run_before_call(hook: Callable[[HookCall], Any], call: HookCall) -> dict[str, Any]:
    """Return the arguments that the call may run with. Raises `ToolError` if the hook refuses it."""
    verdict = await call_user_function(hook, call)
    if verdict is False or isinstance(verdict, str):
        raise ToolError(f"Refused, so not run. {verdict or ''}".strip())
    if isinstance(verdict, dict):
        return verdict
    if verdict is None or verdict is True:
        return call.args  # which the hook may have changed in place
    raise TypeError(f"before_call must return None, a reason or new arguments, not {verdict!r:.50}")


async def run_after_call(hook: Callable[[HookCall, str], Any], call: HookCall, outcome: Outcome) -> Outcome:
    """Return `outcome` with the text that the hook allows."""
    try:
        replacement = await call_user_function(hook, call, outcome.text)
    except Exception as error:  # a result that could not be redacted must not reach the model
        text = (
            f"The result is withheld, since the after_call hook raised {type(error).__name__}. "
            f"The call itself {'failed' if outcome.error else 'ran'}."
        )
        return Outcome(text, error=error, may_have_effect=outcome.error is None or outcome.may_have_effect)
    if replacement is None:
        return outcome
    text, _ = serialize_result(replacement)
    pin = get_pin(replacement)
    if pin is None and outcome.pin and text == outcome.text:
        pin = outcome.pin
    elif pin is None and outcome.pin:  # where the instructions end is no longer known
        pin = Pin(len(text), outcome.pin.digests)
    return outcome._replace(text=text, pin=pin)


async def run_check_answer(hook: Callable[..., Any], answer: object, context: ToolContext) -> Feedback | None:
    """Return the hook's rejection of `answer`, if any."""
    verdict = await call_user_function(bind_named_arguments(hook, {}, context), answer)
    if verdict is False:
        return Feedback("That answer was not accepted. Try again.")
    if isinstance(verdict, str) and verdict:
        return Feedback(escape_surrogates(verdict))
    if isinstance(verdict, Feedback) and verdict.text:
        return Feedback(escape_surrogates(verdict.text), verdict.code, verdict.required_tool)
    return None
