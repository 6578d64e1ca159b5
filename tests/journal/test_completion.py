"""`Journal.complete` gives a deferred call its result."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopbook import Agent, AlreadyDecided, Deferred, NotFound, ToolContext, UsageError, Worker, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def build_agent(on_start, timeout=None, effect="write", name="agent"):
    @tool(effect=effect)
    def render(context: ToolContext):
        on_start(context.key)
        raise Deferred(timeout)

    def reply(request):
        last_message = request["messages"][-1]
        return last_message["content"] if last_message["role"] == "tool" else call("render")

    return Agent(ScriptedModel(then=reply), tools=[render], name=name)


def test_a_repeated_webhook_completes_the_call_once(journal):
    keys = []
    agent = build_agent(keys.append)
    agent.run("go", id="r")
    [item] = journal.pending()
    assert (item.kind, [item.key]) == ("deferred", keys)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: journal.complete(item.key, "a.png"), range(4))) == {"r"}
    assert journal.pending() == []
    assert agent.resume("r").output == "a.png"
    assert journal.complete(item.key, "a.png") == "r"
    with pytest.raises(AlreadyDecided, match="different result"):
        journal.complete(item.key, error="a.png")
    assert [event.kind for event in journal.run("r").events].count("completed") == 1 and len(keys) == 1


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_result_can_arrive_before_the_tool_returns(journal, effect):
    run = build_agent(lambda key: journal.complete(key, "early"), effect=effect).run("go")
    assert run.output == journal.run(run.id).output == "early"
    assert journal.pending() == []


def test_the_call_of_a_sub_agent_can_fail(journal):
    keys = []
    child = build_agent(keys.append, name="child")
    parent = Agent(ScriptedModel(call("child", task="go"), "Done."), tools=[child.as_tool()])
    parent.run("go", id="r")
    assert journal.complete(keys[0], error="out of memory") == "r"
    [child_call] = parent.resume("r").children[0].calls
    assert (child_call.result, child_call.is_error) == ("out of memory", True)


def test_a_completion_wakes_a_submitted_run(journal):
    agent = build_agent(lambda key: None)
    with Worker(agent):
        agent.submit("go", id="r")
        [item] = journal.wait("r", timeout=20).pending
        journal.complete(item.key, "a.png")
        assert journal.wait("r", timeout=20).output == "a.png"


def test_a_call_that_no_longer_waits_is_not_completed(journal, clock):
    keys = []
    agent = build_agent(keys.append, timeout=60)
    agent.run("go", id="cancelled")
    agent.run("go", id="late")
    journal.cancel("cancelled")
    with pytest.raises(AlreadyDecided, match="no longer waits"):
        journal.complete(keys[0], "a.png")
    asyncio.run(clock.sleep(61))
    with pytest.raises(AlreadyDecided, match="has expired"):
        journal.complete(keys[1], "a.png")


def test_only_the_whole_key_finds_the_call(journal):
    keys = []
    build_agent(keys.append).run("go", id="r")
    journal.fork("r", 1)
    [key] = keys
    for wrong_key in ["", "r", "0" * 32, key[:15], key[:15] + "0" * 17]:
        with pytest.raises(NotFound):
            journal.complete(wrong_key, "a.png")
    with pytest.raises(UsageError, match="either"):
        journal.complete(key)
    assert journal.complete(key, None) == "r"
