"""Submitted runs and messages, workers, subscriptions and deferred calls."""

import asyncio

from cases import assert_done, build_agent, build_warm_agent, register_case
from interfaces import capture_cli, start_cli, start_web_page, write_agent_file
from server import format_directive

from loopbook import Deferred, Worker, tool

PROMPT = format_directive(remaining=0)


@register_case("submissions", sizes=[40, 400])
def measure_submissions(count):
    agent = build_warm_agent()
    journal = agent.journal

    async def submit_and_wait():
        async with Worker(agent):
            for run in [await agent.asubmit(PROMPT) for _ in range(count)]:
                assert_done(await journal.await_run(run.id))

    yield
    with Worker(agent):
        for run in [agent.submit(PROMPT) for _ in range(count)]:
            assert_done(journal.wait(run.id))
    yield "runs through `submit`, `Worker` and `wait`"
    asyncio.run(submit_and_wait())
    yield "runs through `asubmit`, `Worker` and `await_run`"
    runs = [agent.submit(PROMPT) for _ in range(count)]
    yield
    with start_cli("worker", write_agent_file(build_agent), "--embedded", "--quiet"):
        for run in reversed(runs):
            assert_done(journal.wait(run.id))
    yield "queued runs through `loopbook worker --embedded`"


@register_case("messages", sizes=[70, 700])
def measure_messages(turns):
    agent = build_warm_agent()
    journal = agent.journal

    async def submit_and_subscribe():
        last_seq = -1
        async with Worker(agent):
            for _ in range(turns):
                await agent.asubmit_message("async", PROMPT)
                *_, ended = [item async for item in journal.asubscribe("async", after=last_seq)]
                assert ended.status == "done"
                last_seq = ended.seq

    yield
    with Worker(agent):
        for _ in range(turns):
            assert_done(journal.wait(agent.submit_message("sync", PROMPT).id))
    yield "turns of `submit_message` and `wait`"
    asyncio.run(submit_and_subscribe())
    yield "turns of `asubmit_message` and `asubscribe`"
    for _ in range(turns):
        agent.submit_message("backlog", PROMPT)
    yield "messages queued for one run"
    with Worker(agent):
        assert assert_done(journal.wait("backlog")).steps == turns
    yield "queued messages, delivered"
    assert sum(event.kind == "replied" for event in journal.subscribe("backlog")) == turns
    yield "stored turns through `subscribe`"
    assert "backlog" in capture_cli("message", agent.name, "backlog", PROMPT)
    yield "earlier turns: `loopbook message`"


@tool(effect="read", name="step")
def defer_step(size: int, then: list[int]) -> str:
    """Start a job."""
    raise Deferred


@register_case("deferred", sizes=[40, 400])
def measure_deferred_calls(calls):
    build_warm_agent()
    agent = build_agent(tools=[defer_step])
    journal = agent.journal
    yield
    run = agent.run(format_directive(calls=calls))
    assert len(run.pending) == calls
    yield "calls of one reply, deferred"
    assert len(journal.pending(limit=None)) == calls
    yield "deferred calls in `pending`"
    assert capture_cli("pending", "--limit", 0, "--json").count('"deferred"') == calls
    yield "deferred calls in `loopbook pending`"
    with start_web_page() as client:
        yield
        assert len(client.fetch_json("/api/inbox")["items"]) == 20
        yield "deferred calls: a page of the Inbox"
        assert len(client.fetch_json("/api/run", id=run.id)["pending"]) == calls
        yield "deferred calls in the web page's run data"
    yield
    for pending in run.pending:
        journal.complete(pending.key, format_directive(remaining=0))
    assert_done(agent.resume(run.id))
    yield "calls of one reply through `complete`"
    run = agent.run(format_directive(remaining=calls))
    for remaining in reversed(range(calls)):
        journal.complete(run.pending[0].key, format_directive(remaining=remaining))
        run = agent.resume(run.id)
    assert assert_done(run).steps == calls + 1
    yield "deferred calls in sequence, through `complete` and `resume`"

    async def complete_in_sequence():
        async with Worker(agent):
            run = await journal.await_run((await agent.asubmit(format_directive(remaining=calls))).id)
            for remaining in reversed(range(calls)):
                [pending] = await journal.apending()
                await journal.acomplete(pending.key, format_directive(remaining=remaining))
                run = await journal.await_run(run.id)
            assert assert_done(run).steps == calls + 1

    asyncio.run(complete_in_sequence())
    yield "deferred calls in sequence, through `apending`, `acomplete` and `Worker`"
