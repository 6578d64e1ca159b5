"""The SQLite backend. Each statement runs in a subprocess, which can be killed and has its own memory limit.

Neither limit would work in this process: SQLite cannot be interrupted inside a function, and its heap limit would also
apply to the journal.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from ...errors import ToolError
from .database import (
    MAX_ERROR_CHARS,
    ForeignKey,
    QueryLimits,
    QueryResult,
    Table,
    UnknownColumnError,
    UnknownTableError,
    build_timeout_error,
)
from .defaults import mask_all_defaults, mask_credential_defaults
from .formatting import truncate

READER_SCRIPT = Path(__file__).with_name("sqlite_reader.py")
STARTUP_TIMEOUT_SECONDS = 10
CATALOG_LIMITS = QueryLimits(max_rows=1_000_000, timeout=20, max_cell_chars=100_000)
# SQLite has one result code for all errors in a statement. Its messages are never localized.
ERRORS_BY_PREFIX = {"no such table": UnknownTableError, "no such column": UnknownColumnError}


class SQLiteDatabase:
    dialect = "SQLite"

    def __init__(self, path: Path, limits: QueryLimits) -> None:
        self._path = Path(os.path.expanduser(path)).absolute()
        self._limits = limits
        if not os.path.isfile(self._path):
            raise ToolError(f"There is no SQLite file at {self._path}.")
        try:
            self._run_reader(CATALOG_LIMITS, sql="SELECT count(*) FROM sqlite_schema")
        except ToolError as error:
            raise ToolError(f"Cannot read {self._path}: {error}") from None

    def list_tables(self) -> list[Table]:
        result = self._run_reader(CATALOG_LIMITS, list_tables=True)
        return [Table("main", str(name), str(columns), kind != "table") for name, columns, kind in result.rows]

    def list_foreign_keys(self) -> list[ForeignKey]:
        result = self._run_reader(CATALOG_LIMITS, list_foreign_keys=True)
        return [ForeignKey(*map(str, row)) for row in result.rows]

    def get_definition(self, table: Table, includes_values: bool) -> str:
        sql = "SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND sql NOTNULL AND type <> 'trigger'"
        name = table.name[1:-1].replace('""', '"') if table.name.startswith('"') else table.name
        result = self._run_reader(CATALOG_LIMITS, sql=sql, parameters=[name])
        definition = "\n".join(f"{statement};" for (statement,) in result.rows)
        if not table.is_view:
            definition = self._mask_default_credentials(name, definition)
        return definition if includes_values else mask_all_defaults(definition)

    def execute_query(self, sql: str, explain_prefix: str = "", size_limits: QueryLimits | None = None) -> QueryResult:
        limits = (size_limits or self._limits)._replace(timeout=self._limits.timeout)
        return self._run_reader(limits, sql=f"EXPLAIN QUERY PLAN {sql}" if explain_prefix else sql)

    def _mask_default_credentials(self, table_name: str, definition: str) -> str:
        """A column's default is a stored value, and can be the password of every new account."""
        sql = "SELECT name, dflt_value FROM pragma_table_xinfo(?) WHERE dflt_value GLOB '[''\"]?*[''\"]'"
        rows = self._run_reader(CATALOG_LIMITS, sql=sql, parameters=[table_name]).rows
        return mask_credential_defaults(definition, {column: literal for column, literal in rows if column and literal})

    def _run_reader(self, limits: QueryLimits, **fields: object) -> QueryResult:
        request = json.dumps({"path": str(self._path), **limits._asdict(), **fields})
        try:
            process = subprocess.run(
                [sys.executable, "-P", str(READER_SCRIPT)],
                input=request.encode(),
                capture_output=True,
                timeout=limits.timeout + STARTUP_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise build_timeout_error(limits.timeout) from None
        if process.stderr.startswith(b"Timeout"):  # written by faulthandler
            raise build_timeout_error(limits.timeout)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()
            error_class = ERRORS_BY_PREFIX.get(stderr.partition(":")[0], ToolError)
            raise error_class(truncate(stderr or f"SQLite ended with status {process.returncode}.", MAX_ERROR_CHARS))
        return QueryResult(*json.loads(process.stdout))
