"""A script that runs one request on a SQLite file. It reads JSON, and writes JSON to stdout or an error to stderr.

It does not import loopbook, so that it starts quickly.
"""

import faulthandler
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import apsw

HEAP_LIMIT_MB = 256
# The argument of these pragmas only names the object to inspect.
SCHEMA_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
}
# These are allowed without an argument. Full-text tables read data_version and page_size internally.
STATUS_PRAGMAS = {
    "data_version",
    "page_size",
    "page_count",
    "freelist_count",
    "user_version",
    "journal_mode",
    "encoding",
}
UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
KEY_COLUMNS_SQL = 'SELECT id, seq, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq'
# A key that names no parent column refers to the primary key.
PARENT_COLUMN_SQL = "SELECT name FROM pragma_table_info(?1) WHERE iif(?2 IS NULL, pk = ?3, name = ?2 COLLATE NOCASE)"


def authorize_action(action: int, first_argument: str | None, second_argument: str | None, *_: object) -> int:
    match action:
        case apsw.SQLITE_PRAGMA:
            reads_status = first_argument in STATUS_PRAGMAS and second_argument is None
            is_allowed = reads_status or first_argument in SCHEMA_PRAGMAS
        case apsw.SQLITE_FUNCTION:
            is_allowed = second_argument not in UNSAFE_FUNCTIONS
        case apsw.SQLITE_INSERT | apsw.SQLITE_UPDATE | apsw.SQLITE_DELETE:
            is_allowed = True  # virtual tables prepare these even to read; the connection refuses to run them
        case _:
            is_allowed = action in (apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_RECURSIVE)
    return apsw.SQLITE_OK if is_allowed else apsw.SQLITE_DENY


def open_connection(path: str, timeout: float) -> apsw.Connection:
    apsw.hard_heap_limit(HEAP_LIMIT_MB * 2**20)
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READONLY)
    connection.set_busy_timeout(int(timeout / 2 * 1000))
    connection.pragma("query_only", True)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches its target
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)  # otherwise a misspelled "column" is a string literal
    connection.authorizer = authorize_action
    return connection


def quote_identifier(name: str) -> str:
    if name.isidentifier() and name.upper() not in apsw.keywords:
        return name
    escaped_name = name.replace('"', '""')
    return f'"{escaped_name}"'


def list_tables(connection: apsw.Connection) -> list[list[str]]:
    sql = "SELECT name, type FROM pragma_table_list WHERE type <> 'shadow' AND name NOT GLOB 'sqlite_*' ORDER BY name"
    tables = []
    for name, kind in list(connection.execute(sql)):
        columns = ["?"]
        with suppress(apsw.SQLError):  # an invalid view, or a virtual table whose module is missing
            rows = connection.execute("SELECT name FROM pragma_table_xinfo(?) WHERE hidden <> 1", [name])
            columns = [quote_identifier(column) for (column,) in rows]
        tables.append([quote_identifier(name), ", ".join(columns), kind])
    return tables


def read_key_columns(connection: apsw.Connection) -> Iterator[tuple[str, str, int, str, str]]:
    """Yield each pair of columns in a valid key. As one join, this takes time quadratic in the number of tables."""
    names = [name for (name,) in connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1")]
    names_by_key = {name.encode().lower(): name for name in names}  # SQLite ignores only the case of ASCII letters
    for name in names:
        for key_id, index, target_table, column, target_column in connection.execute(KEY_COLUMNS_SQL, [name]):
            if parent := names_by_key.get(target_table.encode().lower()):
                with suppress(apsw.SQLError):  # a virtual table whose module is missing
                    for (parent_column,) in connection.execute(PARENT_COLUMN_SQL, [parent, target_column, index + 1]):
                        yield name, parent, key_id, column, parent_column


def list_foreign_keys(connection: apsw.Connection) -> list[list[str]]:
    comparisons = defaultdict(list)
    for table, parent, key_id, column, parent_column in read_key_columns(connection):
        table, parent, column, parent_column = map(quote_identifier, (table, parent, column, parent_column))
        comparisons[table, parent, key_id].append(f"{table}.{column} = {parent}.{parent_column}")
    return [[table, parent, " AND ".join(parts)] for (table, parent, _), parts in comparisons.items()]


def format_value(value: object, max_chars: int) -> str | None:
    if isinstance(value, bytes):
        value = f"x'{value[:max_chars].hex()}'"
    return None if value is None else str(value)[: max_chars + 1]


def handle_request(request: dict[str, Any]) -> tuple[list[str], list[Any]]:
    connection = open_connection(request["path"], request["timeout"])
    if "list_tables" in request:
        return ["name", "columns", "type"], list_tables(connection)
    if "list_foreign_keys" in request:
        return ["table", "parent_table", "condition"], list_foreign_keys(connection)
    columns: list[str] = []

    def record_columns(cursor: apsw.Cursor, *_: object) -> bool:  # an exhausted cursor has no description
        columns[:] = [name for name, _ in cursor.get_description()]
        return True

    cursor = connection.cursor()
    cursor.exec_trace = record_columns
    rows = islice(cursor.execute(request["sql"], request.get("parameters")), request["max_rows"] + 1)
    return columns, [[format_value(value, request["max_cell_chars"]) for value in row] for row in rows]


def main() -> None:
    request = json.load(sys.stdin)
    faulthandler.dump_traceback_later(request["timeout"], exit=True)  # applies even if the parent has been killed
    try:
        json.dump(handle_request(request), sys.stdout)
    except MemoryError, apsw.NoMemError:
        sys.exit(f"The query needs more than {HEAP_LIMIT_MB} MB of memory. Narrow it.")
    except UnicodeDecodeError:
        sys.exit("A value is not valid UTF-8. Select it with CAST(... AS BLOB).")
    except apsw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
