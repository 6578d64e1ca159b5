import itertools
from types import SimpleNamespace

import pytest
from support.eval_agents import build_scripted_agent, get_outcomes
from support.work import record_calls

from loopbook import Agent, Price, Usage, UsageError
from loopbook._internal import patterns
from loopbook.evals import Task, checks, evaluate
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@pytest.mark.parametrize(
    ("answer", "passing_check", "failing_check"),
    [
        ("It is  OPEN.", {"contains": "is open"}, {"contains": ["open", "closed"]}),
        ("142 and 42.5", {"not_contains": "42"}, {"contains": "42"}),
        ("1,234.00 in all.", {"contains": "1234"}, {"not_contains": "1,234"}),
        ("Paris.", {"equals": "paris"}, {"equals": "Par"}),
        ("INC\u201142 is \u201copen\u201d", {"contains": 'inc-42 is "open"'}, {"not_contains": "INC-42"}),
        ("42.0", {"equals": "42"}, {"equals": "420"}),
        ("7", {"equals": 7}, {"equals": "007"}),
        ('{"b":1,"a":2}', {"equals": '{"a": 2, "b": 1}'}, {"equals": '{"a": 2}'}),
        ("INC-42", {"regex": r"^INC-\d+$"}, {"regex": "inc"}),
        ("x", {"must_call": "lookup"}, {"must_not_call": "lookup"}),
        ("x", {"max_steps": 2}, {"max_steps": 1}),
        ("x", {"max_tokens": 10_000}, {"max_tokens": 0}),
        ("x", {"status": "done"}, {"status": "waiting"}),
    ],
)
def test_check_passes_only_matching_runs(answer, passing_check, failing_check):
    agent = build_scripted_agent(call("lookup"), answer)
    report = evaluate(agent, [Task("a", **passing_check), Task("b", **failing_check)])
    assert get_outcomes(report) == ["passed", "failed"]


def test_max_cost_is_inclusive():
    model = ScriptedModel(then=Reply("x", usage=Usage(100_000, 0)), price=Price(1, 1))
    report = evaluate(Agent(model), [Task("a", max_cost=0.1), Task("b", max_cost=0.09)])
    assert get_outcomes(report) == ["passed", "failed"]
    assert report.summary.cost == pytest.approx(0.2)


def test_max_cost_requires_a_price():
    with pytest.raises(UsageError, match="price"):
        evaluate(build_scripted_agent("x"), [Task("a", max_cost=1)])


def test_a_regex_is_compiled_once_and_each_search_has_the_whole_timeout(monkeypatch):
    monkeypatch.setattr(patterns, "time", SimpleNamespace(monotonic=itertools.count(step=10).__next__))
    checks._compile_regex.cache_clear()
    task = Task("a", regex="^compiled once$")
    constructor_calls = record_calls(monkeypatch, checks, "Pattern")
    report = evaluate(build_scripted_agent("compiled once"), [task], repeats=3, concurrency=1)
    assert ([trial.outcome for trial in report.tasks[0].trials], len(constructor_calls)) == (["passed"] * 3, 1)


def test_regex_timeout_is_an_error(monkeypatch):
    monkeypatch.setattr(checks, "REGEX_TIMEOUT_SECONDS", 0.05)
    report = evaluate(build_scripted_agent("a" * 200 + "!"), [Task("a", regex="^(a|aa)+$")])
    assert get_outcomes(report) == ["error"]
