"""The `show` command."""

import time
from collections.abc import Hashable, Iterable, Iterator

import click
import msgspec

from ..console.text import escape_json_control_characters
from ..core.programs import is_program_run
from ..errors import NotFound, UsageError
from ..journal import Journal, activity
from ..journal.queue import RunQueue
from ..journal.run import Run
from ..views import transcript
from ..views.timeline import Timeline, build_timeline
from .options import existing_journal_option, json_option, print_json, resolve_run_id
from .reading import get_terminal_width, print_lines, print_notice

POLL_SECONDS = 0.2
ACTIVE_STATUSES = ("queued", "running")


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("step_argument", metavar="[STEP]", type=int, required=False)
@click.option("--step", type=int, help="Show only this step, in full. 0 is the prompt.")
@click.option("--full", is_flag=True, help="Show every step in full.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends or waits.")
@json_option
@existing_journal_option
def show(
    journal: Journal, run_id: str, step_argument: int | None, step: int | None, full: bool, follow: bool, as_json: bool
) -> None:
    """Show a run as a timeline, or one STEP of it in full. RUN can be a unique prefix of an id."""
    run = journal.run(resolve_run_id(journal, run_id))
    if step is None:
        step = step_argument
    if follow and step is not None:
        raise UsageError(f"--follow shows all steps, so it cannot be combined with a step number ({step}).")
    if follow and as_json:
        _print_events(_poll_snapshots(journal, run))
    elif as_json:
        print_json(_build_step_timeline(run, step))
    else:
        snapshots = _poll_snapshots(journal, run) if follow else [run]
        _print_transcript(journal, snapshots, step, is_full=full or step is not None, follow=follow)


def _poll_snapshots(journal: Journal, run: Run[str]) -> Iterator[Run[str]]:
    """Yield a snapshot of `run` after each change, until it is inactive and no worker is due to continue it."""
    last_version = None
    poll_seconds = POLL_SECONDS
    while True:
        is_due = RunQueue(journal).is_due(run.key)
        version = (journal.revision(run.id), is_due)
        if version != last_version:
            last_version = version
            start_time = time.monotonic()
            run = journal.run(run.id)
            poll_seconds = max(POLL_SECONDS, 4 * (time.monotonic() - start_time))  # a long run is slow to load
            if run.status in ACTIVE_STATUSES:
                yield run
            elif is_due:
                print_notice("Waiting for a worker.")
            else:
                yield run
                return
        time.sleep(poll_seconds)


def _build_step_timeline(run: Run[str], step: int | None) -> Timeline:
    """Return the timeline of `run` with only the entries of `step`, or with all entries if `step` is None."""
    timeline = build_timeline(run)
    if step is not None:
        last_step = max((entry.step for entry in timeline.entries), default=0)
        if not 0 <= step <= last_step:
            raise NotFound(f"Run {run.id} has no step {step}: valid steps are 0 (the prompt) to {last_step}.")
        timeline.entries = [entry for entry in timeline.entries if entry.step == step]
    return timeline


def _build_formatter(
    journal: Journal, run: Run[str], timeline: Timeline, width: int, is_full: bool, is_following: bool
) -> transcript.TranscriptFormatter:
    children = {child.id: child for child in journal.listing(run.children)}
    nested_width = width - transcript.CALL_INDENT
    programs = {
        child.id: _build_formatter(journal, child, build_timeline(child), nested_width, is_full, is_following)
        for child in run.children
        if is_program_run(child.view)
    }
    return transcript.TranscriptFormatter(timeline, children, programs, width, is_full, is_following)


def _print_transcript(
    journal: Journal, snapshots: Iterable[Run[str]], step: int | None, *, is_full: bool, follow: bool
) -> None:
    """Print what each snapshot adds to the previous one, then the totals of the last."""
    printed_keys: set[Hashable] = set()
    first_open_step = 0  # earlier steps can no longer change
    for index, run in enumerate(snapshots):
        timeline = _build_step_timeline(run, step)
        is_following = follow and run.status in ACTIVE_STATUSES
        formatter = _build_formatter(journal, run, timeline, get_terminal_width(), is_full, is_following)
        open_entries = [entry for entry in timeline.entries if entry.step >= first_open_step]
        blocks = [block for entry in open_entries for block in formatter.format_entry(entry)]
        lines = transcript.format_header(timeline) if index == 0 else []
        for key, block_lines in blocks:
            if key not in printed_keys:
                lines += block_lines
        print_lines(lines)
        printed_keys.update(key for key, _ in blocks)
        first_open_step = timeline.steps
    print_lines(transcript.format_footer(timeline))

    # A sub-agent continues with its parent, so it has no resume command of its own.
    is_resumable = not timeline.parent and timeline.status not in (*ACTIVE_STATUSES, "done")
    if timeline.pending or is_resumable:
        from .hints import print_next_steps

        print_next_steps(journal, run, with_reason=False)


def _print_events(snapshots: Iterable[Run[str]]) -> None:
    """Print each event once, as JSON Lines."""
    next_seq = 0
    for run in snapshots:
        events = activity.load_stored_events(run, next_seq)
        text = "".join(f"{msgspec.json.encode(event).decode()}\n" for event in events)
        click.echo(escape_json_control_characters(text).encode(), nl=False)
        next_seq += len(events)
