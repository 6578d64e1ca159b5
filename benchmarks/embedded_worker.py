"""Latency and idle CPU of the embedded worker and of subscriptions: python benchmarks/embedded_worker.py [--postgres]

"submit" is the duration of `asubmit`, which syncs the journal. "start" is the time from that call to the run's
`resumed` event. "event" is the time from the creation of a
`call_finished` event to its arrival at a subscriber that is already waiting. The scripted model replies immediately.
"""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from loopbook import Agent, Worker, tool
from loopbook.testing import ScriptedModel, call

RUN_COUNT = 40
IDLE_SECONDS = 3
IDLE_SUBSCRIBER_COUNT = 200


@tool(effect="read")
async def pause() -> str:
    await asyncio.sleep(random.uniform(0.02, 0.06))  # so that the event has a random phase in the poll interval
    return "ok"


def build_reply(request):
    return "Done." if request["messages"][-1]["role"] == "tool" else call("pause")


def build_agent(name="benchmark"):
    return Agent(ScriptedModel(then=build_reply), tools=[pause], name=name)


async def measure_latencies(label, agent):
    latencies = {"submit": [], "start": [], "event": []}
    await agent.journal.await_run((await agent.asubmit("Warm up.")).id)
    for _ in range(RUN_COUNT):
        await asyncio.sleep(random.uniform(0, 0.05))
        submitted_at = time.time()
        run = await agent.asubmit("Go.")
        latencies["submit"].append(time.time() - submitted_at)
        async for item in agent.journal.asubscribe(run.id):
            if item.kind == "resumed":
                latencies["start"].append(item.at - submitted_at)
            elif item.kind == "call_finished":
                latencies["event"].append(time.time() - item.at)
    for name, seconds in latencies.items():
        cut_points = statistics.quantiles(seconds, n=20)
        print(f"{label:<16}{name:<7}median {cut_points[9] * 1e3:5.1f} ms   p95 {cut_points[18] * 1e3:5.1f} ms")


async def measure_idle_cpu(label):
    await asyncio.sleep(1)
    started_at = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    print(f"{label}: {(time.process_time() - started_at) / IDLE_SECONDS:.1%} of a core")


async def measure_idle_subscribers():
    agent = build_agent("unserved")
    runs = [await agent.asubmit("Go.") for _ in range(IDLE_SUBSCRIBER_COUNT)]
    for count in (1, IDLE_SUBSCRIBER_COUNT):
        tasks = [asyncio.create_task(agent.journal.await_run(run.id)) for run in runs[:count]]
        await measure_idle_cpu(f"idle subscribers of {count} runs")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def run_benchmark():
    agent = build_agent()
    async with Worker(agent):
        await measure_latencies("one process", agent)
        await measure_idle_cpu("idle worker")
    with subprocess.Popen([sys.executable, __file__, "--worker"]) as worker:
        try:
            await measure_latencies("two processes", agent)
        finally:
            worker.terminate()
    await measure_idle_subscribers()
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


@contextmanager
def create_journal():
    if "--postgres" in sys.argv:
        sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
        from support import servers

        with servers.run_postgres() as server:
            yield server.create_database()
    else:
        with tempfile.TemporaryDirectory() as directory:
            yield f"{directory}/journal.db"


if __name__ == "__main__":
    if "--worker" in sys.argv:
        Worker(build_agent()).run()
    else:
        with create_journal() as location:
            os.environ["LOOPBOOK_JOURNAL"] = location
            asyncio.run(run_benchmark())
