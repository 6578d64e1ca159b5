"""Requests whose process died before it stored an outcome. The view `requests` has no row for them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..core.events import Requested
from ..core.usage import UsageLedger
from . import repository
from .backends.base import Database, Sql, fetch_first
from .repository import RunRecord

_SELECT_REQUESTS_WITHOUT_OUTCOME = """
    SELECT q.run, q.seq, q.data FROM runs r CROSS JOIN events q
    WHERE q.run = r.key AND q.kind = 'requested' AND q.seq >= r.inherited AND NOT EXISTS (
        SELECT 1 FROM events e WHERE e.run = q.run AND e.seq = q.seq + 1 AND e.kind IN ('replied', 'request_failed'))
"""


class UnansweredRequest(NamedTuple):
    record: RunRecord
    request: Requested
    ledger: UsageLedger  # the charge for this request alone


def find_unanswered_requests(
    sql: Sql, db: Database, run_conditions: Sequence[str], parameters: Sequence[object] = ()
) -> Iterator[UnansweredRequest]:
    """Yield them for the runs `r` that meet `run_conditions`. A request that is still in flight is omitted."""
    query = " AND ".join([_SELECT_REQUESTS_WITHOUT_OUTCOME, *run_conditions])
    for run_key, seq, data in list(sql(query, parameters)):
        [record] = repository.select_runs(sql, db, "WHERE key = ?", (run_key,))
        has_next_event = fetch_first(sql("SELECT 1 FROM events WHERE run = ? AND seq = ?", (run_key, seq + 1)))
        if record.status == "running" and not has_next_event:
            continue
        request = repository.decode_event(data)
        assert isinstance(request, Requested)
        ledger = UsageLedger()
        ledger.add_request(request)
        ledger.charge_unanswered_request()
        yield UnansweredRequest(record, request, ledger)
