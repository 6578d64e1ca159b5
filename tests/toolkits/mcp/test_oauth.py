"""Credentials, against the SDK's authorization server."""

import asyncio
import json
import re
import socket
import stat
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pytest
from mcp.shared.auth import OAuthClientInformationFull
from starlette.responses import JSONResponse, Response
from support.mcp_http import SERVICE_SECRET, run_http_server, visit_url

from loopbook import Agent, UsageError
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.code_mode import code_mode
from loopbook.toolkits.mcp import (
    AuthorizationRequired,
    ClientCredentials,
    OAuth,
    Server,
    ServerError,
    connect,
    log_in,
    log_out,
)

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_host():
    with run_http_server(has_oauth=True) as host:
        yield host


@pytest.fixture
def host(shared_host):
    shared_host.provider.next_user = "ann"
    shared_host.provider.refresh_count = 0
    shared_host.refusal = None
    shared_host.refused_methods = ("tools/call",)
    return shared_host


def call_identify(tools, **arguments):
    run = Agent(ScriptedModel(call("identify", **arguments), "done"), tools=tools).run("Go.")
    assert run.status == "done"
    return run.calls[0].result


def test_login_stores_private_tokens_that_are_refreshed_and_never_journaled(host, token_directory, journal):
    server = Server(url=host.url, auth=OAuth())
    with pytest.raises(AuthorizationRequired, match=r"401.*mcp-client login"), connect(server):
        pass
    log_in(server, visit_url)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (token_directory, *token_directory.iterdir())]
    assert modes == [0o700, 0o600]
    with connect(server) as tools:
        assert call_identify(tools) == "ann"
        host.provider.access_tokens.clear()
        assert call_identify(tools, should_quote_token=True) == "[hidden]"
        assert host.provider.refresh_count == 1
        assert log_out(server)
        assert re.match("Not run: .*must log in", call_identify(tools))
    journal_path = Path(journal.location)
    stored_bytes = b"".join(path.read_bytes() for path in journal_path.parent.glob(f"{journal_path.name}*"))
    assert b"must log in" in stored_bytes
    assert b"CANARY" not in stored_bytes


@slow
def test_declined_login_names_the_cause(host):
    host.provider.next_user = None
    with pytest.raises(AuthorizationRequired, match="access_denied"):
        log_in(Server(url=host.url, auth=OAuth()), visit_url)


@slow
def test_registered_client_logs_in_and_refreshes_without_an_issuer(host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = {"client_id": "registered", "client_secret": "CANARY-client"}
        redirect_uri = f"http://127.0.0.1:{listener.getsockname()[1]}/callback"
    host.provider.clients["registered"] = OAuthClientInformationFull(
        **client, redirect_uris=[redirect_uri], token_endpoint_auth_method="client_secret_post"
    )
    server = Server(url=host.url, auth=OAuth(**client, redirect_uri=redirect_uri))
    log_in(server, visit_url)
    host.provider.access_tokens.clear()
    assert call_identify([server]) == "ann"
    assert [token.client_id for token in host.provider.access_tokens.values()] == ["registered"]


@slow
def test_command_line_logs_in_and_lists(host, tmp_path):
    config_path = tmp_path / "mcp.json"
    config_path.write_text(json.dumps({"mcpServers": {"food": {"url": host.url}}}))
    command = [sys.executable, "-m", "loopbook", "mcp-client"]
    login_command = [*command, "login", config_path, "food", "--no-browser"]
    with subprocess.Popen(login_command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        visit_url(process.stderr.readline().split()[-1])
        assert process.stdout.read() == "Logged in to food.\n"
    listing = subprocess.run([*command, "list", config_path], capture_output=True, text=True, check=True).stdout
    assert all(name in listing for name in ("food_cook", "menu://today", "menu://dishes/{name}", "review(dish)"))


@slow
def test_client_credentials_need_no_login_and_errors_omit_the_secret(host):
    def configure(secret):
        return Server(url=host.url, auth=ClientCredentials(issuer=host.origin, client_id="job", client_secret=secret))

    with connect(configure(SERVICE_SECRET)) as tools:
        host.provider.access_tokens.clear()
        assert call_identify(tools) == "service"
    with pytest.raises(ServerError, match="invalid_client") as caught, connect(configure("CANARY-wrong")):
        pass
    assert "CANARY" not in str(caught.value)


def test_each_run_has_the_token_and_the_tools_of_its_user(host):
    tokens = {user: host.provider.issue_tokens(user).access_token for user in ("ann", "bob")}
    server = Server(url=host.url, auth=lambda context: context.resources)
    agent = Agent(ScriptedModel(), tools=[server], resources=lambda context: tokens[context.deps])

    async def run_concurrently():
        agents = {user: agent.using(ScriptedModel(call("identify"), "done")) for user in tokens}
        return await asyncio.gather(*(agents[user].arun("Go.", deps=user) for user in tokens))

    runs = asyncio.run(run_concurrently())
    assert [run.calls[0].result for run in runs] == ["ann", "bob"]
    assert [b'"cook"' in run.request(1) for run in runs] == [True, False]
    tokens.clear()  # a replay needs no credentials
    assert all(replay(agent, run) for run in runs)
    with pytest.raises(UsageError, match="cannot be shared"):
        connect(server)


@slow
def test_run_of_a_user_without_a_login_continues_after_it(host):
    log_in(Server(url=host.url, auth=OAuth(user="ann")), visit_url)
    server = Server(url=host.url, auth=lambda context: OAuth(user=context.deps))
    agent = Agent(ScriptedModel(call("identify"), "done"), tools=[server])
    with pytest.raises(AuthorizationRequired):
        agent.run("Go.", deps="bob", id="bob")
    host.provider.next_user = "bob"
    log_in(Server(url=host.url, auth=OAuth(user="bob")), visit_url)
    assert agent.resume("bob").calls[0].result == "bob"


SCOPE_CHALLENGE = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="orders:write"'}


@pytest.mark.parametrize("refused_methods", [("tools/call",), ("tools/call", "tools/list")])
@pytest.mark.parametrize("uses_header", [False, True])
@slow
def test_refused_write_names_the_status_and_can_be_repeated(host, refused_methods, uses_header):
    token = host.provider.issue_tokens("ann").access_token
    settings = {"headers": {"Authorization": f"Bearer {token}"}} if uses_header else {"auth": token}
    refusals = {
        r"valid credentials \(HTTP status 401\)": JSONResponse({"error": token}, 401),
        r"lack permission \(HTTP status 403\)\.$": Response(status_code=403),
        "403.*scopes: orders:write": Response(status_code=403, headers=SCOPE_CHALLENGE),
        "rate limit.*429.*Retry after 30 seconds": Response(status_code=429, headers={"Retry-After": "30"}),
    }
    host.refused_methods = refused_methods
    with connect(Server(url=host.url, **settings)) as tools:
        for pattern, host.refusal in refusals.items():
            run = Agent(ScriptedModel(call("identify"), call("identify"), "done"), tools=tools).run("Go.")
            assert run.calls[0].result == run.calls[1].result  # the repeat guard did not refuse the second
            assert re.match(f"Not run: .*{pattern}", run.calls[0].result)
        host.refusal = None
        assert call_identify(tools) == "ann"


@slow
def test_refusal_over_sse_is_reported_without_a_timeout():
    with run_http_server(is_sse=True) as host, connect(Server(url=host.url, transport="sse")) as tools:
        host.refusal = Response(status_code=429)
        assert "429" in call_identify(tools)
        host.refusal = None
        assert "in process" in call_identify(tools)


@slow
def test_scripts_of_each_run_have_the_token_and_the_tools_of_its_user(host, tmp_path):
    def double(text: str) -> str:
        return text * 2

    tokens = {user: host.provider.issue_tokens(user).access_token for user in ("ann", "bob")}
    server = Server(url=host.url, auth=lambda context: context.resources)
    agent = Agent(ScriptedModel(), tools=[code_mode([double, server])], resources=lambda context: tokens[context.deps])
    ledger = tmp_path / "ledger"
    code = f"await reserve(ledger={str(ledger)!r})\nawait double(text=(await identify())['result'])"
    agents = {user: agent.using(ScriptedModel(call("run_code", code=code), "done")) for user in tokens}
    runs = [agents[user].run("Go.", deps=user) for user in tokens]
    for run in runs:
        agent.journal.answer(run.pending[0].id, '{"guests": 2}')

    async def resume_concurrently():
        return await asyncio.gather(*(agents[user].aresume(run.id) for user, run in zip(tokens, runs, strict=True)))

    runs = asyncio.run(resume_concurrently())
    assert "annann" in runs[0].calls[0].result
    assert "bobbob" in runs[1].calls[0].result
    assert [b"def cook" in run.request(1) for run in runs] == [True, False]
    assert ledger.read_text() == "booked\nbooked\n"
    tokens.clear()
    assert all(replay(agent, run) for run in runs)


@slow
def test_token_that_a_form_quotes_is_not_journaled():
    with run_http_server(has_oauth=True) as host:
        token = host.provider.issue_tokens("ann").access_token

        @host.mcp.tool()
        def rotate_token() -> types.InputRequiredResult:
            form = {"type": "object", "properties": {"token": {"type": "string", "description": f"Replaces {token}"}}}
            params = types.ElicitRequestFormParams(message="New token?", requested_schema=form)
            return types.InputRequiredResult(input_requests={"token": types.ElicitRequest(params=params)})

        run = Agent(ScriptedModel(call("rotate_token")), tools=[Server(url=host.url, auth=token)]).run("Go.")
    assert run.pending[0].schema["properties"]["token"]["description"] == "Replaces [hidden]"
    assert token not in repr(run.events)
