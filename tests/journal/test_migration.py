"""Migrating a journal of format 1 in place."""

import gzip
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import apsw
import pytest
from journal.helpers import assert_calls_agree, assert_orders_agree
from journal.test_stored_format import FIXTURES, describe_run

from loopbook import Journal, JournalError
from loopbook.journal import event_chunks, schema
from loopbook.journal.backends import postgres_schema
from loopbook.journal.locations import open_store

pytestmark = pytest.mark.journal_contract

EXPECTED_RUNS = json.loads((FIXTURES / "format-1.json").read_text())
KILLED_PROGRAM = """
import os, signal
from loopbook import Journal
from loopbook.journal import migration

migration.backfill_fork_sources = lambda sql: os.kill(os.getpid(), signal.SIGKILL)
Journal().runs()
"""


@contextmanager
def connect_directly(journal):
    """Yield a function that executes SQL as another program does, without checking the format."""
    if not journal.is_shared:
        with closing(apsw.Connection(journal.location)) as connection:
            yield connection.execute
        return
    import psycopg

    with psycopg.connect(os.environ["LOOPBOOK_JOURNAL"], autocommit=True) as connection:
        connection.execute("SET search_path = loopbook")
        yield connection.execute


@pytest.fixture
def old_journal(journal, tmp_path):
    """The stored journal of format 1, not yet opened. On PostgreSQL its rows are loaded into tables of format 1."""
    path = tmp_path / "old.db" if journal.is_shared else journal.location
    with open(path, "wb") as file:
        file.write(gzip.decompress((FIXTURES / "format-1.db.gz").read_bytes()))
    if journal.is_shared:
        additions = (schema.FORMAT_2_TABLES + schema.FORMAT_2_COLUMNS).format(**postgres_schema.TYPES)
        with connect_directly(journal) as execute, closing(apsw.Connection(str(path))) as source:
            tables = postgres_schema.TABLES.replace(additions, "").replace(postgres_schema.CHUNKED_TEXT, "NULL")
            tables = tables.replace(f"UNION ALL {postgres_schema.DERIVED_RESULTS}", "")
            execute(f"CREATE SCHEMA loopbook; {tables}")
            execute("UPDATE journal_format SET version = 1")
            for table in ("runs", "events", "inbox", "blobs", "run_blobs"):
                for row in source.execute(f"SELECT * FROM {table}"):
                    execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
            for table in ("runs", "events", "blobs"):
                execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'key'), max(key)) FROM {table}")
    return journal


def check_contents(journal):
    assert {run.id: describe_run(run) for run in journal.runs(children=True)} == EXPECTED_RUNS
    assert_calls_agree(journal)
    assert_orders_agree(journal)
    items = {(item.run_id, item.kind) for item in journal.pending()}
    assert items >= {("waiting", "approval"), ("killed", "in_doubt")}


def test_concurrent_openers_migrate_once(old_journal):
    databases = [type(old_journal.db)(old_journal.location) for _ in range(4)] if not old_journal.is_shared else None
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(
            lambda db: db.read(lambda sql: list(sql("SELECT count(*) FROM pending"))),
            databases or [open_store(None).db] * 4,  # on a server, each thread opens a connection of its own
        )
        assert len({count for [(count,)] in counts}) == 1
    check_contents(old_journal)


def test_a_large_decision_of_format_1_stays_in_the_view(old_journal, monkeypatch):
    monkeypatch.setattr(event_chunks, "CHUNK_LENGTH", 3)
    [(pending_id, *_)] = EXPECTED_RUNS["waiting"]["pending"]
    data = json.dumps({"kind": "decided", "id": pending_id, "verdict": "deny", "by": "a", "text": "too late", "at": 1})
    with connect_directly(old_journal) as execute:
        execute(f"INSERT INTO inbox SELECT key, mail, '{pending_id}', '{data}' FROM runs WHERE id = 'waiting'")
        execute("UPDATE runs SET mail = mail + 1 WHERE id = 'waiting'")
    assert old_journal.run("waiting").calls[-1].result.endswith("too late")
    assert_calls_agree(old_journal)


def test_a_kill_during_the_migration_leaves_format_1(old_journal):
    assert subprocess.run([sys.executable, "-c", KILLED_PROGRAM]).returncode == -signal.SIGKILL
    query = "SELECT version FROM journal_format" if old_journal.is_shared else "PRAGMA user_version"
    with connect_directly(old_journal) as execute:
        assert list(execute(query)) == [(1,)]
    check_contents(old_journal)


def test_a_process_of_format_1_can_store_a_result_but_start_nothing(old_journal):
    insert = "INSERT INTO events (key, run, seq, kind, data) VALUES (99999, 99, 0, '{}', '')"
    with connect_directly(old_journal) as execute:
        old_journal.runs()
        for kind in ("started", "resumed", "call_started", "asked"):
            with pytest.raises(Exception, match=r"format.2"):
                execute(insert.format(kind))
        execute(insert.format("call_finished"))


def test_forks_of_format_1_are_deleted_with_their_source(old_journal):
    sources = {run.id: run.state.lifecycle.forked.source for run in old_journal.runs() if run.state.lifecycle.forked}
    [(fork_id, source_id)] = sources.items()
    assert old_journal.delete(source_id) == [source_id, fork_id]


@pytest.mark.only_on("sqlite")
def test_a_read_only_file_is_read_without_a_migration(old_journal, monkeypatch):
    connect = apsw.Connection  # by flag, since root ignores a file's mode
    monkeypatch.setattr(apsw, "Connection", lambda path, *_: connect(path, flags=apsw.SQLITE_OPEN_READONLY))
    check_contents(old_journal)
    assert Journal().runs(metadata={"tenant": "acme"}) == []
    with pytest.raises(JournalError, match="read-only"):
        old_journal.approve(old_journal.pending(kind="approval")[0].id)


@pytest.mark.only_on("postgres")
def test_a_reading_role_keeps_its_access(old_journal):
    with connect_directly(old_journal) as execute:
        execute("GRANT SELECT ON runs TO pg_monitor")
        old_journal.runs()
        assert list(execute("SELECT has_table_privilege('pg_monitor', 'pending', 'SELECT')")) == [(True,)]
