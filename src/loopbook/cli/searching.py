"""The commands `search` and `stats`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from ..console.progress import show_progress_bar
from ..console.screen import is_terminal, screen, supports_color
from ..journal import Journal
from ..journal.search.text import ROLES
from ..journal.stats import GROUPINGS
from ..views import tables
from .options import existing_journal_option, json_option, print_json
from .reading import add_filter_options, limit_option, print_lines, print_notice, status_option

PROGRESS_DELAY_SECONDS = 0.5
PROGRESS_BAR_INTERVAL_SECONDS = 0.1
PROGRESS_LOG_INTERVAL_SECONDS = 10.0


@click.command()
@click.argument("text", nargs=-1)
@add_filter_options
@status_option
@click.option("--tool", metavar="NAME", help="Only this tool's arguments and results.")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False), help="call: arguments. tool: results.")
@click.option("--errors", is_flag=True, help="Only failed calls, requests and runs.")
@limit_option
@json_option
@existing_journal_option
def search(journal: Journal, text: tuple[str, ...], limit: int, as_json: bool, **filters: Any) -> None:
    """Find TEXT in prompts, answers, arguments and untruncated results, newest first.

    TEXT is literal: there is no query syntax, and case, accents and spacing are ignored.
    Put `--` before text that begins with a dash.
    """
    with _report_indexing_progress() as progress:
        hits = journal.search(" ".join(text), **filters, limit=limit + 1 if limit else None, progress=progress)
    shown_hits = hits[: limit or None]
    if as_json:
        print_json(shown_hits)
        return
    if not hits:
        print_notice(f"Nothing found in {journal.location}.")
        return
    if not hits[0].exact:
        print_notice("No exact match. These results contain all of the words.")
    bracket_matches = not supports_color(sys.stdout)
    print_lines(line for hit in shown_hits for line in tables.format_hit(hit, bracket_matches=bracket_matches))
    if len(hits) > len(shown_hits):
        print_notice(f"These are the newest {limit}. --limit 0 shows all.")


@contextmanager
def _report_indexing_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that, after a delay, draws a bar on a terminal and writes an occasional line otherwise."""
    next_report_time = time.monotonic() + PROGRESS_DELAY_SECONDS

    def report_progress(completed: int, total: int) -> None:
        nonlocal next_report_time
        if time.monotonic() < next_report_time:
            return
        description = f"Indexing new events: {completed / total:.0%}"
        if is_terminal():
            show_progress_bar(completed, total, description)
            next_report_time = time.monotonic() + PROGRESS_BAR_INTERVAL_SECONDS
        else:
            screen.write_line(description)
            next_report_time = time.monotonic() + PROGRESS_LOG_INTERVAL_SECONDS

    try:
        yield report_progress
    finally:
        screen.reset_line()


@click.command()
@click.option(
    "--by", metavar="GROUPING", default="agent", show_default=True, help="agent, model, tool, day or metadata.KEY."
)
@add_filter_options
@json_option
@existing_journal_option
def stats(journal: Journal, by: str, as_json: bool, **filters: Any) -> None:
    """Cost, tokens, cache hits, error rates and latency."""
    if by.lower() in GROUPINGS:  # a metadata key keeps its case
        by = by.lower()
    groups = journal.stats(by, **filters)
    if as_json:
        print_json(groups)
    elif groups:
        print_lines(tables.format_stats_table(by, groups))
    else:
        print_notice(f"No matching requests or calls in {journal.location}.")
