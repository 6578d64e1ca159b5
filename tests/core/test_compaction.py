"""Eviction, summaries and custom policies, through complete runs."""

import itertools
import json
import random

import pytest
from support.server import invalid
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent, Context, Limits, Message, Usage, UsageError, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract
TASK = "Audit every page, and report the total."


@tool(effect="read")
def page(n: int, size: int = 3_000):
    words = random.Random(n).choices(["alpha", "bravo", "charlie", "delta"], k=size // 5)
    return f"page {n} begins " + " ".join(words)[:size] + f" the code of page {n} is K{n * 7919}"


def is_summary_request(request):
    return request["messages"][-1]["content"].startswith("Pause the task")


def build_reading_model(steps, calls=1, size=3_000, text="", summary="Read some pages.", window=None, **settings):
    """Reads pages for so many steps. With a window, it refuses a longer prompt as a provider does."""
    numbers = itertools.count()
    step_numbers = itertools.count()

    def reply(request):
        assert invalid(request["messages"]) is None
        if window and len(json.dumps(request)) // 4 > window:
            return Reply("context_length_exceeded", status=400)
        if is_summary_request(request):
            return summary
        if next(step_numbers) >= steps:
            return "done"
        return Reply(text, [call("page", n=next(numbers), size=size) for _ in range(calls)])

    return ScriptedModel(then=reply, **settings)


def run_task(model, tools=(page,), **context):
    return Agent(model, tools=tools, system="Be exact.", limits=Limits(steps=None), context=Context(**context)).run(
        TASK
    )


def list_compactions(run):
    return [event for event in run.events if event.kind == "compacted"]


def test_eviction_is_rare_and_the_prefix_only_grows_between_compactions():
    model = build_reading_model(50)
    run = run_task(model, budget=11_000)
    assert run.output == "done"
    assert 1 < len(list_compactions(run)) < 6
    assert all(
        item.method == "evict" and item.tokens_before > 11_000 > 3 * item.tokens_after for item in list_compactions(run)
    )
    bodies = [run.request(n + 1) for n in range(51)]
    assert sum(not after.startswith(previous[:-2]) for previous, after in itertools.pairwise(bodies)) == len(
        list_compactions(run)
    )
    assert [item.result for item in run.calls] == [page(n) for n in range(50)]
    assert model.requests[-1]["messages"][-1]["content"] == page(49)
    assert 'recall(id="1.1")' in model.requests[-1]["messages"][3]["content"]


def test_first_prompt_survives_every_summary():
    model = build_reading_model(50, calls=8, size=200, text="I will go on reading. " * 40)
    run = run_task(model, budget=6_000)
    assert run.output == "done"
    assert sum(item.method == "summary" for item in list_compactions(run)) > 2
    assert all(
        [message["content"] for message in request["messages"][:2]] == ["Be exact.", TASK] for request in model.requests
    )
    assert "Read some pages." in model.requests[-1]["messages"][2]["content"]
    assert run.steps == 51
    assert run.usage.input_tokens == sum(len(run.request(n + 1)) // 4 for n in range(len(model.requests)))


def test_summary_request_reuses_the_prefix():
    model = build_reading_model(20, size=100, text="Long thoughts. " * 100)
    run_task(model, budget=4_000)
    pairs = [
        (previous, current) for previous, current in itertools.pairwise(model.requests) if is_summary_request(current)
    ]
    assert pairs
    for previous, current in pairs:
        assert current | {"messages": current["messages"][: len(previous["messages"])]} == previous


def test_summary_keeps_later_instructions_and_writes(journal):
    def post(text: str):
        journal.steer(journal.runs()[0].id, "Never touch page 13.")

    model = build_reading_model(30, size=100, text="Long thoughts. " * 100)
    model._replies.append(call("post", text="started"))
    run = run_task(model, tools=[page, post], budget=4_000)
    record = model.requests[-1]["messages"][2]["content"]
    assert len(list_compactions(run)) > 1
    assert "Never touch page 13." in record
    assert 'post {"text":"started"}' in record


@pytest.mark.parametrize("failing_reply", [Reply("down", status=500), call("page", n=0), Reply("cut", finish="length")])
def test_failed_summary_leaves_the_prompt_unchanged(failing_reply):
    model = build_reading_model(12, size=100, text="Long thoughts. " * 100, summary=failing_reply)
    run = run_task(model, budget=4_000)
    index = next(n for n, request in enumerate(model.requests) if is_summary_request(request))
    assert model.requests[index + 1]["messages"] == model.requests[index]["messages"][:-1]
    assert run.output == "done"
    assert len(run.calls) == 12
    assert run.response(index + 1)


def test_budget_smaller_than_the_declarations_fails_with_its_cause():
    model = build_reading_model(5)
    run = run_task(model, budget=20)
    assert run.status == "failed"
    assert "more than the context budget of 20" in run.reason
    assert model.requests == []


def test_prompt_larger_than_the_default_budget_runs():
    assert Agent(ScriptedModel("done")).run("word " * 120_000).output == "done"


def test_fifty_large_results_of_one_reply_fit_the_window():
    model = build_reading_model(2, calls=50, size=7_000, window=16_000, context_window=16_000)
    run = run_task(model)
    assert run.output == "done"
    assert not any(event.kind == "request_failed" for event in run.events)
    assert all(message["content"].startswith("page ") for message in model.requests[-1]["messages"][-50:])


@pytest.mark.parametrize("stated_window", [None, 200_000])
@pytest.mark.parametrize(
    "reply_options", [{}, {"size": 100, "text": "Long thoughts. " * 200}, {"calls": 30, "size": 7_000}]
)
@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_overflow_sets_the_window_for_later_steps(stated_window, reply_options):
    run = run_task(build_reading_model(40, window=8_000, context_window=stated_window, **reply_options))
    assert run.output == "done"
    assert 1 <= sum(event.kind == "request_failed" for event in run.events) <= 3


def test_overflow_fails_the_run_when_compaction_is_off():
    run = run_task(build_reading_model(40, window=8_000), compact=False)
    assert run.status == "failed"
    assert "compaction is turned off" in run.reason


def test_reply_to_a_silently_truncated_prompt_is_discarded():
    numbers = itertools.count()

    def reply(request):
        while len(json.dumps(request)) // 4 > 4_096:
            del request["messages"][1]  # the oldest after the system prompt
        if request["messages"][1]["content"] != TASK:
            return Reply("I do not know what you want.", usage=Usage(len(json.dumps(request)) // 4, 5))
        n = next(numbers)
        return call("page", n=n, size=2_500) if n < 20 else "done"

    run = run_task(ScriptedModel(then=reply))
    assert run.output == "done"
    assert any("truncated the prompt" in event.error for event in run.events if event.kind == "request_failed")


def test_custom_policy_selects_the_messages():
    def keep_last_turn(messages, budget):
        return [messages[0], Message("user", f"Trimmed to {budget}."), *messages[-2:]]

    model = build_reading_model(12)
    run = run_task(model, budget=3_000, policy=keep_last_turn)
    assert run.output == "done"
    assert {item.method for item in list_compactions(run)} == {"policy"}
    assert model.requests[-1]["messages"][2]["content"] == "Trimmed to 3000."
    with pytest.raises(UsageError, match="calls and results together"):
        run_task(build_reading_model(12), budget=3_000, policy=lambda messages, _: messages[-1:])


def test_resumed_run_sends_the_same_prompts():
    uninterrupted_model = build_reading_model(30, text="Long thoughts. " * 40)
    run_task(uninterrupted_model, budget=5_000)
    interrupted_model = build_reading_model(30, text="Long thoughts. " * 40)
    agent = Agent(
        interrupted_model, tools=[page], system="Be exact.", limits=Limits(steps=1), context=Context(budget=5_000)
    )
    run = agent.run(TASK)
    while run.status == "stopped":
        run = agent.resume(run.id, limits=Limits(steps=run.steps + 1))

    def list_contents(model):
        return [[message["content"] for message in request["messages"]] for request in model.requests]

    assert list_contents(interrupted_model) == list_contents(uninterrupted_model)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("is_window_known", [True, False])
@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_every_protocol_accepts_a_compacted_history(protocol, is_window_known):
    numbers = itertools.count()

    def script(request):
        if "Pause the task" in request["messages"][-1]["content"]:
            return "Read some pages."
        n = next(numbers)
        return Reply("On I go. " * 60, [call("page", n=n, size=9_000 if n == 5 else 900)] * 2) if n < 60 else "done"

    with StrictServer(protocol, script, window=8_000) as server:
        run = run_task(server.create_model() if is_window_known else server.create_model(context_window=1_000_000))
    assert (run.output, server.rejections) == ("done", [])
    assert {item.method for item in list_compactions(run)} == {"evict", "summary"}
    assert server.overflow_count <= (0 if is_window_known else 2)


def test_latest_prompt_survives_summaries():
    task = "Follow these rules. " * 375
    model = build_reading_model(30, size=100, text="Long thoughts. " * 100)
    model._replies.append("Hello.")
    agent = Agent(model, tools=[page], context=Context(budget=10_000))
    run = agent.send(agent.run("hi").id, task)
    assert run.output == "done"
    assert any(item.method == "summary" for item in list_compactions(run))
    assert all(task in [message["content"] for message in request["messages"]] for request in model.requests[1:])
