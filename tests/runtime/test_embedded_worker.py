"""The embedded worker within one process: dispatch, timers, retries and draining."""

import asyncio
import threading

import pytest
from support.gated_model import GatedModel
from support.waiting import await_until, wait_until

from loopbook import Agent, Deferred, UsageError, Worker, tool
from loopbook.runtime import worker as dispatching
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(approval=True)
def refund() -> str:
    return "refunded"


def sleep() -> str:
    raise Deferred(timeout=0.1, timeout_result="awake")


def wait_until_done(journal, run_id):
    wait_until(lambda: journal.run(run_id).status == "done")
    return journal.run(run_id)


def test_only_submitted_runs_are_continued(journal):
    agent = Agent(ScriptedModel(call("refund"), call("refund"), "Done."), tools=[refund])
    journal.approve(agent.run("Refund.", id="direct").pending[0].id)
    with Worker(agent):
        agent.submit("Refund.", id="submitted", metadata={"tenant": "acme"})
        journal.approve(journal.wait("submitted").pending[0].id)
        assert journal.wait("submitted").output == "Done."
    assert journal.run("submitted").metadata == {"tenant": "acme"}
    assert journal.run("direct").status == "waiting"


def test_resubmitting_a_done_run_returns_its_typed_output(journal):
    agent = Agent(ScriptedModel(call("final_answer", answer=7)), output=int, journal=":memory:")
    with Worker(agent):
        agent.journal.wait(agent.submit("Count.", id="count").id)
    assert agent.submit("Count.", id="count").output == 7


@pytest.mark.parametrize("is_in_subagent", [False, True])
def test_consecutive_timers_fire(journal, is_in_subagent):
    agent = Agent(ScriptedModel(call("sleep"), call("sleep"), "Done."), tools=[sleep], name="sleeper")
    if is_in_subagent:
        agent = Agent(ScriptedModel(call("sleeper", task="Sleep."), "Done."), tools=[agent.as_tool()])
    with Worker(agent):
        run = wait_until_done(journal, agent.submit("Sleep.").id)
    sleeper_run = run.children[0] if is_in_subagent else run
    assert [item.result for item in sleeper_run.calls] == ["awake", "awake"]


def test_approval_expires_with_no_worker_in_between(journal, clock):
    @tool(approval=True, approval_timeout=86_400)
    def refund() -> str:
        return "refunded"

    agent = Agent(ScriptedModel(call("refund"), "Done."), tools=[refund])
    with Worker(agent):
        assert journal.wait(agent.submit("Refund.", id="run").id).status == "waiting"
    asyncio.run(clock.sleep(86_401))
    with Worker(agent):
        assert "expired" in wait_until_done(journal, "run").calls[0].result


def test_timer_of_a_submitted_run_is_set_by_a_direct_resume(journal):
    agent = Agent(ScriptedModel(call("refund"), "Done.", call("sleep"), "Awake."), tools=[refund, sleep])
    with Worker(agent):
        journal.approve(journal.wait(agent.submit("Refund.", id="run").id).pending[0].id)
        journal.wait("run")
    assert agent.send("run", "Sleep.").status == "waiting"
    with Worker(agent):
        assert wait_until_done(journal, "run").output == "Awake."


def test_on_pending_is_retried_after_an_exception(journal, monkeypatch):
    monkeypatch.setattr(dispatching, "MAX_RETRY_DELAY_SECONDS", 0)
    notifications = []

    def notify(pending):
        notifications.append(pending.id)
        if len(notifications) == 1:
            raise ConnectionError

    agent = Agent(ScriptedModel(call("refund")), tools=[refund], on_pending=notify)
    with Worker(agent):
        [pending] = journal.wait(agent.submit("Refund.").id).pending
    assert notifications == [pending.id] * 2


def test_concurrency_is_limited(journal):
    active_counts = []
    active = set()

    async def work() -> str:
        task = asyncio.current_task()
        active.add(task)
        active_counts.append(len(active))
        await await_until(lambda: max(active_counts) >= 2)
        active.remove(task)
        return "worked"

    agent = Agent(
        ScriptedModel(then=lambda request: "Done." if request["messages"][-1]["role"] == "tool" else call("work")),
        tools=[work],
    )
    run_ids = [agent.submit("Work.").id for _ in range(5)]
    with Worker(agent, concurrency=2):
        assert [journal.wait(run_id).status for run_id in run_ids] == ["done"] * 5
    assert max(active_counts) == 2


def test_drain_finishes_the_step_and_requeues_the_run(journal):
    started = threading.Event()
    release = threading.Event()

    @tool(effect="write")
    def write() -> str:
        started.set()
        release.wait(30)
        return "written"

    agent = Agent(ScriptedModel(call("write"), "Done."), tools=[write])
    worker = Worker(agent)
    with worker:
        agent.submit("Write.", id="run")
        wait_until(started.is_set)
        worker.stop()
        release.set()
    run = journal.run("run")
    assert (run.status, run.calls[0].result) == ("queued", "written")
    with worker:
        assert journal.wait("run").output == "Done."


def test_step_that_outlasts_the_drain_is_repeated_by_the_next_worker(journal):
    model = GatedModel("Done.")
    agent = Agent(model)

    async def deploy():
        async with Worker(agent, drain=0):
            await agent.asubmit("Answer.", id="run")
            await await_until(model.paused.is_set)
        async with Worker(agent):
            return await journal.await_run("run")

    assert asyncio.run(deploy()).output == "Done."


def test_invalid_use_is_refused(journal):
    with pytest.raises(UsageError, match="an Agent"):
        Worker("support")
    with Worker(Agent(ScriptedModel())) as worker, pytest.raises(UsageError, match="already running"):
        asyncio.run(worker.arun())
