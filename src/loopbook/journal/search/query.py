"""Finding text in all runs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from ...core.events import Status
from ...errors import JournalError, UsageError
from .. import repository
from ..backends.base import Database, Row, Sql, fetch_first
from ..metadata_filter import split_run_filters
from ..schema import ACTIVE_SINCE
from . import index
from .text import Passage, Pattern, Range, fold_text, list_variants
from .trigrams import encode_tags, select_query_trigrams

MAX_QUERY_CHARS = 10_000
_MAX_KEY = 2**63 - 1
# Not from the view `requests`, which fails if any event is damaged.
_SELECT_REQUEST_OUTCOMES = """
    SELECT e.seq, e.kind FROM events e JOIN events q ON q.run = e.run AND q.seq = e.seq - 1
    WHERE e.run = ? AND e.kind IN ('replied', 'request_failed') AND q.data NOT LIKE '%"summary":true%'
    ORDER BY e.seq
"""


class Hit(Struct, frozen=True):
    """One match of `Journal.search`.

    Attributes:
        run_id: The id of the run that contains the text.
        agent: The agent's name.
        status: The run's status.
        step: The step that the text belongs to or follows; 0 for the prompt.
        role: "user", "assistant", "reasoning", "call", "tool" or "system".
        tool: The tool's name, if the text belongs to a tool call.
        is_error: Whether the text reports a failure.
        at: The event's time, in seconds since the Unix epoch.
        snippet: One line around the first match. It is not escaped, and may contain control characters.
        highlights: The start and end of each match in `snippet`, in code points.
        exact: False if the text contains all the query's words, but not as a phrase.
    """

    run_id: str
    agent: str
    status: Status
    step: int
    role: str
    tool: str | None
    is_error: bool
    at: float
    snippet: str
    highlights: list[Range]
    exact: bool


class Query(NamedTuple):
    text: str
    agent: str | None
    tool: str | None
    status: Status | None
    role: str | None
    errors: bool
    since: float | None
    until: float | None
    metadata: dict[str, str]

    @property
    def has_filter(self) -> bool:
        values = (self.agent, self.tool, self.status, self.role, self.since, self.until)
        return self.errors or bool(self.metadata) or any(value is not None for value in values)

    def matches_filters(self, passage: Passage, at: float) -> bool:
        return (
            self.tool in (None, passage.tool)
            and self.role in (None, passage.role)
            and (passage.is_error or not self.errors)
            and (self.since is None or at >= self.since)
            and (self.until is None or at < self.until)
        )


def search_events(
    db: Database, query: Query, limit: int | None, progress: Callable[[int, int], None] | None
) -> list[Hit]:
    if len(query.text) > MAX_QUERY_CHARS:
        raise UsageError(f"A search takes at most {MAX_QUERY_CHARS:,} characters. Use a part of the text.")
    words = fold_text(list_variants(query.text)[0]).split()
    if not words and not query.has_filter:
        raise UsageError("There is nothing to search for. Pass some text, or a filter such as errors or a tool.")
    with suppress(JournalError):  # in a read-only or full journal, the events that are not indexed are scanned
        index.update_index(db, progress)

    def find_hits(phrases: list[str], is_exact: bool) -> list[Hit]:
        return db.read(lambda sql: list(islice(_generate_hits(sql, db, query, Pattern(phrases), is_exact), limit)))

    whole_phrase = [" ".join(words)] if words else []
    exact_hits = find_hits(whole_phrase, is_exact=True)
    unquoted_words = (word.strip("\"'`") for word in words)
    distinct_words = list(dict.fromkeys(word for word in unquoted_words if word))
    if exact_hits or not distinct_words or distinct_words == whole_phrase:
        return exact_hits
    return find_hits(distinct_words, is_exact=False)


def _generate_hits(sql: Sql, db: Database, query: Query, pattern: Pattern, is_exact: bool) -> Iterator[Hit]:
    @cache
    def load_record(run_key: int) -> repository.RunRecord:
        return repository.select_runs(sql, db, "WHERE key = ?", (run_key,))[0]

    @cache
    def load_request_outcomes(run_key: int) -> list[Row]:
        return list(sql(_SELECT_REQUEST_OUTCOMES, (run_key,)))

    for run_key, seq, data in _select_candidates(sql, db, query, pattern):
        at, passages = index.load_passages(sql, run_key, seq, data)
        for passage in passages:
            snippet = pattern.find_snippet(passage) if query.matches_filters(passage, at) else None
            if snippet is None:
                continue
            record = load_record(run_key)
            status = record.status
            if query.status in (None, status):
                yield Hit(
                    run_id=record.id,
                    agent=record.agent,
                    status=status,
                    step=_compute_step(load_request_outcomes(run_key), seq),
                    role=passage.role,
                    tool=passage.tool,
                    is_error=passage.is_error,
                    at=at,
                    snippet=snippet.text,
                    highlights=snippet.highlights,
                    exact=is_exact,
                )


def _compute_step(request_outcomes: list[Row], seq: int) -> int:
    """A failed request, and what follows it, belongs to the step that it attempted."""
    kinds = [kind for outcome_seq, kind in request_outcomes if outcome_seq <= seq]
    reply_count = kinds.count("replied")
    return reply_count + 1 if kinds and kinds[-1] == "request_failed" else reply_count


def _select_candidates(sql: Sql, db: Database, query: Query, pattern: Pattern) -> Iterator[Row]:
    """Yield the run key, seq and data of each event that may match, newest first."""
    stored_status = "running" if query.status == "interrupted" else query.status
    filters = {
        "agent = ?": query.agent,
        "status = ?": stored_status,
        ACTIVE_SINCE: query.since,
        "started < ?": query.until,
    }
    conditions, run_parameters = split_run_filters(sql, filters, query.metadata, "r.key")
    run_condition = " AND ".join(conditions) or "TRUE"

    def select_events(source: str, key: str, min_key: int, max_key: int, *source_parameters: str) -> Iterator[Row]:
        yield from db.stream(
            sql,
            f"SELECT e.run, e.seq, e.data FROM {source} CROSS JOIN runs r WHERE r.key = e.run"
            f" AND {key} = e.key AND {key} BETWEEN ? AND ? AND {run_condition} ORDER BY {key} DESC",
            (*source_parameters, min_key, max_key, *run_parameters),
        )

    first_run = f"SELECT key FROM runs r WHERE {run_condition} ORDER BY key LIMIT 1"
    first_event = fetch_first(sql(f"SELECT key FROM events WHERE seq = 0 AND run = ({first_run})", run_parameters))
    if first_event is None:
        return
    # No match is older than that event, except on a server, where a later run's first event can have a lower key.
    oldest_key = 0 if db.is_shared else first_event[0]
    trigrams = select_query_trigrams(pattern.phrases) + encode_tags(query.agent, query.tool, query.role, query.errors)
    watermark = index.read_watermark(sql, db) if trigrams else None
    last_indexed_key = watermark.key if watermark else 0
    yield from select_events("events e", "e.key", max(oldest_key, last_indexed_key + 1), _MAX_KEY)
    if last_indexed_key:
        subquery, parameter = index.build_candidate_subquery(db, trigrams)
        yield from select_events(f"{subquery} i CROSS JOIN events e", "i.key", oldest_key, last_indexed_key, parameter)
