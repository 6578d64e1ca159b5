"""Time the code agent's tools against ripgrep: python benchmarks/files.py [FILE_COUNT | DIRECTORY]

With a number, or no argument, the project is generated. ripgrep counts the matching lines of each file, as `search`
does, with the same ignore files and case folding. It uses all cores, and does not look for secrets.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from loopbook import ToolContext
from loopbook.toolkits.files import read_tools
from loopbook.toolkits.files.ranking import extract_keywords
from loopbook.toolkits.shell import sandbox, shell_tool
from loopbook.tools.context import EMBEDDED_MODEL_NAME

REPETITIONS = 5
RIPGREP = ["rg", "--no-config", "--hidden", "--no-require-git", "--glob=!.git"]
# The labels describe the generated project.
PHRASES = {
    "one match": "handler_7_79",
    "no match": "value of the request handler",
    "half of all lines": "return",
    "every line": "e",
}
EXPRESSIONS = [r"^\s*def \w+", r"\w+_79\(", r"\b(todo|fixme|xxx)\b", r"\w+\s*=\s*None"]
LITERAL_FREE_EXPRESSIONS = [r"\w+\s+\w+\s+\d{4}", r"[0-9a-f]{32}", r"\s+$", r"\w+\s+\w+"]
RANKED_QUERIES = {"every line": "request", "a question": "which handler returns the value of a request"}


def generate_project(root: Path, file_count: int) -> None:
    (root / ".gitignore").write_text("".join(f"*.tmp{index}\nbuild{index}/\n" for index in range(75)))
    for index in range(file_count):
        path = root / f"package{index % 20}/part{index % 400}/module{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        functions = (
            f"def handler_{index}_{offset}(request):\n    return request.value + {offset}\n" for offset in range(80)
        )
        path.write_text("".join(functions))


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children."""
    if sys.platform == "win32":
        return time.process_time()
    import resource

    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_call(function: Callable[[], object]) -> tuple[float, float]:
    """Return the wall time and the CPU time."""
    wall_start = time.perf_counter()
    cpu_start = get_cpu_seconds()
    function()
    return time.perf_counter() - wall_start, get_cpu_seconds() - cpu_start


def run_ripgrep(root: Path, arguments: list[str]) -> None:
    process = subprocess.run([*RIPGREP, *arguments, "."], cwd=root, capture_output=True)
    if process.returncode > 1:  # 1 means no match
        sys.exit(process.stderr.decode())


def print_comparison(root: Path, label: str, function: Callable[[], object], arguments: list[str]) -> None:
    ripgrep = partial(run_ripgrep, root, arguments)
    samples = [(*measure_call(function), *measure_call(ripgrep)) for _ in range(REPETITIONS)]
    wall, cpu, ripgrep_wall, ripgrep_cpu = map(statistics.median, zip(*samples, strict=True))
    wall_columns = f"{wall:7.3f} {ripgrep_wall:7.3f} {wall / ripgrep_wall:6.1f}"
    print(f"{label:32} {wall_columns} {cpu:7.3f} {ripgrep_cpu:7.3f} {cpu / ripgrep_cpu:6.1f}")


def compare_with_ripgrep(root: Path) -> None:
    search, _, list_files = read_tools(root)
    compare = partial(print_comparison, root)
    count_arguments = ["--count", "--ignore-case", "--regexp"]
    print(f"Seconds, median of {REPETITIONS} interleaved runs on {os.process_cpu_count()} cores")
    print(f"{'':32} {'wall':>7} {'rg':>7} {'ratio':>6} {'CPU':>7} {'rg':>7} {'ratio':>6}")
    compare("list_files", list_files, ["--files"])
    for label, phrase in PHRASES.items():
        compare(f"search, {label}", partial(search, phrase), [*count_arguments, r"[ \t_.-]*".join(phrase.split())])
    for expression in EXPRESSIONS + LITERAL_FREE_EXPRESSIONS:
        compare(f"search, {expression}", partial(search, expression), [*count_arguments, expression])
    ranked_search = partial(search, context=ToolContext(_model_name=EMBEDDED_MODEL_NAME))
    for label, query in RANKED_QUERIES.items():
        stems = "|".join(extract_keywords(query))
        compare(f"ranked search, {label}", partial(ranked_search, query), [*count_arguments, stems])


def print_duration(label: str, function: Callable[[], object]) -> None:
    print(f"{label:32} {measure_call(function)[0]:7.3f}")


def measure_generated_project(file_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        generate_project(root, file_count)
        total_bytes = sum(path.stat().st_size for path in root.rglob("*.py"))
        print(f"{file_count:,} files, {total_bytes / 1e6:.0f} MB, 150 ignore rules")
        compare_with_ripgrep(root)
        _, read_file, _ = read_tools(root)
        print_duration("read_file", lambda: read_file("package0/part0/module0.py"))
        if sandbox.find_bubblewrap():
            shell = shell_tool(root)
            print_duration("shell, first command", lambda: asyncio.run(shell("true")))
            print_duration("shell, later commands", lambda: asyncio.run(shell("true")))


def main(argument: str = "10000") -> None:
    if not shutil.which("rg"):
        sys.exit("This benchmark needs ripgrep (rg) on the PATH.")
    if argument.isdigit():
        measure_generated_project(int(argument))
    else:
        compare_with_ripgrep(Path(argument))


if __name__ == "__main__":
    main(*sys.argv[1:])
