import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.strict import RawResponse, StrictServer

from loopbook import Agent, Limits, Usage
from loopbook._internal.clock import Clock, use_clock
from loopbook._internal.semaphore import CrossLoopSemaphore
from loopbook.models.backoff import SharedBackoff
from loopbook.models.slow_start import SlowStart
from loopbook.testing import Reply


def test_backoff_is_shared_by_models_with_the_same_key(start_server, clock):
    server = start_server("openai", [RawResponse({}, 429, {"retry-after": "30"}), "Done.", "Done."])
    assert Agent(server.create_model(retries=0)).run("Go.").status == "failed"
    assert Agent(server.create_model("openai:another")).run("Go.").output == "Done."
    assert clock.sleeps == []
    assert Agent(server.create_model()).run("Go.").output == "Done."
    assert 25 < sum(clock.sleeps) <= 33


def test_queue_outlasts_the_time_limit_only_while_requests_succeed(clock):
    async def measure_wait(has_successes):
        backoff = SharedBackoff(clock)
        backoff.add_rejection(clock.monotonic(), 100)
        asyncio.get_running_loop().call_soon(backoff.add_success if has_successes else lambda: None)
        return await backoff.wait_for_turn(10)

    assert asyncio.run(measure_wait(has_successes=False)) >= 10
    assert asyncio.run(measure_wait(has_successes=True)) < 10


class SteppedClock(Clock):
    """Its sleeps take one iteration of the event loop, and only a test changes `now`."""

    now = 0.0

    def monotonic(self):
        return self.now

    async def sleep(self, seconds):
        await asyncio.sleep(0)


async def list_admitted_counts(slow_start, request_count):
    """Return the distinct numbers of admitted requests, until all are admitted. Then release them."""
    tasks = [asyncio.create_task(slow_start.acquire()) for _ in range(request_count)]
    counts = set()
    while request_count not in counts:
        await asyncio.sleep(0)
        counts.add(sum(task.done() for task in tasks))
    for _ in tasks:
        slow_start.release()
    return sorted(counts)


def test_slow_start_doubles_and_is_reset_when_idle():
    clock = SteppedClock()
    slow_start = SlowStart(clock, SharedBackoff(clock))
    assert asyncio.run(list_admitted_counts(slow_start, 600)) == [128, 256, 512, 600]
    assert asyncio.run(list_admitted_counts(slow_start, 600)) == [600]
    clock.now += 61
    assert asyncio.run(list_admitted_counts(slow_start, 200)) == [128, 200]


def test_slow_start_admits_two_requests_when_another_ends():
    async def list_waiting_tasks():
        clock = SteppedClock()
        slow_start = SlowStart(clock, SharedBackoff(clock))
        tasks = [asyncio.create_task(slow_start.acquire()) for _ in range(131)]
        await asyncio.sleep(0)
        slow_start.release()
        await asyncio.sleep(0)
        return [index for index, task in enumerate(tasks) if not task.done()]

    assert asyncio.run(list_waiting_tasks()) == [130]


def test_slow_start_withholds_a_batch_from_a_server_that_rejects_it(real_clock, monkeypatch):
    monkeypatch.setattr("loopbook.models.slow_start.DOUBLING_SECONDS", 1.0)
    monkeypatch.setattr("loopbook.models.slow_start.SLEEPS_PER_DOUBLING", 100)
    monkeypatch.setattr("loopbook.models.slow_start.INITIAL_LIMIT", 2)

    async def run_batch(server):
        agent = Agent(server.create_model(), limits=Limits(seconds=0.5))
        await asyncio.gather(*(agent.arun("Go.") for _ in range(10)))

    with StrictServer("openai", lambda _: RawResponse({}, 429, {"retry-after": "100"})) as server:
        asyncio.run(run_batch(server))
    assert 1 <= len(server.bodies) <= 2


def test_requests_per_minute_spaces_requests(start_server, clock):
    server = start_server("openai", lambda _: "Done.")
    for _ in range(3):
        Agent(server.create_model(requests_per_minute=2)).run("Go.")
    assert clock.sleeps == pytest.approx([30, 30], abs=3)


def test_tokens_per_minute_counts_reported_usage(start_server, clock):
    server = start_server("openai", lambda _: Reply("Done.", usage=Usage(10, 590)))
    agent = Agent(server.create_model(tokens_per_minute=1_000))
    agent.run("Go.")
    agent.run("Go.")
    assert clock.sleeps == []
    agent.run("Go.")
    assert 50 < sum(clock.sleeps) <= 60


def test_max_concurrency_holds_across_event_loops(start_server):
    pair = threading.Barrier(2, timeout=20)
    slots = threading.Semaphore(2)

    def reply_in_pairs(_):
        if not slots.acquire(blocking=False):
            return "Too many."
        pair.wait()
        slots.release()
        return "Done."

    def run_on_new_loop(_):
        return asyncio.run(Agent(server.create_model(max_concurrency=2)).arun("Go.")).output

    server = start_server("openai", reply_in_pairs)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run_on_new_loop, range(6))) == ["Done."] * 6


@pytest.mark.parametrize("is_admitted", [False, True])
def test_cancelled_waiter_does_not_keep_the_semaphore(is_admitted):
    async def cancel_waiter():
        semaphore = CrossLoopSemaphore()
        await semaphore.acquire(1)
        waiter = asyncio.create_task(semaphore.acquire(1))
        await asyncio.sleep(0)
        waiter.cancel()
        if not is_admitted:
            await asyncio.wait([waiter])
        semaphore.release()
        await asyncio.wait_for(semaphore.acquire(1), 5)
        return waiter.cancelled()

    assert asyncio.run(cancel_waiter())


@pytest.fixture
def real_clock(clock):
    with use_clock(Clock()):
        yield


@pytest.mark.parametrize("settings", [{"requests_per_minute": 1}, {"tokens_per_minute": 1}, {}])
def test_time_limit_and_cancel_interrupt_a_wait(start_server, real_clock, settings):
    server = start_server("openai", ["Done." if settings else RawResponse({}, 429, {"retry-after": "100"})])
    Agent(server.create_model(retries=0, **settings)).run("Go.")
    model = server.create_model(**settings)
    assert Agent(model, limits=Limits(seconds=0.05)).run("Go.").status == "stopped"

    async def cancel_waiting_run():
        agent = Agent(model)
        task = asyncio.create_task(agent.arun("Go.", id="waiting"))
        await asyncio.wait([task], timeout=0.1)
        while not any(run.id == "waiting" for run in agent.journal.runs()):
            await asyncio.wait([task], timeout=0.05)
        agent.journal.cancel("waiting")
        return await task

    assert asyncio.run(cancel_waiting_run()).status == "cancelled"
    assert len(server.bodies) == 1
