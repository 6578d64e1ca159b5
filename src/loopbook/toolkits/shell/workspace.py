"""The copy of the project in which commands run.

Masking files in the project itself would be insufficient: a command could unhide one by renaming a parent or adding
a `!` rule, or create a repository with hooks. The copy never contains hidden files, and each change is checked.
"""

import shutil
import stat
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from ..._internal.project_directory import MAX_FILE_BYTES, ProjectDirectory
from ..._internal.secret_files import contains_private_key
from ..._internal.sqlite_files import has_journal_header, is_open_database
from ...errors import ToolError
from . import sandbox
from .changes import FileChange, read_version
from .policy import ChangePolicy
from .snapshot import DIRECTORY, MAX_ENTRIES, Metadata, Snapshot, check_total_size, read_metadata, take_snapshot

MAX_NAMES_PER_NOTE = 5


class Workspace:
    """A workspace is reused between commands, so only changed files are copied and build products persist."""

    def __init__(self, root: Path, exposed_directories: Sequence[Path]) -> None:
        temporary_directory = tempfile.TemporaryDirectory(prefix="loopbook-shell-", ignore_cleanup_errors=True)
        self.discard = weakref.finalize(self, temporary_directory.cleanup)
        self.root = root
        self._base_directory = Path(temporary_directory.name).resolve()
        self.copy_directory = self._base_directory / "copy"
        self.mounts = sandbox.Mounts(
            root=root,
            copy_directory=self.copy_directory,
            tmp_directory=self._base_directory / "tmp",
            etc_directory=self._base_directory / "etc",
            exposed_directories=exposed_directories,
        )
        self.copy_directory.mkdir()
        sandbox.write_etc_files(self.mounts.etc_directory)
        self._originals: Snapshot = {}  # the project's metadata for the entries that were copied
        self._copy_before: Snapshot = {}
        self._tmp_before: set[Metadata] = set()

    def sync_from_project(self) -> int:
        """Update the copy from the project, and return the project's fingerprint."""
        project = ProjectDirectory(self.root)
        existing = take_snapshot(self.copy_directory)
        expected = self._snapshot_project(project)
        stale_names = existing.keys() & (self._originals.keys() - expected.keys())
        for name in sorted(stale_names, reverse=True):
            _remove_path(self.copy_directory / name)
        self._originals = {}
        for name, metadata in expected.items():  # parents first, so nothing is written through a symlink
            is_current = name in existing and existing[name].is_copy_of(metadata)
            if is_current or self._copy_entry(project, name, metadata):
                self._originals[name] = metadata
        self._prepare_mount_points()
        self._copy_before = take_snapshot(self.copy_directory)
        self._tmp_before = set(take_snapshot(self.mounts.tmp_directory).values())
        return hash(tuple(expected.items()))

    def compute_fingerprint(self) -> int:
        """Return a value that changes when a visible path of the project does."""
        return hash(tuple(self._snapshot_project(ProjectDirectory(self.root)).items()))

    def collect_changes(self) -> tuple[list[FileChange], list[str]]:
        """Return the command's changes that may be applied to the project, and notes on them for the model."""
        after = take_snapshot(self.copy_directory)
        parents = {name.rpartition("/")[0] for name in after}  # these are created only for their accepted entries
        changed = [name for name in after if after[name] != self._copy_before.get(name) and name not in parents]
        missing = [name for name in reversed(self._originals) if name not in after]  # children first
        check_total_size([after[name] for name in changed], "The changes are")
        policy = ChangePolicy(self.root, self.copy_directory, self._originals, changed + missing)

        accepted = [name for name in changed if policy.can_write(name, after[name])]
        rejected = sorted(name for name in set(changed) - set(accepted) if after[name] != DIRECTORY)
        writes = [change for change in map(self._read_change, accepted) if change.before != change.after]

        # A missing file may have been moved to a rejected path or to /tmp. Deleting it would lose its content.
        moved_to_tmp = self._find_moved_to_tmp(missing)
        deleted: set[str] = set()
        for name in missing:
            if not rejected and name not in moved_to_tmp and policy.can_delete(name, deleted):
                deleted.add(name)
        deletions = [FileChange(name, read_version(self.root / name), None) for name in missing if name in deleted]
        retained = sorted(name for name in set(missing) - deleted - moved_to_tmp if self._originals[name] != DIRECTORY)

        names_by_title = {
            "Changed": [change.name for change in writes if after[change.name] != DIRECTORY],
            "Deleted": [change.name for change in deletions],
            "Not saved to the project (ignored, protected, or changed there meanwhile)": rejected,
            "Not deleted (use a separate command)" if rejected else "Not deleted (protected)": retained,
            "Still in the project, since /tmp does not last": sorted(moved_to_tmp),
        }
        return writes + deletions, [_format_note(title, names) for title, names in names_by_title.items() if names]

    def revert_changes(self, changes: list[FileChange]) -> None:
        """Make the next `sync_from_project` restore these paths, whether or not the changes are applied."""
        for change in changes:
            if change.after:
                _remove_path(self.copy_directory / change.name)
                self._originals |= {parent.as_posix(): DIRECTORY for parent in Path(change.name).parents[:-1]}

    def _find_moved_to_tmp(self, missing_names: list[str]) -> set[str]:
        """A move preserves a file's size and modification time."""
        if not missing_names:
            return set()
        new_files = set(take_snapshot(self.mounts.tmp_directory).values()) - self._tmp_before - {DIRECTORY}
        signatures = {(file.size, file.mtime_ns) for file in new_files}
        originals = self._originals
        return {name for name in missing_names if (originals[name].size, originals[name].mtime_ns) in signatures}

    def _snapshot_project(self, project: ProjectDirectory) -> Snapshot:
        snapshot = {}
        for name, kind in project.walk_entries(self.root):
            path = self.root / name
            if kind == "hidden" or path.is_relative_to(self._base_directory):
                continue
            if metadata := read_metadata(path):
                snapshot[name] = metadata
            if len(snapshot) > MAX_ENTRIES:
                break
        check_total_size(snapshot.values(), "The folder is")
        return snapshot

    def _copy_entry(self, project: ProjectDirectory, name: str, metadata: Metadata) -> bool:
        """Return False if the entry is private or unreadable, and so is not copied."""
        source = self.root / name
        target = self.copy_directory / name
        _remove_path(target)
        if metadata == DIRECTORY:
            target.mkdir()
            return True
        try:
            if stat.S_ISREG(metadata.mode) and _is_private_file(project, source):
                return False
            shutil.copy2(source, target, follow_symlinks=False)
        except PermissionError, FileNotFoundError:
            return False
        return True

    def _prepare_mount_points(self) -> None:
        """bubblewrap creates mount points from outside the sandbox, so it would follow an earlier command's symlink."""
        self.mounts.tmp_directory.mkdir(exist_ok=True)
        writable_mounts = [(self.root, self.copy_directory), (Path("/tmp"), self.mounts.tmp_directory)]
        for mount_point in (self.root, *self.mounts.exposed_directories):
            for sandbox_path, host_path in writable_mounts:
                if mount_point.is_relative_to(sandbox_path):
                    _force_directories(host_path, mount_point.relative_to(sandbox_path))

    def _read_change(self, name: str) -> FileChange:
        try:
            return FileChange(name, read_version(self.root / name), read_version(self.copy_directory / name))
        except PermissionError:
            raise ToolError(f"No changes were saved: the command left {name} without read permission.") from None


def _is_private_file(project: ProjectDirectory, path: Path) -> bool:
    status = path.stat()
    if is_open_database(path) or project.is_hard_link_to_hidden_file(status):
        return True
    with path.open("rb") as file:
        data = file.read(min(status.st_size, MAX_FILE_BYTES))
    return has_journal_header(data) or contains_private_key(data)


def _force_directories(base: Path, relative_path: Path) -> None:
    """Make each component of `relative_path` a directory, replacing any file or symlink."""
    path = base
    for part in relative_path.parts:
        path /= part
        if read_metadata(path) != DIRECTORY:
            _remove_path(path)
            path.mkdir()


def _remove_path(path: Path) -> None:
    if read_metadata(path) == DIRECTORY:
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _format_note(title: str, names: list[str]) -> str:
    text = ", ".join(name[-80:] for name in names[:MAX_NAMES_PER_NOTE])
    if len(names) > MAX_NAMES_PER_NOTE:
        text += f" and {len(names) - MAX_NAMES_PER_NOTE:,} more"
    return f"[{title}: {text}]"
