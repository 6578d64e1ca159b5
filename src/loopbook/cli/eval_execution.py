"""The `eval` command."""

import shlex
from dataclasses import replace

import click
import msgspec

from .. import evals as api
from .._internal import portal
from ..console.screen import screen
from ..console.text import escape_control_characters
from ..journal.ids import generate_run_id
from . import eval_tables
from .eval_options import Reporter, load_scorers, report_options, scoring_options
from .launcher import Launcher, launch_options


@click.command()
@click.argument("agent_spec", metavar="AGENT")
@click.argument("task_file", metavar="TASKS")
@click.option("--id", "eval_id", help="Name the eval. If it exists, continue it.")
@click.option("--repeats", "-k", type=int, metavar="N", help="Trials of each task. Default: 1.")
@scoring_options
@report_options
@launch_options("spec", "as_json", "trace", "no_input")
def eval(
    launcher: Launcher,
    reporter: Reporter,
    agent_spec: str,
    task_file: str,
    eval_id: str | None,
    repeats: int | None,
    concurrency: int,
    judge: str | None,
    scorer_specs: tuple[str, ...],
) -> int:
    """Run AGENT on each of TASKS, a CSV, JSON Lines or YAML file, and report how often it passed.

    The exit status is 1 unless every trial passes, or the fraction that --min-pass gives.
    """
    tasks = api.read_tasks(task_file)
    if eval_id is None:
        eval_id = generate_run_id()
    session = replace(launcher, spec=agent_spec).start_session()
    limits = msgspec.structs.replace(session.agent.config.limits, **launcher.limit_changes)
    scorers = load_scorers(scorer_specs)
    progress = None
    if not launcher.quiet:
        screen.write_line(escape_control_characters(f"eval {eval_id} · {session.agent.name}"))
        progress = eval_tables.EvalProgress()
    try:
        report = portal.run_sync(
            lambda: api.aevaluate(
                session.agent.using(limits=limits),
                tasks,
                id=eval_id,
                repeats=repeats,
                concurrency=concurrency,
                scorers=scorers,
                judge=judge,
                progress=progress,
                launch=session.launch,
            )
        )
    except KeyboardInterrupt:
        _print_resume_hint(eval_id)
        raise
    finally:
        screen.reset_line()
    exit_status = reporter.write_report(report)
    if report.summary.counts["outage"] or report.summary.counts["error"]:
        _print_resume_hint(eval_id)
    return exit_status


def _print_resume_hint(eval_id: str) -> None:
    hint = f"To continue the trials that have no score, repeat the command with --id {shlex.quote(eval_id)}"
    screen.write_line(escape_control_characters(hint))
