"""Workers on a real Temporal and a real PostgreSQL, with their side effects counted outside the journal.

    python benchmarks/cluster.py chaos [--runs 1000] [--workers 4]   # random kills, and a crash of PostgreSQL
    python benchmarks/cluster.py calm [--runs 1000] [--workers 4]    # no faults: speed, CPU, rows and bytes
    python benchmarks/cluster.py hold [--runs 1000] [--workers 4]    # the cost of runs that are in a slow step
    python benchmarks/cluster.py takeover [--trials 5]               # seconds until a lost worker's runs resume

A run has five steps: a read, a write, two reads, a write, and the answer. In one run of ten the second write needs
approval. Each result is about 1 kB. Tools log to a plain file, and a write in doubt is resolved from that file.
The model is a loopback server that replies immediately. Each worker has its own machine id, so the others detect its
death only when its lease expires.
"""

import argparse
import math
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from loopbook import Agent, Journal, ToolContext, temporal, tool
from loopbook.journal import leases
from loopbook.testing import call

# `support` is imported only by the supervisor, so that it does not count in the workers' memory.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

STEPS_PER_RUN = 5
WRITE_POSITIONS = ("2", "4")
TAKEOVER_RUN_COUNT = 10
EFFECT_LOG = Path("effects")


class Effect(NamedTuple):
    run_id: str
    position: str  # of the call in the script
    token: str


def build_reply(request):
    messages = request["messages"]
    prompt = messages[0]["content"]
    if prompt == "hold":
        return call("hold")
    second_write_tool = "guarded" if prompt.endswith("0") else "write"
    replies = [
        call("read", position="1"),
        call("write", position="2"),
        [call("read", position="3.1"), call("read", position="3.2")],
        call(second_write_tool, position="4"),
        "Done.",
    ]
    return replies[sum(message["role"] == "assistant" for message in messages)]


def build_agent():
    """Called in each worker process."""
    leases._get_machine_id = lambda: f"machine-{os.getpid()}"

    def log_effect(position: str, context: ToolContext):
        token = os.urandom(6).hex()
        time.sleep(random.random() / 50)
        with EFFECT_LOG.open("a") as file:
            file.write(f"{context.run_id} {position} {token}\n")
        time.sleep(random.random() / 50)
        return f"{token} {os.urandom(500).hex()}"

    def hold(context: ToolContext):
        log_effect("held", context)
        time.sleep(600)

    tools = [
        tool(name="read", effect="read")(log_effect),
        tool(effect="read", timeout=None)(hold),
        tool(name="write")(log_effect),
        tool(name="guarded", approval=True)(log_effect),
    ]
    return Agent(name="bench", tools=tools)


def read_effects():
    return [Effect(*line.split()) for line in EFFECT_LOG.read_text().splitlines()]


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def format_durations(seconds):
    return f"{statistics.median(seconds):.1f} s (median) and {max(seconds):.1f} s (maximum)"


def get_cpu_ms(process):
    """Return the CPU time of `process` and its children, including those that have exited."""
    return 1000 * sum(sum(member.cpu_times()[:4]) for member in (process, *process.children()))


class Worker:
    def __init__(self, concurrency):
        spec = f"{__file__}:build_agent"
        command = [sys.executable, "-m", "loopbook", "worker", spec, f"--concurrency={concurrency}"]
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as log:
            self.process = psutil.Popen(command, stderr=log)
        self.log_path = Path(log.name)

    def is_ready(self):
        return b"Ready" in self.log_path.read_bytes()

    def close(self):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, stack):
        from support import servers
        from support.server import ChatServer

        self.stack = stack
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(chdir(directory))
        self.postgres = stack.enter_context(servers.run_postgres())
        self.temporal = stack.enter_context(servers.run_temporal())
        self.model = stack.enter_context(ChatServer(build_reply, remember=False))
        for name in list(os.environ):
            if name.startswith(("TEMPORAL_", "OPENAI_")):
                del os.environ[name]
        os.environ.update(
            self.model.env, LOOPBOOK_JOURNAL=self.postgres.build_url(), TEMPORAL_ADDRESS=self.temporal.address
        )
        os.environ["TEMPORAL_CONFIG_FILE"] = os.path.abspath("temporal.toml")
        EFFECT_LOG.touch()
        self.journal = Journal()
        self.decision_counts = Counter()

    def start_worker(self, concurrency=20):
        worker = Worker(concurrency)
        self.stack.callback(worker.close)
        return worker

    def start_ready_worker(self):
        worker = self.start_worker()
        wait_until(worker.is_ready)
        return worker

    def query_scalar(self, query):
        return self.journal.db.read(lambda sql: sql(query))[0][0]

    def count_done_runs(self):
        return self.query_scalar("SELECT count(*) FROM runs WHERE status = 'done'")

    def find_leased_run_ids(self, worker):
        owner_pattern = f"machine-{worker.process.pid} %"
        return self.query_scalar(f"SELECT array_agg(id) FROM runs WHERE owner LIKE '{owner_pattern}'") or []

    def find_resume_delay(self, run_id, killed_at):
        for event in self.journal.run(run_id).events:
            if event.kind == "resumed" and event.at > killed_at:
                return event.at - killed_at
        return None

    def decide_pending_items(self):
        for run in self.journal.runs(status="waiting"):
            for pending in run.pending:
                self.decision_counts[self.decide_item(pending)] += 1

    def decide_item(self, pending):
        """Decide one pending item, and return a label for the decision."""
        if pending.kind == "approval":
            self.journal.approve(pending.id)
            return "approved"
        for effect in read_effects():
            if effect.run_id == pending.run_id and effect.position == pending.args["position"]:
                self.journal.resolve(pending.id, effect.token)
                return "in doubt, had happened"
        self.journal.resolve(pending.id, retry=True)
        return "in doubt, had not happened"

    def measure_usage(self, workers):
        """Return the cumulative resource usage, by label."""
        tables = ("runs", "events", "inbox", "run_blobs", "queue")
        queries = {
            "rows": "SELECT " + " + ".join(f"(SELECT count(*) FROM {table})" for table in tables),
            "bytes of tables and indexes": "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
            "bytes of WAL": "SELECT pg_current_wal_lsn() - '0/0'",
            "write transactions": "SELECT pg_snapshot_xmax(pg_current_snapshot())",
        }
        usage = Counter({label: int(self.query_scalar(query)) for label, query in queries.items()})
        usage["ms of CPU in workers"] = sum(get_cpu_ms(worker.process) for worker in workers)
        usage["ms of CPU in PostgreSQL"] = get_cpu_ms(psutil.Process(self.postgres.process.pid))
        usage["ms of CPU in Temporal"] = get_cpu_ms(psutil.Process(self.temporal.process.pid))
        return usage


class FaultInjector:
    """Replaces a random member of `workers` every few seconds, and crashes PostgreSQL once, halfway through."""

    def __init__(self, cluster, workers, seed):
        self.cluster = cluster
        self.workers = workers
        self.rng = random.Random(seed)
        self.next_kill_at = time.monotonic()
        self.kill_count = 0
        self.crash_count = 0
        self.orphaned_runs = []  # (run id, time of the kill)

    def inject_due_faults(self, done_fraction):
        ready_workers = [worker for worker in self.workers if worker.is_ready()]
        if time.monotonic() > self.next_kill_at and len(ready_workers) > len(self.workers) / 2:
            self.replace_worker(self.rng.choice(ready_workers))
        if not self.crash_count and done_fraction > 0.5:
            self.cluster.postgres.restart(crash=True, downtime_seconds=3)
            self.crash_count += 1

    def replace_worker(self, worker):
        self.workers.remove(worker)
        worker.process.kill()
        self.orphaned_runs += [(run_id, time.time()) for run_id in self.cluster.find_leased_run_ids(worker)]
        self.workers.append(self.cluster.start_worker())
        self.kill_count += 1
        self.next_kill_at = time.monotonic() + self.rng.uniform(1, 5)

    def print_resume_delays(self):
        delays = [self.cluster.find_resume_delay(run_id, killed_at) for run_id, killed_at in self.orphaned_runs]
        delays = [delay for delay in delays if delay is not None]
        if delays:
            print(f"{len(delays)} runs lost their worker, and resumed after {format_durations(delays)}")


def benchmark_load(cluster, arguments, injects_faults):
    workers = [cluster.start_worker() for _ in range(arguments.workers)]
    wait_until(lambda: all(worker.is_ready() for worker in workers))
    baseline_usage = cluster.measure_usage(workers)
    injector = FaultInjector(cluster, workers, arguments.seed)
    start = time.monotonic()
    run_ids = [temporal.submit("bench", f"Task {index}").id for index in range(arguments.runs)]
    while True:
        done_count = cluster.count_done_runs()
        if done_count >= arguments.runs or time.monotonic() > start + arguments.timeout:
            break
        if injects_faults:
            injector.inject_due_faults(done_count / arguments.runs)
        cluster.decide_pending_items()
        time.sleep(0.5)

    seconds = time.monotonic() - start
    step_count = done_count * STEPS_PER_RUN
    print(
        f"{done_count} runs in {seconds:.0f} s: {done_count / seconds:.1f} runs/s, {step_count / seconds:.0f} steps/s"
    )
    print(f"{injector.kill_count} kills, {injector.crash_count} crash of PostgreSQL, {dict(cluster.decision_counts)}")
    if injects_faults:
        injector.print_resume_delays()
    else:
        for label, amount in (cluster.measure_usage(workers) - baseline_usage).items():
            print(f"{amount / step_count:9,.1f} {label} per step")
        print(f"{max(worker.process.memory_info().rss for worker in workers) / 1e6:9.0f} MB in the largest worker")

    violations = count_violations(cluster, run_ids)
    print(", ".join(f"{count} {label}" for label, count in violations.items()))
    return 1 if any(violations.values()) else 0


def count_violations(cluster, run_ids):
    effects = read_effects()
    effect_counts = Counter((effect.run_id, effect.position) for effect in effects)
    write_counts = [effect_counts[run_id, position] for run_id in run_ids for position in WRITE_POSITIONS]
    runs = [cluster.journal.run(run_id) for run_id in run_ids]
    recorded_effects = [
        Effect(run.id, tool_call.args["position"], (tool_call.result or "")[:12])
        for run in runs
        for tool_call in run.calls
    ]
    logged_effects = set(effects)
    return {
        "lost runs": sum(run.status != "done" for run in runs),
        "repeated writes": sum(count > 1 for count in write_counts),
        "missing writes": write_counts.count(0),
        "results that no tool returned": sum(effect not in logged_effects for effect in recorded_effects),
        "invalid requests": len(cluster.model.rejections),
    }


def benchmark_slow_steps(cluster, arguments):
    concurrency = math.ceil(arguments.runs / arguments.workers)
    workers = [cluster.start_worker(concurrency) for _ in range(arguments.workers)]
    for _ in range(arguments.runs):
        temporal.submit("bench", "hold")
    wait_until(lambda: len(read_effects()) >= arguments.runs)
    baseline_usage = cluster.measure_usage(workers)
    start = time.monotonic()
    time.sleep(15)
    for label, amount in (cluster.measure_usage(workers) - baseline_usage).items():
        print(f"{amount / arguments.runs / (time.monotonic() - start):9,.2f} {label} per run and second")
    print(f"{len(read_effects()) - arguments.runs} calls were started twice")


def benchmark_takeover(cluster, arguments):
    worker = cluster.start_ready_worker()
    for stop_signal in (signal.SIGKILL, signal.SIGSTOP):
        durations = []
        for _ in range(arguments.trials):
            EFFECT_LOG.write_text("")
            run_ids = [temporal.submit("bench", "hold").id for _ in range(TAKEOVER_RUN_COUNT)]
            wait_until(lambda: len(read_effects()) == TAKEOVER_RUN_COUNT)
            lost_worker = worker
            worker = cluster.start_ready_worker()
            time.sleep(2 * random.random())  # a random phase of the lease renewal
            lost_worker.process.send_signal(stop_signal)
            start = time.monotonic()
            wait_until(lambda: len(read_effects()) == 2 * TAKEOVER_RUN_COUNT)
            durations.append(time.monotonic() - start)
            lost_worker.process.kill()
            for run_id in run_ids:
                cluster.journal.cancel(run_id)
        print(f"{stop_signal.name}: the last of {TAKEOVER_RUN_COUNT} runs resumed after {format_durations(durations)}")


MODES = {
    "chaos": partial(benchmark_load, injects_faults=True),
    "calm": partial(benchmark_load, injects_faults=False),
    "hold": benchmark_slow_steps,
    "takeover": benchmark_takeover,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=int, default=600, help="seconds to wait for all runs")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        return MODES[arguments.mode](Cluster(stack), arguments)


if __name__ == "__main__":
    sys.exit(main())
