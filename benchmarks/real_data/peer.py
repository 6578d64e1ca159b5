"""Runs one task in another harness, which has its own environment and calls loopbook's tools through a pipe."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

from loopbook import Agent, ToolContext, ToolError
from loopbook.tools.context import EMBEDDED_MODEL_NAME

from .sources import MAX_REPLY_TOKENS

PEERS = ("pydantic_ai", "smolagents")
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}


def run_peer(peer: str, agent: Agent, prompt: str, max_steps: int, url: str, api_key: str) -> dict:
    """Return the peer's result, with the keys `answer`, `error`, `tokens`, `steps` and `calls`."""
    declarations = [tool.declaration for tool in agent.config.own_tools.values()]
    job = {
        "url": url,
        "key": api_key,
        "system": agent.config.system,
        "prompt": prompt,
        "steps": max_steps,
        "reply_tokens": MAX_REPLY_TOKENS,
        "tools": [{"name": tool.name, "description": tool.description, "schema": tool.schema} for tool in declarations],
    }
    command = ["uv", "run", "--quiet", "--script", Path(__file__).parent / "peers" / f"with_{peer}.py"]
    environment = os.environ | NO_TELEMETRY
    calls = []
    with subprocess.Popen(command, env=environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        print(json.dumps(job), file=child.stdin, flush=True)
        for message in map(json.loads, child.stdout):
            if "tool" not in message:
                if not message["steps"]:
                    raise RuntimeError(f"{peer} received no reply: {message['error']}")
                return message | {"calls": calls}
            result, is_error = call_tool(agent, message["tool"], message["arguments"])
            calls.append(message | {"result": result})
            print(json.dumps([result, is_error]), file=child.stdin, flush=True)
    raise RuntimeError(f"{peer} exited without a result.")


def call_tool(agent: Agent, name: str, arguments: dict) -> tuple[str, bool]:
    """Call a tool of `agent` as the embedded model does. Return its result, and whether that is an error."""
    tool = agent.config.own_tools[name]
    try:
        result = tool.bind(tool.validate(json.dumps(arguments)), ToolContext(_model_name=EMBEDDED_MODEL_NAME))()
        if tool.is_async:
            result = asyncio.run(result)
    except ToolError as error:
        return str(error), True
    return result, False
