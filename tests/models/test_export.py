import json
import subprocess
import sys
import urllib.request

import pytest
from support.strict import KEY, PROTOCOLS

from loopbook import Agent, export, tool
from loopbook.testing import ScriptedModel, call


@tool(effect="read")
def page(size: int):
    return "x" * size


@pytest.mark.parametrize("size", [10, 20_000])
@pytest.mark.parametrize("target", PROTOCOLS)
@pytest.mark.slow
def test_every_protocol_accepts_the_exported_conversation(start_server, protocol, target, size):
    source = start_server(protocol, [[call("page", size=size), call("page", size=1)], "One.", "Two."])
    agent = Agent(source.create_model(), tools=[page], system="Be brief.")
    run = agent.send(agent.run("Go.").id, "Again.")
    server = source if target == protocol else start_server(target, [])
    server.script = lambda _: "Three."
    body = export(run, None if target == protocol else server.name)
    turns = {"gemini": {"parts": [{"text": "More."}]}, "anthropic": {"content": [{"type": "text", "text": "More."}]}}
    turn = {"role": "user"} | turns.get(target, {"content": "More."})
    next(body[key] for key in ("messages", "input", "contents") if key in body).append(turn)
    protocol = server.create_model(stream=False).protocol
    urllib.request.urlopen(
        urllib.request.Request(protocol.build_url(), json.dumps(body).encode(), protocol.build_headers(KEY))
    ).close()
    contents = [message["content"] for message in server.normalized_requests[-1]["messages"] if message["content"]]
    assert contents == ["Be brief.", "Go.", "x" * size, "x", "One.", "Again.", "Two.", "More."]


def test_export_command_omits_calls_without_results():
    run = Agent(ScriptedModel(call("page", size=1)), tools=[tool(approval=True)(page)]).run("Go.")
    stdout = subprocess.check_output([sys.executable, "-m", "loopbook", "export", run.id])
    assert json.loads(stdout)["messages"] == [{"role": "user", "content": "Go."}]
