"""`run.reason_code`, as it is returned and as it is read back from the journal."""

import pytest

from loopbook import Agent, Limits, ask_user, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(approval=True)
def post(): ...


def time_out():
    raise TimeoutError


@pytest.mark.parametrize(
    ("reply", "limits", "expected"),
    [
        ("42", Limits(), "answered"),
        (call("post"), Limits(), "approval_required"),
        (call("ask_user", question="?"), Limits(), "answer_required"),
        (call("time_out"), Limits(), "write_in_doubt"),
        (call("unknown"), Limits(steps=1), "step_limit"),
        (call("unknown"), Limits(seconds=0), "time_limit"),
        (Reply("down", status=503), Limits(), "model_unavailable"),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_reason_code_names_the_cause_at_any_depth(journal, reply, limits, expected, is_nested):
    agent = Agent(ScriptedModel(then=reply), tools=[post, ask_user, time_out], name="worker")
    if is_nested:
        agent = Agent(ScriptedModel(then=call("worker", task="t")), tools=[agent.as_tool(handoff=True)])
    run = agent.using(limits=limits).run("go")
    assert run.reason_code == expected
    assert journal.run(run.id).reason_code == expected


def test_loop_guard_has_a_reason_code():
    assert Agent(ScriptedModel(then=call("unknown"))).run("go").reason_code == "loop_guard"


def test_exceeded_limit_has_the_figures():
    run = Agent(ScriptedModel(then=call("unknown")), limits=Limits(steps=2)).run("go")
    assert (run.view.ended.exceeded_limit.limit, run.view.ended.exceeded_limit.used) == (2, 2)


def test_fork_and_cancel_have_reason_codes(journal):
    run = Agent(ScriptedModel(call("post")), tools=[post]).run("go")
    assert journal.fork(run.id, 0).reason_code == "forked"
    journal.cancel(run.id)
    assert journal.run(run.id).reason_code == "cancelled"
