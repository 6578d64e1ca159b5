"""The part of a directory that the model may see. The file tools and the shell share this access policy."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from ..errors import ToolError, UsageError
from .gitignore import IgnoreFile, find_ignored_names, load_ignore_files, load_parent_ignore_files
from .secret_files import contains_private_key, has_secret_name
from .sqlite_files import is_open_database

MAX_FILE_BYTES = 32_000_000
MAX_PATH_CHARS = 1_000
BINARY_CHECK_BYTES = 128 * 1024

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

type EntryKind = Literal["file", "directory", "symlink", "hidden"]


class FileTooLargeError(ToolError):
    """The file is larger than MAX_FILE_BYTES."""


class BinaryFileError(ToolError):
    """The start of the file contains a NUL byte."""


class OutsideRootError(ToolError):
    """The path does not resolve to a path under the root."""


def resolve_directory(directory: str | os.PathLike[str]) -> Path:
    """Return the real path of `directory`, or raise UsageError if it is not a directory."""
    path = Path(os.path.realpath(os.path.expanduser(directory)))
    if not os.path.isdir(path):
        raise UsageError(f"{os.fspath(directory)!r} is not a directory.")
    return path


def decode_text(data: bytes) -> str:
    text = data.decode("utf-8", "replace").removeprefix("\ufeff")
    return text.replace("\r\n", "\n") if "\r" in text else text  # one character is much faster to find


class ProjectDirectory:
    """Create one instance per tool call, because it caches ignore rules and directory listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._root_prefix = os.path.join(root, "")
        self._ignore_files = {root: load_parent_ignore_files(root) + load_ignore_files(root)}
        self._entry_names: dict[Path, set[str]] = {}
        self.unreadable_directories: set[Path] = set()  # those that a walk has skipped

    def get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def resolve_path(self, text: str) -> Path:
        """Return the real path for `text`, which need not exist. Raise ToolError if it is hidden or outside."""
        if not _is_valid_path(text):
            raise ToolError("That is not a path.")
        normalized_path = Path(os.path.normpath(self.root / text))
        real_path = Path(os.path.realpath(normalized_path))
        # At a symlink loop, realpath leaves the remaining components unresolved.
        if not real_path.is_relative_to(self.root) or any(map(os.path.islink, (real_path, *real_path.parents))):
            raise OutsideRootError(f"{text} is outside the folder. Use a relative path, as list_files shows them.")
        if not all(self.is_visible(path) for path in {normalized_path, real_path} if path.is_relative_to(self.root)):
            raise ToolError(f"{text} is hidden: ignored files and secrets are off limits.")
        return real_path

    def is_visible(self, path: Path) -> bool:
        """Return whether every component of `path` has a visible name. Symlinks are not resolved."""
        parent = self.root
        for name in path.relative_to(self.root).parts:
            child = parent / name
            is_directory = child != path or os.path.isdir(child)
            if self._find_hidden_names(parent, {name: is_directory}) or self._is_alias(child):
                return False
            parent = child
        return True

    def walk_entries(self, top: Path) -> Iterator[tuple[str, EntryKind]]:
        """Yield the relative name and kind of each entry under the visible directory `top`, breadth first.

        Symlinks and hidden directories are yielded but not entered. A `Path` would cost more than reading the entry.
        """
        directories = [(top, "" if top == self.root else f"{self.get_relative_name(top)}/")]
        for directory, prefix in directories:
            for name, kind in self._list_entries(directory):
                if kind == "directory":
                    directories.append((directory / name, f"{prefix}{name}/"))
                yield prefix + name, kind

    def walk_files(self, top: Path) -> Iterator[tuple[str, str]]:
        """For each visible file under `top`, and each symlink to one, yield its relative name and its target's."""
        for name, kind in self.walk_entries(top):
            if kind == "file":
                yield name, name
            elif kind == "symlink" and (target_name := self._resolve_file_link(name)):
                yield name, target_name

    def walk_file_names(self, top: Path) -> Iterator[str]:
        """Yield the relative names of the visible files under `top`, and of the symlinks to visible files."""
        return (name for name, _ in self.walk_files(top))

    def list_file_names(self) -> list[str]:
        """Return the relative names of all visible files."""
        return list(self.walk_file_names(self.root))

    def read_bytes(self, path: Path) -> bytes:
        """Return the content of the visible text file `path`, or raise ToolError."""
        return self.read_named_file(self.get_relative_name(path))

    def read_named_file(self, name: str) -> bytes:
        """Like `read_bytes`, for a relative name."""
        path = self._root_prefix + name
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a FIFO would block
                raise ToolError(f"{name} is not a regular file.")
            if is_open_database(path):
                raise ToolError(f"{name} is a database.")
            data = _read_text_bytes(path, name, status.st_size)
        except OSError as error:
            raise ToolError(f"Cannot read {name}: {error.strerror}.") from None
        if contains_private_key(data) or self.is_hard_link_to_hidden_file(status):
            raise ToolError(f"{name} is hidden: it holds a secret.")
        return data

    def is_hard_link_to_hidden_file(self, status: os.stat_result) -> bool:
        return status.st_nlink > 1 and (status.st_dev, status.st_ino) in self._hidden_inodes

    @cached_property
    def _hidden_inodes(self) -> set[tuple[int, int]]:
        inodes = set()
        hidden_paths = (self.root / name for name, kind in self.walk_entries(self.root) if kind == "hidden")
        for top in hidden_paths:
            if top.is_symlink():
                continue
            descendants = (Path(directory, name) for directory, _, names in os.walk(top) for name in names)
            for path in (top, *descendants):
                with suppress(OSError):
                    status = path.lstat()
                    inodes.add((status.st_dev, status.st_ino))
        return inodes

    def _list_entries(self, directory: Path) -> list[tuple[str, EntryKind]]:
        """Return the names and kinds of the entries, in order, or none if `directory` is unreadable."""
        try:
            with os.scandir(directory) as entries:
                kinds = {entry.name: _classify_entry(entry) for entry in entries}
            hidden_names = self._find_hidden_names(directory, {name: kinds[name] == "directory" for name in kinds})
        except OSError:
            self.unreadable_directories.add(directory)
            return []
        return [(name, "hidden" if name in hidden_names else kinds[name]) for name in sorted(kinds)]

    def _resolve_file_link(self, name: str) -> str | None:
        """Return the relative name of the target of the symlink `name`, or None unless it is a visible file."""
        try:
            target = self.resolve_path(str(self.root / name))
        except ToolError:
            return None
        return self.get_relative_name(target) if os.path.isfile(target) else None

    def _find_hidden_names(self, directory: Path, entries: dict[str, bool]) -> set[str]:
        """`entries` maps names in `directory` to whether they are directories."""
        parent_name = directory.name
        secrets = {name for name, is_directory in entries.items() if has_secret_name(name, parent_name, is_directory)}
        return secrets | find_ignored_names(self._get_ignore_files(directory), directory, entries)

    def _get_ignore_files(self, directory: Path) -> tuple[IgnoreFile, ...]:
        if directory not in self._ignore_files:
            self._ignore_files[directory] = self._get_ignore_files(directory.parent) + load_ignore_files(directory)
        return self._ignore_files[directory]

    def _is_alias(self, path: Path) -> bool:
        """Some file systems open a file by names that no rule would match, such as ENV~1 or `.env.`."""
        try:
            return os.path.lexists(path) and path.name.casefold() not in self._get_entry_names(path.parent)
        except OSError:
            return True

    def _get_entry_names(self, directory: Path) -> set[str]:
        if directory not in self._entry_names:
            self._entry_names[directory] = {name.casefold() for name in os.listdir(directory)}
        return self._entry_names[directory]


def _is_valid_path(text: str) -> bool:
    try:
        return len(text) <= MAX_PATH_CHARS and b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:  # such as a lone surrogate
        return False


def _read_text_bytes(path: str, name: str, size: int) -> bytes:
    """Read up to `size` bytes. A file object would double the number of system calls."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        data = os.read(descriptor, min(size, BINARY_CHECK_BYTES))
        if b"\0" in data:
            raise BinaryFileError(f"{name} is binary, or text that is not UTF-8.")
        if size > MAX_FILE_BYTES:
            raise FileTooLargeError(f"{name} is too large: the limit is {MAX_FILE_BYTES // 10**6} MB.")
        while len(data) < size and (chunk := os.read(descriptor, size - len(data))):
            data += chunk
        return data
    finally:
        os.close(descriptor)


def _classify_entry(entry: os.DirEntry[str]) -> EntryKind:
    """Sockets, FIFOs and devices are hidden."""
    if entry.is_symlink():
        return "symlink"
    if entry.is_dir():
        return "directory"
    return "file" if entry.is_file() else "hidden"
