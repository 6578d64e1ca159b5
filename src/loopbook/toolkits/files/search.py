"""Finds the lines that match a query or, for the embedded model, the passages that are most relevant to it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from ..._internal.project_directory import BinaryFileError, FileTooLargeError, ProjectDirectory, decode_text
from ...errors import ToolError
from .counting import CountingPattern
from .hits import Hit, build_hit, find_line_matches, format_hits, format_passages
from .passages import build_passage, select_passages
from .queries import compile_fallback, compile_query, is_phrase
from .ranking import Candidate, LineRanker, extract_keywords
from .shortlist import Shortlist

TIMEOUT_SECONDS = 20
MAX_HITS = 30
MAX_UNRANKED_HITS = 5  # up to this many exact matches are all shown, whatever their rank
MAX_FILE_NAMES = 10
FALLBACK_NOTE = "[The text itself does not occur, so it was read as a regular expression.]"


@dataclass
class ExactMatches:
    """The lines and the file names that match `pattern`."""

    pattern: CountingPattern
    hits_by_file: list[list[Hit]] = field(default_factory=list)
    line_counts: Counter[str] = field(default_factory=Counter)
    file_names: list[str] = field(default_factory=list)
    is_fallback: bool = False

    def add_file(self, name: str, text: str) -> int:
        """Return the number of matching lines."""
        if self.pattern.search(name):
            self.file_names.append(name)
        line_count = self.pattern.count_lines(text)
        if line_count:
            self.line_counts[name] = line_count
            if len(self.hits_by_file) < MAX_HITS:
                matches = islice(find_line_matches(text, self.pattern), min(line_count, MAX_HITS))
                self.hits_by_file.append([build_hit(name, text, match) for match in matches])
        return line_count

    def format_top_files(self, file_count: int) -> str:
        return ", ".join(f"{name} ({count:,})" for name, count in self.line_counts.most_common(file_count))


@dataclass
class FileSearch:
    project: ProjectDirectory
    names: list[str]
    too_large_count: int = 0
    binary_count: int = 0
    unreadable_count: int = 0
    unsearched_count: int = 0

    def list_matches(self, query: str) -> str:
        """Return the lines that match `query`."""
        matches = self._find_matches(query)
        rows = format_hits(_select_round_robin(matches.hits_by_file))
        if matches.line_counts.total() > MAX_HITS:
            total = matches.line_counts.total()
            rows.append(f"[{total:,} lines match; {MAX_HITS} are shown. Most are in {matches.format_top_files(5)}.]")
        if not rows:
            is_multiword = is_phrase(query) and len(query.split()) > 1
            rows = ["No match. Several words match only as one phrase." if is_multiword else "No match."]
        return self._format_result(rows, matches)

    def list_relevant_passages(self, query: str) -> str:
        """Return the passages that best match the words of `query`."""
        shortlist = Shortlist(extract_keywords(query))
        matches = self._find_matches(query, shortlist.add_file)
        passages = select_passages(build_passage(*candidate) for candidate in self._rank_lines(query, shortlist))
        if matches.line_counts.total() <= MAX_UNRANKED_HITS:
            passages += [hit.omit_context() for hits in matches.hits_by_file for hit in hits]
        if not passages:
            return self._format_result(["No match. Try another word, or say that there is none."], matches)
        rows = ["The closest lines:" if matches.line_counts else "No exact match. The closest lines:"]
        rows += format_passages(passages)
        if matches.line_counts.total() > MAX_UNRANKED_HITS:
            rows.append(
                f"[{matches.line_counts.total():,} lines match exactly, most in {matches.format_top_files(2)}.]"
            )
        return self._format_result(rows, matches)

    def _find_matches(self, query: str, on_file: Callable[[str, str, int], None] | None = None) -> ExactMatches:
        matches = ExactMatches(compile_query(query, TIMEOUT_SECONDS))
        fallback_pattern = compile_fallback(query, TIMEOUT_SECONDS)
        fallback = ExactMatches(fallback_pattern, is_fallback=True) if fallback_pattern else None
        for name, text in self._read_files():
            line_count = matches.add_file(name, text)
            if fallback and not matches.line_counts:
                fallback.add_file(name, text)
            if on_file:
                on_file(name, text, line_count)
        return fallback if fallback and fallback.line_counts and not matches.line_counts else matches

    def _rank_lines(self, query: str, shortlist: Shortlist) -> list[Candidate]:
        ranker = LineRanker(query, compile_query(query, TIMEOUT_SECONDS), TIMEOUT_SECONDS)
        for file in shortlist.select_files():
            try:
                text = decode_text(self.project.read_named_file(file.name))
            except ToolError:  # the file has changed since it was counted
                self.unreadable_count += 1
            else:
                ranker.add_file(file.name, text, file.term_counts)
        return ranker.rank_lines(shortlist.line_count, None if shortlist.is_complete else shortlist.term_counts)

    def _format_result(self, rows: list[str], matches: ExactMatches) -> str:
        rows = [*rows, *_format_matching_names(matches.file_names)]
        if matches.is_fallback:
            rows.append(FALLBACK_NOTE)
        if self.binary_count and not matches.line_counts:
            rows.append(f"[Files not searched, being binary or not UTF-8: {self.binary_count:,}.]")
        if self.unreadable_count:
            rows.append(f"[Files not searched, being unreadable or hidden: {self.unreadable_count:,}.]")
        if self.too_large_count:
            rows.append(f"[Files too large to search: {self.too_large_count}.]")
        if self.unsearched_count:
            rows.append(f"[Out of time: {self.unsearched_count:,} files were not searched. Give a path.]")
        return "\n".join(rows)

    def _read_files(self) -> Iterator[tuple[str, str]]:
        """Yield the name and text of each file, and count the files that are skipped."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for index, name in enumerate(self.names):
            if time.monotonic() > deadline:
                self.unsearched_count = len(self.names) - index
                return
            try:
                text = decode_text(self.project.read_named_file(name))
            except FileTooLargeError:
                self.too_large_count += 1
            except BinaryFileError:
                self.binary_count += 1
            except ToolError:
                self.unreadable_count += 1
            else:
                yield name, text


def _select_round_robin(hits_by_file: list[list[Hit]]) -> list[Hit]:
    """Select up to MAX_HITS, so that a file with many matches does not displace the others."""
    positions = [(rank, file_index) for file_index, hits in enumerate(hits_by_file) for rank in range(len(hits))]
    selected = sorted((file_index, rank) for rank, file_index in sorted(positions)[:MAX_HITS])
    return [hits_by_file[file_index][rank] for file_index, rank in selected]


def _format_matching_names(names: list[str]) -> list[str]:
    if not names:
        return []
    row = f"Files with a matching name: {', '.join(names[:MAX_FILE_NAMES])}"
    if len(names) > MAX_FILE_NAMES:
        row += f" and {len(names) - MAX_FILE_NAMES:,} more"
    return [row]
