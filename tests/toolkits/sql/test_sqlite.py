import sys
from contextlib import closing

import apsw
import pytest
from support.embedded import EMBEDDED_CONTEXT

from loopbook import ToolError, UsageError
from loopbook.toolkits import sql
from loopbook.toolkits.sql.connection import connect
from loopbook.toolkits.sql.database import QueryLimits
from loopbook.toolkits.sql.formatting import MAX_RESULT_CHARS

INFINITE_SEQUENCE = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqlite") / "a shop?#%41=@.db"
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute("""
            CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO t VALUES (1, 'Zoë'), (2, NULL);
            CREATE INDEX by_name ON t (name);
            CREATE TABLE "order" ("first name");
            CREATE VIEW broken AS SELECT * FROM gone;
            CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('disk full');
            CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (1, 0, 5);
        """)
    return path


def create_tools(url, **settings):
    return {function.__name__: function for function in sql.tools(url, **settings)}


@pytest.fixture(scope="module")
def tools(path):
    return create_tools(path, share_values=True)


@pytest.fixture(scope="module")
def sqlite_database(path):
    return connect(path, QueryLimits(max_rows=10, timeout=20, max_cell_chars=100))


def test_table_names_are_listed_with_required_quotes(tools):
    expected = ["boxes(id, low, high)", "broken(?)", "notes(body)", '"order"("first name")', "t(id, name)"]
    assert tools["list_tables"]().splitlines()[1:] == expected


def test_describe_ignores_case_and_quotes(tools):
    description = tools["describe"]("`main`.T")
    assert "CREATE INDEX by_name" in description
    assert "Zoë" not in description
    assert "CREATE TABLE" in tools["describe"]("order")


def test_describe_lists_the_tables_for_an_unknown_name(tools):
    with pytest.raises(ToolError, match="Choose from: boxes"):
        tools["describe"]("t; DROP TABLE t")


def test_ambiguous_values_are_quoted(tools):
    result = tools["query"]("SELECT NULL a, 'NULL' a, '' b, 'x|y' c, 'p' || char(10) d, x'00ff' e, 1.5 f")
    assert result == 'a | a | b | c | d | e | f\nNULL | "NULL" | "" | "x|y" | "p\\n" | x\'00ff\' | 1.5\n(1 row)'


def test_virtual_tables_are_readable(tools):
    result = tools["query"]("SELECT body, high, value FROM notes('disk'), boxes, json_each('[7]')")
    assert "disk full | 5.0 | 7" in result


def test_explain_returns_the_query_plan(tools):
    assert "by_name" in tools["query"]("EXPLAIN SELECT id FROM t WHERE name = 'a'")


def test_misspelled_quoted_column_is_an_error(tools):
    with pytest.raises(ToolError, match=r"no such column.*\nt\(id, name\)$"):
        tools["query"]('SELECT "nmae" FROM t')


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM t",
        "DROP TABLE t",
        "CREATE TEMP TABLE u (a)",
        "INSERT INTO notes(notes) VALUES ('rebuild')",
        "ATTACH 'new.db' AS other",
        "VACUUM INTO 'new.db'",
        "PRAGMA query_only = 0",
        "PRAGMA journal_mode = wal",
        "SELECT 1; UPDATE t SET name = 'x'",
        "SELECT load_extension('new')",
        "SELECT * FROM pragma_optimize",
    ],
)
def test_connection_rejects_writes_without_the_statement_check(path, sqlite_database, statement, monkeypatch):
    monkeypatch.chdir(path.parent)
    before = path.read_bytes()
    with pytest.raises(ToolError, match=r"authoriz|readonly|attached"):
        sqlite_database.execute_query(statement)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_truncation_is_reported_only_when_rows_are_omitted(path):
    query = create_tools(path, rows=2)["query"]
    assert query(f"{INFINITE_SEQUENCE} SELECT i FROM n").startswith("i\n1\n2\n(Only the first 2 rows; there are more")
    assert query("SELECT id FROM t").endswith("(2 rows)")


def test_cells_and_the_whole_result_are_limited(tools):
    result = tools["query"](f"{INFINITE_SEQUENCE} SELECT printf('%.*c', 100000, 'x') AS x FROM n")
    assert result.splitlines()[1] == "x" * 300 + "…[cut]"
    assert len(result) < MAX_RESULT_CHARS + 200
    assert "there are more" in result
    assert len(tools["query"]("SELECT " + ", ".join(["hex(zeroblob(500))"] * 1000))) < MAX_RESULT_CHARS + 200


@pytest.mark.parametrize(
    "slow_query",
    [
        f"{INFINITE_SEQUENCE} SELECT count(*) FROM n",
        "SELECT instr(hex(zeroblob(9000000)), hex(zeroblob(4000000)) || 'x')",
    ],
    ids=["a loop", "inside one function"],
)
def test_slow_query_times_out(path, slow_query):
    with pytest.raises(ToolError, match=r"stopped after 0\.3 seconds"):
        create_tools(path, seconds=0.3)["query"](slow_query)


def test_memory_is_limited(tools):
    with pytest.raises(ToolError, match="MB of memory"):
        tools["query"]("SELECT length(randomblob(900000000))")


def test_uncommitted_rows_are_not_read(tmp_path):
    with closing(apsw.Connection(str(tmp_path / "live.db"))) as writer:
        writer.pragma("journal_mode", "wal")
        writer.execute("CREATE TABLE t (a); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)")
        assert create_tools(f"sqlite:///{tmp_path}/live.db")["query"]("SELECT a FROM t") == "a\n1\n(1 row)"


@pytest.mark.parametrize("url", ["missing.db", "sqlite:///missing.db", "sqlite:///missing.db?mode=rwc", ":memory:"])
def test_a_missing_file_is_an_error_and_is_not_created(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="There is no SQLite file"):
        sql.tools(url)
    assert not list(tmp_path.iterdir())


def test_error_names_a_file_that_is_not_a_database(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n" * 100)
    with pytest.raises(UsageError, match=r"a\.csv: file is not a database"):
        sql.tools(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:hunter2@h/d",
        "host=h password=hunter2",
        "u:hunter2@h/d",
        "postgres://u:hunter2/d",
        "postgres://?hunter2",
    ],
)
def test_error_for_an_invalid_url_omits_the_password(url):
    with pytest.raises(UsageError, match=r"^url") as caught:
        sql.tools(url)
    assert "hunter2" not in str(caught.value)


def test_only_postgres_needs_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "loopbook.toolkits.sql.postgres", raising=False)
    assert sql.tools(path)
    with pytest.raises(UsageError, match="'sql' extra"):
        sql.tools("postgres://?hunter2")


def test_unmatched_literal_returns_the_true_count_and_the_stored_values(tools):
    result = tools["query"]("SELECT count(*) AS n FROM t WHERE name = 'zoe'")
    assert result == "n\n0\n(1 row)\nNo row of t has name = 'zoe'. It has values such as 'Zoë'."


def test_only_the_embedded_model_also_gets_the_result_for_the_stored_case(tools):
    statement = "SELECT count(*) AS n FROM t WHERE name = 'zoë'"
    assert tools["query"](statement).endswith("It has values such as 'Zoë'.")
    assert tools["query"](statement, EMBEDDED_CONTEXT) == (
        "n\n0\n(1 row)\nBut 'zoë' is stored as 'Zoë'. With that spelling, the result is:\nn\n1\n(1 row)"
    )


@pytest.mark.parametrize("statement", ["SELECT absent FROM t", "SELECT 1 FROM absent"])
def test_only_the_embedded_model_is_told_to_query_again(tools, statement):
    with pytest.raises(ToolError, match=r"t\(id, name\)$"):
        tools["query"](statement)
    with pytest.raises(ToolError, match="call query again"):
        tools["query"](statement, EMBEDDED_CONTEXT)


def test_literal_beyond_the_sampled_rows_is_not_reported_as_absent(query_music, monkeypatch):
    monkeypatch.setattr("loopbook.toolkits.sql.literals.SAMPLED_ROWS", 2)
    assert query_music("SELECT title FROM track WHERE title = 'Song 29' AND cover") == "title\n(0 rows)"


def test_empty_result_for_stored_literals_is_not_an_error(tools):
    assert tools["query"]("SELECT id FROM t WHERE name = 'Zoë' AND id = 2") == "id\n(0 rows)"


def test_unsupported_date_function_gets_a_sqlite_hint(tools):
    with pytest.raises(ToolError, match=r"SQLite has no EXTRACT.*strftime"):
        tools["query"]("SELECT extract(year FROM name) FROM t")


@pytest.fixture(scope="module")
def query_music(tmp_path_factory):
    path = tmp_path_factory.mktemp("music") / "music.db"
    schema = """
    CREATE TABLE artist (label, number, name, PRIMARY KEY (label, number));
    CREATE TABLE "group" (id INTEGER PRIMARY KEY, label, artist_number,
        FOREIGN KEY (label, artist_number) REFERENCES ARTIST);
    CREATE TABLE track (group_id REFERENCES "group" (ID), title, cover REFERENCES missing);
    INSERT INTO track (title) WITH n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 30) SELECT 'Song ' || i FROM n;
    """
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(schema)
    return sql.tools(path, share_values=True)[2]


@pytest.mark.parametrize("statement", ["SELECT name FROM track", "SELECT 1 FROM track WHERE track.name = 'a'"])
def test_unknown_column_gets_the_joins_to_its_table(query_music, statement):
    with pytest.raises(ToolError) as raised:
        query_music(statement)
    assert "\nartist(label, number, name)\n" in str(raised.value)
    assert (
        'FROM track JOIN "group" ON track.group_id = "group".id'
        ' JOIN artist ON "group".label = artist.label AND "group".artist_number = artist.number'
    ) in str(raised.value)


@pytest.mark.parametrize(
    ("title", "expected_hint"),
    [("song 29", "such as 'Song 29'"), ("29", "LIKE '%29%'."), ("it''s", "has title = 'it''s'.")],
)
def test_unmatched_literal_of_a_column_with_many_values_gets_a_hint(query_music, title, expected_hint):
    assert expected_hint in query_music(f"SELECT * FROM track WHERE title = '{title}'")
