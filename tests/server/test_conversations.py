"""The lifecycle of a conversation, and the ways to run the application."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI
from pydantic import BaseModel
from support.chat_client import ChatClient, build_user_message, join_text, parse_events, read_until
from support.served_agent import FIRST_HALF, LONG_TEXT, authenticate, serve_in_process, serve_in_thread
from support.waiting import wait_until

from loopbook import Agent
from loopbook.server import create_app, frontend_tool
from loopbook.testing import Reply, ScriptedModel, call


def list_texts(history):
    return [part["text"] for message in history["messages"] for part in message["parts"] if part["type"] == "text"]


@pytest.mark.journal_contract
def test_repeated_message_is_answered_once(url, agent):
    alice = ChatClient(url, "alice")
    messages = [build_user_message("One"), build_user_message("Two")]
    texts = [join_text(parse_events(alice.post_messages(message).text)) for message in messages * 2]
    assert texts == ["Echo: One", "Echo: Two"] * 2
    assert len(agent.config.models[0].requests) == 2
    assert alice.get("/chat/chat/stream").status_code == 204


def test_message_id_cannot_be_reused_for_different_content(url):
    alice = ChatClient(url, "alice")
    message = build_user_message("One")
    alice.post_messages(message)
    assert alice.post_messages(build_user_message("Two") | {"id": message["id"]}).status_code == 409
    assert list_texts(alice.get_history()) == ["One", "Echo: One"]


def test_new_message_interrupts_a_reply_and_keeps_its_text(url):
    alice = ChatClient(url, "alice")
    with alice.open_stream("long") as response:
        lines = response.iter_lines()
        read_until(lines, FIRST_HALF[-7:])
        assert join_text(alice.send_text("Hi")) == "Echo: Hi"
        read_until(lines, '"abort"')
    assert list_texts(alice.get_history()) == ["long", FIRST_HALF, "Hi", "Echo: Hi"]


def test_simultaneous_first_messages_each_get_a_turn(url):
    alice = ChatClient(url, "alice", chat_id="team/7")
    with ThreadPoolExecutor(4) as pool:
        last_events = [events[-1] for events in pool.map(alice.send_text, "ABCD")]
    assert {event["finishReason"] for event in last_events} <= {"stop", "interrupted"}
    assert set("ABCD") <= set(list_texts(alice.get_history()))


def test_ag_ui_resume_may_repeat_only_the_user_message(url, tmp_path):
    manager = ChatClient(url, "manager")
    body = {"threadId": "thread", "runId": "1", "messages": [{"id": "m1", "role": "user", "content": "refund"}]}
    [interrupt] = parse_events(manager.post("/ag-ui", json=body).text)[-1]["outcome"]["interrupts"]
    body["resume"] = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    new_message = {"id": "m2", "role": "user", "content": "Hi"}
    assert manager.post("/ag-ui", json=body | {"messages": [new_message]}).status_code == 400
    assert parse_events(manager.post("/ag-ui", json=body).text)[-1]["outcome"] == {"type": "success"}
    assert (tmp_path / "refunds").read_text() == "500\n"


def test_new_message_withdraws_a_pending_approval(url, journal):
    alice = ChatClient(url, "alice")
    alice.send_text("refund")
    assert join_text(alice.send_text("Hi")) == "Echo: Hi"
    assert journal.pending() == []


def test_cancel_ends_a_waiting_turn(url):
    alice = ChatClient(url, "alice")
    alice.send_text("refund")
    assert alice.post("/chat/chat/cancel").status_code == 204
    wait_until(lambda: alice.get_history()["status"] == "cancelled")
    assert join_text(alice.send_text("Hi")) == "Echo: Hi"


def test_regenerate_retries_a_failure_but_replaces_nothing(start_server):
    alice = ChatClient(start_server(Agent(ScriptedModel(Reply("Down", status=400), "Hello"))), "alice")
    message = build_user_message("Hi")
    assert parse_events(alice.post_messages(message).text)[-1]["finishReason"] == "error"
    assert join_text(parse_events(alice.post_messages(message, trigger="regenerate-message").text)) == "Hello"
    assert alice.post_messages(message, trigger="regenerate-message").status_code == 409
    assert alice.post_messages(message, messageId=message["id"]).status_code == 409


def test_frontend_call_times_out_and_a_late_result_is_ignored(start_server):
    def get_location() -> str:
        """Get the location."""

    model = ScriptedModel(call("get_location"), "No location.")
    alice = ChatClient(start_server(Agent(model, tools=[frontend_tool(get_location, timeout=0.05)])), "alice")
    alice.send_text("Hi")
    wait_until(lambda: alice.get_history()["status"] == "done")
    history = alice.get_history()
    assert history["messages"][-1]["parts"][1]["state"] == "output-error"
    late_result = {"type": "tool-get_location", "toolCallId": "call-1-1", "state": "output-available", "output": "Oslo"}
    alice.post_messages(history["messages"][-1] | {"parts": [late_result]}).raise_for_status()
    assert alice.get_history() == history


@pytest.mark.slow
def test_two_processes_serve_one_conversation(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as first_listener,
        socket.create_server(("127.0.0.1", 0)) as second_listener,
        serve_in_process(first_listener, tmp_path),
        serve_in_process(second_listener, tmp_path),
    ):
        urls = [f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in (first_listener, second_listener)]
        first, second = [ChatClient(url, "manager") for url in urls]
        with first.open_stream("long") as response, second.stream("GET", "/chat/chat/stream") as replay:
            (tmp_path / "release").touch()
            assert [join_text(parse_events(stream.read().decode())) for stream in (response, replay)] == [LONG_TEXT] * 2
        first.send_text("refund")
        message = second.get_history()["messages"][-1]
        message["parts"][-1]["state"] = "approval-responded"
        message["parts"][-1]["approval"]["approved"] = True
        with ThreadPoolExecutor(2) as pool:
            bodies = list(pool.map(lambda client: client.post_messages(message).text, (first, second)))
    assert [join_text(parse_events(body)) for body in bodies] == ["Result: refunded"] * 2
    assert (tmp_path / "refunds").read_text() == "500\n"


def test_answer_after_a_handoff_is_text(url):
    alice = ChatClient(url, "alice")
    assert join_text(alice.send_text("handoff")) == "Echo: Hello"
    assert join_text(alice.send_text("More")) == "Echo: More"


def test_typed_answer_is_text(start_server):
    class Total(BaseModel):
        cents: int

    agent = Agent(ScriptedModel(call("final_answer", cents=5)), output=Total)
    assert join_text(ChatClient(start_server(agent), "alice").send_text("Hi")) == '{"cents":5}'


@pytest.mark.parametrize("passes_lifespan", [True, False])
def test_application_mounts_in_fastapi(agent, passes_lifespan):
    application = create_app(agent, authenticate=authenticate)
    site = FastAPI(lifespan=application.lifespan if passes_lifespan else None)
    site.mount("/api", application)
    with serve_in_thread(site) as url:
        alice = ChatClient(f"{url}/api", "alice")
        assert join_text(alice.send_text("Hi")) == "Echo: Hi"
        assert alice.get("/.well-known/agent-card.json").json()["supportedInterfaces"][0]["url"] == f"{url}/api/a2a"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "configured_token", "options"),
    [(["first"], "", []), (["first", "second"], "configured-token", ["--can-approve"])],
)
def test_serve_command_needs_its_token_and_exits_on_sigterm(tmp_path, names, configured_token, options):
    (tmp_path / "agents.py").write_text(
        "from loopbook import Agent, tool\nfrom loopbook.testing import ScriptedModel, call\n"
        "@tool(approval=True)\ndef refund(): return 'refunded'\n"
        + "".join(
            f"{name} = Agent(ScriptedModel({name!r}, call('refund'), 'Done.'), name={name!r}, tools=[refund])\n"
            for name in names
        )
    )
    command = [
        sys.executable,
        "-m",
        "loopbook",
        "serve",
        "--port",
        "0",
        *options,
        *(f"agents.py:{name}" for name in names),
    ]
    environment = os.environ | {"LOOPBOOK_SERVER_TOKEN": configured_token}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            token = configured_token or next(line for line in process.stderr if "Bearer token:" in line).split()[-1]
            for name in names:
                url = process.stdout.readline().strip()
                assert httpx.URL(url).host == "127.0.0.1"
                assert ChatClient(url, "wrong").get("/chat/chat").status_code == 401
                client = ChatClient(url, token)
                assert join_text(client.send_text("Hi")) == name
                client.send_text("Refund")
                assert client.post_approval().status_code == (200 if options else 403)
        finally:
            process.terminate()
    assert process.returncode == 0
