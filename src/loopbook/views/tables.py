"""Run listings, search hits and statistics as terminal lines."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from click import style

from .._internal.clock import get_clock
from ..console.rendering import Cell, StyledText, measure_width, render_table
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
from .styles import PENDING_LABELS, get_status_color, style_dim

if TYPE_CHECKING:
    from ..journal.listing import RunSummary
    from ..journal.run import Pending
    from ..journal.search.query import Hit
    from ..journal.stats import Group, Outcomes

MIN_TEXT_WIDTH = 30
RUN_HEADINGS = ["RUN", "AGENT", "STATUS", "STARTED", "STEPS", "TOKENS", "COST"]
USAGE_HEADINGS = ["COST", "TOKENS IN", "CACHED", "OUT"]
LATENCY_HEADINGS = ["P50", "P95", "P99"]


def format_run_table(runs: Sequence[RunSummary], terminal_width: int) -> Iterator[str]:
    """Yield a line for each run, followed by its pending items. The prompt fills the remaining width."""
    heading, *lines = render_table(RUN_HEADINGS, [_build_run_cells(run) for run in runs], right_aligned=range(4, 7))
    prompt_width = max(MIN_TEXT_WIDTH, terminal_width - measure_width(heading) - 2)
    message_width = max(MIN_TEXT_WIDTH, terminal_width - 20)
    yield f"{heading}  {style_dim('PROMPT')}"
    for run, line in zip(runs, lines, strict=True):
        yield f"{line}  {format_single_line(run.prompt, prompt_width)}"
        for item in run.pending:
            yield style(f"  └ {_describe_pending_item(item)}", fg="yellow")
            for message in item.messages:
                yield style(f"    Unread message: {format_single_line(message, message_width)}", fg="yellow")


def _build_run_cells(run: RunSummary) -> list[Cell]:
    return [
        run.id,
        format_name(run.agent),
        StyledText(run.status, get_status_color(run.status)),
        format_timestamp(run.started),
        f"{run.steps:,}",
        f"{run.usage.total_tokens:,}",
        format_cost(run.cost),
    ]


def format_hit(hit: Hit, *, bracket_matches: bool) -> Iterator[str]:
    """Yield a heading and the snippet. `bracket_matches` marks the matches in output that has no color."""
    source = hit.role
    if hit.tool:
        source += f" {format_name(hit.tool)}"
    if hit.is_error:
        source += " (error)"
    run_id = style(escape_control_characters(hit.run_id), bold=True)
    details = style_dim(f"{format_name(hit.agent)}, {hit.status}, {format_timestamp(hit.at)}")
    yield f"{run_id}  step {hit.step}  {style(source, fg='cyan')}  {details}"

    line = "  "
    offset = 0
    for start, end in hit.highlights:
        match = escape_control_characters(hit.snippet[start:end])
        line += escape_control_characters(hit.snippet[offset:start])
        line += style(f"«{match}»" if bracket_matches else match, fg="yellow", bold=True)
        offset = end
    yield line + escape_control_characters(hit.snippet[offset:])


def format_pending_list(items: Sequence[Pending], terminal_width: int) -> Iterator[str]:
    """Yield a line for each item, followed by its arguments."""
    for item in items:
        yield style(_describe_pending_item(item), fg="yellow")
        arguments = json.dumps(item.args, ensure_ascii=False)
        yield f"    {format_single_line(arguments, max(MIN_TEXT_WIDTH, terminal_width - 4))}"


def _describe_pending_item(item: Pending) -> str:
    """Name the argument that the deciding command takes: the id, or the key of a deferred call."""
    if item.kind == "deferred":
        description = f"{format_name(item.tool)} waits for its result: {item.key}"
    else:
        description = f"{format_name(item.tool)} {PENDING_LABELS[item.kind]}: {escape_control_characters(item.id)}"
    if item.expires_at is None:
        return description
    verb = "expires" if item.expires_at > get_clock().time() else "expired"
    return f"{description} ({verb} {format_timestamp(item.expires_at, '%Y-%m-%d %H:%M')})"


def format_stats_table(grouping: str, groups: Sequence[Group]) -> list[str]:
    headings = [escape_control_characters(grouping.upper()), "RUNS"]
    if grouping != "tool":
        headings += [*USAGE_HEADINGS, "REQUESTS", "ERRORS", *LATENCY_HEADINGS]
    if grouping != "model":
        headings += ["CALLS", "ERRORS"]
    if grouping == "tool":
        headings += LATENCY_HEADINGS
    rows = [_build_stats_cells(grouping, group) for group in groups]
    lines = render_table(headings, rows, right_aligned=range(1, len(headings)))
    unpriced_count = sum(group.unpriced for group in groups)
    if unpriced_count:
        lines.append(style_dim(f"No price is known for {format_count(unpriced_count, 'request')}."))
    return lines


def _build_stats_cells(grouping: str, group: Group) -> list[str]:
    cells = [format_name(group.name or "(none)"), f"{group.runs:,}"]
    if grouping != "tool":
        cells += _build_usage_cells(group) + _build_count_cells(group.requests) + _build_latency_cells(group.requests)
    if grouping != "model":
        cells += _build_count_cells(group.calls)
    if grouping == "tool":
        cells += _build_latency_cells(group.calls)
    return cells


def _build_usage_cells(group: Group) -> list[str]:
    is_partly_priced = group.unpriced and group.known_cost
    cost = f"{format_cost(group.known_cost)} + unknown" if is_partly_priced else format_cost(group.cost)
    usage = group.usage
    return [cost, f"{usage.input_tokens:,}", format_percent(group.cache_hit_rate), f"{usage.output_tokens:,}"]


def _build_count_cells(outcomes: Outcomes) -> list[str]:
    return [f"{outcomes.count:,}", format_percent(outcomes.error_rate)]


def _build_latency_cells(outcomes: Outcomes) -> list[str]:
    percentiles = (outcomes.p50, outcomes.p95, outcomes.p99)
    return ["-" if seconds is None else format_duration(seconds) for seconds in percentiles]
