"""A loopback server for each protocol that rejects the same requests as the real server.

    with StrictServer("anthropic", [call("look", at="x"), "Done."], window=16_000) as server:
        run = Agent(server.create_model(), tools=[look]).run("Go.")
    assert server.rejections == []

A script is a list of replies, or a function from the request to a reply. A reply is anything that ScriptedModel
accepts, or `RawResponse`. For every protocol, the function receives the request normalized to Chat Completions:
`messages`, `tools` and `tool_choice`. `Reply.finish` may also be a protocol-specific stop reason.
"""

import json
import sys
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopbook import Model, Usage
from loopbook.testing.scripted import normalize_reply

from .anthropic import Anthropic
from .chat import Chat
from .common import RequestRejected
from .gemini import Gemini
from .responses import Responses

DIALECTS = {"anthropic": Anthropic, "openai": Responses, "gemini": Gemini, "openai-chat": Chat}
PROTOCOLS = tuple(DIALECTS)
KEY = "strict-server-key"


@dataclass
class RawResponse:
    """A raw HTTP response. If `reply` is set, the body is that reply, truncated to `fraction` of its bytes."""

    body: bytes | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    reply: object = None
    fraction: float = 1.0
    stall_until: threading.Event | None = None  # stall the response until this is set


class StrictServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, protocol, script, *, window=None, reasoning=True, keep=True):
        """`reasoning` adds signed reasoning to every reply. `keep=False` stores only the latest request."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.protocol = protocol
        self.dialect = DIALECTS[protocol]()
        entries = None if callable(script) else iter(script)
        self.script = script if entries is None else lambda request: next(entries)
        self.window = window
        self.reasoning = reasoning
        self.keep = keep
        self.key = KEY
        self.bodies = []
        self.responses = []
        self.headers = []
        self.paths = []
        self.normalized_requests = []
        self.tokens = []
        self.rejections = []
        self.overflow_count = 0
        self.url = f"http://127.0.0.1:{self.server_port}{self.dialect.base}"
        self.name = f"{protocol}:{self.dialect.model}"
        key_variable, url_variable = self.dialect.variables
        self.env = {"LOOPBOOK_MODEL": self.name, key_variable: KEY, url_variable: self.url}

    def create_model(self, name=None, **settings):
        """Create a `Model` for this server. Its `context_window` defaults to the server's."""
        settings = {"base_url": self.url, "api_key": KEY, "context_window": self.window} | settings
        return Model(name or self.name, **settings)

    @property
    def requests(self):
        return [json.loads(body) for body in self.bodies]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients are killed on purpose
            super().handle_error(request, client_address)

    def record_item(self, log, item):
        if self.keep:
            log.append(item)
        else:
            log[:] = [item]

    def create_response(self, path, headers, body):
        dialect = self.dialect
        request = json.loads(body)
        for log, item in ((self.bodies, body), (self.headers, headers), (self.paths, path)):
            self.record_item(log, item)
        if self.key not in [headers.get(name, "").removeprefix("Bearer ") for name in dialect.key_headers]:
            return RawResponse(dialect.build_error(401, "Incorrect API key provided."), 401)
        try:
            normalized = dialect.parse_request(path, headers, request)
        except RequestRejected as rejection:
            self.rejections.append(str(rejection))
            return RawResponse(dialect.build_error(400, str(rejection)), 400)
        self.record_item(self.normalized_requests, normalized)
        tokens = _estimate_tokens(normalized)
        if self.window and tokens > self.window:
            self.overflow_count += 1
            return RawResponse(dialect.build_overflow_error(tokens, self.window), 400)
        self.tokens.append(tokens)
        entry = self.script(normalized)
        if not isinstance(entry, RawResponse):
            return self.render_reply(entry, path, request, tokens)
        if entry.reply is None:
            return entry
        complete_response = self.render_reply(entry.reply, path, request, tokens).body
        return replace(entry, body=complete_response[: int(len(complete_response) * entry.fraction)] + entry.body)

    def render_reply(self, entry, path, request, tokens):
        reply = normalize_reply(entry)
        number = len(self.tokens)
        if reply.status != 200:
            return RawResponse(self.dialect.build_error(reply.status, reply.text), reply.status)
        reasoning = reply.reasoning or ("Thinking it over." if self.reasoning else "")
        output_chars = len(reply.text) + len(reasoning) + sum(len(call.arguments) for call in reply.calls)
        prefix = f"{self.dialect.call_prefix}{self.server_port}_{number}"
        calls = [replace(call, id=call.id or f"{prefix}_{index}") for index, call in enumerate(reply.calls)]
        reply = replace(
            reply, reasoning=reasoning, calls=calls, usage=reply.usage or Usage(tokens, output_chars // 4 + 1)
        )
        complete_response = self.dialect.build_response(path, request, reply, number)
        if not (request.get("stream") or ":stream" in path):
            return RawResponse(json.dumps(complete_response).encode(), headers={"content-type": "application/json"})
        return RawResponse(
            "".join(self.dialect.encode_stream(complete_response)).encode(),
            headers={"content-type": "text/event-stream"},
        )


def _estimate_tokens(normalized):
    size = len(json.dumps(normalized["tools"]))
    for message in normalized["messages"]:
        size += 16 + len(message["content"].encode()) + 4_000 * len(message.get("media", ()))
        size += len(message.get("reasoning", ""))
        size += sum(32 + len(call["function"]["arguments"]) for call in message.get("tool_calls", ()))
    return size // 4


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        if len(body) < size:
            return
        response = self.server.create_response(
            self.path, {name.lower(): value for name, value in self.headers.items()}, body
        )
        data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.server.record_item(self.server.responses, data)
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        content_length = (
            len(data) + 1 if response.stall_until else len(data)
        )  # a stalled response never sends its last byte
        self.send_header("content-length", str(content_length))
        self.end_headers()
        self.wfile.write(data)
        if response.stall_until:
            response.stall_until.wait(60)
            self.close_connection = True

    def log_message(self, *_):
        pass
