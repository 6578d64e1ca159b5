"""Tools for the files under one directory. Paths outside it, ignored files and secrets are inaccessible."""

import os
from collections.abc import Callable

from ..._internal.project_directory import resolve_directory
from .editing import FileEditor
from .reading import FileReader

__all__ = ["read_tools", "write_tools"]


def read_tools(folder: str | os.PathLike[str] = ".") -> list[Callable[..., str]]:
    """Create the tools that read files.

    Args:
        folder: The directory that the tools are restricted to.

    Returns:
        The tools `search`, `read_file` and `list_files`, in that order.

    Raises:
        UsageError: If `folder` is not a directory.
    """
    reader = FileReader(resolve_directory(folder))
    return [reader.search, reader.read_file, reader.list_files]


def write_tools(folder: str | os.PathLike[str] = ".") -> list[Callable[..., str]]:
    """Create the tools that change files. In a run, each call waits for approval of its diff.

    Args:
        folder: The directory that the tools are restricted to.

    Returns:
        The tools `edit_file` and `write_file`, in that order.

    Raises:
        UsageError: If `folder` is not a directory.
    """
    return FileEditor(resolve_directory(folder)).build_tools()
