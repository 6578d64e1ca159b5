"""Real processes that are killed, are frozen, or compete for a run."""

import ctypes
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.server import ChatServer, by_step
from support.waiting import wait_until

from loopbook import Agent, NotFound
from loopbook.testing import ScriptedModel, call

pytestmark = [pytest.mark.slow, pytest.mark.only_on("sqlite", "postgres")]


class ProcessHarness:
    def __init__(self, stack, directory):
        self.stack = stack
        self.effects_file = directory / "effects"
        self.effects_file.touch()

    def serve_script(self, *replies):
        self.server = self.stack.enter_context(ChatServer(by_step(*replies)))

    def start(self, run_id="r", preexec_fn=None, **env):
        env = os.environ | self.server.env | {"PYTHONPATH": str(Path(__file__).parent.parent)} | env
        command = [sys.executable, "-B", "-m", "support.worker", run_id, self.effects_file]
        process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, preexec_fn=preexec_fn)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run(self, run_id="r", **settings):
        return self.start(run_id, **settings).communicate()[0].strip()

    def release(self):
        Path(f"{self.effects_file}.go").touch()

    @property
    def effects(self):
        return [line.split()[0] for line in self.effects_file.read_text().splitlines()]


@pytest.fixture
def harness(tmp_path):
    with ExitStack() as stack:
        harness = ProcessHarness(stack, tmp_path)
        yield harness
        assert harness.server.rejections == []


def test_write_is_in_doubt_after_a_kill_that_follows_its_effect(harness, journal):
    harness.serve_script(call("write", name="post", die=True), "done")
    assert harness.run() == ""
    assert journal.run("r").status == "interrupted"
    assert [run.id for run in journal.runs(status="interrupted")] == ["r"]
    harness.release()
    assert harness.run() == harness.run() == "waiting"
    [pending] = journal.run("r").pending
    assert (pending.kind, harness.effects) == ("in_doubt", ["post"])
    journal.resolve(pending.id, result="posted")
    assert (harness.run(), harness.effects, len(harness.server.bodies)) == ("done", ["post"], 2)


def test_nothing_is_repeated_after_a_kill_at_each_commit(harness, journal):
    harness.serve_script([call("read", name="a"), call("same", name="b")], call("write", name="c"), "done")
    kill_count = 0
    recorded_results = {}
    while kill_count < 25:
        try:
            run = journal.run("r")
        except NotFound:
            progress = 0
        else:
            for done in run.calls:
                assert done.result is None or recorded_results.setdefault(done.args["name"], done.result) == done.result
            for pending in run.pending:
                journal.resolve(pending.id, retry=True)
            # Past the resume, and past starting again what the last kill interrupted.
            progress = (
                len(run.events) + 2 * len(run.pending) + 1 + (run.events[-1].kind in ("requested", "call_started"))
            )
        if harness.run(DIE_AT_EVENT=str(progress + 1)) == "done":
            break
        kill_count += 1
    assert 13 <= kill_count < 25
    assert harness.effects == ["a", "b", "c"]
    assert len(harness.server.bodies) == 3


def test_finished_parallel_reads_keep_their_results_after_a_kill(harness, journal):
    harness.serve_script([call("read", name="a", hold=True), call("read", name="b"), call("read", name="c")], "done")
    process = harness.start()
    wait_until(
        lambda: len(harness.effects) == 3 and sum(bool(tool_call.result) for tool_call in journal.run("r").calls) == 2
    )
    process.kill()  # and not reaped, so a zombie
    wait_until(lambda: journal.run("r").status == "interrupted")
    harness.release()
    assert harness.run() == "done"
    assert Counter(harness.effects) == {"a": 2, "b": 1, "c": 1}
    assert [tool_call.result.split()[1] for tool_call in journal.run("r").calls] == ["a", "b", "c"]


def test_idempotent_call_is_retried_with_the_same_key_after_a_kill(harness):
    harness.serve_script(call("same", name="a", die=True), "done")
    harness.run()
    harness.release()
    assert harness.run() == "done"
    first, second = harness.effects_file.read_text().splitlines()
    assert first == second


@pytest.mark.parametrize(("name", "change"), [("read", {"READ_EFFECT": "write"}), ("write", {"WRITE_EFFECT": "read"})])
def test_stricter_of_the_old_and_the_new_effect_applies(harness, name, change):
    harness.serve_script(call(name, name="a", die=True), "done")
    harness.run()
    harness.release()
    assert (harness.run(**change), harness.effects) == ("waiting", ["a"])


def test_lease_is_renewed_during_a_long_tool_call(harness, journal):
    harness.serve_script(call("write", name="a", hold=True), "done")
    process = harness.start(LEASE_SECONDS="1.5")
    wait_until(lambda: harness.effects)
    time.sleep(1.7)  # the other process reads the real clock
    assert harness.run().startswith(f"RunBusy: Run r is being worked on by process {process.pid}")
    assert journal.run("r").status == "running"
    harness.release()
    assert (process.communicate()[0], harness.effects) == ("done\n", ["a"])


def test_replaced_owner_can_neither_append_nor_write(harness, journal):
    harness.serve_script([call("read", name="a", hold=True), call("write", name="b")], "done")
    frozen = harness.start(LEASE_SECONDS="1")
    wait_until(lambda: harness.effects)
    journal.db.write(lambda _: frozen.send_signal(signal.SIGSTOP))  # while it cannot be holding the write lock
    wait_until(lambda: journal.run("r").status == "interrupted")
    harness.release()
    assert harness.run() == "done"
    events = journal.run("r").events
    frozen.send_signal(signal.SIGCONT)
    assert frozen.communicate()[0].startswith("LeaseLost")
    assert (harness.effects, journal.run("r").events) == (["a", "a", "b"], events)


@pytest.mark.parametrize("name", ["hurried", "hurried_async"])
def test_timed_out_thread_does_not_block_exit(harness, name):
    harness.serve_script(call(name, name="a", hold=True))
    assert harness.run() == "waiting"


def test_cancel_reaches_another_process(harness, journal):
    harness.serve_script(call("read", name="a", hold=True))
    process = harness.start()
    wait_until(lambda: harness.effects)
    journal.cancel("r")
    assert process.communicate()[0] == "cancelled\n"


def test_simultaneous_approvals_and_resumes_execute_once(harness, journal):
    harness.serve_script(call("guarded", name="a"), "done")
    assert harness.run() == "waiting"
    program = "import sys, loopbook; journal = loopbook.Journal(); print(flush=True); journal.approve(input())"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    deciders = [subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) for _ in range(3)]
    assert [decider.stdout.readline() for decider in deciders] == ["\n"] * 3
    pending_id = journal.run("r").pending[0].id
    for decider in deciders:
        print(pending_id, file=decider.stdin, flush=True)
    assert sorted("already decided" in decider.communicate()[1] for decider in deciders) == [False, True, True]
    outcomes = [process.communicate()[0] for process in [harness.start() for _ in range(3)]]
    assert "done\n" in outcomes
    assert all(text.startswith(("done", "RunBusy")) for text in outcomes)
    assert harness.effects == ["a"]


def test_many_processes_create_and_share_one_journal(harness, journal):
    harness.serve_script(*[call("write", name=str(n)) for n in range(30)], "done")
    assert [process.communicate()[0] for process in [harness.start(f"r{n}") for n in range(6)]] == ["done\n"] * 6
    assert len(harness.effects) == 180
    assert len(journal.runs(status="done")) == 6


@pytest.mark.only_on("sqlite")
def test_full_disk_loses_no_write(harness, journal):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    harness.serve_script(*[call("write", name=str(n)) for n in range(30)], "done")
    outcome = harness.run(preexec_fn=limit_file_size)
    assert outcome.startswith("JournalError")
    assert "full" in outcome
    assert 0 < len(harness.effects) < 30
    while harness.run() == "waiting":
        journal.resolve(journal.run("r").pending[0].id, result="it happened")
    assert harness.effects == [str(n) for n in range(30)]


@pytest.mark.only_on("sqlite")
def test_read_only_journal_is_readable_and_runs_no_tool(harness, journal):
    def drop_permission_override():
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE

    harness.serve_script(call("write", name="a"), "done")
    assert harness.run("first") == "done"
    os.chmod(journal.location, 0o400)
    outcome = harness.run("second", preexec_fn=drop_permission_override)
    assert "read-only" in outcome
    assert harness.effects == ["a"]
    assert journal.run("first").output == "done"


def answer_in_a_fork(prompt):
    return Agent(ScriptedModel("ok")).run(prompt).id


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_can_run_agents(harness, journal):
    harness.serve_script()
    ids = [answer_in_a_fork("parent")]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        ids += pool.map(answer_in_a_fork, "abcd")
    ids.append(answer_in_a_fork("parent again"))
    assert {run.id for run in journal.runs(status="done")} == set(ids)


@pytest.mark.only_on("sqlite")
def test_short_soak_finds_no_violation():
    soak = Path(__file__).parents[2] / "benchmarks" / "soak.py"
    done = subprocess.run([sys.executable, soak, "--faults", "300"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert " 0 writes\n" not in done.stdout
