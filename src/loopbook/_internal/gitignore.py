"""Evaluates git's ignore rules without running git."""

import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import regex

from ..errors import ToolError
from .case_folding import fold_case
from .git_paths import get_exclude_files, read_optional_text
from .globs import encode_path, find_required_text, translate_glob

MATCH_TIMEOUT_SECONDS = 5

_IGNORES_CASE = sys.platform != "linux"
_FLAGS = regex.ASCII | regex.DOTALL | (regex.IGNORECASE if _IGNORES_CASE else 0)
_ESCAPE_OR_TRAILING_SPACES = regex.compile(r"(\\.)| +$")


class Rule(NamedTuple):
    pattern: regex.Pattern[str]  # the `re` patterns of a `pathspec.PathSpec` cannot time out
    required_text: str  # rules out most paths without running `pattern`
    is_negated: bool
    is_directory_only: bool

    def match_path(self, path: str, is_directory: bool) -> bool:
        encoded_path = encode_path(_expand_to_bytes(path), is_directory=is_directory)
        try:
            return bool(self.pattern.fullmatch(encoded_path, timeout=MATCH_TIMEOUT_SECONDS))
        except TimeoutError:
            raise ToolError("A rule in an ignore file takes too long to match, so nothing can be shown.") from None


@dataclass(frozen=True)
class IgnoreFile:
    prefix: str  # the directory that the rules apply to, with a trailing slash
    rules: tuple[Rule, ...]


def find_ignored_names(ignore_files: tuple[IgnoreFile, ...], directory: Path, entries: dict[str, bool]) -> set[str]:
    """Return the ignored names in `entries`, which maps each name in `directory` to whether it is a directory.

    `ignore_files` is in ascending order of precedence. `directory` and its parents are not checked.
    """
    ignored_names: set[str] = set()
    for ignore_file in ignore_files:
        parent = _format_prefix(directory).removeprefix(ignore_file.prefix)
        folded_paths = {name: fold_case(parent + name) for name in entries}
        all_paths = "/".join(folded_paths.values())
        for rule in [rule for rule in ignore_file.rules if rule.required_text in all_paths]:
            apply_rule = ignored_names.discard if rule.is_negated else ignored_names.add
            for name, is_directory in entries.items():
                may_match = rule.required_text in folded_paths[name] and (is_directory or not rule.is_directory_only)
                if may_match and rule.match_path(parent + name, is_directory):
                    apply_rule(name)
    return ignored_names


def load_ignore_files(directory: Path) -> tuple[IgnoreFile, ...]:
    """Return the ignore files that `directory` adds, in ascending order of precedence."""
    paths = [directory / ".gitignore"]
    if os.path.exists(directory / ".git"):
        paths = [*get_exclude_files(directory), *paths]
    parsed_files = (_parse_ignore_file(directory, read_optional_text(path)) for path in paths)
    return tuple(filter(None, parsed_files))


def load_parent_ignore_files(root: Path) -> tuple[IgnoreFile, ...]:
    """Return the ignore files of the parents of `root`, up to the repository root if there is one."""
    ignore_files: tuple[IgnoreFile, ...] = ()
    for directory, parent in zip((root, *root.parents), root.parents, strict=False):
        if os.path.exists(directory / ".git"):
            break
        ignore_files = load_ignore_files(parent) + ignore_files
    # Skip a file that ignores every name, such as a home directory's `*`: it would hide all of `root`.
    return tuple(file for file in ignore_files if not find_ignored_names((file,), root, {"\x01": False}))


@lru_cache(maxsize=1_024)
def _parse_ignore_file(directory: Path, text: str) -> IgnoreFile | None:
    rules = tuple(filter(None, (_parse_rule(line) for line in text.split("\n") if not line.startswith("#"))))
    return IgnoreFile(_format_prefix(directory), rules) if rules else None


def _parse_rule(line: str) -> Rule | None:
    """Return None for an empty or malformed rule, which git also skips."""
    rule = _ESCAPE_OR_TRAILING_SPACES.sub(r"\1", _expand_to_bytes(line.removesuffix("\r"))).removeprefix("!")
    glob = rule.removesuffix("/")
    if not glob:
        return None
    anchored_glob = glob.removeprefix("/") if "/" in glob else f"**/{glob}"
    source = translate_glob(anchored_glob, directory_only=rule.endswith("/"))
    if source is None:
        return None
    try:
        pattern = regex.compile(source, _FLAGS, cache_pattern=False)
    except regex.error:
        return None
    return Rule(pattern, find_required_text(glob), line.startswith("!"), rule.endswith("/"))


def _expand_to_bytes(text: str) -> str:
    """Return one character per UTF-8 byte, because `?` and a bracket expression match one byte in git."""
    if text.isascii():
        return text
    text = text.casefold() if _IGNORES_CASE else text
    return text.encode("utf-8", sys.getfilesystemencodeerrors()).decode("latin-1")


def _format_prefix(directory: Path) -> str:
    return directory.as_posix().rstrip("/") + "/"
