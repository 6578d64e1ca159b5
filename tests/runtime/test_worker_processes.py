"""`loopbook worker --embedded` in real processes that share a journal, with SIGTERM and SIGKILL."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.waiting import wait_until

AGENT_PATH = Path(__file__).with_name("worker_process_agent.py")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.only_on("sqlite", "postgres"),
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
]


@pytest.fixture
def agent():
    return runpy.run_path(str(AGENT_PATH))["agent"]


@pytest.fixture
def start_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("effects").touch()
    processes = []

    def start():
        command = [sys.executable, "-m", "loopbook", "worker", "--embedded", f"{AGENT_PATH}:agent"]
        processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def read_effects(run_id):
    """Return the label and the process id of each tool call of a run."""
    rows = map(str.split, Path("effects").read_text().splitlines())
    return [(label, int(pid)) for effect_run_id, label, pid in rows if effect_run_id == run_id]


def list_answers(run):
    return [message.text for message in run.messages if message.role == "assistant" and message.text]


def test_runs_and_messages_survive_sigkill(start_worker, agent, journal):
    first_worker = start_worker()
    for tool_name in ("read", "write"):
        agent.submit_message(tool_name, f"{tool_name} block")
        agent.submit_message(tool_name, "write next", idempotency_key="next")
    wait_until(lambda: read_effects("read") and read_effects("write"))
    subscription = journal.subscribe("read")
    events = [next(subscription)]
    first_worker.kill()
    Path("release").touch()
    start_worker()
    agent.submit_message("read", "write next", idempotency_key="next")

    events += subscription
    assert events == journal.run("read").events
    assert list_answers(journal.run("read")) == ["Did block.", "Did next."]

    [pending] = journal.wait("write").pending
    assert pending.kind == "in_doubt"
    journal.resolve(pending.id, "block")
    assert list_answers(journal.wait("write")) == ["Did block.", "Did next."]
    assert [label for label, _ in read_effects("write")] == ["block", "next"]


def test_two_workers_share_conversations_through_an_interrupt_and_sigterm(start_worker, agent, journal):
    workers = {worker.pid: worker for worker in (start_worker(), start_worker())}
    agent.submit_message("interrupted", "read block")
    wait_until(lambda: read_effects("interrupted"))
    agent.submit_message("interrupted", "write instead", if_busy="interrupt")
    assert list_answers(journal.wait("interrupted")) == ["Did instead."]

    agent.submit_message("drained", "write block")
    [(_, pid)] = wait_until(lambda: read_effects("drained"))
    labels = ["a", "b", "c"]
    run_ids = [f"chat-{index}" for index in range(10)]
    for label in labels:
        for run_id in run_ids:
            agent.submit_message(run_id, f"write {label}", idempotency_key=label)
    os.kill(pid, signal.SIGTERM)
    Path("release").touch()
    assert workers[pid].wait(30) == 0

    assert journal.wait("drained").output == "Did block."
    assert len(read_effects("drained")) == 1
    for run_id in run_ids:
        assert list_answers(journal.wait(run_id)) == [f"Did {label}." for label in labels]
        assert [label for label, _ in read_effects(run_id)] == labels
