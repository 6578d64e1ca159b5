"""A write that is running when its run is cancelled, or when its process is terminated."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from support.waiting import wait_until

from loopbook import RETRY, Agent, tool
from loopbook.testing import ScriptedModel, call
from loopbook.tools import invoke

PROGRAM = """
import asyncio, concurrent.futures, multiprocessing, os, subprocess, sys, time
from loopbook import Agent
from loopbook.testing import ScriptedModel, call

def pay():
    open("started", "w").close()
    {body}
    return "paid"

agent = Agent(ScriptedModel(call("pay"), "done"), tools=[pay])
if __name__ == "__main__":
    {entry}
"""
RUN = "agent.run('go', id='r')"
SHELL_COMMAND = "touch running; until [ -e release ]; do sleep 0.05; done; touch paid"


@contextmanager
def start_program(directory, body, entry=RUN):
    (directory / "program.py").write_text(PROGRAM.format(body=body, entry=entry or "pass"))
    arguments = ["program.py"] if entry else ["-m", "loopbook", "run", "program.py:agent", "go", "--id", "r"]
    with subprocess.Popen([sys.executable, *arguments], cwd=directory, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: (directory / "started").exists() or process.poll() is not None)
            yield process
        finally:
            process.kill()
            (directory / "release").touch()


@pytest.mark.parametrize(
    ("number", "entry", "exit_status"),
    [
        (signal.SIGTERM, RUN, -signal.SIGTERM),
        (signal.SIGTERM, "asyncio.run(agent.arun('go', id='r'))", -signal.SIGTERM),
        (signal.SIGINT, RUN, -signal.SIGINT),
        (signal.SIGTERM, None, 130),
    ],
    ids=["sigterm", "sigterm-async", "sigint", "sigterm-cli"],
)
@pytest.mark.slow
def test_a_signal_lets_the_write_finish(tmp_path, journal, number, entry, exit_status):
    with start_program(tmp_path, "time.sleep(1)", entry) as process:
        process.send_signal(number)
        assert process.wait() == exit_status
    run = journal.run("r")
    assert (run.status, run.calls[0].result) == ("interrupted", "paid")


def test_a_second_sigint_exits_before_the_write_finishes(tmp_path, journal):
    with start_program(tmp_path, "time.sleep(3)") as process:
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        process.wait()
    assert journal.run("r").calls[0].result is None


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("method", ["journal", "task", "stream"])
def test_cancellation_lets_the_write_finish(journal, method, is_async):
    started = threading.Event()

    def pay():
        started.set()
        time.sleep(0.3)
        return "paid"

    async def apay():
        return await asyncio.to_thread(pay)

    model = ScriptedModel([call("pay"), call("pay")], "done")
    agent = Agent(model, tools=[tool(name="pay")(apay if is_async else pay)])

    async def run_and_cancel():
        task = asyncio.create_task(agent.arun("go", id="r"))
        await asyncio.to_thread(started.wait)
        if method == "task":
            task.cancel()
        else:
            await asyncio.to_thread(journal.cancel, "r")
        await asyncio.wait([task])
        assert task.cancelled() == (method == "task")

    if method == "stream":
        for event in agent.stream("go", id="r"):
            if event.kind == "call_started":
                break
    else:
        asyncio.run(run_and_cancel())
    run = journal.run("r")
    assert [each.result == "paid" for each in run.calls] == [True, False]
    assert (run.status, list(run.pending)) == ("cancelled" if method == "journal" else "interrupted", [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_no_retry_while_the_subprocess_of_a_dead_process_runs(tmp_path, monkeypatch, number):
    executions = []

    @tool(reconcile=lambda: "paid" if (tmp_path / "paid").exists() else RETRY)
    def pay():
        executions.append("second")

    agent = Agent(ScriptedModel("done"), tools=[pay])
    with start_program(tmp_path, f"subprocess.run({SHELL_COMMAND!r}, shell=True)") as process:
        wait_until((tmp_path / "running").exists)
        while process.poll() is None:
            process.send_signal(number)
            time.sleep(0.05)
        with monkeypatch.context() as patch:
            patch.setattr(invoke, "ABANDONED_WRITE_TIMEOUT_SECONDS", 0.1)
            assert (agent.resume("r").status, executions) == ("waiting", [])
    assert (agent.resume("r").calls[0].result, executions) == ("paid", [])


@pytest.mark.skipif(sys.platform != "linux", reason="markers need memfd_create")
@pytest.mark.parametrize(
    "body",
    [
        "os.system(COMMAND)",
        "concurrent.futures.ThreadPoolExecutor().submit(subprocess.run, COMMAND, shell=True).result()",
        *(
            f"child = multiprocessing.get_context({method!r}).Process(target=os.system, args=[COMMAND]); "
            "child.start(); child.join()"
            for method in ("fork", "spawn", "forkserver")
        ),
    ],
    ids=["system", "thread", "fork", "spawn", "forkserver"],
)
@pytest.mark.slow
def test_no_retry_while_a_child_outlives_a_kill(tmp_path, monkeypatch, body):
    executions = []

    @tool(reconcile=lambda: "paid" if (tmp_path / "paid").exists() else RETRY)
    def pay():
        executions.append("second")

    agent = Agent(ScriptedModel("done"), tools=[pay])
    with start_program(tmp_path, body.replace("COMMAND", repr(SHELL_COMMAND))) as process:
        wait_until((tmp_path / "running").exists)
        process.kill()
        process.wait()
        with monkeypatch.context() as patch:
            patch.setattr(invoke, "ABANDONED_WRITE_TIMEOUT_SECONDS", 0.1)
            assert (agent.resume("r").status, executions) == ("waiting", [])
    assert (agent.resume("r").calls[0].result, executions) == ("paid", [])


def test_no_retry_while_a_descendant_outlives_a_timeout(tmp_path, monkeypatch, journal):
    monkeypatch.setattr(invoke, "ABANDONED_WRITE_TIMEOUT_SECONDS", 0.1)
    executions = []

    @tool(reconcile=lambda: RETRY)
    def pay():
        executions.append("pay")
        subprocess.run(f"({SHELL_COMMAND}) & wait", shell=True, cwd=tmp_path, timeout=0.5)

    agent = Agent(ScriptedModel(call("pay"), "done"), tools=[pay])
    try:
        [pending] = agent.run("go", id="r").pending
        journal.resolve(pending.id, retry=True)
        assert (agent.resume("r").status, executions) == ("stopped", ["pay"])
    finally:
        (tmp_path / "release").touch()
