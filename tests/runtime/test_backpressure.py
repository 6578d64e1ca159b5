import asyncio
from contextlib import aclosing, closing

import pytest

from loopbook import Agent, Delta, Limits
from loopbook.testing import ScriptedModel, call

WRITE_COUNT = 30


def build_agent(writes, is_nested=False):
    async def write(index: int):
        writes.append(index)

    model = ScriptedModel(*[call("write", index=index) for index in range(WRITE_COUNT)], "ok")
    agent = Agent(model, tools=[write], name="writer", limits=Limits(steps=None))
    if is_nested:
        return Agent(ScriptedModel(call("writer", task="t"), "ok"), tools=[agent.as_tool()], limits=Limits(steps=None))
    return agent


def check_interrupted(journal, agent, writes):
    run = journal.run("r")
    assert len(writes) <= 5
    assert run.status == "interrupted"
    assert agent.resume("r").output == "ok"
    assert writes == list(range(WRITE_COUNT))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_stalled_sync_consumer_pauses_only_its_run(journal, is_nested):
    writes = []
    agent = build_agent(writes, is_nested)
    with closing(agent.stream("go", id="r")) as stream:
        next(event for event in stream if event.kind == "call_started")
        assert build_agent([]).run("go").output == "ok"
    check_interrupted(journal, agent, writes)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_stalled_async_consumer_pauses_only_its_run(journal, is_nested):
    writes = []
    agent = build_agent(writes, is_nested)

    async def stall():
        async with aclosing(agent.astream("go", id="r")) as stream:
            await anext(stream)
            assert (await build_agent([]).arun("go")).output == "ok"

    asyncio.run(stall())
    check_interrupted(journal, agent, writes)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_consumer_that_continues_gets_every_event(is_nested):
    stream = build_agent([], is_nested).stream("go")
    first = next(stream)
    build_agent([]).run("go")
    *events, result = stream
    assert [first, *(event for event in events if not isinstance(event, Delta))] == result.run.events
    assert result.run.output == "ok"


def test_a_cancel_ends_a_paused_run(journal):
    writes = []

    async def cancel_while_stalled():
        async with aclosing(build_agent(writes).astream("go", id="r")) as stream, asyncio.timeout(30):
            await anext(stream)
            await build_agent([]).arun("go")
            journal.cancel("r")
            while journal.run("r").status == "running":
                await asyncio.sleep(0.01)

    asyncio.run(cancel_while_stalled())
    assert journal.run("r").status == "cancelled"
    assert len(writes) <= 5
