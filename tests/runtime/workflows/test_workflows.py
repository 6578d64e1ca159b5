"""Workflows: steps, replay, concurrency and waiting."""

import asyncio
import datetime
import random
from dataclasses import dataclass

import pytest
from support.waiting import wait_until

from loopbook import (
    Agent,
    AlreadyDecided,
    InDoubt,
    Limits,
    StepFailed,
    ToolContext,
    Usage,
    UsageError,
    Worker,
    tool,
    workflow,
)
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@dataclass
class Invoice:
    day: datetime.date
    tags: set[str]


@pytest.fixture
def effects():
    return []


@pytest.fixture
def store(effects):
    def store(value: object) -> int:
        effects.append(value)
        return len(effects)

    return store


def test_result_has_its_annotated_type_on_the_first_attempt_and_on_replay(journal):
    seen = []

    def load(day: datetime.date) -> list[Invoice]:
        return [Invoice(day, {"paid"})]

    @workflow
    async def nightly(flow, day: datetime.date) -> Invoice:
        seen.append(await flow.step("load", load, day))
        await flow.wait_for_event("go")
        return seen[-1][0]

    day = datetime.date(2027, 1, 8)
    assert nightly.run(day, id="r").status == "waiting"
    journal.emit("r", "go")
    assert nightly.run(day, id="r").output == Invoice(day, {"paid"})
    assert seen == [[Invoice(day, {"paid"})]] * 2


def test_steps_can_be_inserted_and_reordered_between_deploys(journal, store, effects):
    def build_workflow(names):
        async def nightly(flow) -> dict[str, int]:
            results = {name: await flow.step(name, store, name) for name in names}
            await flow.wait_for_event("go")
            return results

        return workflow(nightly)

    build_workflow("ab").run(id="r")
    journal.emit("r", "go")
    assert build_workflow("cba").resume("r").output == {"a": 1, "b": 2, "c": 3}
    assert effects == ["a", "b", "c"]


def test_changed_arguments_are_an_error_that_the_workflow_cannot_swallow(store, effects):
    values = iter([1, 2, 1])

    @workflow
    async def nightly(flow):
        try:
            await flow.step("store", store, next(values))
        except Exception:
            await flow.step("fallback", store, "fallback")
        await flow.wait_for_event("go")

    nightly.run(id="r")
    with pytest.raises(UsageError, match=r"'store' was recorded as store \{\"value\":1\}, but is now"):
        nightly.resume("r")
    assert (nightly.resume("r").status, effects) == ("waiting", [1])


def test_duplicate_name_is_an_error(store):
    @workflow
    async def nightly(flow):
        await flow.step("store", store, 1)
        await flow.step("store", store, 1)

    with pytest.raises(UsageError, match="Two steps are named 'store'"):
        nightly.run()


def test_exception_is_raised_again_on_replay():
    caught = []
    attempts = []

    def parse():
        attempts.append(1)
        raise KeyError("total")

    @workflow
    async def nightly(flow):
        try:
            await flow.step("parse", parse)
        except LookupError as error:
            caught.append((str(error), error.step, isinstance(error, StepFailed)))
        await flow.wait_for_event("go")

    nightly.resume(nightly.run().id)
    assert caught == [("Step 'parse' failed: KeyError: 'total'", "parse", True)] * 2
    assert attempts == [1]


def test_uncaught_step_error_fails_the_run():
    @workflow
    async def nightly(flow):
        async with asyncio.TaskGroup() as group:
            group.create_task(flow.step("divide", lambda: 1 / 0))

    run = nightly.run()
    assert (run.status, run.reason_code) == ("failed", "program_error")
    assert "ZeroDivisionError" in run.reason


def test_write_with_an_unknown_outcome_waits_for_a_person(journal, effects):
    def pay() -> int:
        effects.append("paid")
        raise InDoubt("The connection broke.")

    @workflow
    async def nightly(flow) -> int:
        return await flow.step("pay", pay)

    run = nightly.resume(nightly.run().id)
    assert [item.kind for item in run.pending] == ["in_doubt"]
    journal.resolve(run.pending[0].id, 7)
    assert (nightly.resume(run.id).output, effects) == (7, ["paid"])


def test_one_branch_waits_for_a_person_while_the_others_go_on(journal, store, effects):
    items = []

    @workflow(on_pending=items.append)
    async def nightly(flow) -> list[int]:
        async def run_other_branch():
            await flow.step("first", store, "first")
            return await flow.step("second", store, "second")

        return await asyncio.gather(flow.step("guarded", tool(approval=True)(store), "guarded"), run_other_branch())

    run = nightly.run()
    assert (run.status, effects, items) == ("waiting", ["first", "second"], run.pending)
    journal.approve(run.pending[0].id, args={"value": "edited"})
    assert nightly.resume(run.id).output == [3, 2]
    assert effects == ["first", "second", "edited"]


def test_concurrency_is_bounded():
    running = set()
    counts = []

    @tool(effect="read")
    async def fetch(index: int) -> int:
        running.add(index)
        await asyncio.sleep(0.02)
        counts.append(len(running))
        running.remove(index)
        return index

    @workflow(concurrency=3)
    async def nightly(flow) -> list[int]:
        return await asyncio.gather(*(flow.step(f"fetch:{index}", fetch, index) for index in range(8)))

    assert nightly.run().output == list(range(8))
    assert 1 < max(counts) <= 3


def test_race_has_the_same_winner_on_replay():
    orders = []
    second_has_finished = asyncio.Event()

    @tool(effect="read")
    async def fetch(name: str) -> str:
        if name == "first":
            await second_has_finished.wait()
        return name

    def watch(run, event):
        if event.kind == "call_finished":
            second_has_finished.set()

    @workflow(watchers=[watch])
    async def nightly(flow):
        tasks = [asyncio.create_task(flow.step(name, fetch, name)) for name in ("first", "second")]
        orders.append([await task for task in asyncio.as_completed(tasks)])
        await flow.wait_for_event("go")

    nightly.resume(nightly.run().id)
    assert orders == [["second", "first"]] * 2


def test_sleep_and_event_timeout_need_no_process(clock):
    @workflow
    async def nightly(flow) -> str:
        await flow.sleep("cool-off", 3_600)
        try:
            return await flow.wait_for_event("signed-off", timeout=60)
        except TimeoutError:
            return "timed out"

    statuses = [nightly.run(id="r").status]
    for seconds in (3_000, 600, 60):
        clock.advance(seconds)
        statuses.append(nightly.resume("r").status)
    assert (statuses, nightly.resume("r").output) == (["waiting"] * 3 + ["done"], "timed out")


def test_event_may_arrive_early_and_be_repeated(journal):
    @workflow
    async def nightly(flow) -> list[object]:
        return [await flow.wait_for_event("a"), await flow.wait_for_event("b")]

    nightly.run(id="r")
    for name in "bba":
        journal.emit("r", name, {"name": name})
    with pytest.raises(AlreadyDecided):
        journal.emit("r", "a", "other")
    assert nightly.resume("r").output == [{"name": "a"}, {"name": "b"}]
    assert journal.pending() == []


def test_event_name_may_be_long(journal):
    name = "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9000), 1_000)))  # 3,000 bytes

    @workflow
    async def nightly(flow) -> str:
        return await flow.wait_for_event(name)

    nightly.run(id="r")
    journal.emit("r", name, "payload")
    assert nightly.resume("r").output == "payload"


def test_finally_block_does_not_run_its_steps_when_the_workflow_is_suspended(journal, store, effects):
    @workflow
    async def nightly(flow):
        try:
            await flow.wait_for_event("go")
        finally:
            await flow.step("clean-up", store, "clean-up")

    nightly.run(id="r")
    assert effects == []
    journal.emit("r", "go")
    assert (nightly.resume("r").status, effects) == ("done", ["clean-up"])


@pytest.mark.parametrize("operation", [lambda: asyncio.sleep(1), lambda: asyncio.to_thread(print)])
def test_timers_and_threads_are_refused_outside_steps(operation):
    @workflow
    async def nightly(flow):
        await operation()

    with pytest.raises(UsageError, match="Move that code into a step"):
        nightly.run()


def test_agents_give_typed_output_and_share_one_budget():
    reply = Reply(calls=[call("final_answer", answer=4)], usage=Usage(1_000, 0))
    counter = Agent(ScriptedModel(*[reply] * 3), name="counter", output=int)

    @workflow(limits=Limits(tokens=2_010))
    async def nightly(flow) -> int:
        return sum([await flow.run_agent(f"count:{index}", counter, "Count.") for index in range(3)])

    run = nightly.run()
    assert (run.status, run.reason_code, run.usage.input_tokens) == ("stopped", "token_limit", 2_000)
    assert nightly.resume(run.id, limits=Limits()).output == 12


def test_workflow_is_a_tool_of_an_agent(journal, store, effects):
    @workflow
    async def publish(flow, page: str) -> int:
        """Publish a page."""
        return await flow.step("store", tool(approval=True)(store), page)

    model = ScriptedModel(call("publish", page="home"), "Published.")
    agent = Agent(model, tools=[publish.as_tool()])
    run = agent.run("Go.")
    journal.approve(run.pending[0].id)
    assert (agent.resume(run.id).calls[0].result, effects) == ("1", ["home"])
    declaration = model.requests[0]["tools"][0]["function"]
    assert (declaration["description"], list(declaration["parameters"]["properties"])) == ("Publish a page.", ["page"])


def test_cancel_interrupts_a_read_and_a_resume_repeats_it(journal):
    attempts = []

    @tool(effect="read")
    async def fetch(context: ToolContext) -> int:
        attempts.append(1)
        if len(attempts) == 1:
            await journal.acancel(context.run_id)
            await asyncio.Event().wait()
        return len(attempts)

    @workflow
    async def nightly(flow) -> int:
        return await flow.step("fetch", fetch)

    assert nightly.run(id="r").status == "cancelled"
    assert nightly.resume("r").output == 2


def test_time_limit_interrupts_a_read(clock):
    @tool(effect="read", timeout=None)
    async def fetch():
        clock.advance(100)
        await asyncio.Event().wait()

    @workflow(limits=Limits(seconds=50))
    async def nightly(flow):
        await flow.step("fetch", fetch)

    assert nightly.run().reason_code == "time_limit"


def test_worker_continues_a_workflow_after_its_sleep_and_its_event(journal, store, effects):
    @workflow
    async def nightly(flow, day: str) -> str:
        await flow.sleep("nap", 0.01)
        await flow.step("store", store, day)
        return await flow.wait_for_event("go")

    with Worker(nightly):
        nightly.submit("monday", id="r")
        journal.emit("r", "go", "signed")
        wait_until(lambda: journal.run("r").status == "done")
    assert (nightly.resume("r").output, effects) == ("signed", ["monday"])
