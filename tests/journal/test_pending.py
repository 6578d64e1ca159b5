"""Pending items: listing them, editing approvals, expiry, and settling the write of a process that died."""

import asyncio
import inspect
import signal
import subprocess
import sys

import pytest

from loopbook import Agent, AlreadyDecided, InDoubt, Journal, Media, NotFound, UsageError, tool
from loopbook.journal import repository
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract

KILLED_PROGRAM = """
import os, signal
from loopbook import Agent
from loopbook.testing import ScriptedModel, call

def refund(cents: int):
    os.kill(os.getpid(), signal.SIGKILL)

Agent(ScriptedModel(call("refund", cents=5)), tools=[refund]).run("go", id="killed", metadata={"tenant": "acme"})
"""


def build_refund_agent(refunds, name="agent", **options):
    @tool(approval=True, **options)
    def refund(cents: int):
        refunds.append(cents)
        return "refunded"

    def reply(request):
        last_message = request["messages"][-1]
        return last_message["content"] if last_message["role"] == "tool" else call("refund", cents=900)

    return Agent(ScriptedModel(then=reply), tools=[refund], name=name)


def test_pages_continue_after_an_item_that_was_decided(journal):
    agent = build_refund_agent([])
    for number in range(7):
        agent.run("go", id=f"r{number}", metadata={"tenant": "ab"[number % 2]})
    journal.cancel("r2")
    run_ids = []
    page = journal.pending(limit=2)
    while page:
        run_ids += [item.run_id for item in page]
        journal.deny(page[-1].id)
        page = journal.pending(after=page[-1], limit=2)
    assert run_ids == ["r0", "r1", "r3", "r4", "r5", "r6"]
    assert [item.run_id for item in journal.pending(metadata={"tenant": "b"})] == ["r3", "r5"]
    assert journal.pending(kind="question") == journal.pending(agent="other") == []


def test_a_page_loads_only_its_own_runs(journal, monkeypatch):
    agent = build_refund_agent([])
    runs = [agent.run("go") for _ in range(5)]
    loaded_keys = []
    load_events = repository.load_events
    monkeypatch.setattr(repository, "load_events", lambda sql, key: loaded_keys.append(key) or load_events(sql, key))
    assert journal.pending(limit=2) == runs[0].pending + runs[1].pending
    assert loaded_keys == [runs[0].key, runs[1].key]


def test_edited_arguments_are_validated_and_both_versions_are_recorded(journal):
    refunds = []
    agent = build_refund_agent(refunds)
    [item] = agent.run("go", id="r").pending
    for args, message in [({"cents": "many"}, "cents"), ({}, "required"), ({"cents": object()}, "JSON"), ([], "dict")]:
        with pytest.raises(UsageError, match=message):
            journal.approve(item.id, args=args)
    journal.approve(item.id, args={"cents": 40})
    run = agent.resume("r")
    assert refunds == [40] and "changed the arguments" in run.output
    events = {event.kind: event for event in reversed(journal.run("r").events)}
    assert "900" in events["replied"].calls[0].arguments and "40" in events["decided"].arguments


def test_unchanged_arguments_are_not_an_edit(journal):
    agent = build_refund_agent([])
    [item] = agent.run("go", id="r").pending
    journal.approve(item.id, args=item.args)
    assert agent.resume("r").output == "refunded"


def test_a_late_decision_is_refused(journal, clock):
    refunds = []
    agent = build_refund_agent(refunds, approval_timeout=60)
    [item] = agent.run("go", id="r").pending
    assert journal.pending() == [item]
    asyncio.run(clock.sleep(61))
    assert journal.pending() == []
    with pytest.raises(AlreadyDecided, match="has expired"):
        journal.approve(item.id)
    assert "expired" in agent.resume("r").output and not refunds
    with pytest.raises(AlreadyDecided, match="has expired"):
        journal.approve(item.id)


@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_the_write_of_a_dead_process_is_settled_without_a_resume(journal, is_cancelled):
    assert subprocess.run([sys.executable, "-c", KILLED_PROGRAM]).returncode == -signal.SIGKILL
    if is_cancelled:
        journal.cancel("killed")
    assert journal.pending(metadata={"tenant": "other"}) == []
    [item] = journal.pending(metadata={"tenant": "acme"})
    assert (item.kind, item.args) == ("in_doubt", {"cents": 5})
    journal.resolve(item.id, "it went through")
    assert journal.pending() == []
    with pytest.raises(AlreadyDecided):
        journal.resolve(item.id, retry=True)
    refunds = []
    assert (build_refund_agent(refunds).resume("killed").output, refunds) == ("it went through", [])


def test_a_write_that_is_executing_is_not_pending(journal):
    def write():
        return len(journal.pending())

    assert Agent(ScriptedModel(call("write"), "ok"), tools=[write]).run("go").calls[0].result == "0"


def test_resolve_takes_an_error_or_media(journal):
    def write():
        raise InDoubt("no response")

    image = Media(b"\x89PNG\r\n\x1a\n", "image/png")
    agent = Agent(ScriptedModel(then=call("write")), tools=[write])
    [first], [second] = (agent.run("go", id=run_id).pending for run_id in "ab")
    with pytest.raises(UsageError, match="either"):
        journal.resolve(first.id, "ok", error="no")
    journal.resolve(first.id, error="card declined")
    journal.resolve(second.id, image)
    assert (journal.run("a").calls[0].result, journal.run("a").calls[0].is_error) == ("card declined", True)
    assert journal.run("b").calls[0].media == (image,)


def test_a_decided_run_no_longer_says_that_it_needs_approval(journal):
    child = build_refund_agent([], name="child")
    parent = Agent(ScriptedModel(call("child", task="go")), tools=[child.as_tool()])
    for run in (child.run("go"), parent.run("go")):
        assert journal.run(run.id).reason_code == "approval_required"
        journal.approve(run.pending[0].id)
        decided = journal.run(run.id)
        assert decided.reason_code is None and "all is decided" in decided.reason


def test_listed_runs_are_snapshots(journal):
    child = build_refund_agent([], name="child")
    parent = Agent(ScriptedModel(call("child", task="go"), "Done."), tools=[child.as_tool()])
    waiting = parent.run("go")
    expected = ("waiting", waiting.pending, waiting.usage, len(waiting.events))
    [snapshot] = journal.runs()
    journal.approve(waiting.pending[0].id)
    assert parent.resume(waiting.id).status == "done"
    assert (snapshot.status, snapshot.pending, snapshot.usage, len(snapshot.events)) == expected
    with pytest.raises(NotFound, match="missing"):
        journal.runs(before="missing")


def test_async_versions_return_and_raise_as_their_methods_do(journal):
    [item] = build_refund_agent([]).run("go", id="r").pending

    async def decide():
        assert await journal.apending() == [item]
        await journal.aapprove(item.id, args={"cents": 1})
        with pytest.raises(AlreadyDecided):
            await journal.adeny(item.id)
        return await journal.arun("r")

    assert asyncio.run(decide()).pending == []
    assert inspect.signature(Journal.aapprove) == inspect.signature(Journal.approve)


def test_a_changed_output_type_is_reported_with_the_run_id():
    Agent(ScriptedModel("Oslo")).run("go", id="old")
    with pytest.raises(UsageError, match="run old does not fit the output type int"):
        _ = Agent(ScriptedModel(), output=int).resume("old").output
