"""A watcher receives each committed event once and in order, wherever the run's task is cancelled."""

import asyncio
from collections import defaultdict

import pytest

from loopbook import Agent, Delta, tool
from loopbook.testing import Reply, ScriptedModel, call

RUN_COUNT = 16


@tool(effect="read")
async def look_up(number: int) -> int:
    return number


def reply(request):
    if request["messages"][-1]["role"] == "tool":
        return "Done."
    return Reply(calls=[call("look_up", number=1), call("look_up", number=2)])


@pytest.mark.journal_contract
@pytest.mark.parametrize("trigger_kind", ["configured", "replied", "call_started", "call_finished", "last_reply"])
def test_cancellation_during_a_commit_loses_no_event(journal, trigger_kind):
    seqs_by_run_id = defaultdict(list)
    tasks = {}

    def cancel_later(task, iteration_count):
        if iteration_count:
            asyncio.get_running_loop().call_soon(cancel_later, task, iteration_count - 1)
        else:
            task.cancel()

    def record_event(run, event):
        if isinstance(event, Delta):
            return
        seqs_by_run_id[run.id].append(event.seq)
        kind = "last_reply" if event.kind == "replied" and not event.calls else event.kind
        if kind == trigger_kind and (task := tasks.pop(run.id, None)):
            cancel_later(task, int(run.id) % 8)

    agent = Agent(ScriptedModel(then=reply), tools=[look_up], watchers=[record_event])

    async def run_all():
        tasks.update({str(index): asyncio.create_task(agent.arun("Go.", id=str(index))) for index in range(RUN_COUNT)})
        return await asyncio.gather(*tasks.values(), return_exceptions=True)

    assert any(isinstance(outcome, asyncio.CancelledError) for outcome in asyncio.run(run_all()))
    assert seqs_by_run_id == {run.id: list(range(len(run.events))) for run in journal.runs()}
