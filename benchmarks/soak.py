"""Inject faults into competing processes, and count outside the journal what they repeated or lost.

    python benchmarks/soak.py [--faults 10000] [--processes 4] [--seed 0]

The processes share one journal and compete for the runs of a three-level team whose model retries every failed call.
The faults are `kill -9`, tool errors, provider outages, denials, foreign readers of the journal's files, and forks.
The seed fixes the random choices, but not the scheduling of the processes. The exit status is 1 on any violation.
"""

import argparse
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

from loopbook import AlreadyDecided, LoopbookError, NotFound, RunBusy

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.simulation.audit import VIOLATION_KINDS, find_violations, open_stored_journal, record_results
from support.simulation.ledger import Ledger
from support.simulation.workload import Workload

KILL = "kill -9"
KILL_FRACTION = 0.05
HANG_TIMEOUT_SECONDS = 60
MAX_FINAL_RESUMES = 50
MAX_VIOLATIONS = 1_000


class Soak:
    def __init__(self, directory, seed, process_count):
        self.rng = random.Random(seed)
        self.process_count = process_count
        self.journal_path = directory / "journal.db"
        self.ledger = Ledger(directory / "ledger.jsonl")
        self.workload = Workload(random.Random(seed), self.ledger, self.journal_path, max_latency_seconds=0.002)
        self.agent = self.workload.build_agent(journal=self.journal_path)

    def inject_faults(self, fault_count):
        """Kill workers at random until the ledger has `fault_count` faults. The workers inject the other kinds."""
        counts = self.ledger.fault_counts
        self.warm_up()
        pids = [self.start_worker() for _ in range(self.process_count)]
        try:
            # A damaged journal fails every run before any fault is injected, so the loop also ends on violations.
            while counts.total() < fault_count and len(self.ledger.violations) < MAX_VIOLATIONS:
                index = self.rng.randrange(self.process_count)
                if not self.wait_for_activity(pids[index]):
                    self.ledger.append("violation", "process errors", f"worker {pids[index]} hung or exited")
                    return
                time.sleep(self.rng.uniform(0, 0.01))
                if counts[KILL] < KILL_FRACTION * counts.total():
                    self.kill_worker(pids.pop(index))
                    self.ledger.append("fault", KILL)
                    pids.append(self.start_worker())
        finally:
            for pid in pids:
                self.kill_worker(pid)

    def warm_up(self):
        """Load the lazy imports before the first fork, so that kills interrupt runs and not imports."""
        workload = Workload(random.Random(0), Ledger(self.ledger.path.with_name("warm-up.jsonl")))
        agent = workload.build_agent(journal=":memory:")
        for index in range(20):
            agent.run(f"warm-up {index}")
        # That leaves loopbook's idle threads behind. It must survive a fork in that state.
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)

    def wait_for_activity(self, pid):
        """Return whether worker `pid` appends to the ledger before it exits or the timeout expires."""
        self.ledger.refresh()
        entry_count = self.ledger.entry_counts_by_pid[pid]
        deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
        while self.ledger.entry_counts_by_pid[pid] == entry_count:
            if time.monotonic() > deadline or has_exited(pid):
                return False
            time.sleep(0.005)
            self.ledger.refresh()
        return True

    def start_worker(self):
        worker_seed = self.rng.getrandbits(64)
        supervisor_pid = os.getpid()
        if pid := os.fork():
            return pid
        try:
            self.workload.rng.seed(worker_seed)
            while os.getppid() == supervisor_pid:
                self.advance_run(self.choose_run_id())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def kill_worker(self, pid):
        os.kill(pid, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if exit_code != -signal.SIGKILL:
            self.ledger.append("violation", "process errors", f"worker {pid} exited with code {exit_code}")

    def get_unfinished_run_ids(self):
        self.ledger.refresh()
        return sorted(self.ledger.started_run_ids - self.ledger.finished_run_ids)

    def choose_run_id(self):
        run_ids = self.get_unfinished_run_ids()
        if len(run_ids) >= 2 * self.process_count:
            return self.workload.rng.choice(run_ids)
        run_id = f"{self.workload.rng.getrandbits(48):x}"
        self.ledger.append("started", run_id)
        return run_id

    def advance_run(self, run_id):
        """Start or resume a run, then decide its pending items."""
        self.workload.root_id = run_id
        try:
            # Another process may hold the run, or decide an item first.
            with suppress(RunBusy, AlreadyDecided, NotFound):
                run = self.agent.run(run_id, id=run_id)
                record_results(self.ledger, run)
                for pending in run.pending:
                    self.workload.decide_pending(self.agent.journal, pending)
        except Exception as error:
            self.ledger.append("violation", "process errors", f"{run_id}: {error!r}")

    def finish_runs(self):
        self.workload.model.injects_faults = False
        for _ in range(MAX_FINAL_RESUMES):
            for run_id in self.get_unfinished_run_ids():
                self.advance_run(run_id)

    def audit_journal(self):
        try:
            return list(find_violations(self.ledger, open_stored_journal(self.journal_path)))
        except (LoopbookError, sqlite3.DatabaseError) as error:
            lost_runs = [("lost runs", f"{run_id}: {error}") for run_id in self.ledger.finished_run_ids]
            return [*self.ledger.violations, *lost_runs, ("process errors", repr(error))]


def has_exited(pid):
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def print_counts(title, counts):
    print(title)
    for name, count in counts.items():
        print(f"{count:9,} {name}")


def print_report(ledger, violations):
    print_counts("Faults", dict(sorted(ledger.fault_counts.items())) | {"in total": ledger.fault_counts.total()})
    workload_counts = {
        "runs": len(ledger.started_run_ids),
        "calls": len(ledger.observed_results),
        "writes": len(ledger.effect_keys),
        "permitted repeats (unclassified error, then another successful write)": ledger.permitted_repeat_count,
    }
    print_counts("Workload", workload_counts)
    print_counts("Violations", dict.fromkeys(VIOLATION_KINDS, 0) | Counter(kind for kind, _ in violations))
    for kind, detail in violations[:20]:
        print(f"{kind}: {detail}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=10_000, help="the minimum number of faults to inject")
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", type=Path, help="a new directory in which to keep the journal and the ledger")
    arguments = parser.parse_args()
    if min(arguments.faults, arguments.processes) < 1:
        parser.error("--faults and --processes must be at least 1")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory, "soak")
        directory.mkdir(parents=True)
        soak = Soak(directory, arguments.seed, arguments.processes)
        soak.inject_faults(arguments.faults)
        soak.finish_runs()
        violations = soak.audit_journal()
    print_report(soak.ledger, violations)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
