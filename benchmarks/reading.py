"""Queries on an indexed journal: python benchmarks/reading.py [RUNS]. Each figure is the median of five.

One real run of two steps is duplicated RUNS times, each with its own ticket id in every text.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

from loopbook import Agent, Journal, Price, tool
from loopbook.testing import ScriptedModel, call
from loopbook.views.timeline import build_timeline

DUPLICATE_RUN_SQL = """
WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {run_count})
INSERT INTO runs (key, id, agent, status, started, updated)
SELECT i, printf('run-%07d', i), agent, status, started, updated FROM n, runs WHERE key = 1;
INSERT INTO events (run, seq, kind, data, raw)
SELECT r.key, seq, kind, replace(data, 'TICKET', printf('INC-%08x', r.key * 2654435761 % 4294967296)), raw
FROM runs r CROSS JOIN events e WHERE e.run = 1 AND r.key > 1 ORDER BY r.key, seq;
"""


@tool(effect="read", name="check")
def check_ticket(ticket: str) -> str:
    return "\n".join(f"db-{index} latency {index * 37} ms, incident {ticket}, 数据库 healthy" for index in range(10))


def measure_median_ms(function):
    times_ms = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        times_ms.append(1_000 * (time.perf_counter() - start))
    return statistics.median(times_ms)


def build_indexed_journal(path, run_count):
    journal = Journal(path)
    model = ScriptedModel(call("check", ticket="TICKET"), "TICKET is resolved.", price=Price(3, 15))
    Agent(model, tools=[check_ticket], journal=journal).run("Write the digest for TICKET.")
    journal.db.write(lambda sql: sql(DUPLICATE_RUN_SQL.format(run_count=run_count)))
    journal.db.reclaim()
    file_bytes = path.stat().st_size

    start = time.perf_counter()
    journal.search("digest")  # builds the index
    seconds = time.perf_counter() - start
    journal.db.reclaim()
    index_bytes = path.stat().st_size - file_bytes
    print(
        f"{run_count:,} runs, {file_bytes / 1e6:.0f} MB; the index adds {index_bytes / 1e6:.0f} MB in {seconds:.1f} s"
    )
    return journal


def main(path, run_count):
    journal = build_indexed_journal(path, run_count)
    middle_key = run_count // 2
    run_id = f"run-{middle_key:07}"
    ticket = f"INC-{middle_key * 2654435761 % 2**32:08x}"
    assert {hit.run_id for hit in journal.search(ticket)} == {run_id}
    queries = {
        "ls": lambda: journal.listing(journal.runs(limit=20)),
        f"show {run_id}": lambda: build_timeline(journal.run(run_id)),
        **{f"search {text}": partial(journal.search, text) for text in (ticket, "incident", "数据", "nowhere")},
        "search incident --errors": partial(journal.search, "incident", errors=True),
        "search incident --since 1s": partial(journal.search, "incident", since=timedelta(seconds=1)),
    }
    print(f"{'':30}{'query':>10}{'command':>11}")
    for arguments, query in queries.items():
        command = [sys.executable, "-m", "loopbook", *arguments.split(), "--journal", path]
        command_ms = measure_median_ms(partial(subprocess.run, command, check=True, capture_output=True))
        print(f"{arguments:30}{measure_median_ms(query):7.1f} ms{command_ms:8.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory, "journal.db"), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
