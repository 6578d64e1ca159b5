"""The commands that print stored runs: `ls`, `pending`, `request`, `response` and `export`."""

import shutil
import sys
from collections.abc import Callable, Iterable
from typing import Any, get_args

import click
import msgspec

from ..console.screen import supports_color
from ..console.text import escape_control_characters
from ..core.events import PendingKind, Status
from ..errors import UsageError
from ..journal import Journal
from ..journal.arguments import parse_metadata_entries
from ..journal.run import Run
from ..views import tables
from .options import AgeOrDate, existing_journal_option, json_option, print_json, resolve_run_id

PIPED_OUTPUT_WIDTH = 160

status_option = click.option("--status", type=click.Choice(get_args(Status), case_sensitive=False))
limit_option = click.option(
    "-n", "--limit", type=click.IntRange(0, 10**9), default=20, metavar="N", help="Default: 20. 0 for all."
)
metadata_option = click.option(
    "--metadata",
    metavar="KEY=VALUE",
    multiple=True,
    callback=lambda _context, _parameter, entries: parse_metadata_entries(entries),
    help="Only runs with this metadata. Repeat it to require several entries.",
)


def add_filter_options[Command: Callable[..., None]](command: Command) -> Command:
    """Add `--agent`, `--since`, `--until` and `--metadata`."""
    command = metadata_option(command)
    command = click.option("--until", type=AgeOrDate(), help="Before this age or date.")(command)
    command = click.option("--since", type=AgeOrDate(), help="From this age (7d, 12h) or date on.")(command)
    return click.option("--agent", metavar="NAME", help="Only this agent.")(command)


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` to standard output, without their style codes if it does not support color."""
    if text := "\n".join(lines):
        click.echo(text, color=supports_color(sys.stdout))


def print_notice(text: str) -> None:
    click.echo(escape_control_characters(text), err=True)


def get_terminal_width() -> int:
    return shutil.get_terminal_size((PIPED_OUTPUT_WIDTH, 24)).columns


@click.command()
@add_filter_options
@status_option
@click.option("--children", is_flag=True, help="Include the runs of sub-agents.")
@limit_option
@json_option
@existing_journal_option
def ls(journal: Journal, limit: int, as_json: bool, **filters: Any) -> None:
    """List runs, newest first, with their pending items."""
    runs = journal.runs(**filters, limit=limit + 1 if limit else None)  # one extra reveals whether there are more
    summaries = journal.listing(runs[: limit or None])
    if as_json:
        print_json(summaries)
    elif not summaries:
        noun = "matching runs" if any(filters.values()) else "runs"
        print_notice(f"No {noun} in {journal.location}.")
    else:
        print_lines(tables.format_run_table(summaries, get_terminal_width()))
        if limit and len(runs) > limit:
            print_notice(f"These are the newest {limit}. --limit 0 lists all.")


@click.command()
@click.option("--agent", metavar="NAME", help="Only this agent.")
@click.option("--kind", type=click.Choice(get_args(PendingKind), case_sensitive=False))
@metadata_option
@limit_option
@json_option
@existing_journal_option
def pending(journal: Journal, limit: int, as_json: bool, **filters: Any) -> None:
    """List the pending items of all runs, oldest first, including the writes of processes that died."""
    items = journal.pending(**filters, limit=limit + 1 if limit else None)
    shown_items = items[: limit or None]
    if as_json:
        print_json(shown_items)
    elif not items:
        print_notice(f"Nothing is pending in {journal.location}.")
    else:
        print_lines(tables.format_pending_list(shown_items, get_terminal_width()))
        if len(items) > len(shown_items):
            print_notice(f"These are the oldest {limit}. --limit 0 lists all.")


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("number", metavar="[N]", type=int, required=False)
@click.option(
    "--curl", "as_curl", is_flag=True, help="Print a command that sends it again, with the key as a variable."
)
@json_option
@existing_journal_option
def request(journal: Journal, run_id: str, number: int | None, as_curl: bool, as_json: bool) -> None:
    """Print the body of request N, by default the last. Piped output is the exact bytes. --json indents it."""
    if as_curl and as_json:
        raise UsageError("--curl and --json are mutually exclusive.")
    run = journal.run(resolve_run_id(journal, run_id))
    number = _resolve_request_number(run, number)
    if as_curl:
        from ..views.curl import build_curl_command

        click.echo(build_curl_command(run, number).encode())
    else:
        _print_body(run.request(number), as_json)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("number", metavar="[N]", type=int, required=False)
@json_option
@existing_journal_option
def response(journal: Journal, run_id: str, number: int | None, as_json: bool) -> None:
    """Print the response to request N, by default the last. Piped output is the exact bytes.

    --json indents it, and prints a stream as a list of its events' data.
    """
    run = journal.run(resolve_run_id(journal, run_id))
    _print_body(run.response(_resolve_request_number(run, number)), as_json)


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option(
    "-m", "--model", metavar="HOST:NAME", help="The model whose format to use. Default: the run's last model."
)
@existing_journal_option
def export(journal: Journal, run_id: str, model: str | None) -> None:
    """Print a request body with the run's system prompt, tools and whole conversation."""
    from ..models.export import export

    print_json(export(journal.run(resolve_run_id(journal, run_id)), model))


def _resolve_request_number(run: Run[str], number: int | None) -> int:
    """Default to the last request. For a run without requests that is 1, for which `Run.request` raises."""
    if number is not None:
        return number
    return max(1, len(run.view.request_seqs))


def _print_body(body: bytes, as_json: bool) -> None:
    if as_json:
        event_data = [line.removeprefix(b"data:").strip() for line in body.splitlines() if line.startswith(b"data:")]
        print_json([_decode_json_or_text(data) for data in event_data] if event_data else _decode_json_or_text(body))
    elif sys.stdout.isatty():
        print_lines([escape_control_characters(body.decode(errors="backslashreplace")).rstrip("\n")])
    else:
        click.echo(body, nl=False)


def _decode_json_or_text(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)
    except ValueError, RecursionError:
        return data.decode(errors="backslashreplace")
