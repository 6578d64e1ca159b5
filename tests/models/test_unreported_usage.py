"""A request whose usage the server does not report is never counted as free."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest
from support.server import ChatServer
from support.strict import PROTOCOLS, RawResponse, StrictServer

from loopbook import Agent, Limits, Price, Usage, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def read_page(number: int):
    return number


def reply_without_usage(request):
    return Reply(calls=[call("read_page", number=len(request["messages"]))], usage=Usage())


@pytest.mark.parametrize("limits", [Limits(cost=0.05), Limits(tokens=600)])
@pytest.mark.parametrize("delegates", [False, True])
def test_limit_holds_across_resumes_without_reported_usage(limits, delegates):
    model = ScriptedModel(then=reply_without_usage, price=Price(0, 30))
    agent = Agent(model, name="reader", tools=[read_page], limits=Limits() if delegates else limits)
    if delegates:
        parent_model = ScriptedModel(then=call("reader", task="Read."), price=Price(0, 30))
        agent = Agent(parent_model, tools=[agent.as_tool()], limits=limits)
    request_counts = []
    for _ in range(3):
        assert agent.run("Go.", id="job").status == "stopped"
        request_counts.append(len(model.requests))
    assert request_counts[0] > 0
    assert request_counts == request_counts[:1] * 3


class StallingModel(ScriptedModel):
    """Streams 3,600 characters, then stalls in its first response."""

    def __init__(self, delta):
        super().__init__(then="done", price=Price(10, 100))
        self.delta = delta
        self.stalled = asyncio.Event()

    async def post(self, body, key, feed):
        if self.stalled.is_set():
            return await super().post(body, key, feed)
        feed(b"data: %b\n\n" % json.dumps({"choices": [{"delta": self.delta}]}).encode())
        self.stalled.set()
        await asyncio.Event().wait()


TEXT_DELTA = {"content": "x" * 3_600}
CALL_DELTA = {"tool_calls": [{"index": 0, "function": {"name": "read_page", "arguments": "x" * 3_600}}]}


@pytest.mark.parametrize("delta", [TEXT_DELTA, CALL_DELTA], ids=["text", "call"])
@pytest.mark.parametrize("trigger", ["cancel", "time_limit", "task_cancel", "stream_close"])
def test_interrupted_reply_has_estimated_usage(journal, clock, trigger, delta):
    model = StallingModel(delta)
    agent = Agent(model, limits=Limits(seconds=600 if trigger == "time_limit" else None))

    async def interrupt_run():
        if trigger == "stream_close":
            stream = agent.astream("Go.", id="job")
            await anext(stream)
            await model.stalled.wait()
            await stream.aclose()
            return
        task = asyncio.create_task(agent.arun("Go.", id="job"))
        await model.stalled.wait()
        if trigger == "cancel":
            await asyncio.to_thread(journal.cancel, "job")
        elif trigger == "time_limit":
            clock.advance(601)
        elif trigger == "task_cancel":
            task.cancel()
        await asyncio.wait([task])

    asyncio.run(asyncio.wait_for(interrupt_run(), 60))
    run = journal.run("job")
    [group] = journal.stats("model")
    assert run.usage.input_tokens > 0
    assert run.usage.output_tokens == pytest.approx(1_000, rel=0.05)
    assert run.cost == pytest.approx(0.1, rel=0.05)
    assert (group.requests.count, group.usage, group.cost) == (1, run.usage, run.cost)
    assert agent.resume("job", limits=Limits()).output == "done"


def test_truncated_stream_has_estimated_usage():
    truncated = RawResponse(b"data: %b\n\n" % json.dumps({"choices": [{"delta": TEXT_DELTA}]}).encode())
    with StrictServer("openai-chat", [truncated]) as server:
        run = Agent(server.create_model(retries=0)).run("Go.")
    assert run.status == "failed"
    assert run.usage.output_tokens == 1_000


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_estimates_output_of_a_truncated_stream(protocol):
    with StrictServer(protocol, ["word " * 400]) as server:
        response = Agent(server.create_model()).run("Go.").response(1)
    with StrictServer(protocol, [RawResponse(response[: len(response) // 2])]) as server:
        run = Agent(server.create_model(retries=0)).run("Go.")
    assert run.status == "failed"
    assert run.usage.input_tokens > 0
    assert run.usage.output_tokens > 50


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_request_of_a_killed_process_has_unknown_cost(journal):
    received = threading.Event()
    killed = threading.Event()

    def stall_until_killed(request):
        received.set()
        killed.wait(60)
        return "late"

    program = (
        "import sys; from loopbook import *;"
        "model = Model('openai-chat:test', base_url=sys.argv[1], price=Price(10, 100));"
        "Agent(model, limits=Limits(cost=0.08)).run('Go.', id='job')"
    )
    with (
        ChatServer(stall_until_killed) as server,
        subprocess.Popen([sys.executable, "-c", program, server.url]) as child,
    ):
        try:
            assert received.wait(60)
            assert journal.stats("model") == [], "a request in flight is not counted yet"
        finally:
            child.kill()
            child.wait()
            killed.set()
    [group] = journal.stats("model")
    assert (group.requests.count, group.unpriced, group.cost) == (1, 1, None)
    run = Agent(ScriptedModel(price=Price(10, 100)), limits=Limits(cost=0.08)).resume("job")
    assert "cost limit" in run.reason
    assert run.cost is None
    assert run.usage == group.usage != Usage()
