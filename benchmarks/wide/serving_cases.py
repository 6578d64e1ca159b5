"""An agent behind `loopbook serve` and `loopbook mcp`."""

import os
import sys
import time
from pathlib import Path

from cases import build_agent, register_case
from interfaces import start_agent_server, write_agent_file
from server import format_directive

from loopbook import Agent, Limits, tool
from loopbook.testing import ScriptedModel, call

REQUEST_COUNT = 20
RELEASE_PATH = Path("release")


def post_chat_message(client, chat_id, message_id, text):
    message = {"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}
    return client.open_response("/chat", {"id": chat_id, "messages": [message]})


def send_by_ai_sdk(client, chat_id, message_id, text):
    with post_chat_message(client, chat_id, message_id, text) as response:
        return response.read().decode()


def send_by_ag_ui(client, chat_id, message_id, text):
    message = {"id": message_id, "role": "user", "content": text}
    return client.fetch_text("/ag-ui", {"threadId": chat_id, "runId": message_id, "messages": [message]})


def call_a2a(client, method, parameters):
    return client.fetch_text("/a2a", {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})


def send_by_a2a(client, chat_id, message_id, text):
    message = {"messageId": message_id, "contextId": chat_id, "role": "ROLE_USER", "parts": [{"text": text}]}
    return call_a2a(client, "SendStreamingMessage", {"message": message})


SENDERS = {"`POST /chat`": send_by_ai_sdk, "AG-UI": send_by_ag_ui, "A2A": send_by_a2a}


@register_case("served-chat", sizes=[70, 700])
def measure_served_chat(turns):
    prompt = format_directive(remaining=0)
    with start_agent_server(write_agent_file(build_agent)) as client:
        for send in SENDERS.values():
            assert "Done." in send(client, "warm-up", send.__name__, prompt)
        yield
        for turn in range(turns):
            assert "Done." in send_by_ai_sdk(client, "chat", f"m{turn}", prompt)
        yield "turns through `POST /chat`"
        for label, send in SENDERS.items():
            for index in range(REQUEST_COUNT):
                assert "Done." in send(client, "chat", f"{send.__name__}-{index}", prompt)
            yield f"earlier turns: {REQUEST_COUNT} more through {label}"
        for _ in range(REQUEST_COUNT):
            assert "TASK_STATE_COMPLETED" in call_a2a(client, "GetTask", {"id": "chat:m3"})
        yield f"turns: {REQUEST_COUNT} `GetTask` requests of A2A"
        for _ in range(REQUEST_COUNT):
            assert client.fetch_text("/chat/chat/stream") == ""
        yield f"turns: {REQUEST_COUNT} reconnections to a stream that has ended"
        assert len(client.fetch_json("/chat/chat")["messages"]) == 2 * (turns + len(SENDERS) * REQUEST_COUNT)
        yield "turns in `GET /chat/{id}`"


@register_case("served-runs", sizes=[40, 400])
def measure_served_runs(count):
    with start_agent_server(write_agent_file(build_agent)) as client:
        for label, send in SENDERS.items():
            assert "Done." in send(client, "warm-up", send.__name__, format_directive())
            yield
            assert "Done." in send(client, send.__name__, "m", format_directive(remaining=count, size=100))
            yield f"steps in one turn through {label}"
        for index in range(count):
            assert "Done." in send_by_ai_sdk(client, f"chat-{index}", "m", format_directive(remaining=0))
        yield "conversations of one principal through `POST /chat`"


def build_pausing_agent(call_count):
    @tool(effect="read")
    def echo(index: int) -> int:
        return index

    @tool(effect="read")
    def pause() -> str:
        while not RELEASE_PATH.exists():
            time.sleep(0.05)
        return "Resumed."

    calls = [call("echo", index=index) for index in range(call_count)]
    return Agent(ScriptedModel(calls, call("pause"), "Done."), tools=[echo, pause], limits=Limits(steps=None))


@register_case("reconnection", sizes=[70, 700])
def measure_reconnection(calls):
    with start_agent_server(write_agent_file(build_pausing_agent, calls)) as client:
        yield
        with post_chat_message(client, "chat", "m", "Go.") as response:
            assert any(b'"pause"' in line for line in response)
        yield "calls of one reply through `POST /chat`"
        with client.open_response("/chat/chat/stream") as response:
            RELEASE_PATH.touch()
            stream = response.read().decode()
        assert stream.count("tool-output-available") == calls + 1
        assert "Done." in stream
        yield "calls sent again after a reconnection"


@register_case("served-mcp", sizes=[40, 400])
def measure_mcp_serving(turns):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    arguments = ["-m", "loopbook", "mcp", write_agent_file(build_agent)]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    async def send_turns(client, run_id, count):
        for _ in range(count):
            result = await client.call_tool("agent", {"task": format_directive(remaining=0), "run_id": run_id})
            assert result.structured_content["text"].startswith("Done."), result
            run_id = result.structured_content["run_id"]
        return run_id

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        run_id = portal.call(send_turns, client, None, 1)
        yield
        portal.call(send_turns, client, run_id, turns)
        yield "turns through `loopbook mcp`"
