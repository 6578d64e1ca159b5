"""Runs a second on Temporal workers, here and at a commit: python benchmarks/cluster_comparison.py COMMIT

It alternates `cluster.py calm` of the two trees, each with its own source, in this Python environment.
"""

import argparse
import io
import os
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).resolve().parent.parent


def export_commit(commit, directory):
    archive = subprocess.check_output(["git", "archive", commit], cwd=PROJECT_DIRECTORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")


def measure_runs_per_second(label, tree, arguments):
    options = [f"--runs={arguments.runs}", f"--workers={arguments.workers}"]
    command = [sys.executable, tree / "benchmarks/cluster.py", "calm", *options]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tree / "src")}, text=True)
    print(f"{label}:\n{output}", flush=True)
    return float(re.search(r"s: ([\d.]+) runs", output)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        export_commit(arguments.commit, directory)
        for _ in range(arguments.rounds):
            baseline_rate = measure_runs_per_second(arguments.commit, Path(directory), arguments)
            ratios.append(measure_runs_per_second("This tree", PROJECT_DIRECTORY, arguments) / baseline_rate)
    median_ratio = statistics.median(ratios)
    print(f"{median_ratio:.2f} times the runs a second of {arguments.commit} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
