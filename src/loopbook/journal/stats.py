"""Cost, tokens, errors and latency over many runs. Each request and call counts once, in the run that made it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

from msgspec import Struct

from ..core.messages import Usage
from .backends.base import Database, Row, Sql
from .metadata_filter import split_run_filters
from .schema import ACTIVE_SINCE
from .unanswered import find_unanswered_requests

GROUPINGS = ("agent", "model", "tool", "day")
METADATA_PREFIX = "metadata."


class Outcomes(Struct):
    """Statistics of model requests, or of tool calls.

    Attributes:
        count: How many there were.
        errors: How many failed.
        error_rate: `errors` divided by `count`, or None if `count` is 0.
        p50: The median duration in seconds, or None if none was measured.
        p95: The 95th percentile of the duration.
        p99: The 99th percentile of the duration.
    """

    count: int
    errors: int
    error_rate: float | None
    p50: float | None
    p95: float | None
    p99: float | None


class Group(Struct):
    """One row of `Journal.stats`.

    Attributes:
        name: The agent, model, tool, ISO date or metadata value. It is "" for the runs that lack the metadata key.
        runs: The number of runs that made any of these requests and calls.
        requests: The model requests.
        calls: The tool calls.
        usage: The tokens of the requests.
        cache_hit_rate: The fraction of input tokens read from the provider's cache, or None if there were none.
        cost: US dollars, or None if the cost of any request is unknown.
        known_cost: US dollars for the requests whose cost is known.
        unpriced: The number of requests whose cost is unknown.
    """

    name: str
    runs: int
    requests: Outcomes
    calls: Outcomes
    usage: Usage
    cache_hit_rate: float | None
    cost: float | None
    known_cost: float
    unpriced: int


class StatsQuery(NamedTuple):
    by: str
    agent: str | None
    since: float | None
    until: float | None
    metadata: dict[str, str]

    def includes_time(self, at: float) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at < self.until)


@dataclass
class _OutcomeAccumulator:
    count: int = 0
    error_count: int = 0
    durations: list[float] = field(default_factory=list)

    def add_outcome(self, is_error: int, seconds: float | None) -> None:
        self.count += 1
        self.error_count += is_error
        if seconds is not None:
            self.durations.append(max(seconds, 0.0))  # the clock may have been set back

    def merge(self, other: _OutcomeAccumulator) -> None:
        self.count += other.count
        self.error_count += other.error_count
        self.durations += other.durations

    def build_outcomes(self) -> Outcomes:
        durations = sorted(self.durations)
        error_rate = self.error_count / self.count if self.count else None
        percentiles = [_get_percentile(durations, percent) for percent in (50, 95, 99)]
        return Outcomes(self.count, self.error_count, error_rate, *percentiles)


def _get_percentile(sorted_values: list[float], percent: int) -> float | None:
    if not sorted_values:
        return None
    return sorted_values[math.ceil(len(sorted_values) * percent / 100) - 1]


@dataclass
class _GroupAccumulator:
    run_keys: set[int] = field(default_factory=set)
    requests: _OutcomeAccumulator = field(default_factory=_OutcomeAccumulator)
    calls: _OutcomeAccumulator = field(default_factory=_OutcomeAccumulator)
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0.0
    unpriced_count: int = 0

    def add_request(self, is_error: int, seconds: float | None, usage: Usage, cost: float | None) -> None:
        self.requests.add_outcome(is_error, None if is_error else seconds)  # fast rejections would skew the latency
        self.usage += usage
        if cost is None:
            self.unpriced_count += 1
        else:
            self.known_cost += cost

    def merge(self, other: _GroupAccumulator) -> None:
        self.run_keys |= other.run_keys
        self.requests.merge(other.requests)
        self.calls.merge(other.calls)
        self.usage += other.usage
        self.known_cost += other.known_cost
        self.unpriced_count += other.unpriced_count

    def build_group(self, name: str) -> Group:
        usage = self.usage
        return Group(
            name=name,
            runs=len(self.run_keys),
            requests=self.requests.build_outcomes(),
            calls=self.calls.build_outcomes(),
            usage=usage,
            cache_hit_rate=usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else None,
            cost=None if self.unpriced_count else self.known_cost,
            known_cost=self.known_cost,
            unpriced=self.unpriced_count,
        )


type _AssignedRow = tuple[_GroupAccumulator, Row]


def compute_stats(sql: Sql, db: Database, query: StatsQuery) -> list[Group]:
    return compute_groupings(sql, db, query, [query.by])[query.by]


def compute_groupings(sql: Sql, db: Database, query: StatsQuery, groupings: Sequence[str]) -> dict[str, list[Group]]:
    """Return the groups for each of `groupings`, which replace `query.by`. Each request and call is read once."""
    subtotals = _accumulate_subtotals(sql, db, query, groupings)
    groups_by_grouping = {}
    for index, grouping in enumerate(groupings):
        totals: dict[str, _GroupAccumulator] = defaultdict(_GroupAccumulator)
        for names, subtotal in subtotals.items():
            if names[index] is not None:
                totals[str(names[index])].merge(subtotal)
        groups_by_grouping[grouping] = [totals[name].build_group(name) for name in sorted(totals)]
    return groups_by_grouping


def _accumulate_subtotals(
    sql: Sql, db: Database, query: StatsQuery, groupings: Sequence[str]
) -> dict[tuple[object, ...], _GroupAccumulator]:
    """A key has a group name for each of `groupings`, or None for the tool of a request and the model of a call."""
    subtotals: dict[tuple[object, ...], _GroupAccumulator] = defaultdict(_GroupAccumulator)
    metadata_values = {by: _load_metadata_values(sql, query, by) for by in groupings if by.startswith(METADATA_PREFIX)}

    def find_subtotal(run_key: int, at: float, agent: str, model: str | None, tool: str | None) -> _GroupAccumulator:
        names = {"agent": agent, "model": model, "tool": tool, "day": date.fromtimestamp(at)}
        for by, values in metadata_values.items():
            names[by] = values.get(run_key, "")
        subtotal = subtotals[tuple([names[by] for by in groupings])]
        subtotal.run_keys.add(run_key)
        return subtotal

    def select_rows(view: str, time_column: str, name_columns: str, columns: str) -> Iterator[_AssignedRow]:
        filters = {
            "agent = ?": query.agent,
            f"{time_column} >= ?": query.since,
            f"{time_column} < ?": query.until,
            f"run IN (SELECT key FROM runs WHERE {ACTIVE_SINCE})": query.since,
        }
        conditions, parameters = _split_filters(sql, filters, query, f"{view}.run")
        where = " AND ".join(["NOT inherited", *conditions])
        statement = f"SELECT run, {time_column}, agent, {name_columns}, {columns} FROM {view} WHERE {where}"
        for row in db.stream(sql, statement, parameters):
            yield find_subtotal(*row[:5]), row[5:]

    if set(groupings) != {"tool"}:
        columns = "is_error, seconds, cost, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens"
        for subtotal, (is_error, seconds, cost, *tokens) in select_rows("requests", "started", "model, NULL", columns):
            subtotal.add_request(is_error, seconds, Usage(*tokens), cost)
        run_filters = _split_filters(sql, {"agent = ?": query.agent, ACTIVE_SINCE: query.since}, query, "r.key")
        for record, request, ledger in find_unanswered_requests(sql, db, *run_filters):
            if query.includes_time(request.at):
                subtotal = find_subtotal(record.key, request.at, record.agent, request.model, None)
                subtotal.add_request(is_error=True, seconds=None, usage=ledger.usage, cost=ledger.cost)
    if set(groupings) != {"model"}:
        for subtotal, (is_error, seconds) in select_rows("calls", "ended", "NULL, tool", "is_error, seconds"):
            subtotal.calls.add_outcome(is_error, seconds)
    return subtotals


def _split_filters(
    sql: Sql, filters: Mapping[str, object], query: StatsQuery, run_column: str
) -> tuple[list[str], list[Any]]:
    return split_run_filters(sql, filters, query.metadata, run_column, reads_all_matches=True)


def _load_metadata_values(sql: Sql, query: StatsQuery, by: str) -> dict[int, str]:
    """Return the value of the metadata key in `by`, by run key, for the runs that match `query.metadata`."""
    conditions, parameters = _split_filters(sql, {"name = ?": by.removeprefix(METADATA_PREFIX)}, query, "metadata.run")
    return dict(sql(f"SELECT run, value FROM metadata WHERE {' AND '.join(conditions)}", parameters))
