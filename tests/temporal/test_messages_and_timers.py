"""The Temporal worker delivers submitted messages and fires timers, as the embedded worker does."""

import asyncio

import pytest
from support.gated_model import STREAMED_TEXT, GatedModel
from support.waiting import await_until

from loopbook import Agent, Deferred, InputRejected, UsageError, temporal
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


def sleep() -> str:
    raise Deferred(timeout=0.1, timeout_result="awake")


def test_interrupt_timer_and_queued_message(cluster):
    model = GatedModel(call("sleep"), "Second.", "Third.")
    agent = Agent(model, tools=[sleep])

    def load_texts():
        return [message.text for message in agent.journal.run("chat").messages if message.text]

    async def converse():
        worker = temporal.Worker(agent)
        task = asyncio.create_task(worker.arun())
        await agent.asubmit_message("chat", "a")
        await await_until(model.paused.is_set)
        await agent.asubmit_message("chat", "b", if_busy="interrupt")
        await agent.asubmit_message("chat", "c")
        await await_until(lambda: "Third." in load_texts())
        worker.stop()
        await task

    asyncio.run(converse())
    assert load_texts() == ["a", STREAMED_TEXT, "b", "awake", "Second.", "c", "Third."]


def test_the_prompt_of_a_schedule_is_checked_before_a_run_is_stored(cluster, caplog):
    def check_input(text, context):
        if text == "forbidden":
            raise InputRejected("Not here.")
        return text.replace("4242", "[card]")

    agent = Agent(ScriptedModel(then="Done."), check_input=check_input)
    with pytest.raises(InputRejected):
        temporal.schedule(agent, "forbidden", cron="@daily")
    assert temporal.schedule(agent, "4242", cron="0 8 29 2 *").prompt == "[card]"
    temporal.schedule(agent.name, "4242", cron="@every 1s", id="replaced")
    temporal.schedule(agent.name, "forbidden", cron="@every 1s", id="rejected")

    async def fire_schedules():
        worker = temporal.Worker(agent)
        task = asyncio.create_task(worker.arun())
        await await_until(lambda: agent.journal.runs() and "Schedule rejected did not submit" in caplog.text)
        worker.stop()
        await task

    asyncio.run(fire_schedules())
    for schedule in temporal.schedules():
        temporal.unschedule(schedule.id)
    assert {run.prompt for run in agent.journal.runs()} == {"[card]"}
    with pytest.raises(UsageError, match="has a check_input"):
        temporal.schedule(agent.name, "4242", cron="@daily")
