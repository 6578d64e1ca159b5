"""A workflow's code sees a result only after its commit."""

import asyncio

import pytest

from loopbook import tool, workflow
from loopbook.journal.commits import GroupCommitter
from loopbook.journal.event_batch import EventBatch

pytestmark = pytest.mark.journal_contract


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_result_is_not_delivered_while_its_commit_is_in_flight(monkeypatch, effect):
    committed_positions = []
    write = GroupCommitter.write

    async def write_slowly(committer, run_id, work, **options):
        rows = work.rows if isinstance(work, EventBatch) else []
        positions = [row.event.position for row in rows if row.event.kind == "call_finished"]
        if positions:
            await asyncio.sleep(0.02)  # the driver polls meanwhile
        result = await write(committer, run_id, work, **options)
        committed_positions.extend(positions)
        return result

    monkeypatch.setattr(GroupCommitter, "write", write_slowly)
    monkeypatch.setattr("loopbook.runtime.programs.driver.POLL_SECONDS", 0.001)

    @tool(effect=effect)
    async def fetch() -> int:
        return 1

    @workflow
    async def pipeline(flow) -> list[int]:
        await flow.step("fetch", fetch)
        return list(committed_positions)

    assert pipeline.run().output == [1]
