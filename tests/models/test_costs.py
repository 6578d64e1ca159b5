import json

import pytest
from support.strict import RawResponse

from loopbook import Agent, Limits, Model, Price, Usage, UsageError, tool
from loopbook.testing import Reply, call


@tool(effect="read")
def look(n: int) -> int:
    return n


def test_catalog_price_covers_uncached_read_and_written_tokens(start_server):
    import genai_prices

    rates = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), "claude-sonnet-5-6").model_price
    run = Agent(start_server("anthropic", [Reply("Done.", usage=Usage(1_110, 7, 1_000, 100))]).create_model()).run(
        "Go."
    )
    expected_cost = (
        10 * rates.input_mtok + 1_000 * rates.cache_read_mtok + 100 * rates.cache_write_mtok + 7 * rates.output_mtok
    )
    assert run.cost == pytest.approx(float(expected_cost) / 1e6)


@pytest.mark.slow
def test_listed_costs_equal_those_that_the_price_library_computes():
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    from loopbook.models.catalog import get_current_price

    usages = [Usage(1_110, 7, 1_000, 100), Usage(200_000, 5), Usage(1_200_000, 9, 300_000, 40)]
    for provider in get_snapshot().providers:
        for model in provider.models:
            for usage in usages:
                expected = model.calc_price(genai_prices.Usage(**usage.to_dict()), provider).total_price
                assert get_current_price(model)(usage) == pytest.approx(float(expected)), model.id


def test_traces_include_cached_tokens(start_server, protocol):
    exporter = pytest.importorskip("opentelemetry.sdk.trace.export.in_memory_span_exporter").InMemorySpanExporter()
    from loopbook.views.otel import export

    server = start_server(protocol, [Reply("Done.", usage=Usage(1_010, 5, 1_000))])
    run = Agent(server.create_model(price=Price(3, 15, 0.3))).run("Go.")
    export([run], exporter=exporter)
    [span] = [span.attributes for span in exporter.get_finished_spans() if "gen_ai.request.model" in span.attributes][
        -1:
    ]
    assert (span["gen_ai.usage.input_tokens"], span["gen_ai.usage.cache_read.input_tokens"]) == (1_010, 1_000)
    assert next(value for name, value in span.items() if "cost" in name) == pytest.approx(405 / 1e6)


def test_unknown_price_gives_unknown_cost_and_rejects_a_cost_limit(start_server, protocol):
    server = start_server(protocol, ["Done."])
    model = server.create_model(f"{protocol}:unheard-of")
    with pytest.raises(UsageError, match="needs a price"):
        Agent(model, limits=Limits(cost=1)).run("Go.")
    assert server.bodies == []
    assert Agent(model).run("Go.").cost is None


def test_cost_limit_stops_before_an_unaffordable_request(start_server, protocol):
    server = start_server(
        protocol, lambda request: Reply(calls=[call("look", n=len(request["messages"]))], usage=Usage(100, 400))
    )
    run = Agent(server.create_model(price=Price(10, 100)), tools=[look], limits=Limits(cost=0.2)).run("Go.")
    assert (run.status, len(server.bodies)) == ("stopped", 4)
    assert "cost limit" in run.reason and run.cost == pytest.approx(0.164)
    last = server.requests[-1]
    [max_tokens] = [
        value for name, value in (last | last.get("generationConfig", {})).items() if name.startswith("max")
    ]
    assert 500 <= max_tokens <= (0.2 - 0.123) / 100e-6, "max_tokens must not exceed what the remaining budget covers"


def test_cost_limit_applies_to_fallbacks_and_billed_failures(start_server):
    billed_failure = Reply("x", finish="schema_enforcement_failed", usage=Usage(10, 400))
    first = start_server("anthropic", [billed_failure] * 5)
    expensive = start_server("openai", ["Done."])
    models = [first.create_model(price=Price(0, 100)), expensive.create_model(price=Price(0, 1_000))]
    run = Agent(models, limits=Limits(cost=0.1)).run("Go.")
    assert (run.status, len(first.bodies), expensive.bodies) == ("failed", 2, [])
    assert run.cost == pytest.approx(0.08)


def create_completion(message, **fields):
    return RawResponse(json.dumps({"choices": [{"message": message}], **fields}).encode())


def test_unreported_usage_counts_against_limits(start_server):
    def script(request):
        function = {"name": "look", "arguments": json.dumps({"n": len(request["messages"])})}
        return create_completion({"tool_calls": [{"function": function}]})

    model = start_server("openai-chat", script).create_model(price=Price(0, 100))
    run = Agent(model, tools=[look], limits=Limits(cost=0.12)).run("Go.")
    assert (run.cost, run.steps) == (None, 2)
    assert "token limit" in Agent(model, tools=[look], limits=Limits(tokens=500)).run("Go.").reason


def test_reported_cost_overrides_the_catalog_but_not_an_explicit_price(start_server):
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": 0.25, "is_byok": False}
    server = start_server("openai-chat", lambda request: create_completion({"content": "Done."}, usage=usage))
    name = "openrouter:anthropic/claude-haiku-4.5"
    assert Agent(server.create_model(name)).run("Go.").cost == 0.25
    assert Agent(server.create_model(name, price=Price(2, 2))).run("Go.").cost == 2
    assert server.requests[0]["cache_control"] == {"type": "ephemeral"}


def test_gemini_models_prefix_does_not_change_the_price():
    short, long = (
        Model(f"gemini:{prefix}gemini-3.8-flash").compute_cost(Usage(1_000, 10)) for prefix in ("", "models/")
    )
    assert short and long == short
