import json

import pytest
from support.eval_agents import OUTAGE, build_echo_agent, build_verdict, build_waiting_agent, get_outcomes

from loopbook.evals import Score, Task, evaluate, judge, rescore
from loopbook.testing import ScriptedModel

pytestmark = pytest.mark.journal_contract


def build_tasks(rubric):
    return [Task(prompt, id=prompt, rubric=rubric) for prompt in "abc"]


@pytest.fixture
def judge_model():
    return ScriptedModel(build_verdict(True), build_verdict(False), OUTAGE)


@pytest.fixture
def report(journal, judge_model):
    return evaluate(build_echo_agent(), build_tasks("Is polite."), id="e", judge=judge_model, concurrency=1)


def test_judge_outage_is_an_error(report):
    assert get_outcomes(report) == ["passed", "failed", "error"]
    assert report.summary.pass_rate == 0.5
    assert not report.meets(0.5)


def test_judge_receives_the_answer(report, judge_model):
    assert json.loads(judge_model.requests[1]["messages"][-1]["content"])["answer"] == "b"


def test_rescore_uses_stored_verdicts(report):
    assert get_outcomes(rescore(report.id)) == ["passed", "failed", "error"]


def test_rescore_requests_only_missing_verdicts(report):
    with ScriptedModel(build_verdict(True)) as recovered_model:
        assert get_outcomes(rescore(report.id, judge=recovered_model)) == ["passed", "failed", "passed"]


def test_changed_rubric_without_a_judge_is_an_error(report):
    assert get_outcomes(rescore(report.id, build_tasks("Is rude."))) == ["error"] * 3


def test_verdict_run_id_is_unchanged(report, journal):
    assert journal.run("e/a/1/judge-0e833c620855").status == "done"


def test_reply_without_a_verdict_is_an_error():
    scorer = judge("Is polite.", ScriptedModel(then="PASS, I think."))
    report = evaluate(build_echo_agent(), [Task("a")], scorers=[scorer])
    assert get_outcomes(report) == ["error"]
    assert report.summary.pass_rate is None


def test_judge_scores_a_run_outside_an_eval():
    scorer = judge("Is polite.", ScriptedModel(build_verdict(True)))
    assert scorer(build_echo_agent().run("a")) == Score(True, "Because.")


def test_judge_is_not_called_if_the_task_expects_no_answer():
    model = ScriptedModel(build_verdict(False))
    report = evaluate(build_waiting_agent(), [Task("a", status="waiting")], scorers=[judge("Is polite.", model)])
    assert get_outcomes(report) == ["passed"]
    assert not model.requests


def test_verdict_is_stored_in_the_agents_journal():
    agent = build_echo_agent(journal=":memory:")
    evaluate(agent, [Task("a", rubric="Is polite.")], id="e", judge=ScriptedModel(build_verdict(True))).check()
    rescore("e", journal=agent.journal).check()
