"""Workflows on the command line, with real processes for the signals."""

import json
import signal
from collections import Counter

import pytest
from support.waiting import wait_until

WORKFLOW_SOURCE = """
import asyncio, time
from pathlib import Path
from loopbook import RETRY, Agent, tool, workflow
from loopbook.testing import ScriptedModel, call

def find_record(value):
    return len(value) if value in Path("effects").read_text().split() else RETRY

@tool(reconcile=find_record)
def store(value: str) -> int:
    with open("effects", "a") as effects:
        print(value, file=effects)
    time.sleep(0.03)
    return len(value)

def create_reply(request):
    last_message = request["messages"][-1]
    return call("store", value=last_message["content"]) if last_message["role"] == "user" else last_message["content"]

clerk = Agent(ScriptedModel(then=create_reply), name="clerk", tools=[store])

@workflow
async def nightly(flow, day: str = "today", count: int = 1) -> dict:
    size = await flow.step("save-day", tool(approval=True)(store), day)
    await flow.run_agent("file-report", clerk, "report")
    return {"size": size * count, "signer": await flow.wait_for_event("signed-off")}

@workflow
async def batch(flow) -> list[int]:
    async def run_branch(index):
        size = await flow.step(f"step:{index}", store, f"step{index}")
        return size + int(await flow.run_agent(f"agent:{index}", clerk, f"agent{index}"))

    return await asyncio.gather(*map(run_branch, range(12)))
"""
BATCH_OUTPUT = [11] * 10 + [13] * 2
BATCH_EFFECTS = Counter(f"{kind}{index}" for kind in ("step", "agent") for index in range(12))


@pytest.fixture(autouse=True)
def read_effects(shell):
    (shell.directory / "flows.py").write_text(WORKFLOW_SOURCE)
    path = shell.directory / "effects"
    path.touch()
    return lambda: path.read_text().split()


def test_suggested_commands_take_a_workflow_to_its_end(shell):
    started = shell.run("""run flows.py:nightly '{"day": "monday", "count": 2}' --id r --metadata tenant=acme""")
    assert started.returncode == 3
    approved = shell.run(started.commands[0])
    assert 'save-day: store(value="monday")' in approved.stderr
    assert "loopbook emit r signed-off" in approved.stderr
    finished = shell.run("""emit r signed-off --payload '"ada"'""")
    assert json.loads(finished.stdout) == {"size": 12, "signer": "ada"}
    transcript = shell.run("show r").stdout
    assert '→ save-day store {"value":"monday"}' in transcript
    assert "3 calls" in transcript
    assert "save-day" in shell.run("search save-day").stdout
    assert [run["id"] for run in json.loads(shell.run("ls --metadata tenant=acme --json").stdout)] == ["r"]


@pytest.mark.parametrize("command", ["run", "submit"])
@pytest.mark.parametrize(("words", "expected"), [("", "{}"), ("next monday", '{"day":"next monday"}')])
def test_text_is_the_first_argument_and_is_optional(shell, journal, command, words, expected):
    shell.run(f"{command} flows.py:nightly {words} --id r")
    assert journal.run("r").view.started.text == expected


@pytest.mark.parametrize("command", ["run", "submit"])
@pytest.mark.parametrize("arguments", ['{"count": "many"}', '{"cuont": 1}'])
def test_invalid_arguments_store_no_run(shell, journal, command, arguments):
    result = shell.run(f"{command} flows.py:nightly '{arguments}'")
    assert (result.returncode, journal.runs()) == (2, [])


@pytest.mark.parametrize("command", ["chat flows.py:nightly", "send r Hello", "resume r --wrap-up", "replay r"])
def test_commands_that_need_a_model_refuse_a_workflow(shell, command):
    shell.run("run flows.py:nightly --id r")
    result = shell.run(command)
    assert result.returncode == 2
    assert "is a workflow" in result.stderr


def test_model_option_applies_to_the_agents_of_a_workflow(shell):
    result = shell.run("run flows.py:batch --model anthropic:claude-sonnet-4-5")
    assert "ANTHROPIC_API_KEY" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.only_on("sqlite", "postgres")
def test_signals_change_neither_the_effects_nor_the_result(shell, journal, read_effects, signal_number):
    for effect_count in (3, 14):
        process = shell.start_process("run flows.py:batch {} --id r -q")
        wait_until(lambda: len(read_effects()) >= effect_count)  # noqa: B023
        process.send_signal(signal_number)
        shell.wait_for_process(process)
        wait_until(lambda: journal.run("r").status == "interrupted")
    result = shell.wait_for_process(shell.start_process("run flows.py:batch {} --id r -q"))
    assert json.loads(result.stdout) == BATCH_OUTPUT
    assert Counter(read_effects()) == BATCH_EFFECTS


@pytest.mark.slow
def test_draining_worker_requeues_a_workflow_between_its_writes(shell, journal, read_effects):
    shell.run("submit flows.py:batch --id r")
    worker = shell.start_process("worker --embedded flows.py:batch")
    wait_until(read_effects)
    worker.terminate()
    assert shell.wait_for_process(worker).returncode == 0
    assert journal.run("r").status == "queued"
    assert len(read_effects()) < 12
    shell.start_process("worker --embedded flows.py:batch")
    wait_until(lambda: journal.run("r").status == "done")
    assert json.loads(journal.run("r").output) == BATCH_OUTPUT
    assert Counter(read_effects()) == BATCH_EFFECTS


def test_a_wait_is_not_pending_after_its_event(shell, journal):
    shell.run(shell.run("run flows.py:nightly --id r").commands[0])
    emitted = shell.run("emit r signed-off --no-resume")
    assert journal.pending() == journal.run("r").pending == []
    assert json.loads(shell.run(emitted.commands[0]).stdout) == {"size": 5, "signer": None}
