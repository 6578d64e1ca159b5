"""Resources, prompts, progress and output schemas."""

import asyncio
import json

import pytest

from loopbook import Agent, Media, ToolContext, ToolError, UsageError
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.mcp import connect

PHOTO = Media(b"pixels", "image/png")
KINDS = ["http", pytest.param("stdio-legacy", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=KINDS)
def session(configure_server, request):
    connection = connect(configure_server(request.param, name="food", resources=True))
    with connection as tools:
        yield connection, tools


def test_program_lists_and_reads_resources(session):
    connection, _ = session
    assert [resource.uri for resource in connection.list_resources()] == ["menu://today", "menu://photo"]
    assert [item.uri_template for item in connection.list_resource_templates("food")] == ["menu://dishes/{name}"]
    assert connection.read_resource("menu://dishes/soup") == "All about soup."
    assert connection.read_resource("menu://photo") == [PHOTO]
    with pytest.raises(ToolError, match="menu://none"):
        connection.read_resource("menu://none")
    with pytest.raises(UsageError, match="food"):
        connection.list_resources("drinks")


def test_model_lists_and_reads_resources(session):
    _, tools = session
    model = ScriptedModel([call("food_resources_list"), call("food_resources_read", uri="menu://today")], "done")
    listing, menu = Agent(model, tools=tools).run("Go.").calls
    assert json.loads(listing.result.splitlines()[0])["description"] == "The menu"
    assert "menu://dishes/{name}" in listing.result
    assert menu.result == "Soup and bread."
    assert [tool.declaration.effect for tool in tools[-2:]] == ["read", "read"]


def test_prompt_starts_a_run(session):
    connection, _ = session
    assert [prompt.name for prompt in connection.list_prompts()] == ["review"]
    messages = connection.get_prompt("review", {"dish": "the soup"})
    run = Agent(ScriptedModel("Fine.")).run(messages)
    assert [message.role for message in run.messages] == ["user", "assistant", "user", "assistant"]
    assert (run.messages[0].media, run.prompt) == ((PHOTO,), "Review the soup.")


def test_progress_reaches_the_stream(session):
    _, tools = session
    events = Agent(ScriptedModel(call("food_cook"), "done"), tools=tools).stream("Go.")
    assert [event.text for event in events if event.kind == "tool_progress"] == ["Chopping (1/2)", "2/2"]


def test_structured_result_matches_the_output_schema(session):
    _, tools = session
    cook = next(tool for tool in tools if tool.name == "food_cook")
    assert cook.output_schema["required"] == ["guests"]
    assert json.loads(asyncio.run(cook.bind_structured({}, ToolContext())())) == {"guests": 2, "area": "inside"}


def test_deferred_tools_of_a_server_are_not_declared(configure_server):
    agent = Agent(ScriptedModel(call("identify"), "done"), tools=[configure_server("http", defer_loading=True)])
    run = agent.run("Go.")
    assert b"should_quote_token" not in run.request(1)
    assert "in process" in run.calls[0].result
