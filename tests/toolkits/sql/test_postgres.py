import os
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from support import servers

from loopbook import ToolError, UsageError, agents
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits import sql
from loopbook.toolkits.sql.connection import connect
from loopbook.toolkits.sql.database import QueryLimits
from loopbook.toolkits.sql.examples import SAMPLE_LIMITS
from loopbook.toolkits.sql.overview import format_overview

pytestmark = pytest.mark.slow
APP_PASSWORD = "p@ss/w?rd#1:x"
SCHEMA = f"""
CREATE ROLE app LOGIN PASSWORD '{APP_PASSWORD}';
CREATE EXTENSION tablefunc;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TABLE t (id serial PRIMARY KEY, name text NOT NULL, mood mood, login text);
COMMENT ON COLUMN t.name IS 'as typed';
INSERT INTO t (name) VALUES ('Zoë'), ('100%');
CREATE SCHEMA sales; CREATE TABLE sales."Orders" (t_id int REFERENCES t);
CREATE TABLE row_secured AS SELECT 1 a; ALTER TABLE row_secured ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM t RETURNING 1' LANGUAGE sql;
CREATE FUNCTION login(a int, b int) RETURNS int AS 'SELECT a + b' LANGUAGE sql;
CREATE VIEW writing_view AS SELECT wipe();
GRANT ALL ON t, writing_view, t_id_seq TO app;
"""


@pytest.fixture(scope="module")
def server():
    with servers.run_postgres("-F") as server:
        with server.connect() as connection:
            connection.execute(SCHEMA)
        yield server


@pytest.fixture(params=["superuser", "ordinary"])
def url(server, request):
    return server.build_url() if request.param == "superuser" else server.build_url("app", APP_PASSWORD)


def run_query(url, statement, **settings):
    _, _, query = sql.tools(url, **settings)
    return query(statement)


def test_list_tables_shows_names_and_columns(server):
    list_tables, _, _ = sql.tools(server.build_url())
    assert list_tables().splitlines()[1:] == [
        "row_secured(a)",
        'sales."Orders"(t_id)',
        "t(id, name, mood, login)",
        "writing_view(wipe)",
    ]


def test_describe_shows_types_constraints_comments_and_rows(server):
    _, describe, _ = sql.tools(server.build_url())
    assert "FOREIGN KEY (t_id) REFERENCES t(id)" in describe("orders")
    for part in ("name text NOT NULL -- as typed", "mood mood ('sad', 'ok')", "PRIMARY KEY (id)"):
        assert part in describe("public.t")


def test_list_tables_omits_tables_that_the_role_cannot_read(server):
    list_tables, _, _ = sql.tools(server.build_url("app", quote(APP_PASSWORD, safe="")))
    assert "Orders" not in list_tables()


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT name, name FROM t WHERE name LIKE '%\\%' -- end", "name | name\n100% | 100%\n(1 row)"),
        ("SELECT t.id, t.login FROM t ORDER BY 1 DESC;", "2 | NULL\n1 | NULL"),
        ("""SELECT '{"a": 1}'::jsonb ? 'a', 1.10, 'infinity'::date, ARRAY[1, 2]""", "true | 1.10 | infinity | {1,2}"),
        ("SELECT random() < 2, pg_total_relation_size('t') > 0, 'pg_sleep'", "true | true | pg_sleep"),
        ("SELECT count(*) FROM t TABLESAMPLE system (100)", "\n2\n"),
        ("EXPLAIN ANALYZE SELECT * FROM t", "actual time"),
    ],
)
def test_valid_query_returns_its_rows(url, statement, expected):
    assert expected in run_query(url, statement)


def test_unmatched_literal_gets_the_stored_values(url):
    assert run_query(url, "SELECT id FROM t WHERE name = 'zoe'", share_values=True).endswith(
        "It has values such as 'Zoë'."
    )
    assert run_query(url, "SELECT id FROM t WHERE name = 'Z'").endswith("lower(name) LIKE '%z%'.")


def test_overview_has_the_tables_and_foreign_keys(server):
    overview = format_overview(connect(server.build_url(), SAMPLE_LIMITS))
    assert "\nt(id, name, mood, login)\n" in overview
    assert '\nsales."Orders".t_id = t.id' in overview


def test_role_sees_only_the_columns_and_keys_that_it_can_read(server):
    url = server.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("""
            CREATE SCHEMA hr; CREATE TABLE hr.teams (id int PRIMARY KEY); GRANT SELECT ON hr.teams TO app;
            CREATE TABLE staff (id int PRIMARY KEY, team int REFERENCES hr.teams, boss int REFERENCES staff,
                mentor int REFERENCES staff, hired date);
            INSERT INTO staff (id, hired) VALUES (1, '2026-01-02');
            GRANT SELECT (id, team, mentor, hired) ON staff TO app""")
    url = server.build_url("app", APP_PASSWORD, url.rpartition("/")[2])
    assert format_overview(connect(url, SAMPLE_LIMITS), includes_values=True) == (
        "PostgreSQL database.\nstaff(id, team, mentor, hired)\n\nForeign keys:\nstaff.mentor = staff.id\n\n"
        "Examples of stored values:\nstaff.hired: dates like '2000-12-31'"
    )
    _, describe, _ = sql.tools(url)
    assert describe("staff").endswith("staff.hired: dates like '2000-12-31'")


def test_examples_and_hints_omit_rows_and_columns_that_the_role_cannot_read(server):
    url = server.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("""
            CREATE TABLE visits AS SELECT (ARRAY['open', 'closed', 'sealed'])[1 + n % 3] status,
                (ARRAY['asthma', 'eczema'])[1 + n % 2] diagnosis FROM generate_series(1, 30) n;
            ALTER TABLE visits ENABLE ROW LEVEL SECURITY; CREATE POLICY unsealed ON visits USING (status <> 'sealed');
            GRANT SELECT (status) ON visits TO app""")
    url = server.build_url("app", APP_PASSWORD, url.rpartition("/")[2])
    _, describe, query = sql.tools(url, share_values=True)
    prompt = format_overview(connect(url, SAMPLE_LIMITS), includes_values=True)
    for output in (prompt, describe("visits"), query("SELECT 1 FROM visits WHERE status = 'seal'")):
        assert "'open'" in output
        assert "sealed" not in output
        assert "asthma" not in output


def test_error_includes_the_server_hint(url):
    with pytest.raises(ToolError, match=r'"nam" does not exist.*"t\.name"'):
        run_query(url, "SELECT nam FROM t")


@pytest.mark.parametrize(
    ("statement", "expected_hint"),
    [
        ("SELECT * FROM missing", "t(id, name, mood, login)"),
        ("SELECT t_id FROM t", 'FROM t JOIN sales."Orders" ON sales."Orders".t_id = t.id'),
    ],
)
def test_unknown_name_gets_a_hint(server, statement, expected_hint):
    with pytest.raises(ToolError) as raised:
        run_query(server.build_url(), statement)
    assert expected_hint in str(raised.value)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM t",
        "SELECT 1; COMMIT; DELETE FROM t",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t FOR UPDATE",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "SELECT * FROM writing_view",
        "SELECT 1) a, (SELECT 2",
        "COPY t TO '{file}'",
        "COPY t TO PROGRAM 'touch {file}'",
        "SET TRANSACTION READ WRITE",
        "CHECKPOINT",
        "ALTER SYSTEM SET work_mem = '9MB'",
        "CREATE TABLE u AS SELECT 1",
        "DO $$ BEGIN END $$",
    ],
)
@pytest.mark.parametrize("explain", ["", "EXPLAIN ANALYZE "])
def test_server_rejects_writes_without_the_statement_check(server, url, statement, explain):
    file = server.directory / "written"
    with pytest.raises(ToolError):
        connect(url, QueryLimits(max_rows=10, timeout=20, max_cell_chars=100)).execute_query(
            statement.format(file=file), explain
        )
    with server.connect() as connection:
        assert connection.execute("SELECT count(*), to_regclass('u') FROM t").fetchone() == (2, None)
    assert not file.exists()


@pytest.mark.parametrize(
    "expression",
    [
        "pg_terminate_backend({pid})",
        'pg_catalog."pg_terminate_backend" /* */ ({pid})',
        "PG_CANCEL_BACKEND({pid})",
        "({pid}).pg_terminate_backend",
        "p. -- a\n pg_terminate_backend FROM unnest(ARRAY[{pid}]) p",
        'U&"pg_terminate_backen\\0064"({pid})',
        "query_to_xml('SELECT pg_termi' || 'nate_backend({pid})', 't', 't', '')",
        "* FROM crosstab('SELECT 1, 1, pg_termi' || 'nate_backend({pid})') c (a int, b bool)",
        "set_config('role', 'none', false)",
        "pg_reload_conf()",
        "pg_advisory_lock(1)",
        "nextval('t_id_seq')",
        "lo_export(1, 'written')",
        "pg_read_file('PG_VERSION')",
        "wipe()",
        "rolpassword FROM pg_authid",
    ],
)
def test_functions_with_effects_are_refused(server, url, expression):
    with server.connect() as other_session:
        with pytest.raises(ToolError, match=r"^Refused"):
            run_query(url, f"SELECT {expression}".format(pid=other_session.info.backend_pid))
        other_session.execute("SELECT 1")


@pytest.mark.parametrize(
    "expression", ["pg_terminate_backend({pid})", "pg_read_file('PG_VERSION')", "lo_export(1, 'a')"]
)
def test_superuser_privileges_are_dropped_even_without_the_name_check(server, expression, monkeypatch):
    monkeypatch.setattr("loopbook.toolkits.sql.postgres.reject_unsafe_names", lambda *_: None)
    with server.connect() as other_session, pytest.raises(ToolError, match=r"permission denied|superuser"):
        run_query(server.build_url(), f"SELECT {expression}".format(pid=other_session.info.backend_pid))


def test_superuser_can_monitor_other_sessions(server):
    with server.connect() as other:
        assert "\nidle\n" in run_query(
            server.build_url(), f"SELECT state FROM pg_stat_activity WHERE pid = {other.info.backend_pid}"
        )


def test_row_level_security_is_an_error_for_a_superuser(server):
    with pytest.raises(ToolError, match="row-level security"):
        run_query(server.build_url(), "SELECT count(*) FROM row_secured")


def test_allowed_function_runs_but_cannot_write(server):
    url = server.build_url("app", APP_PASSWORD)
    assert "\n3\n" in run_query(url, "SELECT login(1, 2)", allow_functions="login, wipe")
    with pytest.raises(ToolError, match="read-only transaction"):
        run_query(url, "SELECT wipe()", allow_functions="login, wipe")


def test_rows_and_cells_are_truncated(url):
    result = run_query(url, "SELECT generate_series(1, 9000000000) n, repeat('x', 1000000) x", rows=2, cell=3)
    assert result.startswith("n | x\n1 | xxx…[cut]\n2 | xxx…[cut]\n(Only the first 2 rows")


def test_slow_query_times_out(url):
    with pytest.raises(ToolError, match="stopped after 1 seconds"):
        run_query(url, "SELECT count(*) FROM (SELECT generate_series(1, 9000000000)) n", seconds=1)


def test_authentication_error_omits_the_password(server):
    with pytest.raises(UsageError, match="authentication failed") as caught:
        sql.tools(server.build_url("app", "hunter2@127.0.0.1/hunter2"))
    assert "hunter2" not in str(caught.value)


def test_the_password_can_come_from_the_environment(server, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    with pytest.raises(UsageError, match="PGPASSWORD"):
        sql.tools(server.build_url(password=""))
    monkeypatch.setenv("PGPASSWORD", server.password)
    assert "\n2\n" in run_query(server.build_url(password="").replace("ql:", "ql+psycopg2:"), "SELECT count(*) FROM t")


def test_the_password_reaches_neither_model_nor_journal(server):
    model = ScriptedModel([call("list_tables"), call("query", sql="SELECT nope")], "done")
    run = agents.build("sql", {"url": server.build_url()}, model=model).run("Tables?")
    assert [tool_call.is_error for tool_call in run.calls] == [False, True]
    stored = b"".join(file.read_bytes() for file in Path(os.environ["LOOPBOOK_JOURNAL"]).parent.glob("journal.db*"))
    assert b"Tables?" in stored
    assert server.password.encode() not in stored
    assert server.password not in str(model.requests)
