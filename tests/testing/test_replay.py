"""`replay`: the current code against a recorded run."""

import itertools
import re

import pytest

from loopbook import Agent, Context, Limits, tool
from loopbook.testing import ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def executed_tools():
    return []


@pytest.fixture
def tools(executed_tools):
    @tool(effect="read")
    def look(key: str):
        executed_tools.append("look")
        return f"value of {key}"

    def post(text: str):
        executed_tools.append("post")
        return "posted"

    return [look, post]


@pytest.fixture
def run(tools, executed_tools):
    model = ScriptedModel(call("look", key="a"), call("post", text="x"), "done")
    run = Agent(model, tools=tools, system="Be brief.").run("go")
    executed_tools.clear()
    return run


def test_unchanged_code_has_no_difference_and_no_effect(journal, run, tools, executed_tools):
    report = replay(Agent(ScriptedModel(), tools=tools, system="Be brief."), run.id)
    assert (report.ok, report.requests, executed_tools) == (True, 3, [])
    assert journal.run(run.id).events == run.events
    assert len(journal.runs()) == 1


@pytest.mark.parametrize(
    ("change", "matched_count", "pattern"),
    [
        ({"system": "Be terse."}, 0, "now:  .*Be terse"),
        ({"after_call": lambda _, text: text.replace("posted", "sent")}, 2, 'request 3 .*"posted".*"sent"'),
        ({"before_call": lambda call: call.tool != "post"}, 2, "Refused"),
        ({"before_call": lambda call: {"key": "z"}}, 1, "look ran with"),
        ({"check_answer": lambda _: "Too short."}, 3, "sent back: Too short"),
        ({"limits": Limits(steps=2)}, 2, "step limit"),
    ],
)
def test_replay_reports_the_first_difference(run, tools, change, matched_count, pattern):
    report = replay(Agent(ScriptedModel(), **{"tools": tools, "system": "Be brief."} | change), run)
    assert not report
    assert report.requests == matched_count
    assert re.search(pattern, str(report), re.DOTALL)


def test_replay_follows_decisions_compactions_and_subagents(journal):
    numbers = itertools.count()

    @tool(effect="read")
    def look():
        return f"{next(numbers)} " + "x" * 3_000

    @tool(approval=True)
    def post(): ...

    def build_agent(parent, child):
        helper = Agent(child, tools=[look], name="helper")
        tools = [look, post, helper.as_tool()]
        return Agent(parent, tools=tools, context=Context(budget=3_000), check_answer=lambda a: a != "bad")

    script = *[call("look")] * 6, call("post"), call("helper", task="t"), call("nope"), "bad", "good", "again"
    agent = build_agent(ScriptedModel(*script), ScriptedModel(call("look"), "found"))
    run = agent.run("go")
    journal.deny(run.pending[0].id, "No.")
    journal.steer(run.id, "Ask the helper.")
    run = agent.send(agent.resume(run.id).id, "more")
    assert any(event.kind == "compacted" for event in run.events)
    report = replay(build_agent(ScriptedModel(), ScriptedModel()), run)
    assert (report.difference, report.requests) == (None, 14)
