"""Writes that are not run: the repeat of a write that may have had an effect, and writes after a denial."""

import asyncio

import pytest

from loopbook import Agent, Journal, ToolContext, ToolError, Worker, tool
from loopbook.testing import ScriptedModel, call, replay

PAY = call("pay", cents=5)


@pytest.fixture
def effects():
    return []


@pytest.fixture
def pay(effects):
    async def pay(cents: int, currency: str = "EUR"):
        effects.append(cents)
        await asyncio.sleep(0)
        raise KeyError("receipt")

    return pay


def write_note():
    return "written"


@tool(approval=True)
def confirm():
    return "confirmed"


@pytest.mark.parametrize("parallel", [False, True])
def test_identical_calls_are_refused(pay, effects, parallel):
    respelled = call("pay", '{ "currency": "EUR", "cents": 5.0 }')
    model = ScriptedModel([PAY, respelled], respelled, call("pay", cents=6), "done")
    agent = Agent(model, tools=[tool(parallel=parallel)(pay)])
    run = agent.run("go")
    assert effects == [5, 6]
    assert ["may have had an effect" in each.result for each in run.calls[1:3]] == [True, True]
    assert replay(agent, run)


def test_a_successful_write_or_a_message_permits_the_call(pay, effects):
    model = ScriptedModel(PAY, call("write_note"), PAY, PAY, "done", PAY, "done")
    agent = Agent(model, tools=[pay, write_note])
    run = agent.run("go")
    assert effects == [5, 5]
    agent.send(run.id, "Try again.")
    assert effects == [5, 5, 5]


def test_a_submitted_message_permits_the_call(pay, effects, journal):
    agent = Agent(ScriptedModel(PAY, "failed", PAY, "failed"), tools=[pay])
    with Worker(agent):
        for key in ("first", "second"):
            agent.submit_message("chat", "Pay.", idempotency_key=key)
            journal.wait("chat", timeout=30)
    assert effects == [5, 5]


def test_a_tool_error_permits_the_call(effects):
    def pay(cents: int):
        effects.append(cents)
        raise ToolError("declined")

    Agent(ScriptedModel(PAY, PAY, "done"), tools=[pay]).run("go")
    assert effects == [5, 5]


def test_no_approval_is_requested_for_a_refused_call(pay, effects, journal):
    agent = Agent(ScriptedModel(PAY, PAY, "done"), tools=[tool(approval=True)(pay)])
    journal.approve(agent.run("go", id="r").pending[0].id)
    assert (agent.resume("r").status, effects) == ("done", [5])


def test_a_new_sub_agent_is_refused_after_a_resume(pay, effects, journal):
    delegate = call("payer", task="pay")

    def build_agent(*replies):
        payer = Agent(ScriptedModel(*[PAY, "failed"] * 2), tools=[pay], name="payer")
        return Agent(ScriptedModel(*replies), tools=[payer.as_tool(), confirm, pay], journal=Journal())

    journal.deny(build_agent(delegate, delegate, call("confirm")).run("go", id="r").pending[0].id)
    run = build_agent(delegate, PAY, "done").resume("r")
    assert (run.status, len(run.children), effects) == ("done", 3, [5])
    assert replay(build_agent(), run)


@pytest.mark.parametrize("parallel", [False, True])
def test_unapproved_writes_after_a_denial_are_not_run(effects, journal, parallel):
    @tool(approval=True, parallel=parallel)
    def backup(name: str):
        effects.append(name)

    @tool(parallel=parallel)
    def delete():
        effects.append("delete")

    @tool(effect="read")
    def read():
        effects.append("read")

    cleaner = Agent(ScriptedModel(call("delete"), "deleted"), tools=[delete], name="cleaner")
    reply = [
        call("backup", name="a"),
        call("delete"),
        call("cleaner", task="go"),
        call("backup", name="b"),
        call("read"),
    ]
    agent = Agent(ScriptedModel(reply, call("delete"), "done"), tools=[backup, delete, read, cleaner.as_tool()])
    first, second = agent.run("go", id="r").pending
    journal.deny(first.id)
    journal.approve(second.id)
    run = agent.resume("r")
    assert effects == ["b", "read", "delete"]
    assert ["backup, earlier in this reply, was not approved" in each.result for each in run.calls[1:3]] == [True, True]
    assert replay(agent, run)


def test_each_call_gets_a_copy_of_empty_deps():
    def count_calls(context: ToolContext):
        context.deps["count"] = context.deps.get("count", 0) + 1
        return context.deps["count"]

    model = ScriptedModel(call("count_calls"), call("count_calls"), "done")
    assert [each.result for each in Agent(model, tools=[count_calls]).run("go", deps={}).calls] == ["1", "1"]


def test_a_tool_error_on_a_retry_does_not_allow_a_call_with_a_new_key():
    keys = []

    @tool(effect="idempotent")
    def pay(cents: int, context: ToolContext):
        keys.append(context.key)
        raise TimeoutError if len(keys) == 1 else ToolError("A request with this key is in progress.")

    run = Agent(ScriptedModel(PAY, PAY, "done"), tools=[pay]).run("go")
    assert keys == [keys[0], keys[0]]
    assert "may have had an effect" in run.calls[1].result


@pytest.mark.parametrize("depth", [1, 2])
def test_a_denial_in_a_subagent_stops_later_writes_of_the_calling_reply(effects, journal, depth):
    @tool(approval=True)
    def backup():
        effects.append("backup")

    def delete():
        effects.append("delete")

    delegate = call("operator", task="Make a backup.")
    child = Agent(ScriptedModel(call("backup"), "denied"), tools=[backup], name="operator")
    if depth == 2:
        child = Agent(ScriptedModel(delegate, "denied"), tools=[child.as_tool()], name="operator")
    agent = Agent(ScriptedModel([delegate, call("delete")], "done"), tools=[child.as_tool(), delete])
    [pending] = agent.run("go", id="r").pending
    journal.deny(pending.id, "Not now.")
    assert "backup, earlier in this reply, was not approved" in agent.resume("r").calls[1].result
    assert effects == []
    assert replay(agent, "r")
