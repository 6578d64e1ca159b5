"""The read endpoints of the page. Each is a blocking function of the query string."""

from datetime import date, timedelta
from operator import attrgetter

import msgspec

from ... import evals
from ...errors import NotFound
from ...journal import activity
from ...journal.arguments import convert_to_timestamp
from ...journal.evals import EvalRepository
from ...journal.lookup import RunLookup
from ...journal.ranking import list_sorted_runs
from ...journal.repository import RunFilter
from ...journal.stats import GROUPINGS, StatsQuery, compute_groupings
from ...runtime.service import RunService
from ..timeline import build_entries
from .contents import assemble_reply, get_media_data, load_configuration
from .data import JsonObject, RunCache, build_run_preview, describe_fork_inputs
from .export import export_html
from .inbox import InboxReader
from .query import MAX_DAYS, ApiEndpoint, Query
from .resumption import describe_resumption

MAX_ID_MATCHES = 5


class ReadApi:
    def __init__(self, service: RunService) -> None:
        self._service = service
        self._journal = service.journal
        self._cache = RunCache(service.journal)

    def build_endpoints(self) -> dict[str, ApiEndpoint]:
        journal = self._journal
        cache = self._cache
        inbox = InboxReader(self._service)

        def get_journal_revision(_: Query) -> str:
            return activity.compute_journal_revision(journal)

        def get_run_revision(query: Query) -> str:
            return journal.revision(query.id)

        return {
            "runs": ApiEndpoint(self._list_runs, get_journal_revision),
            "runs_with_prefix": ApiEndpoint(self._list_runs_with_prefix),
            "inbox": ApiEndpoint(inbox.list_pending_items),
            "inbox_count": ApiEndpoint(inbox.count_pending_items),
            "stalled": ApiEndpoint(inbox.list_stalled_runs),
            "closure": ApiEndpoint(inbox.describe_closure),
            "agents": ApiEndpoint(lambda _: activity.list_agent_names(journal)),
            "search": ApiEndpoint(self._search_journal),
            "stats": ApiEndpoint(self._compute_stats, get_journal_revision),
            "run": ApiEndpoint(self._get_run, get_run_revision),
            "status": ApiEndpoint(self._get_status, get_run_revision),
            "entry": ApiEndpoint(self._get_entry),
            "fork_inputs": ApiEndpoint(lambda query: describe_fork_inputs(cache.get_run(query.id), query.step)),
            "request": ApiEndpoint(lambda query: cache.get_run(query.id).request(query.request_number)),
            "response": ApiEndpoint(lambda query: cache.get_run(query.id).response(query.request_number)),
            "reply": ApiEndpoint(self._get_reply),
            "configuration": ApiEndpoint(lambda query: load_configuration(cache.get_run(query.id), query.index)),
            "media": ApiEndpoint(
                lambda query: get_media_data(cache.get_run(query.id), query.index, query.request_number)
            ),
            "export": ApiEndpoint(lambda query: export_html(journal.run(query.id))),
            "evals": ApiEndpoint(self._list_evals),
            "eval": ApiEndpoint(lambda query: self._describe_eval(evals.load_report(query.id, journal))),
            "comparison": ApiEndpoint(self._compare_evals),
        }

    def _list_runs(self, query: Query) -> object:
        run_filter = RunFilter(
            agent=query.agent,
            status=query.status,
            since=convert_to_timestamp(query.since),
            until=convert_to_timestamp(query.until),
            include_children=bool(query.agent),
            metadata=query.metadata,
        )
        runs = list_sorted_runs(self._journal.db, run_filter, query.sort, query.order == "asc", query.limit)
        return self._journal.listing(runs)

    def _list_runs_with_prefix(self, query: Query) -> object:
        prefix = query.text.strip()
        run_ids = RunLookup(self._journal).list_ids_with_prefix(prefix, MAX_ID_MATCHES) if prefix else []
        return self._journal.listing([self._journal.run(run_id) for run_id in run_ids])

    def _search_journal(self, query: Query) -> object:
        return self._journal.search(
            query.text,
            agent=query.agent,
            tool=query.tool,
            status=query.status,
            role=query.role,
            errors=query.errors,
            since=query.since,
            until=query.until,
            metadata=query.metadata,
            limit=query.limit,
        )

    def _compute_stats(self, query: Query) -> object:
        db = self._journal.db
        time_range = convert_to_timestamp(query.since), convert_to_timestamp(query.until)
        stats_query = StatsQuery("agent", query.agent, *time_range, query.metadata)
        groups = db.read(lambda sql: compute_groupings(sql, db, stats_query, GROUPINGS))
        last_day = query.last_date or date.today()
        first_active_day = date.fromisoformat(groups["day"][0].name) if groups["day"] else last_day
        first_day = query.since.date() if query.since else first_active_day
        day_count = min((last_day - first_day).days + 1, MAX_DAYS)
        return {**groups, "days": [last_day - timedelta(days=age) for age in reversed(range(day_count))]}

    def _get_run(self, query: Query) -> object:
        run = self._cache.get_run(query.id)
        return {**build_run_preview(run), "resumption": describe_resumption(self._service, run)}

    def _get_status(self, query: Query) -> object:
        run = self._cache.get_run(query.id)
        return {"status": run.status, "reason": run.reason}

    def _get_reply(self, query: Query) -> object:
        run = self._cache.get_run(query.id)
        return assemble_reply(run, query.request_number, run.response(query.request_number))

    def _get_entry(self, query: Query) -> object:
        entries = build_entries(self._cache.get_run(query.id).view)
        if query.index >= len(entries):
            raise NotFound(f"Run {query.id} has no entry {query.index}: the last index is {len(entries) - 1}.")
        return entries[query.index]

    def _describe_eval(self, report: evals.Report) -> JsonObject:
        state = "finished"
        if report.summary.counts["unfinished"]:
            if EvalRepository(self._journal).is_held(report.id):
                state = "running"
            else:
                report = evals.load_report(report.id, self._journal)  # it may have finished since the first read
                state = "interrupted" if report.summary.counts["unfinished"] else "finished"
        return msgspec.structs.asdict(report) | {"state": state}

    def _list_evals(self, query: Query) -> object:
        reports = evals.load_reports(self._journal, query.limit)
        return [self._describe_eval(report) | {"tasks": len(report.tasks)} for report in reports]

    def _compare_evals(self, query: Query) -> object:
        """The older eval is the baseline, whichever parameter names it."""
        reports = [evals.load_report(eval_id, self._journal) for eval_id in (query.before, query.id)]
        before, after = sorted(reports, key=attrgetter("started"))
        comparison = msgspec.structs.asdict(evals.compare(before, after))
        return comparison | {"before_started": before.started, "after_started": after.started}
