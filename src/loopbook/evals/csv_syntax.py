"""CSV as spreadsheets write it: any common delimiter, title rows above the header, and escaped formulas."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ..errors import UsageError
from .tasks import normalize_heading

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 30
_FORMULA_PREFIX = r"'*\s*[=+@-]"  # the start of a formula, whether or not it is already escaped


class CsvLayout(NamedTuple):
    delimiter: str
    header_index: int


def detect_layout(text: str) -> CsvLayout:
    """Find the delimiter and the header row of a task file. Raises `UsageError` if no row has a `prompt` cell."""
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = islice(create_reader(text, delimiter, strict=False), MAX_TITLE_ROWS)
            for index, cells in enumerate(rows):
                if _is_header(cells):
                    return CsvLayout(delimiter, index)
    raise UsageError(f"Expected a header with a `prompt` column, but the file begins with {text.strip()[:80]!r}.")


def create_reader(text: str, delimiter: str, strict: bool = True) -> Any:
    """Return a `csv.reader` for `text`."""
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate. Other values are returned unchanged."""
    if isinstance(value, str) and re.match(_FORMULA_PREFIX, value):
        return f"'{value}"
    return value


def unescape_formula(cell: str) -> str:
    """Reverse `escape_formula`."""
    return re.sub(f"^'(?={_FORMULA_PREFIX})", "", cell)


def _is_header(cells: list[str]) -> bool:
    has_prompt = any(normalize_heading(cell) == "prompt" for cell in cells)
    has_other_delimiter = any(delimiter in cell for cell in cells for delimiter in DELIMITERS)
    return has_prompt and not has_other_delimiter
