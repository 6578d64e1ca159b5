"""The on-call agent on the command line, as cron runs it."""

import json
import os
import queue
import subprocess
import sys

import pytest
from support.oncall import WEBHOOK_PATH
from support.server import ChatServer, by_step
from support.site import respond_with

from loopbook.testing import call

SCRIPT = by_step(
    [call("check_service", name="api"), call("list_incidents")],
    call("post_digest", text="All is well"),
    call("post_digest", text="All is well, I repeat"),
    "Posted.",
)


@pytest.fixture
def model(monkeypatch):
    with ChatServer(SCRIPT) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def start_cli(*arguments):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "loopbook", *arguments], text=True, **pipes)


def run_cli(*arguments):
    process = start_cli(*arguments)
    stdout, stderr = process.communicate()
    assert "sEcReT" not in stdout + stderr
    return process.returncode, stdout, stderr


class KillableCommand:
    """Runs the command, so that a server can kill it before responding."""

    def __init__(self, backend):
        self.arguments = (
            "run",
            "oncall",
            "Write the digest",
            "--id",
            "digest-2027-01-04",
            "--set",
            f"config={backend.config_path}",
        )
        self.processes = queue.Queue()

    def kill(self):
        process = self.processes.get()
        process.kill()
        process.wait()

    def run_until_killed(self):
        process = start_cli(*self.arguments)
        self.processes.put(process)
        _, stderr = process.communicate()
        assert process.returncode == (1 if os.name == "nt" else -9), stderr


@pytest.mark.slow
def test_digest_is_posted_once_after_repeated_kills(backend, model, journal):
    command = KillableCommand(backend)
    kill_points = {"health check", 1, 2, 3}  # a number is the count of earlier replies in a model request

    def kill_once_at(point):
        if point in kill_points:
            kill_points.remove(point)
            command.kill()

    def respond_to_health_check(handler):
        kill_once_at("health check")
        respond_with("ok")(handler)

    def respond_to_model_request(request):
        kill_once_at(str(request).count("'assistant'"))
        return SCRIPT(request)

    backend.pages["/api"] = respond_to_health_check
    model.script = respond_to_model_request
    for _ in range(len(kill_points)):
        command.run_until_killed()
    for _ in range(2):
        assert run_cli(*command.arguments)[:2] == (0, "Posted.\n")
    assert backend.posts == ["All is well"]
    assert not kill_points
    assert not model.rejections
    assert journal.run("digest-2027-01-04").calls[-1].result.startswith("Not posted again")


@pytest.mark.slow
def test_kill_before_the_webhook_responds_leaves_the_post_in_doubt(backend, model, journal):
    command = KillableCommand(backend)
    backend.pages[WEBHOOK_PATH] = lambda handler: command.kill()
    command.run_until_killed()
    for _ in range(2):
        assert run_cli(*command.arguments)[0] == 3
    [pending] = journal.run("digest-2027-01-04").pending
    assert pending.kind == "in_doubt"
    journal.resolve(pending.id, "Seen in the channel.")
    assert run_cli(*command.arguments)[0] == 0
    assert backend.posts == ["All is well"]


@pytest.mark.slow
def test_sample_run_resumes_after_approval_in_another_process(model):
    status, stdout, stderr = run_cli("run", "oncall", "Write the digest", "--set", "sample=true", "--json")
    assert status == 3
    assert "channel received" not in stderr
    status, stdout, stderr = run_cli("approve", json.loads(stdout)["pending"][0]["id"])
    assert (status, stdout) == (0, "Posted.\n")
    assert stderr.count("The sample channel received: 'All is well'\n") == 1
