"""Faults reported against other agent libraries, in combinations that the other suites leave out."""

import asyncio
import json
import subprocess
import sys

import pytest
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent, Context, Journal, Limits, tool
from loopbook.testing import Reply, ScriptedModel, call


@tool(effect="read")
def echo(text: str):
    return text


def is_summary(request):
    return request["messages"][-1]["content"].startswith("Pause the task")


@pytest.mark.parametrize(("value", "query"), [("a\0b needle", "a\0b"), ("x\udcff needle", "x\udcff")])
@pytest.mark.journal_contract
def test_nul_and_surrogate_characters_are_resumed_and_searchable(journal, value, query):
    def return_value():
        return value

    agent = Agent(ScriptedModel(call("return_value"), Reply("down", status=500), "done"), tools=[return_value])
    before = agent.run("go", id="r").calls[0].result
    run = agent.resume("r")
    assert run.output == "done"
    assert json.loads(run.request(3))["messages"][-1]["content"] == before
    for text in (query, "needle"):
        assert [(hit.step, hit.tool) for hit in Journal().search(text, role="tool")] == [(1, "return_value")]


def test_sync_run_inside_an_event_loop_patches_nothing_in_asyncio():
    program = """
import asyncio
def parts():
    owners = asyncio, asyncio.events, asyncio.tasks, asyncio.BaseEventLoop
    return {(o, name): value for o in owners for name, value in vars(o).items() if callable(value)}
before = parts()
from loopbook import Agent
from loopbook.testing import ScriptedModel
async def cell():
    return Agent(ScriptedModel("done")).run("go").output
print(asyncio.run(cell()), before.items() <= parts().items())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "done True\n"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("limits", [Limits(steps=1), Limits(tokens=2_000), Limits(seconds=60)], ids=str)
def test_limit_reached_with_four_open_calls_leaves_a_valid_history(protocol, limits, clock):
    stalls = [True, True] if limits.seconds else []

    @tool(effect="read")
    async def look(text: str):
        if text > "b" and stalls and stalls.pop():
            clock.advance(61)
            await asyncio.Event().wait()
        return text

    batch = Reply("Words. " * 2_000, [call("look", text=letter) for letter in "abcd"])
    with StrictServer(protocol, lambda request: batch if len(request["messages"]) == 1 else "done") as server:
        agent = Agent(server.create_model(), tools=[look], limits=limits)
        run = agent.run("go")
        assert run.status == "stopped"
        assert "limit" in run.reason
        stalls.clear()
        assert agent.resume(run.id, limits=Limits()).output == "done"
    assert server.rejections == []
    assert [message["content"] for message in server.normalized_requests[-1]["messages"][2:]] == list("abcd")


@pytest.mark.parametrize("child_protocol", PROTOCOLS)
@pytest.mark.parametrize("router_protocol", PROTOCOLS)
def test_handoff_with_signed_reasoning_leaves_valid_histories(router_protocol, child_protocol):
    script = [call("echo", text="vip"), Reply("", [call("billing", task="A refund.")], "This is billing.")]
    answers = [call("echo", text="ledger"), "Refunded.", "You are welcome."]
    with StrictServer(router_protocol, script) as router_server, StrictServer(child_protocol, answers) as child_server:
        billing = Agent(child_server.create_model(), name="billing", system="Billing.", tools=[echo])
        router = Agent(router_server.create_model(), tools=[echo, billing.as_tool(handoff=True)])
        assert router.run("My invoice.", id="r").output == "Refunded."
        assert router.send("r", "Thanks.").output == "You are welcome."
    assert router_server.rejections == child_server.rejections == []
    assert "My invoice." in [message["content"] for message in child_server.normalized_requests[0]["messages"]]


@pytest.mark.slow
def test_approval_from_a_new_process_keeps_the_original_deps(tmp_path, journal):
    (tmp_path / "bot.py").write_text("""
from loopbook import Agent, ToolContext, tool
from loopbook.testing import Reply, ScriptedModel, call

@tool(approval=True)
def refund(context: ToolContext):
    return context.deps["user"]

def reply(request):
    return Reply("down", status=500) if request["messages"][-1]["role"] == "tool" else call("refund")

agent = Agent(ScriptedModel(then=reply), tools=[refund])
""")

    def loopbook(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "loopbook", *arguments], cwd=tmp_path, capture_output=True
        ).returncode

    assert loopbook("run", "bot.py", "go", "--id=r", '--deps={"user": "first"}') == 3
    assert loopbook("approve", journal.run("r").pending[0].id) == 1
    run = journal.run("r")
    assert (run.status, run.calls[0].result) == ("failed", "first")


def test_failed_summary_is_recorded_and_keeps_the_history():
    steps = iter(range(12))

    def reply(request):
        if is_summary(request):
            return Reply("The summariser is down", status=500)
        n = next(steps, None)
        return "done" if n is None else Reply("Long thoughts. " * 100, [call("echo", text=str(n))])

    model = ScriptedModel(then=reply)
    run = Agent(model, tools=[echo], context=Context(budget=4_000)).run("go")
    failures = [event for event in Journal().run(run.id).events if event.kind == "request_failed"]
    summary_indexes = [n for n, request in enumerate(model.requests) if is_summary(request)]
    assert run.output == "done"
    assert len(failures) == len(summary_indexes) > 0
    assert all("The summariser is down" in failure.error for failure in failures)
    assert model.requests[summary_indexes[0] + 1]["messages"] == model.requests[summary_indexes[0]]["messages"][:-1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_eight_parallel_calls_of_the_last_turn_survive_a_summary(protocol):
    steps = iter(range(14))

    def reply(request):
        if is_summary(request):
            return "Echoed some."
        n = next(steps, None)
        calls = [call("echo", text=f"{n}.{message}") for message in range(8)]
        return "done" if n is None else Reply("Long thoughts. " * 100, calls)

    with StrictServer(protocol, reply) as server:
        agent = Agent(server.create_model(), tools=[echo], system="Be exact.", context=Context(budget=4_000))
        assert agent.run("go").output == "done"
    summary_indexes = [n for n, request in enumerate(server.normalized_requests) if is_summary(request)]
    assert summary_indexes
    assert server.rejections == []
    for n in summary_indexes:
        before, summary, after = server.normalized_requests[n - 1 : n + 2]
        assert len(after["messages"]) < len(summary["messages"]) - 1
        assert [message["content"] for message in after["messages"][-8:]] == [
            message["content"] for message in summary["messages"][-9:-1]
        ]
        assert len(after["messages"][-9]["tool_calls"]) == 8
        assert before["tools"]
        assert server.bodies[n].startswith(server.bodies[n - 1].rpartition(b"]")[0])
