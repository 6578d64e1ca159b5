import asyncio
import smtplib
import socket
import socketserver
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from loopbook import ToolError
from loopbook.tools.outcome import build_error_outcome

NOT_DONE = (False, False)
IN_DOUBT = (True, False)
MAY_HAVE_EFFECT = (False, True)
load = pytest.importorskip


def classify(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    outcome = build_error_outcome(caught.value)
    return outcome.is_unknown, outcome.may_have_effect


def raise_error(error, cause=None):
    raise error from cause


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(65536)
        self.request.sendall(self.server.response)
        self.request.shutdown(socket.SHUT_WR)
        while self.request.recv(65536):
            pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        server.response = b""
        server.port = server.server_address[1]
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def post_with_module(name, url):
    load(name).post(url).raise_for_status()


def post_with_aiohttp(url):
    async def post():
        async with load("aiohttp").ClientSession(raise_for_status=True) as session, session.post(url) as response:
            await response.read()

    asyncio.run(post())


def post_with_openai(url):
    load("openai").OpenAI(base_url=url, api_key="test", max_retries=0).post("/", cast_to=object)


def post_with_anthropic(url):
    load("anthropic").Anthropic(base_url=url, api_key="test", max_retries=0).post("/", cast_to=object)


def post_with_google(url):
    with load("google.genai").Client(api_key="test", http_options={"base_url": url}) as client:
        client.models.generate_content(model="test", contents="test")


def post_with_botocore(url):
    config = load("botocore.config").Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    session = load("botocore.session").get_session()
    session.create_client("sqs", "us-east-1", endpoint_url=url, config=config, **credentials).create_queue(
        QueueName="q"
    )


def post_with_stripe(url):
    load("stripe").StripeClient("test", base_addresses={"api": url}, max_network_retries=0).v1.customers.create()


HTTP_CLIENTS = {
    **{name: partial(post_with_module, name) for name in ("requests", "httpx", "httpx2")},
    "urllib": lambda url: urllib.request.urlopen(url, b"").read(),
    "aiohttp": post_with_aiohttp,
    "openai": post_with_openai,
    "anthropic": post_with_anthropic,
    "google": post_with_google,
    "botocore": post_with_botocore,
    "stripe": post_with_stripe,
}


def build_response(status, length=13):
    return b'HTTP/1.1 %d X\r\nContent-Length: %d\r\nConnection: close\r\n\r\n{"error": {}}' % (status, length)


@pytest.mark.parametrize("name", HTTP_CLIENTS)
@pytest.mark.slow
def test_http_client_errors(name, server, closed_port, monkeypatch):
    post = HTTP_CLIENTS[name]
    cases = {build_response(status): IN_DOUBT for status in (500, 503, 408)}
    cases |= {build_response(status): NOT_DONE for status in (401, 429)}
    cases |= dict.fromkeys((b"", b"not HTTP\r\n\r\n", build_response(200, length=99)), IN_DOUBT)
    for server.response, expected in cases.items():
        assert classify(post, server.url) == expected, server.response
    assert classify(post, server.url.replace("http", "https")) == NOT_DONE  # the TLS handshake fails
    assert classify(post, f"http://127.0.0.1:{closed_port}") == NOT_DONE
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: raise_error(socket.gaierror(-2, "unknown name")))
    assert classify(post, f"http://localhost:{server.port}") == NOT_DONE


@pytest.mark.parametrize("name", ["requests", "httpx2", "urllib", "aiohttp"])
def test_refused_second_attempt_does_not_hide_the_first(name, server, closed_port):
    def post_twice():
        try:
            HTTP_CLIENTS[name](server.url)
        except Exception:
            HTTP_CLIENTS[name](f"http://127.0.0.1:{closed_port}")

    assert classify(post_twice) == IN_DOUBT


def test_invalid_json_after_status_200(server):
    server.response = build_response(200, length=3)
    assert classify(lambda: load("requests").post(server.url).json()) == MAY_HAVE_EFFECT


def test_refused_connections(closed_port):
    address = {"host": "127.0.0.1", "port": closed_port}
    assert classify(lambda: smtplib.SMTP(**address)) == NOT_DONE
    assert classify(lambda: load("psycopg").connect(**address)) == NOT_DONE
    assert classify(lambda: asyncio.run(load("asyncpg").connect(**address))) == NOT_DONE
    assert classify(lambda: load("pymysql").connect(**address)) == NOT_DONE
    assert classify(lambda: load("redis").Redis(**address, retry=None).incr("count")) == NOT_DONE


class PostgresHandler(socketserver.BaseRequestHandler):
    """Accepts the login and every simple query, and closes the connection at COMMIT."""

    def handle(self):
        def encode(kind, body):
            return kind + (len(body) + 4).to_bytes(4) + body

        self.request.recv(65536)
        parameters = encode(b"S", b"server_version\x0017.0\0") + encode(b"S", b"client_encoding\0UTF8\0")
        self.request.sendall(encode(b"R", bytes(4)) + parameters + encode(b"K", bytes(8)) + encode(b"Z", b"I"))
        while (query := self.request.recv(65536)) and b"COMMIT" not in query:
            self.request.sendall(encode(b"C", b"BEGIN\0") + encode(b"Z", b"T"))


def test_postgres_connection_lost_during_commit(server):
    server.RequestHandlerClass = PostgresHandler
    url = f"postgresql://test:test@127.0.0.1:{server.port}/test?sslmode=disable"

    def commit_with_psycopg():
        with load("psycopg").connect(url, gssencmode="disable") as connection:
            connection.execute("INSERT INTO payments DEFAULT VALUES")

    async def commit_with_asyncpg():
        connection = await load("asyncpg").connect(url)
        async with connection.transaction():
            await connection.execute("INSERT INTO payments DEFAULT VALUES")

    assert classify(commit_with_psycopg) == IN_DOUBT
    assert classify(lambda: asyncio.run(commit_with_asyncpg())) == IN_DOUBT


class SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        replies = {b"ehlo": b"250", b"mail": b"250", b"rcpt": b"250", b"rset": b"250", b"data": b"354"}
        for line in self.rfile:
            if line == b".\r\n":
                return
            if code := b"550" if b"unknown@" in line else replies.get(line[:4].lower()):
                self.wfile.write(code + b" reply\r\n")


@pytest.mark.parametrize(("recipient", "expected"), [("known@test", IN_DOUBT), ("unknown@test", NOT_DONE)])
def test_smtp_errors(server, recipient, expected):
    server.RequestHandlerClass = SmtpHandler
    client = smtplib.SMTP("127.0.0.1", server.port, local_hostname="test")
    assert classify(client.sendmail, "sender@test", recipient, "Hello") == expected
    client.close()


def test_grpc_status_codes():
    grpc = load("grpc")
    handler = grpc.unary_unary_rpc_method_handler(
        lambda name, context: context.abort(grpc.StatusCode[name.decode()], "")
    )
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Test", {"Fail": handler})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            assert classify(channel.unary_unary("/Test/Fail"), b"UNAVAILABLE") == IN_DOUBT
            assert classify(channel.unary_unary("/Test/Fail"), b"PERMISSION_DENIED") == NOT_DONE
    finally:
        server.stop(None)


def test_process_killed_by_signal():
    run = partial(subprocess.run, shell=True, check=True)
    assert classify(run, "kill -9 $$") == IN_DOUBT
    assert classify(run, "sh -c 'kill -9 $$'; exit $?") == IN_DOUBT
    assert classify(run, "exit 1") == MAY_HAVE_EFFECT


class InvalidTimeoutSetting(ValueError):
    pass


@pytest.mark.parametrize(
    ("error", "cause", "expected"),
    [
        (InvalidTimeoutSetting(), None, MAY_HAVE_EFFECT),
        (KeyError("id"), None, MAY_HAVE_EFFECT),
        (ToolError("no"), TimeoutError(), NOT_DONE),
        (RuntimeError(), BrokenPipeError(), IN_DOUBT),
        (RuntimeError(), ConnectionRefusedError(), NOT_DONE),
        (ExceptionGroup("", [ConnectionRefusedError(), BrokenPipeError()]), None, IN_DOUBT),
        (ExceptionGroup("", [ConnectionRefusedError()]), None, MAY_HAVE_EFFECT),
    ],
)
def test_types_causes_and_groups(error, cause, expected):
    assert classify(raise_error, error, cause) == expected


def test_classification_imports_nothing():
    modules = set(sys.modules)
    assert build_error_outcome(KeyError()).may_have_effect
    assert set(sys.modules) == modules
