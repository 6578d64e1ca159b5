"""The pages of the inbox: items that need a decision, and runs that need a resume."""

from functools import cache, lru_cache

from ...core.events import Asked, Completed, Decided
from ...errors import NotFound
from ...journal import activity, pending_listing
from ...journal.inbox import parse_run_id
from ...journal.listing import PROMPT_CHARS
from ...journal.pending_listing import PendingQuery
from ...runtime.service import RunService
from .data import JsonObject, describe_pending_items
from .query import Query
from .resumption import describe_resumption, has_expired

PAGE_SIZE = 20
MAX_COUNT = 100
CACHE_SIZE = 1_024


class InboxReader:
    """Caches the descriptions of pending items by run id and revision."""

    def __init__(self, service: RunService) -> None:
        self._service = service
        self._journal = service.journal
        self._load_items = lru_cache(CACHE_SIZE)(self._describe_items)

    def list_pending_items(self, query: Query) -> JsonObject:
        """Return a page of items, oldest first, and the query parameters of the next page."""
        items = pending_listing.list_pending_items(self._journal.db, _build_pending_query(query), PAGE_SIZE + 1)
        get_revision = cache(self._journal.revision)  # it reads the whole run tree, which many items may share
        descriptions = []
        for item in items[:PAGE_SIZE]:
            root_id = self._service.find_root_id(item.run_id)
            if description := self._load_items(root_id, get_revision(root_id)).get(item.id):
                descriptions.append(description)
        next_page = None
        if len(items) > PAGE_SIZE:
            last_item = items[PAGE_SIZE - 1]
            next_page = {"after_time": last_item.since, "after_id": last_item.id}
        return {"items": descriptions, "next": next_page}

    def count_pending_items(self, query: Query) -> JsonObject:
        count = pending_listing.count_pending_items(self._journal.db, _build_pending_query(query), MAX_COUNT)
        return {"count": count, "is_exact": count < MAX_COUNT}

    def list_stalled_runs(self, query: Query) -> JsonObject:
        """Return a page of the runs that need no decision and that nothing will continue, newest first."""
        descriptions: list[JsonObject] = []
        before_key = query.before_key
        while records := activity.list_stalled_candidates(
            self._journal, query.metadata, query.includes_trials, before_key, PAGE_SIZE + 1
        ):
            for record in records:
                if description := None if record.is_held else self._describe_stalled_run(record.id):
                    if len(descriptions) == PAGE_SIZE:
                        return {"items": descriptions, "next": {"before_key": before_key}}
                    descriptions.append(description)
                before_key = record.key
            if len(records) <= PAGE_SIZE:
                break
        return {"items": descriptions, "next": None}

    def describe_closure(self, query: Query) -> JsonObject:
        """Tell why the pending item `query.id` is no longer listed. The verdict is "open" if it is still pending."""
        try:
            run = self._journal.run(parse_run_id(query.id))
        except NotFound:
            return {"verdict": "deleted"}
        call_path = None
        for event in run.view.events:
            match event:
                case Asked() if event.id == query.id:
                    call_path = (event.step, event.position)
                case Decided() if event.id == query.id:
                    return {"verdict": event.verdict, "by": event.by, "at": event.at, "text": event.text}
                case Completed() if (event.step, event.position) == call_path:
                    verdict = "error" if event.is_error else "result"
                    return {"verdict": verdict, "by": event.by, "at": event.at, "text": ""}
        for item in run.list_own_items():
            if item.id == query.id:
                return {"verdict": "expire" if has_expired(item) else "open"}
        return {"verdict": "closed", "status": run.status, "reason": run.reason}

    def _describe_items(self, root_id: str, _revision: str) -> dict[str, JsonObject]:
        return {item["id"]: item for item in describe_pending_items(self._journal.run(root_id))}

    def _describe_stalled_run(self, run_id: str) -> JsonObject | None:
        run = self._journal.run(run_id)
        resumption = describe_resumption(self._service, run)
        if not (resumption and resumption["is_stalled"]):
            return None
        return resumption | {"agent": run.agent, "prompt": run.prompt[:PROMPT_CHARS], "since": run.view.events[-1].at}


def _build_pending_query(query: Query) -> PendingQuery:
    return PendingQuery(None, None, query.metadata, (query.after_time, query.after_id), query.includes_trials)
