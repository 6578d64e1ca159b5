"""The view `calls` and `Journal.stats` have each call that has a result, whichever event gave it."""

import asyncio
from datetime import datetime

import pytest
from journal.helpers import assert_calls_agree, run_python

from loopbook import Agent, Deferred, InDoubt, ToolContext, ask_user, tool, workflow
from loopbook.journal import event_chunks
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

DIE_DURING_WRITE = """
import os
from loopbook import Agent
from loopbook.testing import ScriptedModel, call

def charge():
    os._exit(0)

Agent(ScriptedModel(call("charge")), tools=[charge]).run("go", id="r")
"""


@tool(effect="read")
def look_up() -> str:
    return "found"


@tool(approval=True, approval_timeout=60)
def refund() -> str:
    return "refunded"


def render(timeout_result: str | None = None) -> str:
    raise Deferred(60) if timeout_result is None else Deferred(60, timeout_result=timeout_result)


def charge() -> str:
    raise InDoubt("no response")


def build_agent(*replies):
    return Agent(ScriptedModel(*replies, then="Done."), tools=[look_up, refund, render, charge, ask_user])


@pytest.mark.parametrize(
    ("pending_call", "decide", "expected_kind"),
    [
        (call("render"), lambda journal, item: journal.complete(item.key, "a\0.png"), "completed"),
        (call("render"), lambda journal, item: journal.complete(item.key, error="no memory"), "completed"),
        (call("render"), lambda journal, item: journal.cancel("r"), "cancelled"),
        (call("refund"), lambda journal, item: journal.cancel("r"), "cancelled"),
        (call("refund"), lambda journal, item: journal.deny(item.id, "too late"), "decided"),
        (call("charge"), lambda journal, item: journal.resolve(item.id, "charged"), "decided"),
        (call("charge"), lambda journal, item: journal.resolve(item.id, error="declined"), "decided"),
        (call("ask_user", question="Why?"), lambda journal, item: journal.answer(item.id, "Because."), "decided"),
        (call("ask_user", question="Why?"), lambda journal, item: journal.deny(item.id), "decided"),
    ],
)
def test_a_posted_result_is_counted_before_and_after_the_resume(journal, pending_call, decide, expected_kind):
    agent = build_agent(call("look_up"), pending_call)
    [item] = agent.run("go", id="r").pending
    assert assert_calls_agree(journal) == ["call_finished"]
    decide(journal, item)
    assert assert_calls_agree(journal) == ["call_finished", expected_kind]
    assert agent.resume("r").status == "done"
    assert assert_calls_agree(journal) == ["call_finished", expected_kind]
    journal.fork("r", 2, id="s")
    assert assert_calls_agree(journal) == ["call_finished", expected_kind] * 2


def test_a_call_that_only_the_source_of_a_fork_started_has_no_duration(journal):
    agent = build_agent(call("render"))
    agent.run("go", id="r")
    journal.fork("r", 1, id="s")
    journal.cancel("s")
    assert assert_calls_agree(journal) == ["cancelled"]
    [group] = journal.stats("tool")
    assert group.calls.p50 is None


def test_an_approved_call_is_counted_only_when_it_has_run(journal):
    agent = build_agent(call("refund"))
    journal.approve(agent.run("go", id="r").pending[0].id)
    assert assert_calls_agree(journal) == []
    agent.resume("r")
    assert assert_calls_agree(journal) == ["call_finished"]


def test_expired_calls_are_counted(journal, clock):
    agent = build_agent(call("refund"), call("render"), call("render", timeout_result="late"))
    agent.run("go", id="r")
    while journal.run("r").status == "waiting":
        clock.advance(61)
        agent.resume("r")
    assert assert_calls_agree(journal) == ["decided"] * 3


def test_the_resolved_write_of_a_dead_process_is_counted(journal):
    run_python("-c", DIE_DURING_WRITE)
    journal.resolve(journal.pending()[0].id, "charged")
    assert assert_calls_agree(journal) == ["decided"]
    build_agent().resume("r")
    assert assert_calls_agree(journal) == ["decided"]


def test_calls_of_a_reply_that_was_cut_off_are_counted(journal):
    build_agent(Reply(calls=[call("look_up"), call("refund")], finish="length")).run("go")
    assert assert_calls_agree(journal) == ["replied"] * 2


def test_calls_that_a_wrap_up_abandons_are_counted(journal):
    agent = build_agent(call("refund"))
    agent.run("go", id="r")
    assert agent.resume("r", wrap_up=True).status == "done"
    assert assert_calls_agree(journal) == ["nudged"]


def test_calls_that_a_new_message_interrupts_are_counted(journal):
    agent = build_agent(call("refund"))
    agent.run("go", id="r")
    agent.submit_message("r", "Stop.", idempotency_key="m1", if_busy="interrupt")
    assert assert_calls_agree(journal) == ["cancelled"]


def test_a_read_that_is_cancelled_in_flight_is_counted(journal):
    @tool(effect="read")
    async def hang(context: ToolContext):
        await journal.acancel(context.run_id)
        await asyncio.Event().wait()

    assert Agent(ScriptedModel(call("hang")), tools=[hang]).run("go").status == "cancelled"
    assert assert_calls_agree(journal) == ["cancelled"]


def test_a_completion_that_precedes_the_deferral_is_counted_once(journal):
    def start_job(context: ToolContext):
        journal.complete(context.key, "early")
        raise Deferred()

    Agent(ScriptedModel(call("start_job"), "Done."), tools=[start_job]).run("go")
    assert assert_calls_agree(journal) == ["completed"]


def test_the_view_has_the_whole_text_of_a_large_completion(journal, monkeypatch):
    monkeypatch.setattr(event_chunks, "CHUNK_LENGTH", 30)
    agent = build_agent(call("render"))
    journal.complete(agent.run("go", id="r").pending[0].key, 'é"\n' * 50)
    assert assert_calls_agree(journal) == ["completed"]
    agent.resume("r")
    assert assert_calls_agree(journal) == ["completed"]


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize("outcome", ["return", "complete", "resolve", "deny"])
def test_the_view_has_the_prefix_that_the_model_received(journal, monkeypatch, outcome, repeat_count):
    monkeypatch.setattr(event_chunks, "CHUNK_LENGTH", 30)
    text = 'é"\n' * repeat_count

    @tool(approval=True)
    def pay(cents: int) -> str:
        if outcome == "return":
            return text
        raise Deferred() if outcome == "complete" else InDoubt("no response")

    agent = Agent(ScriptedModel(call("pay", cents=900), then="Done."), tools=[pay])
    [item] = agent.run("go", id="r").pending
    if outcome == "deny":
        journal.deny(item.id, text)
    else:
        journal.approve(item.id, args={"cents": 5})
        for item in agent.resume("r").pending:
            journal.complete(item.key, text) if outcome == "complete" else journal.resolve(item.id, text)
    assert_calls_agree(journal)
    [tool_call] = agent.resume("r").calls
    assert tool_call.result.startswith("Denied" if outcome == "deny" else "[The approver changed")
    journal.fork("r", 1, id="s")
    assert len(assert_calls_agree(journal)) == 2


def test_stats_since_a_time_have_a_completion_that_the_run_has_not_read(journal, clock):
    [item] = build_agent(call("render")).run("go").pending
    clock.advance(30)
    since = datetime.fromtimestamp(clock.time())
    journal.complete(item.key, "a.png")
    [group] = journal.stats("tool", since=since)
    assert (group.calls.count, group.calls.p50 >= 30) == (1, True)


def test_steps_of_a_workflow_are_counted(journal, clock):
    @workflow
    async def pipeline(flow) -> None:
        steps = [flow.step(function.__name__, function) for function in (look_up, render, refund)]
        waits = [flow.sleep("pause", 30), flow.wait_for_event("go"), flow.wait_for_event("never")]
        await asyncio.gather(*steps, *waits, return_exceptions=True)

    items = {item.tool: item for item in pipeline.run(id="r").pending}
    journal.complete(items["render"].key, "a.png")
    journal.deny(items["refund"].id)
    journal.emit("r", "go")
    clock.advance(31)
    pipeline.resume("r")
    journal.cancel("r")
    expected_kinds = ["call_finished", "completed", "decided", "decided", "call_finished", "cancelled"]
    assert assert_calls_agree(journal) == expected_kinds


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_calls_of_a_script_are_counted(journal):
    from loopbook.toolkits.code_mode import code_mode

    script = "await look_up()\nawait render()\nawait refund()"
    agent = Agent(ScriptedModel(call("run_code", code=script), "Done."), tools=[code_mode([look_up, render, refund])])
    journal.complete(agent.run("go", id="r").pending[0].key, "a.png")
    journal.deny(agent.resume("r").pending[0].id)
    assert agent.resume("r").status == "done"
    assert assert_calls_agree(journal) == ["call_finished", "call_finished", "completed", "decided"]
