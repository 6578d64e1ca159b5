"""Executing calls: errors, timeouts, ordering and results."""

import asyncio
import datetime
import enum
import json
import threading
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from loopbook import Agent, Context, Journal, Media, ToolContext, ToolError, UsageError, tool
from loopbook.testing import ScriptedModel, call


def run_calls(tools, *calls, **settings):
    with ScriptedModel(list(calls), "done") as model:
        run = Agent(model, tools=tools, **settings).run("go")
    assert run.output == "done"
    return run, model


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    city: str
    floor: int = 0


def test_unknown_tool_gets_the_list_of_tools():
    def alpha(): ...
    def beta(): ...

    run, _ = run_calls([alpha, beta], call("nope"))
    assert run.calls[0].is_error
    assert run.calls[0].result == "There is no tool named 'nope'. The tools are: alpha, beta."


@pytest.mark.parametrize("error", [ValueError("no such row"), SystemExit("no such row"), StopIteration("no such row")])
def test_traceback_reaches_the_journal_and_not_the_model(error):
    def fragile():
        raise error

    run, model = run_calls([fragile], call("fragile"))
    error_text = model.requests[1]["messages"][-1]["content"]
    assert "no such row" in error_text
    assert "Traceback" not in error_text
    [finished] = [event for event in Journal().run(run.id).events if event.kind == "call_finished"]
    assert "in fragile" in finished.traceback


def test_tool_error_message_reaches_the_model_unchanged():
    def picky():
        raise ToolError("Use a date like 2027-01-04.")

    run, _ = run_calls([picky], call("picky"))
    assert (run.calls[0].result, run.calls[0].is_error) == ("Use a date like 2027-01-04.", True)


def test_timeout_of_a_read_is_an_error_result():
    release = threading.Event()

    @tool(effect="read", timeout=0.05)
    def blocked():
        release.wait()

    @tool(effect="read", timeout=0.05)
    async def suspended():
        await asyncio.Event().wait()

    run, _ = run_calls([blocked, suspended], call("blocked"), call("suspended"))
    release.set()
    assert [(tool_call.result, tool_call.is_error) for tool_call in run.calls] == [
        ("Timed out after 0.05 seconds.", True)
    ] * 2


def test_reads_of_a_reply_overlap_and_their_results_keep_call_order():
    barrier = threading.Barrier(32, timeout=30)
    finished = [threading.Event() for _ in range(33)]
    finished[32].set()

    @tool(effect="read")
    def read(n: int):
        barrier.wait()
        finished[n + 1].wait(30)  # finish in reverse
        finished[n].set()
        return n

    _, model = run_calls([read], *[call("read", n=n) for n in range(32)])
    assert [message["content"] for message in model.requests[1]["messages"][2:]] == [str(n) for n in range(32)]


def test_writes_run_alone_in_order_and_reads_do_not_overtake_them():
    log = []

    async def act(name):
        log.append(f"+{name}")
        await asyncio.sleep(0.01)
        log.append(f"-{name}")

    tools = [
        tool(name="write")(act),
        tool(name="same", effect="idempotent")(act),
        tool(name="read", effect="read")(act),
    ]
    run_calls(tools, call("write", name="a"), call("same", name="b"), call("read", name="c"), call("write", name="d"))
    assert log == ["+a", "-a", "+b", "-b", "+c", "-c", "+d", "-d"]


def test_writes_marked_parallel_overlap():
    barrier = threading.Barrier(3, timeout=30)

    @tool(parallel=True)
    def write(n: int):
        barrier.wait()

    run, _ = run_calls([write], *[call("write", n=n) for n in range(3)])
    assert not any(tool_call.is_error for tool_call in run.calls)


@pytest.mark.parametrize(("context", "limit"), [(Context(), 8_000), (Context(result_chars=100), 100)])
def test_long_result_is_truncated_for_the_model_and_stored_whole(context, limit):
    text = "START" + "é" * 20_000 + "END"

    def read(size: int):
        return text[-size:]

    run, model = run_calls([read], call("read", size=len(text)), call("read", size=limit), context=context)
    truncated, untruncated = (message["content"] for message in model.requests[1]["messages"][2:])
    assert truncated.startswith("START")
    assert truncated.endswith("END")
    assert f"{len(text) - limit:,} of {len(text):,} characters are left out" in truncated
    assert len(truncated) < limit + 150
    assert untruncated == text[-limit:]
    assert Journal().run(run.id).calls[0].result == text


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("a\x00b", "a\x00b"),
        ("x\udcff", "x\\udcff"),
        ({"name": "x\udcff"}, '{"name": "x\\udcff"}'),
        (b"caf\xe9", "caf\\xe9"),
        (None, "null"),
        ([Point(1), Address(city="Å"), Colour.RED], '[{"x": 1}, {"city": "Å", "floor": 0}, "red"]'),
        (datetime.date(2027, 1, 4), '"2027-01-04"'),
        ({(1, 2): 3}, '{"[1, 2]": 3}'),
        (iter([1, 2]), "[1, 2]"),
    ],
)
def test_any_result_is_saved_loaded_and_resumed(value, text):
    def give():
        return value

    model = ScriptedModel(call("give"), "done", "again")
    agent = Agent(model, tools=[give])
    run = agent.send(agent.run("go\udcff").id, "more")
    assert Journal().run(run.id).calls[0].result == text
    assert json.loads(run.request(3))["messages"][2]["content"] == text


def test_deps_reach_tools_and_not_the_model():
    def whoami(context: ToolContext):
        return context.deps["user"] == "u-17"

    model = ScriptedModel(call("whoami"), "done")
    run = Agent(model, tools=[whoami]).run("go", deps={"user": "u-17"})
    assert run.calls[0].result == "true"
    assert "u-17" not in json.dumps(model.requests)
    with pytest.raises(UsageError, match="deps must be JSON"):
        Agent(model).run("go", deps=threading.Lock())


def test_unusual_results_and_exceptions_become_results():
    class Unprintable(Exception):
        def __str__(self):
            raise AttributeError

    async def generator():
        yield 1

    async def exits():
        async def parse_arguments():
            raise SystemExit(2)

        await asyncio.gather(parse_arguments())

    def unprintable():
        raise Unprintable

    def enormous():
        return 10**5000

    def nested():
        return {"chart": Media(b"png", "image/png")}

    tools = [generator, exits, unprintable, enormous, nested]
    run, _ = run_calls(tools, *[call(function.__name__) for function in tools])
    assert [(tool_call.result, tool_call.is_error, len(tool_call.media)) for tool_call in run.calls] == [
        ("[1]", False, 0),
        ("SystemExit: 2", True, 0),
        ("Unprintable", True, 0),
        ("[The call succeeded, but its result, of type int, cannot be shown.]", False, 0),
        ('{"chart": "[attachment 1]"}', False, 1),
    ]
