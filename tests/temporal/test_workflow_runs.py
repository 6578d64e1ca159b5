"""The Temporal worker executes a workflow that is submitted or scheduled, and a script."""

import asyncio

import pytest
from support.scripts import ScriptJob
from support.waiting import await_until

from loopbook import UsageError, temporal, workflow

pytestmark = pytest.mark.slow


def test_submitted_and_scheduled_workflows_are_executed(cluster):
    @workflow
    async def nightly(flow, count: int, needs_event: bool = False) -> int:
        await flow.sleep("nap", 0.1)
        return count * (await flow.wait_for_event("go") if needs_event else 2)

    def load_outputs():
        return {run.output for run in nightly.journal.runs(status="done")}

    with pytest.raises(UsageError, match="count"):
        temporal.schedule(nightly, {"count": "many"}, cron="0 8 * * *")
    temporal.submit(nightly, {"count": 3, "needs_event": True}, id="r")
    schedule = temporal.schedule(nightly, {"count": 5}, cron="@every 2s")

    async def execute_runs():
        worker = temporal.Worker(nightly)
        task = asyncio.create_task(worker.arun())
        await await_until(lambda: any(item.tool == "wait_for_event" for item in nightly.journal.pending()))
        await nightly.journal.aemit("r", "go", 7)
        await await_until(lambda: load_outputs() == {"21", "10"})
        worker.stop()
        await task

    asyncio.run(execute_runs())
    temporal.unschedule(schedule.id)


def test_script_continues_after_its_approval(cluster):
    job = ScriptJob()
    temporal.submit(job.agent, "Go.", id="r")

    async def execute_run():
        worker = temporal.Worker(job.agent)
        task = asyncio.create_task(worker.arun())
        try:
            await asyncio.to_thread(job.approve_and_check, "r")
        finally:
            worker.stop()
            await task

    asyncio.run(execute_run())
