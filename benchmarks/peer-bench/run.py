"""Run workloads over drivers and print a Markdown table for each. Linux only; needs uv.

    python run.py --install                     create one virtual environment per peer
    python run.py -w cold steps50 -d 'agno*'    run some workloads over some drivers

Figures are medians over the repeats. CPU is user+sys of the client process. Except in
``cold``, imports and one warm-up run are excluded. A row is reported only if the server saw
the expected requests and the driver returned the expected answer.
"""

import argparse
import json
import os
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from server import Script

BENCH_DIRECTORY = Path(__file__).resolve().parent
VENVS_DIRECTORY = BENCH_DIRECTORY.parents[1] / ".venv-peers" / "venvs"
MB = 1e6
Row = dict[str, Any]

# Drivers get this environment and nothing else: no keys, no proxies, no telemetry.
ENV = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}

VENVS = {
    "loopbook": ".",  # install from the root of the project
    "loopbook-postgres": ".[postgres]",
    "openai": "openai",
    "langchain": "langchain langchain-openai langgraph-checkpoint-sqlite",
    "langchain-postgres": "langchain langchain-openai langgraph-checkpoint-postgres psycopg[binary]",
    "pydantic-ai": "pydantic-ai-slim[openai]",
    "pydantic-ai-dbos": "pydantic-ai-slim[openai,dbos]",
    "openai-agents": "openai-agents",
    "smolagents": "smolagents[openai]",
    "agno": "agno openai",
    "agno-sqlite": "agno openai sqlalchemy[asyncio]",
    "strands": "strands-agents[openai]",
}


@dataclass(frozen=True)
class Driver:
    venv: str
    module: str
    variant: str = ""
    durable: bool = False


DRIVERS = {
    "loopbook": Driver("loopbook", "loopbook", "", True),
    "loopbook+write": Driver("loopbook", "loopbook", "write", True),
    "openai": Driver("openai", "openai_sdk"),
    "openai+extra-body": Driver("openai", "openai_sdk", "extra-body"),
    "langchain": Driver("langchain", "langchain"),
    "langchain+sqlite": Driver("langchain", "langchain", "sqlite", True),
    "langchain+delta": Driver("langchain", "langchain", "delta", True),
    "pydantic-ai": Driver("pydantic-ai", "pydantic_ai"),
    "pydantic-ai+dbos": Driver("pydantic-ai-dbos", "pydantic_ai", "dbos", True),
    "openai-agents": Driver("openai-agents", "openai_agents"),
    "openai-agents+sqlite": Driver("openai-agents", "openai_agents", "sqlite", True),
    "smolagents": Driver("smolagents", "smolagents"),
    "agno": Driver("agno", "agno"),
    "agno+sqlite": Driver("agno-sqlite", "agno", "sqlite", True),
    "agno+checkpoint": Driver("agno-sqlite", "agno", "checkpoint", True),
    "strands": Driver("strands", "strands"),
    "strands+files": Driver("strands", "strands", "files", True),
}


@dataclass(frozen=True)
class Workload:
    model: str
    repeats: int
    columns: tuple[str, ...]
    job: Row = field(default_factory=dict)


PER_STEP = ("cpu ms/step", "wall ms/step")
WORKLOADS = {
    "cold": Workload(
        "steps=2", 5, ("process wall s", "process cpu s", "rss MB", "install MB", "packages"), {"warmup": False}
    ),
    "steps50": Workload("steps=50", 3, (*PER_STEP, "transcript MB", "disk MB")),
    "steps500": Workload("steps=500", 1, (*PER_STEP, "rss MB", "transcript MB", "disk MB", "written MB", "capped at")),
    "concurrent": Workload("steps=5,latency=100", 3, ("wall s", "cpu s", "rss MB"), {"runs": 200}),
    "stream": Workload("steps=1,deltas=5000", 3, ("cpu us/delta", "wall s", "capped at"), {"stream": True}),
    "paced": Workload("steps=1,deltas=5000,gap=300", 1, ("cpu us/delta", "wall s", "capped at"), {"stream": True}),
    "parallel": Workload("steps=2,calls=8", 1, ("wall s",), {"tool_sleep": 0.2}),
    "crash": Workload("steps=3,calls=3,trace=1", 1, ("outcome", "tool runs", "before", "after"), {"warmup": False}),
}


def get_tree_bytes(root: Path) -> int:
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


@dataclass
class Bench:
    venvs: Path
    port: int
    timeout: float
    profiles: Path | None

    def fetch_stats(self) -> Row:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", "/stats")
            return json.load(connection.getresponse())

    def run_driver(self, driver: Driver, home: Path, job: Row, should_kill: Callable[[], bool] = lambda: False) -> Row:
        """Run one driver process until it exits, times out, or ``should_kill()`` returns True."""
        (home / "data").mkdir(exist_ok=True)
        job = {"url": f"http://127.0.0.1:{self.port}/v1", "variant": driver.variant, "data": str(home / "data"), **job}
        env = {**ENV, "HOME": str(home), "BENCH_JOB": json.dumps(job)}
        command = [str(self.venvs / driver.venv / "bin/python"), "-m", f"peers.{driver.module}"]
        exited = threading.Event()
        self.fetch_stats()  # resets the counters
        with (home / "log").open("w") as log:
            start = time.perf_counter()
            process = subprocess.Popen(command, cwd=BENCH_DIRECTORY, env=env, stdout=log, stderr=log)

        def run_watchdog() -> None:
            while not exited.wait(0.05):
                if time.perf_counter() - start > self.timeout or should_kill():
                    os.kill(process.pid, signal.SIGKILL)
                    return

        threading.Thread(target=run_watchdog, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        exited.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        result: Row = {
            "process_wall": time.perf_counter() - start,
            "process_cpu": usage.ru_utime + usage.ru_stime,
            "rss": usage.ru_maxrss * 1024,
            "written": usage.ru_oublock * 512,
            "killed": process.returncode == -signal.SIGKILL,
            "error": "",  # the driver's last line of other output
            **self.fetch_stats(),
        }
        lines = (home / "log").read_text().splitlines()
        for line in lines:
            if line.startswith("BENCH "):
                result |= json.loads(line.removeprefix("BENCH "))
            elif line.strip():
                result["error"] = line[:200]
        if process.returncode and not result["killed"]:
            print(f"{driver.module} {driver.variant}: exit status {process.returncode}", file=sys.stderr)
        return result

    def measure_once(self, name: str, workload: Workload, home: Path) -> Row:
        driver = DRIVERS[name]
        script = Script.parse(workload.model)
        job = {"model": workload.model, **workload.job}
        if self.profiles:
            job["profile"] = str(self.profiles / f"{name}.prof")
        result = self.run_driver(driver, home, job)
        runs = job.get("runs", 1)
        capped = result["killed"] and "cpu" not in result and result["requests"] > 0
        if capped:
            result["cpu"] = result["process_cpu"] - result["setup_cpu"]
            result["wall"] = result["process_wall"]
        else:
            actual_counts = (result["requests"], result["answers"], result.get("words"))
            if actual_counts != (script.steps * runs, runs, script.deltas):
                return {"error": f"requests, answers, words = {actual_counts}: {result['error']}"}
        for path in (home / "data").glob("*.db"):
            with closing(sqlite3.connect(path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        row = {
            "wall s": result["wall"],
            "cpu s": result["cpu"],
            "process wall s": result["process_wall"],
            "process cpu s": result["process_cpu"],
            "cpu ms/step": result["cpu"] / result["requests"] * 1e3,
            "wall ms/step": result["wall"] / result["requests"] * 1e3,
            "cpu us/delta": result["cpu"] / script.deltas * 1e6,
            "rss MB": result["rss"] / MB,
            "transcript MB": result["largest"] / MB,
            "disk MB": get_tree_bytes(home / "data") / MB,
            "written MB": result["written"] / MB,
            "capped at": f"request {result['requests']}" if capped else "",
        }
        if "packages" in workload.columns:
            site = next((self.venvs / driver.venv).glob("lib/*/site-packages"))
            row |= {"install MB": get_tree_bytes(site) / MB, "packages": len(list(site.glob("*.dist-info")))}
        return row

    def measure_crash(self, name: str, workload: Workload, home: Path) -> Row:
        """Kill in the second turn, one second after its quick tool ran, then resume.

        Tool ``1-0`` has finished by then; ``1-1`` and ``1-2`` are still sleeping.
        A clean resume sends one more request and repeats only those two.
        """
        effects = home / "effects"
        effects.touch()
        job = {"model": workload.model, "effects": str(effects), "tool_sleep": 2.0, **workload.job}

        def has_quick_tool_finished() -> bool:
            return "1-0" in effects.read_text() and time.time() - effects.stat().st_mtime > 1

        before = self.run_driver(DRIVERS[name], home, job, has_quick_tool_finished)
        if not before["killed"]:
            return {"error": f"ended before the kill: {before['error']}"}
        after = self.run_driver(DRIVERS[name], home, {**job, "resume": True})
        counts = Counter(effects.read_text().split())
        return {
            "outcome": "finished" if after.get("words") else f"not resumed: {after['error']}",
            "tool runs": " ".join(f"{key}x{count}" for key, count in sorted(counts.items())),
            "before": f"{before['requests']} requests",
            "after": " / ".join(after["trace"]),
        }

    def measure_median(self, name: str, workload: Workload, repeats: int) -> Row:
        measure = self.measure_crash if workload is WORKLOADS["crash"] else self.measure_once
        rows = []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory(dir=self.venvs.parent) as home:
                rows.append(measure(name, workload, Path(home)))
            if "error" in rows[-1] or rows[-1].get("capped at"):
                return rows[-1]
        return {
            key: statistics.median(row[key] for row in rows) if isinstance(value, float) else value
            for key, value in rows[0].items()
        }


@contextmanager
def run_model_server() -> Iterator[int]:
    with subprocess.Popen([sys.executable, BENCH_DIRECTORY / "server.py"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline())
        finally:
            process.terminate()


def install_venvs(venvs: Path, names: set[str]) -> None:
    for name in sorted(names):
        python = venvs / name / "bin/python"
        if not python.exists():
            subprocess.run(["uv", "venv", "-q", "-p", sys.executable, venvs / name], check=True)
        options = [
            "-q",
            "--compile-bytecode",
            "--reinstall-package",
            "loopbook",
            "-c",
            BENCH_DIRECTORY / "constraints.txt",
        ]
        subprocess.run(["uv", "pip", "install", *options, "-p", python, *VENVS[name].split()], check=True)


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("-d", "--drivers", nargs="+", default=["*"], help="names or glob patterns")
    parser.add_argument("-n", "--repeats", type=int, help="default: depends on the workload")
    parser.add_argument("--cap", type=float, default=90, help="seconds allowed per process")
    parser.add_argument("--venvs", type=Path, default=VENVS_DIRECTORY)
    parser.add_argument("--out", type=Path, help="append results to this JSON Lines file")
    parser.add_argument("--profiles", type=Path, help="write cProfile output to this directory")
    parser.add_argument("--install", action="store_true")
    args = parser.parse_args()
    names = [name for name in DRIVERS if any(fnmatch(name, pattern) for pattern in args.drivers)]
    if args.install:
        install_venvs(args.venvs, {DRIVERS[name].venv for name in names})
        return
    with run_model_server() as port:
        bench = Bench(args.venvs.resolve(), port, args.cap, args.profiles and args.profiles.resolve())
        for title in args.workloads:
            workload = WORKLOADS[title]
            print(f"\n### {title} ({workload.model})\n")
            print_row("driver", *workload.columns)
            print_row(*["---"] * (len(workload.columns) + 1))
            for name in names:
                if title == "crash" and not DRIVERS[name].durable:
                    continue
                row = bench.measure_median(name, workload, args.repeats or workload.repeats)
                if "error" in row:
                    print_row(name, "FAILED: " + row["error"])
                else:
                    print_row(name, *map(row.get, workload.columns))
                if args.out:
                    with args.out.open("a") as out:
                        print(json.dumps({"workload": title, "driver": name, **row}), file=out)


if __name__ == "__main__":
    main()
