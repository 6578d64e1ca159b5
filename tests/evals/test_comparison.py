import pytest

from loopbook import Agent
from loopbook.evals import Task, compare, evaluate
from loopbook.testing import ScriptedModel

pytestmark = pytest.mark.journal_contract

TASKS = [Task(prompt, id=prompt, equals="y") for prompt in "abc"]


@pytest.fixture
def baseline(journal):
    """A report in which a passes 3 of 3 trials, b passes 2, and c passes none."""
    return evaluate(Agent(ScriptedModel(*"yynynnyyn")), TASKS, repeats=3, concurrency=1)


def test_summary_aggregates_repeats(baseline):
    assert baseline.summary.pass_k == pytest.approx({1: 5 / 9, 2: 4 / 9, 3: 1 / 3})
    assert baseline.summary.steps == 9


def test_compare_uses_only_paired_tasks(baseline):
    after = evaluate(Agent(ScriptedModel(*"yyyy")), [*TASKS, Task("d", id="d", equals="y")])
    comparison = compare(baseline, after)
    changes = [(task.id, task.change) for task in comparison.tasks]
    assert changes == [("b", "better"), ("c", "better"), ("d", "unpaired"), ("a", "same")]
    assert comparison.difference == pytest.approx(4 / 9)
    assert comparison.p_value == 0.5
