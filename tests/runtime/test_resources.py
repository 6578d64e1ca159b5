"""`resources`, and the `deps` values that would not survive a resume."""

import asyncio
import datetime
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import pytest

from loopbook import Agent, Journal, ToolContext, UsageError, WorkflowContext, tool, workflow
from loopbook.runtime.request import RunRequest
from loopbook.runtime.submission import submit_message
from loopbook.testing import ScriptedModel, call, replay


def get_resources(context: ToolContext[str]):
    return context.resources


def test_resources_are_opened_each_time_a_process_takes_the_run(journal):
    log = []

    @asynccontextmanager
    async def open_resources(context):
        log.append("open")
        yield f"session {len(log)} of {context.deps}"
        log.append("close")

    guarded = tool(approval=True)(get_resources)
    agent = Agent(ScriptedModel(call("get_resources"), "Done."), tools=[guarded], resources=open_resources)
    run = agent.run("Go.", deps="ann")
    journal.approve(run.pending[0].id)
    assert agent.resume(run.id).calls[0].result == "session 3 of ann"
    assert log == ["open", "close", "open", "close"]


def test_generator_function_sees_the_error_that_interrupts_the_run():
    errors = []

    def open_resources(context):
        try:
            yield "session"
        except ZeroDivisionError as error:
            errors.append(error)

    with pytest.raises(ZeroDivisionError):
        Agent(ScriptedModel(), resources=open_resources, prepare_step=lambda context: 1 / 0).run("Go.")
    assert len(errors) == 1


def test_database_connection_reaches_a_tool():
    def count(context: ToolContext[sqlite3.Connection]):
        return context.resources.execute("SELECT 41 + 1").fetchone()[0]

    def connect(context):
        return closing(sqlite3.connect(":memory:", check_same_thread=False))

    run = Agent(ScriptedModel(call("count"), "Done."), tools=[count], resources=connect).run("Go.")
    assert run.calls[0].result == "42"


def test_resources_of_a_call_reach_subagents_and_are_never_stored(tmp_path):
    received = []

    def use_token(context: ToolContext[str]):
        received.append(context.resources)

    child = Agent(ScriptedModel(call("use_token"), "Used."), name="child", tools=[use_token])
    parent_model = ScriptedModel(call("child", task="Go."), "Done.")
    Agent(parent_model, tools=[child.as_tool()], journal=Journal(tmp_path / "j.db")).run("Go.", resources="t0ken")
    assert received == ["t0ken"]
    assert not any(b"t0ken" in path.read_bytes() for path in tmp_path.glob("j.db*"))


@pytest.mark.parametrize(
    "deps", [{"day": datetime.date(2027, 1, 8)}, {1: "a"}, (1, 2), {"tags": {"a"}}, [float("nan")], b"bytes", object()]
)
def test_deps_that_json_would_change_are_refused(deps):
    with pytest.raises(UsageError, match="deps must be JSON"):
        Agent(ScriptedModel()).run("Go.", deps=deps)


TYPED_PROGRAM = """
from dataclasses import dataclass

from loopbook import Agent, HookCall, RunContext, ToolContext, tool

@dataclass
class Resources:
    token: str

@tool(effect="read")
def read_token(context: ToolContext[Resources]) -> str:
    print(context.resources.tokn)  # error
    return context.resources.token

def build_prompt(context: RunContext[Resources]) -> str:
    return context.resources.token

def check_call(call: HookCall) -> str | None:
    return None

def check_text(text: str) -> int:
    return 1

Agent(tools=[read_token], system=build_prompt, before_call=check_call)
Agent(before_call=check_text)  # error
Agent(system=check_call)  # error
Agent(check_input=check_text)  # error
Agent(on_pending=check_call)  # error
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["basedpyright", "--level=error", "--pythonpath", sys.executable]]
)
def test_type_checkers_catch_wrong_resources_and_hooks(tmp_path, checker):
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", *checker, "program.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    reported = {int(line.split(":")[1]) for line in output.splitlines() if "program.py:" in line and "error" in line}
    expected = {number for number, line in enumerate(TYPED_PROGRAM.splitlines(), 1) if line.endswith("# error")}
    assert reported == expected, output


@pytest.fixture
def resource_log():
    return []


@pytest.fixture
def checking_agent(resource_log):
    def open_resources(context):
        assert context.resources is None
        user = f"{context.deps}@{context.metadata.get('tenant')}"
        resource_log.append(f"open {user}")
        yield user
        resource_log.append(f"close {user}")

    def check_input(text, context):
        resource_log.append(f"check {text} as {context.resources}")

    model = ScriptedModel(call("get_resources"), "Done.")
    return Agent(model, tools=[get_resources], resources=open_resources, check_input=check_input)


def test_resources_are_opened_once_for_the_check_and_the_run(checking_agent, resource_log):
    checking_agent.run("1", deps="ann", metadata={"tenant": "acme"})
    assert resource_log == ["open ann@acme", "check 1 as ann@acme", "close ann@acme"]


def test_a_repeated_start_does_not_leave_its_resources_to_the_run(checking_agent):
    checking_agent.submit("1", id="chat", deps="ann", metadata={"tenant": "acme"})
    assert checking_agent.run("1", id="chat").calls[0].result == "ann@acme"


def test_each_stored_input_is_checked_with_its_own_resources(checking_agent, resource_log, journal):
    for text, user in [("1", "ann"), ("2", "bob")]:
        request = RunRequest.send("chat", text, user)
        asyncio.run(submit_message(checking_agent.name, journal, request, None, "interrupt", None))
    assert checking_agent.resume("chat").calls[0].result == "bob@None"
    assert resource_log == [
        *("open ann@None", "check 1 as ann@None", "close ann@None"),
        *("open bob@None", "check 2 as bob@None", "close bob@None"),
    ]


def test_new_deps_reach_a_waiting_sub_agent(journal):
    @tool(approval=True)
    def describe_user(context: ToolContext[str]):
        return f"{context.deps} with the session of {context.resources}"

    staff_only = tool(approval=True, enabled=lambda context: context.deps == "staff")(get_resources)
    leaf_model = ScriptedModel([call("describe_user"), call("get_resources")], "Done.")
    leaf = Agent(leaf_model, tools=[describe_user, staff_only], name="leaf")
    middle = Agent(ScriptedModel(call("leaf", task="Go."), "Done."), tools=[leaf.as_tool()], name="middle")
    model = ScriptedModel(call("middle", task="Go."), "Done.")
    agent = Agent(model, tools=[middle.as_tool()], resources=lambda context: context.deps)
    for item in agent.run("Go.", id="chat", deps="staff").pending:
        journal.approve(item.id)
    run = agent.send("chat", "Continue.", deps="guest")
    described, refused = run.children[0].children[0].calls
    assert described.result == "guest with the session of guest"
    assert refused.is_error
    assert replay(agent, run).ok


def test_new_deps_reach_the_steps_of_a_waiting_workflow_but_not_its_replayed_code(journal):
    @tool(approval=True)
    def get_deps(context: ToolContext) -> str:
        return context.deps

    @workflow
    async def report(flow: WorkflowContext) -> str:
        return f"{flow.deps}, then {await flow.step(f'for {flow.deps}', get_deps)}"

    agent = Agent(ScriptedModel(call("report"), "Done."), tools=[report.as_tool()])
    journal.approve(agent.run("Go.", id="chat", deps="staff").pending[0].id)
    assert "staff, then guest" in agent.send("chat", "Continue.", deps="guest").calls[0].result
