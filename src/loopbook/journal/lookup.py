"""Read-only queries that find runs and their messages without loading whole runs."""

from typing import TYPE_CHECKING, Any

from ..core.events import Sent, Started
from ..core.view import RunView
from . import repository
from .backends.base import Sql, fetch_first
from .event_chunks import has_chunks
from .origin import AgentOrigin, load_origin
from .run import Run, load_state

if TYPE_CHECKING:
    from . import Journal

_LAST_CODE_POINT = "\U0010ffff"


class RunLookup:
    def __init__(self, journal: Journal) -> None:
        self._db = journal.db

    def list_ids_with_prefix(self, prefix: str, limit: int) -> list[str]:
        """Return run ids that start with `prefix`: an exact match first, then top-level runs, then sub-agents'."""
        query = "SELECT id FROM runs WHERE id >= ? AND id < ? ORDER BY id <> ?, parent IS NOT NULL, id LIMIT ?"
        parameters = (prefix, prefix + _LAST_CODE_POINT, prefix, limit)
        return self._db.read(lambda sql: [str(run_id) for (run_id,) in sql(query, parameters)])

    def find_root_id(self, run_id: str) -> str:
        """Return the id of the top-level run above `run_id`, or `run_id` if it has no parent or does not exist."""
        query = "SELECT root.id FROM runs JOIN runs root ON root.key = runs.root WHERE runs.id = ?"
        row = self._db.read(lambda sql: fetch_first(sql(query, (run_id,))))
        return str(row[0]) if row else run_id

    def find_origin(self, run: Run[Any]) -> AgentOrigin:
        """Return where the agent of `run` is found. Only the run of a sub-agent needs a query."""
        if not run.view.started.parent:
            return AgentOrigin(run.view.launch, run.view.started.tool_path)
        return self._db.read(lambda sql: load_origin(sql, self._db, repository.require_run(sql, self._db, run.id)))

    def load_descendant_views(self, run_id: str) -> list[RunView]:
        """Return the runs of all sub-agents below `run_id`, oldest first. The list is empty if it does not exist."""

        def load(sql: Sql) -> list[RunView]:
            record = repository.find_run(sql, self._db, run_id)
            if record is None:
                return []
            descendants = repository.list_descendants(sql, self._db, record)
            return [RunView(load_state(sql, descendant)) for descendant in descendants]

        return self._db.read(load)

    def list_recent_prompts(self, agent_name: str, run_id: str, max_runs: int, max_event_chars: int) -> list[str]:
        """Return the prompts and sent messages of `run_id` and the latest runs of `agent_name`, oldest first."""
        query = (
            "SELECT data FROM events WHERE kind IN ('started', 'sent') AND length(data) < ? AND run IN"
            " (SELECT key FROM runs WHERE agent = ? AND parent IS NULL ORDER BY id = ? DESC, key DESC LIMIT ?)"
            " ORDER BY run, seq"
        )
        parameters = (max_event_chars, agent_name, run_id, max_runs)
        rows = self._db.read(lambda sql: list(sql(query, parameters)))
        events = [repository.decode_event(data) for (data,) in rows if not has_chunks(data)]
        timed_prompts = sorted((event.at, event.text) for event in events if isinstance(event, Started | Sent))
        return [text for _, text in timed_prompts]
