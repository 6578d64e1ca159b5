"""Broadens a scan that has no matches. A question rarely has the exact words of the log, in the same order."""

import re
from collections import Counter
from collections.abc import Callable

from ..._internal.stemming import extract_stems
from ...tools.context import ToolContext, is_embedded_model
from .grouping import group_matches
from .scan import Scan

MAX_PARTIAL_MATCH_GROUPS = 3
MAX_SHORT_STEM_CHARS = 3

_PLAIN_WORDS = re.compile(r"(?:[\w\s'-]|\.[*+])+")


def run_with_fallback(build_report: Callable[[Scan], str], scan: Scan, context: ToolContext) -> str:
    """Return `build_report(scan)`. Without matches, the embedded model also gets a broader, labeled result."""
    report = build_report(scan)
    if scan.match_count or scan.is_incomplete or not is_embedded_model(context):
        return report
    alternative = _search_alternatives(build_report, scan)
    return f"{report}\n{alternative}" if alternative else report


def _search_alternatives(build_report: Callable[[Scan], str], scan: Scan) -> str | None:
    window_precedes_logs = scan.window_precedes_logs()
    if window_precedes_logs or scan.file_filter:  # small models invent both time windows and file names
        wider_scan = scan.derive_scan(scan.query, ignore_window=window_precedes_logs)
        wider_report = build_report(wider_scan)
        if wider_scan.match_count and window_precedes_logs:
            return f"The logs begin after that time. In all the logs:\n{wider_report}"
        if wider_scan.match_count:
            return f"No line of {scan.file_filter[:100]} matches. In all the logs:\n{wider_report}"
        if window_precedes_logs and not wider_scan.is_incomplete:
            scan = wider_scan
    return _search_by_stems(build_report, scan)


def _search_by_stems(build_report: Callable[[Scan], str], scan: Scan) -> str | None:
    stems = extract_stems(scan.query) if _PLAIN_WORDS.fullmatch(scan.query) else []
    shared_stems = _find_shared_stems(scan, stems) if stems else ()
    if not shared_stems:
        return None
    stem_scan = scan.derive_scan("^" + "".join(f"(?=.*{_build_stem_pattern(stem)})" for stem in shared_stems))
    if len(shared_stems) == len(stems):
        heading = "A different search, in all the logs, for these words in any order and with any ending"
        report = build_report(stem_scan)
    else:  # partial matches may be unrelated, so examples are shown instead of a count
        heading = f"The closest lines in all the logs have only {', '.join(shared_stems)}"
        report = group_matches(stem_scan, MAX_PARTIAL_MATCH_GROUPS)
    if not stem_scan.match_count or stem_scan.is_incomplete:
        return None
    return f"{heading}:\n{report}"


def _build_stem_pattern(stem: str) -> str:
    """A short stem must be a whole word, or `not` would match `notice`."""
    return stem if len(stem) > MAX_SHORT_STEM_CHARS else f"(?<![a-z]){stem}s?(?![a-z])"


def _find_shared_stems(scan: Scan, stems: list[str]) -> tuple[str, ...]:
    """Return the largest subset of `stems` that one line has, the rarest on a tie. Stems with a digit are required."""
    required_stems = {stem for stem in stems if re.search(r"\d", stem)}
    patterns = {stem: re.compile(_build_stem_pattern(stem)) for stem in stems}
    line_counts: Counter[tuple[str, ...]] = Counter()
    for batch in scan.derive_scan("|".join(stems)):
        lines = map(str.lower, batch.select_matching_lines())
        line_counts.update(tuple(stem for stem in stems if patterns[stem].search(line)) for line in lines)
    subsets = [subset for subset in line_counts if subset and required_stems.issubset(subset)]
    return max(subsets, key=lambda subset: (len(subset), -line_counts[subset]), default=())
