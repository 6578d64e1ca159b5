"""Tests against published MCP servers, in Python and in TypeScript."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.mcp import Server, connect

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PYTHON_PACKAGES = ["mcp-server-time==2026.10.19"]
NODE_PACKAGES = [
    "@modelcontextprotocol/server-filesystem@2026.8.31",
    "@modelcontextprotocol/server-everything@2026.8.31",
]


@pytest.fixture(scope="module")
def python_bin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([directory / "bin/pip", "install", "-q", "--no-compile", *PYTHON_PACKAGES], check=True)
    return directory / "bin"


@pytest.fixture(scope="module")
def node_bin(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    directory = tmp_path_factory.mktemp("node")
    subprocess.run(
        ["npm", "install", "--prefix", directory, "--no-audit", "--ignore-scripts", *NODE_PACKAGES], check=True
    )
    return directory / "node_modules/.bin"


def run_calls(server, *calls):
    with connect(server) as tools:
        run = Agent(ScriptedModel(list(calls), "done"), tools=tools).run("Go.")
    assert run.status == "done"
    return run.calls, {tool.name: tool.declaration.effect for tool in tools}


def test_time_server_returns_results_and_errors(python_bin):
    (conversion, failure), _ = run_calls(
        Server(str(python_bin / "mcp-server-time"), ["--local-timezone", "UTC"]),
        call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        call("get_current_time", timezone="Nowhere/Else"),
    )
    assert "T21:00" in json.loads(conversion.result)["target"]["datetime"]
    assert failure.is_error
    assert "Nowhere/Else" in failure.result


def test_filesystem_server_reads_and_writes_with_hinted_effects(node_bin, tmp_path):
    (_, read, missing), effects = run_calls(
        Server(str(node_bin / "mcp-server-filesystem"), [os.fspath(tmp_path)], name="fs", trust_hints=True),
        call("fs_write_file", path=str(tmp_path / "a.txt"), content="héllo"),
        call("fs_read_text_file", path=str(tmp_path / "a.txt")),
        call("fs_read_text_file", path=str(tmp_path / "b.txt")),
    )
    assert read.result == (tmp_path / "a.txt").read_text() == "héllo"
    assert missing.is_error
    assert (effects["fs_read_text_file"], effects["fs_edit_file"]) == ("read", "write")


def test_everything_server_returns_text_images_and_links(node_bin):
    (total, image, links), _ = run_calls(
        Server(str(node_bin / "mcp-server-everything")),
        call("get-sum", a=2, b=40),
        call("get-tiny-image"),
        call("get-resource-links", count=2),
    )
    assert "42" in total.result
    assert image.media[0].data.startswith(b"\x89PNG")
    assert '"uri"' in links.result


def test_everything_server_asks_a_question_and_has_resources_and_prompts(node_bin):
    connection = connect(Server(str(node_bin / "mcp-server-everything")))
    with connection as tools:
        agent = Agent(ScriptedModel(call("trigger-elicitation-request"), "done"), tools=tools)
        run = agent.run("Go.")
        agent.journal.answer(run.pending[0].id, '{"name": "Ann Lee"}')
        assert "Ann Lee" in agent.resume(run.id).calls[0].result
        assert connection.read_resource(connection.list_resources()[0].uri)
        assert "Oslo" in connection.get_prompt("args-prompt", {"city": "Oslo"})[0].text


def test_every_protocol_accepts_the_published_schemas(python_bin, node_bin, tmp_path):
    with connect(
        Server(str(python_bin / "mcp-server-time"), ["--local-timezone", "UTC"]),
        Server(str(node_bin / "mcp-server-filesystem"), [os.fspath(tmp_path)]),
        Server(str(node_bin / "mcp-server-everything")),
    ) as tools:
        assert len(tools) > 20
        for protocol in PROTOCOLS:
            with StrictServer(protocol, ["Done."]) as server:
                run = Agent(server.create_model(), tools=tools).run("Go.")
            assert server.rejections == []
            assert run.output == "Done."
