"""The commands `approve`, `deny`, `answer`, `resolve`, `complete`, `emit`, `steer` and `cancel`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import msgspec

from ..console.screen import screen
from ..console.text import escape_control_characters, format_call
from ..core.events import Decided
from ..core.messages import parse_arguments
from ..errors import NotFound, RunBusy, UsageError
from ..journal import Journal
from ..journal.completion import find_call_run_id
from ..journal.inbox import parse_run_id
from ..journal.run import Run
from ..runtime.request import RunRequest
from ..runtime.service import CancelResult, Continuer, RunService
from . import hints, prompts
from .launcher import Launcher, launch_options
from .options import Command, existing_journal_option, format_json, resolve_run_id, summarize_run
from .stdout import print_answer

_CANCEL_OUTCOMES = {
    CancelResult.CANCELLED: "is cancelled",
    CancelResult.STOPPING: "is being stopped",
    CancelResult.ALREADY_DONE: "is already done",
    CancelResult.ALREADY_CANCELLED: "is already cancelled",
}

by_option = click.option("--by", metavar="NAME", help="Who decides. Default: your user name.")
no_resume_option = click.option("--no-resume", is_flag=True, help="Only record the decision.")


def decision_command(function: Command) -> click.Command:
    """Make `function` a command with the options that all decisions take."""
    function = no_resume_option(by_option(function))
    return click.command()(launch_options()(function))


@decision_command
@click.argument("id")
@click.argument("reason", nargs=-1)
@click.option("--args", metavar="JSON", help="Run the call with this object in place of all its arguments.")
def approve(
    launcher: Launcher, id: str, reason: tuple[str, ...], args: str | None, by: str | None, no_resume: bool
) -> int:
    """Approve a pending call, and continue its run. ID is the call's, or the run's if only one is pending."""
    edited_args = None if args is None else parse_arguments(args)
    if args is not None and (edited_args is None or not args.strip()):
        raise UsageError(f"--args must be a JSON object, not {args!r:.80}.")
    decide = partial(Journal.approve, reason=" ".join(reason), args=edited_args, by=by)
    return _decide_and_continue(launcher, id, decide, "Approved", no_resume, edited_args)


@decision_command
@click.argument("id")
@click.argument("reason", nargs=-1)
def deny(launcher: Launcher, id: str, reason: tuple[str, ...], by: str | None, no_resume: bool) -> int:
    """Deny a pending call, and continue its run. The model receives the REASON."""
    decide = partial(Journal.deny, reason=" ".join(reason), by=by)
    return _decide_and_continue(launcher, id, decide, "Denied", no_resume)


@decision_command
@click.argument("id")
@click.argument("text", nargs=-1, required=True)
def answer(launcher: Launcher, id: str, text: tuple[str, ...], by: str | None, no_resume: bool) -> int:
    """Answer an agent's question, and continue its run."""
    decide = partial(Journal.answer, text=" ".join(text), by=by)
    return _decide_and_continue(launcher, id, decide, "Answered", no_resume)


@decision_command
@click.argument("id")
@click.option("--result", metavar="TEXT", help="It happened. The model gets this as its result.")
@click.option("--error", metavar="TEXT", help="It failed. The model gets this as its error.")
@click.option("--retry", is_flag=True, help="It did not happen. Run it again.")
def resolve(
    launcher: Launcher, id: str, result: str | None, error: str | None, retry: bool, by: str | None, no_resume: bool
) -> int:
    """Resolve a write whose outcome is unknown, and continue its run."""
    if [result is not None, error is not None, retry].count(True) != 1:
        raise UsageError("Pass either --result TEXT (it happened), --error TEXT (it failed) or --retry (run it again).")
    if result is None:
        decide = partial(Journal.resolve, error=error, retry=retry, by=by)
    else:
        decide = partial(Journal.resolve, result=result, by=by)
    return _decide_and_continue(launcher, id, decide, "Resolved", no_resume)


@decision_command
@click.argument("key")
@click.option("--result", metavar="TEXT", help="The model gets this as the call's result.")
@click.option("--error", metavar="TEXT", help="The work failed. The model gets this as the call's error.")
def complete(
    launcher: Launcher, key: str, result: str | None, error: str | None, by: str | None, no_resume: bool
) -> int:
    """Give the deferred call with KEY its result, and continue its run. `loopbook pending` lists the keys."""
    if (result is None) == (error is None):
        raise UsageError("Pass either --result TEXT or --error TEXT.")
    journal, run_id = launcher.search_journals(lambda journal: find_call_run_id(journal.db, key))
    _check_limit_changes(launcher, journal, run_id)
    root_id = journal.complete(key, error=error, by=by) if result is None else journal.complete(key, result, by=by)
    run = journal.run(root_id)
    if not launcher.quiet:
        screen.write_line(f"Completed: {key}")
    return _continue_run(launcher, journal, run, no_resume or run.status == "done")


@decision_command
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.option("--payload", default="null", metavar="JSON", help="What `wait_for_event` returns.")
def emit(launcher: Launcher, run_id: str, name: str, payload: str, by: str | None, no_resume: bool) -> int:
    """Send the event NAME to the workflow's RUN, and continue it."""
    try:
        value = msgspec.json.decode(payload)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--payload takes JSON, such as '{{"user": "ada"}}' or '"text"'. {error}.""") from None
    journal, run_id = launcher.locate_run(run_id)
    _check_limit_changes(launcher, journal, run_id)
    journal.emit(run_id, name, value, by=by)
    run = RunService(journal).load_root_run(run_id)
    if not launcher.quiet:
        screen.write_line(escape_control_characters(f"Emitted: {name}"))
    return _continue_run(launcher, journal, run, no_resume or run.status == "done")


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("text", nargs=-1, required=True)
@by_option
@existing_journal_option
def steer(run_id: str, text: tuple[str, ...], by: str | None, journal: Journal) -> None:
    """Give an unfinished RUN a message, which the model sees at its next step."""
    root_run = RunService(journal).steer(resolve_run_id(journal, run_id), " ".join(text), by=by)
    _print_next_step(journal, root_run, "The message is recorded.")


@click.command()
@click.argument("run_id", metavar="RUN")
@by_option
@existing_journal_option
def cancel(run_id: str, by: str | None, journal: Journal) -> None:
    """Cancel RUN and its sub-agents. `resume` or `send` revives it."""
    run_id = resolve_run_id(journal, run_id)
    result = RunService(journal).cancel(run_id, by=by)
    screen.write_line(escape_control_characters(f"Run {run_id} {_CANCEL_OUTCOMES[result]}."))


def _decide_and_continue(
    launcher: Launcher,
    given_id: str,
    decide: Callable[[Journal, str], None],
    confirmation: str,
    no_resume: bool,
    edited_args: dict[str, Any] | None = None,
) -> int:
    """Call `decide` with the journal and the full id of the item, and continue the item's run."""
    journal, pending_id = _locate_pending_item(launcher, given_id)
    run_id = parse_run_id(pending_id)
    item = next((item for item in journal.run(run_id).list_decidable_items() if item.id == pending_id), None)
    _check_limit_changes(launcher, journal, run_id)
    decide(journal, pending_id)
    if not launcher.quiet:
        description = escape_control_characters(pending_id)
        if item:
            description = format_call(item.tool, item.args if edited_args is None else edited_args)
        screen.write_line(f"{confirmation}: {description}")
    return _continue_run(launcher, journal, RunService(journal).load_root_run(run_id), no_resume)


def _check_limit_changes(launcher: Launcher, journal: Journal, run_id: str) -> None:
    if launcher.is_for_workers(journal, RunService(journal).load_root_run(run_id)) and launcher.limit_changes:
        raise UsageError("A worker continues this run. Change its limits with `loopbook resume`, then decide.")


def _continue_run(launcher: Launcher, journal: Journal, run: Run[Any], no_resume: bool) -> int:
    if not no_resume and launcher.can_continue(RunService(journal).get_continuation(run)):
        try:
            return launcher.restore_session(journal, run).execute_and_report(RunRequest(run.id))
        except RunBusy:
            run = journal.run(run.id)
        except UsageError:
            _print_next_step(journal, run, "The decision is recorded.")
            raise
    _print_next_step(journal, run, "The decision is recorded.")
    if launcher.as_json:
        print_answer(format_json(summarize_run(run)))
    return 0


def _print_next_step(journal: Journal, run: Run[Any], confirmation: str) -> None:
    """Print who continues the top-level run `run`, or the commands with which the user can."""
    continuation = RunService(journal).get_continuation(run)
    run_id = escape_control_characters(run.id)
    if continuation.continuer is Continuer.OWNER:
        screen.write_line(f"{confirmation} The process that is executing run {run_id} will read it.")
    elif run.pending:
        screen.write_line(f"{confirmation} The run is still waiting:")
        hints.print_next_steps(journal, run, with_reason=False)
    elif continuation.is_automatic:
        screen.write_line(f"{confirmation} A worker will continue run {run_id}.")
    elif run.status != "done":
        instruction = "To continue:" if run.view.launch else "To continue, resume it from its program, or:"
        screen.write_line(f"{confirmation} {instruction}")
        hints.print_run_command(journal, run, "resume", [], [run.id])


def _locate_pending_item(launcher: Launcher, given_id: str) -> tuple[Journal, str]:
    """Return the journal and the full id of the item that `given_id` names, directly or through its run."""
    try:
        journal, run_id = launcher.locate_run(given_id)
    except NotFound:
        run_id_prefix = parse_run_id(given_id)
        if not run_id_prefix:
            raise
        journal, run_id = launcher.locate_run(run_id_prefix)
        return journal, run_id + given_id.removeprefix(run_id_prefix)
    return journal, _get_only_pending_id(journal.run(run_id))


def _get_only_pending_id(run: Run[Any]) -> str:
    items = run.list_decidable_items()
    if len(items) > 1:
        if sys.stderr.isatty():
            for item in items:
                prompts.print_pending_item(item)
        choices = ", ".join(f"{item.id} ({item.tool})" for item in items)
        raise UsageError(f"Run {run.id} has {len(items)} pending items. Pass the id of one: {choices}")
    if items:
        return items[0].id
    latest_decision = max(_walk_decisions(run), key=lambda decided: decided.at, default=None)
    if latest_decision is None:
        raise NotFound(f"Run {run.id} has no pending item: it is {run.status}.")
    return latest_decision.id  # deciding it again raises `AlreadyDecided`, which names who decided


def _walk_decisions(run: Run[Any]) -> Iterator[Decided]:
    for event in run.events:
        if isinstance(event, Decided) and parse_run_id(event.id) == run.id:
            yield event
    for child in run.children:
        yield from _walk_decisions(child)
