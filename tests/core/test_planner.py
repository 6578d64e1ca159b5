"""The planner, from state to the next action."""

import pytest
from support.events import CANCEL, REQUEST, ask, build_state, decide, finish_call, reply, start_call

from loopbook import Context, Limits
from loopbook.core import events as ev
from loopbook.core.budget import Budget, BudgetRefusal
from loopbook.core.messages import Declaration
from loopbook.core.planner import AuthorizeCalls, CallModel, CheckAnswer, ExecuteCalls, PlannerInput, plan_next_action
from loopbook.core.prefix import PromptPrefix
from loopbook.core.window import ContextWindow

DECLARATIONS = {
    "read": Declaration("read", "", {}, "read", parallel=True),
    "write": Declaration("write", "", {}, "write"),
    "parallel": Declaration("parallel", "", {}, "write", parallel=True),
    "guarded": Declaration("guarded", "", {}, "write"),
}
PREFIX = PromptPrefix("", ())
TIME_IS_UP = ev.Ended("stopped", "time limit of 1 seconds reached", "time_limit")
REJECTION = [*reply(text="wrong"), ev.Nudged("Try again.", "check")]
WRAP_UP = ev.Nudged("Wrap up.", "wrap_up")


def build_inputs(state, limits=None, context=None):
    window = ContextWindow(state, context or Context(), lambda _: PREFIX, "recall", None)
    window.refresh()

    def needs_authorization(call):
        return call.call.tool == "guarded" and not call.is_checked

    budget = Budget(limits or Limits(), state)
    return PlannerInput(window, budget, DECLARATIONS, needs_authorization, lambda tokens: 1.0)


def describe_action(action):
    match action:
        case CallModel():
            return "summarize" if action.summary_prompt else "call model"
        case AuthorizeCalls(calls):
            return f"authorize {[call.position for call in calls]}"
        case ExecuteCalls(calls, is_read_only):
            return f"{'read' if is_read_only else 'write'} {[call.position for call in calls]}"
        case CheckAnswer(text, ending):
            return f"check {text} as {ending.reason_code}"
        case BudgetRefusal(_, ending) | (ev.Ended() as ending):
            return f"{ending.status}: {ending.reason_code}"
        case _:
            return action.kind if hasattr(action, "kind") else type(action).__name__


def repeat_step(count, first_step=1, text="same"):
    steps = range(first_step, first_step + count)
    return [event for step in steps for event in [*reply("read"), finish_call(text, step=step)]]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], "call model"),
        (reply(text="42"), "check 42 as answered"),
        ([WRAP_UP, *reply(text="42")], "check 42 as best_effort"),
        ([WRAP_UP, *reply("read"), finish_call()], "stopped: wrap_up_failed"),
        (reply("read", "read", "write"), "read [1, 2]"),
        (reply("read", "unknown"), "read [1, 2]"),
        (reply("write", "write"), "write [1]"),
        (reply("write", "read"), "write [1]"),
        (reply("parallel", "parallel", "write"), "write [1, 2]"),
        ([*reply("write", "read"), finish_call()], "read [2]"),
        ([*reply("read"), finish_call()], "call model"),
        (reply("guarded", "read", "guarded"), "authorize [1, 3]"),
        ([*reply("guarded", "read"), ask("approval")], "waiting: approval_required"),
        ([*reply("guarded"), ask("approval"), decide("approve")], "write [1]"),
        ([*reply("parallel", "parallel"), ask("approval")], "waiting: approval_required"),
        ([*reply("parallel", "parallel"), ask("approval", 2)], "write [1]"),
        ([*reply("read", "read"), ask("question")], "read [2]"),
        ([*reply("read"), ask("question")], "waiting: answer_required"),
        ([*reply("write"), start_call(), ask("in_doubt")], "waiting: write_in_doubt"),
        ([CANCEL], "cancelled: cancelled"),
        ([*reply(text="42"), CANCEL], "cancelled: cancelled"),
        ([*reply("write"), start_call(), CANCEL], "write [1]"),
        ([*reply("write"), start_call(), CANCEL, ask("in_doubt")], "cancelled: cancelled"),
        ([REQUEST, ev.RequestFailed("down", "transient")], "failed: model_unavailable"),
        (REJECTION * 3, "call model"),
        (REJECTION * 4, "stopped: answer_rejected"),
        (repeat_step(2), "call model"),
        (repeat_step(3), "nudged"),
        ([*repeat_step(3), ev.Nudged("", "repeats"), *repeat_step(1, 4)], "call model"),
        ([*repeat_step(3), ev.Nudged("", "repeats"), *repeat_step(2, 4)], "stopped: loop_guard"),
        ([*repeat_step(3), ev.Steered("Go on.", "ada")], "call model"),
    ],
)
def test_next_action_follows_from_the_events(events, expected):
    state = build_state(events)
    assert describe_action(plan_next_action(state, build_inputs(state))) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([], "stopped: time_limit"),
        (reply("read"), "stopped: time_limit"),
        (reply(text="42"), "check 42 as answered"),
        ([WRAP_UP], "call model"),
        ([*reply("write"), start_call()], "write [1]"),
        ([*reply("write"), start_call(), ask("in_doubt")], "waiting: write_in_doubt"),
    ],
)
def test_time_limit_yields_to_an_answer_and_to_an_interrupted_write(events, expected):
    state = build_state(events)
    assert describe_action(plan_next_action(state, build_inputs(state), TIME_IS_UP)) == expected


@pytest.mark.parametrize(
    ("limits", "later_events", "expected"),
    [
        (Limits(steps=2), [], "call model"),
        (Limits(steps=1), [], "stopped: step_limit"),
        (Limits(steps=1), [ev.Sent("more")], "call model"),
        (Limits(steps=1), [WRAP_UP], "call model"),
        (Limits(tokens=150), [], "stopped: token_limit"),
        (Limits(cost=2), [], "call model"),
        (Limits(cost=1.5), [], "stopped: cost_limit"),
    ],
)
def test_budget_refuses_the_request_that_would_exceed_a_limit(limits, later_events, expected):
    state = build_state(reply("read", cost=1.0), finish_call(), later_events)
    assert describe_action(plan_next_action(state, build_inputs(state, limits))) == expected


LARGE_RESULTS = [
    event
    for step in range(1, 6)
    for event in [*reply("read", usage=ev.Usage()), finish_call(str(step) * 4_000, step=step)]
]
LONG_REPLIES = [
    event
    for step in range(1, 6)
    for event in [*reply("read", text="x" * 4_000, usage=ev.Usage()), finish_call(str(step), step=step)]
]


@pytest.mark.parametrize(
    ("events", "context", "expected"),
    [
        (LARGE_RESULTS, Context(), "call model"),
        (LARGE_RESULTS, Context(budget=4_000), "compacted"),
        (LARGE_RESULTS, Context(budget=4_000, compact=False), "call model"),
        (LARGE_RESULTS, Context(budget=4_000, policy=lambda messages, _: messages), "ApplyPolicy"),
        (LONG_REPLIES, Context(budget=4_000), "summarize"),
        ([REQUEST, ev.RequestFailed("too long", "overflow")], Context(compact=False), "failed: context_overflow"),
    ],
)
def test_prompt_over_its_budget_is_compacted(events, context, expected):
    state = build_state(events)
    assert describe_action(plan_next_action(state, build_inputs(state, context=context))) == expected


@pytest.mark.parametrize("limits", [Limits(), Limits(steps=1)])
@pytest.mark.parametrize("context", [Context(), Context(budget=4_000)])
def test_planner_mutates_neither_state_nor_window_nor_budget(limits, context):
    state = build_state(LARGE_RESULTS)
    inputs = build_inputs(state, limits, context)
    state.apply(ev.Steered("Not yet in the window.", "ada"))

    def take_snapshot():
        return repr((state, vars(inputs.window), vars(inputs.budget)))

    snapshot = take_snapshot()
    plan_next_action(state, inputs)
    assert take_snapshot() == snapshot
