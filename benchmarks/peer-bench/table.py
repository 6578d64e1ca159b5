"""The table in docs/reference/benchmarks.md. Run it with scripts/bench.

Every framework runs each workload once. The best on each row is then interleaved with loopbook and the SDK loop,
so that drift in the machine's speed favors none of them.
"""

import argparse
import statistics
from pathlib import Path

from run import DRIVERS, VENVS_DIRECTORY, WORKLOADS, Bench, install_venvs, print_row, run_model_server

FRAMEWORKS = ("agno", "langchain", "openai-agents", "pydantic-ai", "smolagents", "strands")
# These store each step. `agno+sqlite` stores a run only when it ends, so it cannot resume one.
DURABLE_FRAMEWORKS = ("agno+checkpoint", "langchain+delta", "openai-agents+sqlite", "pydantic-ai+dbos", "strands+files")
REQUIRED_DRIVERS = ("loopbook", "loopbook+write", "openai")
COLUMNS_BY_WORKLOAD = {
    "cold": ["process wall s"],
    "steps50": ["cpu ms/step"],
    "steps500": ["cpu ms/step"],
    "concurrent": ["cpu s", "rss MB"],
    "paced": ["cpu us/delta"],
}


def format_cell(row: dict, column: str) -> str:
    if "error" in row:
        return "failed"
    if row["capped at"]:
        return f"{row[column]:.3g} (capped)"
    return f"{row[column]:.3g}"


def compare_drivers(bench: Bench, title: str, frameworks: tuple[str, ...], round_count: int) -> None:
    def measure_drivers(names):
        rows = {}
        for name in names:
            rows[name] = bench.measure_median(name, WORKLOADS[title], 1)
            if "error" in rows[name] and name in REQUIRED_DRIVERS:
                raise SystemExit(f"{name} failed {title}: {rows[name]['error']}")
        return rows

    first_round = measure_drivers(frameworks)
    finished_names = [name for name, row in first_round.items() if "error" not in row]
    best_by_column = {
        column: min(finished_names, key=lambda name: first_round[name][column]) for column in COLUMNS_BY_WORKLOAD[title]
    }
    selected_names = dict.fromkeys([*REQUIRED_DRIVERS, *best_by_column.values()])
    rounds = [measure_drivers(selected_names) for _ in range(round_count)]
    for column, best in best_by_column.items():
        medians = {name: statistics.median(rows[name][column] for rows in rounds) for name in (*REQUIRED_DRIVERS, best)}
        ratios = [rows[best][column] / rows["loopbook"][column] for rows in rounds]
        print_row(
            f"{title}, {column}",
            medians["loopbook"],
            f"{medians[best]:.3g} ({best})",
            f"{medians[best] / medians['loopbook']:.2f} ({min(ratios):.1f} to {max(ratios):.1f})",
            medians["loopbook+write"],
            format_cell(rounds[0]["openai"] | {column: medians["openai"]}, column),
            ", ".join(f"{name} {format_cell(row, column)}" for name, row in first_round.items()),
        )
    if title == "steps500":
        row = rounds[0]["loopbook"]
        print_row("steps500, disk / transcript", row["disk MB"] / row["transcript MB"], *[""] * 5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-w", "--workloads", nargs="+", choices=COLUMNS_BY_WORKLOAD, default=list(COLUMNS_BY_WORKLOAD))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cap", type=float, default=20, help="seconds allowed per process")
    parser.add_argument("--venvs", type=Path, default=VENVS_DIRECTORY)
    parser.add_argument("--durable", action="store_true", help="compare with the frameworks' persistence turned on")
    args = parser.parse_args()
    frameworks = DURABLE_FRAMEWORKS if args.durable else FRAMEWORKS
    install_venvs(args.venvs, {DRIVERS[name].venv for name in (*REQUIRED_DRIVERS, *frameworks)})
    print_row("Workload", "loopbook", "Best framework", "Times ahead", "Undeclared tools", "SDK loop", "First round")
    print_row(*["---"] * 7)
    with run_model_server() as port:
        for workload in args.workloads:
            compare_drivers(Bench(args.venvs.resolve(), port, args.cap, None), workload, frameworks, args.rounds)
