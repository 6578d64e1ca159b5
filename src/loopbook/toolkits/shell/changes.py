"""A command's changes: staged on disk, shown as a diff, and applied to the project from any process."""

import json
import os
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import file_digest, sha256
from pathlib import Path

from platformdirs import user_cache_path

from ..._internal.atomic_write import generate_temporary_path, replace_atomically
from ..._internal.diffs import format_diff
from ...errors import ToolError

MAX_DIFF_BYTES = 2_000_000
RETENTION_SECONDS = 30 * 86_400


@dataclass(frozen=True)
class Version:
    """The state of one path. `content` is the SHA-256 of a file, or the target of a symlink."""

    mode: int
    content: str = ""
    size: int = 0

    def __str__(self) -> str:
        if stat.S_ISDIR(self.mode):
            return "directory"
        if stat.S_ISLNK(self.mode):
            return f"symlink to {self.content!r}"
        return f"mode {stat.S_IMODE(self.mode):o}, {self.size:,} bytes, sha256 {self.content[:12]}"


@dataclass(frozen=True)
class FileChange:
    """`before` is None for a new path, and `after` is None for a deleted one."""

    name: str
    before: Version | None
    after: Version | None

    @property
    def action(self) -> str:
        if self.before is None:
            return "create"
        return "modify" if self.after else "delete"


@dataclass(frozen=True)
class ChangeSet:
    """`directory` has a manifest and, until the changes are applied, the new contents and the command's report."""

    directory: Path
    command: str
    changes: list[FileChange]

    @property
    def modifies_existing(self) -> bool:
        return any(change.before for change in self.changes)

    @property
    def is_applied(self) -> bool:
        return (self.directory / "applied").exists()

    def compute_digest(self) -> str:
        return sha256(self._encode_manifest()).hexdigest()

    def save(self, source_root: Path, report: str) -> None:
        """Copy the new contents from `source_root`. The manifest is written last."""
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _delete_expired(self.directory.parent)
        (self.directory / "data").mkdir(parents=True)
        for change in self.changes:
            if change.after and stat.S_ISREG(change.after.mode):
                shutil.copyfile(source_root / change.name, self._get_blob_path(change.after))
        (self.directory / "data/report").write_bytes(report.encode(errors="backslashreplace"))
        with replace_atomically(self.directory / "manifest.json") as temporary_path:
            temporary_path.write_bytes(self._encode_manifest())

    @classmethod
    def load(cls, directory: Path) -> ChangeSet | None:
        try:
            command, rows = json.loads((directory / "manifest.json").read_bytes())
        except FileNotFoundError:
            return None
        changes = []
        for row in rows:
            before = Version(**row["before"]) if row["before"] else None
            after = Version(**row["after"]) if row["after"] else None
            changes.append(FileChange(row["name"], before, after))
        return cls(directory, command, changes)

    def render_diff(self, root: Path) -> str:
        """List every path, then the line diffs of up to MAX_DIFF_BYTES of text, existing files first."""
        summaries: list[str] = []
        diffs: list[str] = []
        available_bytes = MAX_DIFF_BYTES
        for change in sorted(self.changes, key=lambda change: (change.before is None, change.name)):
            name = change.name if change.name.isprintable() else ascii(change.name)
            versions = [version for version in (change.before, change.after) if version]
            summaries.append(f"{change.action} {name}: {' -> '.join(map(str, versions))}")
            size = sum(version.size for version in versions)
            if size > available_bytes:
                diffs.append(f"Too large for a line diff: {name}\n")
                continue
            before = (root / change.name).read_bytes() if change.before and change.before.size else b""
            after = self._get_blob_path(change.after).read_bytes() if change.after and change.after.size else b""
            if b"\0" in before or b"\0" in after:
                diffs.append(f"Binary file: {name}\n")
                continue
            available_bytes -= size
            source_name = f"a/{name}" if change.before else "/dev/null"
            target_name = f"b/{name}" if change.after else "/dev/null"
            diffs.append(format_diff(before, after, source_name, target_name))
        return "\n".join([*summaries, "", "".join(diffs)])

    def apply(self, root: Path) -> str:
        """Apply the changes and return the command's report. A repeated call completes an interrupted one."""
        if self.is_applied:
            return "The command's changes were applied. Its output was lost in an interruption."
        remaining = [change for change in self.changes if read_version(root / change.name) != change.after]
        applied_count = len(self.changes) - len(remaining)
        try:
            for change in remaining:
                self._validate_change(root, change)
            for change in remaining:
                self._apply_change(root / change.name, change)
                applied_count += 1
        except (OSError, ToolError) as error:
            status = "Not applied"
            if applied_count:
                status = f"Only {applied_count} of {len(self.changes)} changes are applied"
            raise ToolError(f"{status}: {error}. Check the files, then call shell again.") from None
        report = (self.directory / "data/report").read_text(encoding="utf-8")
        (self.directory / "applied").touch()
        shutil.rmtree(self.directory / "data")
        return report

    def _validate_change(self, root: Path, change: FileChange) -> None:
        target = root / change.name
        if Path(os.path.realpath(target.parent)) != target.parent or read_version(target) != change.before:
            raise ToolError(f"{change.name} has changed since the command ran")
        if change.after and stat.S_ISREG(change.after.mode):
            blob = read_version(self._get_blob_path(change.after))
            if blob is None or blob.content != change.after.content:
                raise ToolError(f"the staged content of {change.name} is missing or corrupt")

    def _apply_change(self, target: Path, change: FileChange) -> None:
        if change.after is None:
            if change.before and stat.S_ISDIR(change.before.mode):
                target.rmdir()
            else:
                target.unlink()
        elif stat.S_ISDIR(change.after.mode):
            target.mkdir(parents=True, exist_ok=True)
        elif stat.S_ISLNK(change.after.mode):
            target.parent.mkdir(parents=True, exist_ok=True)
            link = generate_temporary_path(target)
            link.symlink_to(change.after.content)
            link.replace(target)
        else:
            with replace_atomically(target) as temporary_path:
                shutil.copyfile(self._get_blob_path(change.after), temporary_path)
                temporary_path.chmod(stat.S_IMODE(change.after.mode))

    def _get_blob_path(self, version: Version) -> Path:
        return self.directory / "data" / version.content

    def _encode_manifest(self) -> bytes:
        return json.dumps([self.command, [asdict(change) for change in self.changes]]).encode()


def get_staging_directory(root: Path, call_key: str) -> Path:
    return user_cache_path("loopbook") / "shell-changes" / sha256(bytes(root / call_key)).hexdigest()


def read_version(path: Path) -> Version | None:
    """Return None if `path` does not exist. The setuid, setgid and sticky bits are omitted."""
    try:
        status = path.lstat()
    except FileNotFoundError, NotADirectoryError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return Version(stat.S_IFLNK, os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        return Version(stat.S_IFMT(status.st_mode))
    with path.open("rb") as file:
        return Version(stat.S_IFREG | status.st_mode & 0o777, file_digest(file, "sha256").hexdigest(), status.st_size)


def _delete_expired(staging_root: Path) -> None:
    for directory in staging_root.iterdir():
        with suppress(OSError):  # another process may delete it concurrently
            if directory.stat().st_mtime < time.time() - RETENTION_SECONDS:
                shutil.rmtree(directory)
