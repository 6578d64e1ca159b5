"""Where the code of a run's agent is found."""

from typing import NamedTuple

from ..core.events import Launch
from ..core.view import RunView
from . import repository
from .backends.base import Database, Sql
from .repository import RunRecord
from .run import load_state


class AgentOrigin(NamedTuple):
    launch: Launch | None  # builds the root agent
    tool_path: tuple[str, ...]  # the names of the tools that lead from the root agent to the run's


def load_origin(sql: Sql, db: Database, record: RunRecord) -> AgentOrigin:
    view = RunView(load_state(sql, record))
    if not (record.parent and view.started.parent):
        return AgentOrigin(view.launch, view.started.tool_path)
    parent = repository.require_run(sql, db, view.started.parent)
    parent_calls = RunView(load_state(sql, parent)).calls
    tool_name = next(call.call.tool for call in parent_calls if call.child_run_id == record.id)
    launch, tool_path = load_origin(sql, db, parent)
    return AgentOrigin(launch, (*tool_path, tool_name))
