"""Agents and processes that several of the journal's test files use."""

import asyncio
import subprocess
import sys
from collections import Counter
from itertools import product

import pytest

from loopbook import Agent, ToolContext, tool
from loopbook.journal.ranking import list_sorted_runs
from loopbook.journal.repository import RunFilter
from loopbook.testing import ScriptedModel, call


def run_cli_process(*arguments, **options):
    command = [sys.executable, "-m", "loopbook", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, input="", **options)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=40)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def build_writing_agent(effects, step_count, journal=None, approval=False):
    """Return an agent that makes one write per step, and appends each to `effects`."""

    @tool(approval=approval)
    def write(n: int, context: ToolContext):
        effects.append((context.run_id, n))

    def reply(request):
        result_count = sum(message["role"] == "tool" for message in request["messages"])
        return call("write", n=result_count) if result_count < step_count else "done"

    return Agent(ScriptedModel(then=reply), tools=[write], journal=journal)


def assert_calls_agree(journal):
    """Compare the view `calls` and `stats` with the state of each run. Return the view's values of `finished_by`."""
    expected_rows = []
    for run in journal.runs(children=True):
        fork = run.state.lifecycle.forked
        for state in run.state.calls.all:
            if result := state.result:
                is_inherited = bool(fork) and state.result_seq < fork.seq
                text = result.text.replace("\0", "\ufffd") if journal.is_shared else result.text
                outcome = (state.call.arguments, text, state.effect is not None)
                expected_rows.append((run.id, *state.path, is_inherited, result.tool, result.is_error, *outcome))
    query = (
        "SELECT run_id, step, position, inherited, tool, is_error, arguments, result, seconds IS NOT NULL, finished_by"
        " FROM calls ORDER BY run_id, step, position"
    )
    rows = journal.db.read(lambda sql: list(sql(query)))
    assert [row[:-1] for row in rows] == sorted(expected_rows)

    counts = Counter(
        (tool_name, is_error) for _, _, _, is_inherited, tool_name, is_error, *_ in expected_rows if not is_inherited
    )
    assert {group.name: (group.calls.count, group.calls.errors) for group in journal.stats("tool")} == {
        tool_name: (counts[tool_name, False] + counts[tool_name, True], counts[tool_name, True])
        for tool_name, _ in counts
    }
    return [row[-1] for row in rows]


def assert_orders_agree(journal):
    """Compare the orders of the runs with the costs and durations that `listing` reports."""
    summaries = {summary.id: summary for summary in journal.listing(journal.runs(children=True))}
    values_by_column = {
        "cost": {run_id: summary.cost for run_id, summary in summaries.items()},
        "duration": {run_id: summary.updated - summary.started for run_id, summary in summaries.items()},
    }
    for (column, values), is_ascending, limit in product(values_by_column.items(), (False, True), (1, 100)):
        known_values = sorted((value for value in values.values() if value is not None), reverse=not is_ascending)
        expected_values = known_values + [None] * (len(values) - len(known_values))
        runs = list_sorted_runs(journal.db, RunFilter(include_children=True), column, is_ascending, limit)
        assert [values[run.id] for run in runs] == pytest.approx(expected_values[:limit])


async def run_concurrently(agent, run_ids):
    return await asyncio.gather(*(agent.arun("go", id=run_id) for run_id in run_ids))
