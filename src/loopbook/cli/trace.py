"""The command `trace`, which exports stored runs to an OpenTelemetry collector."""

from datetime import datetime, timedelta

import click

from ..console.text import format_count
from ..errors import UsageError
from ..journal import Journal
from .options import AgeOrDate, existing_journal_option, resolve_run_id


@click.command()
@click.argument("runs", nargs=-1)
@click.option("--since", type=AgeOrDate(), help="Send every run started since then: an age (7d) or a date.")
@click.option("--agent", help="Send every run of this agent.")
@click.option("--content/--no-content", default=None, help="Include prompts, replies, arguments and results.")
@existing_journal_option
def trace(
    runs: tuple[str, ...], since: datetime | timedelta | None, agent: str | None, content: bool | None, journal: Journal
) -> None:
    """Send stored runs to the OpenTelemetry collector at OTEL_EXPORTER_OTLP_ENDPOINT."""
    has_filter = since is not None or agent is not None
    if bool(runs) == has_filter:
        raise UsageError("Pass either run ids or a filter (--since, --agent), but not both.")
    from ..views.otel import export

    if runs:
        run_ids = list(dict.fromkeys(resolve_run_id(journal, prefix) for prefix in runs))
    else:
        run_ids = [run.id for run in reversed(journal.runs(agent=agent, since=since))]
    span_count = export(map(journal.run, run_ids), content=content)  # loads one run at a time
    click.echo(f"Sent {format_count(span_count, 'span')} of {format_count(len(run_ids), 'run')}.")
