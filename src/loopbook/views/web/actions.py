"""The actions that a person can take on a run from the web page. Each outcome describes a result of `RunService`."""

import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ... import evals
from ..._internal.shutdown import WRITE_GRACE_SECONDS
from ...core.messages import parse_arguments
from ...errors import UsageError
from ...evals.tasks import parse_task_fields
from ...journal.ids import generate_run_id
from ...journal.inbox import parse_run_id
from ...journal.run import Run
from ...runtime.resume_options import ForkPoint, ResumeOptions
from ...runtime.service import (
    DEFAULT_WRITE_RESULT,
    CancelResult,
    ResumeResult,
    ResumeState,
    RunService,
    build_resume_result,
)
from ..commands import suggest_limits
from .executor import ServerExecutor
from .resumption import format_resume_command, has_expired

_DECISION_VERBS = ("approve", "deny", "answer", "happened", "failed", "retry")
_CANCEL_MESSAGES = {
    CancelResult.CANCELLED: "Cancelled.",
    CancelResult.STOPPING: (
        f"The run is being stopped. A running write has {WRITE_GRACE_SECONDS:g} seconds to finish, "
        "and is in doubt after that."
    ),
    CancelResult.ALREADY_DONE: "Already done. There was nothing to cancel.",
    CancelResult.ALREADY_CANCELLED: "Already cancelled.",
}
_RESUME_MESSAGES = {
    ResumeState.LIVE: "The run is live, and its process will read this.",
    ResumeState.QUEUED: "A worker will continue the run.",
    ResumeState.STARTED: "The run was resumed.",
    ResumeState.LOADING: "Process {detail} is still loading the agent.",
    ResumeState.FAILED: "The run could not continue: {detail}",
    ResumeState.NEEDS_RESUME: "The run has not been resumed.",
    ResumeState.NEEDS_AGENT: "This server does not have the run's agent. Continue it from its program, or with:",
    ResumeState.CANCELLED: "The run stays cancelled.",
    ResumeState.DONE: "The run is done.",
}


class Action(Struct, frozen=True, forbid_unknown_fields=True):
    """A request from the page.

    Attributes:
        verb: The action. `happened` and `failed` give a write in doubt or a deferred call its outcome.
        id: For a decision, the id of a pending item. Otherwise the id of a run, which `start` does not need.
        text: The reason, the answer, the result of the write, the message or the prompt.
        arguments: For `approve`, the edited arguments as a JSON object.
        step: For `fork`, the last step to copy.
        prompt: For `fork` at step 0, the text that replaces the prompt.
        model: For `fork`, the model that replaces the agent's.
    """

    verb: Literal[
        "approve", "deny", "answer", "happened", "failed", "retry", "steer", "cancel", "resume", "send", "fork", "start"
    ]
    id: str = ""
    text: str = ""
    arguments: str | None = None
    step: Annotated[int, Meta(ge=0)] = 0
    prompt: str | None = None
    model: str = ""


class Outcome(Struct, frozen=True):
    """The response to an `Action`.

    Attributes:
        run: The id of the top-level run, or of the new fork.
        state: The result of the service.
        message: The text that the page shows for `state` and `pending_count`.
        command: The command that continues the run, if the user must do that.
        pending_count: After a decision, how many other items of the run still need one.
    """

    run: str
    state: ResumeState | CancelResult
    message: str
    command: str = ""
    pending_count: int = 0


class TaskAddition(Struct, frozen=True, forbid_unknown_fields=True):
    """A request to add the run `id` to the task file `path`. `columns` are pairs of a heading and a value."""

    id: str
    path: str
    columns: list[tuple[str, str]] = []


class ActionHandler:
    def __init__(self, service: RunService, executor: ServerExecutor | None) -> None:
        self._service = service
        self._journal = service.journal
        self._executor = executor
        self._directory = Path.cwd().resolve()
        # Actions on one run are serialized, so that two quick decisions do not start two processes.
        self._locks_by_root_id: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def handle_action(self, action: Action) -> Outcome:
        """Record `action`, and continue its run if that needs no program of the user's."""
        if action.verb == "start":
            return self._start_run(action.text)
        root_id = self._service.find_root_id(parse_run_id(action.id) if action.verb in _DECISION_VERBS else action.id)
        with self._locks_by_root_id[root_id]:
            if action.verb == "cancel":
                result = self._service.cancel(action.id)
                return Outcome(root_id, result, _CANCEL_MESSAGES[result])
            if action.verb == "steer":
                run = self._service.steer(action.id, action.text)
                return self._build_outcome(run, ResumeResult(self._service.get_resume_state(run), run.id))
            if action.verb in _DECISION_VERBS:
                self._record_decision(action)
                return self._continue_after_decision(self._journal.run(root_id))
            run = self._journal.run(action.id)
            options = _build_resume_options(run, action)
            return self._build_outcome(run, self._service.resume(run, options), options)

    def add_task(self, addition: TaskAddition) -> object:
        """Return the file's path and the task. Whoever has the token can write only below the server's directory."""
        path = (self._directory / os.path.expanduser(addition.path)).resolve()
        if not path.is_relative_to(self._directory):
            raise UsageError(f"The task file {path} must be inside {self._directory}, where `loopbook ui` runs.")
        task = evals.task_from_run(self._journal.run(addition.id), **parse_task_fields(addition.columns))
        try:
            evals.add_task(path, task)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        return {"path": str(path), "task": msgspec.json.encode(task).decode()}

    def _start_run(self, prompt: str) -> Outcome:
        if self._executor is None:
            raise UsageError("This server has no agent. Start it with `loopbook ui AGENT`.")
        run_id, report = self._executor.start_run(prompt)
        result = build_resume_result(report, run_id, run_id)
        return Outcome(run_id, result.state, result.detail)

    def _record_decision(self, action: Action) -> None:
        match action.verb:
            case "happened":
                self._service.decide(action.id, "result", action.text or DEFAULT_WRITE_RESULT)
            case "failed":
                self._journal.resolve(action.id, error=action.text)
            case "approve" if action.arguments is not None:
                args = parse_arguments(action.arguments)
                if args is None or not action.arguments.strip():
                    raise UsageError("The edited arguments must be a JSON object.")
                self._journal.approve(action.id, action.text, args=args)
            case "approve" | "deny" | "answer" | "retry":
                self._service.decide(action.id, action.verb, action.text)

    def _continue_after_decision(self, run: Run[str]) -> Outcome:
        pending_count = sum(not has_expired(item) for item in run.list_decidable_items())
        try:
            result = self._service.continue_after_decision(run)
        except UsageError as error:  # the decision is recorded, so the page must not offer it again
            result = ResumeResult(ResumeState.FAILED, run.id, str(error))
        if not pending_count or result.state in (ResumeState.FAILED, ResumeState.CANCELLED):
            return msgspec.structs.replace(self._build_outcome(run, result), pending_count=pending_count)
        subject = "Another call needs" if pending_count == 1 else f"{pending_count} other calls need"
        return Outcome(run.id, result.state, f"{subject} a decision.", pending_count=pending_count)

    def _build_outcome(self, run: Run[str], result: ResumeResult, options: ResumeOptions | None = None) -> Outcome:
        command = ""
        if result.state in (ResumeState.FAILED, ResumeState.NEEDS_AGENT):
            needs_agent = result.state is ResumeState.NEEDS_AGENT
            command = format_resume_command(self._journal, run, options or ResumeOptions(), needs_agent)
        return Outcome(
            result.run_id, result.state, _RESUME_MESSAGES[result.state].format(detail=result.detail), command
        )


def _build_resume_options(run: Run[str], action: Action) -> ResumeOptions:
    if action.verb == "fork":
        fork = ForkPoint(generate_run_id(), action.step, action.prompt)
        return ResumeOptions(True, action.text.strip() or None, action.model.strip() or None, fork=fork)
    if action.verb == "send":
        return ResumeOptions(message=action.text)
    return ResumeOptions(revive=True, limits=suggest_limits(run))
