"""Printing why a run is unfinished, and the commands that continue it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ..console.screen import apply_style, screen
from ..console.text import escape_control_characters, format_single_line
from ..core.tool_calls import WAIT_TOOL_NAME
from ..journal import Journal
from ..journal.run import Pending, Run
from ..runtime.programs.channel import SLEEP_TOOL_NAME
from ..views.commands import add_agent_options, format_command, suggest_limit_option
from .options import is_in_memory
from .prompts import print_pending_item

_TURN_LIMITS = {"turn_token_limit": "turn_tokens", "turn_cost_limit": "turn_cost", "turn_time_limit": "turn_seconds"}


@cache
def get_default_journal_location() -> str:
    return Journal().location


def print_next_steps(journal: Journal, run: Run[Any], with_reason: bool = True) -> None:
    """Print the pending items of an unfinished run and the commands that continue it."""
    if with_reason:
        status = f"{run.status}: {run.reason}" if run.reason else run.status
        screen.write_line(apply_style(format_single_line(f"Run {run.id} is {status}", 2_000), "yellow"))
    if is_in_memory(journal):
        screen.write_line("Its journal was in memory, so it cannot be continued.")
    elif pending_items := run.pending:
        for item in pending_items:
            print_pending_item(item)
            _print_decision_commands(journal, run, item)
    else:
        _print_resume_commands(journal, run)


def print_command(
    journal: Journal, name: str, options: Sequence[str], arguments: Sequence[str] = (), comment: str = ""
) -> None:
    """Print a `loopbook` command that can be pasted into a shell."""
    if journal.location != get_default_journal_location():
        options = [*options, "--journal", journal.location]
    line = apply_style(escape_control_characters(format_command(name, options, arguments)), "bold")
    if comment:
        line += apply_style(f"  # {comment}", "dim")
    screen.write_line(f"  {line}")


def print_run_command(
    journal: Journal, run: Run[Any], name: str, options: Sequence[str], arguments: Sequence[str], comment: str = ""
) -> None:
    """Print a command that continues `run`, with the options that it needs to build the agent."""
    options = add_agent_options(journal, run, options)
    print_command(journal, name, options, arguments, comment)


def _print_decision_commands(journal: Journal, run: Run[Any], item: Pending) -> None:
    match item.kind:
        case "approval":
            print_run_command(journal, run, "approve", [], [item.id])
            print_run_command(journal, run, "deny", [], [item.id, "REASON"])
        case "question":
            print_run_command(journal, run, "answer", [], [item.id, "TEXT"])
        case "in_doubt":
            print_run_command(journal, run, "resolve", ["--result=TEXT"], [item.id], comment="if it happened")
            print_run_command(journal, run, "resolve", ["--retry"], [item.id], comment="if it did not")
        case "deferred" if item.tool == WAIT_TOOL_NAME and "name" in item.args:
            print_run_command(journal, run, "emit", [], [item.run_id, str(item.args["name"])], "or with --payload=JSON")
        case "deferred" if item.tool == SLEEP_TOOL_NAME and item.expires_at is not None:
            print_run_command(journal, run, "resume", [], [run.id], comment="after that time")
        case "deferred":
            print_run_command(journal, run, "complete", ["--result=TEXT"], [item.key])


def _print_resume_commands(journal: Journal, run: Run[Any]) -> None:
    is_workflow = run.view.configured is None and bool(run.view.calls)
    if run.reason_code == "program_error":
        screen.write_line("A step's error is raised again at each resume. Catch it or rename the step, and then:")
    elif turn_limit := _TURN_LIMITS.get(run.reason_code or ""):
        screen.write_line(f"After you raise Limits({turn_limit}=...) in the code:")
    else:
        screen.write_line("After you fix the cause:" if run.status == "failed" else "To continue:")
    print_run_command(journal, run, "resume", suggest_limit_option(run), [run.id])
    if is_workflow:
        return
    if run.reason_code in _TURN_LIMITS:
        print_run_command(journal, run, "send", [], [run.id, "MESSAGE"], comment="or start a new turn")
    if run.status == "stopped" and run.reason_code != "forked":
        print_run_command(journal, run, "resume", ["--wrap-up"], [run.id], comment="for a best-effort answer")
