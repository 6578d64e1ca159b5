"""Atomic replacement of a file."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file with the mode and owner of `path`. On success, sync it and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = generate_temporary_path(path)
    status = path.stat() if path.exists() else None
    try:
        temporary_path.touch(0o600 if status else 0o666, exist_ok=False)
        with temporary_path.open("r+b") as file:
            if status:
                with suppress(PermissionError, AttributeError):  # Windows has no os.chown
                    os.chown(temporary_path, status.st_uid, status.st_gid)
                temporary_path.chmod(stat.S_IMODE(status.st_mode))
            yield temporary_path
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def generate_temporary_path(path: Path) -> Path:
    """Return a random name in the directory of `path`, so that a rename to `path` is atomic."""
    return path.with_name(f".loopbook-{os.urandom(6).hex()}")
