import asyncio
import json
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support.waiting import await_until

from loopbook import Agent, LoopbookError, Media, UsageError, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode
from loopbook.toolkits.mcp import Server, connect, from_config
from loopbook.tools.definition import TOOL_NAME_PATTERN

pytest.importorskip("mcp")

FAKE_SERVER_PATH = str(Path(__file__).with_name("fake_server.py"))


def configure_fake_server(*args, **settings):
    return Server(sys.executable, [FAKE_SERVER_PATH, *args], **settings)


def run_calls(tools, *calls):
    return Agent(ScriptedModel(*calls, "done"), tools=tools).run("Go.")


def get_process_info(tools, name="whoami"):
    return json.loads(run_calls(tools, call(name)).calls[0].result)


@pytest.fixture(scope="module")
def tools():
    with connect(configure_fake_server(), taken=["data"]) as tools:
        yield tools


def test_tools_from_all_pages_get_valid_unique_names(tools):
    names = [tool.name for tool in tools]
    assert len(set(names)) == 12
    assert all(map(TOOL_NAME_PATTERN.fullmatch, names))
    assert not {"data", "a_b"} & {*names}
    renamed_calls = [call(name) for name in names if name.startswith(("a_b", "_9", "data"))]
    assert [tool_call.result for tool_call in run_calls(tools, renamed_calls).calls] == [
        "9" + "é" * 90,
        "a.b",
        "a/b",
        '{"rows": 2}',
    ]


def test_instructions_reach_the_model_once_for_each_server():
    servers = [configure_fake_server(name=name, env={"INSTRUCTIONS": f"Use {name} units."}) for name in ("si", "us")]
    model = ScriptedModel("done")
    with connect(*servers) as tools:
        Agent(model, system="Be brief.", tools=tools).run("Go.")
    system = model.requests[0]["messages"][0]["content"]
    assert system.startswith("Be brief.\n\nThe MCP server with the tools si_")
    assert system.count("Use si units.") == system.count("Use us units.") == 1


def test_supported_image_is_media_and_another_is_a_note(tools):
    [picture] = run_calls(tools, call("picture")).calls
    assert picture.media == (Media(b"pixels", "image/png"),)
    assert "image/tiff is left out" in picture.result


@pytest.mark.parametrize(
    ("failing_call", "message"),
    [
        (call("fail"), "no such row"),
        (call("refuse"), "not here"),
        (call("echo"), "missing text"),
        (call("echo", "[1]"), "JSON object"),
    ],
)
def test_error_is_a_result_and_the_next_call_succeeds(tools, failing_call, message):
    failure, echo = run_calls(tools, [failing_call, call("echo", text="hi")]).calls
    assert failure.is_error
    assert message in failure.result
    assert echo.result == "hi"


def test_null_for_an_optional_argument_is_left_out(tools):
    assert run_calls(tools, call("echo", text="hi", end=None)).calls[0].result == "hi"


def test_tools_are_writes_by_default(tools):
    assert {tool.declaration.effect for tool in tools} == {"write"}


def test_trusted_hints_set_the_effect_and_exempt_reads_from_approval():
    with connect(configure_fake_server(trust_hints=True, approval=True, only=["echo", "data", "fail"])) as trusted:
        assert [tool.declaration.effect for tool in trusted] == ["idempotent", "read", "write"]
        assert [item.tool for item in run_calls(trusted, call("echo", text="x"), call("fail")).pending] == ["fail"]


def test_server_exit_during_a_write_leaves_it_in_doubt(tools):
    assert [item.kind for item in run_calls(tools, call("die")).pending] == ["in_doubt"]


def test_server_that_exited_while_idle_is_restarted(tools):
    process = psutil.Process(get_process_info(tools)["pid"])
    process.kill()
    assert get_process_info(tools)["pid"] != process.pid


async def start_unanswered_call(tools, name, marker_path):
    """Return the task of a run, once the server has received its call."""
    agent = Agent(ScriptedModel(call(name, touch=str(marker_path))), tools=tools)
    task = asyncio.create_task(agent.arun("Go.", id="unanswered"))
    await await_until(marker_path.exists)
    return task


@pytest.mark.parametrize("name", ["silent", "freeze"])
@pytest.mark.slow
def test_unanswered_write_times_out_and_the_next_call_succeeds(name, tmp_path, clock, monkeypatch):
    server = configure_fake_server()

    async def run_until_timeout(tools):
        task = await start_unanswered_call(tools, name, tmp_path / "called")
        clock.advance(server.timeout)
        return await task

    monkeypatch.setattr("loopbook.toolkits.mcp.client.HEALTH_CHECK_TIMEOUT_SECONDS", 0.2)
    with connect(server) as tools:
        [item] = asyncio.run(run_until_timeout(tools)).pending
        assert item.kind == "in_doubt"
        assert "timed out" in item.detail
        assert run_calls(tools, call("echo", text="back")).calls[0].result == "back"


def test_cancellation_does_not_wait_for_the_server(tools, tmp_path, journal, monkeypatch):
    async def cancel_run():
        task = await start_unanswered_call(tools, "silent", tmp_path / "called")
        journal.cancel("unanswered")
        return await task  # the call's timeout is longer than the test's

    monkeypatch.setattr("loopbook._internal.shutdown.WRITE_GRACE_SECONDS", 0.05)
    assert asyncio.run(cancel_run()).status == "cancelled"


def test_connect_in_one_task_and_close_in_another():
    async def use_connection():
        connection = connect(configure_fake_server())
        tools = await asyncio.create_task(connection.__aenter__())
        result = await Agent(ScriptedModel(call("whoami"), "done"), tools=tools).arun("Go.")
        await asyncio.create_task(connection.__aexit__(None, None, None))
        return tools, json.loads(result.calls[0].result)["pid"]

    tools, pid = asyncio.run(use_connection())
    assert not psutil.pid_exists(pid)
    assert "has been closed" in run_calls(tools, call("whoami")).calls[0].result


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (Server("no-such-program-here"), "No such file"),
        (Server(sys.executable, ["-c", "raise SystemExit('set TOKEN first')"]), "Its stderr: set TOKEN first"),
        (Server(sys.executable, ["-c", "import sys; sys.stdin.read()"], start_timeout=0.3), "no answer in 0.3"),
        (configure_fake_server("endless"), "does not end"),
        (configure_fake_server(only=["eco"]), "has no tool 'eco'"),
    ],
)
def test_startup_failure_is_one_line_and_stops_the_other_servers(server, message, monkeypatch):
    monkeypatch.setattr("loopbook.toolkits.mcp.listing.MAX_PAGES", 10)
    before = set(psutil.Process().children())
    with pytest.raises(LoopbookError, match=message) as caught, connect(configure_fake_server(name="fine"), server):
        pass
    assert "\n" not in str(caught.value)
    assert set(psutil.Process().children()) <= before


def test_config_file_starts_enabled_servers_with_only_their_own_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "yes")
    monkeypatch.setenv("OPENAI_API_KEY", "CANARY")
    entry = {
        "command": sys.executable,
        "args": [FAKE_SERVER_PATH],
        "env": {"A": "${GIVEN}", "B": "${UNSET:-no}", "PORT": 80},
    }
    servers = {"one": entry, "my two": entry | {"autoApprove": []}, "off": {"command": "nope", "disabled": True}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    with from_config(tmp_path / "mcp.json") as tools:
        first = get_process_info(tools, "one_whoami")
        second = get_process_info(tools, "my_two_whoami")
    assert first["pid"] != second["pid"]
    assert "OPENAI_API_KEY" not in first["env"]
    assert [first["env"][name] for name in ("A", "B", "PORT")] == ["yes", "no", "80"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServers": {,}}', "not valid JSON.*line 1"),
        ("[]", "lists no servers"),
        ('{"mcpServers": {"a": {}}}', "either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "in a: .*args"),
        ('{"mcpServers": {"a": {"command": "${NOT_SET_HERE}"}}}', "NOT_SET_HERE is not set"),
        ('{"servers": {"a": {"url": "localhost/mcp"}}}', "must begin with http"),
    ],
)
def test_a_bad_config_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        from_config(tmp_path / "mcp.json")


@contextmanager
def run_http_server():
    import uvicorn
    from mcp.server import MCPServer
    from starlette.responses import Response

    server = MCPServer("pages", log_level="CRITICAL")

    @server.tool()
    def repeat(times: int) -> str:
        return "x" * times

    app = server.streamable_http_app()

    async def authenticate_request(scope, receive, send):
        is_authorized = scope["type"] != "http" or (b"authorization", b"Bearer CANARY") in scope["headers"]
        handler = app if is_authorized else Response(status_code=401)
        await handler(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        uvicorn_server = uvicorn.Server(
            uvicorn.Config(authenticate_request, log_config=None, timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp?key=CANARY"
        thread.start()

        def stop_server():
            uvicorn_server.should_exit = True
            thread.join()

        try:
            yield url, stop_server
        finally:
            stop_server()


def test_http_server_is_called_with_headers_and_errors_omit_secrets():
    with run_http_server() as (url, stop_server):
        with pytest.raises(LoopbookError, match="HTTP status 401") as caught, connect(Server(url=url)):
            pass
        with connect(Server(url=url, headers={"Authorization": "Bearer CANARY"})) as tools:
            assert len(run_calls(tools, call("repeat", times=2_000_000)).calls[0].result) == 2_000_000
            stop_server()
            run_after_stop = run_calls(tools, call("repeat", times=1))
    assert run_after_stop.status == "done"
    assert run_after_stop.calls[0].result.startswith("Not run. Cannot connect")
    assert "CANARY" not in f"{caught.value} {run_after_stop.calls[0].result}"


def test_approval_applies_to_a_tool_of_a_live_server():
    with connect(configure_fake_server(env={"INSTRUCTIONS": "Use SI units."})) as tools:
        whoami = tool(approval=True)(next(item for item in tools if item.name == "whoami"))
        model = ScriptedModel(call("whoami"), "done")
        agent = Agent(model, tools=[whoami])
        run = agent.run("Go.")
        assert run.status == "waiting"
        agent.journal.approve(run.pending[0].id)
        assert not agent.resume(run.id).calls[0].is_error
    assert "Use SI units." in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("uses_code_mode", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_instructions_do_not_name_a_tool_that_the_model_lacks(uses_code_mode):
    with connect(configure_fake_server(env={"INSTRUCTIONS": "Use SI units."}, name="si")) as tools:
        enabled, disabled, omitted, *_ = tools
        selection = [enabled, tool(enabled=lambda context: False)(disabled)]
        model = ScriptedModel("done")
        Agent(model, tools=[code_mode(selection)] if uses_code_mode else selection).run("Go.")
    assert f"with the tools {enabled.name} gives" in model.requests[0]["messages"][0]["content"]
    assert not any(hidden.name in str(model.requests) for hidden in (disabled, omitted))
