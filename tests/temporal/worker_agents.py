"""The agents that the tests give to workers. A prompt lists the calls to make, such as `write a, hold b`."""

import ctypes
import os
import time
from pathlib import Path

from loopbook import Agent, Limits, ToolContext, tool
from loopbook.journal import leases
from loopbook.testing import ScriptedModel, call


def build_reply(request):
    prompts = [message["content"] for message in request["messages"] if message["role"] == "user"]
    instructions = ", ".join(prompts).split(", ")
    step = sum(message["role"] == "tool" for message in request["messages"])
    if step == len(instructions):
        return f"Did {step}."
    name, _, label = instructions[step].partition(" ")
    return call(name, task=label) if name == "helper" else call(name, label=label)


def write(label: str, context: ToolContext):
    with open("effects", "a") as effects:
        print(context.run_id, label, os.getpid(), file=effects)
    return "sEcReT result"


def hold(label: str, context: ToolContext):
    write(label, context)
    while not (Path("release").exists() or Path(f"release-{context.run_id}").exists()):
        time.sleep(0.02)


async def block(label: str, context: ToolContext):
    write(label, context)
    time.sleep(8)


def hold_gil(label: str, context: ToolContext):
    write(label, context)
    ctypes.PyDLL(None).sleep(12)  # PyDLL does not release the GIL during a call


def check_answer(answer: str, context: ToolContext):
    if context.deps == "reject" and not Path("release").exists():
        write("checked", context)
        raise ValueError("sEcReT rejection")


TOOLS = [
    write,
    block,
    hold_gil,
    tool(effect="read")(hold),
    tool(name="hold_write")(hold),
    tool(name="guarded", approval=True)(write),
]


def build(name: str = "ops", remote: bool = False):
    if remote:  # as between machines, no other process can then tell that this one has died
        leases._get_machine_id = lambda: f"machine-{os.getpid()}"
    model = ScriptedModel(then=build_reply)
    helper = Agent(model, tools=TOOLS, name="helper").as_tool()
    return Agent(model, tools=[*TOOLS, helper], name=name, limits=Limits(tokens=50_000), check_answer=check_answer)
