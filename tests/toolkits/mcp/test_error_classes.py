import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopbook import Agent, ToolContext
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.mcp import Server, connect
from loopbook.tools.outcome import build_error_outcome

mcp = pytest.importorskip("mcp")

# Each is (is_unknown, may_have_effect).
NO_EFFECT = (False, False)
IN_DOUBT = (True, False)
MAY_HAVE_EFFECT = (False, True)
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "test", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
}


class Handler(BaseHTTPRequestHandler):
    """Responds to a tool call with the `status` and `reply` in its arguments."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = 200 if "id" in request else 202
        reply = {"error": {"code": -32601, "message": "unknown method"}}
        if request["method"] == "tools/call":
            status = request["params"]["arguments"]["status"]
            reply = request["params"]["arguments"]["reply"]
        elif request["method"] in RESULTS:
            reply = {"result": RESULTS[request["method"]]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode())


@pytest.fixture(scope="module")
def classify_response():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with connect(Server(url=f"http://127.0.0.1:{server.server_port}")) as (tool,):

            def classify(status, reply):
                with pytest.raises(Exception) as caught:
                    asyncio.run(tool.bind({"status": status, "reply": reply}, ToolContext())())
                outcome = build_error_outcome(caught.value)
                return outcome.is_unknown, outcome.may_have_effect

            yield classify
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "reply", "expected"),
    [
        (401, {}, NO_EFFECT),
        (429, {}, NO_EFFECT),
        (408, {}, IN_DOUBT),
        (503, {"error": {"code": -32600, "message": "no"}}, IN_DOUBT),
        (200, {"error": {"code": -32602, "message": "timeout must be positive"}}, NO_EFFECT),
        (200, {"error": {"code": 1, "message": "no"}}, MAY_HAVE_EFFECT),
    ],
)
def test_protocol_error_is_classified_by_status_and_code(classify_response, status, reply, expected):
    assert classify_response(status, reply) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("503 Server Error: Service Unavailable for url: /pay", IN_DOUBT),
        ("Request failed with status code 502", IN_DOUBT),
        ("ReadTimeout", IN_DOUBT),
        ("[Errno 32] Broken pipe", IN_DOUBT),
        ("Error executing tool pay", IN_DOUBT),
        ("No order 503", MAY_HAVE_EFFECT),
        ("InvalidTimeoutSetting: timeout must be positive", MAY_HAVE_EFFECT),
    ],
)
def test_error_result_is_classified_by_its_text(classify_response, text, expected):
    assert (
        classify_response(200, {"result": {"isError": True, "content": [{"type": "text", "text": text}]}}) == expected
    )


@pytest.mark.parametrize(("script", "expected"), [([], NO_EFFECT), ([call("pay")], MAY_HAVE_EFFECT)])
def test_served_agent_reports_whether_an_unfinished_run_wrote(classify_response, script, expected):
    from loopbook.toolkits.mcp.serving import as_server

    def pay():
        return "paid"

    async def send_task():
        agent = Agent(ScriptedModel(*script, then="not a number"), output=int, name="payer", tools=[pay])
        async with mcp.Client(as_server(agent)) as client:
            return await client.call_tool("payer", {"task": "Pay."})

    result = asyncio.run(send_task())
    assert result.structured_content["status"] == "stopped"
    assert (
        classify_response(200, {"result": result.model_dump(mode="json", by_alias=True, exclude_none=True)}) == expected
    )
