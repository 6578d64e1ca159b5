import pytest
from support.eval_agents import build_scripted_agent

from loopbook import Agent
from loopbook.evals import Score, Task, evaluate, grounded
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def score_answer(answer):
    calls = [call("lookup"), call("lookup", key="A-99")]
    return grounded(build_scripted_agent(calls, answer, system="Terms are 30 days.").run("Under 55?"))


def test_reformatted_values_are_grounded():
    answer = "1. inc-421 cost 1,234.57 on 2027-01-04.\n2. See 8b4cda7, a 404, 30-day terms and 55ms."
    assert score_answer(answer) == Score(True)


def test_altered_values_are_not_grounded():
    score = score_answer("INC-42 cost 1234.9 on 2027-04-01, or 23.")
    assert score == Score(False, "no prompt or tool result contains inc-42, 1234.9, 2027-04-01, 23")


def test_argument_repeated_in_an_error_is_not_a_source():
    assert score_answer("Order A-99 is late.") == Score(False, "no prompt or tool result contains a-99")


def test_subagent_answer_is_not_a_source():
    subagent = build_scripted_agent(call("lookup"), "INC-421 and INC-7", name="helper")
    agent = Agent(ScriptedModel(call("helper", task="Go."), "INC-421, INC-7"), tools=[subagent.as_tool()])
    [trial] = evaluate(agent, [Task("a", grounded=True, must_call="lookup")]).trials
    assert trial.reasons == ["grounded: no prompt or tool result contains inc-7"]
    assert trial.steps == 4
