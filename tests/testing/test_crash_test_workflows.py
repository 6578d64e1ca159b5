"""`crash_test` on a workflow."""

import asyncio

import pytest

from loopbook import Agent, UsageError, tool, workflow
from loopbook.testing import ScriptedModel, call, crash_test, replay


def build_workflow(effects, effect="write"):
    @tool(effect=effect)
    async def store(value: str) -> str:
        effects.append(value)
        return value.upper()

    def create_reply(request):
        last_message = request["messages"][-1]
        return call("store", value=last_message["content"]) if last_message["role"] == "user" else "Stored."

    clerk = Agent(ScriptedModel(then=create_reply), name="clerk", tools=[store])

    @workflow
    async def nightly(flow, day: str) -> list[str]:
        async def run_branch(name):
            return await flow.run_agent(f"clerk:{name}", clerk, await flow.step(name, store, name))

        results = await asyncio.gather(run_branch("a"), run_branch("b"))
        await flow.sleep("cool-off", 3_600)
        return [day, *results, await flow.wait_for_event("go")]

    return nightly


@pytest.mark.slow
def test_concurrent_steps_and_agents_survive_every_fault():
    effects = []
    report = crash_test(build_workflow(effects), {"day": "monday"}, effects=lambda: effects)
    assert report.problems == []
    assert len(effects) == 4 * (report.cuts + 2)


@pytest.mark.slow
def test_step_that_is_wrongly_declared_idempotent_is_reported():
    effects = []
    report = crash_test(lambda: build_workflow(effects, "idempotent"), "monday", effects=lambda: effects)
    assert any(problem.endswith("repeated effect: 'a'") for problem in report.problems)
    assert any(problem.endswith("repeated effect: 'A'") for problem in report.problems)


def test_replay_refuses_a_workflow():
    nightly = build_workflow([])
    with pytest.raises(UsageError, match="is a workflow"):
        replay(nightly, nightly.run("monday"))
