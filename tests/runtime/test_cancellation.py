"""Cancelling and steering a run."""

import asyncio

import pytest

from loopbook import (
    Agent,
    Journal,
    NotFound,
    ToolContext,
    UsageError,
    tool,
)
from loopbook.core.messages import find_pairing_error
from loopbook.testing import ScriptedModel, call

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


def build_cancelling_tool(effect):
    @tool(effect=effect)
    async def slow(context: ToolContext):
        Journal().cancel(context.run_id, by="ops")
        await asyncio.sleep(60)

    return slow


def test_cancel_during_a_read_gives_every_call_a_result(post, posts):
    model = ScriptedModel([call("slow"), call("post", text="never")], "hello")
    agent = Agent(model, tools=[build_cancelling_tool("read"), post])
    run = agent.run("go")
    assert (run.status, run.reason) == ("cancelled", "cancelled by ops")
    assert agent.run("go", id=run.id).status == "cancelled"
    run = agent.send(run.id, "hi")
    assert (run.output, posts, find_pairing_error(run.messages)) == ("hello", [], None)
    assert all("Cancelled" in tool_call.result for tool_call in run.calls)


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_cancelled_write_is_in_doubt_and_blocks_a_later_message(journal, effect, short_grace_period):
    model = ScriptedModel(call("slow"), "hello")
    agent = Agent(model, tools=[build_cancelling_tool(effect)])
    run = agent.run("go")
    assert (run.status, run.pending[0].kind) == ("cancelled", "in_doubt")
    assert agent.send(run.id, "hi").status == "waiting"
    journal.resolve(run.pending[0].id, result="sent")
    assert agent.resume(run.id).output == "hello"
    assert [message["content"] for message in model.requests[1]["messages"][2:]] == ["sent", "hi"]


def test_cancel_withdraws_an_approved_call(journal, post, posts):
    model = ScriptedModel([call("post", text="a"), call("post", text="b")], "done")
    agent = Agent(model, tools=[tool(approval=True)(post)])
    run = agent.run("go")
    journal.approve(run.pending[0].id)
    journal.cancel(run.id)
    assert (journal.run(run.id).status, journal.run(run.id).pending) == ("cancelled", [])
    with pytest.raises(NotFound, match="cancelled"):
        journal.approve(run.pending[1].id)
    assert (agent.resume(run.id).output, posts) == ("done", [])


def test_steering_arrives_after_the_results_of_open_calls(journal):
    def first():
        journal.steer("r", "Only Europe.")

    def second(): ...

    model = ScriptedModel([call("first"), call("second")], "done")
    Agent(model, tools=[first, second]).run("go", id="r")
    assert [message["role"] for message in model.requests[1]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
    ]
    assert model.requests[1]["messages"][-1]["content"] == "Only Europe."
    with pytest.raises(UsageError, match="send"):
        journal.steer("r", "Late.")


def test_steering_that_arrives_as_the_run_ends_is_not_lost(journal):
    def check(answer):
        if answer == "early":
            journal.steer("r", "One more thing.")

    assert Agent(ScriptedModel("early", "late"), check_answer=check).run("go", id="r").output == "late"


def test_a_task_that_is_cancelled_during_its_claim_leaves_no_lease(journal):
    agent = Agent(ScriptedModel(then="Done."))

    async def cancel_claims():
        tasks = [asyncio.create_task(agent.arun("Go.")) for _ in range(3)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await agent.arun("Go.")  # its commits follow the claims

    asyncio.run(cancel_claims())
    assert journal.db.read(lambda sql: list(sql("SELECT owner FROM runs"))) == [(None,)] * 4
