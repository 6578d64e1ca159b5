"""What a server receives, and which of its tools and messages reach the model."""

import json
import sys
from pathlib import Path

import pytest
from support.strict import StrictServer

from loopbook import Agent, LoopbookError, UsageError
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.mcp import Server, connect, from_config

pytest.importorskip("mcp")

FAKE_SERVER_PATH = str(Path(__file__).with_name("fake_server.py"))
STRING_SCHEMA = {"type": "string"}
NULLABLE_SCHEMAS = {
    "list": {"type": ["string", "null"]},
    "any_of": {"anyOf": [STRING_SCHEMA, {"type": "null", "title": "Nobody"}]},
    "one_of": {"oneOf": [STRING_SCHEMA, {"type": "null"}]},
    "openapi": STRING_SCHEMA | {"nullable": True},
    "untyped": {},
    "with_default": {"type": ["string", "null"], "default": "me"},
}
OTHER_SCHEMAS = {
    "plain": STRING_SCHEMA,
    "null_default": {"anyOf": [STRING_SCHEMA, {"type": "null"}], "default": None},
    "draft_3": {"type": "object", "required": True, "properties": {"name": STRING_SCHEMA}},
}


def configure_echo_server(schemas):
    """A server whose tools each take a `title` and an `assignee`, and return their arguments."""
    tools = [
        {"name": name, "inputSchema": {"type": "object", "properties": {"title": STRING_SCHEMA, "assignee": assignee}}}
        for name, assignee in schemas.items()
    ]
    return Server(sys.executable, [FAKE_SERVER_PATH], env={"TOOLS": json.dumps(tools)})


@pytest.fixture(scope="module")
def tools():
    with connect(configure_echo_server(NULLABLE_SCHEMAS | OTHER_SCHEMAS)) as tools:
        yield tools


def get_received_arguments(tools, tool_call):
    return json.loads(Agent(ScriptedModel(tool_call, "done"), tools=tools).run("Go.").calls[0].result)


def test_tool_is_not_strict_if_null_differs_from_omission(tools):
    with StrictServer("openai", ["Done."]) as server:
        assert Agent(server.create_model(), tools=tools).run("Go.").output == "Done."
    assert {tool["name"] for tool in server.requests[0]["tools"] if tool["strict"]} == OTHER_SCHEMAS.keys()


@pytest.mark.parametrize("name", NULLABLE_SCHEMAS)
def test_a_null_that_the_schema_allows_reaches_the_server(tools, name):
    assert get_received_arguments(tools, call(name, title=None, assignee=None)) == {"assignee": None}


def test_tool_with_a_draft_3_schema_can_be_called(tools):
    assert get_received_arguments(tools, call("draft_3", assignee={"name": "Ann"})) == {"assignee": {"name": "Ann"}}


def connect_with_settings(directory, **settings):
    entry = {"command": sys.executable, "args": [FAKE_SERVER_PATH]}
    (directory / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry | settings}}))
    return from_config(directory / "mcp.json")


@pytest.mark.parametrize(
    "settings",
    [
        {"disabledTools": ["die", "one that has since been removed"]},
        {"excludeTools": ["die"], "tools": ["*"]},
        {"tools": ["echo"]},
        {"only": ["echo", "die"], "disabled_tools": ["die"]},
    ],
)
def test_disabled_tool_is_omitted_in_each_config_dialect(tmp_path, settings):
    with connect_with_settings(tmp_path, **settings) as tools:
        assert {"s_echo", "s_die"} & {tool.name for tool in tools} == {"s_echo"}


def test_disabled_accepts_a_string(tmp_path):
    with connect_with_settings(tmp_path, disabled="true") as tools:
        assert tools == []


def test_config_keys_are_case_insensitive(tmp_path):
    with connect_with_settings(tmp_path, Approval=True) as tools:
        assert Agent(ScriptedModel(call("s_echo", text="x")), tools=tools).run("Go.").pending[0].kind == "approval"


def test_input_variable_without_a_value_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="set the environment variable TOKEN"):
        connect_with_settings(tmp_path, env={"TOKEN": "${input:token}"})


def test_conflicting_keys_are_rejected(tmp_path):
    with pytest.raises(UsageError, match="two keys"):
        connect_with_settings(tmp_path, excludeTools=["die"], disabledTools=["fail"])


def test_server_stderr_reaches_the_user_but_not_the_model(tmp_path):
    script = tmp_path / "server.py"
    script.write_text(Path(FAKE_SERVER_PATH).read_text())
    server = Server(sys.executable, [script], env={"TOKEN": "CANARY"}, trust_hints=True)
    with connect(server) as tools:
        Agent(ScriptedModel(call("die")), tools=tools).run("Go.")
        script.write_text("import os, sys; sys.exit('Cannot log in with ' + os.environ['TOKEN'])")
        result = Agent(ScriptedModel(call("echo", text="x"), "done"), tools=tools).run("Go.").calls[0].result
    assert result.startswith("Not run")
    assert "CANARY" not in result
    with pytest.raises(LoopbookError, match="Cannot log in"), connect(server):
        pass
