"""Workflows with the repeat guard, cancellation, the queue, the SQL views and evals."""

import asyncio
from contextlib import suppress

import pytest

from loopbook import Agent, StepFailed, UsageError, tool, workflow
from loopbook.evals import evaluate
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def double(number: int) -> int:
    return 2 * number


def build_workflow():
    async def nightly(flow) -> list[int]:
        return await asyncio.gather(*(flow.step(f"double:{number}", double, number) for number in (1, 2)))

    return workflow(nightly)


def test_failed_step_does_not_block_another_with_equal_arguments():
    @workflow
    async def nightly(flow) -> float:
        for divisor in (0, 2):
            with suppress(StepFailed):
                return await flow.step(f"divide:{divisor}", lambda: 1 / divisor)  # noqa: B023
        return 0

    assert nightly.run().output == 0.5


@pytest.mark.parametrize("is_waiting", [False, True])
def test_resume_revives_the_agents_of_a_cancelled_workflow(journal, is_waiting):
    @tool(effect="read", approval=is_waiting)
    async def fetch():
        await journal.acancel("r")
        await asyncio.Event().wait()

    clerk = Agent(ScriptedModel(call("fetch"), "Finished."), name="clerk", tools=[fetch])

    @workflow
    async def nightly(flow) -> str:
        return await flow.run_agent("clerk", clerk, "Go.")

    nightly.run(id="r")
    journal.cancel("r")
    assert nightly.run(id="r").status == "cancelled"
    run = nightly.resume("r")
    assert (run.output, len(run.children)) == ("Finished.", 1)


def test_calls_view_has_names_and_arguments(journal):
    build_workflow().run()
    rows = journal.db.read(lambda sql: list(sql("SELECT name, arguments, result FROM calls ORDER BY position")))
    assert rows == [("double:1", '{"number":1}', "2"), ("double:2", '{"number":2}', "4")]
    assert [(group.name, group.calls.count) for group in journal.stats("tool")] == [("double", 2)]


def test_listing_counts_the_steps(journal):
    build_workflow().run()
    assert [summary.steps for summary in journal.listing(journal.runs())] == [2]


def test_submit_of_a_finished_run_has_typed_output():
    nightly = build_workflow()
    nightly.run(id="r")
    assert nightly.submit(id="r").output == [2, 4]


def test_operations_that_need_a_model_are_refused(journal):
    nightly = build_workflow()
    nightly.run(id="r")
    with pytest.raises(UsageError, match="is a workflow"):
        journal.fork("r", 0)
    with pytest.raises(UsageError, match="is a workflow"):
        nightly.agent.submit_message("r", "Hello")
    with pytest.raises(UsageError, match="is a workflow"):
        evaluate(nightly, [{"prompt": "{}"}])
