"""The `chat` command: a conversation in which each message is one `send`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from ..console.screen import apply_style, screen
from ..console.text import escape_control_characters, format_single_line
from ..core.messages import escape_surrogates
from ..errors import LoopbookError, NotFound, UsageError
from ..journal import Journal
from ..journal.ids import generate_run_id, validate_run_id
from ..journal.lookup import RunLookup
from ..journal.run import Run
from ..runtime.request import RunRequest
from ..runtime.service import RunService
from . import hints, prompts
from .inputs import deps_option, metadata_option
from .launcher import Launcher, launch_options
from .options import is_in_memory, journal_exists
from .session import Session, Terminated

EXIT_COMMANDS = ("/exit", "/quit")
MAX_HISTORY_RUNS = 30
MAX_HISTORY_LINES = 500
MAX_HISTORY_EVENT_CHARS = 2_000
RECENT_MESSAGE_COUNT = 6


@click.command()
@click.argument("agent", required=False)
@click.option("--id", help="The id of the conversation. If it exists, it is continued and AGENT is optional.")
@deps_option
@metadata_option
@launch_options("spec", "as_json", "no_input")
def chat(launcher: Launcher, agent: str | None, id: str | None, deps: Any, metadata: dict[str, str]) -> int:
    """Talk with AGENT. Ctrl-C stops a reply; Ctrl-D or /exit exits."""
    session, run_id = _open_session(replace(launcher, spec=agent), id)
    if session.agent.config.program:
        raise UsageError(f"{session.agent.name} is a workflow, which takes no messages. Use `loopbook run`.")
    session.show_heading = False
    session.check_configuration(run_id)
    conversation = _Conversation(session, run_id, deps, metadata)
    try:
        if prompts.is_interactive():
            return conversation.answer_typed_messages()
        return conversation.answer_piped_messages()
    finally:
        conversation.print_resume_command()


def _open_session(launcher: Launcher, run_id: str | None) -> tuple[Session, str]:
    """Return the session and the full id of a new or existing conversation."""
    if run_id is None:
        if not launcher.spec:
            raise UsageError("Pass an agent, as in `loopbook chat code`, or the --id of a conversation.")
        return launcher.start_session(), generate_run_id()
    if not launcher.spec:
        journal, run_id = launcher.locate_run(run_id)
        return launcher.restore_session(journal, journal.run(run_id)), run_id
    journal = launcher.journal or Journal()
    if journal_exists(journal):
        with suppress(NotFound):
            return launcher.restore_session(journal, journal.run(run_id)), run_id
    return launcher.start_session(run_id), validate_run_id(run_id)


class _Conversation:
    def __init__(self, session: Session, run_id: str, deps: Any, metadata: dict[str, str]) -> None:
        self.session = session
        self.journal = session.agent.journal
        self.run_id = run_id
        self.deps = deps
        self.metadata = metadata
        run = None if deps is None else self._find_run()
        if run and deps != run.view.started.deps:
            raise UsageError(f"Conversation {run_id} was started with different --deps. Choose another --id.")

    def answer_typed_messages(self) -> int:
        self._print_heading()
        run = self._find_run()
        if run:
            _print_recent_messages(run)
        self._load_line_history()
        if run and run.pending:
            self._execute_turn(RunRequest(self.run_id))
        for text in _read_typed_messages():
            self._execute_turn(self._build_request(text))
        return 0

    def answer_piped_messages(self) -> int:
        """Answer each line of standard input. Stop at the first nonzero exit status, and return it."""
        for text in _read_piped_messages():
            exit_status = self.session.execute_and_report(self._build_request(text))
            if exit_status:
                return exit_status
        return 0

    def print_resume_command(self) -> None:
        if self._find_run() and not is_in_memory(self.journal):
            screen.write_line("To continue this conversation:")
            hints.print_command(self.journal, "chat", [f"--id={self.run_id}"])

    def _find_run(self) -> Run[Any] | None:
        return self.session.find_run(self.run_id)

    def _build_request(self, text: str) -> RunRequest:
        if self._find_run():
            return RunRequest.send(self.run_id, text)
        return RunRequest.start(
            self.session.agent.name, text, self.run_id, self.deps, self.session.launch, self.metadata
        )

    def _execute_turn(self, request: RunRequest) -> None:
        try:
            run = self.session.execute(request)
            if run.status == "done" or run.pending:
                self.session.report_outcome(run)
            elif self.session.quiet:
                screen.write_line(apply_style(format_single_line(f"{run.status}: {run.reason}", 2_000), "yellow"))
        except Terminated:
            raise
        except KeyboardInterrupt:
            # Without the cancel, the next message would first finish the interrupted turn.
            with suppress(NotFound):
                RunService(self.journal).cancel(self.run_id)
        except LoopbookError as error:
            screen.write_line(apply_style(f"error: {format_single_line(str(error), 2_000)}", "red"))
        screen.write_line()

    def _print_heading(self) -> None:
        agent = self.session.agent
        heading = f"{agent.name} · {agent.config.models[0].name} · {self.run_id}"
        instructions = "Ctrl-C stops a reply, Ctrl-D exits, and \\ at the end of a line continues the message.\n"
        screen.write_line(apply_style(escape_control_characters(heading), "bold"))
        screen.write_line(apply_style(instructions, "dim"))

    def _load_line_history(self) -> None:
        """The history is read from the journal, so that `prune` leaves no copy of a message in a history file."""
        editor = prompts.load_line_editor()
        if editor is None:
            return
        recent_prompts = RunLookup(self.journal).list_recent_prompts(
            self.session.agent.name, self.run_id, MAX_HISTORY_RUNS, MAX_HISTORY_EVENT_CHARS
        )
        for text in recent_prompts[-MAX_HISTORY_LINES:]:
            editor.add_history(escape_control_characters(text))


def _print_recent_messages(run: Run[Any]) -> None:
    messages = [message for message in run.messages if message.role != "tool" and message.text.strip()]
    for message in messages[-RECENT_MESSAGE_COUNT:]:
        text = format_single_line(message.text, 400)
        screen.write_line(apply_style(f"> {text}" if message.role == "user" else f"{text}\n", "dim"))


def _read_piped_messages() -> Iterator[str]:
    if sys.stdin is None:
        return
    for data in sys.stdin.buffer:
        line = data.decode("utf-8-sig", "surrogateescape")
        if line.strip() in EXIT_COMMANDS:
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _read_typed_messages() -> Iterator[str]:
    while True:
        try:
            text = _read_continued_lines().strip()
        except EOFError:
            return
        except Terminated:
            raise
        except KeyboardInterrupt:  # discards the line, as in a shell
            continue
        if text in EXIT_COMMANDS:
            return
        if not text:
            continue
        if editor := prompts.load_line_editor():
            editor.add_history(escape_surrogates(text))
        yield text


def _read_continued_lines() -> str:
    """Read a line, and one more after each that ends with a backslash."""
    lines = [prompts.read_line("> ")]
    while lines[-1].endswith("\\"):
        lines[-1] = lines[-1].removesuffix("\\")
        lines.append(prompts.read_line("  "))
    return "\n".join(lines)
