"""The agent of the worker processes in test_worker_processes.py. Its files are in the working directory."""

import os
import time
from pathlib import Path

from loopbook import Agent, ToolContext, tool
from loopbook.testing import ScriptedModel, call


def record_and_block(run_id, label):
    with open("effects", "a") as effects:
        effects.write(f"{run_id} {label} {os.getpid()}\n")
    while label == "block" and not Path("release").exists():
        time.sleep(0.01)
    return label


@tool(effect="write")
def write(label: str, context: ToolContext) -> str:
    return record_and_block(context.run_id, label)


@tool(effect="read")
def read(label: str, context: ToolContext) -> str:
    return record_and_block(context.run_id, label)


def reply(request):
    """The message "TOOL LABEL" calls that tool, and its result is the answer."""
    message = request["messages"][-1]
    if message["role"] == "tool":
        return f"Did {message['content']}."
    tool_name, label = message["content"].split()
    return call(tool_name, label=label)


agent = Agent(ScriptedModel(then=reply), tools=[write, read], name="support")
