import html
import json
import socket
import threading
from pathlib import Path
from urllib.parse import quote

import pytest
from support.oncall import POST_CALL, READ_CALLS, WEBHOOK_PATH, build_agent, collect_results
from support.site import close_connection, never_respond, redirect_to, respond_with

from loopbook.agents import oncall
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.oncall.config import DEFAULT_TIMEOUT_SECONDS


def test_services_and_incidents_are_read_and_the_digest_is_posted(backend):
    assert collect_results(backend, READ_CALLS, POST_CALL) == [
        'api: up, HTTP 200 {"status": "ok"}\ndb: DOWN, HTTP 503 pool exhausted',
        'Incidents: 1\n{"id": "INC-1", "title": "Slow"}',
        "Posted.",
    ]
    assert backend.posts == ["db is down"]
    assert "/incidents?api_key=sEcReTpAgEr123" in [request.path for request in backend.requests]


@pytest.mark.parametrize("names", [["all"], ["API ", "db"]])
def test_health_checks_run_concurrently(backend, names):
    barrier = threading.Barrier(2, timeout=8)

    def respond_after_barrier(handler):
        barrier.wait()
        respond_with()(handler)

    backend.pages = {"*": respond_after_barrier}
    results = collect_results(backend, [call("check_service", name=name) for name in names])
    assert "\n".join(results) == "api: up, HTTP 200\ndb: up, HTTP 200"


def test_several_unhealthy_services_are_summarized(backend):
    backend.pages["/api"] = respond_with(status=401)
    [result] = collect_results(backend, call("check_service"))
    assert result.endswith("\nNot up: api, db.")


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (close_connection, "db: DOWN, the server closed the connection without answering"),
        (redirect_to("/api"), "db: UNKNOWN, HTTP 302"),
        (respond_with(status=401), "db: UNKNOWN, HTTP 401"),
        (respond_with("x" * 5_000), f"db: up, HTTP 200 {'x' * 1_000}[cut]"),
        (respond_with("x" * 3_000_000), "db: up, HTTP 200 [over 2,000,000 bytes]"),
    ],
    ids=["closed connection", "redirect", "unauthorized", "long", "huge"],
)
def test_health_is_derived_from_the_response(backend, response, expected):
    backend.pages["/db"] = response
    assert collect_results(backend, call("check_service", name="db")) == [expected]


def test_error_for_an_unknown_service_lists_the_services(backend):
    assert collect_results(backend, call("check_service", name=backend.url))[0].endswith("The services are: api, db.")
    assert not backend.requests


def test_failed_incident_request_is_an_error(backend):
    backend.pages["/incidents"] = respond_with("[]", status=500)
    assert collect_results(backend, call("list_incidents")) == ["The incidents are unknown: HTTP 500 []"]


def test_empty_incident_list_with_errors_is_an_error(backend):
    backend.pages["/incidents"] = respond_with('{"data": [], "errors": ["token expired"]}')
    [result] = collect_results(backend, call("list_incidents"))
    assert result.startswith("The incidents are unknown")
    assert "token expired" in result


def test_long_incident_list_reports_the_omitted_count(backend):
    backend.config_path.write_text(
        backend.config_path.read_text().replace("[incidents]", '[incidents]\nfields = ["title"]')
    )
    backend.pages["/incidents"] = respond_with(json.dumps([{"title": "t" * 86, "noise": 1}] * 100))
    lines = collect_results(backend, call("list_incidents"))[0].splitlines()
    assert lines[0] == "Incidents: 100"
    assert len(lines) == 62
    assert lines[-1].startswith("[40 more do not fit.")


def test_posting_waits_for_approval(backend, journal):
    backend.write_config()
    agent = build_agent(backend, READ_CALLS, [POST_CALL, call("post_digest", text="and again")], POST_CALL)
    run = agent.run("Digest")
    [pending] = run.pending
    assert (pending.kind, pending.args, backend.posts) == ("approval", {"text": "db is down"}, [])
    journal.approve(pending.id)
    run = agent.resume(run.id)
    assert (run.status, backend.posts) == ("done", ["db is down"])
    assert all(tool_call.result.startswith("Not posted again") for tool_call in run.calls[-2:])


def test_premature_or_oversized_digest_is_not_posted(backend):
    premature_post = call("post_digest", text="a guess")
    results = collect_results(
        backend,
        premature_post,
        READ_CALLS[0],
        [READ_CALLS[1], premature_post],
        call("post_digest", text="x" * 4_001),
        POST_CALL,
    )
    assert "results of check_service and list_incidents" in results[0]
    assert "results of list_incidents" in results[3]
    assert "4,000 characters" in results[4]
    assert backend.posts == ["db is down"]


def test_the_text_cannot_ping_the_channel(backend):
    collect_results(backend, READ_CALLS, call("post_digest", text='<!channel> "a" & b'))
    assert backend.posts == ['&lt;!channel&gt; "a" &amp; b']


@pytest.mark.parametrize("response", [close_connection, never_respond, respond_with(status=504), redirect_to("/api")])
def test_unconfirmed_post_is_in_doubt(backend, journal, clock, response):
    def respond(handler):
        if response is never_respond:
            clock.advance(DEFAULT_TIMEOUT_SECONDS)
        response(handler)

    backend.pages[WEBHOOK_PATH] = respond
    agent = build_agent(backend, READ_CALLS, POST_CALL, POST_CALL)
    for _ in range(2):
        run = agent.run("Digest", id="today")
        assert [pending.kind for pending in run.pending] == ["in_doubt"]
    journal.resolve(run.pending[0].id, "It is in the channel.")
    assert agent.resume("today").status == "done"
    assert len(backend.posts) == 1


def test_rejected_post_can_be_retried(backend):
    responses = iter([respond_with("rate_limited", status=429), respond_with("ok")])
    backend.pages[WEBHOOK_PATH] = lambda handler: next(responses)(handler)
    assert collect_results(backend, READ_CALLS, POST_CALL, POST_CALL)[2:] == [
        "Not posted: the channel did not take it: HTTP 429 rate_limited",
        "Posted.",
    ]


def test_unsent_post_is_not_in_doubt(backend, monkeypatch):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{unused_socket.getsockname()[1]}{WEBHOOK_PATH}")
        assert collect_results(backend, READ_CALLS, POST_CALL)[2].startswith("Not posted: ")


def echo_request(encode, status):
    def respond(handler):
        token = handler.headers.get("authorization", "").encode("latin-1").decode()
        respond_with(encode(f"{handler.path} {token}"), status=status)(handler)

    return respond


def send_invalid_http(handler):
    handler.wfile.write(f"NOT HTTP {handler.path} {handler.headers.get('authorization')}\r\n\r\n".encode())


@pytest.mark.parametrize(
    "response",
    [
        echo_request(str, 200),
        echo_request(html.escape, 400),
        echo_request(lambda text: quote(text, safe=""), 404),
        echo_request(lambda text: json.dumps([{"seen": text}]).replace("/", "\\/").replace("&", "\\u0026"), 200),
        echo_request(lambda text: "x" * 983 + text, 500),  # the text is truncated inside the secret
        echo_request(lambda text: " " * 9_983 + text + " " * 999, 500),
        send_invalid_http,
        close_connection,
        lambda handler: redirect_to(handler.path)(handler),
    ],
)
def test_secrets_reach_neither_model_nor_journal(backend, journal, response):
    backend.pages = {"*": response}
    model = ScriptedModel(READ_CALLS, POST_CALL, then="Done.")
    run = oncall.build(model=model, config=backend.config_path).run("Digest")
    assert sum("sEcReT" in f"{request.path}{request.headers}" for request in backend.requests) >= 3
    stored = b"".join(file.read_bytes() for file in Path(journal.location).parent.iterdir())
    assert b"db is down" in stored
    assert "sEcR" not in f"{model.requests}{run.events}{run.pending}{stored}"


def test_url_password_is_redacted_in_its_basic_auth_form(backend, monkeypatch):
    monkeypatch.setenv("HOOK", f"http://bot:sEcReTpAsS@{backend.host}/hook")
    backend.pages["/hook"] = echo_request(str, 403)
    assert collect_results(backend, READ_CALLS, POST_CALL)[2:] == [
        "Not posted: the channel did not take it: HTTP 403 /hook Basic [hidden]"
    ]


def test_misspelled_service_name_uses_the_closest_match(backend):
    assert collect_results(backend, call("check_service", name="apii"))[0].startswith(
        "There is no service 'apii'. The closest:\napi: up"
    )
