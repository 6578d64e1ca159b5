"""The forms that a prompt may take."""

import pytest
from support.strict import StrictServer

from loopbook import Agent, UsageError, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def echo(text: str):
    return text


@pytest.mark.parametrize("prompt", ["", "  ", None, 5, [], [{"role": "tool", "content": "x"}], [{"content": "x"}]])
def test_invalid_prompt_is_rejected_before_a_run_exists(prompt, journal):
    with pytest.raises(UsageError):
        Agent(ScriptedModel()).run(prompt)
    assert journal.runs() == []


def test_saved_conversation_is_sent_as_it_was():
    model = ScriptedModel(call("echo", text="a"), "first", "second", "third")
    agent = Agent(model, tools=[echo], system="Be brief.")
    saved = agent.run("go").messages
    assert agent.run([*saved, {"role": "user", "content": "on"}]).output == "second"
    exported = model.requests[-1]["messages"]
    assert [message["role"] for message in exported] == ["system", "user", "assistant", "tool", "assistant", "user"]
    agent.run(exported)
    assert model.requests[-1] == model.requests[-2]


def test_saved_conversation_may_repeat_a_call_id():
    tool_call = {"id": "call_0", "function": {"name": "echo", "arguments": "{}"}}
    turn = [
        {"role": "assistant", "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "call_0", "content": "a"},
    ]
    with StrictServer("anthropic", ["done"]) as server:
        run = Agent(server.create_model(), tools=[echo]).run([{"role": "user", "content": "go"}, *turn, *turn])
    assert (run.output, server.rejections) == ("done", [])
