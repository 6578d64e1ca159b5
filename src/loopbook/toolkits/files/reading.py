"""The read-only tools: list_files, search and read_file."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..._internal.project_directory import ProjectDirectory, decode_text
from ...errors import ToolError
from ...tools.context import ToolContext, is_embedded_model
from ...tools.definition import tool
from .formatting import format_listing, format_page
from .lookup import PathNotFoundError, select_files
from .search import FileSearch


def _format_unreadable_note(project: ProjectDirectory) -> str:
    directory_count = len(project.unreadable_directories)
    return f"\n[Directories skipped, being unreadable: {directory_count:,}.]" if directory_count else ""


@dataclass(frozen=True)
class FileReader:
    root: Path

    @tool(effect="read", timeout=60)
    def list_files(self, path: str = ".") -> str:
        """List the files in a folder and its subfolders."""
        project = ProjectDirectory(self.root)
        listing = format_listing(select_files(project, path)) or "There are no files."
        return listing + _format_unreadable_note(project)

    @tool(effect="read", timeout=60)
    def search(self, query: str, path: str = ".", context: ToolContext = ToolContext()) -> str:  # noqa: B008 (frozen)
        """Find lines in all files by keywords or a regex."""
        if not query.strip():
            raise ToolError("The query is empty. Give a word to look for.")
        project = ProjectDirectory(self.root)
        search = FileSearch(project, select_files(project, path, resolves_symlinks=True))
        note = _format_unreadable_note(project)  # before the search, which may walk outside `path` to find hard links
        if is_embedded_model(context):
            return search.list_relevant_passages(query) + note
        return search.list_matches(query) + note

    @tool(effect="read", timeout=60)
    def read_file(self, path: str, start_line: int = 1, end_line: int | None = None) -> str:
        """Read a text file."""
        project = ProjectDirectory(self.root)
        file = project.resolve_path(path)
        if os.path.isdir(file):
            return f"{path} is a folder. Read one of its files:\n{self.list_files(path)}"
        if not os.path.exists(file):
            raise PathNotFoundError(path, project.list_file_names())
        if end_line is not None and end_line <= 0:
            end_line = None
        return format_page(decode_text(project.read_bytes(file)), max(start_line, 1), end_line)
