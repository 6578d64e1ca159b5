"""A run that continues from the caches of its process behaves like one that is loaded from the journal."""

import pytest
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent, Context, Limits, Price, ToolContext, Usage, tool
from loopbook.journal import repository
from loopbook.journal.state_cache import state_cache
from loopbook.testing import Reply, ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


@pytest.fixture(autouse=True)
def cache_short_runs(monkeypatch):
    monkeypatch.setattr("loopbook.journal.state_cache.MIN_EVENT_COUNT", 1)


@pytest.fixture
def loaded_event_counts(monkeypatch):
    counts = []
    load_events = repository.load_events

    def count_events(*arguments):
        counts.append(len(events := load_events(*arguments)))
        return events

    monkeypatch.setattr(repository, "load_events", count_events)
    return counts


@pytest.fixture
def run_elsewhere(monkeypatch):
    """Call a function with an empty cache, and then restore the cache, as if another process had made the call."""

    def run(function):
        own_fields = dict(vars(state_cache))
        state_cache.clear()
        try:
            return function()
        finally:
            vars(state_cache).update(own_fields)

    return run


@tool(effect="read")
def echo(text: str) -> str:
    return text * 300


@tool(approval=True)
def confirm() -> str:
    return "confirmed"


def call_then_answer(tool_call):
    return lambda request: "Done." if request["messages"][-1]["role"] == "tool" else tool_call


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_turns_that_alternate_between_processes_replay_exactly(protocol, run_elsewhere):
    replies = [reply for turn in range(8) for reply in (call("echo", text=f"é{turn}"), f"Answer {turn}.")]
    with StrictServer(protocol, replies) as server:
        agent = Agent(server.create_model(), tools=[echo], context=Context(result_chars=500))
        agent.run("Turn 0.", id="chat")
        for turn in range(1, 8):
            send = lambda turn=turn: agent.send("chat", f"Turn {turn}.")  # noqa: E731
            run = run_elsewhere(send) if turn in (3, 5) else send()
        assert run.output == "Answer 7."
        assert b"Answer 5." in run.request(16)
        assert run_elsewhere(lambda: replay(agent, "chat")).ok


def test_a_send_loads_only_new_events_and_changes_no_earlier_snapshot(journal, loaded_event_counts):
    agent = Agent(ScriptedModel(then=call_then_answer(call("echo", text="x"))), tools=[echo])
    agent.run("1", id="chat")
    earlier = agent.send("chat", "2")
    stored_snapshot = journal.run("chat")
    loaded_event_counts.clear()
    agent.send("chat", "3")
    agent.send("chat", "4")
    assert loaded_event_counts == [1, 1]
    assert [len(run.messages) for run in (earlier, stored_snapshot, journal.run("chat"))] == [8, 8, 16]


def test_the_cache_is_bounded_and_drops_a_deleted_run(journal, monkeypatch):
    monkeypatch.setattr("loopbook.journal.state_cache.MAX_CACHE_BYTES", 100_000)
    state_cache.clear()
    agent = Agent(ScriptedModel(then="x" * 10_000))
    for run_id in "abc":
        agent.send(agent.run("1", id=run_id).id, "2")
    assert [key[1] for key in state_cache._entries._entries] == ["b", "c"]
    journal.delete("c")
    assert [key[1] for key in state_cache._entries._entries] == ["b"]


@pytest.mark.parametrize("is_alternating", [False, True])
def test_limits_count_the_sub_agents_of_earlier_turns(run_elsewhere, is_alternating):
    child = Agent(ScriptedModel(then=Reply("Found.", usage=Usage(1_000_000, 1)), price=Price(1, 0)), name="child")
    model = ScriptedModel(then=call_then_answer(call("child", task="Find it.")), price=Price(0, 0))
    agent = Agent(model, tools=[child.as_tool()], limits=Limits(steps=3, cost=4.5, turn_cost=1.5))
    agent.run("0", id="chat")
    statuses = []
    for turn in range(1, 5):
        send = lambda: agent.send("chat", "Again.")  # noqa: E731
        run = run_elsewhere(send) if is_alternating and turn == 2 else send()
        statuses.append(run.reason_code)
    assert statuses == ["answered", "answered", "answered", "cost_limit"]


def test_a_resume_executes_only_the_sub_agents_that_can_proceed(journal, clock):
    timed = tool(approval=True, approval_timeout=60, name="timed")(lambda: "ok")
    leaf = Agent(ScriptedModel(then=call_then_answer(call("confirm"))), tools=[confirm], name="leaf")
    timed_leaf = Agent(ScriptedModel(then=call_then_answer(call("timed"))), tools=[timed], name="timed_leaf")
    middle = Agent(
        ScriptedModel(then=call_then_answer(call("leaf", task="Go."))), tools=[leaf.as_tool()], name="middle"
    )
    calls = [call(name, task="Go.") for name in ("leaf", "middle", "timed_leaf")]
    agent = Agent(ScriptedModel(calls, "Done."), tools=[leaf.as_tool(), middle.as_tool(), timed_leaf.as_tool()])
    first, nested, _ = agent.run("Go.", id="r").pending

    def count_resumes(run):
        return [sum(event.kind == "resumed" for event in child.events) for child in run.children]

    journal.approve(nested.id)
    assert count_resumes(agent.resume("r")) == [0, 1, 0]
    clock.advance(61)
    assert count_resumes(agent.resume("r")) == [0, 1, 1]
    journal.approve(first.id)
    assert agent.resume("r").output == "Done."
    assert replay(agent, "r").ok


def test_changes_to_a_snapshot_do_not_reach_the_next_execution():
    @tool(effect="read")
    def describe_user(context: ToolContext) -> str:
        return f"{context.deps['roles']} of {context.metadata['tenant']}"

    agent = Agent(ScriptedModel(then=call_then_answer(call("describe_user"))), tools=[describe_user])
    agent.run("1", id="chat", metadata={"tenant": "acme"})
    run = agent.send("chat", "2", deps={"roles": ["user"]})
    run.view.deps["roles"].append("staff")
    next(event for event in run.events if event.kind == "sent").deps["roles"].append("admin")
    run.events[0].metadata["tenant"] = "other"
    assert agent.send("chat", "3").calls[-1].result == "['user'] of acme"
