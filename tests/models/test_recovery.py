"""Requests that succeed once a feature is dropped, the prompt is compacted, or another model takes over."""

import json

import pytest
from support.strict import RawResponse

from loopbook import Agent, Context, tool
from loopbook.models import shared_state
from loopbook.testing import Reply, ScriptedModel, call, replay

OPAQUE_ERROR = Reply("Bad input (2013)", status=400)


@pytest.fixture(autouse=True)
def forget_shared_state():
    shared_state._create_shared_state.cache_clear()


@tool(effect="read")
def read_page(number: int):
    return "alpha bravo " * 600


def start_refusing_server(start_server, field, message):
    def reply_unless_refused(_):
        return Reply(message, status=400) if field in server.bodies[-1] else "Done."

    server = start_server("openai-chat", reply_unless_refused)
    return server


@pytest.mark.parametrize("message", ["Unknown parameter: 'stream_options'.", "Bad input"])
def test_refused_feature_is_dropped_and_remembered(start_server, message):
    server = start_refusing_server(start_server, b'"stream_options"', message)
    agent = Agent(server.create_model(), tools=[read_page])
    first = agent.run("Go.")
    assert first.output == "Done."
    assert server.requests[-1]["tools"][0]["function"]["strict"]
    failures = [event for event in first.events if event.kind == "request_failed"]
    assert failures[-1].dropped_features == ("stream_options",)

    second = Agent(server.create_model(), tools=[read_page]).run("Go.")
    shared_state._create_shared_state.cache_clear()  # as in a new process
    second = agent.send(second.id, "Again.")
    assert second.output == "Done."
    assert "request_failed" not in list_kinds(second)
    assert replay(agent, first)
    assert replay(agent, second)


@pytest.mark.parametrize("protocol", ["anthropic", "openai", "openai-chat"])
def test_unexplained_error_that_does_not_recur_drops_no_feature(start_server, protocol):
    server = start_server(protocol, [OPAQUE_ERROR, "Done.", "Done."])
    agent = Agent(server.create_model(), tools=[read_page])
    run = agent.run("Go.")
    assert run.output == agent.run("Go.").output == "Done."
    assert replay(agent, run)
    assert len(set(server.bodies)) == 1


def test_refused_feature_is_tried_again_after_an_hour(start_server, clock):
    refusal = Reply("Unknown parameter: 'stream_options'.", status=400)
    server = start_server("openai-chat", [refusal, *["Done."] * 4])
    agent = Agent(server.create_model())
    first = agent.run("Go.")
    clock.advance(3_000)
    agent.run("Go.")
    clock.advance(1_000)
    agent.send(first.id, "Again.")
    agent.run("Go.")
    assert ["stream_options" in request for request in server.requests] == [True, False, False, False, True]


def test_feature_is_preserved_if_dropping_it_does_not_help(start_server):
    server = start_refusing_server(start_server, b"Invalid.", "Bad input")
    agent = Agent(server.create_model(), tools=[read_page])
    run = agent.run("Invalid.")
    assert run.status == "failed"
    assert "Bad input" in run.reason
    assert agent.run("Go.").output == "Done."
    assert server.bodies[-1] == server.bodies[0].replace(b"Invalid.", b"Go.")


def test_field_that_the_user_set_is_never_dropped(start_server):
    server = start_refusing_server(start_server, b'"stream_options"', "Unknown parameter: 'stream_options'.")
    run = Agent(server.create_model(extra={"stream_options": {"include_usage": True}})).run("Go.")
    assert run.status == "failed"
    assert all("stream_options" in request for request in server.requests)


def create_paging_model(reject):
    replies = iter([*(call("read_page", number=number) for number in range(6)), "Done."])
    return ScriptedModel(then=lambda request: OPAQUE_ERROR if reject(request) else next(replies), retries=1)


def list_kinds(run):
    return [event.kind for event in run.events]


def test_unknown_error_on_the_largest_prompt_leads_to_compaction():
    run = Agent(create_paging_model(lambda request: len(json.dumps(request)) > 40_000), tools=[read_page]).run("Go.")
    assert run.output == "Done."
    assert "compacted" in list_kinds(run)


def test_unknown_error_gets_one_smaller_prompt():
    run = Agent(create_paging_model(lambda request: len(request["messages"]) > 10), tools=[read_page]).run("Go.")
    assert run.reason_code == "model_error"
    assert OPAQUE_ERROR.text in run.reason
    assert list_kinds(run).count("compacted") == 1


def test_unknown_error_on_a_size_that_has_succeeded_does_not_compact():
    agent = Agent(ScriptedModel("Done.", then=OPAQUE_ERROR, retries=1))
    agent.run("word " * 30_000)
    run = Agent(create_paging_model(lambda request: len(request["messages"]) > 10), tools=[read_page]).run("Go.")
    assert run.status == "failed"
    assert "compacted" not in list_kinds(run)


@pytest.mark.parametrize("context", [Context(), Context(compact=False)])
@pytest.mark.parametrize("known_window", [None, 2_000])
def test_fallback_takes_a_prompt_that_compaction_cannot_shrink(start_server, context, known_window):
    small = start_server("anthropic", [], window=2_000).create_model(context_window=known_window)
    large = start_server("gemini", ["Done."]).create_model()
    assert Agent([small, large], context=context).run("word " * 5_000).output == "Done."


def test_compaction_is_preferred_to_a_fallback(start_server):
    pages = [call("read_page", number=number) for number in range(4)]
    small = start_server("anthropic", [*pages, "Done."], window=6_000)
    fallback = start_server("gemini", [])
    run = Agent([small.create_model(context_window=None), fallback.create_model()], tools=[read_page]).run("Go.")
    assert run.output == "Done."
    assert small.overflow_count and not fallback.bodies


@pytest.mark.parametrize("message", ["invalid params, context window exceeds limit (2013)", "context window exceeded"])
def test_overflow_reason_quotes_the_provider(message):
    run = Agent(ScriptedModel(then=Reply(message, status=400))).run("word " * 5_000)
    assert run.reason_code == "context_overflow"
    assert message in run.reason


def test_token_rate_limit_with_thousands_separators_is_retried(start_server):
    message = "Rate limit reached on tokens per min (TPM): Limit 30,000, Used 29,000, Requested 2,000."
    server = start_server("openai", [RawResponse({"error": {"message": message}}, 429), "Done."])
    assert Agent(server.create_model()).run("Go.").output == "Done."


@pytest.mark.parametrize(
    "error", [{"type": "exceeded_current_quota_error", "message": "Suspended"}, {"message": "Insufficient balance"}]
)
def test_exhausted_balance_with_status_429_is_not_retried(start_server, error):
    server = start_server("openai-chat", [RawResponse({"error": error}, 429), "Done."])
    assert "credit or quota is exhausted" in Agent(server.create_model()).run("Go.").reason


@pytest.mark.parametrize(("rejection_count", "expected_status"), [(1, "done"), (2, "failed")])
def test_credentials_are_refreshed_once_after_a_403(start_server, rejection_count, expected_status):
    rejection = RawResponse({"message": "The security token included in the request is expired"}, 403)
    server = start_server("anthropic", [*[rejection] * rejection_count, "Done."])
    assert Agent(server.create_model(api_key=lambda: server.key)).run("Go.").status == expected_status
