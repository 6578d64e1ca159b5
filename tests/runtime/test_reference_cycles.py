import asyncio
import gc
import weakref

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call


@tool(effect="read")
def read_value() -> str:
    return "42"


def write_value() -> str:
    return "stored"


def test_finished_run_is_freed_without_garbage_collection():
    model = ScriptedModel(call("read_value"), call("write_value"), "Done.")
    agent = Agent(model, tools=[read_value, write_value])

    async def run_agent():
        run = await agent.arun("Go.")
        assert run.output == "Done."
        return weakref.ref(run.view._state)

    gc.disable()
    try:
        assert asyncio.run(run_agent())() is None
    finally:
        gc.enable()
