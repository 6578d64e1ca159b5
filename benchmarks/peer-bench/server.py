"""A scripted OpenAI Chat Completions server on loopback. Standard library only.

The model name is the script, e.g. ``steps=50,calls=1``:

    steps    model requests in a run; all but the last ask for the tool ``lookup``
    calls    tool calls per request
    latency  milliseconds to wait before each reply
    deltas   text deltas in the final answer
    gap      microseconds between streamed deltas (0 sends them in one write)
    trace    1 records the message roles of each request

Progress is the number of tool-result markers in the request, so the server keeps no
state per run and parses no JSON. A prompt containing WARMUP gets a short, uncounted run.
``GET /stats`` returns the counters and resets them. The port is printed on start.
"""

import json
import re
import socketserver
import threading
import time
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any

from peers.common import MARKER, WARMUP, WORD

MODEL = re.compile(rb'"model": ?"([^"]*)"')
STREAM = re.compile(rb'"stream": ?true')
ROLE = re.compile(rb'"role": ?"(\w+)"')
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
MAX_TRACE = 20
Json = dict[str, Any]


@dataclass(frozen=True)
class Script:
    steps: int = 2
    calls: int = 1
    latency: int = 0
    deltas: int = 1
    gap: int = 0
    trace: int = 0

    @classmethod
    def parse(cls, model: str) -> Script:
        return cls(**{name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", model)})


@dataclass
class Stats:
    requests: int = 0
    answers: int = 0
    bytes: int = 0
    largest: int = 0
    trace: list[str] = field(default_factory=list)


def build_tool_call(name: str, **arguments: str) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.stats = Stats()
        self.lock = threading.Lock()


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        try:
            while request_line := self.rfile.readline():
                length = 0
                while header := self.rfile.readline().strip():
                    if header.lower().startswith(b"content-length:"):
                        length = int(header.partition(b":")[2])
                body = self.rfile.read(length)
                if len(body) < length:
                    return
                if request_line.startswith(b"GET /stats"):
                    with self.server.lock:
                        stats = self.server.stats
                        self.server.stats = Stats()
                    self.send_json(asdict(stats))
                elif b"/chat/completions" in request_line and (model := MODEL.search(body)):
                    self.send_completion(model[1].decode(), body)
                else:
                    self.send_json({"error": {"message": "not found"}}, b"404 Not Found")
        except ConnectionError:
            pass  # clients are killed on purpose

    def send_completion(self, model: str, body: bytes) -> None:
        is_warmup = WARMUP.encode() in body
        script = Script() if is_warmup else Script.parse(model)
        step = body.count(MARKER.encode()) // script.calls
        is_final = step >= script.steps - 1
        if not is_warmup:
            with self.server.lock:
                stats = self.server.stats
                stats.requests += 1
                stats.answers += is_final
                stats.bytes += len(body)
                stats.largest = max(stats.largest, len(body))
                if script.trace and len(stats.trace) < MAX_TRACE:
                    stats.trace.append(b",".join(ROLE.findall(body)).decode())

        calls = []
        if not is_final:
            prefix = "warm" if is_warmup else step
            calls = [build_tool_call("lookup", key=f"{prefix}-{index}") for index in range(script.calls)]
        elif b'"final_answer"' in body:  # smolagents can only finish through this tool
            calls = [build_tool_call("final_answer", answer=WORD)]
        deltas = script.deltas if is_final else 0
        finish_reason = "tool_calls" if calls else "stop"
        common_fields = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        if script.latency:
            time.sleep(script.latency / 1e3)
        if STREAM.search(body):
            self.send_stream(common_fields, deltas, script.gap, calls, finish_reason)
            return
        message: Json = {"role": "assistant", "content": WORD * deltas or None}
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        self.send_json({**common_fields, "object": "chat.completion", "choices": [choice], "usage": USAGE})

    def send_json(self, value: Json, status: bytes = b"200 OK") -> None:
        data = json.dumps(value).encode()
        self.wfile.write(
            b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(data), data)
        )

    def send_stream(self, common_fields: Json, deltas: int, gap: int, calls: list[Json], finish_reason: str) -> None:
        def encode_event(**fields: Any) -> bytes:
            data = json.dumps({**common_fields, "object": "chat.completion.chunk", **fields})
            return encode_chunk(f"data: {data}\n\n".encode())

        def encode_delta(reason: str | None = None, **fields: Any) -> bytes:
            return encode_event(choices=[{"index": 0, "delta": fields, "finish_reason": reason}])

        write = self.wfile.write
        write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
            b"transfer-encoding: chunked\r\n\r\n" + encode_delta(role="assistant")
        )
        text = encode_delta(content=WORD)
        if gap:
            for _ in range(deltas):
                write(text)
                time.sleep(gap / 1e6)
        else:
            write(text * deltas)
        tail = [encode_delta(tool_calls=[{"index": index, **call}]) for index, call in enumerate(calls)]
        tail += [encode_delta(finish_reason), encode_event(choices=[], usage=USAGE)]
        write(b"".join(tail) + encode_chunk(b"data: [DONE]\n\n") + encode_chunk(b""))


if __name__ == "__main__":
    with Server() as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
