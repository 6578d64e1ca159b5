"""A step on PostgreSQL with a network round trip, side by side with LangGraph's saver and pydantic-ai on DBOS.

    python benchmarks/peer-bench/postgres_table.py --install      # from the root of the project; needs uv
    python benchmarks/peer-bench/postgres_table.py [--steps 50] [--rounds 5] [--round-trip-ms 1]

Each driver executes one run on an empty database of a private server with fsync on, through a proxy that delays and
counts round trips. The figures cover the whole run, after a warm-up run, and include background polling. The drivers
are interleaved, and each figure is the median of the rounds.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from run import BENCH_DIRECTORY, DRIVERS, VENVS_DIRECTORY, Bench, install_venvs, print_row, run_model_server

sys.path.insert(0, str(BENCH_DIRECTORY.parents[1] / "tests"))
from support import servers
from support.delaying_proxy import run_delaying_proxy

POSTGRES_DRIVERS = {
    "loopbook": replace(DRIVERS["loopbook"], venv="loopbook-postgres"),
    "loopbook, undeclared tool": replace(DRIVERS["loopbook+write"], venv="loopbook-postgres"),
    "LangGraph": replace(DRIVERS["langchain+sqlite"], venv="langchain-postgres"),
    "LangGraph, delta channel": replace(DRIVERS["langchain+delta"], venv="langchain-postgres"),
    "pydantic-ai on DBOS": DRIVERS["pydantic-ai+dbos"],
}


def measure_driver(bench, postgres, name, arguments):
    """Return the wall time and the CPU time in milliseconds, and the round trips, each for one step."""
    with (
        run_delaying_proxy(postgres.port, arguments.round_trip_ms / 1e3) as proxy,
        tempfile.TemporaryDirectory() as home,
    ):
        job = {"model": f"steps={arguments.steps}", "postgres_url": proxy.rewrite_url(postgres.create_database())}
        result = bench.run_driver(POSTGRES_DRIVERS[name], Path(home), job)
    if (result["requests"], result["answers"]) != (arguments.steps, 1) or not result.get("words"):
        raise SystemExit(f"{name} failed after {result['requests']} requests: {result['error']}")
    round_trip_count = sum(0 <= at - result["wall_start"] <= result["wall"] for at, _ in proxy.round_trips)
    return [total / arguments.steps for total in (result["wall"] * 1e3, result["cpu"] * 1e3, round_trip_count)]


def print_table(rounds):
    medians = {
        name: [statistics.median(column) for column in zip(*(figures[name] for figures in rounds), strict=True)]
        for name in POSTGRES_DRIVERS
    }
    print_row("Driver", "wall ms/step", "cpu ms/step", "round trips/step", "Wall time over loopbook's")
    print_row(*["---"] * 5)
    for name, figures in medians.items():
        ratios = [each[name][0] / each["loopbook"][0] for each in rounds]
        print_row(name, *figures, f"{figures[0] / medians['loopbook'][0]:.2f} ({min(ratios):.1f} to {max(ratios):.1f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--round-trip-ms", type=float, default=1.0)
    parser.add_argument("--venvs", type=Path, default=VENVS_DIRECTORY)
    parser.add_argument("--install", action="store_true", help="install the peers, and loopbook as it is now")
    arguments = parser.parse_args()
    if arguments.install:
        install_venvs(arguments.venvs, {driver.venv for driver in POSTGRES_DRIVERS.values()})
        return
    with servers.run_postgres() as postgres, run_model_server() as port:
        bench = Bench(arguments.venvs.resolve(), port, timeout=300, profiles=None)
        rounds = [
            {name: measure_driver(bench, postgres, name, arguments) for name in POSTGRES_DRIVERS}
            for _ in range(arguments.rounds)
        ]
    print_table(rounds)


if __name__ == "__main__":
    main()
