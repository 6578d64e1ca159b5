"""The tools that change a file: edit_file and write_file. Each call requires approval of its diff."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ..._internal.atomic_write import replace_atomically
from ..._internal.diffs import format_diff
from ..._internal.project_directory import ProjectDirectory
from ...errors import ToolError
from ...tools.context import ToolContext
from ...tools.definition import RETRY, tool
from .lookup import PathNotFoundError

MAX_EDIT_BYTES = 2_000_000
BOM = "\ufeff"


@dataclass(frozen=True)
class FileEdit:
    """`before` is None for a new file."""

    name: str
    path: Path
    before: bytes | None
    after: bytes

    def render_diff(self) -> str:
        """The first line has the hashes of both versions, which identify them after a wait or a crash."""
        source_name = "/dev/null" if self.before is None else f"a/{self.name}"
        body = format_diff(self.before or b"", self.after, source_name, f"b/{self.name}")
        header = f"index {_hash_content(self.before)}..{_hash_content(self.after)}"
        return f"{header}\n{body or f'New empty file {self.name}'}"

    def apply(self) -> str:
        try:
            with replace_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(self.after)
        except OSError as error:
            raise ToolError(f"Cannot write {self.name}: {error.strerror}.") from None
        return f"Saved {self.name}."


@dataclass(frozen=True)
class FileEditor:
    root: Path

    def build_tools(self) -> list[Callable[..., str]]:
        def preview_edit(path: str, old: str, new: str, replace_all: bool) -> str:
            return self._prepare_replacement(path, old, new, replace_all).render_diff()

        def preview_write(path: str, content: str) -> str:
            return self._prepare_write(path, content).render_diff()

        @tool(effect="write", approval=True, preview=preview_edit, reconcile=self._reconcile_edit, timeout=60)
        def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
            """Replace the exact text `old` with `new` in a file."""
            return self._prepare_replacement(path, old, new, replace_all).apply()

        @tool(effect="write", approval=True, preview=preview_write, reconcile=self._reconcile_edit, timeout=60)
        def write_file(path: str, content: str, context: ToolContext | None = None) -> str:
            """Create a file, or replace all of it."""
            edit = self._prepare_write(path, content)
            before_hash, _ = _get_approved_hashes(context)
            if before_hash and before_hash != _hash_content(edit.before):
                raise ToolError(f"Not written: {path} has changed since the diff was shown. Read it and call again.")
            return edit.apply()

        return [edit_file, write_file]

    def _prepare_replacement(self, path: str, old: str, new: str, replace_all: bool) -> FileEdit:
        def replace_text(text: str | None) -> str:
            if text is None:
                raise PathNotFoundError(path, ProjectDirectory(self.root).list_file_names())
            if not old:
                raise ToolError(f"`old` must be text that is in {path}. To replace the whole file, call write_file.")
            pattern = re.compile(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old))))
            count = len(pattern.findall(text))
            if not count:
                raise ToolError(f"`old` is not in {path}. Read the file and copy the text, without line numbers.")
            if count > 1 and not replace_all:
                raise ToolError(f"`old` is in {path} {count} times. Include the lines around it, or set replace_all.")
            _check_size(path, count * len(new))
            replacement = _convert_line_endings(new, original=text)
            return pattern.sub(lambda _: replacement, text)

        return self._prepare_edit(path, replace_text)

    def _prepare_write(self, path: str, content: str) -> FileEdit:
        def overwrite_text(text: str | None) -> str:
            if not text:
                return content
            body = _convert_line_endings(content.removeprefix(BOM), original=text)
            return BOM + body if text.startswith(BOM) else body

        return self._prepare_edit(path, overwrite_text)

    def _prepare_edit(self, path: str, transform: Callable[[str | None], str]) -> FileEdit:
        name, file, before = self._read_current(path)
        text = None
        if before is not None:
            _check_size(path, len(before))
            if not os.access(file, os.W_OK):
                raise ToolError(f"{path} is read-only.")
            text = before.decode(errors="surrogateescape")
        after = transform(text).encode(errors="surrogateescape")
        _check_size(path, len(after))
        if after == before:
            raise ToolError(f"That would change nothing in {path}.")
        return FileEdit(name, file, before, after)

    def _read_current(self, path: str) -> tuple[str, Path, bytes | None]:
        """Return the relative name, the real path and the content, which is None for a missing file."""
        project = ProjectDirectory(self.root)
        file = project.resolve_path(path)
        content = project.read_bytes(file) if os.path.exists(file) else None
        return project.get_relative_name(file), file, content

    def _reconcile_edit(self, path: str, context: ToolContext) -> object:
        name, _, content = self._read_current(path)
        before_hash, after_hash = _get_approved_hashes(context)
        current_hash = _hash_content(content)
        if current_hash == after_hash:
            return f"Saved {name}."
        return RETRY if current_hash == before_hash else None


def _get_approved_hashes(context: ToolContext | None) -> tuple[str | None, str | None]:
    """Return the hashes before and after the edit from the call's preview, or Nones if it has no preview."""
    match = re.match(r"index ([0-9a-f]{12})\.\.([0-9a-f]{12})", context.preview) if context else None
    return (match[1], match[2]) if match else (None, None)


def _hash_content(data: bytes | None) -> str:
    return "0" * 12 if data is None else sha256(data).hexdigest()[:12]


def _convert_line_endings(text: str, original: str) -> str:
    """Convert `text` to the line ending that most lines of `original` have."""
    line_ending = "\r\n" if 2 * original.count("\r\n") > original.count("\n") else "\n"
    return re.sub(r"\r?\n", line_ending, text)


def _check_size(path: str, size: int) -> None:
    if size > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is, or would be, too large to edit: the limit is {MAX_EDIT_BYTES // 10**6} MB.")
