"""The contract of every protocol, tested against strict servers with synthetic replies."""

import os
import random
import signal
import subprocess
import sys
import threading
from base64 import b64encode
from dataclasses import replace
from itertools import count, pairwise, permutations

import pytest
from support.server import by_step
from support.strict import PROTOCOLS, RawResponse

from loopbook import Agent, Context, Journal, Limits, Media, Price, RunUnfinished, Usage, tool
from loopbook.testing import Reply, call

PNG = Media(b"\x89PNG" + bytes(range(200)), "image/png")
PDF = Media(b"%PDF" + bytes(100), "application/pdf")
with_and_without_streaming = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@tool(effect="read")
def look(at: str, depth: int = 1) -> str:
    if at == "nowhere":
        raise LookupError(at)
    return at and f"saw {at}"


def summarize_messages(run):
    return [
        (
            message.role,
            message.text,
            message.reasoning,
            [(tool_call.tool, tool_call.arguments) for tool_call in message.calls],
        )
        for message in run.messages
    ]


def test_streaming_does_not_change_the_transcript(start_server, protocol):
    calls = [call("look", at='é "😀"\n'), call("look", at="nowhere"), call("look", at="")]
    script = [Reply("Looking.", calls, "Three places to look, all at once. " * 3), "Found 😀."]
    servers = [start_server(protocol, script) for _ in range(2)]
    runs = [
        Agent(server.create_model(stream=stream), tools=[look], system="Be brief.").run("Go.")
        for server, stream in zip(servers, (True, False), strict=True)
    ]
    assert summarize_messages(runs[0]) == summarize_messages(runs[1])
    assert runs[0].usage == runs[1].usage
    assert runs[0].output == "Found 😀."
    assert [(tool_call.result[:3], tool_call.is_error) for tool_call in runs[0].calls] == [
        ("saw", False),
        ("Loo", True),
        ("", False),
    ]
    for run, server in zip(runs, servers, strict=True):
        assert server.normalized_requests[1]["messages"][2]["reasoning"] == script[0].reasoning
        stored = Journal().run(run.id)
        assert [stored.request(1), stored.request(2)] == server.bodies
        assert [stored.response(1), stored.response(2)] == server.responses


def test_reasoning_and_text_are_streamed_as_deltas(start_server, protocol):
    reply = Reply("An answer long enough to come in pieces.", reasoning="A thought long enough to come in pieces.")
    events = list(Agent(start_server(protocol, [reply]).create_model()).stream("Go."))
    for kind, full_text in (("reasoning_delta", reply.reasoning), ("text_delta", reply.text)):
        fragments = [event.text for event in events if event.kind == kind]
        assert len(fragments) > 1 and "".join(fragments) == full_text


def test_prefix_is_byte_identical_across_steps_and_turns(start_server, protocol):
    server = start_server(protocol, [call("look", at="a"), call("look", at="b"), "One.", "Two."])
    Agent(server.create_model(), tools=[look], system="Be brief.").run("Go.", id="r")
    Agent(server.create_model(), tools=[look], system="Be brief.").send("r", "More.")
    end = {"anthropic": b'],"max_tokens"', "gemini": b'],"toolConfig"'}.get(protocol, b"]}")
    for earlier, later in pairwise(server.bodies):
        assert later.startswith(earlier[: earlier.rindex(end)] + b",")
    assert len(server.bodies) == 4


@with_and_without_streaming
@pytest.mark.parametrize("finish", ["length", "content_filter", "something_new"])
def test_incomplete_reply_is_not_an_answer_and_executes_no_tool(start_server, protocol, finish, stream):
    executed_writes = []

    def write(text: str):
        executed_writes.append(text)

    server = start_server(
        protocol, [Reply("Half", [call("write", text="x")], finish=finish), Reply("Half", finish=finish)]
    )
    run = Agent(server.create_model(stream=stream), tools=[write]).run("Go.")
    assert (run.status, executed_writes) == ("stopped", [])
    assert {"length": "cut off", "content_filter": "refused", "something_new": "something_new"}[finish] in run.reason
    with pytest.raises(RunUnfinished):
        _ = run.output


def test_history_is_valid_after_invalid_replies(start_server, protocol):
    invalid_calls = [call("look", '{"at": "cut'), call("no such.tool", at="x"), call("look", "")]
    calls_with_same_id = [replace(call("look", at=at), id="same") for at in "ab"]
    server = start_server(
        protocol, [invalid_calls, Reply("\n\n", calls_with_same_id), calls_with_same_id[0], "", " \n", "Done."]
    )
    agent = Agent(server.create_model(), tools=[look])
    run = agent.run("Go.")
    assert [tool_call.is_error for tool_call in run.calls] == [True] * 3 + [False] * 3
    assert run.output == "Done."


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6])
@with_and_without_streaming
def test_truncated_response_is_retried(start_server, protocol, fraction, stream):
    answer = "The whole of a rather long answer. " * 20
    server = start_server(protocol, [RawResponse(reply=answer, fraction=fraction), answer])
    events = list(Agent(server.create_model(stream=stream)).stream("Go."))
    failure_index = [event.kind for event in events].index("request_failed")
    assert "".join(event.text for event in events[failure_index:] if event.kind == "text_delta") == answer
    assert events[-1].run.output == answer
    assert server.bodies[0] == server.bodies[1]


def test_read_timeout_fails_the_run_and_resume_succeeds(start_server, protocol):
    release = threading.Event()
    server = start_server(protocol, [RawResponse(reply="Never finished.", fraction=0.5, stall_until=release), "Done."])
    run = Agent(server.create_model(timeout=0.1, retries=0)).run("Go.")
    release.set()
    assert run.status == "failed" and "Read timeout" in run.reason
    server.script = lambda request: "Done."
    assert Agent(server.create_model()).resume(run.id).output == "Done."


def test_cancel_during_stream_leaves_a_valid_history(start_server, protocol, journal):
    release = threading.Event()
    stalled = RawResponse(reply="An answer that never ends. " * 50, fraction=0.7, stall_until=release)
    agent = Agent(start_server(protocol, [call("look", at="a"), stalled, "Done."]).create_model(), tools=[look])
    cancelled = False
    for event in agent.stream("Go.", id="r"):
        if event.kind == "text_delta" and not cancelled:
            journal.cancel("r")
            cancelled = True
    release.set()
    assert event.run.status == "cancelled"
    run = agent.send("r", "Just finish.")
    assert run.output == "Done." and "never ends" not in str(summarize_messages(run))


def test_cancel_with_open_calls_leaves_a_valid_history(start_server, protocol, journal):
    @tool(approval=True)
    def post(text: str): ...

    server = start_server(protocol, [[call("look", at="a"), call("post", text="x")], "Done."])
    agent = Agent(server.create_model(), tools=[look, post])
    assert agent.run("Go.", id="r").status == "waiting"
    journal.cancel("r")
    assert agent.send("r", "Never mind.").output == "Done."
    assert [message["role"] for message in server.normalized_requests[-1]["messages"]] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
    ]


KILLED_PROGRAM = """
import os, signal, sys
from loopbook import Agent, tool

@tool(effect="read")
def look(at: str) -> str:
    if at == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    return at

print(Agent(tools=[look], system="Be brief.").run("Go.", id="r").output)
"""


@pytest.mark.slow  # two processes for each protocol
@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_resume_after_sigkill_repeats_no_request_and_keeps_reasoning(start_server, protocol):
    server = start_server(
        protocol, by_step(call("look", at="a"), [call("look", at="b"), call("look", at="c")], "Done.")
    )

    def run_program(kill_at):
        command = [sys.executable, "-c", KILLED_PROGRAM, kill_at]
        return subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)

    assert run_program("c").returncode == -signal.SIGKILL
    assert run_program("none").stdout == "Done.\n"
    assert [Journal().run("r").request(number) for number in (1, 2, 3)] == server.bodies
    assert all(
        message["reasoning"] for message in server.normalized_requests[-1]["messages"] if message["role"] == "assistant"
    )


@pytest.mark.parametrize(("first", "second"), list(permutations(PROTOCOLS, 2)))
def test_run_switches_provider_and_back(start_server, first, second):
    first_call = replace(call("look", at="a"), id="look.0:" + "x" * 70) if first == "gemini" else call("look", at="a")
    original_server = start_server(
        first, [Reply("Looking.", [first_call, call("look", at="nowhere")]), call("look", at="c"), "Home."]
    )
    other_server = start_server(second, [call("look", at="b"), "Away."])
    assert (
        Agent(original_server.create_model(), tools=[look], limits=Limits(steps=1)).run(["Go.", PNG], id="r").status
        == "stopped"
    )
    assert Agent(other_server.create_model(), tools=[look]).resume("r").output == "Away."
    assert [message["content"] for message in other_server.normalized_requests[0]["messages"][:3]] == [
        "Go.",
        "Looking.",
        "saw a",
    ]
    assert Agent(original_server.create_model(), tools=[look]).send("r", "Again.").output == "Home."


def test_changed_prefix_sends_no_invalidated_signature(start_server, protocol):
    server = start_server(protocol, [call("look", at="a"), call("look", at="b"), "Done."])
    Agent(server.create_model(), tools=[look], limits=Limits(steps=1)).run("Go.", id="r")
    assert (
        Agent(server.create_model(), tools=[look, tool(name="peek")(look)], system="New.").resume("r").output == "Done."
    )
    assert server.normalized_requests[-1]["messages"][-2]["reasoning"]


def test_fallback_model_receives_no_signature_of_the_primary(start_server, protocol):
    server = start_server(protocol, [call("look", at="a"), Reply("Down.", status=500), call("look", at="b"), "Done."])
    run = Agent([server.create_model(retries=0), server.create_model(f"{server.name}-mini")], tools=[look]).run("Go.")
    assert run.output == "Done."


@pytest.mark.parametrize("is_window_known", [True, False], ids=["window known", "window inferred"])
def test_signed_reasoning_is_valid_after_compaction(start_server, protocol, is_window_known):
    steps = count()

    def script(request):
        if "Pause the task" in request["messages"][-1]["content"]:
            return "A summary."
        step = next(steps)
        return Reply("Hm. " * 150, [call("look", at=f"{step} " * 500)]) if step < 14 else "Done."

    server = start_server(protocol, script, window=5_000)
    run = Agent(server.create_model(context_window=5_000 if is_window_known else None), tools=[look]).run("Go.")
    assert run.output == "Done."
    assert any(event.kind == "compacted" for event in run.events)
    assert bool(server.overflow_count) != is_window_known


@pytest.mark.parametrize("protocol", ["anthropic", "openai", "gemini"])
def test_rejected_signature_is_dropped_once(start_server, protocol):
    error_messages = {"anthropic": "bound to a different conversation", "openai": "The encrypted content is bad."}
    rejection = Reply(error_messages.get(protocol, "Corrupted thought signature."), status=400)
    server = start_server(protocol, [call("look", at="a"), rejection, "Done.", rejection, rejection])
    agent = Agent(server.create_model(retries=0), tools=[look])
    run = agent.run("Go.")
    assert run.output == "Done."
    assert [bool(request["messages"][1]["reasoning"]) for request in server.normalized_requests[1:]] == [True, False]
    assert agent.send(run.id, "More.").status == "failed", "reasoning is dropped only once per call"


def test_wrap_up_declares_tools_but_disables_calls(start_server, protocol):
    server = start_server(protocol, [call("look", at="a"), "So far."])
    agent = Agent(server.create_model(), tools=[look], limits=Limits(steps=1))
    assert agent.resume(agent.run("Go.").id, wrap_up=True).output == "So far."
    assert [(request["tool_choice"], len(request["tools"])) for request in server.normalized_requests] == [
        ("auto", 1),
        ("none", 1),
    ]


def test_media_in_prompts_and_results_are_sent(start_server, protocol):
    def fetch():
        return ["Here.", PDF, PNG]

    server = start_server(protocol, [[call("fetch"), call("look", at="a")], "Seen."])
    assert Agent(server.create_model(), tools=[fetch, look]).run([PNG, PDF]).output == "Seen."
    sent = [data for message in server.normalized_requests[-1]["messages"] for data in message.get("media", ())]
    assert sent == [b64encode(media.data).decode() for media in (PNG, PDF, PDF, PNG)]


def test_usage_is_normalized_and_priced_by_token_type(start_server, protocol):
    cache_write_tokens = 0 if protocol == "gemini" else 200  # Gemini does not report cache writes
    usage = Usage(1_010 + cache_write_tokens, 50, 1_000, cache_write_tokens)
    server = start_server(protocol, [Reply("Done.", usage=usage)])
    run = Agent(server.create_model(price=Price(3, 15, cache_read=0.3, cache_write=3.75))).run("Go.")
    assert run.usage == usage
    assert run.cost == pytest.approx((10 * 3 + 1_000 * 0.3 + cache_write_tokens * 3.75 + 50 * 15) / 1e6)


def test_journal_stores_text_reasoning_and_media_once(start_server, protocol):
    generator = random.Random(0)

    def create_random_text(size):  # incompressible, so that a second copy would increase the size
        return generator.randbytes(size // 2).hex()

    def fetch(number: int):
        return [create_random_text(6_000), Media(generator.randbytes(15_000), "image/png")]

    script = [
        Reply(create_random_text(2_000), [call("fetch", number=number)], create_random_text(2_000))
        for number in range(12)
    ]
    server = start_server(protocol, [*script, "Done."])
    agent = Agent(server.create_model(), tools=[fetch], context=Context(compact=False))
    assert agent.run("Go.").output == "Done."
    query = "SELECT sum(length(data)), sum(length(raw) * (kind = 'requested')) FROM events"
    [(events, request_delta_bytes)] = agent.journal.db.read(lambda sql: list(sql(query, ())))
    transcript = len(server.bodies[-1])
    assert events < 1.05 * transcript
    assert request_delta_bytes < 0.02 * transcript
