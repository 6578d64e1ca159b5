import json

import pytest

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call, replay


@pytest.mark.parametrize("needs_approval", [False, True])
def test_model_is_sent_the_repair_but_not_the_change_of_a_hook(needs_approval):
    @tool(approval=needs_approval)
    def add(numbers: list[int]):
        return sum(numbers)

    model = ScriptedModel(call("add", numbers="[1]"), "Done.")
    agent = Agent(model, tools=[add], before_call=lambda call: {"numbers": [*call.args["numbers"], 2]})
    run = agent.run("Go.")
    if needs_approval:
        agent.journal.approve(run.pending[0].id)
        run = agent.resume(run.id)
    assert run.calls[0].result == "3"
    reply = json.loads(run.request(2))["messages"][-2]
    assert reply["tool_calls"][0]["function"]["arguments"] == run.messages[1].calls[0].arguments == '{"numbers":[1]}'
    replay(agent, run)
