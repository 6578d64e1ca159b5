"""Agents as tools of other agents."""

import asyncio
import itertools
import threading

import pytest

from loopbook import Agent, Journal, Limits, Price, ToolContext, Usage, UsageError, tool
from loopbook._internal.clock import get_clock
from loopbook.testing import Reply, ScriptedModel, call, crash_test

pytestmark = pytest.mark.journal_contract


def build_relay_model(*calls):
    """Makes the calls, then answers with the last result. It serves any number of runs."""

    def reply(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else list(calls)

    return ScriptedModel(then=reply)


def test_child_has_its_own_conversation_and_adds_to_the_usage(journal):
    def whoami(context: ToolContext):
        return context.deps

    usage = Usage(100, 10)
    price = Price(1, 10)
    child_model = ScriptedModel(Reply(calls=[call("whoami")], usage=usage), Reply("found", usage=usage), price=price)
    child = Agent(child_model, tools=[whoami], name="finder", system="Finds things.", journal=":memory:")
    parent_model = ScriptedModel(
        Reply(calls=[call("finder", task="Find.")], usage=usage), Reply("ok", usage=usage), price=price
    )
    run = journal.run(Agent(parent_model, tools=[child.as_tool()]).run("go", id="r", deps="u1").id)
    assert list(parent_model.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["task"]
    assert [message["content"] for message in child_model.requests[0]["messages"]] == ["Finds things.", "Find."]
    assert (run.calls[0].result, run.usage, run.cost) == ("found", Usage(400, 40), pytest.approx(0.0008))
    assert [(item.id, item.calls[0].result) for item in run.children] == [("r/1.1", "u1")]
    assert [r.id for r in journal.runs()] == ["r"]


def test_children_overlap_but_their_writes_do_not():
    barrier = threading.Barrier(3, timeout=30)
    log = []

    @tool(effect="read")
    def meet():
        barrier.wait()

    async def write():
        log.append("+")
        await asyncio.sleep(0.01)
        log.append("-")

    child = Agent(build_relay_model(call("meet"), call("write")), tools=[meet, write], name="child")
    run = Agent(ScriptedModel([call("child", task=task) for task in "abc"], "ok"), tools=[child.as_tool()]).run("go")
    assert not any(item.is_error for child in run.children for item in child.calls)
    assert "".join(log) == "+-+-+-"


def build_three_level_team(posts):
    @tool(approval=True)
    def post():
        posts.append("post")
        return "posted"

    def note():
        posts.append("note")

    worker = Agent(build_relay_model(call("note"), call("post")), tools=[note, post], name="worker")
    lead = Agent(
        build_relay_model(call("worker", task="a"), call("worker", task="b")), tools=[worker.as_tool()], name="lead"
    )
    return Agent(build_relay_model(call("lead", task="t")), tools=[lead.as_tool()])


def test_grandchild_approvals_appear_at_the_root_and_survive_a_restart(journal):
    posts = []
    run = build_three_level_team(posts).run("go", id="r")
    first, second = journal.run("r").pending
    assert (run.status, first.run_id, second.run_id) == ("waiting", "r/1.1/1.1", "r/1.1/1.2")
    journal.approve(second.id)
    assert build_three_level_team(posts).resume("r").pending == [first]
    journal.approve(first.id)
    assert build_three_level_team(posts).resume("r").output == "posted"
    assert posts == ["note", "note", "post", "post"]


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_crash_test_passes_on_a_three_level_team():
    posts = []
    report = crash_test(build_three_level_team(posts), "go", effects=lambda: posts)
    assert report, report
    assert report.cuts > 100


def test_decision_made_while_siblings_work_is_applied(journal):
    @tool(approval=True)
    def post():
        return "posted"

    async def approver():
        while not (waiting_runs := journal.runs(children=True, status="waiting")):
            await asyncio.sleep(0.01)
        journal.approve(waiting_runs[0].pending[0].id)

    waiter = Agent(build_relay_model(call("post")), tools=[post], name="waiter")
    other = Agent(build_relay_model(call("approver")), tools=[approver], name="other")
    model = ScriptedModel([call("waiter", task="a"), call("other", task="b")], "ok")
    assert Agent(model, tools=[waiter.as_tool(), other.as_tool()]).run("go").output == "ok"


def build_counting_subagent(limits):
    numbers = itertools.count()

    @tool(effect="read")
    def count():
        return next(numbers)

    return Agent(ScriptedModel(then=call("count")), tools=[count], name="counter", limits=limits).as_tool()


def test_root_limit_applies_to_the_whole_tree_across_resumes():
    model = ScriptedModel([call("counter", task=task) for task in "abc"])
    agent = Agent(model, tools=[build_counting_subagent(Limits())], limits=Limits(steps=8))
    run = agent.run("go")
    assert (run.status, run.reason) == ("stopped", "step limit of 8 reached")
    assert run.steps + sum(child.steps for child in run.children) == 8
    run = agent.resume(run.id, limits=Limits(steps=12))
    assert (len(run.children), run.steps + sum(child.steps for child in run.children)) == (3, 12)


def test_own_limit_of_a_child_is_a_result_for_its_parent():
    run = Agent(ScriptedModel(call("counter", task="a"), "ok"), tools=[build_counting_subagent(Limits(steps=2))]).run(
        "go"
    )
    assert (run.output, run.calls[0].result) == ("ok", "counter gave no answer: step limit of 2 reached.")


def test_failed_child_reports_its_writes():
    def post(text: str): ...

    child = Agent(ScriptedModel(call("post", text="x"), Reply("bad", status=400)), tools=[post], name="child")
    run = Agent(ScriptedModel(call("child", task="a"), "ok"), tools=[child.as_tool()]).run("go")
    assert run.calls[0].is_error
    assert 'do not repeat them: post {"text":"x"}' in run.calls[0].result


def test_cost_limit_needs_the_prices_of_children():
    agent = Agent(ScriptedModel(price=Price(1, 1)), tools=[build_counting_subagent(Limits())], limits=Limits(cost=1))
    with pytest.raises(UsageError, match="needs a price"):
        agent.run("go")


def test_nesting_depth_is_limited():
    agent = Agent(ScriptedModel(then="bottom"), name="deeper")
    for _ in range(7):
        agent = Agent(build_relay_model(call("deeper", task="down")), tools=[agent.as_tool()], name="deeper")
    assert "nested only 5 deep" in agent.run("go").output


@pytest.mark.parametrize("effect", ["read", "write"])
def test_children_are_cancelled_with_the_root(journal, effect, short_grace_period):
    @tool(effect=effect)
    async def slow():
        Journal().cancel("r")
        await asyncio.sleep(60)

    child = Agent(ScriptedModel(call("slow")), tools=[slow], name="child")
    agent = Agent(ScriptedModel(call("child", task="a"), "hello"), tools=[child.as_tool()])
    run = agent.run("go", id="r")
    assert (run.status, run.children[0].status) == ("cancelled", "cancelled")
    assert [pending_item.kind for pending_item in run.pending] == (["in_doubt"] if effect == "write" else [])
    for pending in run.pending:
        assert agent.resume("r").status == "waiting"
        journal.resolve(pending.id, result="it happened")
    run = agent.send("r", "hi")
    assert run.output == "hello"
    assert "Cancelled" in run.calls[0].result


def build_timing_out_subagent(posts, name="child", **settings):
    async def post():
        posts.append("hi")
        await get_clock().sleep(settings.get("limits", Limits()).seconds or 0)
        raise TimeoutError

    return Agent(build_relay_model(call("post")), tools=[post], name=name, **settings).as_tool(name="child")


def test_write_in_doubt_takes_precedence_over_the_time_limit_of_a_child(clock):
    posts = []
    run = Agent(
        ScriptedModel(then=call("child", task="a")), tools=[build_timing_out_subagent(posts, limits=Limits(seconds=60))]
    ).run("go")
    assert (run.status, [pending_item.kind for pending_item in run.pending], posts) == ("waiting", ["in_doubt"], ["hi"])


@pytest.mark.parametrize("change", ["removed", "a function", "renamed"])
def test_write_in_doubt_of_a_child_survives_changed_code(change):
    posts = []

    def child(task: str):
        posts.append("hi")

    model = ScriptedModel(then=call("child", task="a"))
    run = Agent(model, tools=[build_timing_out_subagent(posts)]).run("go")
    tools = {"removed": [], "a function": [child], "renamed": [build_timing_out_subagent(posts, "other")]}[change]
    run = Agent(model, tools=tools).resume(run.id)
    assert (run.status, [pending_item.kind for pending_item in run.pending], posts) == ("waiting", ["in_doubt"], ["hi"])


def test_exclusive_write_waits_for_the_parallel_write_of_a_sibling():
    log = []

    async def write(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0.05)
        log.append(f"-{name}")

    children = [
        Agent(build_relay_model(call("write", name=name)), tools=[tool(parallel=name == "a")(write)], name=name)
        for name in "ab"
    ]
    model = ScriptedModel([call("a", task="t"), call("b", task="t")], "ok")
    Agent(model, tools=[child.as_tool() for child in children]).run("go")
    assert [entry[0] for entry in log] == list("+-+-")


def test_crash_does_not_revive_a_stopped_child():
    child = Agent(ScriptedModel(Reply("No.", finish="content_filter")), name="child")
    report = crash_test(Agent(build_relay_model(call("child", task="t")), tools=[child.as_tool()]), "go")
    assert report, report


def test_time_limit_stops_a_child_that_only_reads(clock):
    @tool(effect="read")
    async def slow():
        await clock.sleep(3_600)
        await asyncio.Event().wait()

    child = Agent(ScriptedModel(call("slow")), tools=[slow], name="child")
    run = Agent(ScriptedModel(call("child", task="t")), tools=[child.as_tool()], limits=Limits(seconds=60)).run("go")
    assert (run.reason, run.calls[0].result) == ("time limit of 60 seconds reached", None)
