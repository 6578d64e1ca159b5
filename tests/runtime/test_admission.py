import asyncio
from collections import Counter

import pytest
from support.iterations import record_iterations

from loopbook import Agent, tool
from loopbook.journal.store import Store
from loopbook.runtime import admission
from loopbook.testing import ScriptedModel, call


async def record_admissions(task_count, is_busy, cancelled_indexes=()):
    """Return the iteration of the event loop in which each task was admitted, in order of admission."""
    return await record_iterations(
        lambda _: admission.wait_for_admission(lambda: is_busy), task_count, cancelled_indexes
    )


@pytest.mark.parametrize(("is_busy", "expected_counts"), [(False, [16, 16, 4]), (True, [1] * 36)])
def test_burst_starts_in_order_over_several_iterations(is_busy, expected_counts):
    iterations = asyncio.run(record_admissions(36, is_busy))
    assert list(iterations) == list(range(36))
    assert list(Counter(iterations.values()).values()) == expected_counts


def test_cancelled_waiters_do_not_block_later_ones():
    iterations = asyncio.run(record_admissions(60, True, cancelled_indexes=range(16, 59)))
    assert list(iterations) == [*range(16), 59]


def test_admission_does_not_limit_concurrency(monkeypatch):
    monkeypatch.setattr(Store, "has_commit_backlog", lambda _: True)
    barrier = asyncio.Barrier(30)

    @tool(effect="read")
    async def wait_for_others():
        await barrier.wait()

    async def run_all():
        agents = [Agent(ScriptedModel(call("wait_for_others"), "Done."), tools=[wait_for_others]) for _ in range(30)]
        return await asyncio.gather(*(agent.arun("Go.") for agent in agents))

    assert [run.output for run in asyncio.run(run_all())] == ["Done."] * 30


def test_burst_on_one_journal_finishes():
    agent = Agent(ScriptedModel(then="Done."))
    run_count = 3 * admission.MAX_STARTS_PER_ITERATION

    async def run_all():
        async with asyncio.timeout(20):
            return await asyncio.gather(*(agent.arun("Go.") for _ in range(run_count)))

    assert [run.output for run in asyncio.run(run_all())] == ["Done."] * run_count
