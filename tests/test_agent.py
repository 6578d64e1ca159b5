"""Starting and resuming runs through `Agent`."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.server import ChatServer, by_step

from loopbook import Agent, Journal, Model, NotFound, Usage, UsageError, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def echo(text: str):
    return text


def test_run_records_messages_calls_and_usage():
    usage = Usage(100, 10, 40, 5)
    with ScriptedModel(Reply(calls=[call("echo", text="hi")], usage=usage), Reply("It said hi.", usage=usage)) as model:
        run = Agent(model, tools=[echo], system="Be brief.").run("Say hi.")
    assert model.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    for snapshot in (run, Journal().run(run.id)):
        assert (snapshot.status, snapshot.output, snapshot.steps) == ("done", "It said hi.", 2)
        assert [message.role for message in snapshot.messages] == ["user", "assistant", "tool", "assistant"]
        assert [
            (tool_call.tool, tool_call.args, tool_call.result, tool_call.is_error) for tool_call in snapshot.calls
        ] == [("echo", {"text": "hi"}, "hi", False)]
        assert (snapshot.usage, snapshot.cost) == (Usage(200, 20, 80, 10), None)


def test_reply_cut_off_inside_the_arguments_runs_no_tool():
    titles = []

    def create(title: str):
        titles.append(title)

    truncated_reply = Reply(calls=[call("create", title="whole"), call("create", '{"title":"x"')], finish="length")
    with ChatServer(by_step(truncated_reply, "done")) as server:
        run = Agent(Model("openai-chat:m", base_url=server.url), tools=[create]).run("go")
    assert (run.output, titles, server.rejections) == ("done", [], [])
    assert all("cut off" in tool_call.result for tool_call in run.calls)


@pytest.mark.parametrize("finish", ["length", "content_filter", "novel"])
def test_incomplete_reply_is_never_the_answer(finish):
    agent = Agent(ScriptedModel(Reply("Half an ans", finish=finish), "Whole."))
    run = agent.run("go")
    assert run.status == "stopped"
    assert finish in run.reason
    assert agent.resume(run.id).output == "Whole."


def test_provider_failure_is_a_resumable_status():
    agent = Agent(ScriptedModel(call("echo", text="kept"), Reply("overloaded", status=503), "done"), tools=[echo])
    run = agent.run("go")
    assert run.status == "failed"
    assert "overloaded" in run.reason
    assert agent.resume(run.id).calls[0].result == "kept"


def test_same_id_returns_the_same_run_only_for_the_same_task():
    with ScriptedModel("once") as model:
        agent = Agent(model)
        assert agent.run("go", id="daily", deps=1).output == agent.run("go", id="daily", deps=1).output == "once"
        with pytest.raises(UsageError, match=r"another prompt.*send"):
            agent.run("other", id="daily")
        with pytest.raises(UsageError, match="other deps"):
            agent.run("go", id="daily", deps=2)
        with pytest.raises(UsageError, match="belongs to the agent 'agent'"):
            Agent(model, name="other").run("go", id="daily")
        with pytest.raises(NotFound):
            agent.resume("nope")


def test_sync_methods_work_inside_an_event_loop_and_inside_a_tool():
    inner = Agent(ScriptedModel("inner"))

    async def nested():
        return inner.run("go").output

    async def notebook_cell():
        return Agent(ScriptedModel(call("nested"), "done"), tools=[nested]).run("go")

    assert asyncio.run(notebook_cell()).calls[0].result == "inner"


def test_concurrent_runs_from_tasks_and_threads_stay_separate(journal):
    def reply(request):
        last = request["messages"][-1]
        return last["content"] if last["role"] == "tool" else call("echo", text=last["content"])

    agent = Agent(ScriptedModel(then=reply), tools=[echo])

    async def run_twenty(prefix):
        return await asyncio.gather(*(agent.arun(f"{prefix}{n}") for n in range(20)))

    with ThreadPoolExecutor(4) as pool:
        runs = [run for batch in pool.map(lambda prefix: asyncio.run(run_twenty(prefix)), "abcd") for run in batch]
        runs += pool.map(agent.run, "wxyz")
    assert all(run.output == run.prompt == journal.run(run.id).output for run in runs)
    assert len(journal.runs()) == 84


@pytest.mark.parametrize("statement", ["agent.run('go')", "asyncio.run(agent.arun('go'))"])
@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_program_exits_without_warnings(statement):
    program = f"""
import asyncio, sys, loopbook
agent = loopbook.Agent(loopbook.Model('openai-chat:m', base_url=sys.argv[1]))
{statement}
"""
    with ChatServer(by_step("done")) as server:
        process = subprocess.run(
            [sys.executable, "-W", "always", "-c", program, server.url], capture_output=True, text=True
        )
    assert (process.returncode, process.stderr, len(server.bodies)) == (0, "", 1)
