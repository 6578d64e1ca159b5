"""Locates a repository's exclude files and hooks without running git."""

import os
import re
from pathlib import Path


def get_exclude_files(repository_root: Path) -> list[Path]:
    """Return the user's exclude file, then the repository's."""
    user_file = _read_path_setting(repository_root, "excludesFile") or _get_user_config_directory() / "ignore"
    return [user_file, _get_git_directory(repository_root) / "info/exclude"]


def get_hook_paths(repository_root: Path) -> list[Path]:
    """Return the hooks directory, and the resolved paths of that directory and its entries."""
    directory = _read_path_setting(repository_root, "hooksPath") or _get_git_directory(repository_root) / "hooks"
    resolved_paths = [Path(os.path.realpath(path)) for path in (directory, *directory.glob("*"))]
    return [Path(os.path.normpath(directory)), *resolved_paths]


def read_optional_text(path: Path) -> str:
    """Return an empty string unless `path` is a readable regular file."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        return path.read_text("utf-8-sig", "surrogateescape", newline="")
    return ""


def _get_git_directory(repository_root: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that contains the path of the git directory."""
    linked_path = read_optional_text(repository_root / ".git").removeprefix("gitdir:").strip()
    directory = repository_root / (linked_path or ".git")
    return directory / read_optional_text(directory / "commondir").strip()


def _get_user_config_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def _read_path_setting(repository_root: Path, name: str) -> Path | None:
    config_files = [
        _get_user_config_directory() / "config",
        Path(os.path.expanduser("~/.gitconfig")),
        _get_git_directory(repository_root) / "config",
    ]
    config_text = "\n".join(map(read_optional_text, config_files))
    values = re.findall(rf'(?im)^[ \t]*{name}\s*=\s*"?([^"#;\n]*[^"#;\s])', config_text)
    return repository_root / os.path.expanduser(values[-1]) if values else None
