"""A reply shares a commit with the start of its call, and a read's result with the next request."""

import asyncio

import pytest
from support.waiting import await_until

from loopbook import Agent, ToolContext, tool
from loopbook.journal.commits import GroupCommitter
from loopbook.journal.event_batch import EventBatch
from loopbook.testing import ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def lookup(key: str) -> str:
    return key * 100


@pytest.fixture
def commits(monkeypatch):
    """The kinds of the events of each append."""
    batches = []
    write = GroupCommitter.write

    async def record_write(self, run_id, work, **options):
        if isinstance(work, EventBatch):
            batches.append([row.event.kind for row in (*work.rows, work.conditional_row) if row])
        return await write(self, run_id, work, **options)

    monkeypatch.setattr(GroupCommitter, "write", record_write)
    return batches


def list_kinds(run):
    return [event.kind for event in run.events]


def test_a_step_with_one_read_takes_two_commits(commits, monkeypatch):
    monkeypatch.setattr("loopbook.journal.writer.MAX_STAGED_SECONDS", 60)
    Agent(ScriptedModel(call("lookup", key="a"), "Done."), tools=[lookup]).run("Go.")
    assert commits == [
        ["configured", "requested"],
        ["replied", "call_started"],
        ["call_finished", "requested"],
        ["replied"],
    ]


def test_the_result_of_a_write_is_committed_at_once(commits):
    def post():
        return "posted"

    Agent(ScriptedModel(call("post"), "Done."), tools=[post]).run("Go.")
    assert ["call_finished"] in commits


def test_steering_during_a_read_reaches_the_next_request(journal):
    @tool(effect="read")
    def steer(context: ToolContext):
        journal.steer(context.run_id, "Be brief.")
        return "x" * 100

    agent = Agent(ScriptedModel(call("lookup", key="a"), call("steer"), "Done."), tools=[lookup, steer])
    run = agent.run("Go.")
    assert list_kinds(run)[-5:] == ["call_finished", "steered", "requested", "replied", "ended"]
    assert list_kinds(journal.run(run.id)) == list_kinds(run)
    assert b"Be brief." in run.request(3)
    assert replay(agent, run).ok


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_cancel_during_a_reply_keeps_its_call_from_starting(journal, effect):
    def cancel_and_call(messages):
        journal.cancel("r")
        return call("act")

    acted = []
    act = tool(effect=effect, name="act")(lambda: acted.append(True))
    run = Agent(ScriptedModel(cancel_and_call), tools=[act]).run("Go.", id="r")
    assert (run.status, acted) == ("cancelled", [])
    assert "call_started" not in list_kinds(journal.run("r"))


def test_a_reply_is_committed_while_its_call_waits_to_start(journal):
    async def wait_for_stored_reply(context):
        if context.step and context.messages[-1].calls:
            await await_until(lambda: "replied" in list_kinds(journal.run("r")), timeout=10)
        return True

    gated = tool(effect="read", name="gated", enabled=wait_for_stored_reply)(lambda: "ok")
    run = Agent(ScriptedModel(call("gated"), "Done."), tools=[gated]).run("Go.", id="r")
    assert run.calls[0].result == "ok"


@pytest.mark.parametrize("should_steer", [False, True])
def test_a_task_cancelled_during_a_shared_commit_leaves_a_run_that_resumes(journal, monkeypatch, should_steer):
    write = GroupCommitter.write

    async def cancel_during_write(self, run_id, work, **options):
        result = await write(self, run_id, work, **options)
        if isinstance(work, EventBatch) and work.conditional_row and work.conditional_row.event.kind == "requested":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        return result

    @tool(effect="read")
    def read():
        if should_steer:
            journal.steer("r", "Be brief.")
        return "ok"

    agent = Agent(ScriptedModel(call("read"), "Done."), tools=[read])
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(GroupCommitter, "write", cancel_during_write)
        asyncio.run(agent.arun("Go.", id="r"))
    expected_kinds = ["call_finished", "ended", "steered"] if should_steer else ["requested", "request_failed", "ended"]
    assert list_kinds(journal.run("r"))[-len(expected_kinds) :] == expected_kinds
    assert agent.resume("r").output == "Done."
