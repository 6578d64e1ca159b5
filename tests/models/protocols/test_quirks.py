"""Stop reasons and host-specific behavior that the recordings lack. All fixtures are synthetic."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import product

import pytest
from support.strict import PROTOCOLS, RawResponse, StrictServer
from support.strict.offline import decode_response, encode_as_history, encode_stream, parse_events

from loopbook import Agent, Limits, Media, Usage, tool
from loopbook.core.events import Replied
from loopbook.core.messages import Call
from loopbook.journal import repository
from loopbook.models.failures import Failure
from loopbook.testing import Reply, call


@tool(effect="read")
def look(at: str):
    return [f"saw {at}", Media(b"\x89PNG", "image/png")] if at == "picture" else f"saw {at}"


def decode_chat_deltas(*deltas):
    return decode_response(
        "openai-chat", encode_stream(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")
    )


def create_call_delta(call_id=None, name=None, arguments=None, **fields):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}} | fields]}


@pytest.mark.parametrize(
    ("protocol", "finish"), [("anthropic", "pause_turn"), ("anthropic", "compaction"), ("openai", "commentary")]
)
def test_paused_turn_continues_to_the_answer(start_server, protocol, finish):
    server = start_server(protocol, [Reply("Searching.", finish=finish), "The answer."])
    assert Agent(server.create_model()).run("Go.").output == "The answer."
    assert [message["role"] for message in server.normalized_requests[1]["messages"]] == ["user", "assistant"]


def test_repeated_pauses_stop_at_the_step_limit(start_server):
    server = start_server("anthropic", lambda request: Reply("Searching.", finish="pause_turn"))
    assert "step limit" in Agent(server.create_model(), limits=Limits(steps=3)).run("Go.").reason


def test_another_model_continues_a_paused_turn(start_server, protocol):
    paused = start_server("anthropic", [Reply("Searching.", finish="pause_turn")])
    run = Agent(paused.create_model("anthropic:other"), tools=[look], limits=Limits(steps=1)).run("Go.")
    server = start_server(protocol, [call("look", at="a"), "Done."])
    assert Agent(server.create_model(), tools=[look]).resume(run.id).output == "Done."


def test_gemini_continuation_is_joined_across_a_resume(start_server):
    partial_replies = [Reply(text, finish="CONTINUATION", usage=Usage(10, 5)) for text in ("One, ", "two, ")]
    server = start_server(
        "gemini", [*partial_replies, Reply("three.", [call("look", at="a")], usage=Usage(10, 5)), "Done."]
    )
    run = Agent(server.create_model(), tools=[look], limits=Limits(steps=2)).run("Go.")
    assert run.usage == Usage(20, 10)
    run = Agent(server.create_model(), tools=[look]).resume(run.id)
    assert [message.text for message in run.messages] == ["Go.", "One, two, three.", "saw a", "Done."]
    assert ["continuationToken" in request for request in server.requests] == [False, True, True, False]


def test_continuation_token_is_not_sent_to_another_model(start_server):
    server = start_server("gemini", [Reply("One, ", finish="CONTINUATION"), Reply("Down.", status=500), "Afresh."])
    assert Agent([server.create_model(retries=0), server.create_model("gemini:other")]).run("Go.").output == "Afresh."


@pytest.mark.parametrize(
    ("protocol", "finish"),
    [
        ("anthropic", "schema_enforcement_failed"),
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("gemini", "UNEXPECTED_TOOL_CALL"),
        ("gemini", "MISSING_THOUGHT_SIGNATURE"),
        ("openai-chat", "insufficient_system_resource"),
    ],
)
def test_invalid_reply_is_billed_discarded_and_retried(start_server, protocol, finish):
    invalid = Reply(calls=[call("look", at="a")], finish=finish, usage=Usage(100, 10))
    run = Agent(
        start_server(protocol, [invalid, Reply("Done.", usage=Usage(100, 1))]).create_model(), tools=[look]
    ).run("Go.")
    assert (run.output, run.calls, run.usage) == ("Done.", [], Usage(200, 11))


def test_reply_truncated_by_the_window_triggers_compaction(start_server):
    window_exceeded = Reply("Half", finish="model_context_window_exceeded")
    script = [*(call("look", at=letter * 900) for letter in "abcdef"), window_exceeded]
    server = start_server("anthropic", lambda request: script.pop(0) if script else "Done.")
    run = Agent(server.create_model(), tools=[look]).run("Go.")
    assert run.output == "Done." and server.tokens[-1] < server.tokens[6]


def test_blocked_prompt_stops_as_refused():
    assert decode_response("gemini", encode_stream({"promptFeedback": {"blockReason": "SAFETY"}})).stop == "refused"


def test_refusal_content_stops_as_refused():
    assert (
        decode_chat_deltas({"refusal": "No"}, {"refusal": "."}).detail,
        decode_chat_deltas({"refusal": "No."}).stop,
    ) == ("No.", "refused")
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    assert decode_response("openai", json.dumps({"status": "completed", "output": [item]}).encode()).stop == "refused"


def test_commentary_is_sent_back_but_excluded_from_the_answer():
    items = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Let me see."), ("final_answer", "Four."))
    ]
    reply = decode_response("openai", json.dumps({"status": "completed", "output": items}).encode())
    assert (reply.text, encode_as_history("openai", reply)) == ("Four.", items)


def test_trailing_reasoning_is_not_sent_back():
    reasoning_item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    assert (
        encode_as_history(
            "openai",
            decode_response("openai", json.dumps({"status": "completed", "output": [reasoning_item]}).encode()),
        )
        == []
    )


@pytest.mark.parametrize("is_stale", [False, True])
def test_unknown_block_types_are_preserved(is_stale):
    unknown_block = {"type": "hologram", "payload": {"text": None, "n": [1, 2]}}
    bodies = {
        "anthropic": {"content": [unknown_block], "stop_reason": "end_turn"},
        "openai": {"output": [unknown_block], "status": "completed"},
        "gemini": {"candidates": [{"content": {"parts": [unknown_block]}, "finishReason": "STOP"}]},
    }
    for host, body in bodies.items():
        assert json.dumps(unknown_block) in json.dumps(
            encode_as_history(host, decode_response(host, json.dumps(body).encode()), is_stale)
        )


def test_plain_reply_stores_no_native_blocks(start_server, protocol):
    server = start_server(protocol, [Reply("Looking.", [call("look", at="a")]), "Done."], reasoning=False)
    run = Agent(server.create_model(), tools=[look]).run("Go.")
    signed_call = protocol == "gemini"
    assert [bool(message.protocol) for message in run.messages if message.role == "assistant"] == [signed_call, False]


@pytest.mark.parametrize(
    "deltas",
    [
        [
            create_call_delta("a", "f", '{"n":'),
            create_call_delta(arguments="1}"),
            create_call_delta("b", "f", '{"n":2}'),
        ],
        [create_call_delta("", "f", '{"n":1}'), create_call_delta("", "f", '{"n":2}')],
        [
            create_call_delta("a", "f", '{"n":'),
            create_call_delta("a", "f", "1}"),
            create_call_delta("b", "f", '{"n":2}'),
            create_call_delta("b", "f", ""),
        ],
        [
            create_call_delta("a", "f", '{"n":'),
            create_call_delta("b", "f", '{"n":'),
            create_call_delta("a", None, "1}"),
            create_call_delta("b", None, "2}"),
        ],
        [create_call_delta("a", "f", '{"n":1}'), create_call_delta("a", "f", {"n": 2}, index=1)],
    ],
    ids=["same index", "no ids either", "names repeated", "interleaved", "same id and an object"],
)
def test_ambiguous_call_deltas_decode_as_separate_calls(deltas):
    assert [(tool_call.tool, tool_call.arguments) for tool_call in decode_chat_deltas(*deltas).calls] == [
        ("f", '{"n":1}'),
        ("f", '{"n":2}'),
    ]


def test_surrogate_pair_split_across_events_is_rejoined():
    reply = decode_chat_deltas({"content": "a\ud83d"}, {"content": "\ude00b"}, {"content": "\\ud83d \ud83d ."})
    assert reply.text == "a😀b\\ud83d \ufffd ."
    assert decode_chat_deltas(create_call_delta("a", "f", '"\ud83d'), create_call_delta(arguments='\ude00"')).calls == (
        Call("a", "f", '"😀"'),
    )


def test_mistral_thinking_chunks_round_trip_as_reasoning():
    def create_thinking_part(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    reply = decode_chat_deltas(
        {"content": [create_thinking_part("H")]},
        {"content": [create_thinking_part("m"), {"type": "text", "text": "4"}]},
    )
    assert (reply.reasoning, reply.text) == ("Hm", "4")
    assert encode_as_history("openai-chat", reply)[0]["content"] == [
        create_thinking_part("Hm"),
        {"type": "text", "text": "4"},
    ]


def test_extra_call_fields_are_sent_back_and_a_stale_signature_is_replaced():
    signed = {"google": {"thought_signature": "abc"}}
    reply = decode_chat_deltas(create_call_delta("a", "f", "{}", extra_content=signed))
    [fresh], [stale_call] = (
        encode_as_history("openai-chat", reply, is_stale)[0]["tool_calls"] for is_stale in (False, True)
    )
    assert fresh["extra_content"] == signed
    assert stale_call["extra_content"]["google"]["thought_signature"].startswith("c2tpcF90")


@pytest.mark.parametrize("name", ["mistral:mistral-small-latest", "deepseek:deepseek-flash"])
def test_another_providers_history_is_valid_for_mistral_and_deepseek(start_server, name):
    first = start_server("anthropic", ["", [call("look", at="picture"), call("look", at="b")]])
    agent = Agent(first.create_model(), tools=[look], limits=Limits(steps=1))
    run = agent.send(agent.run("Go.").id, "Look.")
    server = start_server("openai-chat", [replace(call("look", at="c"), id="abcdefghi"), "Done."])
    assert Agent(server.create_model(name), tools=[look]).send(run.id, "Hurry.").output == "Done."


def test_call_rejected_by_groq_gets_a_validation_error(start_server):
    def create_rejection(generation):
        error = {"code": "tool_use_failed", "message": "Failed to call a function.", "failed_generation": generation}
        return RawResponse({"error": error}, 400)

    script = [
        create_rejection("<function=look"),
        create_rejection('{"name": "look", "arguments": {"where": "a"}}'),
        "Done.",
    ]
    server = start_server("openai-chat", script)
    assert Agent(server.create_model("groq:m"), tools=[look]).run("Go.").output == "Done."
    assert "at is required" in server.normalized_requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "body", [b"", b"{}", b"[]", b"<html>", b"data: [DONE]\n\n", b'{"choices":[{}]}', b"data: 1\n\n"]
)
def test_response_without_a_reply_is_a_failure(protocol, body):
    with pytest.raises(Failure):
        decode_response(protocol, body)


def iter_json_fields(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from iter_json_fields(item)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("streamed", [True, False])
def test_corrupted_response_fails_or_round_trips(protocol, streamed):
    full_reply = Reply("Looking.", [call("look", at="a")])
    server = StrictServer(protocol, [])
    server.server_close()
    body = server.render_reply(full_reply, "/v1/models/m:generateContent", {"model": "m", "messages": []}, 9).body
    events = parse_events("".join(server.dialect.encode_stream(json.loads(body))) if streamed else body.decode())
    for (container, key), invalid_value in product(
        list(iter_json_fields(events)), [None, 7, "x", [], {}, [7], {"a": 7}]
    ):
        original_value = container[key]
        container[key] = invalid_value
        data = encode_stream(*events) if streamed else json.dumps(events[0]).encode()
        container[key] = original_value
        deltas = []
        with suppress(Failure):
            reply = decode_response(protocol, data, deltas=deltas)
            assert isinstance(repository.decode_events([(repository.encode_event(reply),)])[0], Replied)
            assert all(isinstance(encode_as_history(protocol, reply, is_stale), list) for is_stale in (False, True))
        assert all(isinstance(delta.text, str) for delta in deltas), (key, invalid_value)


def test_incomplete_call_in_a_completed_response_is_cut_off():
    item = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}", "status": "incomplete"}
    assert decode_response("openai", json.dumps({"status": "completed", "output": [item]}).encode()).stop == "cut_off"
