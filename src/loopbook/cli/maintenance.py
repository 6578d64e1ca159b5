"""The commands `fork`, `replay`, `prune`, `delete` and `copy`."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import click

from ..console.text import escape_control_characters, format_count
from ..errors import UsageError
from ..journal import Journal
from ..runtime.request import RunRequest
from ..testing import replayer
from . import hints, prompts
from .launcher import LIMIT_NAMES, Launcher, launch_options
from .options import (
    AgeOrDate,
    existing_journal_option,
    format_json,
    journal_option,
    json_option,
    print_json,
    summarize_run,
)
from .reading import metadata_option
from .stdout import print_answer
from .user_errors import wrap_user_errors

MAX_PREVIEW_RUNS = 20
_EPOCH = datetime.fromtimestamp(0, UTC)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("step", type=click.IntRange(0))
@click.option("--message", metavar="TEXT", help="Send this to the model after STEP.")
@click.option("--prompt", metavar="TEXT", help="Replace the prompt. STEP must be 0.")
@click.option("--id", help="The id of the fork.")
@click.option("--no-resume", is_flag=True, help="Only create the fork, and print its id.")
@launch_options()
def fork(
    launcher: Launcher, run_id: str, step: int, message: str | None, prompt: str | None, id: str | None, no_resume: bool
) -> int:
    """Copy RUN up to the end of STEP (0 is only the prompt), and continue from there.

    In the fork every write needs approval, since it may already have happened.
    """
    journal, run_id = launcher.locate_run(run_id)
    if no_resume:
        has_model_options = launcher.model or launcher.has_sampling_options
        has_agent_options = launcher.spec or launcher.settings or launcher.mcp or launcher.skills
        if message or has_model_options or has_agent_options or launcher.limit_changes:
            raise UsageError("--no-resume only copies the run. Pass the message or the options to `send` or `resume`.")
        forked_run = journal.fork(run_id, step, id=id, prompt=prompt)
        hints.print_next_steps(journal, forked_run)
        print_answer(format_json(summarize_run(forked_run)) if launcher.as_json else forked_run.id)
        return 0
    # Everything is validated first, so that a usage error leaves no fork behind.
    request = RunRequest.resume(run_id) if message is None else RunRequest.send(run_id, message)
    session = launcher.restore_session(journal, journal.run(run_id), is_fork_source=True)
    session.check_configuration(run_id)
    forked_run = journal.fork(run_id, step, id=id, prompt=prompt)
    return session.execute_and_report(replace(request, id=forked_run.id))


@click.command()
@click.argument("run_id", metavar="RUN")
@launch_options(*LIMIT_NAMES, "quiet", "trace", "no_input")
def replay(launcher: Launcher, run_id: str) -> int:
    """Run the current code against the recorded replies and results of RUN, and show the first request that differs.

    No model or tool is called. The exit status is 1 if there is a difference.
    """
    journal, run_id = launcher.locate_run(run_id)
    run = journal.run(run_id)
    agent = launcher.restore_session(journal, run).agent
    with wrap_user_errors("The replay raised an exception"):
        report = replayer.replay(agent, run)
    outcome = {"id": run.id, "ok": report.ok, "requests": report.requests, "difference": report.difference}
    print_answer(format_json(outcome) if launcher.as_json else str(report))
    return 0 if report.ok else 1


@click.command()
@click.option("--older-than", type=AgeOrDate(), required=True, help="An age such as 30d, or a date.")
@click.option("--unfinished", is_flag=True, help="Also delete runs that are not done. Live runs are never deleted.")
@click.option("--yes", "-y", is_flag=True, help="Delete without confirmation.")
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@existing_journal_option
@json_option
def prune(
    older_than: datetime | timedelta, unfinished: bool, yes: bool, dry_run: bool, journal: Journal, as_json: bool
) -> None:
    """Delete finished runs that were last active before a time, and reclaim their disk space."""
    # Computed once, so that no further run becomes old enough while the confirmation prompt is open.
    cutoff = datetime.now().astimezone() - older_than if isinstance(older_than, timedelta) else older_than
    matched_ids = journal.prune(cutoff, unfinished=unfinished, dry_run=True)
    retained_count = len(journal.prune(cutoff, unfinished=True, dry_run=True)) - len(matched_ids)
    if not as_json:
        _print_preview(journal, matched_ids, retained_count, len(matched_ids) if dry_run else MAX_PREVIEW_RUNS)

    should_delete = False
    if matched_ids and not dry_run:
        should_delete = yes or (not as_json and _confirm_deletion(len(matched_ids)))
    deleted_ids = journal.prune(cutoff, unfinished=unfinished) if should_delete else []
    if not matched_ids and not dry_run:
        journal.prune(_EPOCH)  # deletes no run, but erases the text that an interrupted prune may have left

    if as_json:
        print_json({"matched": matched_ids, "deleted": deleted_ids, "unfinished_kept": retained_count})
    else:
        _print_deletion_outcome(matched_ids, deleted_ids if should_delete else None, yes)


def _print_preview(journal: Journal, run_ids: list[str], retained_count: int, max_listed: int) -> None:
    heading = f"{format_count(len(run_ids), 'run')} to delete from {journal.location}"
    click.echo(escape_control_characters(f"{heading}:" if run_ids else f"{heading}."))
    for run_id in run_ids[:max_listed]:
        click.echo(f"  {escape_control_characters(run_id)}")
    if len(run_ids) > max_listed:
        click.echo(f"  and {len(run_ids) - max_listed:,} more (--dry-run lists all)")
    if retained_count:
        click.echo(f"Keeping {format_count(retained_count, 'unfinished run')} of that age. --unfinished includes them.")


def _confirm_deletion(run_count: int) -> bool:
    if not prompts.is_interactive():
        return False
    try:
        return prompts.read_choice(f"Delete {format_count(run_count, 'run')} permanently?", ("yes", "no")) == "yes"
    except EOFError:
        return False


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@metadata_option
@click.option("--yes", "-y", is_flag=True, help="Delete without confirmation.")
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@existing_journal_option
@json_option
def delete(
    run_id: str | None, metadata: dict[str, str], yes: bool, dry_run: bool, journal: Journal, as_json: bool
) -> None:
    """Erase RUN, or the runs with --metadata, with their sub-agents, forks and memories.

    RUN is a complete id. A live run is cancelled first.
    """
    if (run_id is None) != bool(metadata):
        raise UsageError("Pass either RUN or --metadata KEY=VALUE.")
    matched_ids = journal.delete(run_id, metadata=metadata or None, dry_run=True)
    if not as_json:
        _print_preview(journal, matched_ids, 0, len(matched_ids) if dry_run else MAX_PREVIEW_RUNS)
    # With --yes and no match, it still erases the text that an interrupted deletion may have left.
    should_delete = not dry_run and (yes or bool(matched_ids and not as_json and _confirm_deletion(len(matched_ids))))
    deleted_ids = journal.delete(run_id, metadata=metadata or None) if should_delete else []
    if as_json:
        print_json({"matched": matched_ids, "deleted": deleted_ids})
    else:
        _print_deletion_outcome(matched_ids, deleted_ids if should_delete else None, yes)


def _print_deletion_outcome(matched_ids: list[str], deleted_ids: list[str] | None, yes: bool) -> None:
    """`deleted_ids` is None if no deletion was attempted."""
    if deleted_ids is not None:
        click.echo(f"Deleted {format_count(len(deleted_ids), 'run')}.")
    elif matched_ids:
        click.echo("Nothing was deleted." if yes else "Nothing was deleted. To delete them, add --yes.")


@click.command(context_settings={"allow_extra_args": True})  # click's error would print the password of a URL
@click.argument("source", type=click.Path(dir_okay=False))
@journal_option
@json_option
def copy(source: str, journal: Journal, as_json: bool) -> None:
    """Copy the whole journal file SOURCE into an empty journal on PostgreSQL.

    The file stays readable, and refuses to continue the copied runs.
    """
    if click.get_current_context().args or not os.path.isfile(source):
        raise UsageError("SOURCE must be a journal file that exists. The target URL goes after --journal.")
    if not journal.is_shared:
        raise UsageError("The target must be a PostgreSQL journal. Pass it with --journal or LOOPBOOK_JOURNAL.")
    report = journal.copy_from(Journal(source))
    if as_json:
        print_json(report)
        return
    counts = ", ".join(f"{table}: {report.rows.get(table, 0):,}" for table in ("runs", "events", "memories", "evals"))
    click.echo(escape_control_characters(f"Copied to {journal.location} ({counts})."))
    click.echo(f"{format_count(report.verified, 'request')} rebuilt there, each matching its recorded hash.")
    for run_id in report.damaged:
        click.echo(escape_control_characters(f"Run {run_id} was already damaged in the file, and is copied as it was."))
    click.echo("The file stays readable, and refuses to continue the copied runs.")
