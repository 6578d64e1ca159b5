"""The `evals` commands, for stored evals."""

import click
import msgspec

from .. import evals as api
from ..console.text import escape_control_characters
from ..errors import UsageError
from ..evals.tasks import parse_task_fields
from ..journal import Journal
from . import eval_tables
from .eval_options import Reporter, load_scorers, report_options, scoring_options
from .options import existing_journal_option, format_json, json_option, print_json, quiet_option, resolve_run_id
from .reading import limit_option, print_lines
from .stdout import reserve_stdout


@click.group()
def evals() -> None:
    """List, show, compare and score stored evals, and add runs to task files."""


@evals.command("ls")
@limit_option
@existing_journal_option
@json_option
def list_evals(limit: int, journal: Journal, as_json: bool) -> None:
    """List evals, newest first."""
    reports = api.load_reports(journal, limit or None)
    if as_json:
        print_json([msgspec.structs.asdict(report) | {"tasks": len(report.tasks)} for report in reports])
    elif reports:
        print_lines(eval_tables.format_listing(reports))
    else:
        print_lines(["No evals yet."])


@evals.command("show")
@click.argument("eval_id", metavar="EVAL")
@report_options
@existing_journal_option
def show_eval(reporter: Reporter, eval_id: str, journal: Journal) -> int:
    """Report on EVAL as it was last scored."""
    return reporter.write_report(api.load_report(eval_id, journal))


@evals.command("score")
@click.argument("eval_id", metavar="EVAL")
@click.argument("task_file", metavar="[TASKS]", required=False)
@scoring_options
@report_options
@existing_journal_option
@quiet_option
def score_eval(
    reporter: Reporter,
    eval_id: str,
    task_file: str | None,
    concurrency: int,
    judge: str | None,
    scorer_specs: tuple[str, ...],
    journal: Journal,
    quiet: bool,
) -> int:
    """Score the stored runs of EVAL again, with the checks in TASKS if given. The agent does not run."""
    reserve_stdout()  # before a scorer's module can print
    report = api.rescore(
        eval_id,
        task_file,
        journal=journal,
        concurrency=concurrency,
        scorers=load_scorers(scorer_specs) or None,
        judge=judge,
        progress=None if quiet else eval_tables.EvalProgress(),
    )
    return reporter.write_report(report)


@evals.command("compare")
@click.argument("before")
@click.argument("after")
@existing_journal_option
@json_option
def compare_evals(before: str, after: str, journal: Journal, as_json: bool) -> None:
    """Compare two evals task by task."""
    comparison = api.compare(api.load_report(before, journal), api.load_report(after, journal))
    if as_json:
        print_json(comparison)
    else:
        print_lines(eval_tables.format_comparison(comparison))


@evals.command("add")
@click.argument("run_id", metavar="RUN")
@click.argument("task_file", metavar="TASKS")
@click.argument("assignments", metavar="[COLUMN=VALUE]...", nargs=-1)
@existing_journal_option
def add_run(run_id: str, task_file: str, assignments: tuple[str, ...], journal: Journal) -> None:
    """Add the prompt of RUN to the file TASKS, with checks such as contains=42.

    With no check, the run's answer and the tools that it used are assumed to be correct.
    """
    pairs = [_parse_assignment(assignment) for assignment in assignments]
    run = journal.run(resolve_run_id(journal, run_id))
    task = api.task_from_run(run, **parse_task_fields(pairs))
    api.add_task(task_file, task)
    print_lines([escape_control_characters(f"Added to {task_file}:"), format_json(task)])


def _parse_assignment(assignment: str) -> tuple[str, str]:
    column, separator, value = assignment.partition("=")
    if not separator:
        raise UsageError(f"Invalid check {assignment!r}: expected COLUMN=VALUE, such as contains=42.")
    return column, value
