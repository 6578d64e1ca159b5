"""Time each feature at a typical size and at about ten times that: python benchmarks/wide/run.py [CASE...]

Each case and size has its own process and journal. The model's server is another process. Linux only.
"""

import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from cases import CASES

BENCH_DIRECTORY = Path(__file__).resolve().parent

for path in sorted(BENCH_DIRECTORY.glob("*_cases.py")):
    importlib.import_module(path.stem)  # registers its cases


class Measurement(NamedTuple):
    label: str
    wall_ms: float
    cpu_ms: float
    child_cpu_ms: float
    peak_mb: float
    note: str


def read_child_cpu_seconds():
    """Return the CPU time of the commands and servers that this process has started, whether or not they have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    live_times = [child.cpu_times() for child in psutil.Process().children()]
    return usage.ru_utime + usage.ru_stime + sum(times.user + times.system for times in live_times)


def measure_case(name, size):
    """Execute a case in this process, and print each measurement as a line of JSON."""
    child_cpu_start = read_child_cpu_seconds()
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    for checkpoint in CASES[name].function(size):
        if checkpoint:
            label, note = (checkpoint, "") if isinstance(checkpoint, str) else checkpoint
            measurement = Measurement(
                label=label,
                wall_ms=1_000 * (time.perf_counter() - wall_start),
                cpu_ms=1_000 * (time.process_time() - cpu_start),
                child_cpu_ms=1_000 * (read_child_cpu_seconds() - child_cpu_start),
                peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_000,
                note=note,
            )
            print(json.dumps(measurement), flush=True)
        child_cpu_start = read_child_cpu_seconds()
        wall_start = time.perf_counter()
        cpu_start = time.process_time()


def measure_in_subprocess(name, size, port):
    with tempfile.TemporaryDirectory() as directory:
        environment = {
            "WIDE_PORT": port,
            "LOOPBOOK_JOURNAL": f"{directory}/journal.db",
            "PYTHONPATH": str(BENCH_DIRECTORY),
            "HOME": directory,
        }
        command = [sys.executable, __file__, "--measure", name, str(size)]
        output = subprocess.check_output(command, cwd=directory, env=environment)
    return [Measurement(*json.loads(line)) for line in output.splitlines()]


def format_numbers(numbers):
    return " → ".join(f"{number:,.0f}" for number in numbers)


def print_row(sizes, measurements):
    """Print one row, from one measurement for each of `sizes`."""
    cells = [
        format_numbers(sizes),
        measurements[0].label,
        format_numbers(measurement.wall_ms for measurement in measurements),
        format_numbers(measurement.cpu_ms for measurement in measurements),
        format_numbers(measurement.child_cpu_ms for measurement in measurements),
        format_numbers(measurement.peak_mb for measurement in measurements),
        " → ".join(measurement.note for measurement in measurements if measurement.note),
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main(names):
    for name in names:
        if name not in CASES:
            sys.exit(f"Unknown case {name!r}. The cases are: {', '.join(CASES)}.")
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    print("| Size | Of | Wall ms | CPU ms | CPU ms of child processes | Peak MB | |\n|---|---|---|---|---|---|---|")
    with subprocess.Popen([sys.executable, BENCH_DIRECTORY / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            for name in names:
                sizes = CASES[name].sizes
                results_by_size = [measure_in_subprocess(name, size, port) for size in sizes]
                for measurements in zip(*results_by_size, strict=True):
                    print_row(sizes, measurements)
        finally:
            server.terminate()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", name, size]:
            measure_case(name, int(size))
        case names:
            main(names or CASES)
