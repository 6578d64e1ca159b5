"""OTLP export to a collector on the loopback interface. Most tests need a process, as spans are flushed at exit."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.server import ChatServer
from support.site import Site, never_respond, respond_with
from views.otel.supervisor import EXPECTED_TREE, build_supervisor, build_tree

from loopbook.cli import loopbook, main

PROGRAM = """
from views.otel.supervisor import build_supervisor
from loopbook.views.otel import Tracing, collector
agent = build_supervisor(Tracing())
{setup}
print(agent.run("Go", id="r").status)
"""
LONG_EXIT_TIMEOUT = "collector.EXIT_TIMEOUT_SECONDS = 600"


@pytest.fixture(autouse=True)
def collector(isolated_environment, monkeypatch):
    with Site() as site:
        site.pages["/v1/traces"] = respond_with()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", site.url)
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        yield site


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=100)


def get_received_spans(collector):
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]


def get_span_tree(spans):
    return build_tree([(span.span_id, span.parent_span_id or None, span.name) for span in spans])


def test_live_export_uses_standard_variables_and_the_same_ids_as_stored_export(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "night-shift")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=ops")
    process = run_python("-c", PROGRAM.format(setup=LONG_EXIT_TIMEOUT))
    assert (process.stdout, process.stderr) == ("done\n", "")
    live_spans = get_received_spans(collector)
    request = collector.requests[0]
    assert get_span_tree(live_spans) == EXPECTED_TREE
    assert b"night-shift" in request.body
    assert request.headers["x-team"] == "ops"
    collector.requests.clear()
    assert CliRunner().invoke(loopbook, ["trace", "r"]).stdout == "Sent 9 spans of 1 run.\n"
    assert {span.span_id for span in get_received_spans(collector)} == {span.span_id for span in live_spans}


def test_global_provider_set_after_the_agent_is_built_is_used(collector):
    setup = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
trace.set_tracer_provider(provider)"""
    assert "invoke_agent supervisor" in run_python("-c", PROGRAM.format(setup=setup)).stdout
    assert not collector.requests


@pytest.mark.slow
def test_unresponsive_collector_blocks_neither_the_run_nor_exit(collector, monkeypatch):
    collector.pages["/v1/traces"] = never_respond
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")  # longer than this test may take
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    process = run_python("-c", PROGRAM.format(setup=""))
    assert (process.returncode, process.stdout) == (0, "done\n")
    assert "loopbook trace" in process.stderr


def test_exit_does_not_wait_after_connection_refused(monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        process = run_python("-c", PROGRAM.format(setup=LONG_EXIT_TIMEOUT))
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (0, "done\n", 1)


def test_trace_option_exports_the_run(collector, monkeypatch):
    with ChatServer(lambda request: "Hello") as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        program = (
            f"from loopbook.views.otel import collector; {LONG_EXIT_TIMEOUT}; from loopbook.cli import main; main()"
        )
        assert run_python("-c", program, "run", "research", "Hi", "--set", "sample=true", "--trace").returncode == 0
    assert get_span_tree(get_received_spans(collector)) == [("invoke_agent research", [("chat test", [])])]


@pytest.mark.parametrize(
    ("setting", "status", "message"),
    [
        ({}, 1, "failed after 0 spans.*401"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, 2, "http/protobuf"),
        ({"OTEL_SDK_DISABLED": "true"}, 2, "Tracing is disabled"),
    ],
)
def test_trace_command_reports_the_cause_of_a_failed_export(collector, monkeypatch, capsys, setting, status, message):
    collector.pages["/v1/traces"] = respond_with(status=401)
    build_supervisor().run("Go")
    for name, value in setting.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", ["loopbook", "trace", "--since", "1h"])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == status
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)
