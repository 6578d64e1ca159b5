"""An agent in a process of its own, for tests that kill, freeze or starve it.

    python -m support.worker RUN_ID EFFECTS_FILE

Each tool logs its start to the effects file. A call with `hold` then waits until the file `<effects>.go` exists.
"""

import asyncio
import os
import signal
import sys
import time

from loopbook import Agent, LoopbookError, ToolContext, tool
from loopbook.journal import leases

run_id, effects_path = sys.argv[1:]
leases.LEASE_SECONDS = float(os.environ.get("LEASE_SECONDS", leases.LEASE_SECONDS))


def record_effect(name: str, context: ToolContext, hold: bool = False, die: bool = False):
    with open(effects_path, "a") as file:
        file.write(f"{name} {context.key}\n")
    if die and not os.path.exists(f"{effects_path}.go"):
        os.kill(os.getpid(), signal.SIGKILL)
    while hold and not os.path.exists(f"{effects_path}.go"):
        time.sleep(0.01)
    return f"did {name} in {os.getpid()}"


async def record_effect_in_thread(name: str, context: ToolContext, hold: bool):
    return await asyncio.to_thread(record_effect, name, context, hold)


def die_at_event(view, event):
    if len(view.events) >= int(os.environ.get("DIE_AT_EVENT", 10**9)):
        os.kill(os.getpid(), signal.SIGKILL)


tools = [
    tool(name="read", effect=os.environ.get("READ_EFFECT", "read"))(record_effect),
    tool(name="write", effect=os.environ.get("WRITE_EFFECT", "write"))(record_effect),
    tool(name="same", effect="idempotent")(record_effect),
    tool(name="hurried", timeout=0.1)(record_effect),
    tool(name="hurried_async", timeout=0.1)(record_effect_in_thread),
    tool(name="guarded", approval=True)(record_effect),
]
try:
    print(Agent(tools=tools, watchers=[die_at_event]).run("go", id=run_id).status)
except LoopbookError as error:
    print(f"{type(error).__name__}: {error}")
