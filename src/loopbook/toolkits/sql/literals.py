"""Detects literals that match no stored value.

A model that guesses the spelling of a value gets an empty result, and would report that as the answer.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...errors import ToolError
from .catalog import find_referenced_tables
from .credentials import is_credential
from .database import Database, Table
from .examples import SAMPLE_LIMITS, describe_date_format, select_categories
from .formatting import truncate

MAX_ENUMERATED_VALUES = 12  # of a category with more, a hint has MAX_EXAMPLES
MAX_EXAMPLES = 4
SAMPLED_ROWS = 10_000
MAX_CHECKED_COLUMNS = 4  # each check can take as long as the query

_COMPARISON = re.compile(r"""(?P<column>\w+)"? *= *(?P<literal>'(?:[^']|'')*'|\d+(?![\w.]))""")


class UnmatchedLiteral(NamedTuple):
    table: str
    column: str
    literal: str  # as the query spells it, with any quotes
    stored_values: list[str]
    advice: str = ""  # shown if there are no `stored_values`

    @property
    def case_correction(self) -> str:
        """The literal of the only stored value that differs in case alone, or an empty string."""
        matches = [stored for stored in map(_quote, self.stored_values) if stored.lower() == self.literal.lower()]
        return matches[0] if len(matches) == 1 else ""

    def format_hint(self) -> str:
        examples = ", ".join(repr(truncate(stored, 40)) for stored in self.stored_values)
        condition = f"{self.column} = {truncate(self.literal, 80)}"
        details = f"It has values such as {examples}." if examples else self.advice
        return f"No row of {self.table} has {condition}. {details}".rstrip()


def find_unmatched_literals(sql: str, database: Database, includes_values: bool) -> Iterator[UnmatchedLiteral]:
    """Yield each literal that `sql` compares with a column name, if no column of that name in its tables has it."""
    comparisons = dict.fromkeys((name.lower(), literal) for name, literal in _COMPARISON.findall(sql))
    if not comparisons:
        return
    with suppress(ToolError):
        tables = find_referenced_tables(sql, database.list_tables())
        remaining_checks = MAX_CHECKED_COLUMNS
        for key, literal in comparisons:
            candidate_tables = [table for table in tables if key in table.columns_by_key]
            remaining_checks -= len(candidate_tables)
            if remaining_checks < 0:
                return
            yield from _check_literal(database, candidate_tables, key, literal, includes_values)


def correct_case(sql: str, literals: list[UnmatchedLiteral]) -> str:
    """Return `sql` with the `case_correction` of each of `literals` in its comparisons."""
    corrections = {(item.column.strip('"').lower(), item.literal): item.case_correction for item in literals}

    def correct_comparison(match: re.Match[str]) -> str:
        correction = corrections.get((match["column"].lower(), match["literal"]))
        return match[0].removesuffix(match["literal"]) + correction if correction else match[0]

    return _COMPARISON.sub(correct_comparison, sql)


def _check_literal(
    database: Database, tables: list[Table], key: str, literal: str, includes_values: bool
) -> list[UnmatchedLiteral]:
    columns = {table.name: table.columns_by_key[key] for table in tables}
    for table, column in columns.items():
        if database.execute_query(f"SELECT 1 FROM {table} WHERE {column} = {literal} LIMIT 1").rows:
            return []
    unmatched = [
        _inspect_column(database, table, column, literal, includes_values) for table, column in columns.items()
    ]
    return [item for item in unmatched if item.case_correction] or unmatched


def _inspect_column(
    database: Database, table: str, column: str, literal: str, includes_values: bool
) -> UnmatchedLiteral:
    """Find what the query may have meant. Without `includes_values`, the result has only advice."""
    sql = f"SELECT {column} FROM {table} WHERE {column} NOTNULL LIMIT {SAMPLED_ROWS}"
    result = database.execute_query(sql, size_limits=SAMPLE_LIMITS._replace(max_rows=SAMPLED_ROWS))
    sample = [value for (value,) in result.rows if value]
    is_text = literal.startswith("'") and _normalize_spelling(literal)
    similar_values = _select_similar_values(database, table, column, literal) if is_text else []
    spellings = _find_spellings(literal, similar_values + sample) if is_text else []
    advice = _build_advice(column, literal, similar_values, sample)
    if not includes_values:
        difference = "Some rows have it with other case, accents, spaces or punctuation. " if spellings else ""
        advice = advice or f"{difference}To see its values: SELECT DISTINCT {column} FROM {table}."
        return UnmatchedLiteral(table, column, literal, [], advice)

    categories = select_categories(table, column, sample)
    values = [value for value in similar_values if value in categories or value.lower() in literal.lower()]
    values = [value for value in dict.fromkeys(values + spellings) if not is_credential(column, value)][:MAX_EXAMPLES]
    if not (values or advice):
        values = categories if len(categories) <= MAX_ENUMERATED_VALUES else categories[:MAX_EXAMPLES]
    return UnmatchedLiteral(table, column, literal, values, advice)


def _find_spellings(literal: str, values: list[str]) -> list[str]:
    spelling = _normalize_spelling(literal)
    return [value for value in dict.fromkeys(values) if _normalize_spelling(value) == spelling]


def _build_advice(column: str, literal: str, similar_values: list[str], sample: list[str]) -> str:
    """Return advice that quotes `literal` and no stored value, or an empty string."""
    if any(_quote(value).lower() == literal.lower() for value in similar_values):
        condition = f"lower({column}) = {truncate(literal.lower(), 80)}"
        return f"Some rows have it in another letter case: {condition}."
    spelling = _normalize_spelling(literal)
    if any(spelling in other and spelling != other for other in map(_normalize_spelling, similar_values)):
        condition = f"lower({column}) LIKE {truncate(f"'%{literal[1:-1].lower()}%'", 80)}"
        return f"Some rows have it as part of a longer value: {condition}."
    date_format = describe_date_format(sample)
    return f"It has {date_format}." if date_format else ""


def _select_similar_values(database: Database, table: str, column: str, literal: str) -> list[str]:
    """Return the values that contain `literal` or are part of it, those closest in length first."""
    text = f"lower(CAST({column} AS text))"
    value = f"lower({literal})"
    overlaps = f"{text} LIKE '%' || {value} || '%' OR length({text}) > 3 AND {value} LIKE '%' || {text} || '%'"
    distance = f"abs(length({text}) - length({literal}))"
    sql = f"SELECT {column} FROM {table} WHERE {overlaps} GROUP BY 1 ORDER BY {distance}, 1 LIMIT {MAX_EXAMPLES}"
    return [stored for (stored,) in database.execute_query(sql).rows if stored is not None]


def _normalize_spelling(text: str) -> str:
    """Remove case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text.casefold()))


def _quote(value: str) -> str:
    escaped_value = value.replace("'", "''")
    return f"'{escaped_value}'"
