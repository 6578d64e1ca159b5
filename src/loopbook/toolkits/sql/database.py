"""The interface between the tools and a database backend."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ...errors import ToolError

MAX_ERROR_CHARS = 600


class QueryLimits(NamedTuple):
    max_rows: int
    timeout: float  # seconds
    max_cell_chars: int


class Table(NamedTuple):
    schema: str
    name: str  # quoted as a query requires
    columns: str  # comma-separated, or "?" if they cannot be determined
    is_view: bool  # or a virtual or foreign table, which can be as slow to read

    @property
    def select_list(self) -> str:
        """Selects the readable columns. `*` fails for a role that may read only some, but names a view's error."""
        return "*" if self.columns in ("", "?") else self.columns

    @property
    def columns_by_key(self) -> dict[str, str]:
        """The columns, by their names in lowercase and without quotes."""
        return {column.strip('"').lower(): column for column in self.columns.split(", ")}


class ForeignKey(NamedTuple):
    table: str
    parent_table: str
    condition: str  # joins the two tables


class QueryResult(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str | None]]


class Database(Protocol):
    """Each method raises `ToolError` on failure. None can modify the database, whatever its arguments."""

    dialect: str

    def list_tables(self) -> list[Table]: ...

    def list_foreign_keys(self) -> list[ForeignKey]: ...

    def get_definition(self, table: Table, includes_values: bool) -> str:
        """Return the schema of `table`. A column's default is a stored value, so it requires `includes_values`."""

    def execute_query(self, sql: str, explain_prefix: str = "", size_limits: QueryLimits | None = None) -> QueryResult:
        """Return up to one row and one character more than the limits, so that the caller can detect truncation.

        `size_limits` replaces the limits on rows and characters, but not the timeout.
        """


class UnknownTableError(ToolError):
    """A statement names a table that does not exist."""


class UnknownColumnError(ToolError):
    """A statement names a column that does not exist."""


def build_timeout_error(timeout: float) -> ToolError:
    return ToolError(f"The query was stopped after {timeout:g} seconds. Narrow it, and check its joins.")
