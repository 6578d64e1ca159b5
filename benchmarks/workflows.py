"""Measure the CPU cost of workflow steps, of a resume, and of sequential waits.

    python benchmarks/workflows.py [--journal URL] [--dbos PYTHON]

`--dbos` is the interpreter of a virtual environment with DBOS, which then runs the same steps on the same kind of
database. Figures are the CPU time of the client process.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

from loopbook import Agent, Deferred, Journal, Worker, tool, workflow
from loopbook.journal.state_cache import state_cache
from loopbook.journal.subscription import MAX_SEQ
from loopbook.testing import ScriptedModel

ROUND_COUNT = 7
STEP_COUNT = 1_000
RESUMED_STEP_COUNT = 10_000
WAIT_COUNTS = (100, 1_000)
WAIT_KINDS = ("events", "sleeps", "approvals", "deferred results", "events after an agent")
SLEEP_SECONDS = 0.003

DBOS_PROGRAM = """
import asyncio, sys, time
from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "enable_otlp": False, "log_level": "ERROR"})

@DBOS.step()
async def increment(value):
    return value + 1

@DBOS.workflow()
async def count(step_count):
    value = 0
    for _ in range(step_count):
        value = await increment(value)
    return value

async def main():
    await count(3)
    started = time.process_time()
    assert await count(int(sys.argv[2])) == int(sys.argv[2])
    print(time.process_time() - started)

DBOS.launch()
asyncio.run(main())
"""


async def increment(value: int) -> int:
    return value + 1


def build_counter(journal, effect):
    step_function = tool(effect=effect)(increment)

    @workflow(journal=journal)
    async def count(flow, step_count: int, should_wait: bool = False) -> int:
        value = 0
        for index in range(step_count):
            value = await flow.step(f"increment:{index}", step_function, value)
        if should_wait:
            await flow.wait_for_event("go")
        return value

    return count


async def measure_steps(journal, effect):
    count = build_counter(journal, effect)
    await count.arun(3)
    started = time.process_time()
    assert (await count.arun(STEP_COUNT)).output == STEP_COUNT
    return time.process_time() - started


async def measure_resume(journal):
    """A new `Workflow` object shares nothing with the one that ran the steps, as after a deploy."""
    run_id = (await build_counter(journal, "read").arun(RESUMED_STEP_COUNT, should_wait=True)).id
    await journal.aemit(run_id, "go")
    state_cache.clear()
    count = build_counter(journal, "read")
    started = time.process_time()
    assert (await count.aresume(run_id)).output == RESUMED_STEP_COUNT
    return time.process_time() - started


async def defer(index: int) -> None:
    raise Deferred


guarded_increment = tool(approval=True)(increment)
clerk = Agent(ScriptedModel(then="Filed."), name="clerk")


def build_waiter(journal, kind, on_pending=None):
    @workflow(journal=journal, on_pending=on_pending)
    async def wait(flow, wait_count: int) -> None:
        for index in range(wait_count):
            name = str(index)
            if kind == "events after an agent":
                await flow.run_agent(f"file:{index}", clerk, "Go.")
            match kind:
                case "sleeps":
                    await flow.sleep(name, SLEEP_SECONDS)
                case "approvals":
                    await flow.step(name, guarded_increment, index)
                case "deferred results":
                    await flow.step(name, defer, index)
                case _:
                    await flow.wait_for_event(name)

    return wait


async def end_wait(journal, pending):
    match pending.tool:
        case "sleep":
            await asyncio.sleep(SLEEP_SECONDS)
        case "increment":
            await journal.aapprove(pending.id)
        case "defer":
            await journal.acomplete(pending.key, None)
        case _:
            await journal.aemit(pending.run_id, pending.args["name"])


async def measure_waits(journal, wait_count, kind):
    wait = build_waiter(journal, kind)
    run_id = uuid.uuid4().hex
    started = time.process_time()
    while (run := await wait.arun(wait_count, id=run_id)).status == "waiting":
        await end_wait(journal, run.pending[0])
    assert run.status == "done"
    return time.process_time() - started


async def measure_waits_in_worker(journal, wait_count, kind):
    """Each wait ends after the worker has released the run, so each costs a dispatch."""
    items = asyncio.Queue()
    wait = build_waiter(journal, kind, on_pending=partial(put_item, items))
    started = time.process_time()
    async with Worker(wait):
        run = await wait.asubmit(wait_count)
        for _ in range(wait_count):
            pending = await items.get()
            async for _ in journal.asubscribe(run.id, after=MAX_SEQ):  # `await_run` would also load the whole run
                pass
            await end_wait(journal, pending)
        assert (await journal.await_run(run.id)).status == "done"
    return time.process_time() - started


async def put_item(items, pending):
    items.put_nowait(pending)


def measure_dbos(python, url):
    command = [python, "-c", DBOS_PROGRAM, url, str(STEP_COUNT)]
    return float(subprocess.check_output(command, env=os.environ | {"DO_NOT_TRACK": "1"}).split()[-1])


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--journal", help="the URL of an empty PostgreSQL database; by default SQLite")
    parser.add_argument("--dbos", metavar="PYTHON")
    parser.add_argument("--steps-only", action="store_true", help="skip the resume and the waits")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        journal = Journal(arguments.journal or Path(directory, "journal.db"))
        dbos_url = arguments.journal or f"sqlite:///{directory}/dbos.db"
        await report_steps(journal, partial(measure_dbos, arguments.dbos, dbos_url) if arguments.dbos else None)
        if arguments.steps_only:
            return
        print(f"resume after {RESUMED_STEP_COUNT:,} steps: {await measure_resume(journal):.2f} s")
        for kind in WAIT_KINDS:
            await report_waits(f"sequential {kind}", partial(measure_waits, journal, kind=kind))
        await report_waits("approvals through a worker", partial(measure_waits_in_worker, journal, kind="approvals"))


async def report_steps(journal, measure_peer):
    """The workloads alternate, so that drift in the machine's speed favors none of them."""
    rounds = []
    for _ in range(ROUND_COUNT):
        seconds = {effect: await measure_steps(journal, effect) for effect in ("read", "write")}
        rounds.append(seconds | {"DBOS": measure_peer()} if measure_peer else seconds)
    for label in rounds[0]:
        line = f"{label} step: {statistics.median(seconds[label] for seconds in rounds) / STEP_COUNT * 1e3:.2f} ms"
        if measure_peer and label != "DBOS":
            ratios = [seconds[label] / seconds["DBOS"] for seconds in rounds]
            line += f", {statistics.median(ratios):.2f} of DBOS ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


async def report_waits(label, measure):
    for wait_count in WAIT_COUNTS:
        print(f"{wait_count:,} {label}: {await measure(wait_count):.2f} s")


if __name__ == "__main__":
    asyncio.run(main())
