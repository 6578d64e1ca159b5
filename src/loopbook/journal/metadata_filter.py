"""Selects runs by their metadata, without reading all the runs that share a common entry.

At most one entry, the rarest, is searched in the index. The others are checked for each candidate run.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .backends.base import Sql, split_filters

MAX_RARE_MATCHES = 100
MAX_SORTED_MATCHES = 5_000
_SELECT_MATCHES = "SELECT m.run FROM metadata m WHERE m.name = ? AND m.value = ?"

type _Entry = tuple[str, str]


class OrderedScan(NamedTuple):
    """The parts of a query that reads matching runs in the order of `key_column`, and only as far as its limit."""

    join: str  # follows `FROM runs`
    key_column: str
    conditions: list[str]
    parameters: list[Any]


def split_run_filters(
    sql: Sql,
    filters: Mapping[str, object],
    metadata: Mapping[str, str] | None,
    run_column: str,
    *,
    reads_all_matches: bool = False,
    is_sorted: bool = False,
) -> tuple[list[str], list[Any]]:
    """Like `split_filters`. Further conditions require `metadata` of the run in `run_column`, a qualified name.

    Unless the query `reads_all_matches`, it must have a limit or another selective condition. If it `is_sorted` by a
    total, the index of that total may have the matches last, so more entries count as rare.
    """
    conditions, parameters = split_filters(filters)
    entries, has_rare_entry = _sort_by_rarity(sql, metadata, MAX_SORTED_MATCHES if is_sorted else MAX_RARE_MATCHES)
    for index, entry in enumerate(entries):
        is_searched = index == 0 and (has_rare_entry or reads_all_matches)
        conditions.append(f"{run_column} IN ({_SELECT_MATCHES})" if is_searched else _build_check(run_column))
        parameters += entry
    return conditions, parameters


def build_ordered_scan(sql: Sql, metadata: Mapping[str, str] | None) -> OrderedScan:
    entries, _ = _sort_by_rarity(sql, metadata, MAX_RARE_MATCHES)
    if not entries:
        return OrderedScan("", "runs.key", [], [])
    conditions = ["rarest.name = ? AND rarest.value = ?", *(_build_check("rarest.run") for _ in entries[1:])]
    parameters = [text for entry in entries for text in entry]
    return OrderedScan("JOIN metadata rarest ON rarest.run = runs.key", "rarest.run", conditions, parameters)


def _build_check(run_column: str) -> str:
    # Unlike EXISTS, SQLite does not turn this into a join, for which it might read all matches.
    return f"(SELECT m.value FROM metadata m WHERE m.run = {run_column} AND m.name = ?) = ?"


def _sort_by_rarity(sql: Sql, metadata: Mapping[str, str] | None, max_matches: int) -> tuple[list[_Entry], bool]:
    """Also return whether the first entry has at most `max_matches` runs. Counting stops above that."""
    match_counts: dict[_Entry, int] = {}
    for entry in (metadata or {}).items():
        query = f"SELECT count(*) FROM ({_SELECT_MATCHES} LIMIT {max_matches + 1}) matches"
        [(match_counts[entry],)] = sql(query, entry)
    has_rare_entry = any(count <= max_matches for count in match_counts.values())
    return sorted(match_counts, key=match_counts.__getitem__), has_rare_entry
