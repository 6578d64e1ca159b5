"""The cases of the wide benchmark. Each is a generator function of a size, and runs in an empty directory.

A case yields a label or a (label, note) pair after each measured section, and None after unmeasured setup.
"""

import asyncio
import gc
import itertools
import json
import os
import re
import resource
import runpy
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
from server import DIALECTS, format_directive

from loopbook import Agent, Context, Journal, Limits, Media, Model, ToolContext, tool
from loopbook.testing import replay
from loopbook.tools.recall import build_recall_tool

CASES = {}
PORT = os.environ.get("WIDE_PORT")
SAMPLE_LINE = 'A line of "output", with a path /var/log/app.log and a café.\n'
MCP_SERVER_SOURCE = """
from mcp.server import MCPServer

server = MCPServer("steps")

@server.tool()
def step(size: int, then: list[int]) -> str:
    return f"<<step,{then[0]},1,0,0>>"

server.run()
"""


class Case(NamedTuple):
    function: Callable
    sizes: list[int]


def register_case(name, sizes):
    def register(function):
        CASES[name] = Case(function, sizes)
        return function

    return register


@tool(effect="read")
def step(size: int, then: list[int]) -> str:
    """Fetch some text."""
    remaining, delay_ms = then
    return SAMPLE_LINE * (size // len(SAMPLE_LINE)) + format_directive(
        remaining=remaining, size=size, delay_ms=delay_ms
    )


def build_agent(protocol="openai-chat", tools=(step,), **settings):
    dialect = DIALECTS[protocol]
    url = f"http://127.0.0.1:{PORT}/{protocol}{dialect.base}"
    model = Model(f"{protocol}:{dialect.model}", base_url=url, api_key="unused", retries=0)
    return Agent(model, tools=tools, limits=Limits(steps=None), **settings)


def build_warm_agent(*args, **settings):
    agent = build_agent(*args, **settings)
    assert_done(agent.run(format_directive()))
    return agent


def assert_done(run):
    assert run.output.startswith("Done.")
    return run


def run_cli(*arguments):
    command = [sys.executable, "-m", "loopbook", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def http_get(address, path, **headers):
    connection = HTTPConnection(address)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response.read()


def count_connections():
    return int(http_get(f"127.0.0.1:{PORT}", "/"))


@register_case("protocols", sizes=[50, 500])
def measure_protocols(steps):
    for protocol in DIALECTS:
        agent = build_warm_agent(protocol)
        yield
        assert_done(agent.run(format_directive(remaining=steps)))
        yield f"steps on `{protocol}`"


@register_case("interfaces", sizes=[50, 500])
def measure_interfaces(steps):
    agent = build_warm_agent()
    prompt = format_directive(remaining=steps)
    yield
    assert_done([*agent.stream(prompt)][-1].run)
    yield "steps through `stream`"
    assert_done(asyncio.run(agent.arun(prompt)))
    yield "steps through `arun`"

    async def collect_events():
        return [event async for event in agent.astream(prompt)]

    assert_done(asyncio.run(collect_events())[-1].run)
    yield "steps through `astream`"
    Path("bench.py").write_text("from cases import build_agent\nagent = build_agent()")
    run_cli("run", "bench.py:agent", prompt)
    yield "steps through `loopbook run`"


@register_case("calls", sizes=[100, 1_000])
def measure_calls(runs):
    agent = build_warm_agent()
    initial_count = count_connections()
    yield
    for _ in range(runs):
        assert_done(agent.run(format_directive()))
    new_count = count_connections() - initial_count - 1  # excludes the first query's own connection
    yield "calls of `run`, two steps each", f"{new_count} new connections"


@register_case("tools", sizes=[20, 200])
def measure_tools(count):
    def lookup(city: str, days: int = 3, tags: list[str] | None = None) -> str:
        """Look something up.

        Args:
            city: Where.
        """

    build_warm_agent("openai")
    yield
    agent = build_agent("openai", [step, *(tool(name=f"lookup_{index}")(lookup) for index in range(count))])
    assert_done(agent.run(format_directive(remaining=50)))
    yield "tools: building the agent, and 50 steps"


@register_case("results", sizes=[1, 50])
def measure_results(megabytes):
    agent = build_warm_agent()
    yield
    run = assert_done(agent.run(format_directive(size=megabytes * 10**6)))
    yield "MB in a result"
    recall = build_recall_tool("recall", 8_000)
    assert "café" in recall.bind({"search": "café missing"}, ToolContext(run=run.view))()
    yield "MB searched by `recall`"
    assert Journal().search("café")
    yield "MB indexed and searched"
    yield "MB result in `loopbook show`", f"{measure_child_peak(f'show_run({run.id!r})'):.0f} MB in its process"


def read_memory_mb(field):
    """`ru_maxrss` is no use in a child process, which inherits that of its parent."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1_000


def measure_child_peak(call):
    """Return the peak memory of a new process that executes `call`, a call of a function of this module."""
    code = f"import cases\ncases.{call}\nprint(cases.read_memory_mb('VmHWM'))"
    return float(subprocess.check_output([sys.executable, "-c", code]).split()[-1])


def show_run(run_id):
    sys.argv = ["loopbook", "show", run_id]
    with suppress(SystemExit):
        runpy.run_module("loopbook", run_name="__main__")


def repeat_to_size(line, byte_count):
    """Return a text that takes `byte_count` bytes in memory."""
    line_bytes = sys.getsizeof(line * 2) - sys.getsizeof(line)
    return line * (byte_count // line_bytes)


# Each builds a result that takes about this many bytes in memory.
RESULT_BUILDERS = {
    "ASCII text": partial(repeat_to_size, 'A line of "output", with a path /var/log/app.log.\n'),
    "Chinese text": partial(repeat_to_size, "这是一行输出。文件已经保存到日志目录。\n"),
    "text with emoji": partial(repeat_to_size, "A line of output with an emoji 🙂.\n"),
    "a dict with one long text": lambda size: {"path": "app.log", "content": repeat_to_size(SAMPLE_LINE, size)},
    "a list of lines": lambda size: [f"{index} {SAMPLE_LINE * 15}" for index in range(size // 1_000)],
    "a list of rows": lambda size: [
        {"id": index, "city": f"city {index}", "total": index / 7} for index in range(size // 300)
    ],
}


def execute_large_result(result_type, megabytes, is_resume):
    """The run stops after the request that has the large result, and its resume makes one more."""
    call_indexes = itertools.count()

    @tool(effect="read", name="step")
    def fetch(size: int, then: list[int]):
        if next(call_indexes) or is_resume:
            return format_directive(remaining=0)
        return RESULT_BUILDERS[result_type](megabytes * 10**6)

    agent = build_agent(tools=[fetch])
    if is_resume:
        assert_done(agent.resume(result_type, limits=Limits(steps=3)))
    else:
        run = agent.using(limits=Limits(steps=2)).run(format_directive(), id=result_type)
        assert (run.status, run.calls[0].is_error) == ("stopped", False)


def execute_large_prompt(image_count, is_resume):
    agent = build_agent("anthropic", context=Context(compact=False))
    if is_resume:
        assert_done(agent.resume("images", limits=Limits(steps=2)))
    else:
        images = [Media(os.urandom(4_900_000), "image/png") for _ in range(image_count)]
        assert agent.using(limits=Limits(steps=1)).run([format_directive(), *images], id="images").status == "stopped"


def describe_run_and_resume(function, *arguments):
    run_mb, resume_mb = (measure_child_peak(f"{function.__name__}{(*arguments, flag)!r}") for flag in (False, True))
    return f"{run_mb:.0f} MB in `run`, {resume_mb:.0f} MB in `resume`"


@register_case("result-types", sizes=[1, 50])
def measure_result_types(megabytes):
    for result_type in RESULT_BUILDERS:
        yield f"MB of {result_type}", describe_run_and_resume(execute_large_result, result_type, megabytes)


@register_case("steps", sizes=[500, 5_000])
def measure_steps(count):
    agent = build_warm_agent()
    journal = Journal()
    yield
    run = agent.using(limits=Limits(steps=count)).run(format_directive(remaining=count), id="long")
    yield "steps in one run", f"{sum(event.kind == 'compacted' for event in run.events)} compactions"
    assert_done(agent.resume("long", limits=Limits(steps=None)))
    yield "steps resumed"
    journal.fork("long", count - 1)
    yield "steps forked"
    assert replay(agent, "long")
    yield "steps replayed"
    journal.run("long").request(count)
    yield "steps: the last request rebuilt"
    run_cli("show", "long")
    yield "steps in `loopbook show`"
    assert journal.search("café")
    yield "steps, and their fork, indexed and searched"
    with subprocess.Popen(
        [sys.executable, "-m", "loopbook", "ui", "--no-open"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as ui_process:
        try:
            link = urlsplit(next(word for word in ui_process.stdout.readline().decode().split() if "://" in word))
            yield
            for view in ("runs", "run", "request", "search", "stats", "inbox", "export"):
                token = f"Bearer {link.fragment.partition('=')[2]}"
                http_get(link.netloc, f"/api/{view}?id=long&n={count}&q=app.log", authorization=token)
                yield f"steps in the web page's {view} data"
        finally:
            ui_process.terminate()
    yield
    assert "long" in journal.prune(timedelta(0), unfinished=True)
    yield "steps, and their fork, pruned"


@register_case("chat", sizes=[200, 2_000])
def measure_chat(turns):
    agent = build_warm_agent()
    agent.run(format_directive(), id="chat")
    yield
    for _ in range(turns):
        assert_done(agent.send("chat", format_directive(size=100)))
    yield "turns of `send`, each with a call"


def send_on_each_line():
    agent = build_agent()
    for _ in sys.stdin:
        print(assert_done(agent.send("chat", format_directive(size=100))).status, flush=True)


@register_case("alternating", sizes=[200, 2_000])
def measure_alternating_chat(turns):
    agent = build_warm_agent()
    agent.run(format_directive(), id="chat")
    command = [sys.executable, "-c", "import cases\ncases.send_on_each_line()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other_process:
        for turn in range(turns // 2 + 1):
            print(file=other_process.stdin, flush=True)
            assert other_process.stdout.readline() == "done\n"
            assert_done(agent.send("chat", format_directive(size=100)))
            if turn == 0:
                yield
        yield "turns that alternate between two processes; the CPU of one"


@register_case("approvals", sizes=[100, 1_000])
def measure_approvals(calls):
    build_warm_agent()
    agent = build_agent(tools=[tool(effect="read", approval=True)(step)])
    run = agent.run(format_directive(calls=calls, size=100))
    pending_items = run.pending
    yield
    for pending in pending_items:
        agent.journal.approve(pending.id)
    yield "calls of one reply, approved"
    assert_done(agent.resume(run.id))
    yield "approved calls, executed"


@register_case("team-approvals", sizes=[10, 100])
def measure_subagent_approvals(children):
    child = build_agent(tools=[tool(effect="read", approval=True)(step)], name="child")
    agent = build_warm_agent(tools=[step, child.as_tool()])
    for is_measured in (False, True):
        run = agent.run(format_directive("child", calls=children if is_measured else 2))
        pending_items = run.pending
        yield
        for pending in pending_items:
            agent.journal.approve(pending.id)
            run = agent.resume(run.id)
    assert_done(run)
    yield "sub-agents, approved and resumed one at a time"


@register_case("media", sizes=[2, 20])
def measure_media(images):
    @tool(effect="read", name="step")
    def take_screenshot(size: int, then: list[int]):
        return [format_directive(remaining=then[0]), Media(os.urandom(4_900_000), "image/png")]

    build_warm_agent()
    agent = build_agent("anthropic", tools=[take_screenshot], context=Context(compact=False))
    yield "images: before the run"
    assert_done(agent.run(format_directive(remaining=images)))
    yield "images of 4.9 MB, one in each result"
    yield "images of 4.9 MB in one prompt", describe_run_and_resume(execute_large_prompt, images)


@register_case("team", sizes=[10, 100])
def measure_subagents(children):
    agent = build_warm_agent(tools=[step, build_agent(name="child").as_tool()])
    yield
    assert len(assert_done(agent.run(format_directive("child", calls=children))).children) == children
    yield "sub-agents at once"


@register_case("concurrent", sizes=[500, 5_000])
def measure_concurrent_runs(runs):
    agent = build_warm_agent()
    stalls = [0.0]
    stalls_without_gc = [0.0]
    gc_seconds = 0.0

    def record_gc(phase, _):
        nonlocal gc_seconds
        gc_seconds += time.perf_counter() * (-1 if phase == "start" else 1)

    async def record_stalls():
        gc.callbacks.append(record_gc)
        while True:
            start = time.perf_counter()
            earlier_gc_seconds = gc_seconds
            await asyncio.sleep(0.001)
            stalls.append(time.perf_counter() - start)
            stalls_without_gc.append(stalls[-1] - (gc_seconds - earlier_gc_seconds))

    async def run_all():
        monitor = asyncio.create_task(record_stalls())
        for run in await asyncio.gather(
            *(agent.arun(format_directive(remaining=4, delay_ms=1_000)) for _ in range(runs))
        ):
            assert_done(run)
        monitor.cancel()

    yield
    asyncio.run(run_all())
    long_count = sum(stall > 0.1 for stall in stalls)
    note = f"longest stall {1_000 * max(stalls):.0f} ms, or {1_000 * max(stalls_without_gc):.0f} ms apart from GC"
    note += f"; {long_count} of {len(stalls)} over 100 ms"
    yield "runs at once, five 1 s replies each", note


def run_process_workload():
    agent = build_agent()
    for _ in range(50):
        assert_done(agent.run(format_directive(remaining=9)))


@register_case("processes", sizes=[1, 8])
def measure_processes(count):
    build_warm_agent()
    code = "import cases\ncases.run_process_workload()"
    yield
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(count)]
    assert [process.wait() for process in processes] == [0] * count
    yield "processes on one journal, 500 steps each"


@register_case("endurance", sizes=[10_000, 100_000])
def measure_endurance(runs):
    agent = build_warm_agent()
    process = psutil.Process()
    queue = iter(range(runs))

    async def process_queue():
        for _ in queue:
            assert_done(await agent.arun(format_directive(remaining=0)))

    async def run_all():
        await asyncio.gather(*(process_queue() for _ in range(50)))

    yield
    asyncio.run(run_all())
    yield "runs in one process, 50 at a time", f"{threading.active_count()} threads, {process.num_fds()} files"


@register_case("help", sizes=[1])
def measure_help(_):
    run_cli("--help")
    yield "`loopbook --help`"


@register_case("sql", sizes=[100_000, 1_000_000])
def measure_sql(rows):
    from loopbook.toolkits import sql

    with sqlite3.connect("shop.db") as db:
        db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, city TEXT, total REAL)")
        db.executemany(
            "INSERT INTO orders VALUES (?, ?, ?)", ((index, f"city {index % 97}", index / 7) for index in range(rows))
        )
    yield
    *_, describe, query = sql.tools("shop.db")
    assert "city" in describe("orders")
    assert "city 1" in query("SELECT * FROM orders")
    assert str(rows) in query("SELECT count(*), avg(total) FROM orders").replace(",", "")
    yield "rows: `describe` and two queries"


@register_case("mcp", sizes=[10, 100])
def measure_mcp(count):
    from loopbook.toolkits.mcp import Server, connect

    Path("step_server.py").write_text(MCP_SERVER_SOURCE)
    with connect(Server(sys.executable, ["step_server.py"])) as mcp_tools:
        agent = build_warm_agent(tools=mcp_tools)
        yield
        assert_done(agent.run(format_directive(remaining=count)))
        yield "steps with a call to an MCP server"


@register_case("limits", sizes=[1])
def measure_limits(_):
    @tool(effect="read", name="step")
    def yield_forever(size: int, then: list[int]):
        yield from itertools.repeat(format_directive(remaining=0) + SAMPLE_LINE * size)

    agent = build_warm_agent()
    endless_agent = build_agent(tools=[yield_forever])
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    yield
    for directive, label, expected_text in [
        (format_directive("stream"), "a stream with no end", "larger than"),
        (format_directive("document"), "a JSON reply with no end", "larger than"),
        (format_directive(calls=10_000), "a reply with 10,000 calls", "at most"),
        (format_directive("long", size=11_000_000), "11 MB of arguments", "at most"),
        (format_directive("deep", size=100_000), "arguments nested 100,000 deep", "Invalid arguments"),
    ]:
        run = agent.using(limits=Limits(steps=1)).run(directive)
        assert expected_text in json.dumps([run.reason, *(tool_call.result for tool_call in run.calls)]), run.reason
        del run
        yield f"rejecting {label}, in 1 GB"
    assert "were kept" in assert_done(endless_agent.run(format_directive(size=10))).calls[0].result[-200:]
    yield "truncating a tool that yields without end, in 1 GB"
