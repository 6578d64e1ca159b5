"""A script continues in another process, and repeats no write."""

import signal
import subprocess
import sys

import pytest
from support.scripts import ScriptJob

from loopbook import Agent, Journal, Worker, tool
from loopbook.testing import ScriptedModel, call, crash_test
from loopbook.toolkits.code_mode import code_mode

PROGRAM = """
import os, signal, sys
from pathlib import Path
from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode

log_path, mode = Path(sys.argv[1]), sys.argv[2]

@tool(approval=lambda number: mode == "wait" and number == 40)
def send(number: int, tags: list[str]) -> int:
    with log_path.open("a") as log:
        print(number, file=log)
    if mode == "kill" and number == 40:
        os.kill(os.getpid(), signal.SIGKILL)
    return number

CODE = '''
import random
total = 0
for number in range(1, 51):
    total += await send(number, {"a", "b", "c", "d", str(random.random())})
total
'''

def reply(request):
    last = request["messages"][-1]
    return last["content"] if last["role"] == "tool" else call("run_code", code=CODE)

Agent(ScriptedModel(then=reply), tools=[code_mode([send])]).run("Send them.", id="batch")
"""


def run_program(log_path, mode):
    return subprocess.run([sys.executable, "-c", PROGRAM, log_path, mode], timeout=60, check=False).returncode


def read_numbers(log_path):
    return [int(line) for line in log_path.read_text().split()]


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_a_script_that_waits_at_its_40th_call_continues_in_another_process(tmp_path):
    log_path = tmp_path / "sent.log"
    assert run_program(log_path, "wait") == 0
    assert read_numbers(log_path) == list(range(1, 40))
    journal = Journal()
    [pending] = journal.pending()
    assert (pending.kind, pending.tool, pending.args["number"]) == ("approval", "send", 40)
    journal.approve(pending.id)
    assert run_program(log_path, "wait") == 0
    assert read_numbers(log_path) == list(range(1, 51))
    assert journal.run("batch").output == "1275"


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_a_write_that_is_killed_is_in_doubt_and_not_repeated(tmp_path):
    log_path = tmp_path / "sent.log"
    assert run_program(log_path, "kill") == -signal.SIGKILL
    assert run_program(log_path, "resume") == 0
    journal = Journal()
    [pending] = journal.pending()
    assert (pending.kind, pending.args["number"]) == ("in_doubt", 40)
    journal.resolve(pending.id, result="40")
    assert run_program(log_path, "resume") == 0
    assert read_numbers(log_path) == list(range(1, 51))
    assert journal.run("batch").output == "1275"


@pytest.mark.slow
def test_no_fault_repeats_a_write_of_a_script():
    sent_numbers = []

    @tool(effect="read")
    def list_numbers() -> list[int]:
        return [1, 2]

    @tool(approval=lambda number: number == 2)
    def send(number: int) -> int:
        sent_numbers.append(number)
        return number

    code = "total = 0\nfor number in await list_numbers():\n    total += await send(number)\ntotal"
    model = ScriptedModel(call("run_code", code=code), "Sent.")
    report = crash_test(Agent(model, tools=[code_mode([list_numbers, send])]), "Go.", effects=lambda: sent_numbers)
    assert report.ok, report


@pytest.mark.journal_contract
def test_the_embedded_worker_continues_a_script_after_its_approval():
    job = ScriptJob()
    with Worker(job.agent):
        job.approve_and_check(job.agent.submit("Go.").id)
