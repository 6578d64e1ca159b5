"""Scripts of code mode on the command line."""

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode


@tool(effect="read")
def get_order(order_id: int) -> int:
    return order_id


@tool(approval=True)
def refund(order_id: int) -> None: ...


def test_show_nests_the_calls_of_a_script(shell):
    code = "for order_id in range(12):\n    await get_order(order_id)\nawait refund(7)"
    Agent(ScriptedModel(call("run_code", code=code)), tools=[code_mode([get_order, refund])]).run("Go.", id="r")
    lines = shell.run("show r").stdout.splitlines()
    nested_lines = [line.strip() for line in lines if line.startswith("      ")]
    assert nested_lines[0] == '→ 1 get_order {"order_id": 0}'
    assert sum("→" in line for line in nested_lines) == 11
    assert nested_lines[-3] == '→ 13 refund {"order_id": 7}'
    assert nested_lines[-2].startswith("? 13 refund needs approval: r/1.1:")
    assert nested_lines[-1] == "… 2 more reads: loopbook show r/1.1"
    assert "      → 12 get_order" in shell.run("show r --full").stdout
