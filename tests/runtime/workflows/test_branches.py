"""Workflows: branches that are cancelled, decided or abandoned while other calls are in flight."""

import asyncio

import pytest
from support.waiting import await_until

from loopbook import Agent, Deferred, InDoubt, Limits, ToolContext, UsageError, tool, workflow
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read", timeout=20)
async def block_forever():
    await asyncio.Event().wait()


def test_step_cannot_mutate_the_values_of_the_workflow(journal):
    def pop_item(items: list[int]) -> int:
        return items.pop()

    @workflow
    async def nightly(flow) -> list[int]:
        items = [1, 2]
        await flow.step("pop", pop_item, items)
        return items

    assert nightly.run().output == [1, 2]


def test_generator_argument_is_refused_and_not_consumed():
    @workflow
    async def nightly(flow):
        await flow.step("total", lambda numbers: sum(numbers), (number for number in range(3)))

    with pytest.raises(UsageError, match="generator"):
        nightly.run()


def test_queued_writes_do_not_start_after_their_task_group_has_failed():
    started = []

    def store(index: int):
        started.append(index)
        raise ValueError("The table is missing.")

    @workflow
    async def nightly(flow):
        async with asyncio.TaskGroup() as group:
            for index in range(20):
                group.create_task(flow.step(f"store:{index}", store, index))

    assert nightly.run().status == "failed"
    assert started == [0]


def test_queued_writes_do_not_start_after_the_time_limit(clock):
    started = []

    async def store(index: int):
        started.append(index)
        clock.advance(60)

    @workflow(limits=Limits(seconds=50))
    async def nightly(flow):
        await asyncio.gather(*(flow.step(f"store:{index}", store, index) for index in range(3)))

    assert (nightly.run(id="r").reason_code, started) == ("time_limit", [0])
    assert (nightly.resume("r", limits=Limits()).status, started) == ("done", [0, 1, 2])


def test_sleep_wins_a_race_against_a_read_in_flight():
    @workflow
    async def nightly(flow) -> bool:
        timer = asyncio.create_task(flow.sleep("timer", 0.01))
        read = asyncio.create_task(flow.step("read", block_forever))
        done, _ = await asyncio.wait([timer, read], return_when=asyncio.FIRST_COMPLETED)
        return done == {timer}

    run = nightly.run()
    assert run.output is True
    assert run.calls[1].result.startswith("Abandoned")


@pytest.mark.parametrize("kind", ["approval", "event", "deferred"])
def test_branch_continues_while_another_step_is_in_flight(journal, kind):
    has_continued = asyncio.Event()

    @tool(effect="read", timeout=20)
    async def wait_for_other_branch():
        await has_continued.wait()

    async def notify():
        has_continued.set()

    def start_job() -> int:
        raise Deferred

    async def decide(pending):
        match kind:
            case "approval":
                await journal.aapprove(pending.id)
            case "event":
                await journal.aemit(pending.run_id, "go")
            case "deferred":
                await journal.acomplete(pending.key, 7)

    async def run_branch(flow):
        match kind:
            case "approval":
                await flow.step("guarded", tool(name="guarded", approval=True)(lambda: None))
            case "event":
                await flow.wait_for_event("go")
            case "deferred":
                assert await flow.step("job", start_job) == 7
        await flow.step("notify", notify)

    @workflow(on_pending=decide)
    async def nightly(flow):
        await asyncio.gather(flow.step("wait", wait_for_other_branch), run_branch(flow))

    assert nightly.run().status == "done"


def test_approval_of_a_sub_agent_blocks_only_its_branch(journal):
    effects = []

    def publish(page: str):
        effects.append(page)

    guarded = tool(name="guarded", approval=True)(lambda: effects.append("guarded"))
    editor = Agent(ScriptedModel(call("guarded"), "Published."), name="editor", tools=[guarded])

    @workflow
    async def nightly(flow) -> list[str | None]:
        return await asyncio.gather(flow.run_agent("edit", editor, "Go."), flow.step("publish", publish, "home"))

    run = nightly.run()
    assert (run.status, effects) == ("waiting", ["home"])
    journal.approve(run.pending[0].id)
    assert (nightly.resume(run.id).output, effects) == (["Published.", None], ["home", "guarded"])


def test_write_in_doubt_keeps_the_run_waiting_after_its_step_is_removed(journal):
    def pay() -> None:
        raise InDoubt

    def build_workflow(has_step):
        async def nightly(flow):
            if has_step:
                await flow.step("pay", pay)

        return workflow(nightly)

    build_workflow(True).run(id="r")
    run = build_workflow(False).resume("r")
    assert [item.kind for item in run.pending] == ["in_doubt"]
    journal.resolve(run.pending[0].id, "Done.")
    assert build_workflow(False).resume("r").status == "done"


def test_any_resolution_fits_a_step_that_returns_none(journal):
    def pay() -> None:
        raise InDoubt

    @workflow
    async def nightly(flow):
        await flow.step("pay", pay)

    journal.resolve(nightly.run(id="r").pending[0].id, "Done.")
    assert nightly.resume("r").status == "done"


def test_reconcile_gives_a_typed_result():
    @tool(reconcile=lambda cents: {"cents": cents})
    def pay(cents: int) -> dict[str, int]:
        raise InDoubt

    @workflow
    async def nightly(flow) -> int:
        return (await flow.step("pay", pay, 5))["cents"]

    assert nightly.run().output == 5


@pytest.mark.usefixtures("short_grace_period")
def test_cancel_leaves_an_interrupted_write_in_doubt(journal):
    started = []

    async def pay(index: int, context: ToolContext):
        started.append(index)
        if index == 0:
            await journal.acancel(context.run_id)
            await asyncio.Event().wait()

    @workflow
    async def nightly(flow):
        await asyncio.gather(*(flow.step(f"pay:{index}", pay, index) for index in range(3)))

    assert (nightly.run(id="r").status, started) == ("cancelled", [0])
    [pending] = nightly.resume("r").pending
    journal.resolve(pending.id, "paid")
    assert (nightly.resume("r").status, started) == ("done", [0, 1, 2])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("verdict", ["approve", "expire"])
def test_agent_continues_while_another_step_is_in_flight(journal, verdict, depth):
    has_continued = asyncio.Event()
    effects = []
    guarded = tool(name="guarded", approval=True, approval_timeout=0.05 if verdict == "expire" else None)
    editor = Agent(ScriptedModel(call("guarded"), "Done."), name="editor", tools=[guarded(lambda: effects.append(1))])
    if depth == 2:
        editor = Agent(ScriptedModel(call("editor", task="Go."), "Done."), name="chief", tools=[editor.as_tool()])

    @tool(effect="read", timeout=20)
    async def decide_and_wait(context: ToolContext):
        def is_paused():
            return any(event.kind == "call_paused" for event in context.run.events)

        await await_until(is_paused)
        if verdict == "approve":
            [pending] = await journal.apending()
            await journal.aapprove(pending.id)
        await has_continued.wait()

    async def notify():
        has_continued.set()

    async def run_branch(flow):
        await flow.run_agent("edit", editor, "Go.")
        await flow.step("notify", notify)

    @workflow
    async def nightly(flow):
        await asyncio.gather(flow.step("wait", decide_and_wait), run_branch(flow))

    assert nightly.run().status == "done"
    assert effects == ([1] if verdict == "approve" else [])


@pytest.mark.parametrize("completes_before_resume", [False, True])
def test_deferred_write_keeps_its_key_across_a_cancel(journal, completes_before_resume):
    keys = []

    def start_export(context: ToolContext) -> int:
        keys.append(context.key)
        raise Deferred

    @workflow
    async def nightly(flow) -> int:
        return await flow.step("export", start_export)

    nightly.run(id="r")
    journal.cancel("r")
    assert nightly.run(id="r").status == "cancelled"
    if not completes_before_resume:
        assert [item.key for item in nightly.resume("r").pending] == keys
    journal.complete(keys[0], 7)
    assert (nightly.resume("r").output, len(keys)) == (7, 1)
