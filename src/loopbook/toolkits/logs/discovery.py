"""Lists the log files under a root."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ..._internal.secret_files import has_secret_name
from ..._internal.sqlite_files import is_open_database
from ...errors import ToolError

MAX_FILES = 20_000


class LogFile(NamedTuple):
    name: str
    path: Path
    status: os.stat_result | None
    error: str = ""  # the reason that the file cannot be read, if `status` is None

    @property
    def modified_at(self) -> float:
        return self.status.st_mtime if self.status else 0


class LogNotFoundError(ToolError):
    """No log file matches the filter."""


def list_log_files(root: Path, file_filter: str = "") -> list[LogFile]:
    """Return the logs at or under `root`, oldest first. `file_filter` selects among them and is never opened."""
    files = list(_walk_log_files(root)) if root.is_dir() else [_inspect_file(root.name, root, root)]
    if not files:
        raise LogNotFoundError("No logs.")
    file_filter = file_filter.strip().removeprefix(f"{root}{os.sep}").removeprefix("./").rstrip("/")
    selected = [file for file in files if _matches_filter(file.name, file_filter)]
    if not selected:
        names = ", ".join(file.name for file in files)[:500]
        raise LogNotFoundError(f"No log is named {file_filter[:100]!r}. Call again, and use: {names}")
    # A symlink such as `current` must not count a log twice. The real name sorts last, so it is retained.
    selected.sort(key=lambda file: file.path == root / file.name)
    unique_files = {file.name if file.error else file.path: file for file in selected}
    return sorted(unique_files.values(), key=lambda file: (file.modified_at, file.name))


def _matches_filter(name: str, file_filter: str) -> bool:
    """`app.log` also matches its rotations, such as `app.log.2.gz` and `app.log-20270104`."""
    if file_filter in ("", ".", "all"):
        return True
    name = unicodedata.normalize("NFC", name)
    file_filter = unicodedata.normalize("NFC", file_filter)
    rotation = rf"(^|/){re.escape(file_filter)}(\.log)?([.-]\d[\d_T.-]*)?(\.log)?(\.(gz|bz2|xz|zst))?(/|$)"
    return bool(re.search(rotation, name)) or fnmatch(name, file_filter)


def _walk_log_files(root: Path) -> Iterator[LogFile]:
    errors: list[OSError] = []
    entry_count = 0
    for directory, directory_names, file_names in os.walk(root, onerror=errors.append):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        entry_count += len(file_names) + len(directory_names)
        if entry_count > MAX_FILES:
            raise ToolError(f"There are more than {MAX_FILES:,} files in {root}. The user must give a narrower path.")
        for name in file_names + directory_names:
            if name.startswith("."):
                continue
            path = Path(directory, name)
            file = _inspect_file(path.relative_to(root).as_posix(), path, root)
            if has_secret_name(file.path.name, file.path.parent.name, is_directory=False) or is_open_database(
                file.path
            ):
                continue
            if file.error or (file.status and stat.S_ISREG(file.status.st_mode)):
                yield file
    for error in errors:
        yield LogFile(os.path.relpath(error.filename, root), root, None, str(error.strerror))


def _inspect_file(name: str, path: Path, root: Path) -> LogFile:
    real_path = Path(os.path.realpath(path))
    if not real_path.is_relative_to(root) or any(part.startswith(".") for part in real_path.relative_to(root).parts):
        return LogFile(name, path, None, "a link to outside the logs")
    try:
        return LogFile(name, real_path, real_path.stat())
    except OSError as error:
        return LogFile(name, path, None, str(error.strerror))
