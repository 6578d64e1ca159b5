"""Scripts run in the real sandbox, and their calls pass the same checks as direct ones."""

import asyncio
import json
import sys
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest

from loopbook import Agent, Deferred, ToolContext, ToolError, tool, workflow
from loopbook.errors import UsageError
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.code_mode import ScriptLimits, code_mode
from loopbook.toolkits.mcp import Server, connect

FAKE_SERVER_PATH = str(Path(__file__).parent.parent / "mcp/fake_server.py")


@dataclass
class Order:
    id: int
    cents: int


@tool(effect="read")
def get_order(order_id: int) -> Order:
    """Fetch one order.

    Args:
        order_id: Its number.
    """
    if order_id < 0:
        raise ToolError("No such order.")
    return Order(order_id, order_id * 100)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    def refund(order_id: int, tags: list[str] | None = None) -> int:
        refunds.append(order_id)
        return order_id

    return refund


def build_agent(code, tools, limits=None, **settings):
    """The agent's answer is the result of its script."""
    model = ScriptedModel(call("run_code", code=code), then=lambda request: request["messages"][-1]["content"])
    return Agent(model, tools=[code_mode(tools, limits=limits or ScriptLimits())], **settings)


def get_result(run):
    return run.view.calls[0].result.text


def run_script(code, tools=(get_order,), limits=None, **settings):
    return get_result(build_agent(code, tools, limits, **settings).run("Go."))


@pytest.mark.journal_contract
def test_only_the_output_enters_the_context():
    code = """
import asyncio
fetch = get_order
orders = await asyncio.gather(*[fetch(index) for index in range(20)])
print("count", len(orders))
{"total": sum(order["cents"] for order in orders)}
"""
    agent = build_agent(code, [get_order])
    run = agent.run("Go.")
    assert run.output == 'count 20\n{"total": 19000}'
    assert [inner.call.tool for inner in run.children[0].view.calls] == ["get_order"] * 20
    assert b"1900}" not in run.request(2)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (str, "12", "'12'"),
        (str, '"a"', "'\"a\"'"),
        (str, "", "''"),
        (str | None, "[1]", "'[1]'"),
        (str | None, None, "None"),
        (Literal["1", "2"], "1", "'1'"),
        (date, date(2027, 1, 8), "'2027-01-08'"),
        (Decimal, Decimal("1.10"), "'1.10'"),
        (str | None, "null", "'null'"),
        (str | int, "12", "'12'"),
        (str, None, "None"),
        (list[str], ["\udcff😀"], repr(["\\udcff😀"])),
        (object, "1.10", "'1.10'"),
        (object, {"a": [1.5, True]}, "{'a': [1.5, True]}"),
    ],
)
def test_a_result_has_its_declared_type(annotation, value, expected):
    def get_value() -> annotation:
        return value

    assert run_script("repr(await get_value())", [get_value]) == expected


def test_a_result_keeps_its_type_on_replay():
    def get_postal_code():
        return "10115"

    def send_letter(postal_code):
        return repr(postal_code)

    code = "await send_letter(await get_postal_code())"
    agent = build_agent(code, [get_postal_code, tool(approval=True)(send_letter)])
    run = agent.run("Go.")
    agent.journal.approve(run.pending[0].id)
    assert agent.resume(run.id).output == "'10115'"


def test_an_object_is_not_passed_as_its_repr():
    received = []

    def save(value) -> None:
        received.append(value)

    code = """
import asyncio, re
from dataclasses import dataclass
@dataclass
class Batch:
    items: list
async def compute(): ...
awaitables = [get_order(1), f"Total: {get_order(2)}", Batch([compute()]), asyncio.gather(compute())]
for value in awaitables + [{"a": 1}.keys(), map(str, [1]), range(3), compute, re.match("a", "a")]:
    try:
        await save(value)
    except TypeError as error:
        print(error)
await save("range(0, 9)")
"""
    result = run_script(code, [get_order, save])
    assert (result.count("Add the missing `await`"), result.count("is not a JSON value")) == (4, 5)
    assert received == ["range(0, 9)"]


def test_the_model_is_told_of_an_async_function_that_did_not_run():
    assert "lacks `await`" in run_script("async def main():\n    await get_order(1)\nmain()")


@pytest.mark.parametrize(
    ("expression", "expected"), [("value", "too large to show"), ("await get_order(value)", "arguments exceeded")]
)
def test_shared_references_do_not_bypass_the_memory_limit(expression, expected):
    code = f"value = ['x' * 1000]\nfor _ in range(14):\n    value = [value, value]\n{expression}"
    assert expected in run_script(code, limits=ScriptLimits(memory_bytes=10_000_000))


def test_a_write_whose_result_is_withheld_is_reported_and_not_repeated(refund, refunds):
    def redact_result(call, text):
        if call.tool == "refund":
            raise ConnectionError("The redaction service is down.")

    code = "for _ in range(2):\n    try:\n        await refund(1)\n    except RuntimeError:\n        pass"
    result = run_script(code, [refund], after_call=redact_result)
    assert 'refund {"order_id": 1} failed, but may have had an effect' in result
    assert refunds == [1]


def test_an_import_does_not_shadow_a_tool():
    assert run_script("import time\n(await time_(2))['cents']", [tool(name="time")(get_order)]) == "200"


def test_stubs_have_types_and_descriptions():
    def update(order: Order, mode: Literal["a", "b"] = "a") -> None: ...

    description = code_mode([get_order, tool(name="import")(update)]).declaration.description
    assert "class Order(TypedDict):\n    id: int\n    cents: int" in description
    assert 'async def get_order(order_id: int) -> Order:\n    """Fetch one order.\n    order_id: Its' in description
    assert "mode: Literal['a', 'b'] = 'a') -> None" in description
    assert description.count("(TypedDict)") == 1
    compile(description.split("```python")[1].removesuffix("```"), "stubs", "exec")


def test_errors_can_be_caught():
    code = """
for arguments in [[-1], ["one"], [1, 2]]:
    try:
        await get_order(*arguments)
    except (RuntimeError, TypeError) as error:
        print(error)
"""
    lines = run_script(code).splitlines()
    assert lines[0] == "get_order: No such order."
    assert lines[1].startswith("get_order: Invalid arguments")
    assert "takes 1 positional" in lines[2]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("await delete_all()", "The tools are: refund"),
        ("open('notes.txt').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("import time\ntime.sleep(1)", "not supported"),
        ("try:\n    [0] * 10**9\nexcept BaseException:\n    pass", "MemoryError"),
        ("try:\n    while True: pass\nexcept BaseException:\n    pass", "time limit"),
        ("await refund(2)\nawait refund(3)", "limit of 2 calls"),
    ],
)
def test_a_failure_reports_the_writes(code, expected, refund, refunds):
    limits = ScriptLimits(seconds=0.2 if "while" in code else 30, calls=2)
    result = run_script(f"await refund(1)\nprint('started')\n{code}", [refund], limits)
    assert expected in result
    assert "It printed:\nstarted" in result
    assert 'do not repeat them: refund {"order_id": 1}' in result
    assert 3 not in refunds


def test_a_syntax_error_is_a_message_to_the_model():
    assert "SyntaxError" in run_script("x = (")


def test_a_result_without_a_json_form_is_no_failure():
    assert run_script("{(1, 2): 3}") == "{(1, 2): 3}"
    assert "too large to show" in run_script("10**5000")


def test_output_is_truncated():
    result = run_script("print('a' * 999)\n'b' * 999", limits=ScriptLimits(output_chars=5))
    assert [line[:17] for line in result.splitlines()] == ["aaaaa", "[Only the first 5", "bbbbb", "[Only the first 5"]


def test_a_call_that_is_not_awaited_runs_and_is_reported(refund, refunds):
    assert 'refund {"order_id": 1} was not awaited, and ran' in run_script("refund(1)\nNone", [refund])
    assert refunds == [1]


def test_hooks_of_the_parent_see_inner_calls(refund, refunds):
    def before_call(hook_call):
        if hook_call.tool == "refund":
            return {"order_id": 7} if hook_call.args["order_id"] == 1 else "Too late."

    def after_call(hook_call, text):
        return "0" if text == "7" else None

    code = "print(await refund(1))\nawait refund(2)"
    result = run_script(code, [refund], before_call=before_call, after_call=after_call)
    assert "It printed:\n0" in result
    assert "Too late." in result
    assert refunds == [7]


def test_enabled_deps_and_resources_apply():
    @tool(effect="read", enabled=lambda context: context.deps["is_staff"])
    def get_secret(context: ToolContext) -> str:
        return context.resources

    for is_staff, expected in [(True, "the connection"), (False, "Not run")]:
        agent = build_agent("await get_secret()", [get_secret, get_order], resources=lambda _: "the connection")
        assert expected in get_result(agent.run("Go.", deps={"is_staff": is_staff}))


def test_nobody_is_asked_to_approve_a_disabled_tool(refund):
    tools = [tool(approval=True, enabled=lambda _: False)(refund), get_order]
    assert "Not run" in run_script("await refund(1)", tools)


@pytest.mark.journal_contract
def test_the_model_is_told_of_an_edit_and_a_denial(refund, refunds):
    code = "await refund(1)\ntry:\n    await refund(2)\nexcept PermissionError:\n    pass"
    agent = build_agent(code, [tool(approval=True)(refund)])
    run = agent.run("Go.")
    agent.journal.approve(run.pending[0].id, args={"order_id": 5})
    run = agent.resume(run.id)
    agent.journal.deny(run.pending[0].id, "Already refunded.")
    result = get_result(agent.resume(run.id))
    assert 'changed the arguments of refund to {"order_id":5}' in result.replace('": ', '":')
    assert "refund was not approved" in result
    assert "Already refunded." in result
    assert refunds == [5]


def test_a_failed_script_leaves_no_approval_pending(refund, refunds):
    code = "import asyncio\nawait asyncio.gather(refund(1), get_order(-1))"
    agent = build_agent(code, [tool(approval=True)(refund), get_order])
    assert "No such order." in get_result(agent.run("Go."))
    assert not agent.journal.pending()
    assert refunds == []


@pytest.mark.journal_contract
def test_a_denial_in_a_gather_leaves_an_approval_in_force(refund, refunds):
    code = "import asyncio\nawait asyncio.gather(refund(1), refund(2), refund(3))\nawait refund(4)"
    agent = build_agent(code, [tool(approval=True)(refund)])
    run = agent.run("Go.")
    agent.journal.deny(run.pending[0].id)
    agent.journal.approve(run.pending[1].id)
    result = get_result(agent.resume(run.id))
    assert refunds == [2]
    assert '{"order_id": 1}: refund was not approved' in result
    assert 'do not repeat them: refund {"order_id": 2}.' in result
    assert '{"order_id": 3} was not run' in result
    assert not agent.journal.pending()


@pytest.mark.parametrize("ending", ["cancel", "expiry"])
def test_the_model_is_told_of_a_deferred_write_that_got_no_result(clock, ending):
    def export() -> None:
        raise Deferred(60)

    agent = build_agent("try:\n    await export()\nexcept RuntimeError:\n    pass", [export])
    run = agent.run("Go.")
    if ending == "cancel":
        agent.journal.cancel(run.id)
    else:
        clock.advance(61)
    assert "may have had an effect" in get_result(agent.resume(run.id))


@pytest.mark.journal_contract
def test_a_replay_has_the_same_clock_random_numbers_and_order(refund):
    second_finished = asyncio.Event()

    @tool(effect="read")
    async def race(index: int) -> None:
        if index == 0:
            await second_finished.wait()
        elif index == 2:
            second_finished.set()

    code = """
import asyncio, json, random, time
order = []
async def run_branch(indexes):
    for index in indexes:
        await race(index)
        order.append(str(index))
await asyncio.gather(run_branch([0]), run_branch([1, 2]))
await refund("1", json.dumps([str(random.random()), str(time.time()), *order]))
order[0]
"""
    agent = build_agent(code, [race, tool(approval=True)(refund)])
    run = agent.run("Go.")
    agent.journal.approve(run.pending[0].id)
    assert agent.resume(run.id).output == "1"


def test_a_limit_that_is_reached_only_on_replay_hides_no_write(refund, refunds):
    code = "await refund(1)\nawait refund(2)\nawait refund(3)"
    tools = [tool(approval=lambda order_id: order_id == 3)(refund)]
    agent = build_agent(code, tools)
    run = agent.run("Go.")
    agent.journal.approve(run.pending[0].id)
    stricter_agent = Agent(ScriptedModel(then="It failed."), tools=[code_mode(tools, limits=ScriptLimits(calls=1))])
    result = get_result(stricter_agent.resume(run.id))
    assert 'do not repeat them: refund {"order_id": 1}; refund {"order_id": 2}.' in result
    assert refunds == [1, 2]


@pytest.mark.journal_contract
def test_a_deferred_result_reaches_the_script():
    keys = []

    def export(context: ToolContext) -> dict[str, int]:
        keys.append(context.key)
        raise Deferred

    agent = build_agent("(await export())['rows'] + 1", [export])
    run = agent.run("Go.")
    agent.journal.complete(keys[0], result={"rows": 2})
    assert agent.resume(run.id).output == "3"


def test_a_failure_reports_a_deferred_write():
    has_started = asyncio.Event()

    async def export() -> None:
        has_started.set()
        raise Deferred

    @tool(effect="read")
    async def wait_for_export() -> None:
        await has_started.wait()

    result = run_script("export()\nawait wait_for_export()\n1 / 0", [export, wait_for_export])
    assert "may have had an effect, so check before repeating them: export" in result


def test_a_copy_replaces_the_model_of_a_subagent_in_a_script():
    counter = Agent(ScriptedModel(then="The original."), name="counter")
    model = ScriptedModel(call("run_code", code="await counter('Count.')"), "The replacement.", "Done.")
    agent = build_agent("", [counter.as_tool()]).using(model=model)
    assert get_result(agent.run("Go.")) == "The replacement."


@pytest.mark.journal_contract
def test_a_script_calls_a_subagent_and_the_run_replays():
    counter = Agent(ScriptedModel(then="12"), name="counter")
    agent = build_agent("repr(await counter('Count.'))", [counter.as_tool(), get_order])
    run = agent.run("Go.")
    assert run.output == "'12'"
    report = replay(agent, run)
    assert report.ok, report
    assert report.requests == 3


def test_a_typed_subagent_and_a_workflow_have_typed_results():
    @workflow
    async def load_order(flow, order_id: int) -> Order:
        return await flow.step("load", get_order, order_id)

    counter = Agent(ScriptedModel(call("final_answer", answer=[12])), name="counter", output=list[int])
    tools = [counter.as_tool(), load_order.as_tool()]
    description = code_mode(tools).declaration.description
    assert "counter(task: str) -> list[int]" in description
    assert "load_order(order_id: int) -> Order" in description
    assert run_script("(await counter('Count.'))[0] + (await load_order(1))['cents']", tools) == "112"


def test_replay_finds_a_changed_hook_on_an_inner_call():
    def refuse_order(hook_call):
        return "Closed." if hook_call.tool == "get_order" else None

    agent = build_agent("await get_order(1)", [get_order])
    run = agent.run("Go.")
    assert replay(agent, run).ok
    assert "Closed." in replay(build_agent("", [get_order], before_call=refuse_order), run).difference


@pytest.mark.slow
def test_a_script_calls_an_mcp_tool():
    schema = {"type": "object", "properties": {"from": {"type": "string"}, "size": {"type": ["integer", "null"]}}}
    server = Server(
        sys.executable,
        [FAKE_SERVER_PATH],
        env={"TOOLS": json.dumps([{"name": "list-mail", "inputSchema": schema}])},
        approval=False,
    )
    with connect(server) as tools:
        assert "list_mail(size: int | None = ..., **kwargs)" in code_mode(tools).declaration.description
        assert run_script("(await list_mail(2, **{'from': 'Ada'}))['from']", tools) == "Ada"


TYPED_SERVER_SOURCE = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("orders")

@server.tool()
def list_order_ids() -> list[int]:
    return [1, 2]

server.run()
"""


@pytest.mark.slow
def test_an_mcp_tool_result_matches_its_output_schema():
    with connect(Server(sys.executable, ["-c", TYPED_SERVER_SOURCE], approval=False)) as tools:
        assert "(TypedDict):\n    result: list[int]" in code_mode(tools).declaration.description
        assert run_script("sum((await list_order_ids())['result'])", tools) == "3"


@pytest.mark.journal_contract
def test_a_busy_script_does_not_block_the_event_loop_and_can_be_cancelled():
    has_started = threading.Event()

    @tool(effect="read")
    def notify_start() -> None:
        has_started.set()

    async def run_and_cancel():
        agent = build_agent("await notify_start()\nwhile True: pass", [notify_start], ScriptLimits(seconds=3_600))
        task = asyncio.create_task(agent.arun("Go.", id="busy"))
        await asyncio.to_thread(has_started.wait)
        await agent.journal.acancel("busy")
        return await asyncio.wait_for(task, 20)

    assert asyncio.run(run_and_cancel()).status == "cancelled"


def test_run_code_is_a_read_only_if_all_its_tools_are(refund):
    assert code_mode([get_order]).declaration.effect == "read"
    assert code_mode([get_order, refund]).declaration.effect == "write"


def test_invalid_settings_are_refused():
    with pytest.raises(UsageError, match="tools is empty"):
        code_mode([])
    with pytest.raises(UsageError, match="both be a_b"):
        code_mode([tool(name="a-b")(get_order), tool(name="a_b")(get_order)])
    with pytest.raises(UsageError, match="handoff"):
        code_mode([Agent(ScriptedModel(), name="billing").as_tool(handoff=True)])
    with pytest.raises(UsageError, match="positive integer"):
        ScriptLimits(calls=1.5)


def test_a_markdown_fence_around_the_script_is_ignored():
    assert build_agent("```python\n(await get_order(7))['cents']\n```", [get_order]).run("Go.").output == "700"


def test_a_script_that_redefines_a_tool_is_not_run():
    code = "async def get_order(order_id):\n    return {'cents': 1}\n(await get_order(7))['cents']"
    [script_call] = build_agent(code, [get_order]).run("Go.").calls
    assert script_call.is_error
    assert "get_order is already defined" in script_call.result
