"""Rejects PostgreSQL queries that name a function with side effects, or a catalog that contains passwords."""

import re
from collections.abc import Sequence
from typing import Any

import psycopg

from ...errors import ToolError

# Volatile, but without side effects.
SAFE_VOLATILE_FUNCTIONS = (
    "random", "random_normal", "gen_random_uuid", "clock_timestamp", "timeofday", "pg_is_in_recovery",
    "pg_relation_size", "pg_total_relation_size", "pg_table_size", "pg_indexes_size", "pg_database_size",
    "pg_tablespace_size", "pg_blocking_pids", "pg_partition_tree", "pg_partition_ancestors", "pg_current_wal_lsn",
    "pg_last_wal_receive_lsn", "pg_last_wal_replay_lsn", "pg_last_xact_replay_timestamp", "pg_stat_statements",
)  # fmt: skip
# Declared stable, but they execute SQL that is passed as text.
DYNAMIC_SQL_FUNCTIONS = "^(crosstab[234]?|connectby|xpath_table|(table|schema|database)_to_xml.*)$"
UNSAFE_FUNCTIONS_SQL = """
SELECT proname, bool_or(pronargs - pronargdefaults <= 1 AND pronargs > 0) FROM pg_catalog.pg_proc
WHERE (provolatile = 'v' OR proname ~ %s) AND proname <> ALL(%s)
    AND prorettype NOT IN ('trigger'::regtype, 'tsm_handler'::regtype) GROUP BY proname
"""

_PASSWORD_CATALOG = re.compile(
    r"(?i)\b(pg_authid|pg_shadow|_?pg_user_mappings?|user_mapping_options|pg_subscription)\b"
)
_QUOTE_AND_WHITESPACE = '" \t\n\r\f\v'


def reject_unsafe_names(connection: psycopg.Connection[Any], sql: str, allowed_functions: Sequence[str]) -> None:
    """Scan all of `sql`, including strings and comments, so that no form of quoting can hide a name."""
    lowercase_sql = sql.lower()
    if 'u&"' in lowercase_sql:
        raise ToolError('Refused: write names plainly, not as U&"...".')
    if catalog := _PASSWORD_CATALOG.search(sql):
        raise ToolError(f"Refused: {catalog[0]} holds passwords.")
    safe_functions = [*SAFE_VOLATILE_FUNCTIONS, *allowed_functions]
    for name, is_unary in connection.execute(UNSAFE_FUNCTIONS_SQL, [DYNAMIC_SQL_FUNCTIONS, safe_functions]):
        if _may_call_function(lowercase_sql, name.lower().replace('"', '""'), is_unary):
            raise ToolError(f"Refused: the database is read-only, and the function {name} may have effects.")


def _may_call_function(sql: str, name: str, is_unary: bool) -> bool:
    """A call is `name(`, or `value.name` for a unary function. A comment can separate the tokens."""
    if name not in sql:
        return False
    for match in re.finditer(rf"(?<![a-z_]){re.escape(name)}(?![a-z0-9_])", sql):
        before = sql[: match.start()].rstrip(_QUOTE_AND_WHITESPACE)
        after = sql[match.end() :].lstrip(_QUOTE_AND_WHITESPACE)
        may_follow_dot = before.endswith((".", "*/")) or "--" in before.rpartition("\n")[2]
        if after.startswith(("(", "--", "/*")) or (is_unary and may_follow_dot):
            return True
    return False
