"""Clients of the command line, of `loopbook serve` and of the web page's API."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

LOOPBOOK_COMMAND = [sys.executable, "-m", "loopbook"]
SERVER_TOKEN = "the-token-of-the-wide-benchmark"


class HttpClient:
    def __init__(self, address, token):
        self._address = address
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json", "a2a-version": "1.0"}

    def open_response(self, path, body=None):
        """Send a POST request if there is a `body`, and otherwise a GET request."""
        connection = HTTPConnection(self._address)
        connection.request("POST" if body else "GET", path, body and json.dumps(body), self._headers)
        response = connection.getresponse()
        assert response.status in (200, 204), response.read()
        return response

    def fetch_text(self, path, body=None):
        with self.open_response(path, body) as response:
            return response.read().decode()

    def fetch_json(self, path, **parameters):
        return json.loads(self.fetch_text(f"{path}?{urlencode(parameters)}"))


def write_agent_file(function, *arguments):
    """Write a module whose agent is `function(*arguments)`, and return the agent's name for the command line."""
    source = f"from {function.__module__} import {function.__name__} as build\nagent = build(*{arguments!r})"
    Path(f"{function.__name__}.py").write_text(source)
    return f"{function.__name__}.py:agent"


def capture_cli(*arguments, expected_status=0):
    result = subprocess.run([*LOOPBOOK_COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == expected_status, result
    return result.stdout


@contextmanager
def start_cli(*arguments):
    """Yield the process of a command that runs until SIGTERM. Its `stdout` includes its standard error."""
    environment = os.environ | {"LOOPBOOK_SERVER_TOKEN": SERVER_TOKEN}
    command = [*LOOPBOOK_COMMAND, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def read_url(process):
    return urlsplit(next(word for line in process.stdout for word in line.decode().split() if "://" in word))


@contextmanager
def start_web_page():
    with start_cli("ui", "--no-open") as process:
        url = read_url(process)
        client = HttpClient(url.netloc, url.fragment.partition("=")[2])
        client.fetch_json("/api/agents")
        yield client


@contextmanager
def start_agent_server(agent_name):
    with start_cli("serve", agent_name, "--port", "0", "--can-approve") as process:
        client = HttpClient(read_url(process).netloc, SERVER_TOKEN)
        client.fetch_json("/health")
        yield client
