"""Chooses the next action from the state of a run. Pure: it does no I/O, calls no user code and mutates nothing."""

from collections.abc import Callable, Mapping
from itertools import takewhile

from msgspec import Struct

from .budget import Budget, BudgetRefusal
from .compaction import ApplyPolicy, Summarize, plan_compaction
from .events import Compacted, Ended, Nudged
from .messages import Declaration, Message
from .state import RunState
from .tool_calls import CallPhase, ToolCallState
from .window import ContextWindow

MAX_REJECTIONS = 3
MAX_WRAP_UP_STEPS = 3  # a provider may pause a reply, and each part of it is a step
REPETITION_WARNING = (
    "You are repeating the same calls and getting the same results. Do something different, "
    "or give your answer now and say what is missing. If you go on repeating, you will be stopped."
)
_ANSWERED = Ended("done", reason_code="answered")


class CallModel(Struct, frozen=True):
    estimated_tokens: int  # of the prompt; reserved from the budget while the request is in flight
    estimated_cost: float
    summary_prompt: Message | None = None  # requests a summary in place of the next step


class AuthorizeCalls(Struct, frozen=True):
    calls: list[ToolCallState]


class ExecuteCalls(Struct, frozen=True):
    calls: list[ToolCallState]  # they may overlap
    is_read_only: bool


class PrepareStep(Struct, frozen=True):
    pass


class NotifyPending(Struct, frozen=True):
    calls: list[ToolCallState]


class CheckAnswer(Struct, frozen=True):
    text: str
    ending: Ended  # if the answer is accepted


Action = (
    PrepareStep
    | NotifyPending
    | CallModel
    | AuthorizeCalls
    | ExecuteCalls
    | CheckAnswer
    | ApplyPolicy
    | BudgetRefusal
    | Nudged
    | Compacted
    | Ended
)


class PlannerInput(Struct, frozen=True):
    """What the agent's configuration contributes to the choice of the next action."""

    window: ContextWindow  # the caller keeps it current with `refresh`
    budget: Budget
    declarations: Mapping[str, Declaration]
    needs_authorization: Callable[[ToolCallState], bool]
    estimate_cost: Callable[[int], float]  # of a request with this many prompt tokens
    needs_preparation: Callable[[], bool] = lambda: False
    needs_notification: Callable[[ToolCallState], bool] | None = None


def plan_next_action(state: RunState, inputs: PlannerInput, time_limit_ending: Ended | None = None) -> Action:
    """Return what to do next. `time_limit_ending` is how the run ends because its time is up, if it is."""
    if inputs.needs_notification and (unnotified := list(filter(inputs.needs_notification, state.calls.open))):
        return NotifyPending(unnotified)
    if cancelled := state.lifecycle.cancelled:
        return _plan_cancellation(state, cancelled.by)
    if state.conversation.answer is not None:
        ending = Ended("done", "best effort", "best_effort") if state.turn.is_wrapping_up else _ANSWERED
        return CheckAnswer(state.conversation.answer, ending)
    if time_limit_ending and not state.turn.is_wrapping_up:
        return _plan_timeout(state, time_limit_ending)
    if state.calls.open:
        return _plan_calls(state, inputs)
    if state.turn.next_ending:
        return state.turn.next_ending.with_current_time()
    return _check_turn(state) or _check_repetition(state, inputs.budget.limits.repeats) or _plan_request(state, inputs)


def plan_interruption(state: RunState, time_limit_ending: Ended | None) -> Action | None:
    """Return what a cancel or the time limit requires of a program's run, if either has come."""
    if cancelled := state.lifecycle.cancelled:
        return _plan_cancellation(state, cancelled.by)
    return _plan_timeout(state, time_limit_ending) if time_limit_ending else None


def _plan_cancellation(state: RunState, cancelled_by: str) -> Action:
    """The outcome of each interrupted write or sub-agent is established before the run ends."""
    unresolved = [call for call in state.calls.open if call.is_cancelled and not (call.result or call.blocked_by)]
    if unresolved:
        return ExecuteCalls(unresolved, is_read_only=False)
    return Ended("cancelled", f"cancelled by {cancelled_by}", "cancelled")


def _plan_timeout(state: RunState, ending: Ended) -> Action:
    """An interrupted write or sub-agent is examined first, because it may need a person."""
    interrupted = [call for call in state.calls.open if call.may_have_acted]
    if unresolved := [call for call in interrupted if not call.blocked_by]:
        return ExecuteCalls(unresolved, is_read_only=False)
    for call in interrupted:
        if call.blocked_by and call.blocked_by.status == "waiting":
            return Ended("waiting", f"{ending.reason}, and a call needs a person", call.blocked_by.reason_code)
    return ending.with_current_time()


def _plan_calls(state: RunState, inputs: PlannerInput) -> Action:
    unfinished = [call for call in state.calls.open if call.result is None]
    # All are authorized at once, so that a person sees everything that the reply needs approved.
    if unauthorized := [call for call in unfinished if inputs.needs_authorization(call)]:
        return AuthorizeCalls(unauthorized)

    def get_concurrency_group(call: ToolCallState) -> str | ToolCallState:
        """Adjacent calls of one group overlap. A read never overtakes a write, so it sees the write's effect."""
        declaration = inputs.declarations.get(call.call.tool)
        if declaration is None:
            return "read"
        if not declaration.parallel:
            return call
        return "read" if declaration.effect == "read" else "write"

    group = get_concurrency_group(unfinished[0])
    batch = list(takewhile(lambda call: get_concurrency_group(call) == group, unfinished))
    runnable = _exclude_writes_after_pending_approval(batch) if group == "write" else batch
    if unblocked := [call for call in runnable if not call.blocked_by]:
        return ExecuteCalls(unblocked, is_read_only=group == "read")
    ending = batch[0].blocked_by
    assert ending
    return ending.with_current_time()


def _exclude_writes_after_pending_approval(batch: list[ToolCallState]) -> list[ToolCallState]:
    """An unapproved write waits for the decision on each earlier call, because a denial stops it."""
    for index, call in enumerate(batch):
        if call.phase is CallPhase.AWAITING_APPROVAL:
            return batch[:index] + [later for later in batch[index:] if later.is_approved or later.is_in_flight]
    return batch


def _check_turn(state: RunState) -> Ended | None:
    """Stop a model that cannot produce an acceptable answer."""
    turn = state.turn
    last_message = state.conversation.messages[-1]
    if turn.rejection_count > MAX_REJECTIONS:
        reason = f"the answer was rejected {turn.rejection_count} times: {last_message.text}"
        return Ended("stopped", reason, "answer_rejected")
    if turn.wrap_up_step is not None and (wrap_up_steps := state.ledger.step_count - turn.wrap_up_step):
        is_reply_unfinished = state.requests.partial_reply or last_message.role == "assistant"
        if not is_reply_unfinished or wrap_up_steps >= MAX_WRAP_UP_STEPS:
            reason = "asked for a best-effort answer, the model gave none that would do"
            return Ended("stopped", reason, "wrap_up_failed")
    return None


def _check_repetition(state: RunState, max_repeats: int | None) -> Ended | Nudged | None:
    """Warn a model that repeats itself, and stop it if it continues."""
    guard = state.loop_guard
    repeat_count = guard.repeat_count
    if max_repeats is None or repeat_count < 2 or state.turn.is_wrapping_up:
        return None
    if not guard.has_warned:
        return Nudged(REPETITION_WARNING, "repeats") if repeat_count >= max_repeats - 2 else None
    if repeat_count < max_repeats:
        return None
    tool_names = ", ".join(dict.fromkeys(call.call.tool for batch in guard.recent_batches for call in batch))
    reason = f"loop guard: the same calls to {tool_names} gave the same results {repeat_count} times"
    return Ended("stopped", reason, "loop_guard")


def _plan_request(state: RunState, inputs: PlannerInput) -> Action:
    if inputs.needs_preparation():
        return PrepareStep()
    compaction = plan_compaction(inputs.window)
    if not (compaction is None or isinstance(compaction, Summarize)):
        return compaction
    tokens = inputs.window.tokens
    cost = 0.0 if inputs.budget.remaining_cost is None else inputs.estimate_cost(tokens)
    if not state.turn.is_wrapping_up and (refusal := inputs.budget.find_refusal(tokens, cost)):
        return refusal
    return CallModel(tokens, cost, compaction.prompt if compaction else None)
