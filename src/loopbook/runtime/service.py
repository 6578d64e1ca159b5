"""Starting, continuing, deciding on, steering and cancelling the runs of a journal.

The command line, the web page and `loopbook.temporal` all use `RunService`, so they agree on who continues a run.
No method subscribes to a run's events, and only a `LocalExecutor` executes a run in the calling process.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, Protocol, assert_never

from msgspec.structs import replace

from ..core.events import Resumed, Verdict
from ..core.limits import Limits
from ..errors import UsageError
from ..journal import Journal
from ..journal.inbox import parse_run_id
from ..journal.lookup import RunLookup
from ..journal.queue import RunQueue, Submission
from ..journal.run import Run
from . import detached
from .request import RunRequest
from .resume_options import ResumeOptions

DEFAULT_WRITE_RESULT = "Done."  # what the model gets when a person confirms a write and gives no result

# A `Limits` replaces the agent's limits. A mapping changes the limits that it names, and keeps the others.
LimitOverrides = Limits | Mapping[str, float] | None


class Continuer(Enum):
    """Who continues a run."""

    OWNER = auto()  # the live process that holds its lease
    WORKER = auto()  # a worker, because the run was submitted
    LAUNCH = auto()  # this process or a new one, which builds the agent from the recorded launch
    PROGRAM = auto()  # the user's program, or a command that is given the agent


@dataclass(frozen=True)
class Continuation:
    """How a top-level run continues.

    Attributes:
        continuer: Who continues it now.
        successor: Who continues it when no process holds its lease. It is never `OWNER`.
        is_automatic: Whether `continuer` acts on a decision or a message without an explicit resume.
    """

    continuer: Continuer
    successor: Continuer
    is_automatic: bool


class CancelResult(StrEnum):
    CANCELLED = auto()
    STOPPING = auto()  # the run's process has yet to read the cancellation
    ALREADY_DONE = auto()
    ALREADY_CANCELLED = auto()


class ResumeState(StrEnum):
    """What became of a request to continue a run."""

    LIVE = auto()  # a process already executes the run, and reads its inbox
    QUEUED = auto()  # a worker will continue it
    STARTED = auto()  # a process has claimed it
    LOADING = auto()  # a new process is still loading the agent
    FAILED = auto()  # no process could claim it
    NEEDS_RESUME = auto()  # it continues only on an explicit resume
    NEEDS_AGENT = auto()  # this process cannot build its agent
    CANCELLED = auto()
    DONE = auto()


@dataclass(frozen=True)
class ResumeResult:
    """`run_id` is that of the fork, if one was created. `detail` is the error of `FAILED` or the pid of `LOADING`."""

    state: ResumeState
    run_id: str
    detail: str = ""


class LocalExecutor(Protocol):
    """Executes runs in the calling process, with an agent that the user has named."""

    def can_execute(self, run: Run[Any]) -> bool: ...

    def resume_run(self, run: Run[Any], options: ResumeOptions) -> detached.ResumeReport:
        """Return once the run is claimed, or cannot be."""


_CANCEL_RESULTS = {  # by the status before the cancellation
    "done": CancelResult.ALREADY_DONE,
    "cancelled": CancelResult.ALREADY_CANCELLED,
    "running": CancelResult.STOPPING,
}


class RunService:
    """The operations on the runs of `journal`. They need no agent."""

    def __init__(self, journal: Journal, executor: LocalExecutor | None = None) -> None:
        self.journal = journal
        self._executor = executor
        self._queue = RunQueue(journal)
        self._lookup = RunLookup(journal)

    def submit(self, request: RunRequest, limits: LimitOverrides = None) -> Run[str]:
        """Queue a new run, a resume or a message for a worker, in one commit, and return the run."""
        resumed = replace(build_resumed_event(limits), revive=request.started is None)
        # The key deduplicates the message if a commit with an unknown outcome is retried.
        sent = replace(request.sent, key=os.urandom(8).hex()) if request.sent else None
        has_unchecked_input = bool(request.started or sent) and not request.is_input_checked
        new_run = self._queue.submit(
            Submission(request.id, resumed, request.started, sent, request.check_same_task, has_unchecked_input)
        )
        return new_run or self.journal.run(request.id)

    def wait(self, run_id: str, timeout: float | None = None) -> Run[str]:
        """Return the run when it is neither queued nor running, or after `timeout` seconds."""
        return self.journal.wait(run_id, timeout=timeout)

    def get_continuation(self, run: Run[Any]) -> Continuation:
        """Return who continues the top-level run `run`, or the fork of a sub-agent's."""
        if self._queue.contains(run.key):
            successor = Continuer.WORKER
        elif not self.journal.is_shared and self._lookup.find_origin(run).launch:
            successor = Continuer.LAUNCH  # code named in a shared database is never imported
        else:
            successor = Continuer.PROGRAM
        if run.status == "running":
            return Continuation(Continuer.OWNER, successor, is_automatic=True)
        is_automatic = successor is Continuer.WORKER and run.status in ("queued", "waiting", "interrupted")
        return Continuation(successor, successor, is_automatic)

    def resume_detached(self, run: Run[Any], options: ResumeOptions | None = None) -> detached.ResumeReport:
        """Continue a run whose continuer is `LAUNCH` in a new process. Return once that has claimed it or failed."""
        return detached.start_resume_process(self.journal.location, run.id, options or ResumeOptions())

    def can_resume(self, run: Run[Any]) -> bool:
        """Return whether `resume` has a way to execute the top-level run `run`."""
        return self.get_continuation(run).successor is not Continuer.PROGRAM or bool(self._find_executor(run))

    def continue_after_decision(self, run: Run[Any]) -> ResumeResult:
        """Continue a top-level run, unless it is cancelled or its own program may be about to resume it."""
        continuation = self.get_continuation(run)
        state = self.get_resume_state(run)
        has_launch = run.view.launch and continuation.successor is not Continuer.WORKER
        if state is ResumeState.NEEDS_RESUME and has_launch:
            return self.resume(run, ResumeOptions())
        return ResumeResult(state, run.id)

    def get_resume_state(self, run: Run[Any]) -> ResumeState:
        """Return what happens to the top-level run `run` if nobody resumes it."""
        continuation = self.get_continuation(run)
        if run.status == "done":
            return ResumeState.DONE
        if run.status == "cancelled":
            return ResumeState.CANCELLED
        if continuation.is_automatic:
            return ResumeState.LIVE if continuation.continuer is Continuer.OWNER else ResumeState.QUEUED
        return ResumeState.NEEDS_RESUME if self.can_resume(run) else ResumeState.NEEDS_AGENT

    def resume(self, run: Run[Any], options: ResumeOptions) -> ResumeResult:
        """Continue a top-level run, or fork any run: in this process, in a new one, or through the queue.

        A message for a running run steers it. Unless the run continues, no fork is created and no message is stored.
        """
        if options.fork is None and (parent_id := run.view.started.parent):
            raise UsageError(f"Run {run.id} belongs to a sub-agent. Continue its parent run, {parent_id}.")
        if options.fork is None and run.status == "running":
            if options.message is not None:
                self.journal.steer(run.id, options.message)
            return ResumeResult(ResumeState.LIVE, run.id)
        if options.fork is None and run.status == "done" and options.message is None:
            return ResumeResult(ResumeState.DONE, run.id)
        successor = self.get_continuation(run).successor
        executor = self._find_executor(run)
        if successor is Continuer.WORKER and not (options.fork and executor):
            if options.model:
                return ResumeResult(ResumeState.NEEDS_AGENT, run.id)
            queued_run = self.submit(options.prepare_request(self.journal, run.id), options.limits or None)
            return ResumeResult(ResumeState.QUEUED, queued_run.id)
        if executor:
            report = executor.resume_run(run, options)
        elif successor is Continuer.LAUNCH:
            report = self.resume_detached(run, options)
        else:
            return ResumeResult(ResumeState.NEEDS_AGENT, run.id)
        return build_resume_result(report, run.id, options.fork.id if options.fork else run.id)

    def _find_executor(self, run: Run[Any]) -> LocalExecutor | None:
        return self._executor if self._executor and self._executor.can_execute(run) else None

    def decide(self, pending_id: str, verdict: Verdict, text: str = "", *, by: str | None = None) -> Run[str]:
        """Record a decision, and return the top-level run. `text` is the reason, the answer or the write's result."""
        match verdict:
            case "approve":
                self.journal.approve(pending_id, text, by=by)
            case "deny":
                self.journal.deny(pending_id, text, by=by)
            case "answer":
                self.journal.answer(pending_id, text, by=by)
            case "result":
                self.journal.resolve(pending_id, text, by=by)
            case "retry":
                self.journal.resolve(pending_id, retry=True, by=by)
            case "error" | "expire":
                raise UsageError(f"The verdict {verdict!r} cannot be given here.")
            case _:
                assert_never(verdict)
        return self.load_root_run(parse_run_id(pending_id))

    def steer(self, run_id: str, text: str, *, by: str | None = None) -> Run[str]:
        """Record a message for the next step of a run, and return the top-level run."""
        self.journal.steer(run_id, text, by=by)
        return self.load_root_run(run_id)

    def cancel(self, run_id: str, *, by: str | None = None) -> CancelResult:
        """Cancel a run and its sub-agents."""
        return _CANCEL_RESULTS.get(self.journal.cancel(run_id, by=by), CancelResult.CANCELLED)

    def find_root_id(self, run_id: str) -> str:
        return self._lookup.find_root_id(run_id)

    def load_root_run(self, run_id: str) -> Run[str]:
        return self.journal.run(self.find_root_id(run_id))


def build_resume_result(report: detached.ResumeReport, source_id: str, claimed_id: str) -> ResumeResult:
    """`claimed_id` differs from `source_id` for a fork, which is certain to exist only after its claim."""
    match report:
        case detached.Claimed():
            return ResumeResult(ResumeState.STARTED, claimed_id)
        case detached.StillLoading(pid):
            return ResumeResult(ResumeState.LOADING, source_id, str(pid))
        case detached.Failed(needs_agent=True):
            return ResumeResult(ResumeState.NEEDS_AGENT, source_id)
        case detached.Failed(error):
            return ResumeResult(ResumeState.FAILED, source_id, error)
        case _:
            assert_never(report)


def build_resumed_event(limits: LimitOverrides) -> Resumed:
    """Return the event that applies `limits` to a run. Raises `UsageError` if they are invalid."""
    if limits is None or isinstance(limits, Limits):
        return Resumed(limits)
    if not (isinstance(limits, Mapping) and set(limits) <= set(Limits.__struct_fields__)):
        raise UsageError(f"limits must be a Limits, or a dict with some of its fields, not {limits!r:.80}.")
    validated = replace(Limits(), **limits)
    return Resumed(limit_changes={name: getattr(validated, name) for name in limits})
