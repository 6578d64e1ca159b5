"""A long workflow stays suspended in memory between waits."""

import pytest

from loopbook import Agent, Limits, workflow
from loopbook.runtime.programs import suspended
from loopbook.testing import ScriptedModel


@pytest.fixture(autouse=True)
def keep_every_workflow(monkeypatch):
    monkeypatch.setattr(suspended, "MIN_EVENT_COUNT", 0)


def build_workflow(starts, effects):
    def store(name: str) -> None:
        effects.append(name)

    async def collect(flow) -> list[int]:
        starts.append(1)
        payloads = []
        for name in "abc":
            payloads.append(await flow.wait_for_event(name))
            await flow.step(f"store:{name}", store, name)
        return payloads

    return workflow(collect)


def test_resume_in_the_same_process_needs_no_replay(journal):
    starts, effects = [], []
    collect = build_workflow(starts, effects)
    first_snapshot = collect.run(id="r")
    for payload, name in enumerate("abc"):
        journal.emit("r", name, payload)
        run = collect.resume("r")
    assert (run.output, starts, effects) == ([0, 1, 2], [1], list("abc"))
    assert [call.result for call in first_snapshot.calls] == [None]


def test_only_the_steps_of_another_process_are_replayed(journal, monkeypatch):
    starts, effects = [], []
    collect = build_workflow(starts, effects)
    collect.run(id="r")
    journal.emit("r", "a", 0)
    with monkeypatch.context() as other_process:
        other_process.setattr(suspended, "MIN_EVENT_COUNT", 1_000)
        other_process.setattr(suspended, "_executions", {})
        collect.resume("r")
    journal.emit("r", "b", 1)
    journal.emit("r", "c", 2)
    assert (collect.resume("r").output, len(starts), effects) == ([0, 1, 2], 2, list("abc"))


def test_cancelled_workflow_waits_again_after_a_resume(journal):
    collect = build_workflow([], [])
    collect.run(id="r")
    journal.cancel("r")
    assert collect.resume("r").status == "waiting"


@pytest.mark.journal_contract
@pytest.mark.parametrize("has_other_process", [False, True])
def test_budget_counts_the_agents_of_earlier_resumes(journal, monkeypatch, has_other_process):
    clerk = Agent(ScriptedModel(then="Filed."), name="clerk")

    @workflow(limits=Limits(steps=3))
    async def file_reports(flow):
        for name in "abcd":
            await flow.run_agent(f"file:{name}", clerk, "Go.")
            await flow.wait_for_event(name)

    file_reports.run(id="r")
    for name in "abc":
        journal.emit("r", name)
        with monkeypatch.context() as process:
            if has_other_process and name == "a":
                process.setattr(suspended, "MIN_EVENT_COUNT", 1_000)
                process.setattr(suspended, "_executions", {})
            run = file_reports.resume("r")
    assert (run.reason_code, sum(child.steps for child in run.children)) == ("step_limit", 3)
