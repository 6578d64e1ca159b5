"""Decides which of a command's changes may be applied to the project."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from ..._internal.git_paths import get_exclude_files, get_hook_paths
from ..._internal.project_directory import MAX_PATH_CHARS, ProjectDirectory
from ...errors import ToolError
from .snapshot import DIRECTORY, Metadata, Snapshot, read_metadata

# Files that git or an MCP client would execute outside the sandbox, and files that would unhide others.
# With a HEAD file, git treats any directory as a repository and reads the `config` file in it.
_PROTECTED_NAME = re.compile(
    r"(?i:\.git(ignore|config|modules|-?hooks)|\.husky|\.pre-commit-config\.ya?ml|\.?lefthook.*|.*mcp.*\.json)|HEAD"
)


class ChangePolicy:
    """The policy for one command. `originals` has the project's metadata from before the command ran."""

    def __init__(self, root: Path, copy_directory: Path, originals: Snapshot, changed_names: Iterable[str]) -> None:
        self._root = root
        self._copy_directory = copy_directory
        self._originals = originals
        self._project = ProjectDirectory(root)
        self._project_copy = ProjectDirectory(copy_directory)
        self._git_paths = _find_git_control_paths(root, changed_names)

    def can_write(self, name: str, metadata: Metadata) -> bool:
        """`metadata` describes the entry in the copy."""
        if not self._can_change(name):
            return False
        target = self._root / name
        current = read_metadata(target)
        if current != self._originals.get(name) or (current and DIRECTORY in (current, metadata)):
            return False
        if any(read_metadata(parent) not in (None, DIRECTORY) for parent in target.parents):
            return False
        if stat.S_ISLNK(metadata.mode):
            return self._is_safe_symlink(name)
        return metadata == DIRECTORY or stat.S_ISREG(metadata.mode)

    def can_delete(self, name: str, deleted_names: set[str]) -> bool:
        """A directory is deleted only if all its entries, including hidden ones, are in `deleted_names`."""
        target = self._root / name
        if not self._can_change(name) or read_metadata(target) != self._originals[name]:
            return False
        if self._originals[name] != DIRECTORY:
            return True
        return all(f"{name}/{child}" in deleted_names for child in os.listdir(target))

    def _can_change(self, name: str) -> bool:
        target = self._root / name
        if any(map(_PROTECTED_NAME.fullmatch, name.split("/"))) or any(map(target.is_relative_to, self._git_paths)):
            return False
        if os.path.islink(self._copy_directory / name) and any(path.is_relative_to(target) for path in self._git_paths):
            return False
        if len(name) > MAX_PATH_CHARS:
            return False
        if not (self._project.is_visible(target) and self._project_copy.is_visible(self._copy_directory / name)):
            return False
        return Path(os.path.realpath(target.parent)) == target.parent

    def _is_safe_symlink(self, name: str) -> bool:
        destination = os.readlink(self._copy_directory / name)
        try:
            self._project.resolve_path(str((self._root / name).parent / destination))
        except ToolError:
            return False
        # A `..` after a name would resolve through that name, which may be another new symlink.
        return ".." not in destination.lstrip("./").split("/")


def _find_git_control_paths(root: Path, names: Iterable[str]) -> list[Path]:
    """Return the hooks and ignore files that apply to `names`. Settings and symlinks can give them any name."""
    directories = {parent for name in names for parent in (root / name).parents}
    ignore_files = [directory / ".gitignore" for directory in directories]
    hook_paths = []
    for directory in directories:
        if os.path.exists(directory / ".git"):
            ignore_files += get_exclude_files(directory)
            hook_paths += get_hook_paths(directory)
    return [Path(os.path.realpath(file)) for file in ignore_files if os.path.exists(file)] + hook_paths
