"""The model sees only the stubs of enabled tools."""

from dataclasses import replace

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.code_mode import code_mode
from loopbook.tools.definition import as_tool


@tool(effect="read")
def get_balance() -> int:
    return 5


@tool(enabled=lambda context: context.step > 0)
def close_account() -> None: ...


def test_a_stub_and_its_instructions_appear_only_while_the_tool_is_enabled():
    tools = [get_balance, replace(as_tool(close_account), instructions="Confirm before closing.")]
    model = ScriptedModel(call("run_code", code="await undefined()"), "Done.")
    agent = Agent(model, tools=[tool(name="run_script")(code_mode(tools)), code_mode([get_balance, close_account])])
    run = agent.run("Go.")
    assert b"async def get_balance" in run.request(1)
    assert b"close_account" not in run.request(1)
    assert b"Confirm before" not in run.request(1)
    assert run.request(2).count(b"async def close_account") == 2
    assert b"Confirm before" in run.request(2)
    assert "close_account" not in run.calls[0].result
    assert replay(agent, run).ok


def test_run_code_is_hidden_if_none_of_its_tools_is_enabled():
    run = Agent(ScriptedModel("Done."), tools=[code_mode([close_account])]).run("Go.")
    assert b"run_code" not in run.request(1)
