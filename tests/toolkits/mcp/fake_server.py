"""An MCP server that misbehaves on request. It does not use the SDK, so it starts quickly."""

import json
import os
import sys
import time

TOOL_NAMES = [
    "echo",
    "a.b",
    "a/b",
    "9" + "é" * 90,
    "picture",
    "fail",
    "refuse",
    "die",
    "silent",
    "freeze",
    "data",
    "whoami",
]
PAGE_SIZE = 5
HINTS = {"echo": {"readOnlyHint": True}, "data": {"idempotentHint": True}}
CUSTOM_TOOLS = json.loads(os.environ.get("TOOLS", "[]"))  # these replace the others, and return their arguments


def build_text_result(value):
    return {"content": [{"type": "text", "text": value}]}


def list_tools(params):
    if CUSTOM_TOOLS:
        return {"tools": CUSTOM_TOOLS}
    start = int(params.get("cursor") or 0)
    fields = {"text": {"type": "string"}, "end": {"type": "string"}}
    schemas = {"echo": {"type": "object", "properties": fields, "required": ["text"]}}
    tools = [
        {"name": name, "inputSchema": schemas.get(name, {"type": "object"}), "annotations": HINTS.get(name, {})}
        for name in TOOL_NAMES[start : start + PAGE_SIZE]
    ]
    if tools or "endless" in sys.argv:
        return {"tools": tools, "nextCursor": str(start + PAGE_SIZE)}
    return {"tools": []}


def call_tool(params):
    if CUSTOM_TOOLS:
        return build_text_result(json.dumps(params["arguments"]))
    if marker_path := params["arguments"].get("touch"):
        open(marker_path, "w").close()
    match params["name"]:
        case "echo":
            return build_text_result("".join(map(str, params["arguments"].values())))
        case "picture":
            mime_types = ("image/png", "image/tiff")
            return {
                "content": [{"type": "image", "data": "cGl4ZWxz", "mimeType": mime_type} for mime_type in mime_types]
            }
        case "fail":
            return build_text_result("no such row") | {"isError": True}
        case "refuse":
            raise LookupError
        case "die":
            os._exit(1)
        case "silent":
            return None
        case "freeze":
            time.sleep(60)
            return None
        case "data":
            return {"content": [], "structuredContent": {"rows": 2}}
        case "whoami":
            return build_text_result(json.dumps({"pid": os.getpid(), "env": dict(os.environ)}))
    return build_text_result(params["name"])


def initialize(params):
    info = {"name": "fake", "version": "1"}
    return {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": info,
        "instructions": os.environ.get("INSTRUCTIONS"),
    }


HANDLERS = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}


def handle_request(request):
    """Return the body of the response, or None to send no response."""
    try:
        result = HANDLERS[request["method"]](request.get("params") or {})
    except LookupError:
        return {"error": {"code": -32601, "message": "not here"}}
    return None if result is None else {"result": result}


print("A log line on stdout, which is not JSON-RPC", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    response = handle_request(request)
    if response and "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
