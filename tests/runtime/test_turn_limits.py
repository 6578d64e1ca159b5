"""Limits that start again at each `send`."""

import pytest

from loopbook import Agent, Limits, Price, Usage, tool
from loopbook.testing import Reply, ScriptedModel, call

USAGE = Usage(1_000, 1_000)
LOOK = Reply(calls=[call("look")], usage=USAGE)
ANSWER = Reply("Done.", usage=USAGE)


@pytest.mark.parametrize(
    ("limits", "reason_code"),
    [
        (Limits(turn_tokens=3_900), "turn_token_limit"),
        (Limits(turn_cost=3.9), "turn_cost_limit"),
        (Limits(turn_seconds=150), "turn_time_limit"),
    ],
)
def test_limit_applies_to_each_turn_separately(clock, limits, reason_code):
    look = tool(name="look")(lambda: clock.advance(100))
    model = ScriptedModel(*[LOOK, ANSWER] * 3, LOOK, LOOK)
    model.price = Price(1_000, 1_000)
    agent = Agent(model, tools=[look], limits=limits)
    runs = [agent.run("Go.", id="r"), *(agent.send("r", "More.") for _ in range(3))]
    assert [run.reason_code for run in runs] == ["answered"] * 3 + [reason_code]


def test_turn_limit_covers_subagents():
    child = Agent(ScriptedModel(LOOK, LOOK, ANSWER), name="child", tools=[tool(name="look")(lambda: 1)])
    model = ScriptedModel(call("child", task="Go."), "Done.")
    agent = Agent(model, tools=[child.as_tool()], limits=Limits(turn_tokens=3_900))
    run = agent.resume(agent.run("Go.").id)
    assert (run.status, run.reason_code) == ("stopped", "turn_token_limit")
