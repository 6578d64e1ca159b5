"""Starts Phoenix, traces one live and one stored run, and prints the spans that Phoenix then serves.

Phoenix binds its gRPC port on every interface, so test_phoenix.py runs this in an empty network namespace.
"""

import json
import os
import subprocess
import sys
from urllib.request import urlopen

from support.waiting import wait_until
from views.otel.supervisor import build_supervisor

from loopbook.views.otel import Tracing, collector, export

SPANS_PATH = "/v1/projects/default/spans"
EXPECTED_SPAN_COUNT = 18
TIMEOUT_SECONDS = 500


def fetch_text(path):
    """Return the response body, or None if Phoenix is not ready."""
    if phoenix.poll() is not None:
        sys.exit(f"Phoenix exited with status {phoenix.returncode}.")
    try:
        with urlopen(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + path) as response:
            return response.read().decode()
    except OSError:
        return None


def has_all_spans():
    body = fetch_text(SPANS_PATH)
    return body and len(json.loads(body)["data"]) >= EXPECTED_SPAN_COUNT


phoenix = subprocess.Popen([sys.argv[1], "serve"], stdout=sys.stderr)
try:
    wait_until(lambda: fetch_text("/healthz"), TIMEOUT_SECONDS)
    live_run = build_supervisor(Tracing()).run("PRIVATE prompt", id="live")
    collector.get_background_provider().force_flush()
    export([live_run])  # a second export must add no span
    export([build_supervisor().run("PRIVATE prompt", id="stored")], content=True)
    wait_until(has_all_spans, TIMEOUT_SECONDS)
    print(fetch_text(SPANS_PATH))
finally:
    phoenix.kill()
