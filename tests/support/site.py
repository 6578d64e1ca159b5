"""A web server on loopback whose responses are set by the test."""

import os
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class Site(ThreadingHTTPServer):
    """`pages` maps a path to a function that takes the request handler. The key "*" matches any other path."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages = {}
        self.requests = []
        self.connection_count = 0
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, *_):
        self.connection_count += 1
        return True

    def handle_error(self, *_):
        pass  # clients disconnect deliberately


class _Handler(BaseHTTPRequestHandler):
    def dispatch_request(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(Request(self.command, self.path, dict(self.headers), self.body))
        path = self.path.partition("?")[0]
        fallback = self.server.pages.get("*", respond_with(status=404))
        respond = self.server.pages.get(path, fallback)
        respond(self)

    do_GET = do_POST = do_CONNECT = dispatch_request

    def log_message(self, *_):
        pass


def respond_with(body="", content_type="text/plain", status=200, **headers):
    def send_response(handler):
        handler.send_response(status)
        for name, value in {"content_type": content_type, **headers}.items():
            if value:
                handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body.encode() if isinstance(body, str) else body)

    return send_response


def redirect_to(location):
    return respond_with(status=302, location=location)


def never_respond(handler):
    handler.server.closing.wait()


def close_connection(handler):
    """Close the connection without a response."""


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other_site():
    with Site() as server:
        yield server


@pytest.fixture(autouse=True)
def dns_lookups(monkeypatch):
    """The names that were looked up. Only those under .test resolve, to loopback, so no other machine is reachable."""
    real_getaddrinfo = socket.getaddrinfo
    lookups = []

    def resolve_host(host, port, *args, **kwargs):
        lookups.append(host)
        address = "127.0.0.1" if host.endswith(".test") else host
        kwargs["flags"] = socket.AI_NUMERICHOST
        return real_getaddrinfo(address, port, *args[:3], **kwargs)  # a fourth argument would be `flags`

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return lookups
