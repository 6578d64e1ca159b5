"""The searches of a request that fails midway are billed."""

import pytest
from support.strict import RawResponse
from support.strict.offline import encode_stream

from loopbook import Agent, Limits, Price, WebSearch

SEARCH_EVENTS = {
    "anthropic": {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    },
    "openai": {
        "type": "response.output_item.done",
        "item": {"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": "oslo"}},
    },
    "gemini": {"candidates": [{"groundingMetadata": {"webSearchQueries": ["oslo"]}}]},
}


@pytest.mark.parametrize("protocol", SEARCH_EVENTS)
def test_searches_of_truncated_responses_count_toward_the_cost_limit(start_server, protocol):
    server = start_server(protocol, lambda _: RawResponse(encode_stream(SEARCH_EVENTS[protocol])))
    model = server.create_model(price=Price(0, 0))
    run = Agent(model, tools=[WebSearch()], limits=Limits(cost=0.015)).run("Weather?")
    assert len(server.bodies) == 2
    assert run.cost == pytest.approx(2 * model.protocol.get_search_price())
