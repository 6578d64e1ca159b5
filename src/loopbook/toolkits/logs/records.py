"""Splits the lines of structured logs into named values: JSON lines, logfmt and CSV."""

import csv
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

CSV_DELIMITERS = ",;\t|"
MAX_CSV_TITLE_LINES = 5
MAX_CSV_LINE_CHARS = 100_000  # below the field size limit of the `csv` module

STRING_CONTENT = r'(?:[^"\\]++|\\.)*+'
# `docker compose logs` and `kubectl logs --prefix` put the name of the container before each line.
_CONTAINER_PREFIX = r"(?:[A-Za-z][\w.-]*+ ++\| ++|\[pod/[\w./-]++\] )?"
_JSON_START = re.compile(rf'{_CONTAINER_PREFIX}[\s\[,]*+\{{\s*+(?="|\}}$)')
# Unlike a JSON parser, this reads a truncated or invalid line, and both members of a duplicate key.
_JSON_TOKEN = re.compile(
    rf'"({STRING_CONTENT})"?(?:\s*+:\s*+(?:"({STRING_CONTENT})"|([-+.\w]++)|([{{\[])))?|([{{}}\[\]])'
)
LOGFMT_KEY = r"[A-Za-z_@][\w.@/-]*+"
# An unquoted value ends at a space, unless a time of day follows.
_LOGFMT_VALUE = rf'"({STRING_CONTENT})"|(\S*+(?: \d\d?:\d\d\S*+(?: (?:[A-Z]{{2,5}}|[+-][\d:]{{4,5}})(?!\S))*+)?)'
_LOGFMT_START = re.compile(
    rf"{_CONTAINER_PREFIX}(?={LOGFMT_KEY}=(?>{_LOGFMT_VALUE})\s++(?!msg=audit\(|type=\w+ msg=audit\(){LOGFMT_KEY}=)"
)
# Matches at the start of every JSON or logfmt record, and of few other lines.
POSSIBLE_RECORD_START = rf"{_CONTAINER_PREFIX}(?:(?:[^\S\n]|[\[,])*+\{{|{LOGFMT_KEY}=)"
_LOGFMT_TOKEN = re.compile(rf"({LOGFMT_KEY})=(?:{_LOGFMT_VALUE})|(\S++(?: [^\s=]++(?!\S))*+)")
_COLUMN_NAME = re.compile(r"(?!.*\d[:/.-]\d)(?:[#@_]*[^\W\d].{0,60}|#|)")


class Syntax(Enum):
    JSON = auto()
    LOGFMT = auto()
    CSV = auto()


class Record(NamedTuple):
    """A nested key has the form `outer.inner`. The first value of a duplicate key is the logger's own."""

    syntax: Syntax
    values: dict[str, str]


class CsvHeader(NamedTuple):
    line: str  # empty if the file has no header
    delimiter: str
    names: list[str]

    def parse_row(self, line: str) -> Record:
        """Return the cells that `line` has, which are fewer than `names` if a row spans several lines."""
        values: dict[str, str] = {}
        for name, cell in zip(self.names, split_cells(line, self.delimiter), strict=False):
            values.setdefault(name, cell)
        return Record(Syntax.CSV, values)


def is_record(line: str) -> bool:
    """Return whether `parse_record` accepts `line`, without the cost of parsing it."""
    return bool(_JSON_START.match(line) or _LOGFMT_START.match(line))


def parse_record(line: str) -> Record | None:
    """Return None unless `line` is a JSON object or logfmt."""
    if "{" in line and (start := _JSON_START.match(line)):
        return Record(Syntax.JSON, _parse_json_members(line, start.end()))
    if "=" in line and (start := _LOGFMT_START.match(line)):
        values: dict[str, str] = {}
        for key, quoted, unquoted, unnamed in _LOGFMT_TOKEN.findall(line, start.end()):
            values.setdefault(key, quoted or unquoted or unnamed)
        return Record(Syntax.LOGFMT, values)
    return None


def locate_value(line: str, key: str, value: str, header: CsvHeader | None) -> int | None:
    """Return the offset of the occurrence of `value` in `line` that belongs to `key`."""
    placeholder = "x" * len(value)
    start = -1
    while (start := line.find(value, start + 1)) >= 0:
        edited_line = line[:start] + placeholder + line[start + len(value) :]
        record = parse_record(edited_line) or (header and header.parse_row(edited_line))
        if record and record.values.get(key) == placeholder:
            return start
    return None


def find_csv_header(first_lines: Sequence[str]) -> CsvHeader | None:
    """Return the first line that consists of names, as many as most of the following rows have cells."""
    for index, line in enumerate(first_lines[: MAX_CSV_TITLE_LINES + 1]):
        delimiter = max(CSV_DELIMITERS, key=line.count)
        names = split_cells(line, delimiter)
        if sum(map(bool, names)) < 2 or not all(map(_COLUMN_NAME.fullmatch, names)) or parse_record(line):
            continue
        following_lines = (f"{other[:MAX_CSV_LINE_CHARS]}\n" for other in first_lines[index + 1 :])
        try:
            cell_counts = [len(row) for row in csv.reader(following_lines, delimiter=delimiter, skipinitialspace=True)]
        except csv.Error:  # an unbalanced quote makes a field exceed the size limit
            continue
        if 2 * cell_counts.count(len(names)) > len(cell_counts):
            return build_csv_header(line, delimiter, names)
    return None


def build_csv_header(line: str, delimiter: str, names: Sequence[str]) -> CsvHeader:
    """A column without a name gets its number."""
    return CsvHeader(line, delimiter, [name or f"column {number}" for number, name in enumerate(names, 1)])


def split_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:MAX_CSV_LINE_CHARS]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _parse_json_members(line: str, start: int) -> dict[str, str]:
    """Return the scalar members, without decoding escapes. Those in arrays describe other events, and are omitted."""
    values: dict[str, str] = {}
    prefixes: list[str | None] = [""]  # of the keys in each open container; None within an array
    for key, string, scalar, container_start, bracket in _JSON_TOKEN.findall(line, start):
        prefix = prefixes[-1]
        if string or scalar:
            if prefix is not None:
                values.setdefault(prefix + key, string or scalar)
        elif container_start == "{" and prefix is not None:
            prefixes.append(f"{prefix}{key}."[:200])  # the limit bounds memory on deep nesting
        elif container_start or bracket in ("{", "["):
            prefixes.append(None)
        elif bracket:
            prefixes.pop()
            if not prefixes:
                break
    return values
