import asyncio
from datetime import timedelta

import pytest
from support.eval_agents import OUTAGE, build_echo_agent, build_scripted_agent, get_outcomes
from support.server import by_step

from loopbook import Agent, Limits, UsageError, tool
from loopbook.evals import Task, evaluate, load_report, load_reports, rescore
from loopbook.journal.evals import EvalRepository
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

EXPECTS_X = [Task("a", id="t", equals="x")]
FORBIDS_BAD = [Task(prompt, not_contains="bad") for prompt in "abcd"]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [([], "at least one Task"), ([Task("a")], "has no check"), ([Task("a", must_not_call="lok")], "the tool 'lok'")],
)
def test_eval_that_cannot_fail_is_rejected_before_it_runs(tasks, message, journal):
    with pytest.raises(UsageError, match=message):
        evaluate(build_scripted_agent("x"), tasks)
    assert journal.runs() == []
    assert load_reports() == []


@pytest.fixture
def report_with_outage(journal):
    model = ScriptedModel("good", "bad", Reply("cut", finish="length"), OUTAGE)
    return evaluate(Agent(model), FORBIDS_BAD, id="e", concurrency=1)


def test_outage_is_excluded_from_pass_rate(report_with_outage):
    assert get_outcomes(report_with_outage) == ["passed", "failed", "failed", "outage"]
    assert report_with_outage.summary.pass_rate == pytest.approx(1 / 3)


def test_outage_counts_against_min_pass(report_with_outage):
    assert not report_with_outage
    assert not report_with_outage.meets(0.3)
    assert report_with_outage.meets(0.25)


def test_continued_eval_retries_only_outages(report_with_outage):
    report = evaluate(Agent(ScriptedModel("good")), FORBIDS_BAD, id=report_with_outage.id)
    assert get_outcomes(report) == ["passed", "failed", "failed", "passed"]
    assert report.reused == 3


def test_check_lists_failures(report_with_outage):
    with pytest.raises(AssertionError, match=f"e/{FORBIDS_BAD[1].id}/1 failed: .*contains 'bad'"):
        report_with_outage.check()


def test_exception_in_subagent_hook_fails_one_trial():
    subagent = Agent(ScriptedModel("1", "one"), name="helper", check_answer=lambda answer: int(answer) > 0)
    agent = Agent(ScriptedModel(then=by_step(call("helper", task="Go."), "x")), tools=[subagent.as_tool()])
    original = evaluate(agent, EXPECTS_X, id="e", repeats=2, concurrency=1)
    rescored = rescore("e")
    continued = evaluate(agent, EXPECTS_X, id="e")
    for report in (original, rescored, continued):
        assert get_outcomes(report) == ["passed", "failed"]
        assert report.summary.pass_rate == 0.5
        assert "raised ValueError" in report.trials[1].reasons[0]
        assert report.trials[1].steps == 2


def test_write_waits_until_it_is_approved_outside_the_eval(journal):
    posts = []

    @tool(approval=True)
    def post():
        posts.append("digest")

    agent = Agent(ScriptedModel(then=by_step(call("post"), "Posted.")), tools=[post])
    tasks = [Task("a", must_call="post"), Task("b", must_call="post", status="waiting")]
    for _ in range(2):
        report = evaluate(agent, tasks, id="e")
        assert get_outcomes(report) == ["failed", "passed"]
        assert posts == []
    journal.approve(journal.run(report.trials[0].run).pending[0].id)
    assert get_outcomes(evaluate(agent, tasks, id="e")) == ["passed", "passed"]
    assert posts == ["digest"]


def test_concurrency_bounds_active_trials():
    barrier = asyncio.Barrier(3)
    active_count = 0
    peak_count = 0

    @tool(effect="read", timeout=60)
    async def wait_at_barrier() -> str:
        nonlocal active_count, peak_count
        active_count += 1
        peak_count = max(peak_count, active_count)
        await barrier.wait()
        active_count -= 1
        return "released"

    agent = Agent(ScriptedModel(then=by_step(call("wait_at_barrier"), "x")), tools=[wait_at_barrier])
    evaluate(agent, EXPECTS_X, repeats=9, concurrency=3)
    assert peak_count == 3


def test_progress_is_reported_at_the_start_and_after_each_trial():
    updates = []

    def record_progress(trials, total):
        updates.append((len(trials), total))

    evaluate(build_scripted_agent("x"), EXPECTS_X, repeats=9, concurrency=3, progress=record_progress)
    assert updates == [(scored_count, 9) for scored_count in range(10)]


@pytest.fixture
def passed_eval_id(journal):
    evaluate(build_scripted_agent("x"), EXPECTS_X, id="e").check()
    return "e"


def test_eval_without_id_reuses_no_trials(passed_eval_id):
    assert get_outcomes(evaluate(build_scripted_agent("y"), EXPECTS_X)) == ["failed"]


@pytest.mark.parametrize(
    ("part", "build_agent"),
    [
        ("system prompt", lambda: build_scripted_agent("x", system="New.")),
        ("limits", lambda: build_scripted_agent("x", limits=Limits(3))),
        ("tools", lambda: Agent(ScriptedModel())),
    ],
)
def test_continuing_with_a_changed_agent_is_rejected(passed_eval_id, part, build_agent):
    with pytest.raises(UsageError, match=f"the agent's {part} changed"):
        evaluate(build_agent(), EXPECTS_X, id=passed_eval_id)


def test_rescoring_with_a_changed_prompt_is_rejected(passed_eval_id):
    with pytest.raises(UsageError, match="prompt or deps changed"):
        rescore(passed_eval_id, [Task("b", id="t", equals="x")])


def test_additional_repeats_reuse_stored_trials(passed_eval_id):
    report = evaluate(build_scripted_agent("y"), EXPECTS_X, id=passed_eval_id, repeats=2)
    assert get_outcomes(report) == ["passed", "failed"]
    assert report.reused == 1


def test_continuing_does_not_store_unchanged_scores_again(passed_eval_id, monkeypatch):
    monkeypatch.delattr(EvalRepository, "save_trial")
    assert get_outcomes(evaluate(build_scripted_agent(), EXPECTS_X, id=passed_eval_id)) == ["passed"]


def test_continuing_stores_the_new_verdict_of_a_scorer():
    verdicts = iter([True, False])
    scorers = [lambda run: next(verdicts)]
    evaluate(build_scripted_agent("x"), EXPECTS_X, id="e", scorers=scorers).check()
    evaluate(build_scripted_agent(), EXPECTS_X, id="e", scorers=scorers)
    assert get_outcomes(load_report("e")) == ["failed"]


def test_scorer_gets_the_typed_output_of_a_reused_trial():
    agent = build_scripted_agent(call("final_answer", answer=7), output=int)
    for _ in range(2):
        evaluate(agent, [Task("a")], id="e", scorers=[lambda run: run.output == 7]).check()


def test_trial_is_reused_if_check_input_replaced_its_prompt():
    agent = build_scripted_agent("x", check_input=lambda text, context: text.upper())
    evaluate(agent, EXPECTS_X, id="e").check()
    assert evaluate(agent, EXPECTS_X, id="e").reused == 1


def test_done_run_with_another_prompt_is_not_reused_as_a_trial():
    agent = build_scripted_agent("x")
    agent.run("b", id="e/t/1")
    with pytest.raises(UsageError, match="another prompt"):
        evaluate(agent, EXPECTS_X, id="e")


def test_rescore_replaces_stored_scores(passed_eval_id):
    evaluate(build_scripted_agent("y"), EXPECTS_X, id=passed_eval_id, repeats=2)
    assert get_outcomes(rescore(passed_eval_id, [Task("a", id="t", equals="y")])) == ["failed", "passed"]
    assert get_outcomes(load_report(passed_eval_id)) == ["failed", "passed"]


def test_prune_deletes_an_eval_with_its_runs(journal):
    evaluate(build_echo_agent(), [Task("a", equals="a")], id="e", repeats=2)
    evaluate(build_scripted_agent(OUTAGE), [Task("a", equals="a")], id="e2")
    journal.prune(timedelta(0))
    assert [report.id for report in load_reports()] == ["e2"]
    assert journal.db.read(lambda sql: list(sql("SELECT count(*) FROM eval_trials"))) == [(1,)]
