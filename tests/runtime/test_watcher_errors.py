import asyncio
import subprocess
import sys

import pytest

from loopbook import Agent, LoopbookError, tool
from loopbook.testing import ScriptedModel, call

KINDS = ["started", "configured", "requested", "text_delta", "replied", "call_started", "call_finished", "ended"]


def build_watcher(kind, error):
    def export_metrics(state, event):
        if event.kind == kind:
            raise error

    return export_metrics


@pytest.mark.parametrize(
    "error", [KeyError("x"), BrokenPipeError(), asyncio.CancelledError(), TimeoutError()], ids=repr
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_watcher_error_repeats_no_write_and_no_request(kind, error):
    payments = []
    observed = []

    def pay():
        payments.append(1)

    model = ScriptedModel(call("pay"), "paid")
    watchers = [build_watcher(kind, error), lambda state, event: observed.append(event.kind)]
    with pytest.raises(LoopbookError, match="export_metrics") as raised:
        Agent(model, tools=[pay], watchers=watchers).run("go", id="r")
    assert raised.value.__cause__ is error
    assert kind in observed
    run = Agent(model, tools=[pay]).resume("r")
    assert (run.output, payments, len(model.requests)) == ("paid", [1], 2)


@pytest.mark.parametrize("kind", ["text_delta", "call_started", "ended"])
def test_system_exit_from_a_watcher_is_raised_after_the_step(kind):
    payments = []

    def pay():
        payments.append(1)

    model = ScriptedModel(call("pay"), "paid")
    with pytest.raises(SystemExit, match="3"):
        Agent(model, tools=[pay], watchers=[build_watcher(kind, SystemExit(3))]).run("go", id="r")
    run = Agent(model, tools=[pay]).resume("r")
    assert (run.output, payments, len(model.requests)) == ("paid", [1], 2)


def test_a_watcher_error_in_one_subagent_does_not_cancel_a_sibling(journal):
    sibling_started = asyncio.Event()
    first_ended = asyncio.Event()

    @tool(effect="read")
    async def wait_for_sibling():
        await sibling_started.wait()

    @tool(effect="read")
    async def wait_for_first():
        sibling_started.set()
        await first_ended.wait()
        while journal.run("r").events[-1].kind != "call_paused":
            await asyncio.sleep(0.01)
        return "finished"

    def fail_in_first(state, event):
        if state.id == "r/1.1" and event.kind == "ended":
            first_ended.set()
        if state.id == "r/1.1" and event.kind == "call_finished":
            raise KeyError("x")

    first = Agent(ScriptedModel(call("wait_for_sibling"), "a"), tools=[wait_for_sibling], name="first")
    second = Agent(ScriptedModel(call("wait_for_first"), "b"), tools=[wait_for_first], name="second")
    model = ScriptedModel([call("first", task="t"), call("second", task="t")], "ok")
    tools = [first.as_tool(), second.as_tool()]
    with pytest.raises(LoopbookError, match="fail_in_first"):
        Agent(model, tools=tools, watchers=[fail_in_first]).run("go", id="r")
    assert journal.run("r/1.2").calls[0].result == "finished"
    assert [item.result for item in Agent(model, tools=tools).resume("r").calls] == ["a", "b"]


AGENT_SOURCE = """
import sys
from loopbook import Agent
from loopbook.testing import ScriptedModel, call

def wait_for_input():
    sys.stdin.read()

agent = Agent(ScriptedModel(call("wait_for_input"), "ok"), tools=[wait_for_input])
"""


def test_a_broken_pipe_in_the_cli_view_does_not_stop_the_run(journal, tmp_path):
    (tmp_path / "bot.py").write_text(AGENT_SOURCE)
    command = [sys.executable, "-m", "loopbook", "run", "bot.py:agent", "go", "--id", "r"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"step 1" in line)
        process.stderr.close()
    assert (process.returncode, journal.run("r").output) == (0, "ok")
