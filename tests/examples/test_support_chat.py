"""examples/support_chat on two uvicorn processes and PostgreSQL, while they are terminated and killed."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from support.server import ChatServer
from support.waiting import wait_until

from loopbook.testing import call

EXAMPLES = Path(__file__).parents[2] / "examples"
TENANTS = ("acme", "globex", "initech", "umbrella")
CONVERSATION_COUNT = 200
CLIENT_COUNT = 25
CRASH_ORDER_ID = 170
# By the index of the conversation whose client sends the signal.
SIGNALS = {30: signal.SIGTERM, 61: signal.SIGKILL, 101: signal.SIGTERM, 130: signal.SIGKILL}
REQUESTED_CENTS = 900
EDITED_CENTS = 500
TIMEOUT_SECONDS = 240
RETRY_DELAY_SECONDS = 0.5


def get_tenant(index):
    return TENANTS[index % len(TENANTS)]


def get_approved_cents(order_id):
    return EDITED_CENTS if order_id % 3 else REQUESTED_CENTS


def build_messages(index):
    return [f"status {index}", f"refund {index}", f"thanks {index}"]


def build_reply(request):
    """Call the tool that the last user message names, and then answer with that message."""
    text = next(message["content"] for message in reversed(request["messages"]) if message["role"] == "user")
    intent, order_id = text.split()
    if intent == "thanks" or request["messages"][-1]["role"] == "tool":
        return f"Answer to {text}"
    if intent == "refund":
        return call("refund", order_id=int(order_id), cents=REQUESTED_CENTS)
    return call("get_order", order_id=int(order_id))


class ServerProcess:
    """A supervised uvicorn process. Its socket outlives it, so a restart cannot lose the port."""

    def __init__(self, environment):
        self.environment = environment
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.exit_codes = []
        self.is_stopping = False
        self.lock = threading.Lock()
        self.start_process()
        self.supervisor = threading.Thread(target=self.restart_on_exit)
        self.supervisor.start()

    def start_process(self):
        descriptor = self.socket.fileno()
        options = f"--fd {descriptor} --log-level warning --timeout-graceful-shutdown 2"
        command = [sys.executable, "-m", "uvicorn", "support_chat_server:app", *options.split()]
        self.process = subprocess.Popen(command, env=self.environment, pass_fds=[descriptor])

    def restart_on_exit(self):
        while True:
            exit_code = self.process.wait()
            with self.lock:
                if self.is_stopping:
                    return
                self.start_process()
                self.exit_codes.append(exit_code)

    def close(self):
        with self.lock:
            self.is_stopping = True
            self.process.kill()
        self.supervisor.join()
        self.socket.close()


class Deployment:
    """Two servers, and a client that retries on the other one."""

    def __init__(self, environment):
        self.servers = [ServerProcess(environment) for _ in range(2)]
        self.client = httpx.Client(timeout=60, trust_env=False)
        self.deadline = time.monotonic() + TIMEOUT_SECONDS
        self.signal_lock = threading.Lock()

    def check_deadline(self):
        assert time.monotonic() < self.deadline, f"The test did not finish within {TIMEOUT_SECONDS} seconds."

    def build_request(self, method, path, token, server_index, headers=None, body=None):
        self.check_deadline()
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        return self.client.build_request(method, self.servers[server_index % 2].url + path, headers=headers, json=body)

    def send_request(self, method, path, token, server_index=0, body=None):
        while True:
            with suppress(httpx.TransportError):
                return self.client.send(self.build_request(method, path, token, server_index, body=body))
            server_index += 1

    def read_events(self, token, server_index, last_id, limit):
        """Return the stored events after `last_id`, and disconnect after `limit` of them."""
        request = self.build_request("GET", "/chats/1/events", token, server_index, {"Last-Event-ID": str(last_id)})
        events = []
        fields = {}
        with suppress(httpx.TransportError), closing(self.client.send(request, stream=True)) as response:
            assert response.status_code == 200
            for line in response.iter_lines():
                if line:
                    name, _, value = line.partition(": ")
                    fields[name] = value
                    continue
                if "id" in fields:
                    events.append((int(fields["id"]), fields["event"], json.loads(fields["data"])))
                fields = {}
                if len(events) == limit:
                    break
        return events

    def restart_server(self, server_index, signal_number):
        server = self.servers[server_index % 2]
        with self.signal_lock:
            self.client.get(f"{server.url}/docs")  # returns when the process has started
            exit_count = len(server.exit_codes)
            server.process.send_signal(signal_number)
            wait_until(lambda: len(server.exit_codes) > exit_count, timeout=60)

    def abort(self):
        """Make each client fail at its next request."""
        self.deadline = 0

    def close(self):
        self.abort()
        for server in self.servers:
            server.close()
        self.client.close()


@pytest.fixture
def deployment(tmp_path):
    accounts = {f"manager-{tenant}": {"tenant": tenant, "name": "manager", "is_manager": True} for tenant in TENANTS}
    for index in range(CONVERSATION_COUNT):
        accounts[f"customer-{index}"] = {"tenant": get_tenant(index), "name": f"user{index}"}
    (tmp_path / "accounts.json").write_text(json.dumps(accounts))
    import_paths = [str(EXAMPLES), str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    settings = {
        "ACCOUNTS_FILE": str(tmp_path / "accounts.json"),
        "SHOP_DATABASE": str(tmp_path / "shop.db"),
        "CRASH_ORDER_ID": str(CRASH_ORDER_ID),
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
    }
    with ChatServer(build_reply, remember=False) as model:
        with closing(Deployment(os.environ | model.env | settings)) as servers:
            yield servers
        assert model.rejections == []


def post_message(deployment, index, text, server_index=0):
    body = {"text": text, "key": text}
    response = deployment.send_request("POST", "/chats/1/messages", f"customer-{index}", server_index, body)
    assert response.status_code == 202, response.text


def run_conversation(deployment, index):
    """Submit each message to both servers at once, and read the transcript over many short connections."""
    messages = build_messages(index)
    with ThreadPoolExecutor(2) as pool:
        for text in messages:
            for future in [pool.submit(post_message, deployment, index, text, server) for server in range(2)]:
                future.result()
    if index in SIGNALS:
        deployment.restart_server(index, SIGNALS[index])
    events = []
    server_index = index
    while not (events and events[-1][2] == f"Answer to {messages[-1]}"):
        server_index += 1
        new_events = deployment.read_events(f"customer-{index}", server_index, events[-1][0] if events else -1, limit=3)
        events += new_events
        if not new_events:
            time.sleep(RETRY_DELAY_SECONDS)
    post_message(deployment, index, messages[0])  # a late duplicate
    return events


def approve_refunds(deployment, tenant, is_finished):
    token = f"manager-{tenant}"
    while not is_finished.wait(RETRY_DELAY_SECONDS):
        for item in deployment.send_request("GET", "/approvals", token).json():
            assert item["metadata"]["tenant"] == tenant
            order_id = item["args"]["order_id"]
            args = {"order_id": order_id, "cents": get_approved_cents(order_id)}
            response = deployment.send_request("POST", f"/approvals/{item['id']}", token, order_id, args)
            assert response.status_code in (204, 409), response.text  # 409: a retry after a lost response


def run_conversations(deployment):
    is_finished = threading.Event()
    with ThreadPoolExecutor(len(TENANTS) + CLIENT_COUNT) as pool:
        managers = [pool.submit(approve_refunds, deployment, tenant, is_finished) for tenant in TENANTS]
        for manager in managers:
            manager.add_done_callback(lambda _: is_finished.is_set() or deployment.abort())
        try:
            return list(pool.map(lambda index: run_conversation(deployment, index), range(CONVERSATION_COUNT)))
        except BaseException:
            deployment.abort()
            raise
        finally:
            is_finished.set()
            for manager in managers:
                manager.result()


def check_access_control(deployment, approval_id):
    path = f"/approvals/{approval_id}"
    assert deployment.send_request("GET", "/chats/1/events", "unknown-token").status_code == 401
    assert deployment.send_request("GET", "/chats/1/events", "manager-globex").status_code == 404
    assert deployment.send_request("POST", path, "customer-0").status_code == 403
    assert deployment.send_request("POST", path, "manager-globex").status_code == 404
    assert deployment.send_request("POST", path, "manager-acme", body={"order_id": 0}).status_code == 422


@pytest.mark.only_on("postgres")
@pytest.mark.timeout(2 * TIMEOUT_SECONDS)
def test_messages_are_answered_once_across_restarts_and_a_tenant_is_erased(deployment, journal, tmp_path):
    transcripts = run_conversations(deployment)

    exit_codes = [code for server in deployment.servers for code in server.exit_codes]
    assert sorted(exit_codes) == sorted([-signal.SIGKILL, *(-number for number in SIGNALS.values())])
    for index, events in enumerate(transcripts):
        expected_texts = [line for text in build_messages(index) for line in (text, f"Answer to {text}")]
        assert [text for _, _, text in events if text] == expected_texts
        run = journal.wait(f"{get_tenant(index)}.user{index}.1", timeout=30)
        assert run.status == "done"
        stored_events = [event for event in run.events if event.kind in ("started", "sent", "replied")]
        assert events == [(event.seq, event.kind, event.text) for event in stored_events]
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        refunds = shop.execute("SELECT order_id, cents FROM refunds ORDER BY order_id").fetchall()
    assert refunds == [(index, get_approved_cents(index)) for index in range(CONVERSATION_COUNT)]

    # The tenant is erased with a pending approval and a queued message.
    post_message(deployment, 0, "refund 1000")
    post_message(deployment, 0, "thanks 1000")
    [approval] = wait_until(lambda: deployment.send_request("GET", "/approvals", "manager-acme").json())
    check_access_control(deployment, approval["id"])
    erased_ids = deployment.send_request("DELETE", "/tenant", "manager-acme").json()
    assert sorted(erased_ids) == sorted(f"acme.user{index}.1" for index in range(0, CONVERSATION_COUNT, len(TENANTS)))
    assert deployment.send_request("GET", "/chats/1/events", "customer-0").status_code == 404
    assert journal.pending() == []
    assert [(group.name, group.runs) for group in journal.stats("metadata.tenant")] == [
        (tenant, CONVERSATION_COUNT // len(TENANTS)) for tenant in TENANTS[1:]
    ]


def test_application_has_fewer_than_40_lines_and_the_guide_shows_it():
    source = (EXAMPLES / "support_chat/app.py").read_text(encoding="utf-8")
    assert len([line for line in source.splitlines() if line]) < 40
    assert source in (EXAMPLES.parent / "docs/guides/support-chat.md").read_text(encoding="utf-8")
