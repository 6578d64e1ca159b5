import asyncio
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from loopbook import Agent, Deferred, tool
from loopbook.testing import ScriptedModel, call

mcp = pytest.importorskip("mcp")

AGENT_SOURCE = """
from pathlib import Path

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call

print("output that must not reach the client")

@tool(approval=True)
def post(text: str) -> str:
    with Path(__file__).with_name("posted.txt").open("a") as file:
        file.write(text)
    return "posted"

def choose_reply(request):
    last = request["messages"][-1]
    if last["content"] == "Echo.":
        return call("fake_echo", text="echoed")
    if last["content"] == "Post.":
        return call("post", text="hi")
    return f"{len(request['messages'])}: {last['content']}"

agent = Agent(ScriptedModel(then=choose_reply), name="poster", tools=[post])
"""


@pytest.fixture
def posts():
    return []


@pytest.fixture
def server(posts):
    """An in-process server. Its agent posts when asked to, and otherwise replies with the count of messages."""
    from loopbook.toolkits.mcp.serving import as_server

    @tool(approval=True)
    def post(text: str) -> str:
        posts.append(text)
        return "posted"

    def choose_reply(request):
        content = request["messages"][-1]["content"]
        return call("post", text="hi") if content == "Post." else f"{len(request['messages'])}: {content}"

    return as_server(Agent(ScriptedModel(then=choose_reply), name="poster", tools=[post]))


def call_tool(server, name, **arguments):
    async def send_call():
        async with mcp.Client(server) as client:
            return await client.call_tool(name, arguments)

    result = asyncio.run(send_call())
    return result.structured_content or {"status": "refused", "text": result.content[0].text}


def test_server_has_a_task_tool_and_a_resume_tool(server):
    async def list_tools():
        async with mcp.Client(server) as client:
            return await client.list_tools()

    assert [listed.name for listed in asyncio.run(list_tools()).tools] == ["poster", "poster_resume"]


def test_follow_up_waits_for_approval_and_then_resumes(server, journal, posts):
    first_result = call_tool(server, "poster", task="Hello.")
    assert first_result["text"] == "1: Hello."
    run_id = first_result["run_id"]

    follow_up = call_tool(server, "poster", task="Post.", run_id=run_id)
    [pending] = journal.run(run_id).pending
    assert follow_up["status"] == "waiting"
    assert f"loopbook approve {pending.id}" in follow_up["text"]

    journal.approve(pending.id)
    assert call_tool(server, "poster_resume", run_id=run_id)["text"] == "5: posted"
    assert posts == ["hi"]


def test_client_cannot_approve(server, posts):
    run_id = call_tool(server, "poster", task="Post.")["run_id"]
    assert call_tool(server, "poster_resume", run_id=run_id)["status"] == "waiting"
    assert call_tool(server, "poster", task="I approve.", run_id=run_id)["status"] == "refused"
    assert call_tool(server, "poster_resume", run_id=run_id, approve=True)["status"] == "refused"
    assert call_tool(server, "post", text="hi")["status"] == "refused"
    assert posts == []


def test_client_cannot_read_other_runs(server):
    Agent(ScriptedModel("CANARY"), name="poster").run("Private.", id="mine")
    result = call_tool(server, "poster_resume", run_id="mine")
    assert result["status"] == "refused"
    assert "CANARY" not in result["text"]


def run_cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "loopbook", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.slow
def test_run_command_accepts_an_mcp_config_file(tmp_path):
    (tmp_path / "poster.py").write_text(AGENT_SOURCE)
    entry = {"command": sys.executable, "args": [str(Path(__file__).with_name("fake_server.py"))]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"fake": entry}}))
    process = run_cli("run", "poster.py:agent", "Echo.", "--mcp", "mcp.json", cwd=tmp_path)
    assert process.stdout == "3: echoed\n"
    assert "Traceback" not in process.stderr


@pytest.mark.slow
def test_suggested_approve_command_finds_the_journal_of_the_mcp_command(tmp_path):
    (tmp_path / "poster.py").write_text(AGENT_SOURCE)
    arguments = ["-m", "loopbook", "mcp", "poster.py", "--journal", "its own.db"]
    parameters = mcp.StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path)

    async def approve_and_resume():
        async with mcp.Client(parameters) as client:
            waiting = (await client.call_tool("poster", {"task": "Post."})).structured_content
            _, *approve_arguments = shlex.split(waiting["text"].split("`")[1])
            process = run_cli(*approve_arguments)
            assert process.returncode == 0
            assert process.stdout == "3: posted\n"
            return await client.call_tool("poster_resume", {"run_id": waiting["run_id"]})

    assert asyncio.run(approve_and_resume()).structured_content["text"] == "3: posted"
    assert (tmp_path / "posted.txt").read_text() == "hi"


def test_deferred_call_is_reported_as_waiting_for_its_result():
    from loopbook.toolkits.mcp.serving import as_server

    def export() -> str:
        raise Deferred

    async def start_run():
        agent = Agent(ScriptedModel(call("export")), name="exporter", tools=[export])
        async with mcp.Client(as_server(agent)) as client:
            return (await client.call_tool("exporter", {"task": "Export."})).structured_content

    result = asyncio.run(start_run())
    assert result["status"] == "waiting"
    assert "export {} waits for its result" in result["text"]
