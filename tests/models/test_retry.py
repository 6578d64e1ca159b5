import threading
import time
from email.utils import formatdate

import pytest
from support.strict import RawResponse
from support.strict.offline import RECORDINGS, decode_response, encode_stream, load_recording

from loopbook import Agent
from loopbook.models.classification import classify_error_response
from loopbook.models.failures import Failure
from loopbook.models.protocols.base import encode
from loopbook.testing import Reply, call

BUSY = Reply("Overloaded", status=529)
RATE_LIMITED = Reply("Rate limit reached", status=429)


def test_backoff_doubles_with_jitter_until_the_run_fails_resumably(start_server, clock):
    server = start_server("anthropic", [BUSY] * 7 + ["Done."])
    agent = Agent(server.create_model(retries=6))
    run = agent.run("Go.")
    assert run.status == "failed"
    assert run.reason == f"{server.name}: HTTP 529: Overloaded. Resume the run to try again."
    assert all(
        0.75 * upper_bound <= delay < upper_bound
        for delay, upper_bound in zip(clock.sleeps, (0.5, 1, 2, 4, 8, 8), strict=True)
    )
    assert [event.retry_in for event in run.events if event.kind == "request_failed"] == [*clock.sleeps, None]
    assert agent.resume(run.id).output == "Done."


def test_retry_after_is_honored_up_to_a_maximum(start_server, clock):
    script = [
        RawResponse({}, 429, {"retry-after-ms": "1500", "retry-after": "2"}),
        RawResponse({}, 503, {"retry-after": "7"}),
        RawResponse({"error": {"message": "Quota.", "details": [{"retryDelay": "48s"}]}}, 429),
        RawResponse({}, 429, {"retry-after": formatdate(time.time() + 3_600, usegmt=True)}),
    ]
    run = Agent(start_server("gemini", script).create_model()).run("Go.")
    assert all(wait <= delay <= 1.1 * wait for delay, wait in zip(clock.sleeps, (1.5, 7, 48), strict=True))
    assert run.status == "failed" and "asks for a wait of 3," in run.reason


def test_retry_is_printed_in_verbose_mode(start_server, capsys):
    Agent(start_server("openai", [BUSY, "Done."]).create_model(), verbose=True).run("Go.")
    assert "Overloaded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("status", "error", "cause", "hint"),
    [
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "fatal", "exhausted"),
        (429, {"details": {"error_code": "ramp_limit_exceeded"}}, "transient", ""),
        (429, {"type": "insufficient_quota"}, "fatal", "exhausted"),
        (429, {"code": "credit_balance_exhausted"}, "fatal", "exhausted"),
        (429, {"code": "project_spend_limit_exceeded"}, "fatal", "exhausted"),
        (429, {"code": "organization_usage_limit_exceeded"}, "fatal", "exhausted"),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}, "fatal", "exhausted"),
        (402, {}, "fatal", "exhausted"),
        (401, {}, "fatal", "API key"),
        (400, {"code": "model_not_found"}, "fatal", "model's name"),
        (307, {}, "fatal", "Redirects"),
        (413, {}, "overflow", ""),
        (400, {"type": "exceed_context_size_error"}, "overflow", ""),
        (400, {"code": "invalid_encrypted_content"}, "reasoning", ""),
        (408, {}, "transient", ""),
        (200, {"type": "overloaded_error"}, "transient", ""),
        (200, {"code": "rate_limit_exceeded"}, "transient", ""),
        (200, {"code": 502}, "transient", ""),
        (200, {"code": 400}, "fatal", ""),
        (200, {"code": "invalid_prompt"}, "fatal", ""),
        (200, {"code": "bio_policy"}, "fatal", ""),
        (200, {"code": "context_length_exceeded"}, "overflow", ""),
    ],
)
def test_error_is_classified_by_status_and_code(status, error, cause, hint):
    failure = classify_error_response(status, {}, encode({"error": error | {"message": "Its words."}}))
    assert failure.cause == cause
    assert "Its words." in str(failure) and hint in str(failure)


def test_should_retry_header_overrides_the_status():
    assert classify_error_response(500, {"x-should-retry": "false"}, b"").cause == "fatal"
    assert classify_error_response(400, {"x-should-retry": "true"}, b"").cause == "transient"


@pytest.mark.parametrize(
    ("host", "event"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}),
        ("openai", {"type": "error", "code": "server_error", "message": "Busy."}),
        ("openai", {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Busy."}}}),
        ("gemini", {"error": {"code": 503, "message": "Busy."}}),
        ("openai-chat", {"error": "Busy."}),
        ("openai-chat", {"choices": [{"error": {"message": "Busy."}}]}),
        ("openai-chat", {"object": "error", "message": "Busy."}),
    ],
)
def test_error_inside_a_stream_is_a_transient_failure(host, event):
    with pytest.raises(Failure, match="Busy") as exception_info:
        decode_response(host, encode_stream(event))
    assert exception_info.value.cause == "transient"


def test_fallbacks_are_tried_in_order_and_the_working_model_is_reused(start_server):
    busy = start_server("anthropic", [BUSY] * 2)
    unauthorized = start_server("openai", [])
    working = start_server("gemini", [call("missing"), "Done."])
    run = Agent([busy.create_model(retries=1), unauthorized.create_model(api_key="wrong"), working.create_model()]).run(
        "Go."
    )
    assert run.output == "Done."
    requested_models = [event.model for event in run.events if event.kind == "requested"]
    assert requested_models == [busy.name, busy.name, unauthorized.name, working.name, working.name]


@pytest.mark.parametrize(
    ("status", "message", "cause", "window"),
    [
        (400, "The decoder prompt (length 5951) is longer than the maximum model length of 4096.", "overflow", 4_096),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", "overflow", None),
        (400, "Please reduce the length of the messages or completion.", "overflow", None),
        (400, "The number of tokens to keep is greater than the context length.", "overflow", None),
        (429, "Your team has either used all available credits or reached its monthly spending limit.", "fatal", None),
    ],
    ids=["vLLM", "Together", "Groq", "LM Studio", "xAI"],
)
def test_error_is_classified_by_message(status, message, cause, window):
    failure = classify_error_response(status, {}, encode({"error": message}))
    assert (failure.cause, failure.window) == (cause, window)


@pytest.mark.parametrize(
    ("settings", "seconds"), [({}, 120), ({"retry_seconds": 300}, 300), ({"retry_seconds": 20, "retries": 99}, 20)]
)
def test_retries_end_at_the_time_limit(start_server, clock, settings, seconds):
    run = Agent(start_server("openai", lambda _: RATE_LIMITED).create_model(**settings)).run("Go.")
    assert run.reason_code == "model_unavailable"
    assert seconds - 2 <= sum(clock.sleeps) < seconds + 9


def test_fallback_takes_over_after_a_short_time(start_server, clock):
    limited = start_server("openai", lambda _: RATE_LIMITED)
    assert (
        Agent([limited.create_model(), start_server("gemini", ["Done."]).create_model()]).run("Go.").output == "Done."
    )
    assert sum(clock.sleeps) < 20


def test_refused_connection_fails_after_a_short_time(start_server, clock):
    server = start_server("openai", [])
    server.shutdown()
    server.server_close()
    assert "Cannot connect" in Agent(server.create_model()).run("Go.").reason
    assert sum(clock.sleeps) < 20


def test_billed_failures_are_retried_four_times(start_server, clock):
    server = start_server("anthropic", lambda _: RawResponse(reply="word " * 100, fraction=0.8))
    assert Agent(server.create_model()).run("Go.").status == "failed"
    assert len(server.bodies) == 5


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 1.25s. Visit the dashboard.", 1.25),
        ("Please try again in 20ms.", 0.02),
        ("Please try again in 1m30.5s.", 90.5),
        ("Please retry after 20 seconds. Limit 5 minutes.", 20),
        ("Please wait 2 minutes before retrying.", 120),
        ("Try again in 5 months.", None),
    ],
)
def test_wait_is_read_from_a_message_inside_a_stream(message, seconds):
    with pytest.raises(Failure) as exception_info:
        decode_response("openai", encode_stream({"type": "error", "code": "rate_limit_exceeded", "message": message}))
    assert exception_info.value.is_throttled
    assert exception_info.value.retry_after == seconds


@pytest.mark.parametrize(
    ("status", "requested", "cause"), [(413, 9_000, "overflow"), (429, 9_000, "overflow"), (413, 900, "transient")]
)
def test_token_rate_limit_is_an_overflow_only_if_one_request_exceeds_it(status, requested, cause):
    message = f"Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested {requested}."
    failure = classify_error_response(status, {}, encode({"error": {"message": message}}))
    assert failure.cause == cause
    assert not failure.exceeds_byte_limit


def list_recorded_errors():
    files = sorted(RECORDINGS.parent.glob("recordings*/*/*.json"))
    if not files:
        pytest.skip("no recorded traffic in ../shared")
    return [(file.name, entry) for file in files for entry in load_recording(file)[1] if entry["status"] != 200]


def test_every_recorded_error_is_classified():
    for name, exchange in list_recorded_errors():
        failure = classify_error_response(exchange["status"], {}, exchange["response"].encode())
        if exchange["status"] == 429:
            assert failure.is_throttled, name
            failure.check_token_rate_limit(1_250_000)
            assert (failure.cause == "overflow") == ("gemini_gemini" in name), name
        elif "real_error_scenarios" in name:
            assert failure.cause == "overflow", name
        elif "error_handling" in name:
            assert (failure.cause, failure.status) == ("fatal", 401), name
        else:
            assert failure.cause == ("media" if "url-audio" in name else "fatal"), name


def test_credentials_are_refreshed_once_after_a_401(start_server):
    server = start_server("anthropic", ["Done."])
    keys = iter(["expired", server.key])
    assert Agent(server.create_model(api_key=lambda: next(keys))).run("Go.").output == "Done."
    assert Agent(server.create_model(api_key=lambda: "revoked")).run("Go.").status == "failed"
    assert Agent(server.create_model(api_key="static")).run("Go.").status == "failed"
    assert len(server.bodies) == 2 + 2 + 1


def test_interrupted_request_records_its_partial_text(start_server):
    release = threading.Event()
    response = RawResponse(reply="word " * 200, fraction=0.7, stall_until=release)
    agent = Agent(start_server("anthropic", [response]).create_model())
    text = ""
    for event in agent.stream("Go.", id="partial"):
        if event.kind == "text_delta":
            if not text:
                agent.journal.cancel("partial")
            text += event.text
    release.set()
    [failure] = [event for event in agent.journal.run("partial").events if event.kind == "request_failed"]
    assert failure.partial_text == text != ""
