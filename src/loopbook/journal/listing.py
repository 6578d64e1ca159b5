"""Summaries of runs, which the database computes without loading their events."""

from hashlib import sha256

from msgspec import Struct

from ..core.events import Status
from ..core.messages import Usage
from . import repository
from .backends.base import Database, Sql, fetch_first
from .run import Pending, Run
from .unanswered import find_unanswered_requests

PROMPT_CHARS = 300


class RunSummary(Struct):
    """One row of `Journal.listing`.

    Attributes:
        id: The run's id.
        agent: The agent's name.
        status: The run's status.
        parent: The id of the parent run, if this is a sub-agent's run.
        started: When the run started, in seconds since the Unix epoch.
        updated: The time of its last event.
        prompt: The first 300 characters of the prompt.
        steps: The number of steps, as in `Run.steps`. For a workflow or a script, it is the number of its calls.
        usage: The tokens, sub-agents included, as in `Run.usage`.
        cost: US dollars, sub-agents included, or None if unknown, as in `Run.cost`.
        pending: The items that wait for a decision.
        metadata: The run's metadata.
    """

    id: str
    agent: str
    status: Status
    parent: str | None
    started: float
    updated: float
    prompt: str
    steps: int
    usage: Usage
    cost: float | None
    pending: list[Pending]
    metadata: dict[str, str]


def summarize_runs(db: Database, runs: list[Run[str]]) -> list[RunSummary]:
    """Summarize each of `runs` that still exists."""

    def read_summaries(sql: Sql) -> list[tuple[Run[str], RunSummary, bool]]:
        rows = []
        for run in runs:
            if record := repository.find_run(sql, db, run.id):
                tree_keys = ", ".join(str(member.key) for member in repository.list_run_tree(sql, db, record))
                summary = _build_summary(sql, db, record, tree_keys)
                has_dead_process = summary.status == "interrupted"  # its write in flight has no row
                may_have_pending = has_dead_process or (summary.status != "done" and _has_pending_row(sql, tree_keys))
                rows.append((run, summary, may_have_pending))
        return rows

    summaries = []
    for run, summary, may_have_pending in db.read(read_summaries):
        if may_have_pending:
            summary.pending = run.pending  # loads the run's events
        summaries.append(summary)
    return summaries


def _build_summary(sql: Sql, db: Database, record: repository.RunRecord, tree_keys: str) -> RunSummary:
    key = record.key
    [(parent_id, prompt)] = sql(
        f"SELECT parent_id, substr(prompt, 1, {PROMPT_CHARS}) FROM prompts WHERE run = ?", (key,)
    )
    [last_event] = repository.decode_events(
        sql("SELECT data FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1", (key,))
    )
    [(step_count,)] = sql("SELECT count(*) FROM requests WHERE run = ? AND NOT (is_error OR is_summary)", (key,))
    if not step_count:
        [(step_count,)] = sql("SELECT count(*) FROM events WHERE run = ? AND kind = 'call_opened'", (key,))
    usage, cost = _sum_usage_and_cost(sql, db, tree_keys)
    return RunSummary(
        id=record.id,
        agent=record.agent,
        status=record.status,
        parent=parent_id,
        started=record.started,
        updated=last_event.at,
        prompt=prompt,
        steps=step_count,
        usage=usage,
        cost=cost,
        pending=[],
        metadata=dict(sql("SELECT name, value FROM metadata WHERE run = ? ORDER BY name", (key,))),
    )


def _sum_usage_and_cost(sql: Sql, db: Database, run_keys: str) -> tuple[Usage, float | None]:
    [(known_cost, unpriced_count, *token_counts)] = sql(
        "SELECT sum(cost), count(*) - count(cost), sum(input_tokens), sum(output_tokens), sum(cache_read_tokens),"
        f" sum(cache_write_tokens) FROM requests WHERE run IN ({run_keys}) AND NOT inherited"
    )
    usage = Usage(*(int(count or 0) for count in token_counts))
    is_priced = not unpriced_count
    for unanswered in find_unanswered_requests(sql, db, [f"r.key IN ({run_keys})"]):
        usage += unanswered.ledger.usage
        is_priced = is_priced and unanswered.ledger.is_priced
    return usage, (known_cost or 0.0) if is_priced else None


def _has_pending_row(sql: Sql, run_keys: str) -> bool:
    return bool(fetch_first(sql(f"SELECT 1 FROM pending WHERE run IN ({run_keys}) LIMIT 1")))


def compute_revision(sql: Sql, db: Database, run_id: str) -> str:
    versions = []
    for member in repository.list_run_tree(sql, db, repository.require_run(sql, db, run_id)):
        [(last_seq,)] = sql("SELECT max(seq) FROM events WHERE run = ?", (member.key,))
        versions.append((member.key, member.status, member.inbox_count, last_seq))
    return sha256(repr(versions).encode()).hexdigest()[:16]
