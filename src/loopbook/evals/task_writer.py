"""Appends a task to a task file, and preserves the file's existing text."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from .._internal.atomic_write import replace_atomically
from ..errors import UsageError
from .csv_syntax import create_reader, detect_layout, escape_formula
from .row_parsers import find_yaml_task_nodes
from .task_files import BYTE_ORDER_MARK, FilePath, get_file_format, parse_tasks, read_file_text
from .tasks import Task, normalize_heading


def add_task(file: FilePath, task: Task) -> None:
    """Append a task to a task file.

    The file is replaced atomically, and only if the new text parses as the existing tasks followed by `task`.

    Args:
        file: The path of the task file. It is created if it does not exist.
        task: The task to append.

    Raises:
        UsageError: The file is invalid or read-only, already has the task's id, or has a layout that does not allow
            appending, such as a JSON array. The file is unchanged.
    """
    path = Path(file).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock_directory(path.parent):
        old_text = read_file_text(path) if path.exists() else ""
        existing_tasks = parse_tasks(path, old_text)
        if any(existing.id == task.id for existing in existing_tasks):
            raise UsageError(f"{file} already has a task with the id {task.id!r}. Give the new task a unique `id`.")
        if old_text and not os.access(path, os.W_OK):
            raise UsageError(f"Cannot add the task to {file}: the file is read-only.")
        new_text = _append_task(path, old_text, task)
        if not _parses_as(path, new_text, [*existing_tasks, task]):
            raise UsageError(f"Cannot add the task to {file}: its layout does not allow appending. It is unchanged.")
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(new_text.encode())


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize concurrent additions, on systems that can lock a directory."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _parses_as(path: Path, text: str, expected_tasks: list[Task]) -> bool:
    try:
        return parse_tasks(path, text) == expected_tasks
    except UsageError:
        return False


def _append_task(path: Path, old_text: str, task: Task) -> str:
    prefix = BYTE_ORDER_MARK if old_text.startswith(BYTE_ORDER_MARK) else ""
    text = old_text.removeprefix(BYTE_ORDER_MARK)
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline

    encoded_fields = json.loads(msgspec.json.encode(task))
    fields = {"id": task.id} | {name: value for name, value in encoded_fields.items() if value != []}
    file_format = get_file_format(path)
    if file_format == "json":
        return prefix + text + json.dumps(fields, ensure_ascii=False) + newline

    if "deps" in fields:
        fields["deps"] = json.dumps(task.deps, ensure_ascii=False)
    if file_format == "yaml":
        return prefix + text + _format_yaml_task(text, fields).replace("\n", newline)

    if not text.strip():
        text = "id\tprompt\n" if path.suffix.lower() == ".tsv" else "id,prompt\n"
    return prefix + _append_csv_row(text, fields, newline)


def _format_yaml_task(text: str, fields: dict[str, Any]) -> str:
    """Format `fields` in the style of the last task in `text`."""
    task_nodes = find_yaml_task_nodes(text)
    line_prefix = "- "  # what precedes the last task on its line
    if task_nodes:
        line_prefix = text[: task_nodes[-1].start_mark.index].rpartition("\n")[2]
    if not line_prefix:  # each task is a document
        return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, explicit_start=True)

    has_dash = bool(line_prefix.strip())  # otherwise the dash is alone on the previous line
    indent_width = len(line_prefix) - len(line_prefix.lstrip() if has_dash else "- ")
    list_item = yaml.safe_dump([fields], sort_keys=False, allow_unicode=True)
    return re.sub(r"(?m)^(?=.)", " " * indent_width, list_item)


def _append_csv_row(text: str, fields: dict[str, Any], newline: str) -> str:
    """Append a row to `text`. The existing rows are rewritten only if `fields` needs new columns."""
    delimiter, header_index = detect_layout(text)
    rows = list(create_reader(text, delimiter))
    header = rows[header_index]
    columns = [normalize_heading(heading) for heading in header]
    new_columns = [name for name in fields if name not in columns]
    cells = {name: "\n".join(value) if isinstance(value, list) else value for name, value in fields.items()}
    # With `pop`, a repeated column gets its value only once.
    new_row = [escape_formula(cells.pop(name, "")) for name in columns + new_columns]

    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator=newline)
    if new_columns:
        writer.writerows(rows[:header_index])
        writer.writerow(header + new_columns)
        for row in rows[header_index + 1 :]:
            padding = [""] * (len(new_row) - len(row)) if row else []
            writer.writerow(row + padding)
    else:
        buffer.write(text)
    writer.writerow(new_row)
    return buffer.getvalue()
