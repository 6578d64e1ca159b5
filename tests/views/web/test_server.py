import asyncio
import json
from typing import Any, NamedTuple

import pytest
from aiohttp import WSServerHandshakeError
from aiohttp.test_utils import TestClient, TestServer

from loopbook import Agent, InDoubt, Price, Worker, tool
from loopbook.evals import Task, evaluate
from loopbook.journal import activity, repository
from loopbook.journal.evals import EvalRepository
from loopbook.runtime.service import RunService
from loopbook.testing import ScriptedModel, call
from loopbook.views.web.api import ReadApi
from loopbook.views.web.export import export_html
from loopbook.views.web.query import Query
from loopbook.views.web.security import Authenticator
from loopbook.views.web.server import create_application

pytestmark = pytest.mark.journal_contract

LARGE_INTEGER = 2**60 + 1  # not representable as a JavaScript number


class Response(NamedTuple):
    status: int
    body: Any
    headers: Any


@tool(approval=True)
def pay(cents: int) -> str:
    return "paid"


@pytest.fixture
def authenticator():
    return Authenticator()


@pytest.fixture
def send_request(journal, authenticator):
    """A function that sends a GET request, or with a body a POST request. It adds the token by default."""

    async def start_client():
        client = TestClient(TestServer(create_application(journal, authenticator)))
        await client.start_server()
        return client

    async def fetch_response(path, body=None, **headers):
        headers = {"Authorization": f"Bearer {authenticator.token}"} | headers
        response = await client.request("GET" if body is None else "POST", path, json=body, headers=headers)
        data = await response.read()
        is_json = response.content_type == "application/json"
        return Response(response.status, json.loads(data) if is_json else data, response.headers)

    with asyncio.Runner() as runner:
        client = runner.run(start_client())
        yield lambda *arguments, **headers: runner.run(fetch_response(*arguments, **headers))
        runner.run(client.close())


@pytest.fixture
def waiting_run():
    return Agent(ScriptedModel(call("pay", cents=LARGE_INTEGER)), tools=[pay]).run("Pay.", id="r")


@pytest.fixture
def subagent_item(send_request):
    """The inbox's only item, which a sub-agent of the run "top" requested."""
    clerk = Agent(ScriptedModel(call("pay", cents=LARGE_INTEGER)), tools=[pay], name="clerk")
    Agent(ScriptedModel(call("clerk", task="Pay.")), tools=[clerk.as_tool()]).run("Go.", id="top")
    [item] = send_request("/api/inbox").body["items"]
    return item


def test_every_api_route_requires_the_token(send_request, journal, authenticator):
    routes = [route for route in create_application(journal, authenticator).router.routes() if route.method != "HEAD"]
    api_routes = [route for route in routes if route.resource.canonical.startswith("/api/")]
    assert len(api_routes) == len(routes) - 2  # the static files and the socket
    for route in api_routes:
        body = {} if route.method == "POST" else None
        for invalid_header in ("", "Bearer None", "Bearer é"):
            assert send_request(route.resource.canonical, body, Authorization=invalid_header).status == 401


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_is_rejected_despite_the_token(send_request, journal, waiting_run, header):
    assert send_request("/", **header).status == 403
    assert send_request("/api/act", {"verb": "approve", "id": waiting_run.pending[0].id}, **header).status == 403
    assert journal.run("r").pending


def test_one_time_token_is_valid_only_for_one_token_exchange(send_request, authenticator):
    header = f"Bearer {authenticator.create_one_time_token()}"
    assert send_request("/api/runs", Authorization=header).status == 401
    assert send_request("/api/token", {}, Authorization=header).body == authenticator.token
    assert send_request("/api/token", {}, Authorization=header).status == 401


@pytest.mark.parametrize("path", ["/app.js", "/views.css"])
def test_entry_points_include_their_imports(send_request, path):
    body = send_request(path).body
    assert b"waterfall" in body
    assert not any(line.startswith((b"import ", b"@import ")) for line in body.splitlines())


def test_pages_and_errors_have_a_content_security_policy(send_request):
    for path in ("/", "/nothing.js", "/api/run?id=nothing"):
        assert send_request(path).headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("run?id=nothing", 404, b"no run 'nothing'"),
        ("request?id=r&n=9", 404, b"no request 9"),
        ("entry?id=r&index=99", 404, b"no entry 99"),
        ("eval?id=nothing", 404, b"no eval 'nothing'"),
        ("runs?limit=many", 400, b"limit"),
        ("stats?days=99999999", 400, b"days"),
        ("stats?from=2027-02-01&to=2027-01-01", 400, b"is after"),
        ("runs?to=9999-12-31", 400, b"must be between"),
        ("runs?sort=size", 400, b"sort"),
        ("inbox?metadata=tenant", 400, b"key=value"),
    ],
)
def test_error_response_names_the_invalid_input(send_request, waiting_run, path, status, cause):
    response = send_request(f"/api/{path}")
    assert response.status == status
    assert cause in response.body.lower()


@pytest.mark.parametrize("path", ["/api/run?id=r", "/api/inbox", "/api/runs"])
def test_etag_is_valid_until_the_journal_changes(send_request, journal, waiting_run, path):
    headers = {"If-None-Match": send_request(path).headers["ETag"]}
    assert send_request(path, **headers).status == 304
    journal.deny(waiting_run.pending[0].id)
    assert send_request(path, **headers).status == 200


def test_inbox_lists_a_subagent_item_once_with_its_root_and_exact_arguments(subagent_item):
    assert (subagent_item["root"], subagent_item["agent"]) == ("top", "clerk")
    assert subagent_item["arguments"][0]["text"] == str(LARGE_INTEGER)


def test_approving_a_subagent_item_explains_how_to_resume_the_root(send_request, subagent_item):
    outcome = send_request("/api/act", {"verb": "approve", "id": subagent_item["id"]}).body
    assert outcome["state"] == "needs_agent"
    assert outcome["command"].startswith("loopbook resume top --agent=FILE.py:NAME --journal ")
    assert [run["id"] for run in send_request("/api/stalled").body["items"]] == ["top"]
    assert send_request("/api/inbox").body["items"] == []
    assert "yet to be resumed" in send_request("/api/status?id=top").body["reason"]


def test_second_decision_is_a_conflict(send_request, subagent_item):
    send_request("/api/act", {"verb": "approve", "id": subagent_item["id"]})
    response = send_request("/api/act", {"verb": "deny", "id": subagent_item["id"]})
    assert response.status == 409
    assert b"already decided" in response.body


def test_resolving_a_write_in_doubt_leaves_a_cancelled_run_cancelled(send_request, journal):
    def refund() -> str:
        raise InDoubt("connection lost")

    Agent(ScriptedModel(call("refund")), tools=[refund]).run("Refund.", id="r")
    send_request("/api/act", {"verb": "cancel", "id": "r"})
    [item] = send_request("/api/inbox").body["items"]
    outcome = send_request("/api/act", {"verb": "happened", "id": item["id"], "text": "refund 7"}).body
    assert outcome["state"] == "cancelled"
    assert "stays cancelled" in outcome["message"]
    run = journal.run("r")
    assert (run.status, run.calls[0].result) == ("cancelled", "refund 7")


def test_socket_requires_the_token_and_the_origin(journal, authenticator):
    async def receive_first_message(client, token, **headers):
        async with client.ws_connect("/updates", headers=headers) as socket:
            await socket.send_str(token)
            return (await socket.receive()).data

    async def check_socket():
        async with TestClient(TestServer(create_application(journal, authenticator))) as client:
            assert json.loads(await receive_first_message(client, authenticator.token)) == {"type": "changed"}
            for invalid_token in ("", "é", authenticator.create_one_time_token()):
                assert await receive_first_message(client, invalid_token) == 4401
            with pytest.raises(WSServerHandshakeError, match="403"):
                await receive_first_message(client, authenticator.token, Origin="http://other.test")

    asyncio.run(check_socket())


def test_inbox_loads_only_the_runs_of_its_page(send_request, monkeypatch):
    monkeypatch.setattr("loopbook.views.web.inbox.PAGE_SIZE", 2)
    agent = Agent(ScriptedModel(then=call("pay", cents=1)), tools=[pay])
    run_keys = [agent.run("Pay.").key for _ in range(6)]
    loaded_keys = set()
    load_events = repository.load_events
    monkeypatch.setattr(repository, "load_events", lambda sql, key: loaded_keys.add(key) or load_events(sql, key))
    assert len(send_request("/api/inbox").body["items"]) == 2
    assert send_request("/api/inbox_count").body["count"] == 6
    assert send_request("/api/stalled").body["items"] == []
    assert loaded_keys == set(run_keys[:3])  # the third shows that there is another page


def test_stalled_runs_are_paged_and_exclude_those_of_workers(send_request, monkeypatch, journal):
    monkeypatch.setattr("loopbook.views.web.inbox.PAGE_SIZE", 2)
    agent = Agent(ScriptedModel(then=call("pay", cents=1)), tools=[pay])
    for run_id in "abcd":
        journal.approve(agent.run("Pay.", id=run_id).pending[0].id)
    agent.submit("Pay.", id="c")
    first_page = send_request("/api/stalled").body
    second_page = send_request(f"/api/stalled?before_key={first_page['next']['before_key']}").body
    assert [run["id"] for run in first_page["items"] + second_page["items"]] == ["d", "b", "a"]
    assert second_page["next"] is None


def test_inbox_omits_eval_trials_but_not_a_run_with_the_id_of_an_eval(send_request, subagent_item):
    evaluate(Agent(ScriptedModel(call("pay", cents=1)), tools=[pay]), [Task("Pay.", id="t", equals="x")], id="top")
    assert [item["root"] for item in send_request("/api/inbox").body["items"]] == ["top"]
    assert [item["root"] for item in send_request("/api/inbox?trials=1").body["items"]] == ["top", "top/t/1"]


def test_eval_is_running_while_a_scorer_works_and_no_run_is_live(journal):
    def read_state():
        return ReadApi(RunService(journal)).build_endpoints()["eval"].read(Query(id="e"))["state"]

    states = []
    evaluate(Agent(ScriptedModel("x")), [Task("Go.")], id="e", scorers=[lambda _: not states.append(read_state())])
    assert [*states, read_state()] == ["running", "finished"]


def test_fork_without_an_agent_gives_the_command_and_creates_no_run(send_request, journal, waiting_run):
    outcome = send_request("/api/act", {"verb": "fork", "id": "r", "text": "Pay less."}).body
    assert outcome["command"].startswith("loopbook fork r 0 --agent=FILE.py:NAME '--message=Pay less.'")
    assert len(journal.runs()) == 1


def test_submitted_run_is_continued_and_forked_by_a_worker(send_request, journal):
    def act(**action):
        outcome = send_request("/api/act", action).body
        assert outcome["state"] in ("queued", "live", "done")  # the worker may be faster than the response
        return journal.wait(outcome["run"], timeout=30).output

    agent = Agent(ScriptedModel(call("pay", cents=1), "Paid.", "Welcome.", "Forked."), tools=[pay])
    with Worker(agent):
        pending_id = journal.wait(agent.submit("Pay.", id="r").id, timeout=30).pending[0].id
        assert act(verb="approve", id=pending_id) == "Paid."
        assert act(verb="send", id="r", text="Thanks.") == "Welcome."
        assert act(verb="fork", id="r", step=1) == "Forked."


def test_cancel_reports_the_status_that_the_run_had(send_request, waiting_run):
    Agent(ScriptedModel("Done.")).run("Go.", id="done")
    states = [send_request("/api/act", {"verb": "cancel", "id": run_id}).body["state"] for run_id in ("r", "r", "done")]
    assert states == ["cancelled", "already_cancelled", "already_done"]


def test_cost_order_includes_subagents_and_puts_unknown_costs_last(send_request):
    def build_model(dollars, *replies):
        return ScriptedModel(*replies, then="Done.", price=Price(input=dollars, output=dollars))

    clerk = Agent(build_model(100), name="clerk")
    Agent(build_model(0, call("clerk", task="Go.")), tools=[clerk.as_tool()]).run("Go.", id="parent")
    Agent(build_model(1)).run("Go.", id="cheap")
    Agent(ScriptedModel("Done.")).run("Go.", id="unpriced")
    for order, expected_ids in [("desc", ["parent", "cheap", "unpriced"]), ("asc", ["cheap", "parent", "unpriced"])]:
        assert [run["id"] for run in send_request(f"/api/runs?sort=cost&order={order}").body] == expected_ids


def test_run_with_an_expired_approval_needs_a_resume(send_request, clock):
    @tool(approval=True, approval_timeout=60)
    def refund() -> None: ...

    clock.advance(-120)
    [item] = Agent(ScriptedModel(call("refund")), tools=[refund]).run("Refund.", id="r").pending
    clock.advance(120)
    assert send_request("/api/inbox").body["items"] == []
    assert send_request(f"/api/closure?id={item.id}").body == {"verdict": "expire"}
    assert [run["id"] for run in send_request("/api/stalled").body["items"]] == ["r"]


def test_export_size_is_linear_in_the_step_count():
    def echo(number: int) -> int:
        return number

    def measure_export(step_count):
        model = ScriptedModel(*(call("echo", number=index) for index in range(step_count)), "Done.")
        return len(export_html(Agent(model, tools=[echo]).run("Count.")))

    base_size = measure_export(0)
    assert measure_export(40) - base_size < 2.2 * (measure_export(20) - base_size)


def test_revision_changes_with_the_plan_and_the_scores_of_an_eval(journal):
    evals = EvalRepository(journal)
    revisions = [activity.compute_journal_revision(journal)]
    evals.replace_plan("e", 1.0, "{}")
    revisions.append(activity.compute_journal_revision(journal))
    for trial_json in ("1", "2"):
        asyncio.run(evals.save_trial("e/task/1", trial_json))
        revisions.append(activity.compute_journal_revision(journal))
    assert len(set(revisions)) == 4


def test_task_file_in_the_home_directory_is_refused(request, monkeypatch, tmp_path):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    Agent(ScriptedModel("Done.")).run("Go.", id="r")
    response = request.getfixturevalue("send_request")("/api/task", {"id": "r", "path": "~/tasks.yaml"})
    assert (response.status, b"must be inside" in response.body) == (400, True)
    assert not list(tmp_path.rglob("tasks.yaml"))
