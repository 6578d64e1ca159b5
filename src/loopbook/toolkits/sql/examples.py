"""Samples a table for the formats of its dates, and for examples of its values.

An example is a label that a group of rows shares, and that does not resemble an identifier or a credential. It can
still be confidential, so callers decide with `includes_values` whether a model receives examples at all.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from ..._internal.redaction import MIN_SECRET_LENGTH, is_credential_name
from .credentials import is_credential
from .database import Database, QueryLimits, Table

MIN_ROWS_PER_VALUE = 5
MAX_DISTINCT_VALUES = 50  # a column with more is not a category
MAX_LISTED_VALUES = 10
MIN_TOKEN_CHARS = 12
MIN_VOWEL_RATIO = 0.3
MAX_PLACEHOLDER_CHARS = 5  # `none` or `unset` in a column of tokens
SAMPLE_LIMITS = QueryLimits(max_rows=1_000, timeout=5, max_cell_chars=40)

_LABEL = re.compile(r"\w[\w +&/-]{0,39}")
# Five digits, as in a phone number; four that are not a year, as in a PIN; a word with a digit, as in a password, but
# not `mp3` or `tier_1`; or more ASCII letters than a word has.
_IDENTIFIER = re.compile(r"(?:\d\D*){5}|^(?!19|20)\d{4}$|(?=[^\W_]*\d)[^\W_]{6}|[a-zA-Z]{20}")
# Values are untrusted, so a listing, which can be part of a system prompt, has labels of at most two words.
_SHORT_LABEL = re.compile(r"[^\W\d]\S{0,15}(?: \S{1,15})?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.+Z-]{5,21})?|(?:19|20)\d\d[01]\d[0-3]\d")


def list_examples(database: Database, table: Table) -> list[str]:
    """Return a line for each category or date column."""
    return [
        f"{table.name}.{column}: {examples}"
        for column, values in _sample_columns(database, table)
        if (examples := describe_date_format(values) or _format_categories(table.name, column, values))
    ]


def list_date_formats(database: Database, table: Table) -> list[str]:
    """Return a line for each date column. No line has a stored value."""
    return [
        f"{table.name}.{column}: {date_format}"
        for column, values in _sample_columns(database, table)
        if (date_format := describe_date_format(values))
    ]


def _sample_columns(database: Database, table: Table) -> Iterator[tuple[str, list[str]]]:
    """Yield each column with its non-empty values. A table's first rows are cheap to read, and rarely change."""
    sql = f"SELECT {table.select_list} FROM {table.name} LIMIT {SAMPLE_LIMITS.max_rows}"
    result = database.execute_query(sql, size_limits=SAMPLE_LIMITS)
    for index, column in enumerate(result.columns):
        yield column, [value for row in result.rows if (value := row[index])]


def select_categories(table: str, column: str, values: list[str]) -> list[str]:
    """Return the labels that many of a column's `values` share, commonest first, if they make up most of `values`."""
    counts = Counter(values)
    if len(counts) > MAX_DISTINCT_VALUES or _may_contain_credentials(table, column, counts.keys()):
        return []
    labels = [value for value, count in counts.most_common() if count >= MIN_ROWS_PER_VALUE and _is_label(value)]
    # A single label would be the value of nearly every row.
    is_category = len(labels) > 1 and 2 * sum(counts[label] for label in labels) >= len(values)
    return labels if is_category else []


def describe_date_format(values: list[str]) -> str:
    """Describe the format of `values` with a fixed date, or return an empty string unless all are dates."""
    if not values or not all(map(_DATE.fullmatch, values)):
        return ""
    if values[0].isdigit():
        return "dates like 20001231"
    time_format = re.sub(r"\d", "0", values[0][10:])
    return f"dates like '2000-12-31{time_format}'"


def _format_categories(table: str, column: str, values: list[str]) -> str:
    labels = select_categories(table, column, values)
    is_listed = len(set(values)) <= MAX_LISTED_VALUES and all(map(_SHORT_LABEL.fullmatch, labels))
    return ", ".join(map(repr, sorted(labels))) if is_listed else ""


def _may_contain_credentials(table: str, column: str, values: Collection[str]) -> bool:
    """A default password can be an ordinary word, so one credential among the distinct `values` hides them all."""
    if is_credential_name(f"{table}.{column}") or any(is_credential(column, value) for value in values):
        return True
    return _are_generated_tokens([value for value in values if len(value) > MAX_PLACEHOLDER_CHARS])


def _are_generated_tokens(values: list[str]) -> bool:
    """Tokens have one length, whatever their alphabet. So do `approved` and `rejected`, but they have more vowels."""
    text = "".join(values).lower()
    if len(values) < 2 or len(set(map(len, values))) > 1 or " " in text or not text.isascii():
        return False
    has_few_vowels = sum(map(text.count, "aeiouy")) < MIN_VOWEL_RATIO * len(text.replace("_", ""))
    return len(values[0]) >= (MIN_SECRET_LENGTH if has_few_vowels else MIN_TOKEN_CHARS)


def _is_label(value: str) -> bool:
    return bool(_LABEL.fullmatch(value)) and not _IDENTIFIER.search(value)
