"""Eval progress, reports, listings and comparisons as terminal lines."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from click import style

from ..console.progress import show_progress_bar
from ..console.rendering import Cell, StyledText, render_table
from ..console.screen import is_terminal, screen
from ..console.text import (
    escape_control_characters,
    format_cost,
    format_count,
    format_duration,
    format_name,
    format_percent,
    format_single_line,
    format_timestamp,
)
from ..evals import Comparison, Report, Trial
from ..evals.results import TaskResult
from ..views.styles import style_dim

PROMPT_WIDTH = 50
REASON_WIDTH = 500
OUTCOME_COLORS = {"passed": "green", "failed": "red"}
CHANGE_COLORS = {"better": "green", "worse": "red", "same": ""}


class EvalProgress:
    """The progress callback of an eval. It draws a bar on a terminal, and otherwise writes a line for each trial."""

    def __init__(self) -> None:
        self._outcome_counts = Counter[str]()

    def __call__(self, trials: Sequence[Trial], total: int) -> None:
        completed = len(trials)
        if trials:
            self._outcome_counts[trials[-1].outcome] += 1
        if is_terminal():
            counts = [f"{count:,} {outcome}" for outcome, count in self._outcome_counts.most_common()]
            show_progress_bar(completed, total, " · ".join([f"{completed:,}/{total:,}", *counts]))
        elif trials:
            screen.write_line(
                f"{completed}/{total} {trials[-1].outcome} {escape_control_characters(trials[-1].run or '')}"
            )


def format_report(report: Report) -> Iterator[str]:
    headings = ["TASK", "PASSED", "STEPS", "TOKENS", "COST", "TIME", "PROMPT"]
    yield from render_table(headings, [_build_task_cells(task) for task in report.tasks], right_aligned=range(1, 6))
    yield ""
    yield from _format_failures(report)
    yield from _format_summary(report)


def format_listing(reports: Sequence[Report]) -> list[str]:
    headings = ["EVAL", "AGENT", "MODEL", "STARTED", "PASSED", "COST", "RATE"]
    return render_table(headings, [_build_report_cells(report) for report in reports], right_aligned=(4, 5))


def format_comparison(comparison: Comparison) -> Iterator[str]:
    rows: list[list[Cell]] = [
        [
            task.id,
            _build_score_cell(task.before),
            _build_score_cell(task.after),
            StyledText(task.change, CHANGE_COLORS.get(task.change, "yellow")),
            format_single_line(task.prompt, PROMPT_WIDTH),
        ]
        for task in comparison.tasks
    ]
    yield from render_table(["TASK", "BEFORE", "AFTER", "CHANGE", "PROMPT"], rows, right_aligned=(1, 2))
    yield ""
    eval_ids = escape_control_characters(f"{comparison.before} to {comparison.after}")
    yield (
        f"{eval_ids}: {100 * comparison.difference:+.1f} points · "
        f"{comparison.better} better, {comparison.worse} worse · sign test p = {comparison.p_value:.2g}"
    )


def _format_failures(report: Report) -> Iterator[str]:
    failed_trials = [trial for trial in report.failures if trial.run]
    for trial in failed_trials:
        yield f"{_style_outcome(trial.outcome)} {escape_control_characters(trial.run or '')}"
        for reason in trial.reasons:
            yield f"  {format_single_line(reason, REASON_WIDTH)}"
    if failed_trials:
        yield style_dim("`loopbook show RUN` shows what happened.")
        yield ""


def _format_summary(report: Report) -> Iterator[str]:
    summary = report.summary
    counts = ", ".join(f"{count:,} {_style_outcome(outcome)}" for outcome, count in summary.counts.items() if count)
    yield escape_control_characters(f"eval {report.id} · {report.agent} · {report.model}")
    yield f"{format_count(len(report.trials), 'trial')} of {format_count(len(report.tasks), 'task')}: {counts}"
    if summary.interval:
        line = f"pass rate {_format_pass_rate(report)}"
        repeat_count = max(summary.pass_k)
        if repeat_count > 1:
            line += f" · pass^{repeat_count} {format_percent(summary.pass_k[repeat_count])}"
        yield line
    totals = [
        format_count(summary.steps, "step"),
        format_count(summary.tokens, "token"),
        f"cost {format_cost(summary.cost)}",
        f"{format_duration(summary.seconds)} of work",
    ]
    yield " · ".join(totals)
    if report.reused:
        yield f"{format_count(report.reused, 'trial')} had ended before, and did not run again."


def _build_report_cells(report: Report) -> list[Cell]:
    return [
        format_name(report.id),
        format_name(report.agent),
        format_name(report.model),
        format_timestamp(report.started),
        f"{report.summary.counts['passed']:,}/{len(report.trials):,}",
        format_cost(report.summary.cost),
        _format_pass_rate(report),
    ]


def _build_task_cells(task: TaskResult) -> list[Cell]:
    scored_trials = [trial for trial in task.trials if trial.outcome in ("passed", "failed")]
    means = _format_means(scored_trials)
    return [task.id, _build_score_cell(task), *means, format_single_line(task.prompt, PROMPT_WIDTH)]


def _format_means(trials: Sequence[Trial]) -> list[str]:
    """Return the mean steps, tokens, cost and time of `trials`."""
    if not trials:
        return ["-", "-", "-", "-"]
    known_costs = [trial.cost for trial in trials if trial.cost is not None]
    return [
        f"{fmean(trial.steps for trial in trials):.1f}",
        f"{fmean(trial.tokens for trial in trials):,.0f}",
        format_cost(fmean(known_costs) if len(known_costs) == len(trials) else None),
        format_duration(fmean(trial.seconds for trial in trials)),
    ]


def _build_score_cell(task: TaskResult | None) -> Cell:
    if task is None or not task.scored:
        return "-"
    return StyledText(f"{task.passed}/{task.scored}", "green" if task.passed == task.scored else "red")


def _format_pass_rate(report: Report) -> str:
    if not report.summary.interval:
        return "-"
    lower, upper = map(format_percent, report.summary.interval)
    return f"{format_percent(report.summary.pass_rate)} (95% interval {lower} to {upper})"


def _style_outcome(outcome: str) -> str:
    return style(outcome, fg=OUTCOME_COLORS.get(outcome, "yellow"))
