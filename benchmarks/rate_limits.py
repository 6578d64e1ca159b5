"""Batches of runs against a server that limits its rate.

    python benchmarks/rate_limits.py

The server runs in its own process and states no wait. Its limit is a token bucket that holds one second of requests.
The ideal time is the number of requests needed divided by the limit, or the duration of the outage.
"""

import asyncio
import multiprocessing
import os
import socket
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from loopbook import Agent, Journal, Model, tool
from loopbook.testing import call
from loopbook.testing.scripted import encode_completion, normalize_reply

LATENCY_SECONDS = 0.05


class Scenario(NamedTuple):
    name: str
    run_count: int
    step_count: int = 1
    outage_seconds: float = 0
    requests_per_second: float | None = None
    requests_per_minute: float | None = None  # the client's setting


SCENARIOS = [
    Scenario("429 for 20 s", 300, outage_seconds=20),
    Scenario("50/s, `requests_per_minute=3000`", 500, requests_per_second=50, requests_per_minute=3_000),
    Scenario("50/s, no setting", 500, requests_per_second=50),
    Scenario("50/s, no setting, 2 steps a run", 500, step_count=2, requests_per_second=50),
]


@tool(effect="read")
async def get_time():
    return "noon"


def serve_scenario(listener, scenario):
    first_request_at = None
    refilled_at = time.monotonic()
    available = scenario.requests_per_second

    def admit_request():
        nonlocal first_request_at, refilled_at, available
        now = time.monotonic()
        first_request_at = first_request_at or now
        if scenario.requests_per_second is None:
            return now - first_request_at >= scenario.outage_seconds
        available = min(scenario.requests_per_second, available + (now - refilled_at) * scenario.requests_per_second)
        refilled_at = now
        if available < 1:
            return False
        available -= 1
        return True

    async def handle_request(request):
        body = await request.json()
        is_admitted = admit_request()
        await asyncio.sleep(LATENCY_SECONDS)
        if not is_admitted:
            return web.json_response({"error": {"message": "Rate limit reached."}}, status=429)
        step = 1 + sum(message["role"] == "assistant" for message in body["messages"])
        reply = normalize_reply("Done." if step == scenario.step_count else call("get_time"))
        return web.Response(body=b"".join(encode_completion(reply, request.content_length, stream=True)))

    application = web.Application()
    application.router.add_post("/v1/chat/completions", handle_request)
    web.run_app(application, sock=listener, backlog=1_024, print=None)


async def run_batch(scenario, port, journal_path):
    url = f"http://127.0.0.1:{port}/v1"
    model = Model("openai-chat:m", base_url=url, requests_per_minute=scenario.requests_per_minute)
    agent = Agent(model, tools=[get_time], journal=Journal(journal_path))
    started_at = time.monotonic()
    runs = await asyncio.gather(*(agent.arun("Go.") for _ in range(scenario.run_count)))
    seconds = time.monotonic() - started_at
    needed = scenario.run_count * scenario.step_count
    ideal_seconds = scenario.outage_seconds or needed / scenario.requests_per_second
    done_count = sum(run.status == "done" for run in runs)
    request_count = sum(event.kind == "requested" for run in runs for event in run.events)
    print(
        f"| {scenario.name} | {done_count} of {len(runs)} | {seconds:.1f} s ({seconds / ideal_seconds:.2f}) "
        f"| {request_count} ({request_count / needed:.2f}) | {os.getloadavg()[0]:.1f} |",
        flush=True,
    )


def main():
    print("| Scenario | Done | Time (of ideal) | Requests (of needed) | Load average |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        with socket.create_server(("127.0.0.1", 0), backlog=1_024) as listener, tempfile.TemporaryDirectory() as path:
            server = multiprocessing.get_context("fork").Process(target=serve_scenario, args=(listener, scenario))
            server.start()
            try:
                asyncio.run(run_batch(scenario, listener.getsockname()[1], Path(path) / "journal.db"))
            finally:
                server.kill()
                server.join()


if __name__ == "__main__":
    main()
