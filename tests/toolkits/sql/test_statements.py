import pytest

from loopbook import ToolError
from loopbook.toolkits.sql.statements import MAX_SQL_CHARS, parse_statement

for_each_dialect = pytest.mark.parametrize("dialect", ["SQLite", "PostgreSQL"])


@for_each_dialect
@pytest.mark.parametrize(
    "sql",
    [
        "select 'a; DROP TABLE t', \"into\", 'it''s; into'",
        "WITH a AS (SELECT 1) SELECT replace(x, 'delete from', '') FROM a",
        "(SELECT 1) UNION (SELECT 2)",
        "SELECT updated, /* ; */ deleted FROM t",
        "VALUES (1)",
    ],
)
def test_comments_fences_and_semicolons_around_a_query_are_removed(sql, dialect):
    for variant in (sql, f"-- why; not\n{sql} ;; -- done", f"```sql\n{sql};\n```"):
        assert parse_statement(variant, dialect) == (sql, "")


@for_each_dialect
@pytest.mark.parametrize(
    "sql",
    [
        "",
        "-- nothing",
        "EXPLAIN",
        "SELECT 1; SELECT 2",
        "/* SELECT */ DROP TABLE t",
        "SET a = 1",
        "COMMIT",
        "INSERT INTO t VALUES (1)",
        "PRAGMA query_only = 0",
        "ATTACH 'a' AS a",
        "VACUUM INTO 'a'",
        "CALL p()",
        "COPY t TO 'a'",
        "DO 'begin end'",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t FOR UPDATE",
        "SELECT '\0'",
        "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a",
        "WITH a AS (SELECT 1) UPDATE t AS u SET x = 1",
        "EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1",
        pytest.param("SELECT 1" + " " * MAX_SQL_CHARS, id="too long"),
    ],
)
def test_anything_but_a_single_query_is_rejected(sql, dialect):
    with pytest.raises(ToolError):
        parse_statement(sql, dialect)


def test_quoting_rules_depend_on_the_dialect():
    assert parse_statement(r"SELECT $a$;$a$, E'\';'", "PostgreSQL")
    assert parse_statement("SELECT [a;b], `c;d`", "SQLite")
    with pytest.raises(ToolError, match="one statement"):
        parse_statement(r"SELECT E'\'; DROP TABLE t --'", "SQLite")


def test_explain_is_split_from_its_query():
    assert parse_statement("explain (analyze, buffers) select 1", "PostgreSQL") == (
        "select 1",
        "EXPLAIN ( ANALYZE , BUFFERS ) ",
    )
