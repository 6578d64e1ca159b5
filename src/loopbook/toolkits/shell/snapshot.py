"""Snapshots of the metadata in a directory tree, which detect changes without reading content."""

import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ...errors import ToolError

MAX_TOTAL_BYTES = 2_000_000_000
MAX_ENTRIES = 200_000


class Metadata(NamedTuple):
    mode: int
    size: int = 0
    mtime_ns: int = 0
    identity: tuple[int, int] = (0, 0)  # the inode number and ctime, which a copy does not preserve

    def is_copy_of(self, other: Metadata) -> bool:
        return (self.mode, self.size, self.mtime_ns) == (other.mode, other.size, other.mtime_ns)


DIRECTORY = Metadata(stat.S_IFDIR)

type Snapshot = dict[str, Metadata]  # by relative name, parents before children


def read_metadata(path: str | Path) -> Metadata | None:
    """Return DIRECTORY for any directory, and None for an inaccessible path. Symlinks are not followed."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return DIRECTORY
    return Metadata(status.st_mode, status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns))


def take_snapshot(top: Path) -> Snapshot:
    """Return every entry under `top`. This resets directory modes, so never pass the project itself."""
    snapshot = {}
    prefixes = [""]
    for prefix in prefixes:
        os.chmod(f"{top}/{prefix}", 0o700)  # the files of an unreadable directory would appear to be deleted
        for entry_name in os.listdir(f"{top}/{prefix}"):
            name = prefix + entry_name
            if metadata := read_metadata(f"{top}/{name}"):
                snapshot[name] = metadata
                if metadata == DIRECTORY:
                    prefixes.append(f"{name}/")
    return snapshot


def check_total_size(entries: Collection[Metadata], subject: str) -> None:
    """Raise ToolError, with a message that starts with `subject`, if `entries` exceed a size limit."""
    if len(entries) > MAX_ENTRIES or sum(entry.size for entry in entries) > MAX_TOTAL_BYTES:
        limits = f"{MAX_ENTRIES:,} files or {MAX_TOTAL_BYTES // 10**9} GB"
        raise ToolError(f"{subject} too large for the shell: over {limits}.")
