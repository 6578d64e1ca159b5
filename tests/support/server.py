"""A Chat Completions server on loopback, for tests whose agent runs in another process."""

import json
import sys
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopbook.testing.scripted import encode_completion, normalize_reply


def invalid(messages):
    """Describe why a real server would reject this history, if it would."""
    unanswered_ids = []
    for message in messages:
        if message["role"] == "tool":
            if not unanswered_ids or unanswered_ids.pop(0) != message["tool_call_id"]:
                return "a result without its call"
        elif unanswered_ids:
            break
        else:
            unanswered_ids = [call["id"] for call in message.get("tool_calls", ())]
    return "a call without its result" if unanswered_ids else None


def by_step(*lines):
    """A script that picks its reply by how many the request already holds, so it survives restarts."""
    return lambda request: lines[sum(message["role"] == "assistant" for message in request["messages"])]


class ChatServer(ThreadingHTTPServer):
    """`script` is a function from the request to a reply, as ScriptedModel takes."""

    request_queue_size = 256

    def __init__(self, script, remember=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.bodies, self.responses, self.headers = ([] if remember else deque(maxlen=1) for _ in range(3))
        self.rejections = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"LOOPBOOK_MODEL": "openai-chat:test", "OPENAI_BASE_URL": self.url}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients are killed on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers["content-length"])
        body = self.rfile.read(size)
        if len(body) < size:
            return
        request = json.loads(body)
        self.server.bodies.append(body)
        self.server.headers.append(dict(self.headers))
        if problem := invalid(request["messages"]):
            self.server.rejections.append(problem)
            return self.send(400, json.dumps({"error": {"message": problem}}).encode())
        reply = normalize_reply(self.server.script(request))
        if reply.status != 200:
            return self.send(reply.status, json.dumps({"error": {"message": reply.text}}).encode())
        self.send(200, b"".join(encode_completion(reply, size, request.get("stream", False))))

    def send(self, status, data):
        self.server.responses.append(data)
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
