"""Time and peak memory of the log tools on a generated log, beside ripgrep: python benchmarks/logs.py --help

Each question runs in a new process, alternating with the equivalent `rg` command. Every count is checked against what
was generated, and the shortest time of each is reported. The time of a tool excludes the import of loopbook.
"""

import argparse
import gzip
import json
import math
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

START = datetime(2026, 3, 1)
LINES_PER_SECOND = 100
LINES_PER_ERROR = 1_000
WINDOW = {"since": "2026-03-01 00:01", "until": "2026-03-01 00:02"}


class Question(NamedTuple):
    title: str
    file_name: str
    tool_name: str
    arguments: dict[str, str]
    count_key: str  # selects the expected count
    ripgrep_arguments: list[str]  # without --count, it prints one row per matching line


# ripgrep cannot group or parse times. It prints the lines to group, and matches a minute as text.
QUESTIONS = [
    Question("find a word", "app.log", "find", {"pattern": "timeout"}, "rare", ["--line-number", "timeout"]),
    Question(
        "count `timeout` or `fatal`",
        "app.log",
        "count",
        {"pattern": "timeout|fatal"},
        "rare",
        ["--count", "timeout|fatal"],
    ),
    Question("count a word by hour", "app.log", "count", {"pattern": "timeout", "by": "hour"}, "rare", ["timeout"]),
    Question("group the errors", "app.log", "group", {"pattern": "error"}, "rare", ["--line-number", "error"]),
    Question(
        "find a word, gzipped",
        "packed.gz",
        "find",
        {"pattern": "timeout"},
        "rare",
        ["--search-zip", "--line-number", "timeout"],
    ),
    Question(
        "find a word at the end of one huge line",
        "line.log",
        "find",
        {"pattern": "timeout"},
        "one",
        ["--count", "timeout"],
    ),
    Question(
        "count a word that is on every line", "app.log", "count", {"pattern": "request"}, "all", ["--count", "request"]
    ),
    Question(
        "count all the lines of one minute",
        "app.log",
        "count",
        WINDOW,
        "minute",
        ["--count", "--case-sensitive", "^2026-03-01T00:01"],
    ),
    Question(
        "count a pattern with a negated set",
        "app.log",
        "count",
        {"pattern": "timeout [^ ]+"},
        "rare",
        ["--count", "timeout [^ ]+"],
    ),
    Question(
        "count all the lines of one minute, in JSON lines",
        "app.jsonl",
        "count",
        WINDOW,
        "minute",
        ["--count", "--case-sensitive", '"time": "2026-03-01T00:01'],
    ),
    Question(
        "the same, in unsorted JSON lines with a nonstandard key after the message",
        "unsorted.jsonl",
        "count",
        WINDOW,
        "minute",
        ["--count", "--case-sensitive", '"logged_at":"2026-03-01T00:01'],
    ),
    Question(
        "the same, in JSON lines with two different times to compare",
        "jobs.jsonl",
        "count",
        WINDOW,
        "minute",
        ["--count", "--case-sensitive", '"created_at": "2026-03-01T00:01'],
    ),
]


def generate_lines(second):
    """Yield the lines that are logged in the given second after START."""
    timestamp = (START + timedelta(seconds=second)).isoformat()
    for index in range(second * LINES_PER_SECOND, (second + 1) * LINES_PER_SECOND):
        is_error = index % LINES_PER_ERROR == 0
        event = "ERROR [db] timeout after 5000 ms" if is_error else f"INFO [api] GET /users/{index} 200"
        request_id = index * 2654435761 % 2**64
        yield f"{timestamp}.{index % LINES_PER_SECOND:02}0Z {event} request={request_id:016x} host=web-7\n"


def convert_to_json(line):
    timestamp, level, message = line.rstrip().split(" ", 2)
    return json.dumps({"level": level, "time": timestamp, "msg": message}) + "\n"


def convert_to_nested_json(line):
    """The time has no fixed column, and some lines are not ASCII."""
    timestamp, level, message = line.rstrip().split(" ", 2)
    user = {"name": "Zoë" if level == "ERROR" else "x" * (len(message) % 7 + int(timestamp[-3])), "roles": ["staff"]}
    record = {"severity": level, "message": message, "user": user, "logged_at": timestamp}
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False) + "\n"


def convert_to_job_json(line):
    """Both times are in one minute, so the result for WINDOW does not depend on the field."""
    timestamp, level, message = line.rstrip().split(" ", 2)
    synced_at = f"{timestamp[:17]}{(int(timestamp[17:19]) + 30) % 60:02}.000Z"
    return json.dumps({"level": level, "created_at": timestamp, "synced_at": synced_at, "msg": message}) + "\n"


def generate_logs(directory, size_bytes):
    """Write the six log files, and return the expected counts."""
    seconds = 0
    with open(directory / "app.log", "wb") as log, open(directory / "line.log", "wb") as single_line_log:
        while log.tell() < size_bytes:
            data = "".join(generate_lines(seconds)).encode()
            log.write(data)
            single_line_log.write(data.replace(b"\n", b" ").replace(b"timeout", b"waiting"))
            seconds += 1
        single_line_log.write(b"timeout")
    with open(directory / "app.log", "rb") as log, gzip.open(directory / "packed.gz", "wb", 1) as compressed_log:
        shutil.copyfileobj(log, compressed_log)
    for file_name, convert_line in [("app.jsonl", convert_to_json), ("jobs.jsonl", convert_to_job_json)]:
        with open(directory / "app.log") as log, open(directory / file_name, "w") as json_log:
            while json_log.tell() < size_bytes:
                json_log.writelines(map(convert_line, log.readlines(10**6)))
    with open(directory / "app.log") as log, open(directory / "unsorted.jsonl", "w", encoding="utf-8") as json_log:
        while json_log.tell() < size_bytes:
            lines = log.readlines(10**6)
            random.Random(0).shuffle(lines)
            json_log.writelines(map(convert_to_nested_json, lines))
    line_count = seconds * LINES_PER_SECOND
    error_count = math.ceil(line_count / LINES_PER_ERROR)
    return {"all": line_count, "rare": error_count, "one": 1, "minute": 60 * LINES_PER_SECOND}


def measure_tool(directory, question, expected_count):
    """Return the seconds of one call, and the peak megabytes of this process."""
    from loopbook.toolkits import logs

    tools = {tool.__name__: tool for tool in logs.tools(directory / question.file_name, timezone="UTC", seconds=600)}
    started_at = time.perf_counter()
    answer = tools[question.tool_name](**question.arguments)
    seconds = time.perf_counter() - started_at
    assert answer.startswith(f"{expected_count:,} matching line"), answer
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure_ripgrep(directory, question, expected_count):
    """Return the seconds of one run."""
    command = ["rg", "--no-config", "--ignore-case", *question.ripgrep_arguments, directory / question.file_name]
    started_at = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True).stdout
    seconds = time.perf_counter() - started_at
    count = int(output) if "--count" in command else output.count(b"\n")
    assert count == expected_count, f"{command} counted {count}, expected {expected_count}"
    return seconds


def format_row(directory, question, expected_count, run_count):
    tool_results = []
    ripgrep_seconds = []
    for _ in range(run_count):
        with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as executor:
            tool_results.append(executor.submit(measure_tool, directory, question, expected_count).result())
        if shutil.which("rg"):
            ripgrep_seconds.append(measure_ripgrep(directory, question, expected_count))
    seconds, peak_mb = min(tool_results)
    baseline = min(ripgrep_seconds, default=math.nan)
    return f"| {question.title} | {seconds:.2f} | {baseline:.2f} | {seconds / baseline:.1f} | {peak_mb:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of the log (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="runs per question (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        counts = generate_logs(Path(directory), options.megabytes * 10**6)
        print(f"{options.megabytes} MB, {counts['all']:,} lines\n")
        print("| Question | Seconds | ripgrep seconds | Ratio | Peak MB |\n|---|---|---|---|---|")
        for question in QUESTIONS:
            print(format_row(Path(directory), question, counts[question.count_key], options.runs), flush=True)


if __name__ == "__main__":
    main()
