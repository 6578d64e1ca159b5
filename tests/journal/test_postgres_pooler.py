"""The journal and the sql toolkit behind PgBouncer in transaction mode."""

import asyncio
from datetime import timedelta

import psycopg
import pytest
from journal.helpers import build_writing_agent, run_cli_process, run_concurrently
from support import servers

from loopbook import Agent, Journal, ToolError, evals, temporal
from loopbook.journal import queue
from loopbook.journal.memories.schema import DIMENSIONS
from loopbook.testing import ScriptedModel
from loopbook.toolkits import sql
from loopbook.toolkits.memory import Memories
from loopbook.toolkits.memory.search import search_memories

pytestmark = pytest.mark.only_on("postgres")

SESSION_STATE = """
SELECT 'setting', name || '=' || setting FROM pg_settings WHERE source <> 'default'
UNION ALL SELECT 'role', current_user
UNION ALL SELECT 'prepared statement', statement FROM pg_prepared_statements
UNION ALL SELECT 'cursor', name FROM pg_cursors WHERE name <> ''
UNION ALL SELECT 'advisory lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


def read_session_state(url):
    """What another application gets from the pooler."""
    with psycopg.connect(url, autocommit=True) as connection:
        return set(connection.execute(SESSION_STATE))


@pytest.mark.parametrize("pool_size", [1, 3])
def test_the_journal_works_and_leaks_no_session_state(postgres, empty_database, tmp_path, pool_size):
    source = Journal(tmp_path / "source.db")
    Agent(ScriptedModel("needle"), journal=source).run("go", id="copied")
    with servers.run_pgbouncer(postgres, pool_size) as pooler:
        url = pooler.rewrite_url(empty_database)
        expected_state = read_session_state(url)
        copied = run_cli_process("copy", source.location, "--journal", url)
        assert copied.returncode == 0, copied.stderr
        assert read_session_state(url) == expected_state

        journal = Journal(url)
        effects = []
        vector = [1.0] * DIMENSIONS
        runs = asyncio.run(run_concurrently(build_writing_agent(effects, 3, journal), map(str, range(8))))
        assert {run.output for run in runs} == {"done"}
        assert len(effects) == len(set(effects)) == 24
        assert [hit.run_id for hit in journal.search("needle")] == ["copied"]

        Memories(journal).add("ann", "The lockers are blue.", vector)
        assert search_memories(journal, "ann", "locker", vector, 5) == Memories(journal).of("ann") != []
        agent = Agent(ScriptedModel("Paris"), journal=journal)
        report = evals.evaluate(agent, [evals.Task("Capital?", contains=["Paris"])], id="e")
        assert evals.load_report("e", journal) == report
        temporal.submit("crew", "go", id="queued", journal=journal)
        due = journal.db.write(lambda sql: queue.take_due(sql, journal.db, "crew", 1, 300))
        assert [run_id for _, run_id in due] == ["queued"]
        assert "copied" in journal.prune(timedelta(0))
        for _ in range(pool_size):
            assert read_session_state(url) == expected_state


def test_the_sql_toolkit_works_and_leaks_no_session_state(postgres, empty_database):
    with psycopg.connect(empty_database) as connection:
        connection.execute("CREATE TABLE numbers AS SELECT 42 AS number")
        connection.execute("CREATE VIEW locking AS SELECT pg_try_advisory_lock(1) AS is_locked")
    with servers.run_pgbouncer(postgres, 1) as pooler:
        url = pooler.rewrite_url(empty_database)
        expected_state = read_session_state(url)
        list_tables, describe, query = sql.tools(url)
        assert "numbers(number)" in list_tables()
        assert "number integer" in describe("numbers").lower()
        assert "true" in query("SELECT * FROM locking")
        assert read_session_state(url) == expected_state
        with pytest.raises(ToolError, match="does not exist"):
            query("SELECT missing FROM numbers")
        assert read_session_state(url) == expected_state


def test_a_direct_connection_uses_prepared_statements(journal):
    query = "SELECT count(*) FROM pg_prepared_statements"
    assert journal.db.read(lambda sql: [sql(query) for _ in range(10)])[-1][0] > (0,)
