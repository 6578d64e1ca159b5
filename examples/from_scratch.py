"""An agent with no framework. Set OPENAI_BASE_URL and MODEL, and OPENAI_API_KEY if the server requires one."""

import json
import os
import sys
from urllib.request import Request, urlopen


def stock(item: str) -> int:
    """Return how many of an item are in the warehouse."""
    return {"bolt": 120, "nut": 7}[item]


def order(item: str) -> str:
    """Order another box of an item."""
    return f"Ordered a box of {item}s."


TOOLS = {"stock": stock, "order": order}
ITEM_SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
SCHEMAS = [{"name": name, "description": tool.__doc__, "parameters": ITEM_SCHEMA} for name, tool in TOOLS.items()]


def call_model(messages: list[dict]) -> dict:
    tools = [{"type": "function", "function": schema} for schema in SCHEMAS]
    body = json.dumps({"model": os.environ["MODEL"], "messages": messages, "tools": tools}).encode()
    headers = {"content-type": "application/json", "authorization": f"Bearer {os.getenv('OPENAI_API_KEY', 'none')}"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]


def run_agent(prompt: str) -> str:
    messages = [{"role": "user", "content": prompt}]
    while True:
        reply = call_model(messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            tool = TOOLS[call["function"]["name"]]
            result = tool(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})


if __name__ == "__main__":
    print(run_agent(sys.argv[1]))
