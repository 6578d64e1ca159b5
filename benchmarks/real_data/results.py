"""The results of all runs, one JSON object on each line of a file, and their tables."""

from collections import defaultdict
from pathlib import Path
from statistics import median

import msgspec

from loopbook.evals.estimators import compute_confidence_interval


class Configuration(msgspec.Struct, frozen=True, order=True):
    split: str
    harness: str
    variant: str
    first_reply_only: bool
    commit: str


class Result(msgspec.Struct):
    configuration: Configuration
    agent: str
    task: str
    passed: bool
    reason: str
    answer: str
    calls: list[dict]
    steps: int
    tokens: int
    cpu_seconds: float | None  # of the model's server; None if responses could be reused
    wall_seconds: float | None = None  # including the tools and a peer's startup; None in the same case


def read_results(path: Path) -> list[Result]:
    return msgspec.json.Decoder(Result).decode_lines(path.read_bytes()) if path.exists() else []


def append_result(path: Path, result: Result) -> None:
    with path.open("ab") as stream:
        stream.write(msgspec.json.encode(result) + b"\n")


def print_table(results: list[Result]) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[result.configuration, result.agent].append(result)
        if result.agent != "bfcl":
            groups[result.configuration, "all questions"].append(result)
    headings = ["Split", "Harness", "Variant", "Commit", "Tasks", "Solved", "95% interval", "Steps", "Tokens"]
    headings += ["Median CPU seconds", "Median wall-clock seconds"]
    _print_row(headings)
    _print_row(["---"] * len(headings))
    for (configuration, agent), group in sorted(groups.items()):
        outcomes = [result.passed for result in group]
        lower, upper = compute_confidence_interval(outcomes, len(outcomes))
        cells = [
            configuration.split,
            configuration.harness,
            configuration.variant,
            configuration.commit,
            f"{agent}, first reply" if configuration.first_reply_only else agent,
            f"{sum(outcomes)} of {len(outcomes)}",
            f"{lower:.0%} to {upper:.0%}",
            str(sum(result.steps for result in group)),
            f"{sum(result.tokens for result in group):,}",
            _format_median([result.cpu_seconds for result in group]),
            _format_median([result.wall_seconds for result in group]),
        ]
        _print_row(cells)


def _format_median(durations: list[float | None]) -> str:
    recorded_durations = [duration for duration in durations if duration is not None]
    return f"{median(recorded_durations):.0f}" if recorded_durations else ""


def _print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|")
