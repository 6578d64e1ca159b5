"""`Journal.subscribe` and `Journal.wait` in the process that executes the run."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gated_model import FULL_TEXT, STREAMED_TEXT, GatedModel
from support.waiting import wait_until

from loopbook import Agent, Delta, Limits, NotFound, UsageError, Worker
from loopbook.journal import feed, subscription
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def look(number: int) -> int:
    return number


def select_events(items):
    return [item for item in items if not isinstance(item, Delta)]


def join_text(items):
    return "".join(item.text for item in items if item.kind == "text_delta")


def test_finished_run_is_replayed_from_any_position(journal, monkeypatch):
    monkeypatch.setattr(subscription, "PAGE_SIZE", 2)
    run = Agent(ScriptedModel(call("look", number=1), "Done."), tools=[look]).run("Look.")
    for after in range(-1, len(run.events) + 1):
        assert list(journal.subscribe(run.id, after=after)) == run.events[after + 1 :]


def test_late_subscriber_starts_with_the_text_so_far(journal):
    model = GatedModel()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(Agent(model).run, "Answer.", id="run")
        wait_until(model.paused.is_set)
        items = []
        for item in journal.subscribe("run"):
            items.append(item)
            if item.kind == "text_delta":
                model.release.set()
    assert next(item.text for item in items if item.kind == "text_delta") == STREAMED_TEXT
    assert join_text(items) == FULL_TEXT
    assert select_events(items) == future.result().events


def test_async_subscribers_follow_all_queued_turns_with_one_poller(journal):
    agent = Agent(ScriptedModel("First answer. " * 5, "Second answer."))

    async def collect(iterator):
        return [item async for item in iterator]

    async def converse():
        await agent.asubmit_message("chat", "a")
        await agent.asubmit_message("chat", "b")
        earlier_threads = set(threading.enumerate())
        iterators = [journal.asubscribe("chat") for _ in range(5)]
        for iterator in iterators:
            assert (await anext(iterator)).kind == "started"
        assert [thread.name for thread in set(threading.enumerate()) - earlier_threads].count("loopbook-poller") == 1
        async with Worker(agent):
            return await asyncio.gather(*map(collect, iterators))

    for items in asyncio.run(converse()):
        assert select_events(items) == journal.run("chat").events[1:]
        assert join_text(items) == "First answer. " * 5 + "Second answer."


def test_leaving_does_not_affect_the_run(journal):
    model = GatedModel()
    agent = Agent(model)
    with Worker(agent):
        run = agent.submit("Answer.")
        for item in journal.subscribe(run.id):
            if item.kind == "text_delta":
                break
        assert not journal.store.get_feed(run.key).listeners
        assert journal.wait(run.id, timeout=0.01).status == "running"
        model.release.set()
        assert journal.wait(run.id).output == FULL_TEXT


def test_stalled_subscriber_loses_only_old_deltas(journal, monkeypatch):
    monkeypatch.setattr(feed, "MAX_BUFFERED_SEGMENTS", 2)
    replies = [Reply(str(number), [call("look", number=number)]) for number in range(5)]
    agent = Agent(ScriptedModel(*replies, "5"), tools=[look], limits=Limits(steps=10))
    iterator = journal.subscribe(agent.submit("Look.", id="run").id)
    first_event = next(iterator)
    with Worker(agent):
        run = journal.wait("run")
    items = [first_event, *iterator]
    assert select_events(items) == run.events
    assert join_text(items) == "45"


def test_invalid_arguments_are_refused(journal):
    with pytest.raises(NotFound):
        journal.wait("missing")
    with pytest.raises(UsageError, match="after"):
        next(journal.subscribe("run", after="3"))
    with pytest.raises(UsageError, match="timeout"):
        journal.wait("run", timeout=-1)
