"""Executing a run from the command line: the live view, interactive decisions, the answer and the exit status."""

import signal
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec

from .._internal import portal
from ..agent import Agent
from ..console.live import LiveView
from ..core.events import Launch
from ..core.limits import Limits
from ..core.sink import Watcher
from ..errors import LoopbookError, NotFound
from ..journal.lookup import RunLookup
from ..journal.run import Run
from ..runtime.request import RunRequest
from . import EXIT_FAILURE, EXIT_WAITING, hints, prompts
from .options import format_json, summarize_run
from .stdout import print_answer, reserve_stdout
from .user_errors import wrap_user_errors

_EXIT_STATUSES = {"done": 0, "waiting": EXIT_WAITING}


class AgentCodeError(LoopbookError):
    """The agent's code raised an exception outside any tool."""


class Terminated(KeyboardInterrupt):
    """The process received SIGTERM or SIGHUP. It exits as it does on Ctrl-C."""


def _raise_terminated(*_: object) -> None:
    raise Terminated


def install_signal_handlers() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)  # Windows has no SIGHUP
        if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _raise_terminated)


@dataclass
class Session:
    """An agent that the command line has built, and the options under which it runs."""

    agent: Agent[Any]
    launch: Launch
    as_json: bool = False
    quiet: bool = False
    no_input: bool = False
    limit_changes: dict[str, float] = field(default_factory=dict)
    watchers: tuple[Watcher, ...] = ()
    show_heading: bool = True
    _live_view: LiveView | None = field(default=None, init=False)  # of the latest request

    def find_run(self, run_id: str) -> Run[Any] | None:
        try:
            return self.agent.journal.run(run_id)
        except NotFound:
            return None

    def resolve_limits(self, run_id: str) -> Limits | None:
        """Return the limits of the run with `limit_changes` applied, or None if there are no changes."""
        if not self.limit_changes:
            return None
        limits = self.agent.config.limits
        if run := self.find_run(run_id):
            limits = run.view.resolve_limits(limits)
        return msgspec.structs.replace(limits, **self.limit_changes)

    def check_configuration(self, run_id: str) -> None:
        """Raise the `UsageError` that executing the run would, such as for a missing API key."""
        self.agent.config.validate(self.resolve_limits(run_id))

    def execute_and_report(self, request: RunRequest) -> int:
        """Execute `request`, print the outcome, and return the exit status."""
        try:
            run = self.execute(request)
        except KeyboardInterrupt, AgentCodeError:
            interrupted_run = self.find_run(request.id)
            if interrupted_run and interrupted_run.status != "done":
                self.report_outcome(interrupted_run)
            raise
        self.report_outcome(run)
        return _EXIT_STATUSES.get(run.status, EXIT_FAILURE)

    def execute(self, request: RunRequest) -> Run[Any]:
        """Execute `request`. At a terminal, prompt for pending items and resume until the user postpones one."""
        run = self._execute_once(replace(request, limits=self.resolve_limits(request.id)))
        while run.status == "waiting" and not self.no_input and prompts.is_interactive():
            if not prompts.prompt_for_decisions(self.agent.journal, run.pending):
                break
            run = self._execute_once(RunRequest(request.id))
        return run

    def report_outcome(self, run: Run[Any]) -> None:
        if run.status != "done":
            is_reason_on_screen = self._live_view is not None and self._live_view.has_ended
            hints.print_next_steps(self.agent.journal, run, with_reason=not is_reason_on_screen)
        if self.as_json:
            print_answer(format_json(summarize_run(run)))
        elif run.status == "done":
            is_text = isinstance(run.output, str) and not self.agent.config.output
            answer = run.output if is_text else format_json(run.output)
            if not self._is_answer_on_screen(answer):
                print_answer(answer)

    def _is_answer_on_screen(self, answer: str) -> bool:
        """Return whether the live view has streamed `answer` to the terminal that standard output also goes to."""
        was_streamed = self._live_view is not None and self._live_view.answer == answer
        return was_streamed and sys.stderr.isatty() and reserve_stdout().isatty()

    def _execute_once(self, request: RunRequest) -> Run[Any]:
        watchers = self.watchers
        if not self.quiet:
            descendants = RunLookup(self.agent.journal).load_descendant_views(request.id)
            undeclared_names = self.agent.config.undeclared_tool_names
            self._live_view = LiveView(undeclared_names, heading=self.show_heading, earlier=descendants)
            self.show_heading = False
            watchers = (*watchers, self._live_view)
        request = replace(request, launch=self.launch, watchers=watchers)
        with wrap_user_errors("The agent raised an exception", AgentCodeError):
            return portal.run_sync(partial(self._execute_in_live_view, request))

    async def _execute_in_live_view(self, request: RunRequest) -> Run[Any]:
        with self._live_view or nullcontext():
            return await self.agent.execute(request)
