"""The context of a script's call describes the conversation in which the script was written."""

from loopbook import Agent, ToolContext, tool
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.code_mode import code_mode


def test_tools_hooks_and_enabled_read_the_conversation():
    @tool(enabled=lambda context: context.step == 1)
    def get_prompt(context: ToolContext) -> str:
        return context.messages[0].text

    def before_call(hook_call):
        return None if [message.role for message in hook_call.context.messages] == ["user", "assistant"] else "No."

    tools = [code_mode([tool(enabled=lambda context: context.step <= 1)(get_prompt), tool(name="strict")(get_prompt)])]
    model = ScriptedModel(call("run_code", code="[await get_prompt(), await strict()]"), "Done.")
    agent = Agent(model, tools=tools, before_call=before_call)
    run = agent.run("Go.")
    assert run.calls[0].result == '["Go.", "Go."]'
    assert replay(agent, run).ok
