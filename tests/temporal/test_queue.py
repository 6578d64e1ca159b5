"""How submissions, decisions and dispatch attempts change the journal. These tests need no server."""

import asyncio
import json
import subprocess
import sys

import pytest
from temporal import worker_agents

from loopbook import Agent, Limits, RunBusy, UsageError, temporal
from loopbook.errors import RequeueRun
from loopbook.journal.queue import RunQueue
from loopbook.runtime.service import ResumeState, RunService
from loopbook.runtime.worker import MAX_ATTEMPTS, DispatchAttempt
from loopbook.views.web.actions import Action, ActionHandler


@pytest.fixture
def agent(deployment):
    return worker_agents.build()


def list_due(journal):
    return asyncio.run(RunQueue(journal).list_due("ops", 100))


def attempt_dispatch(agent, run_id, dispatch, **options):
    asyncio.run(DispatchAttempt(RunQueue(agent.journal), agent.execute, run_id, dispatch, **options).execute())


def dispatch_due_runs(agent, **options):
    """Make one attempt at each dispatch that is due, as Temporal would. Return their count."""
    due_runs = list_due(agent.journal)
    for dispatch, run_id in due_runs:
        attempt_dispatch(agent, run_id, dispatch, **options)
    return len(due_runs)


def test_submitting_again_is_like_running_again(deployment, agent, journal):
    assert [temporal.submit(agent, "write a", id="r").status for _ in range(2)] == ["queued"] * 2
    assert temporal.wait("r", timeout=0).status == "queued"
    with pytest.raises(UsageError, match="another prompt"):
        temporal.submit(agent, "write b", id="r")
    with pytest.raises(UsageError, match="the agent 'ops'"):
        temporal.submit("other", "write a", id="r")
    assert dispatch_due_runs(agent) == 1
    assert temporal.submit("ops", "write a", id="r").output == temporal.wait("r").output == "Did 1."
    assert dispatch_due_runs(agent) == 0 and len(deployment.read_effects()) == 1


@pytest.mark.parametrize("prompt", ["guarded a", "helper guarded a"])
def test_a_decision_makes_a_waiting_run_due(deployment, agent, journal, prompt):
    temporal.submit(agent, prompt, id="r")
    assert (dispatch_due_runs(agent), dispatch_due_runs(agent)) == (1, 0)
    handler = ActionHandler(RunService(journal), executor=None)
    outcome = handler.handle_action(Action("approve", temporal.wait("r").pending[0].id))
    assert outcome.state is ResumeState.QUEUED
    assert (dispatch_due_runs(agent), dispatch_due_runs(agent)) == (1, 0)
    assert journal.run("r").output == "Did 1." and len(deployment.read_effects()) == 1


def test_a_decision_made_as_the_dispatch_ends_is_not_lost(agent, journal):
    def approve(view, event):
        if event.kind == "ended":
            journal.approve(journal.run("r").pending[0].id)

    temporal.submit(agent, "guarded a", id="r")
    [(first, _)] = list_due(journal)
    dispatch_due_runs(agent, watchers=[approve])
    [(second, _)] = list_due(journal)
    attempt_dispatch(agent, "r", first)  # a late retry of the completed dispatch
    assert first != second and journal.run("r").status == "waiting"
    assert dispatch_due_runs(agent) == 1 and journal.run("r").status == "done"


def test_an_inbox_event_read_during_a_dispatch_causes_no_further_dispatch(agent, journal):
    temporal.submit(agent, "write a, write b", id="r")
    dispatch_due_runs(agent, watchers=[lambda view, event: event.kind == "call_finished" and journal.cancel("r")])
    assert not list_due(journal) and journal.run("r").status == "cancelled"


def test_only_resume_or_send_revives_a_cancelled_run(deployment, agent, journal):
    temporal.submit(agent, "write a", id="r")
    journal.cancel("r")
    dispatch_due_runs(agent)
    assert temporal.submit(agent, "write a", id="r").status == "cancelled" and not dispatch_due_runs(agent)
    temporal.resume("r")
    journal.cancel("r")
    assert dispatch_due_runs(agent) and journal.run("r").status == "cancelled" and not deployment.read_effects()
    temporal.send("r", "write b")
    assert dispatch_due_runs(agent) and journal.run("r").output == "Did 2."


def test_one_limit_changes_and_the_agents_others_stay(deployment, agent, journal):
    assert deployment.run("submit ops 'write a, write b' --id r --steps 1").stdout == "r\n"
    dispatch_due_runs(agent)
    journal.steer("r", "write c")
    assert dispatch_due_runs(agent) and journal.run("r").view.ended.exceeded_limit.limit == 1
    assert "Workers build the agent" in deployment.run("resume r --model openai:gpt-5").stderr
    assert json.loads(deployment.run("resume r --steps 9 --json").stdout)["status"] == "queued"
    dispatch_due_runs(agent)
    run = journal.run("r")
    assert run.output == "Did 3." and run.view.resolve_limits(agent.config.limits) == Limits(9, tokens=50_000)


def test_commands_leave_a_submitted_run_to_workers(deployment, agent, journal):
    assert deployment.run("submit AGENTS 'guarded a' --id r").returncode == 0
    dispatch_due_runs(agent)
    approved = deployment.run("approve r")
    assert approved.returncode == 0 and "A worker will continue" in approved.stderr and not deployment.read_effects()
    dispatch_due_runs(agent)
    assert deployment.run("send r 'guarded b'").stdout == "r\n" and dispatch_due_runs(agent)
    assert deployment.run("approve r --agent AGENTS").stdout == "Did 2.\n"
    assert dispatch_due_runs(agent) and [label for label, _ in deployment.read_effects()] == ["a", "b"]


def test_follow_waits_for_a_run_that_is_due_for_a_worker(agent, journal):
    temporal.submit(agent, "guarded a", id="r")
    dispatch_due_runs(agent)
    journal.approve(journal.run("r").pending[0].id)
    command = [sys.executable, "-m", "loopbook", "show", "r", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        assert follower.stderr.readline() == "Waiting for a worker.\n"
        dispatch_due_runs(agent)
        assert "Did 1." in follower.stdout.read()


def test_send_is_refused_while_a_worker_executes_the_run(agent):
    def submit_during_run(view, event):
        if event.kind == "replied":
            assert temporal.submit(agent, "write a", id="r").status == "running"
            with pytest.raises(RunBusy):
                temporal.send("r", "write b")

    temporal.submit(agent, "write a", id="r")
    dispatch_due_runs(agent, watchers=[submit_during_run])
    assert temporal.wait("r").output == "Did 1."


def test_a_cost_limit_with_no_price_fails_the_run(deployment, agent):
    temporal.submit(agent, "write a", id="r", limits={"cost": 1})
    assert (dispatch_due_runs(agent), dispatch_due_runs(agent)) == (1, 0)
    run = temporal.wait("r")
    assert run.status == "failed" and "needs a price" in run.reason and run.steps == 0


def test_a_run_that_raises_in_every_attempt_fails_until_it_is_resumed(deployment, agent):
    temporal.submit(agent, "write a", id="r", deps="reject")
    for _ in range(MAX_ATTEMPTS):
        with pytest.raises(ValueError):
            dispatch_due_runs(agent)
    assert (dispatch_due_runs(agent), dispatch_due_runs(agent)) == (1, 0) and "10 times in a row" in temporal.wait(
        "r"
    ).reason
    deployment.release_tools()
    temporal.resume("r")
    assert dispatch_due_runs(agent) and temporal.wait("r").output == "Did 1."


def test_requeuing_repeats_no_call_and_counts_as_no_attempt(deployment, agent, journal):
    temporal.submit(agent, ", ".join([*(f"write {n}" for n in range(MAX_ATTEMPTS)), "helper write last"]), id="r")
    for _ in range(MAX_ATTEMPTS + 2):
        with pytest.raises(RequeueRun):
            dispatch_due_runs(agent, is_draining=lambda: True)
        assert journal.run("r").status == "queued"
    dispatch_due_runs(agent, is_draining=lambda: True)
    run = journal.run("r")
    assert (
        run.status == "done"
        and len(run.view.request_seqs) == run.steps
        and len(deployment.read_effects()) == MAX_ATTEMPTS + 1
    )


def test_submitting_needs_no_temporal_and_a_worker_names_the_missing_extra(deployment):
    program = "import sys; sys.modules['temporalio'] = None; from loopbook.cli import main; main()"
    command = [sys.executable, "-c", program]
    submitted = subprocess.run([*command, "submit", "oncall", "Hello"], capture_output=True, text=True)
    worker = subprocess.run([*command, "worker", "oncall"], capture_output=True, text=True)
    assert submitted.returncode == 0 and "'temporal' extra" in worker.stderr


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda agent: temporal.submit(agent, "a", journal=":memory:"), "cannot share"),
        (lambda agent: temporal.submit(" ", "a"), "or its name"),
        (lambda agent: temporal.submit(agent, "a", limits={"stepz": 1}), "limits must be"),
        (lambda agent: temporal.submit(agent, "a", limits={"steps": -1}), "at least 0"),
        (lambda agent: temporal.resume("nothing"), "no run"),
        (lambda agent: temporal.schedule(agent, "a", cron="0 8 * * *", timezone="Berlin"), "not a time zone"),
        (lambda agent: temporal.Worker(), "an Agent"),
        (lambda agent: temporal.Worker(agent, agent), "distinct names"),
        (lambda agent: temporal.Worker(agent, Agent("ollama:x", journal="other.db")), "same journal"),
        (lambda agent: temporal.Worker(agent, concurrency=0), "concurrency"),
    ],
)
def test_invalid_arguments_raise_usage_errors(agent, journal, invalid_call, message):
    with pytest.raises(UsageError, match=message):
        invalid_call(agent)
    assert not journal.runs()
