"""Streaming the events of a run."""

import asyncio
import itertools

import pytest

from loopbook import Agent, Limits, RunBusy, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def echo(text: str):
    return text


def test_streams_yield_reasoning_and_text_and_end_with_the_run():
    script = call("echo", text="a"), Reply("A fairly long answer, in pieces.", reasoning="Hm.")

    async def collect_events(stream):
        return [event async for event in stream]

    from_sync = list(Agent(ScriptedModel(*script), tools=[echo]).stream("go"))
    from_async = asyncio.run(collect_events(Agent(ScriptedModel(*script), tools=[echo]).astream("go")))
    assert [event.kind for event in from_sync] == [event.kind for event in from_async]
    assert [event.text for event in from_sync if event.kind in ("reasoning_delta", "text_delta")] == [
        "Hm.",
        "A fairly long an",
        "swer, in pieces.",
    ]
    assert from_sync[-1].run.output == from_async[-1].run.output == script[1].text


def test_leaving_a_stream_leaves_the_run_resumable(journal):
    attempts = []

    @tool(effect="read")
    async def slow():
        attempts.append(1)
        await asyncio.sleep(60 if len(attempts) == 1 else 0)

    agent = Agent(ScriptedModel(call("slow"), "done"), tools=[slow])
    for event in agent.stream("go", id="r"):
        if event.kind == "call_started":
            break
    assert journal.run("r").status == "interrupted"
    assert list(agent.stream_resume("r"))[-1].run.output == "done"


def test_async_stream_can_be_resumed_right_after_a_break():
    attempts = itertools.count()

    @tool(effect="read")
    async def slow():
        await asyncio.sleep(0 if next(attempts) else 60)

    async def main():
        agent = Agent(ScriptedModel(call("slow"), "done"), tools=[slow])
        async for event in agent.astream("go", id="r"):
            if event.kind == "call_started":
                with pytest.raises(RunBusy):
                    await agent.aresume("r")
                break
        return await agent.aresume("r")

    assert asyncio.run(main()).output == "done"


def test_async_streams_resume_and_send():
    agent = Agent(ScriptedModel(call("echo", text="x"), "one", "two"), tools=[echo], limits=Limits(steps=1))
    run = agent.run("go")

    async def collect_text(stream):
        return "".join([event.text async for event in stream if event.kind == "text_delta"])

    assert asyncio.run(collect_text(agent.astream_resume(run.id, limits=Limits()))) == "one"
    assert asyncio.run(collect_text(agent.astream_send(run.id, "more"))) == "two"


def test_wrapped_async_stream_can_be_resumed_right_after_a_break():
    attempts = itertools.count()

    @tool(effect="read")
    async def slow():
        await asyncio.sleep(0 if next(attempts) else 60)

    agent = Agent(ScriptedModel(call("slow"), "done"), tools=[slow])

    async def iterate_kinds():
        async for event in agent.astream("go", id="r"):
            yield event.kind

    async def main():
        async for kind in iterate_kinds():
            if kind == "call_started":
                break
        return await agent.aresume("r")

    assert asyncio.run(main()).output == "done"
