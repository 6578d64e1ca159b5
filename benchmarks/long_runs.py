"""Long runs: 2,000 steps in a 16,000-token window on each protocol's strict server, and resuming 5,000 steps.

    python benchmarks/long_runs.py [--steps 2000] [--resume 5000]

Time per step is the CPU time of the thread that runs the loop, so it excludes the server.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from loopbook import Agent, Context, Limits, Model, tool
from loopbook.testing import Reply, call
from loopbook.testing.scripted import encode_completion, normalize_reply

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.server import ChatServer
from support.strict import PROTOCOLS, StrictServer

PROMPT = "Read every page, and note each fifth."


@tool(effect="read")
def page(n: int):
    """Read one page."""
    return f"Page {n}. " + "Nothing of note is written here. " * 60


def note(n: int):
    """Make a note."""


def benchmark_small_window(protocol, steps, journal):
    """Run `steps` steps on `protocol`, and print one row of the table."""
    page_numbers = itertools.count(1)
    cpu_times = []

    def build_reply(request):
        assert PROMPT in [message["content"] for message in request["messages"]]
        if "Pause the task" in request["messages"][-1]["content"]:
            return "Many pages were read."
        page_number = next(page_numbers)
        if page_number >= steps:
            return "done"
        calls = [call("page", n=page_number)]
        if page_number % 5 == 0:
            calls.append(call("note", n=page_number))
        return Reply("Next.", calls)

    def record_cpu_time(_view, event):
        if event.kind == "replied":
            cpu_times.append(time.thread_time())

    with StrictServer(protocol, build_reply, window=16_000, keep=False) as server:
        agent = Agent(
            server.create_model(),
            tools=[page, note],
            limits=Limits(steps=None),
            journal=journal,
            watchers=[record_cpu_time],
        )
        run = agent.run(PROMPT)
    assert run.output == "done"
    assert run.steps == steps

    compactions = Counter(event.method for event in run.events if event.kind == "compacted")
    counts = [
        len(server.rejections),
        server.overflow_count,
        max(server.tokens),
        compactions["evict"],
        compactions["summary"],
    ]
    step_times = " ".join(f"{step_ms:.2f}" for step_ms in compute_step_ms_by_quarter(cpu_times))
    print("|", " | ".join([protocol, *map(str, counts), step_times]), "|")


def compute_step_ms_by_quarter(cpu_times):
    quarter_length = (len(cpu_times) - 1) // 4
    boundaries = [cpu_times[index * quarter_length] for index in range(5)]
    return [1_000 * (end - start) / quarter_length for start, end in itertools.pairwise(boundaries)]


def measure_resume_seconds(steps, journal):
    """Return the time from `resume` until the next request, with the whole transcript, is committed."""
    page_numbers = itertools.count()
    request_times = []

    def build_agent(model, **settings):
        return Agent(model, tools=[page], context=Context(compact=False), journal=journal, **settings)

    def record_request_time(_view, event):
        if event.kind == "requested":
            request_times.append(time.perf_counter())

    class InProcessModel(Model):
        """Builds the long run without a server, which would have to parse 5,000 requests of growing size."""

        async def post(self, body, key, feed):
            reply = normalize_reply(call("page", n=next(page_numbers)))
            for chunk in encode_completion(reply, len(body), stream=True):
                feed(chunk)
            return 200, {}, b""

    with ChatServer(lambda _: "done", remember=False) as server:
        run = build_agent(InProcessModel("openai-chat:m", base_url=server.url), limits=Limits(steps=steps)).run(PROMPT)
        agent = build_agent(Model("openai-chat:m", base_url=server.url), watchers=[record_request_time])
        start = time.perf_counter()
        assert agent.resume(run.id, limits=Limits(steps=None)).output == "done"
    return request_times[0] - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=2_000)
    parser.add_argument("--resume", type=int, default=5_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        print("| protocol | refused | overflows | largest prompt | evictions | summaries | ms/step by quarter |")
        for protocol in PROTOCOLS:
            benchmark_small_window(protocol, arguments.steps, Path(directory, f"{protocol}.db"))
        seconds = measure_resume_seconds(arguments.resume, Path(directory, "resume.db"))
        print(f"Resuming {arguments.resume:,} steps: {seconds:.2f} s")


if __name__ == "__main__":
    main()
