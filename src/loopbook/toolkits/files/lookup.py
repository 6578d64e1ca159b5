"""Maps a path from the model to files: an exact path or a glob."""

import difflib
import os
from collections.abc import Iterable

from ..._internal.globs import encode_path, translate_glob
from ..._internal.patterns import Pattern
from ..._internal.project_directory import ProjectDirectory
from ...errors import ToolError
from .formatting import format_listing

MAX_COMPARED_NAMES = 20_000
MAX_SUGGESTIONS = 10


class PathNotFoundError(ToolError):
    """No file matches `path`. The message suggests similar `names`, or lists them all."""

    def __init__(self, path: str, names: list[str]) -> None:
        base_names = set(map(_get_base_name, names[:MAX_COMPARED_NAMES]))
        close_matches = difflib.get_close_matches(_get_base_name(path), base_names, cutoff=0.75)
        suggestions = [name for base_name in close_matches for name in names if _get_base_name(name) == base_name]
        if suggestions:
            hint = f"Did you mean {', '.join(suggestions[:MAX_SUGGESTIONS])}?"
        else:
            hint = f"The files are:\n{format_listing(names)}"
        super().__init__(f"There is no {path}. {hint}")


def select_files(project: ProjectDirectory, path: str, *, resolves_symlinks: bool = False) -> list[str]:
    """Return the relative names of the files at `path`. A path that does not exist is a glob, at any depth.

    With `resolves_symlinks`, the name of each symlink is replaced by that of its target, without duplicates.
    """
    resolved_path = project.resolve_path(path)
    if os.path.isdir(resolved_path):
        return _select_names(project.walk_files(resolved_path), resolves_symlinks)
    if os.path.exists(resolved_path):
        return [project.get_relative_name(resolved_path)]
    glob = project.get_relative_name(resolved_path)
    sources = [translate_glob(f"**/{glob}"), translate_glob(f"**/{glob}/**")]
    patterns = [Pattern(source) for source in sources if source]
    files = list(project.walk_files(project.root))
    matching_files = [file for file in files if any(pattern.search(encode_path(file[0])) for pattern in patterns)]
    if not matching_files:
        raise PathNotFoundError(path, [name for name, _ in files])
    return _select_names(matching_files, resolves_symlinks)


def _select_names(files: Iterable[tuple[str, str]], resolves_symlinks: bool) -> list[str]:
    return list(dict.fromkeys(target_name if resolves_symlinks else name for name, target_name in files))


def _get_base_name(name: str) -> str:
    return name.rpartition("/")[2].lower()
