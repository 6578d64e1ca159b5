"""Approvals and questions."""

import time

import pytest

from loopbook import (
    Agent,
    AlreadyDecided,
    Limits,
    NotFound,
    ToolContext,
    UsageError,
    ask_user,
    tool,
)
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def posts():
    return []


@pytest.fixture
def post(posts):
    def post(text: str):
        posts.append(text)
        return "posted"

    return post


def test_approval_waits_and_the_first_decision_wins(journal, post, posts):
    agent = Agent(ScriptedModel(call("post", text="hi"), "done"), tools=[tool(approval=True)(post)])
    run = agent.run("go")
    [pending] = run.pending
    assert (run.status, pending.kind, pending.tool, pending.args) == ("waiting", "approval", "post", {"text": "hi"})
    assert agent.resume(run.id).pending == [pending]
    assert posts == []
    journal.approve(pending.id, by="ops")
    with pytest.raises(AlreadyDecided, match="approved by ops at 20"):
        journal.deny(pending.id, "too late")
    assert journal.run(run.id).pending == []
    assert agent.resume(run.id).output == "done"
    with pytest.raises(AlreadyDecided):
        journal.approve(pending.id)
    assert posts == ["hi"]
    [decision] = [event for event in journal.run(run.id).events if event.kind == "decided"]
    assert decision.by == "ops"
    assert pending.since <= decision.at <= time.time()


def test_calls_can_be_decided_in_any_order(journal, post, posts):
    model = ScriptedModel([call("post", text="a"), call("post", text="b")], "done")
    agent = Agent(model, tools=[tool(approval=True)(post)])
    run = agent.run("go")
    first, second = run.pending
    journal.approve(second.id)
    assert agent.resume(run.id).pending == [first]
    journal.deny(first.id, "Wrong channel.")
    run = agent.resume(run.id)
    assert posts == ["b"]
    assert [message["content"] for message in model.requests[1]["messages"][2:]] == [
        "Denied by the user, so not run. Wrong channel.",
        "posted",
    ]


def test_approval_covers_only_one_call(journal, post, posts):
    agent = Agent(ScriptedModel(call("post", text="a"), call("post", text="a")), tools=[tool(approval=True)(post)])
    run = agent.run("go")
    journal.approve(run.pending[0].id)
    assert agent.resume(run.id).status == "waiting"
    assert posts == ["a"]


def test_approval_rule_and_preview_receive_the_arguments(post, posts):
    approval_tool = tool(approval=lambda text: text.startswith("@all"), preview=lambda text: f"{len(text)} characters")(
        post
    )
    run = Agent(ScriptedModel([call("post", text="quiet"), call("post", text="@all")]), tools=[approval_tool]).run("go")
    assert (posts, [item.detail for item in run.pending]) == (["quiet"], ["4 characters"])


def test_approval_rule_that_raises_refuses_the_call(post, posts):
    run = Agent(ScriptedModel(call("post", text="x"), "done"), tools=[tool(approval=lambda text: 1 / 0)(post)]).run(
        "go"
    )
    assert run.calls[0].is_error
    assert posts == []


def test_approved_tool_receives_the_original_deps_and_its_result_survives_a_failure(journal):
    @tool(approval=True)
    def refund(context: ToolContext):
        return context.deps["user"]

    run = Agent(ScriptedModel(call("refund")), tools=[refund]).run("go", deps={"user": "first"})
    journal.approve(run.pending[0].id, by="second")
    assert Agent(ScriptedModel(Reply("down", status=500)), tools=[refund]).resume(run.id).status == "failed"
    assert journal.run(run.id).calls[0].result == "first"


def test_time_limit_excludes_approval_wait(journal, post, clock):
    model = ScriptedModel(call("post", text="x"), "done")
    agent = Agent(model, tools=[tool(approval=True)(post)], limits=Limits(seconds=60))
    run = agent.run("go")
    clock.advance(3_600)
    journal.approve(run.pending[0].id)
    assert agent.resume(run.id).output == "done"


def test_question_waits_for_its_answer(journal):
    agent = Agent(ScriptedModel(call("ask_user", question="Which region?"), "done"), tools=[ask_user])
    run = agent.run("go")
    [pending] = run.pending
    assert (run.status, pending.kind, pending.args) == ("waiting", "question", {"question": "Which region?"})
    with pytest.raises(UsageError, match="use `answer`"):
        journal.approve(pending.id)
    with pytest.raises(NotFound):
        journal.answer(f"{run.id}:00000000", "eu")
    journal.answer(pending.id, "eu")
    assert agent.resume(run.id).calls[0].result == "eu"


@pytest.mark.parametrize("number", ["1e999", "NaN"])
def test_non_finite_arguments_are_refused_before_approval(number):
    @tool(approval=True)
    def pay(amount: float): ...

    run = Agent(ScriptedModel(call("pay", f'{{"amount": {number}}}'), "done"), tools=[pay]).run("go")
    assert (run.status, run.calls[0].is_error) == ("done", True)


def test_renamed_tool_still_needs_approval(post):
    renamed = tool(name="announce")(tool(approval=True)(post))
    assert Agent(ScriptedModel(call("announce", text="x")), tools=[renamed]).run("go").status == "waiting"
