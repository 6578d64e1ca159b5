import pytest
from support.eval_agents import build_scripted_agent, build_waiting_agent, post

from loopbook import Agent, UsageError
from loopbook.evals import Task, task_from_run
from loopbook.testing import ScriptedModel, call


@pytest.fixture
def run(journal):
    return build_scripted_agent(call("lookup"), "7").run("How many?", deps={"a": 1})


def test_checks_are_inferred_from_the_run(run):
    assert task_from_run(run) == Task("How many?", equals="7", must_call="lookup", deps={"a": 1})


def test_explicit_check_disables_inference(run):
    assert task_from_run(run, contains="8", id="x") == Task("How many?", id="x", contains="8", deps={"a": 1})


def test_waiting_run_requires_an_explicit_check():
    with pytest.raises(UsageError, match="Specify a check"):
        task_from_run(build_waiting_agent().run("Go."))


def test_approved_run_requires_an_explicit_check(journal):
    agent = Agent(ScriptedModel(call("post"), "Posted."), tools=[post])
    journal.approve(agent.run("Go.", id="r").pending[0].id)
    with pytest.raises(UsageError, match="status=waiting"):
        task_from_run(agent.resume("r"))
