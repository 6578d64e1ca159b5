"""The methods of `Journal` that read runs."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, get_args

from ...core.events import PendingKind, Status
from ...core.messages import escape_surrogates
from ...core.metadata import validate_metadata
from ...errors import check_argument_type
from .. import repository
from ..arguments import check_choice, check_limit, convert_to_timestamp, escape_optional
from ..backends.base import Database
from ..run import Pending, Run, build_snapshots
from .async_methods import build_async_method

if TYPE_CHECKING:  # imported on first use, so that a program which only runs agents starts sooner
    from ..search.query import Hit
    from ..stats import Group


class ReadingMethods:
    db: Database

    def run(self, id: str) -> Run[str]:
        """Load one run.

        Args:
            id: The run's id.

        Returns:
            A snapshot of the run as it is now.

        Raises:
            NotFound: No run has that id.
        """
        run_id = escape_surrogates(id)
        [run] = self.db.read(lambda sql: build_snapshots(sql, self.db, [repository.require_run(sql, self.db, run_id)]))
        run.state  # noqa: B018 (loads the events now, not on first access)
        if run.has_remote_children:
            run.load_descendants()
        return run

    def runs(
        self,
        *,
        agent: str | None = None,
        status: Status | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        metadata: Mapping[str, str] | None = None,
        children: bool = False,
        before: str | None = None,
        limit: int | None = None,
    ) -> list[Run[str]]:
        """List runs.

        Args:
            agent: Only runs of the agent with this name.
            status: Only runs with this status.
            since: Only runs that started at or after this time. A timedelta means that long ago.
            until: Only runs that started before this time.
            metadata: Only runs that have all of these metadata entries.
            children: Whether to include the runs of sub-agents.
            before: Only runs older than the run with this id. Pass the last id of a page to get the next page.
            limit: The maximum number of runs, or None for all.

        Returns:
            Snapshots of the runs as they are now, newest first. Each loads its events on first use.

        Raises:
            NotFound: No run has the id `before`.
            UsageError: `status`, `since`, `until`, `metadata` or `limit` is invalid.
        """
        check_choice(status, get_args(Status), "a status")
        check_limit(limit)
        run_filter = repository.RunFilter(
            agent=escape_optional(agent),
            status=status,
            since=convert_to_timestamp(since),
            until=convert_to_timestamp(until),
            include_children=children,
            before_id=escape_optional(before),
            metadata=validate_metadata(metadata),
        )
        return self.db.read(
            lambda sql: build_snapshots(sql, self.db, repository.list_runs(sql, self.db, run_filter, limit))
        )

    def pending(
        self,
        *,
        agent: str | None = None,
        kind: PendingKind | None = None,
        metadata: Mapping[str, str] | None = None,
        after: Pending | None = None,
        limit: int | None = 100,
    ) -> list[Pending]:
        """List the items of all runs that wait for a decision or a result, except those that have expired.

        A write whose process died is listed as "in_doubt" at once, and `resolve` settles it without a resume.

        Args:
            agent: Only calls that the agent with this name made.
            kind: Only items of this kind: "approval", "question", "in_doubt" or "deferred".
            metadata: Only runs that have all of these metadata entries.
            after: The last item of the previous page. It may have been decided since.
            limit: The maximum number of items, or None for all.

        Returns:
            The items, oldest first.

        Raises:
            UsageError: `kind`, `metadata`, `after` or `limit` is invalid.
        """
        from ..pending_listing import PendingQuery, list_pending_items

        check_choice(kind, get_args(PendingKind), "a kind of pending item")
        check_limit(limit)
        cursor = (-1.0, "")
        if after is not None:
            check_argument_type(after, Pending, "after", "the last `Pending` of the previous page")
            cursor = (after.since, after.id)
        query = PendingQuery(escape_optional(agent), kind, validate_metadata(metadata), cursor)
        return list_pending_items(self.db, query, limit)

    def search(
        self,
        text: str,
        *,
        agent: str | None = None,
        tool: str | None = None,
        status: Status | None = None,
        role: str | None = None,
        errors: bool = False,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        metadata: Mapping[str, str] | None = None,
        limit: int | None = 20,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[Hit]:
        """Find text in all runs, ignoring case, accents and spacing.

        Args:
            text: The literal text to find; there is no query syntax. If it is empty, only the filters apply.
            agent: Only in runs of the agent with this name.
            tool: Only in calls and results of this tool.
            status: Only in runs with this status.
            role: Only in texts with this role: "user", "assistant", "reasoning", "call", "tool" or "system".
            errors: Only in errors.
            since: Only in events at or after this time. A timedelta means that long ago.
            until: Only in events before this time.
            metadata: Only in runs that have all of these metadata entries.
            limit: The maximum number of hits, or None for all.
            progress: Called as `progress(done, total)` while new events are indexed.

        Returns:
            The hits, newest first. If `text` occurs nowhere, the hits are the texts that contain all its words.

        Raises:
            UsageError: An argument is invalid, or there is neither text nor a filter.
        """
        from ..search.query import Query, search_events
        from ..search.text import ROLES

        check_choice(status, get_args(Status), "a status")
        check_choice(role, ROLES, "a role")
        check_limit(limit)
        query = Query(
            text=escape_surrogates(text),
            agent=escape_optional(agent),
            tool=escape_optional(tool),
            status=status,
            role=role,
            errors=errors,
            since=convert_to_timestamp(since),
            until=convert_to_timestamp(until),
            metadata=validate_metadata(metadata),
        )
        return search_events(self.db, query, limit, progress)

    def stats(
        self,
        by: str = "agent",
        *,
        agent: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> list[Group]:
        """Compute the cost, tokens, errors and latency of model requests and tool calls.

        Args:
            by: How to group: "agent", "model", "tool", "day" (in local time), or "metadata.KEY" for a key's values.
            agent: Only runs of the agent with this name.
            since: Only requests and calls at or after this time. A timedelta means that long ago.
            until: Only requests and calls before this time.
            metadata: Only runs that have all of these metadata entries.

        Returns:
            The groups, sorted by name.

        Raises:
            UsageError: `by`, `since`, `until` or `metadata` is invalid.
        """
        from ..stats import GROUPINGS, METADATA_PREFIX, StatsQuery, compute_stats

        if isinstance(by, str) and by.startswith(METADATA_PREFIX):
            validate_metadata({by.removeprefix(METADATA_PREFIX): ""})
        else:
            check_choice(by, (*GROUPINGS, f"{METADATA_PREFIX}KEY"), "a way to group")
        query = StatsQuery(
            by,
            escape_optional(agent),
            convert_to_timestamp(since),
            convert_to_timestamp(until),
            validate_metadata(metadata),
        )
        return self.db.read(lambda sql: compute_stats(sql, self.db, query))

    arun = build_async_method(run)
    aruns = build_async_method(runs)
    apending = build_async_method(pending)
    asearch = build_async_method(search)
    astats = build_async_method(stats)
