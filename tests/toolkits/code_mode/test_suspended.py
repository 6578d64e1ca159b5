"""A long script that waits is kept as a dump, so that each resume does not replay it."""

import psutil
import pytest
from support.work import record_calls

from loopbook import Agent, tool
from loopbook.runtime.programs import suspended
from loopbook.runtime.programs.channel import CallChannel
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode, interpreter

pytestmark = pytest.mark.slow

SCRIPT = """
import random
for index in range(4):
    try:
        print(await send(random.random()))
    except PermissionError:
        print("denied")
"""


@pytest.fixture(autouse=True)
def keep_every_script(monkeypatch):
    monkeypatch.setattr(suspended, "MIN_EVENT_COUNT", 0)
    monkeypatch.setattr(suspended, "_executions", {})


@pytest.fixture
def sent_numbers():
    return []


@pytest.fixture
def agent(sent_numbers):
    @tool(approval=True)
    def send(number: float) -> str:
        sent_numbers.append(number)
        return f"sent {len(sent_numbers)}"

    model = ScriptedModel(call("run_code", code=SCRIPT), lambda request: request["messages"][-1]["content"])
    return Agent(model, tools=[code_mode([send])])


def approve_and_resume(agent, run):
    agent.journal.approve(run.pending[0].id)
    return agent.resume(run.id)


@pytest.mark.parametrize(("max_dump_bytes", "expected_count"), [(interpreter.MAX_DUMP_BYTES, 4), (0, 14)])
def test_each_call_is_requested_once_unless_the_dump_is_too_large(agent, monkeypatch, max_dump_bytes, expected_count):
    monkeypatch.setattr(interpreter, "MAX_DUMP_BYTES", max_dump_bytes)
    requests = record_calls(monkeypatch, CallChannel, "request_call")
    earlier_processes = set(psutil.Process().children())
    run = agent.run("Go.")
    for _ in range(3):
        run = approve_and_resume(agent, run)
        assert set(psutil.Process().children()) <= earlier_processes
    agent.journal.deny(run.pending[0].id)
    assert "sent 1\nsent 2\nsent 3\ndenied" in agent.resume(run.id).output
    assert len(requests) == expected_count


def test_restored_script_and_a_replay_in_another_process_make_the_same_calls(agent, sent_numbers, monkeypatch):
    run = approve_and_resume(agent, agent.run("Go."))
    with monkeypatch.context() as other_process:
        other_process.setattr(suspended, "_executions", {})
        run = approve_and_resume(agent, run)
    run = approve_and_resume(agent, approve_and_resume(agent, run))
    assert "sent 1\nsent 2\nsent 3\nsent 4" in run.output
    assert len(set(sent_numbers)) == 4
