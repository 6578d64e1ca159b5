"""The journal on a private PostgreSQL server with fsync on: python benchmarks/postgres.py [RUNS]

The scripted model replies immediately, so the time of a step is spent in loopbook and the database.
For `copy` and the queries, real runs of two steps are duplicated to RUNS, with a rare ticket id in the middle.
"""

import asyncio
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from reading import check_ticket, measure_median_ms

from loopbook import Agent, Journal, tool
from loopbook.cli.maintenance import copy
from loopbook.testing import ScriptedModel, call
from loopbook.views.timeline import build_timeline

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import servers

STEPS_PER_RUN = 20
WRITE_WORKLOADS = [(1, 50), (100, 2)]  # (concurrency, runs for each worker)
WORDS = [random.Random(seed).randbytes(3).hex() for seed in range(2_000)]
TABLE_BYTES_SQL = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
WAL_BYTES_SQL = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
EVENT_COUNT_SQL = "SELECT count(*) FROM events"
DUPLICATE_RUNS_SQL = """
WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last})
INSERT INTO runs (key, id, agent, status, started, updated)
SELECT i, printf('run-%07d', i), agent, status, started, updated FROM n, runs WHERE key = 1;
INSERT INTO events (run, seq, kind, data, raw) SELECT r.key, seq, kind, data, raw
FROM runs r CROSS JOIN events e WHERE e.run = r.key % 100 + 1 AND r.key >= {first} ORDER BY r.key, seq;
"""


@tool(effect="read", name="page")
async def read_page(n: int):
    return " ".join(random.choices(WORDS, k=286))  # 2 kB


def build_reply(request):
    step = len(request["messages"]) // 2 + 1
    return call("page", n=step) if step < STEPS_PER_RUN else "Done."


def measure_steps_per_second(journal, concurrency, runs_per_worker):
    agent = Agent(ScriptedModel(then=build_reply), tools=[read_page], journal=journal)

    async def run_worker():
        for _ in range(runs_per_worker):
            run = await agent.arun("Read.")
            assert run.steps == STEPS_PER_RUN

    async def run_workers():
        await asyncio.gather(*(run_worker() for _ in range(concurrency)))

    start = time.perf_counter()
    asyncio.run(run_workers())
    return concurrency * runs_per_worker * STEPS_PER_RUN / (time.perf_counter() - start)


def query_scalar(journal, query):
    return journal.db.read(lambda sql: sql(query))[0][0]


def benchmark_writes(postgres_journal, sqlite_journal):
    for journal in (postgres_journal, sqlite_journal):
        measure_steps_per_second(journal, 1, 1)  # warm-up
    queries = [TABLE_BYTES_SQL, WAL_BYTES_SQL, EVENT_COUNT_SQL]
    baselines = {query: query_scalar(postgres_journal, query) for query in queries}
    step_count = 0
    for concurrency, runs_per_worker in WRITE_WORKLOADS:
        postgres_rate = measure_steps_per_second(postgres_journal, concurrency, runs_per_worker)
        sqlite_rate = measure_steps_per_second(sqlite_journal, concurrency, runs_per_worker)
        step_count += concurrency * runs_per_worker * STEPS_PER_RUN
        print(f"Concurrency {concurrency}: {postgres_rate:,.0f} steps/s; SQLite {sqlite_rate:,.0f}")
    table_bytes, wal_bytes, row_count = (
        (query_scalar(postgres_journal, query) - baselines[query]) / step_count for query in queries
    )
    print(f"Per step: {row_count:.1f} rows, {table_bytes:,.0f} bytes of tables and indexes, {wal_bytes:,.0f} of WAL")


def populate_journal(sqlite_journal, run_count):
    def record_run(ticket):
        model = ScriptedModel(call("check", ticket=ticket), f"{ticket} is resolved.")
        Agent(model, tools=[check_ticket], journal=sqlite_journal).run(f"Write the digest for {ticket}.", id=ticket)

    def duplicate_runs(first_key, last_key):
        sqlite_journal.db.write(lambda sql: sql(DUPLICATE_RUNS_SQL.format(first=first_key, last=last_key)))

    for index in range(100):
        record_run(f"INC-{index}")
    duplicate_runs(101, run_count // 2)
    record_run("INC-7f3a9c")
    duplicate_runs(run_count // 2 + 2, run_count)


def benchmark_reads(journal, sqlite_journal, run_count):
    populate_journal(sqlite_journal, run_count)
    start = time.perf_counter()
    copy([sqlite_journal.location, "--journal", journal.location], standalone_mode=False)
    table_bytes = query_scalar(journal, TABLE_BYTES_SQL)
    print(f"copy: {run_count:,} runs in {time.perf_counter() - start:.1f} s; {table_bytes / 1e6:.0f} MB")

    start = time.perf_counter()
    journal.search("digest")  # builds the index
    index_bytes = query_scalar(journal, TABLE_BYTES_SQL) - table_bytes
    print(f"The index adds {index_bytes / 1e6:.0f} MB in {time.perf_counter() - start:.1f} s")

    journal.db.write(lambda sql: sql("ANALYZE"))  # as autovacuum does within a minute
    assert {hit.run_id for hit in journal.search("7f3a9c")} == {"INC-7f3a9c"}
    queries = {
        "ls": lambda: journal.listing(journal.runs(limit=20)),
        "show": lambda: build_timeline(journal.run("INC-7f3a9c")),
        **{f"search {text}": partial(journal.search, text) for text in ("7f3a9c", "incident", "nowhere")},
        "stats": journal.stats,
    }
    for name, query in queries.items():
        print(f"{name:20}{measure_median_ms(query):7.1f} ms")


def main(run_count):
    with servers.run_postgres() as server, tempfile.TemporaryDirectory() as directory:
        benchmark_writes(Journal(server.create_database()), Journal(Path(directory, "writes.db")))
        benchmark_reads(Journal(server.create_database()), Journal(Path(directory, "reads.db")), run_count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
