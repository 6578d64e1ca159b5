"""The on-call agent's sample: three services, an incident list and a channel, served on loopback."""

import json
import sys
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..toolkits.oncall.config import OncallConfig, parse_config

INCIDENTS = [
    {"id": "INC-2041", "status": "open", "title": "Card payments time out since 03:12"},
    {"id": "INC-2039", "status": "resolved", "title": "Search index lagged by 20 minutes"},
]
RESPONSES = {
    "/api": (200, {"status": "ok"}),
    "/search": (200, {"status": "ok"}),
    "/payments": (503, {"error": "database connection pool exhausted"}),
    "/incidents": (200, {"incidents": INCIDENTS}),
}


class _SampleHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, body = RESPONSES.get(self.path, (404, "not found"))
        self._send_json(status, body)

    def do_POST(self) -> None:
        payload = json.loads(self.rfile.read(int(self.headers["content-length"])))
        print(f"The sample channel received: {payload['text']!r}", file=sys.stderr)  # repr escapes control characters
        self._send_json(200, "ok")

    def _send_json(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: object) -> None:
        pass


@cache
def start_sample_server() -> OncallConfig:
    """Start the server, once for each process, and return the configuration for it.

    The model never sees a URL, so a later process can resume the run with another port.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _SampleHandler)
    threading.Thread(target=server.serve_forever, name="loopbook-sample", daemon=True).start()
    base_url = f"http://127.0.0.1:{server.server_port}"
    services = {name: f"{base_url}/{name}" for name in ("api", "payments", "search")}
    return parse_config({"services": services, "incidents": f"{base_url}/incidents", "webhook": f"{base_url}/channel"})
