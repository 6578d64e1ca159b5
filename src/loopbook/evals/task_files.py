"""Reads task files."""

import os
import re
from pathlib import Path
from typing import Literal

from ..errors import UsageError
from .row_parsers import parse_csv_rows, parse_json_rows, parse_yaml_rows, prefix_errors
from .tasks import Task, check_unique_ids, parse_task_fields

FilePath = str | os.PathLike[str]
FileFormat = Literal["csv", "json", "yaml"]

MAX_FILE_BYTES = 20_000_000
MAX_EXPANDED_CHARS = 10 * MAX_FILE_BYTES  # YAML aliases can expand to far more than the file's size
BYTE_ORDER_MARK = "\ufeff"
FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
}
_ROW_PARSERS = {"csv": parse_csv_rows, "json": parse_json_rows, "yaml": parse_yaml_rows}


def read_tasks(file: FilePath) -> list[Task]:
    """Read a task file. Values are kept as written: `no`, `007` and `1.10` are strings.

    Args:
        file: The path of a UTF-8 file of at most 20 MB. Its extension selects the format: .csv, .tsv, .jsonl,
            .ndjson, .json, .yaml or .yml.

    Returns:
        The tasks, in the order of the file.

    Raises:
        UsageError: The file is unreadable or malformed, has no tasks, or has an invalid task or a duplicate id.
    """
    path = Path(file)
    tasks = parse_tasks(path, read_file_text(path))
    if not tasks:
        raise UsageError(f"{path} contains no tasks.")
    return tasks


def get_file_format(path: Path) -> FileFormat:
    """Return the format that the extension of `path` selects, or raise `UsageError`."""
    file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if file_format is None:
        raise UsageError(f"{path} is not a task file. The supported extensions are: {', '.join(FORMATS_BY_SUFFIX)}.")
    return file_format


def read_file_text(path: Path) -> str:
    """Return the text of the task file at `path`, with its line endings and byte order mark."""
    get_file_format(path)  # so that an .xlsx file is reported as unsupported, and not as invalid UTF-8
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes. Split the file.")
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def parse_tasks(path: Path, text: str) -> list[Task]:
    """Parse `text`. `path` selects the format and appears in error messages."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix(BYTE_ORDER_MARK))
    if not text.strip():
        return []
    tasks = []
    expanded_chars = 0
    with prefix_errors(str(path)):
        parse_rows = _ROW_PARSERS[get_file_format(path)]
        for row in parse_rows(text):
            with prefix_errors(f"line {row.line_number}"):
                expanded_chars += len(str(row.pairs))
                if expanded_chars > MAX_EXPANDED_CHARS:
                    raise UsageError(f"The tasks expand to over {MAX_EXPANDED_CHARS:,} characters. Split the file.")
                tasks.append(Task(**parse_task_fields(row.pairs)))
        check_unique_ids(tasks)
    return tasks
