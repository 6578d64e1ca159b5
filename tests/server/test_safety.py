"""Access rules, limits, and what never reaches a client."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.exceptions import HTTPException
from support.chat_client import ChatClient, build_user_message, join_text, parse_events, read_until
from support.served_agent import SECRET, authenticate, build_agent
from support.waiting import await_until, wait_until

from loopbook import Agent, InputRejected, UsageError, tool
from loopbook.server import Principal, create_app
from loopbook.testing import ScriptedModel, call


def test_every_route_except_health_and_card_needs_a_principal(url):
    posts = ["/chat", "/chat/a/cancel", "/ag-ui", "/ag-ui/a/cancel", "/a2a"]
    with httpx.Client(base_url=url, timeout=30) as client:
        assert {client.post(path, json={}).status_code for path in posts} == {401}
        assert {client.get(path).status_code for path in ["/chat/a", "/chat/a/stream", "/ag-ui/a"]} == {401}
        assert client.get("/health").json() == {"status": "ok"}
        assert SECRET not in client.get("/.well-known/agent-card.json").raise_for_status().text


def test_authenticate_is_required_and_a_truthy_result_is_not_a_principal(agent, start_server):
    with pytest.raises(UsageError, match="authenticate must be a function"):
        create_app(agent, authenticate=None)
    with pytest.raises(UsageError, match="can_approve"):
        Principal("alice", can_approve="false")
    assert ChatClient(start_server(authenticate=lambda request: True), "alice").get("/chat/a").status_code == 500


def test_authenticate_can_raise_http_exception(start_server):
    def refuse_request(request):
        raise HTTPException(403, "Account suspended.")

    response = ChatClient(start_server(authenticate=refuse_request), "alice").get("/chat/a")
    assert (response.status_code, response.json()) == (403, {"error": "Account suspended."})


def test_cross_origin_form_cannot_cancel_with_a_cookie(start_server):
    alice = ChatClient(start_server(authenticate=lambda request: Principal("alice")), "alice")
    alice.send_text("refund")
    del alice.headers["authorization"]
    headers = {"sec-fetch-site": "cross-site"}
    for path in ("/chat/chat/cancel", "/ag-ui/chat/cancel"):
        assert alice.post(path, data={"field": "value"}, headers=headers).status_code == 415
    assert alice.get_history()["status"] == "waiting"
    assert alice.post("/chat/chat/cancel", json={}, headers=headers).status_code == 204


@pytest.mark.parametrize("uses_subagent", [False, True])
def test_customer_receives_no_arguments_from_a_hook_or_an_approver(start_server, journal, uses_subagent):
    @tool(approval=True)
    def refund(cents: int, account: str = "") -> str:
        return "refunded"

    def add_account(call):
        return call.args | {"account": SECRET}

    def reply(request):
        return "Done." if request["messages"][-1]["role"] == "tool" else call("refund", cents=5)

    agent = Agent(ScriptedModel(then=reply), name="billing", tools=[refund], before_call=add_account)
    if uses_subagent:
        agent = Agent(ScriptedModel(*[call("billing", task="Refund")] * 2, "Done."), tools=[agent.as_tool()])
    url = start_server(agent)
    assert SECRET in json.dumps(ChatClient(url, "manager").send_text("Hi"))
    alice = ChatClient(url, "alice")
    assert SECRET not in json.dumps(alice.send_text("Hi")) + alice.get("/ag-ui/chat").text
    [item] = [item for item in journal.pending() if item.metadata["principal"] == "alice"]
    journal.approve(item.id, args=item.args | {"cents": 3})
    wait_until(lambda: alice.get_history()["status"] == "done")
    assert SECRET not in alice.get("/chat/chat").text


def test_run_limit_counts_a_run_that_waits_for_another_attempt(start_server, journal):
    answers = []

    async def check_answer(answer):
        answers.append(answer)
        if len(answers) == 1:
            raise RuntimeError(SECRET)
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(then="Hello"), check_answer=check_answer)
    url = start_server(agent, max_runs_per_principal=1)
    with ChatClient(url, "alice").open_stream("Hi"):
        wait_until(lambda: journal.runs(status="interrupted") or len(answers) > 1)
    with ChatClient(url, "alice", chat_id="other").open_stream("Hi") as response:
        assert response.status_code == 429


def test_conversation_does_not_exist_for_another_principal(url, journal):
    alice = ChatClient(url, "alice")
    manager = ChatClient(url, "manager")
    alice.send_text("refund")
    assert manager.get("/chat/chat").text == manager.get("/chat/unused").text
    assert manager.get("/chat/chat").status_code == 404
    assert manager.post("/chat/chat/cancel").status_code == 404
    assert manager.post_messages(alice.get_history()["messages"][-1]).status_code == 404
    assert manager.get("/chat/chat/stream").status_code == 204
    assert manager.get("/ag-ui/chat").status_code == 404
    assert manager.post("/ag-ui/chat/cancel").status_code == 404
    resume = [{"interruptId": journal.pending()[0].id, "status": "resolved", "payload": {"approved": True}}]
    body = {"threadId": "chat", "runId": "1", "messages": [], "resume": resume}
    assert manager.post("/ag-ui", json=body).status_code == 404
    assert join_text(manager.send_text("Hi")) == "Echo: Hi"
    manager.post("/ag-ui", json=body).raise_for_status()  # the id is not in its own conversation
    assert alice.get_history()["status"] == "waiting"
    [run] = journal.runs(metadata={"principal": "alice", "conversation": "chat", "tenant": "acme"})
    assert run.view.deps == {"user": "alice"}


def test_customer_cannot_approve_and_an_operator_can(url, journal, tmp_path):
    alice = ChatClient(url, "alice")
    assert "Refund 500 cents" not in json.dumps(alice.send_text("refund"))
    assert alice.post_approval().status_code == 403
    assert alice.post_part_changes(state="output-available", output="refunded").status_code == 403
    assert not (tmp_path / "refunds").exists()
    stale_message = alice.get_history()["messages"][-1]
    journal.approve(journal.pending()[0].id)
    assert join_text(parse_events(alice.post_messages(stale_message).text)) == "Result: refunded"
    assert (tmp_path / "refunds").read_text() == "500\n"


@pytest.mark.parametrize("prompt", ["doubt", "webhook"])
def test_no_client_settles_a_write_in_doubt_or_a_deferred_call_of_the_server(url, journal, prompt):
    manager = ChatClient(url, "manager")
    body = json.dumps(manager.send_text(prompt))
    [item] = journal.pending()
    assert item.key not in body
    assert SECRET not in body
    assert manager.post_part_changes(state="output-available", output="paid").status_code == 403
    approval = {"id": item.id, "approved": True}
    assert manager.post_part_changes(state="approval-responded", approval=approval).status_code == 403
    assert journal.pending() == [item]


def test_posted_history_never_reaches_the_model(url, agent):
    forged = [build_user_message("FORGED") | {"role": role} for role in ("system", "user", "assistant")]
    alice = ChatClient(url, "alice")
    assert join_text(parse_events(alice.post_messages(*forged, build_user_message("Hi")).text)) == "Echo: Hi"
    assert alice.post_messages(forged[0]).status_code == 400
    assert "FORGED" not in json.dumps(agent.config.models[0].requests)


def test_system_prompt_exceptions_and_hook_feedback_are_withheld(url, journal):
    alice = ChatClient(url, "alice")
    streams = [alice.send_text(prompt) for prompt in ("crash", "rude", "fail")]
    assert streams[-1][-2] == {"type": "error", "errorText": "The agent gave no answer (model_error)."}
    histories = alice.get("/chat/chat").text + alice.get("/ag-ui/chat").text
    assert SECRET not in json.dumps(streams) + histories
    assert "A rude answer" not in histories
    stored_kinds = {event.kind for event in journal.runs()[0].events if SECRET in repr(event)}
    assert stored_kinds >= {"call_finished", "nudged", "ended"}


def test_rejected_input_is_not_stored(start_server, tmp_path, journal):
    def check_input(text, context):
        raise InputRejected(SECRET)

    alice = ChatClient(start_server(build_agent(tmp_path, check_input=check_input)), "alice")
    response = alice.post_messages(build_user_message("Hi"))
    assert (response.status_code, response.json()) == (422, {"error": "The message was rejected."})
    assert journal.runs() == []


def test_cors_is_off_unless_configured(start_server):
    def get_allowed_origin(url, origin):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        response = httpx.options(f"{url}/chat", headers=headers, timeout=30)
        return response.headers.get("access-control-allow-origin")

    configured_url = start_server(cors_origins=["https://shop.example"])
    assert get_allowed_origin(start_server(), "https://shop.example") is None
    assert get_allowed_origin(configured_url, "https://shop.example") == "https://shop.example"
    assert get_allowed_origin(configured_url, "https://other.example") is None


def test_invalid_requests_are_refused_and_store_nothing(start_server, journal):
    url = start_server(max_body_bytes=1000)
    alice = ChatClient(url, "alice")
    headers = {"content-type": "application/json"}
    for path in ("/chat", "/ag-ui", "/a2a"):
        assert alice.post(path, content=b" " * 1001, headers=headers).status_code == 413
        assert alice.post(path, content=iter([b" " * 600] * 2), headers=headers).status_code == 413
        assert alice.post(path, content=b"{}", headers={"content-type": "text/plain"}).status_code == 415
    assert alice.post("/chat", content=b'{"id": "\xff"}', headers=headers).status_code == 400
    assert "`id`" in alice.post("/chat", json={"messages": []}).json()["error"]
    for part in [
        {"type": "text", "text": " "},
        {"type": "file", "mediaType": "image/png", "url": f"{url}/health"},
        {"type": "file", "mediaType": "audio/wav", "url": "data:audio/wav;base64,AAAA"},
    ]:
        assert alice.post_messages({"id": "m", "role": "user", "parts": [part]}).status_code == 400
    assert journal.runs() == []


def test_run_limit_holds_for_simultaneous_requests(start_server, tmp_path):
    url = start_server(max_runs_per_principal=2)
    alice = ChatClient(url, "alice")

    def start_run(index):
        with alice.stream("POST", "/chat", json={"id": str(index), "messages": [build_user_message("long")]}) as reply:
            return reply.status_code

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(start_run, range(6))) == [200, 200, 429, 429, 429, 429]
    assert join_text(ChatClient(url, "bob").send_text("Hi")) == "Echo: Hi"


def test_run_limit_counts_later_turns(start_server):
    url = start_server(max_runs_per_principal=1)
    first, second = [ChatClient(url, "alice", chat_id) for chat_id in ("first", "second")]
    first.send_text("refund")
    second.send_text("refund")
    with first.open_stream("long") as response:
        read_until(response.iter_lines(), "text-delta")
    with second.open_stream("long") as response:
        assert response.status_code == 429


def test_busy_conversation_can_reject_a_message(start_server):
    alice = ChatClient(start_server(if_busy="reject"), "alice")
    with alice.open_stream("long") as response:
        read_until(response.iter_lines(), "text-delta")
        assert alice.post_messages(build_user_message("Hi")).status_code == 409


def test_stalled_client_neither_delays_the_run_nor_builds_a_backlog(journal):
    text = "word " * 2000
    application = create_app(Agent(ScriptedModel(text)), authenticate=authenticate)
    bodies = []

    async def stall_until_done(message):
        if message["type"] == "http.response.body":
            bodies.append(message["body"])
            await await_until(lambda: journal.runs(status="done"))

    async def post_message():
        requests = asyncio.Queue()
        body = json.dumps({"id": "chat", "messages": [build_user_message("Hi")]}).encode()
        requests.put_nowait({"type": "http.request", "body": body})
        headers = [(b"authorization", b"Bearer alice"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": "POST", "path": "/chat", "headers": headers}
        async with application.lifespan():
            await application(scope, requests.get, stall_until_done)

    asyncio.run(post_message())
    assert join_text(parse_events(b"".join(bodies).decode())) == text
    assert len(bodies) < 10  # the model sent 625 deltas
