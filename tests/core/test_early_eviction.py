"""Eviction that is decided by the price of the prompt cache, and the order in which results are evicted."""

import itertools
import json

import pytest
from msgspec.structs import replace

from loopbook import Agent, Context, Limits, Model, Price, tool
from loopbook.core.events import CachePricing
from loopbook.core.state import fold_events
from loopbook.journal.activity import load_request_deltas
from loopbook.models.cache_pricing import build_cache_pricing
from loopbook.models.encoding import RequestEncoder
from loopbook.models.protocols.base import RequestOptions
from loopbook.models.protocols.chat import Chat
from loopbook.models.request import ModelRequest
from loopbook.testing import Reply, ScriptedModel, call, replay

CACHE_PRICE = Price(1, 5, cache_read=0.1, cache_write=1.25)


@tool(effect="read")
def page(n: int):
    return f"page {n} ".ljust(7_200, "x")


@tool(approval=True)
def publish():
    return "published"


def read_pages(numbers):
    return [call("page", n=n) for n in numbers]


def build_agent(*replies, price=CACHE_PRICE, retries=0, **context):
    model = ScriptedModel(*replies, then="done", price=price, retries=retries)
    return Agent(model, tools=[page, publish], limits=Limits(steps=None), context=Context(**context)), model


def list_whole_pages(request):
    texts = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    return [int(text.split()[1]) for text in texts if text.startswith("page")]


def list_eviction_steps(model):
    counts = [len(list_whole_pages(request)) for request in model.requests]
    return [step for step, (before, after) in enumerate(itertools.pairwise(counts), 1) if after < before]


@pytest.mark.parametrize(
    ("price", "expected_steps"),
    [
        (CACHE_PRICE, [25, 40]),
        (None, [25, 40]),
        (Price(1, 5, cache_read=0.5), [16, 22, 28, 34, 40]),  # as often as the minimum saving allows
        (Price(1, 5, cache_read=0.02), [41]),
        (Price(0, 0), []),
    ],
)
def test_interval_between_evictions_follows_the_price(price, expected_steps):
    agent, model = build_agent(*read_pages(range(42)), price=price)
    agent.run("Read.")
    assert list_eviction_steps(model) == expected_steps
    for step in expected_steps:
        assert list_whole_pages(model.requests[step]) == list(range(step - 10, step))


@pytest.mark.slow
def test_turns_that_an_eviction_does_not_change_are_neither_encoded_nor_stored_again(monkeypatch):
    agent, model = build_agent(*read_pages(range(42)))
    encoded_turns = []
    encode_turn = Chat.encode_turn

    def record_turn(protocol, messages, *arguments):
        encoded_turns.append(messages)
        return encode_turn(protocol, messages, *arguments)

    monkeypatch.setattr(Chat, "encode_turn", record_turn)
    run = agent.run("Read.")
    assert list_eviction_steps(model) == [25, 40]
    assert sum(messages[0].handle == "1.1" for messages in encoded_turns) == 2  # whole, and as a stub
    base, prefix_length, _ = load_request_deltas(run)[40]
    assert base == 40
    assert b'recall(id=\\"14.1\\")' in run.request(41)[:prefix_length]
    assert [json.loads(run.request(number)) for number in range(1, 44)] == model.requests


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["anthropic", "gemini", "openai", "openai-chat"])
def test_request_after_evictions_equals_one_that_is_encoded_from_nothing(protocol):
    agent, _ = build_agent(*read_pages(range(42)), price=Price(1, 5, cache_read=0.5))
    events = agent.run("Read.").events
    model = Model(f"{protocol}:some-model", base_url="http://127.0.0.1:1", api_key="unused")
    state = fold_events("run", events[:1])
    window = agent.config.build_window(state)
    encoder = RequestEncoder(window)

    for event in events[1:]:
        if event.kind == "requested":
            window.refresh()
            request = ModelRequest(model, window.prefix, RequestOptions(), None, 0, 0.0, frozenset())
            encoded = encoder.encode_request(request)
            assert encoded[:2] == RequestEncoder(window).encode_request(request)[:2]
            event = replace(event, sha256=encoded.sha256)
        state.apply(event)


@pytest.mark.parametrize(
    "context", [{"evict_early": False}, {"compact": False}, {"policy": lambda messages, budget: messages}]
)
def test_early_eviction_can_be_disabled(context):
    agent, model = build_agent(*read_pages(range(27)), **context)
    agent.run("Read.")
    assert list_eviction_steps(model) == []


@pytest.mark.parametrize("is_saved_conversation", [False, True])
def test_stub_of_an_evicted_write_recalls_its_whole_result(is_saved_conversation):
    receipts = []

    @tool(effect="write")
    def charge():
        receipts.append("receipt ".ljust(7_000, "r"))
        return receipts[-1]

    def recall_first_result(request):
        stub = next(message["content"] for message in request["messages"] if message["role"] == "tool")
        assert stub.startswith("[Removed")
        return call("recall", id=stub.split('"')[1])

    model = ScriptedModel(call("charge"), "Charged.", *read_pages(range(26)), recall_first_result, "done")
    agent = Agent(model, tools=[charge, page], limits=Limits(steps=None))
    run = agent.run("Charge.")
    if is_saved_conversation:
        run = agent.run([*run.messages, {"role": "user", "content": "Read."}])
    else:
        run = agent.send(run.id, "Read.")
    assert [run.calls[-1].result] == receipts


def test_results_are_not_evicted_before_the_model_has_seen_them():
    agent, model = build_agent(read_pages(range(30)), call("page", n=30), price=Price(1, 5))
    agent.run("Read.")
    assert list_whole_pages(model.requests[1]) == list(range(30))
    assert list_whole_pages(model.requests[2]) == list(range(21, 31))


@pytest.mark.parametrize(("wait_seconds", "first_page"), [(60, 0), (7_200, 8)])
def test_results_are_evicted_when_the_cache_expired_during_an_approval(clock, wait_seconds, first_page):
    agent, model = build_agent(*read_pages(range(17)), call("publish"))
    run = agent.run("Read.")
    clock.advance(wait_seconds)
    agent.journal.approve(run.pending[0].id)
    run = agent.resume(run.id)
    assert list_whole_pages(model.requests[-1]) == list(range(first_page, 17))
    clock.advance(86_400)
    assert replay(agent, run)


def test_results_are_evicted_when_the_cache_expired_between_turns(clock):
    agent, model = build_agent(*read_pages(range(17)))
    run = agent.run("Read.")
    clock.advance(7_200)
    assert replay(agent, agent.send(run.id, "Continue."))
    assert list_whole_pages(model.requests[-1]) == list(range(7, 17))


def test_resume_and_retry_do_not_change_when_results_are_evicted(clock):
    failure = Reply("overloaded", status=503)
    agent, model = build_agent(*read_pages(range(18)), failure, *read_pages(range(18, 26)), retries=1)
    run = agent.using(limits=Limits(steps=20)).run("Read.")
    run = agent.resume(run.id)
    assert run.output == "done"
    assert list_whole_pages(model.requests[-1]) == list(range(15, 26))
    assert replay(agent, run)


def test_run_recorded_without_cache_pricing_replays_and_continues_without_early_eviction(monkeypatch):
    def remove_pricing(event, **changes):
        return replace(event, **changes | ({"cache_pricing": {}} if "cache_pricing" in changes else {}))

    agent, model = build_agent(*read_pages(range(30)))
    with monkeypatch.context() as patch:
        patch.setattr("loopbook.models.recorder.replace", remove_pricing)
        run = agent.run("Read.")
    assert replay(agent, agent.send(run.id, "Continue."))
    assert list_eviction_steps(model) == []


@pytest.mark.parametrize(("budget", "expected_minimum"), [(28_000, 10), (16_000, 1)])
def test_ten_latest_results_are_retained_if_they_fit_the_budget(budget, expected_minimum):
    agent, model = build_agent(*read_pages(range(25)), budget=budget, evict_early=False)
    run = agent.run("Read.")
    assert min(len(list_whole_pages(request)) for request in model.requests[10:]) == expected_minimum
    assert max(event.usage.input_tokens for event in run.events if event.kind == "replied") < budget


def test_ten_latest_results_survive_a_summary():
    numbers = itertools.count()

    def reply(request):
        if request["messages"][-1]["content"].startswith("Pause the task"):
            return "Read some pages."
        n = next(numbers)
        return Reply("Thinking. " * 1_500 if n < 4 else "", [call("page", n=n)]) if n < 24 else "done"

    agent, model = build_agent(*[reply] * 40, budget=44_000, evict_early=False)
    run = agent.run("Read.")
    assert "summary" in [event.method for event in run.events if event.kind == "compacted"]
    assert min(len(list_whole_pages(request)) for request in model.requests[10:]) == 10


def test_earlier_copies_of_a_read_are_evicted_first():
    @tool(effect="read")
    def page(n: int):
        return f"page {n} ".ljust(400 if n == 100 else 7_000, "x")

    model = ScriptedModel(*read_pages([100, 1, 1, 1, 1, 1, 1]), "done")
    Agent(model, tools=[page], limits=Limits(repeats=None), context=Context(budget=10_000)).run("Read.")
    assert list_whole_pages(model.requests[-1]) == [100, 1]


@pytest.mark.parametrize(
    ("name", "extra", "expected"),
    [
        ("anthropic:claude-sonnet-4-5", {}, CachePricing(0.08, 300, False)),
        ("anthropic:claude-sonnet-4-5", {"cache_control": {"ttl": "1h"}}, CachePricing(0.08, 3_600, False)),
        ("openai:gpt-4o", {}, CachePricing(0.5, 3_600, True)),
        ("openai:gpt-4o", {"prompt_cache_options": {"ttl": "12h"}}, CachePricing(0.5, 43_200, True)),
        ("ollama:qwen3", {}, CachePricing(0, None, True)),
    ],
)
def test_cache_pricing_of_a_model(name, extra, expected):
    assert build_cache_pricing(Model(name, api_key="unused", extra=extra)) == expected
