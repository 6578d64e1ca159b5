"""Provider-side web search, with recorded responses behind the strict servers."""

import json

import genai_prices
import pytest
from support.cli import run_cli
from support.strict import RawResponse
from support.strict.offline import RECORDING_DIRECTORIES, decode_response, load_recording

from loopbook import Agent, Citation, Limits, Model, Price, UsageError, WebSearch, tool
from loopbook.testing import ScriptedModel, call

URL = "https://example.com/oslo"
TEXT = "It is 3 °C."
QUERIES = ("oslo weather", "oslo forecast")
FEES = {"anthropic": 0.02, "openai": 0.02, "gemini": 0.028}
DECLARATIONS = {
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "openai": {"type": "web_search"},
    "gemini": {"googleSearch": {}},
}
RESPONSES = {
    "anthropic": {
        "content": [
            *({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": q}} for q in QUERIES),
            {"type": "text", "text": TEXT, "citations": [{"url": URL, "title": "Oslo", "cited_text": "3 °C"}]},
        ],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 10, "server_tool_use": {"web_search_requests": 2}},
    },
    "openai": {
        "output": [
            *({"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": q}} for q in QUERIES),
            {"type": "web_search_call", "id": "ws", "action": {"type": "open_page", "url": URL}},
            {
                "type": "message",
                "role": "assistant",
                "content": [
                    {
                        "type": "output_text",
                        "text": TEXT,
                        "annotations": [{"url": URL, "title": "Oslo", "start_index": 6, "end_index": 10}],
                    }
                ],
            },
        ],
        "status": "completed",
        "usage": {"input_tokens": 10},
    },
    "gemini": {
        "candidates": [
            {
                "content": {"parts": [{"text": TEXT}]},
                "finishReason": "STOP",
                "groundingMetadata": {
                    "webSearchQueries": QUERIES,
                    "groundingChunks": [{"web": {"uri": URL, "title": "Oslo"}}],
                    "groundingSupports": [{"segment": {"text": "3 °C"}, "groundingChunkIndices": [0]}],
                },
            }
        ],
        "usageMetadata": {"promptTokenCount": 10},
    },
}


@pytest.fixture(params=list(RESPONSES))
def protocol(request):
    return request.param


@tool(effect="read")
def look(at: str) -> str:
    return at


def test_search_is_cited_priced_and_counted_by_the_cost_limit(start_server, protocol):
    server = start_server(protocol, [call("look", at="a"), RawResponse(RESPONSES[protocol]), "You are welcome."])
    agent = Agent(server.create_model(price=Price(0, 0)), tools=[WebSearch(), look], limits=Limits(cost=0.01))
    run = agent.run("Weather?")
    assert run.output == TEXT
    assert DECLARATIONS[protocol] in server.requests[0]["tools"]
    assert run.messages[-1].citations == (Citation(URL, "Oslo", "3 °C"),)
    assert run.cost == pytest.approx(FEES[protocol])
    assert agent.send(run.id, "Thanks.").reason_code == "cost_limit"
    assert agent.resume(run.id, limits=Limits()).output == "You are welcome."


def test_transcript_shows_queries_and_sources(start_server, protocol, tmp_path):
    server = start_server(protocol, [RawResponse(RESPONSES[protocol])])
    Agent(server.create_model(), tools=[WebSearch()]).run("Weather?", id="r")
    transcript = run_cli(["show", "r"], tmp_path).stdout
    assert "web search oslo forecast" in transcript
    assert f"source: {URL} Oslo" in transcript


@pytest.mark.parametrize("name", ["groq:m", "bedrock:anthropic.claude-haiku-4-5", "openai-chat:gpt-5.4"])
def test_fallback_without_search_is_rejected_before_any_request(start_server, name):
    server = start_server("openai", [])
    agent = Agent([server.create_model(), server.create_model(name)], tools=[WebSearch()])
    with pytest.raises(UsageError, match=f"{name} has no provider-side web search"):
        agent.run("Go.")
    assert server.bodies == []


def test_scripted_model_can_replace_a_model_that_searches():
    assert Agent(tools=[WebSearch()]).using(ScriptedModel("Done.")).run("Go.").output == "Done."


def test_class_instead_of_an_instance_is_rejected():
    with pytest.raises(UsageError, match="Pass an instance"):
        Agent(tools=[WebSearch])


@pytest.mark.parametrize(
    ("name", "provider"),
    [
        ("anthropic:claude-haiku-4-5", "anthropic"),
        ("openai:gpt-5.4", "openai"),
        ("gemini:gemini-2.5-flash", "google"),
        ("gemini:gemini-3.5-flash", "google"),
    ],
)
def test_search_price_matches_the_price_table(name, provider):
    price = genai_prices.calc_price(genai_prices.Usage(web_searches=1), name.partition(":")[2], provider_id=provider)
    assert Model(name).protocol.get_search_price() == pytest.approx(float(price.total_price))


def test_recorded_searches_have_queries_and_a_billed_count():
    files = [file for directory in RECORDING_DIRECTORIES for file in directory.glob("*/*web_[sc]*.json")]
    if not files:
        pytest.skip("no recorded traffic in ../shared")
    hosts_with_citations = set()
    for file in files:
        host, exchanges = load_recording(file)
        for exchange in exchanges:
            markers = ("web_search_call", "web_search_tool_result", "webSearchQueries")
            if exchange["status"] == 200 and any(json.dumps(marker) in exchange["response"] for marker in markers):
                reply = decode_response(host, exchange["response"].encode())
                assert reply.searches and reply.billed_search_count, file.name
                if reply.citations:
                    hosts_with_citations.add(host)
    assert hosts_with_citations >= set(RESPONSES)
