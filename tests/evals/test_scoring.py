import pytest
from pydantic import BaseModel
from support.eval_agents import OUTAGE, build_echo_agent, build_scripted_agent, build_waiting_agent, get_outcomes

from loopbook import Agent, UsageError
from loopbook.evals import Score, Task, evaluate, rescore
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


async def compare_with_expected(run, task):
    return Score(run.output == task.expected, "differs")


def assert_answer_is_y(run):
    assert run.output == "y", "not y"


@pytest.mark.parametrize(
    ("scorer", "expected_outcome"),
    [
        pytest.param(compare_with_expected, "passed", id="async-with-task"),
        pytest.param(assert_answer_is_y, "failed", id="failed-assertion"),
        pytest.param(lambda run: None, "error", id="returns-none"),
        pytest.param(lambda run: 1 / 0, "error", id="raises"),
    ],
)
def test_scorer_result_determines_outcome(scorer, expected_outcome):
    report = evaluate(build_scripted_agent("x"), [Task("a", expected="x")], scorers=[scorer])
    assert get_outcomes(report) == [expected_outcome]


def test_scorer_receives_typed_output_from_reused_trials():
    class Answer(BaseModel):
        count: int

    agent = Agent(ScriptedModel(call("final_answer", count=1)), output=Answer)
    for expected_reused in (0, 1):
        report = evaluate(agent, [Task("a")], id="e", scorers=[lambda run: run.output.count == 1])
        assert get_outcomes(report) == ["passed"]
        assert report.reused == expected_reused


def test_rescore_requires_scorers_if_the_eval_had_any():
    evaluate(build_echo_agent(), [Task("a")], id="e", scorers=[lambda run: True])
    with pytest.raises(UsageError, match="had the scorers"):
        rescore("e")


@pytest.mark.parametrize(
    ("scorer", "expected_outcome"),
    [
        pytest.param(lambda run: len(run.output) < 80, "passed", id="reads-own-output"),
        pytest.param(lambda run: not run.pending, "failed", id="reads-no-output"),
        pytest.param(lambda run: build_waiting_agent().run("Grade it.").output == "ok", "error", id="reads-other-run"),
    ],
)
def test_scorer_is_skipped_only_if_it_reads_an_answer_that_the_task_does_not_expect(scorer, expected_outcome):
    report = evaluate(build_waiting_agent(), [Task("a", status="waiting")], scorers=[scorer])
    assert get_outcomes(report) == [expected_outcome]


def test_subagent_outage_is_an_outage():
    subagent = build_scripted_agent(OUTAGE, name="helper")
    agent = Agent(ScriptedModel(call("helper", task="Go."), "Sorry."), tools=[subagent.as_tool()])
    assert get_outcomes(evaluate(agent, [Task("a", contains="sorry")])) == ["outage"]


def test_context_overflow_is_a_failure():
    agent = build_scripted_agent(Reply("prompt is too long", status=400))
    assert get_outcomes(evaluate(agent, [Task("a", contains="x")])) == ["failed"]


def test_trial_that_received_another_message_is_an_error():
    agent = build_echo_agent()
    [trial] = evaluate(agent, [Task("a", equals="b")], id="e").trials
    agent.send(trial.run, "b")
    assert get_outcomes(rescore("e")) == ["error"]
