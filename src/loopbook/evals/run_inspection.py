"""Queries on a trial's run and the runs of its sub-agents."""

from typing import Any

from ..core.events import Replied, RequestFailed, Sent, Steered
from ..journal.run import Run


def load_run_tree(run: Run[Any]) -> list[Run[Any]]:
    """Read the descendants of `run` from the journal. `run` caches them, so later queries do not block on I/O."""
    return list(run.walk_tree())


def count_steps(run: Run[Any]) -> int:
    """Return the number of steps in `run` and its descendants."""
    return sum(member.steps for member in run.walk_tree())


def was_continued(run: Run[Any]) -> bool:
    """Return whether `run` received a user message after its prompt."""
    return any(isinstance(event, Sent | Steered) for event in run.view.events)


def find_outage(run: Run[Any]) -> str | None:
    """Return the provider error that failed `run` or a descendant. A context overflow is not an outage."""
    for member in run.walk_tree():
        if member.status != "failed":
            continue
        responses = (event for event in reversed(member.view.events) if isinstance(event, Replied | RequestFailed))
        last_response = next(responses, None)
        if isinstance(last_response, RequestFailed) and last_response.cause != "overflow":
            return last_response.error
    return None


def has_ended(run: Run[Any]) -> bool:
    """Return whether a continued eval must leave `run` as it is. A failed run is retried only after an outage."""
    if run.status == "failed":
        return not find_outage(run)
    if run.status == "waiting":
        return bool(run.pending)
    return run.status in ("done", "stopped", "cancelled")
