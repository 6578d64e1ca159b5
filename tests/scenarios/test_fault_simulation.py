"""A seeded simulation of the whole fault model, with steering, cancellation, step limits and compaction."""

import asyncio
import json
import random
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support.simulation.audit import find_violations, open_stored_journal, record_results, walk_calls
from support.simulation.faults import ERROR_PHASES, FORKS, READERS
from support.simulation.ledger import Ledger
from support.simulation.workload import Workload

from loopbook import Context, Limits, UsageError
from loopbook.core import state
from loopbook.journal.fault_injection import Crash, FaultInjectingDatabase, SimulatedCrashError, count_events
from loopbook.runtime import subagents
from loopbook.testing.faults import PHASES
from loopbook.toolkits.code_mode.interpreter import DIVERGENCE_ERROR
from loopbook.tools.executor import ToolExecutor

RUN_ID = "root"
FAULTY_TURN_COUNT = 16
MAX_TURN_COUNT = 80
MAX_EXTRA_SEEDS = 40
COMMON_FAULTS = ("crash", "cancellation", "denial")


class Simulation:
    """With `on_disk`, tools also read the journal's files and fork."""

    takes_messages = True

    def __init__(self, seed, directory, on_disk=False):
        directory.mkdir()
        self.seed = seed
        self.rng = random.Random(seed)
        self.journal_path = directory / "journal.db" if on_disk else None
        self.database = FaultInjectingDatabase(location=str(self.journal_path or ":memory:"))
        self.journal = self.database.create_journal()
        self.ledger = Ledger(directory / "ledger.jsonl")
        self.workload = Workload(self.rng, self.ledger, self.journal_path)
        self.workload.on_activity = self.steer_or_cancel
        self.workload.root_id = RUN_ID
        self.agent = self.workload.build_agent(journal=self.journal, context=Context(budget=2_500))
        self.steering_messages = []

    def steer_or_cancel(self):
        if self.database.has_crashed or not self.workload.should_inject(0.04):
            return
        if self.rng.random() < 0.4 or not self.takes_messages:
            self.journal.cancel(RUN_ID)
            self.ledger.append("fault", "cancellation")
            return
        text = f"message {self.rng.random()}"
        with suppress(UsageError):  # The run is done or cancelled.
            self.journal.steer(RUN_ID, text)
            self.steering_messages.append(text)
            self.ledger.append("progress", RUN_ID)

    async def execute_turn(self):
        """Start, continue or resume the run, until it returns or crashes."""
        if self.workload.should_inject(0.5):
            event_number = self.database.read(count_events) + self.rng.randint(1, 25)
            self.database.crash = Crash(event_number, self.rng.choice(PHASES))
        step_limit = self.rng.randint(1, 30) if self.workload.should_inject(0.3) else None
        agent = self.agent.using(limits=Limits(steps=step_limit, repeats=None))
        try:
            if not self.journal.runs():
                await agent.arun(f"task {self.seed}", id=RUN_ID)
            elif self.takes_messages and self.workload.should_inject(0.8 if self.journal.runs(status="done") else 0.1):
                self.ledger.append("progress", RUN_ID)
                await agent.asend(RUN_ID, "message")
            else:
                await agent.aresume(RUN_ID)
        except SimulatedCrashError:
            self.ledger.append("fault", "crash")
        self.database.restart()

    async def execute(self):
        self.ledger.append("started", RUN_ID)
        for turn in range(MAX_TURN_COUNT):
            self.workload.model.injects_faults = turn < FAULTY_TURN_COUNT
            await self.execute_turn()
            if not self.journal.runs():
                continue
            run = self.journal.run(RUN_ID)
            record_results(self.ledger, run)
            if run.status == "done" and turn >= FAULTY_TURN_COUNT:
                self.check_steering_messages(run)
                return
            for pending in run.pending:
                if not self.workload.should_inject(0.2):  # Some items stay pending across a resume.
                    self.workload.decide_pending(self.journal, pending)
            self.steer_or_cancel()
        self.ledger.append("violation", "unfinished runs", f"{run.status}: {run.reason}")

    def check_steering_messages(self, run):
        counts = Counter(message.text for message in run.messages)
        for text in self.steering_messages:
            if counts[text] != 1:
                self.ledger.append("violation", "misdelivered messages", f"{text!r} arrived {counts[text]} times")

    def find_violations(self):
        asyncio.run(self.execute())
        journal = open_stored_journal(self.journal_path) if self.journal_path else self.journal
        return [f"seed {self.seed}: {kind}: {detail}" for kind, detail in find_violations(self.ledger, journal)]


class WorkflowSimulation(Simulation):
    takes_messages = False

    def __init__(self, seed, directory, on_disk=False):
        super().__init__(seed, directory, on_disk)
        self.agent = self.workload.build_workflow(seed, journal=self.journal).agent


class ScriptSimulation(Simulation):
    takes_messages = False

    def __init__(self, seed, directory, on_disk=False):
        super().__init__(seed, directory, on_disk)
        self.agent = self.workload.build_script_agent(seed, journal=self.journal)

    async def execute(self):
        await super().execute()
        for script_call in self.journal.run(RUN_ID).view.calls:
            self.check_script_result(script_call)

    def check_script_result(self, script_call):
        """A script ends for its own reasons only, and then the model is told of each write that took place."""
        result = script_call.result
        if DIVERGENCE_ERROR.rstrip(".") in result.text or "no step will provide" in result.text:
            self.ledger.append("violation", "diverged scripts", result.text)
        if not (result.is_error and script_call.child_run_id):
            return
        self.ledger.append("fault", "script failure")
        scripts = [child for child in self.journal.run(RUN_ID).children if child.id == script_call.child_run_id]
        for _, inner_call in walk_calls(scripts[0]) if scripts else ():
            operation = inner_call.args.get("operation")
            if self.ledger.get_effect_keys(operation) and operation not in result.text:
                self.ledger.append("violation", "unreported writes", f"{operation}: {inner_call.result}")


def run_simulations(seeds, directory, required_faults, on_disk=False, simulation_class=Simulation):
    """Return the violations in `seeds`, and in as many further seeds as it takes to inject each of `required_faults`.

    Timers and threads change the order in which tasks draw random numbers, so a seed does not fix the faults.
    """
    violations = []
    missing_faults = set(required_faults)
    for seed in range(seeds.start, seeds.stop + MAX_EXTRA_SEEDS):
        simulation = simulation_class(seed, directory / str(seed), on_disk)
        violations += simulation.find_violations()
        missing_faults -= simulation.ledger.fault_counts.keys()
        if seed >= seeds[-1] and not missing_faults:
            return violations
    raise AssertionError(f"No seed injected {sorted(missing_faults)}. Violations: {violations}")


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.slow)], ids=str)
def test_invariants_hold_under_crashes_errors_outages_and_denials(tmp_path, seeds):
    required_faults = {
        *COMMON_FAULTS,
        *(f"provider outage at depth {depth}" for depth in range(3)),
        *(f"{error_class} error {phase} the effect" for error_class, phase in ERROR_PHASES),
    }
    assert run_simulations(seeds, tmp_path, required_faults) == []


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 20), marks=pytest.mark.slow)], ids=str)
def test_invariants_hold_in_a_workflow(tmp_path, seeds):
    required_faults = {*COMMON_FAULTS, "unknown-outcome error after the effect"}
    assert run_simulations(seeds, tmp_path, required_faults, simulation_class=WorkflowSimulation) == []


@pytest.mark.slow
def test_invariants_hold_in_scripts(tmp_path):
    required_faults = {*COMMON_FAULTS, "script failure", "provider outage at depth 2"}
    assert run_simulations(range(20), tmp_path, required_faults, simulation_class=ScriptSimulation) == []


READERS_AND_FORKS_PROGRAM = """
import json, pathlib, runpy, sys
from support.simulation import workload
workload.READER_RATE, workload.FORK_RATE = 0.5, 0.3
run_simulations = runpy.run_path(sys.argv[1])["run_simulations"]
print(json.dumps(run_simulations(range(6), pathlib.Path(sys.argv[2]), sys.argv[3:], on_disk=True)))
"""


@pytest.mark.slow
def test_invariants_hold_under_foreign_readers_and_forks(tmp_path):
    required_faults = [f"foreign reader: {reader.__name__}" for reader in READERS]
    required_faults += [f"fork: {fork.__name__}" for fork in FORKS]
    # It needs its own process: filelock, once another test has imported it, refuses concurrent forks.
    command = [sys.executable, "-W", "ignore", "-c", READERS_AND_FORKS_PROGRAM, __file__, tmp_path, *required_faults]
    assert json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1])) == []


def rerun_interrupted_writes(monkeypatch):
    monkeypatch.setattr(ToolExecutor, "_find_interrupted_write", lambda *_: None)


def skip_approval(monkeypatch):
    monkeypatch.setattr(ToolExecutor, "needs_authorization", lambda *_: False)


def omit_writes_from_failures(monkeypatch):
    monkeypatch.setattr(subagents, "_describe_writes", lambda _: ())


def deliver_messages_between_call_and_result(monkeypatch):
    enqueue_message = state.RunState._enqueue_message

    def enqueue_and_release(self, *arguments):
        enqueue_message(self, *arguments)
        self.conversation.release_queued_messages()

    monkeypatch.setattr(state.RunState, "_enqueue_message", enqueue_and_release)


@pytest.mark.parametrize(
    ("simulation_class", "inject_bug", "expected_kind"),
    [
        (Simulation, rerun_interrupted_writes, "repeated writes"),
        (Simulation, skip_approval, "unapproved writes"),
        (Simulation, deliver_messages_between_call_and_result, "invalid requests"),
        (ScriptSimulation, rerun_interrupted_writes, "repeated writes"),
        (ScriptSimulation, omit_writes_from_failures, "unreported writes"),
    ],
)
@pytest.mark.slow
def test_simulation_detects_injected_bug(monkeypatch, tmp_path, simulation_class, inject_bug, expected_kind):
    inject_bug(monkeypatch)
    simulations = (simulation_class(seed, tmp_path / str(seed)) for seed in range(60))
    assert any(expected_kind in violation for simulation in simulations for violation in simulation.find_violations())
