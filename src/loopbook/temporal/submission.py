"""Queuing runs for workers. Each call is one commit to the journal, and needs no connection to Temporal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._internal import portal
from ..agent import Agent, JournalLocation
from ..core.prompts import Content, Prompt
from ..errors import UsageError
from ..journal import Journal, ids
from ..journal.run import Run
from ..runtime.programs.config import build_prompt
from ..runtime.request import RunRequest
from ..runtime.service import LimitOverrides, RunService

if TYPE_CHECKING:
    from ..workflows import Workflow

type Runnable = Agent[Any] | Workflow[Any] | str


def submit(
    agent: Agent[Any] | Workflow[Any] | str,
    prompt: Prompt | Mapping[str, Any],
    *,
    id: str | None = None,
    deps: Any = None,
    metadata: Mapping[str, str] | None = None,
    limits: LimitOverrides = None,
    journal: JournalLocation = None,
) -> Run[str]:
    """Queue a run for a worker.

    Args:
        agent: The agent or workflow, or its name. With only a name, the worker validates and checks the prompt.
        prompt: The prompt, as for `Agent.run`. For a `Workflow`, a dict of its arguments.
        id: The id of the run. If that run exists and has the same prompt, it is continued.
        deps: A JSON value that tools receive as `ToolContext.deps`.
        metadata: Labels with string keys and values, by which runs are listed, searched and deleted.
        limits: A `Limits` replaces the agent's limits. A dict changes only the limits that it names.
        journal: The journal. The default is the agent's, or the default journal if `agent` is a name.

    Returns:
        The run as it is after the commit.

    Raises:
        UsageError: An argument is invalid, the journal is in memory, or run `id` has a different agent or prompt.
        InputRejected: The agent's `check_input` refused the prompt.
    """
    worker_journal = open_worker_journal(journal, agent)
    request = build_start_request(agent, prompt, id, deps, metadata)
    if isinstance(agent, Agent):
        from ..runtime.submission import submit_run

        return portal.run_sync(lambda: submit_run(agent.config, worker_journal, request, limits))
    return RunService(worker_journal).submit(request, limits)


def resume(id: str, *, limits: LimitOverrides = None, journal: JournalLocation = None) -> Run[str]:
    """Queue a run that stopped, failed or was cancelled. It need not have been submitted.

    Args:
        id: The id of a top-level run.
        limits: A `Limits` replaces the run's limits. A dict changes only the limits that it names.
        journal: The journal, if it is not the default one.

    Returns:
        The run as it is after the commit.

    Raises:
        NotFound: The run does not exist.
        RunBusy: A process is executing the run.
        UsageError: `limits` is invalid, or the run belongs to a sub-agent.
    """
    return RunService(open_worker_journal(journal)).submit(RunRequest.resume(id), limits)


def send(id: str, message: Content, *, limits: LimitOverrides = None, journal: JournalLocation = None) -> Run[str]:
    """Add a message to a conversation, and queue its run.

    Args:
        id: The id of a top-level run.
        message: The message, as for `Agent.send`.
        limits: A `Limits` replaces the run's limits. A dict changes only the limits that it names.
        journal: The journal, if it is not the default one.

    Returns:
        The run as it is after the commit.

    Raises:
        NotFound: The run does not exist.
        RunBusy: A process is executing the run.
        UsageError: `message` or `limits` is invalid, the run belongs to a sub-agent, or its agent has a `check_input`.
    """
    return RunService(open_worker_journal(journal)).submit(RunRequest.send(id, message), limits)


def wait(id: str, *, timeout: float | None = None, journal: JournalLocation = None) -> Run[str]:
    """Block until a queued run has ended or waits for a decision.

    Args:
        id: The id of the run.
        timeout: The maximum wait in seconds, or None for no maximum.
        journal: The journal, if it is not the default one.

    Returns:
        The run. After a timeout it is still queued or running.

    Raises:
        NotFound: The run does not exist.
    """
    return RunService(open_worker_journal(journal)).wait(id, timeout)


def open_worker_journal(location: JournalLocation, agent: Runnable | None = None) -> Journal:
    """Return the journal at `location`, or that of `agent`. Raises `UsageError` if workers could not open it."""
    location = location or getattr(agent, "journal", None)
    journal = location if isinstance(location, Journal) else Journal(location or None)
    if journal.location == ":memory:":
        raise UsageError("Workers cannot share an in-memory journal. Use PostgreSQL or, on one machine, a file.")
    return journal


def build_start_request(
    agent: Runnable, prompt: Any, run_id: str | None, deps: Any, metadata: Mapping[str, str] | None = None
) -> RunRequest:
    """The arguments of a workflow are validated here, unless only its name is known."""
    config = getattr(agent, "config", None)
    name = validate_agent_name(config.name if config else agent)
    return RunRequest.start(name, build_prompt(config, prompt) if config else prompt, run_id, deps, metadata=metadata)


def validate_agent_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= ids.MAX_LENGTH):
        raise UsageError(f"agent must be an Agent or its name, of up to {ids.MAX_LENGTH} characters, not {name!r:.60}.")
    return name
