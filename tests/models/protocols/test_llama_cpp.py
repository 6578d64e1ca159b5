"""The three protocols that llama.cpp supports, tested against its server and the embedded model."""

import pytest

from loopbook import Agent, Context, Limits, Model, tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
for_each_host = pytest.mark.parametrize("host", ["llamacpp", "anthropic", "openai"])


def create_live_model(host, **settings):
    from loopbook.models import local

    url, key = local.start_server("", 8192)
    settings = {"max_tokens": 120, "extra": {"temperature": 0}} | settings
    return Model(f"{host}:embedded", base_url=url, api_key=key, **settings)


@tool(effect="read")
def count_stock(item: str) -> int:
    """Count one item in stock."""
    return 417


@for_each_host
@pytest.mark.parametrize("stream", [True, False])
def test_tool_is_called_and_its_result_is_used(host, stream):
    agent = Agent(create_live_model(host, stream=stream), tools=[count_stock], limits=Limits(steps=4))
    run = agent.run("Use the count_stock tool: how many bolts are in stock?")
    assert "417" in run.output
    assert run.calls[0].tool == "count_stock"
    assert run.usage.input_tokens > run.usage.cache_read_tokens > 0 and run.usage.output_tokens > 0


def test_conversation_continues_across_all_three_protocols():
    run = Agent(create_live_model("anthropic")).run("My locker is number 52. Reply with OK.")
    for host in ("openai", "llamacpp"):
        run = Agent(create_live_model(host)).send(run.id, "Which number is my locker?")
        assert "52" in run.output


@for_each_host
def test_truncated_reply_is_not_an_answer(host):
    run = Agent(create_live_model(host, max_tokens=16)).run("Count from 1 to 100.")
    assert run.status == "stopped" and "cut off" in run.reason


@for_each_host
def test_context_overflow_is_classified(host):
    run = Agent(create_live_model(host), context=Context(compact=False)).run("one two three " * 4_000)
    assert run.status == "failed"
    assert [event.cause for event in run.events if event.kind == "request_failed"] == ["overflow"]
