"""The reducer, from events to state."""

from copy import copy

import pytest
from support.events import CANCEL, REQUEST, ask, build_state, decide, finish_call, reply, start_call

from loopbook import CallPhase, JournalError, Limits, RunView, Usage
from loopbook.core import events as ev
from loopbook.core.state import CANCELLED, CUT_OFF, OUT_OF_BUDGET
from loopbook.core.usage import Spending, count_spending

WRAP_UP = ev.Nudged("Wrap up.", "wrap_up")
IN_DOUBT = [start_call(), ask("in_doubt")]


@pytest.mark.parametrize(
    ("events", "phase", "result"),
    [
        ([], CallPhase.READY, None),
        ([ev.CallCleared(1, 1, "tool")], CallPhase.READY, None),
        ([start_call()], CallPhase.STARTED, None),
        ([start_call(), finish_call()], CallPhase.FINISHED, "ok"),
        ([ask("approval")], CallPhase.AWAITING_APPROVAL, None),
        ([ask("approval"), decide("approve")], CallPhase.READY, None),
        ([ask("approval"), decide("deny", "No.")], CallPhase.FINISHED, "Denied by the user, so not run. No."),
        ([start_call("read"), ask("approval"), decide("approve")], CallPhase.STARTED, None),
        ([ask("question")], CallPhase.AWAITING_ANSWER, None),
        ([ask("question"), decide("answer", "eu")], CallPhase.FINISHED, "eu"),
        (IN_DOUBT, CallPhase.IN_DOUBT, None),
        ([*IN_DOUBT, decide("retry")], CallPhase.READY, None),
        ([*IN_DOUBT, decide("result", "paid")], CallPhase.FINISHED, "paid"),
        ([*IN_DOUBT, start_call()], CallPhase.STARTED, None),
        ([CANCEL], CallPhase.FINISHED, CANCELLED),
        ([start_call("read"), CANCEL], CallPhase.FINISHED, CANCELLED),
        ([start_call("write"), CANCEL], CallPhase.STARTED, None),
        ([start_call("read", child="r/1.1"), CANCEL], CallPhase.STARTED, None),
        ([*IN_DOUBT, CANCEL], CallPhase.IN_DOUBT, None),
        ([ask("approval"), CANCEL, decide("approve")], CallPhase.FINISHED, CANCELLED),
        ([WRAP_UP], CallPhase.FINISHED, OUT_OF_BUDGET),
        ([start_call(), WRAP_UP], CallPhase.STARTED, None),
        ([ask("approval"), decide("approve"), start_call(), ev.Forked("source", 1)], CallPhase.READY, None),
    ],
)
def test_events_move_a_call_to_its_phase(events, phase, result):
    call = build_state(reply("tool"), events).calls.get((1, 1))
    assert call.phase is phase
    assert (call.result and call.result.text) == result


@pytest.mark.parametrize(
    "events",
    [[finish_call(), start_call()], [finish_call(), finish_call()], [ask("approval"), start_call()], [ask("in_doubt")]],
)
def test_invalid_transition_raises_journal_error(events):
    with pytest.raises(JournalError, match=r"Invalid transition of call 1\.1"):
        build_state(reply("tool"), events)


@pytest.mark.parametrize(
    ("events", "is_blocked"), [([ask("approval")], True), ([ask("question")], True), (IN_DOUBT, False)]
)
def test_resume_unblocks_only_calls_that_can_proceed_without_a_person(events, is_blocked):
    state = build_state(reply("tool"), events, ev.Ended("waiting"), ev.Resumed())
    assert (state.calls.open[0].blocked_by is not None) == is_blocked


@pytest.mark.parametrize(
    ("events", "texts"),
    [
        ([finish_call("b", 2)], []),
        ([finish_call("b", 2), finish_call("a", 1)], ["a", "b"]),
        ([finish_call("a", 1), ev.Steered("stop", "ada")], []),
        ([finish_call("a", 1), ev.Steered("stop", "ada"), finish_call("b", 2)], ["a", "b", "stop"]),
        ([ev.Sent("more"), CANCEL], [CANCELLED, CANCELLED, "more"]),
    ],
)
def test_results_join_the_conversation_together_and_before_later_messages(events, texts):
    messages = build_state(reply("tool", "tool"), events).conversation.messages
    assert [message.text for message in messages[2:]] == texts


@pytest.mark.parametrize(
    ("events", "answer", "reason_code"),
    [
        (reply(text="42"), "42", None),
        ([*reply(text="42"), ev.Sent("more")], None, None),
        (reply(text="4", stop="continue"), None, None),
        (reply(text="4", continuation="token"), None, None),
        (reply(text="4", stop="cut_off"), None, "reply_cut_off"),
        (reply(text="No.", stop="refused"), None, "reply_refused"),
        (reply(text="4", stop="unknown"), None, "reply_incomplete"),
        ([*reply("tool"), finish_call("7", final=True)], "7", None),
        ([*reply("tool"), finish_call("invalid", final=True, is_error=True)], None, None),
        ([REQUEST, ev.RequestFailed("down", "transient", retry_in=1)], None, None),
        ([REQUEST, ev.RequestFailed("down", "transient")], None, "model_unavailable"),
        ([REQUEST, ev.RequestFailed("bad key", "fatal")], None, "model_error"),
        ([REQUEST, ev.RequestFailed("bad key", "fatal"), ev.Ended("failed"), ev.Resumed()], None, None),
    ],
)
def test_outcome_of_a_request_sets_the_answer_or_the_ending(events, answer, reason_code):
    state = build_state(events)
    assert state.conversation.answer == answer
    assert (state.turn.next_ending and state.turn.next_ending.reason_code) == reason_code


def test_calls_of_a_reply_that_was_cut_off_get_an_error_result():
    state = build_state(reply("tool", stop="cut_off"))
    assert state.conversation.messages[-1].text == CUT_OFF


LOST_REQUEST = ev.Requested("host:model", 1, "digest", estimated_tokens=70, estimated_cost=0.5)
SUMMARY_REQUEST = ev.Requested("host:model", 1, "digest", summary=True)
SPENDING_CASES = [
    (reply(cost=1.0), Spending(1, 110, 1.0, 110, 1.0), 1.0),
    (reply(cost=None), Spending(1, 110, 0.0, 110, 0.0), None),
    (reply(usage=Usage(), estimated_tokens=50, estimated_cost=0.25), Spending(1, 50, 0.25, 50, 0.25), None),
    ([SUMMARY_REQUEST, ev.Replied("summary", usage=Usage(5, 5), cost=1.0)], Spending(0, 10, 1.0, 10, 1.0), 1.0),
    ([REQUEST, ev.RequestFailed("down", "transient", usage=Usage(9), cost=2.0)], Spending(0, 9, 2.0, 9, 2.0), 2.0),
    ([LOST_REQUEST, ev.Resumed()], Spending(0, 70, 0.5, 70, 0.5), None),
]


@pytest.mark.parametrize(
    ("events", "spending", "cost"),
    [
        *SPENDING_CASES,
        ([*reply(cost=1.0), ev.Sent("more")], Spending(0, 110, 1.0), 1.0),
        ([*reply(cost=None), ev.Forked("source", 1)], Spending(1, 0, 0.0), 0.0),
    ],
)
def test_ledger_counts_each_request(events, spending, cost):
    ledger = build_state(events).ledger
    assert ledger.spending == spending
    assert ledger.cost == cost


@pytest.mark.parametrize(("events", "spending", "_cost"), SPENDING_CASES)
def test_spending_of_a_stored_subagent_equals_that_of_its_ledger(events, spending, _cost):
    assert count_spending(events, turn_started_at=0) == spending


@pytest.mark.parametrize(
    ("resumes", "expected"),
    [
        ([], Limits(steps=5, cost=1)),
        ([ev.Resumed(Limits(steps=9))], Limits(steps=9)),
        ([ev.Resumed(limit_changes={"steps": 7})], Limits(steps=7, cost=1)),
        ([ev.Resumed(limit_changes={"cost": 3}), ev.Resumed(Limits(steps=9))], Limits(steps=9)),
    ],
)
def test_resume_replaces_or_changes_the_limits(resumes, expected):
    assert build_state(resumes).lifecycle.resolve_limits(Limits(steps=5, cost=1)) == expected


def test_clone_advances_without_changing_the_original():
    events = [*reply("tool"), start_call(), finish_call(), *reply(text="done"), ev.Ended("done")]
    state = build_state(events)
    snapshot = repr(state)
    clone = state.clone()
    for event in [ev.Resumed(), ev.Sent("more", key="k"), *map(copy, reply("tool")), finish_call(step=3)]:
        clone.apply(event)
    assert repr(state) == snapshot
    assert len(clone.calls.all) == 2


def test_view_follows_the_state():
    state = build_state()
    view = RunView(state)
    state.apply(ev.Sent("more"))
    assert [message.text for message in view.messages] == ["prompt", "more"]


@pytest.mark.parametrize(
    "statement", ["view.steps = 9", "view.other = 9", "view.messages.clear()", "view.events[0] = 1"]
)
def test_view_is_read_only(statement):
    with pytest.raises((AttributeError, TypeError)):
        exec(statement, {"view": RunView(build_state())})
