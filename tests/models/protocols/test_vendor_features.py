"""Settings, optional features and reply quirks on Messages, Responses and generateContent."""

import json

import pytest
from support.strict import RawResponse
from support.strict.offline import decode_response, encode_stream

from loopbook import Agent, Message, Model, StepSettings, tool
from loopbook.core.prefix import PromptPrefix
from loopbook.models.protocols.base import RequestOptions
from loopbook.testing import Reply, call

with_and_without_streaming = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(params=["anthropic", "openai", "gemini"])
def protocol(request):
    return request.param


@tool(effect="read")
def look(at: str) -> str:
    return at


def build_body(name, options=None, dropped_features=(), **settings):
    model = Model(name, base_url="http://localhost", **settings).without_features(frozenset(dropped_features))
    prefix = PromptPrefix("", tuple(Agent(model, tools=[look]).config.declarations.values()))
    protocol = model.protocol
    turn = protocol.encode_turn([Message("user", "Go.")], None, False)
    return json.loads(protocol.encode_head(prefix) + turn + protocol.encode_tail(prefix, options or RequestOptions()))


@pytest.mark.parametrize(
    ("name", "effort", "thinking", "output_config"),
    [
        ("claude-sonnet-5-6", "max", {"type": "adaptive"}, {"effort": "max"}),
        ("claude-sonnet-5-6", "none", None, {"effort": "low"}),
        ("claude-sonnet-4-6", "xhigh", {"type": "adaptive"}, {"effort": "high"}),
        ("claude-haiku-4-5", "medium", {"type": "enabled", "budget_tokens": 8_192}, None),
        ("claude-sonnet-4-20250514", "none", None, None),
    ],
)
def test_claude_effort_depends_on_the_model(name, effort, thinking, output_config):
    body = build_body(f"anthropic:{name}", reasoning_effort=effort)
    assert (body.get("thinking"), body.get("output_config")) == (thinking, output_config)


def test_thinking_budget_stays_below_the_token_limit_of_a_cost_limit():
    body = build_body("anthropic:claude-haiku-4-5", RequestOptions(max_tokens=2_000), reasoning_effort="high")
    assert 1_024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] == 2_000


@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-3.8-flash", "minimal", {"thinkingLevel": "LOW"}),
        ("gemini-helium", "medium", {"thinkingLevel": "MEDIUM"}),
    ],
)
def test_gemini_effort_depends_on_the_model(name, effort, expected):
    assert build_body(f"gemini:{name}", reasoning_effort=effort)["generationConfig"] == {"thinkingConfig": expected}


def test_effort_is_merged_with_extra():
    body = build_body("openai:m", reasoning_effort="low", extra={"reasoning": {"summary": "auto"}})
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    body = build_body("anthropic:claude-opus-5", reasoning_effort="low", extra={"output_config": {"format": {}}})
    assert body["output_config"] == {"effort": "low", "format": {}}


def test_temperature_of_zero_is_sent(start_server, protocol):
    server = start_server(protocol, ["Done."])
    assert Agent(server.create_model(temperature=0)).run("Go.").output == "Done."
    [request] = server.requests
    assert request.get("generationConfig", request)["temperature"] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-3-haiku-20240307", 4_096),
        ("claude-3-5-haiku-latest", 8_192),
        ("claude-opus-4-1", 32_000),
        ("claude-opus-4-5", 64_000),
        ("claude-fable-5-2", 64_000),
        ("another-model", 32_000),
    ],
)
def test_default_token_limit_depends_on_the_model(name, expected):
    assert build_body(f"anthropic:{name}")["max_tokens"] == expected


def test_each_optional_feature_changes_the_request(protocol):
    name = f"{protocol}:m"
    features = Model(name).protocol.list_optional_features()
    assert "strict" in features
    for feature in features:
        assert build_body(name, dropped_features=[feature]) != build_body(name)
        assert feature not in Model(name).without_features(frozenset([feature])).protocol.list_optional_features()


def test_settings_of_the_user_are_not_optional():
    model = Model("anthropic:m", max_tokens=10, extra={"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    assert list(model.protocol.list_optional_features()) == ["strict"]
    assert "include" not in Model("openai:m", extra={"include": []}).protocol.list_optional_features()


def test_tool_choice_is_mapped():
    named = RequestOptions(tool_choice="look")
    required = RequestOptions(tool_choice="required")
    assert build_body("anthropic:claude-haiku-4-5", named)["tool_choice"] == {"type": "tool", "name": "look"}
    assert build_body("anthropic:claude-haiku-4-5", required)["tool_choice"] == {"type": "any"}
    assert build_body("openai:m", named)["tool_choice"] == {"type": "function", "name": "look"}
    assert build_body("openai:m", required)["tool_choice"] == "required"
    expected = {"mode": "ANY", "allowedFunctionNames": ["look"]}
    assert build_body("gemini:m", named)["toolConfig"] == {"functionCallingConfig": expected}


@pytest.mark.parametrize(("name", "effort"), [("claude-sonnet-5-6", None), ("claude-haiku-4-5", "low")])
def test_instruction_replaces_a_tool_choice_that_claude_refuses(start_server, name, effort):
    def prepare_step(context):
        return StepSettings(tool_choice="look") if len(context.messages) == 1 else None

    server = start_server("anthropic", [call("look", at="a"), "Done."])
    model = server.create_model(f"anthropic:{name}", reasoning_effort=effort)
    assert Agent(model, tools=[look], prepare_step=prepare_step).run("Go.").output == "Done."
    assert [b"must call the tool look" in body for body in server.bodies] == [True, False]


@with_and_without_streaming
def test_call_deltas_concatenate_to_the_arguments(start_server, protocol, stream):
    values = ["a" * 60, "b" * 60]
    server = start_server(protocol, [Reply("Looking.", [call("look", at=value) for value in values]), "Done."])
    events = Agent(server.create_model(stream=stream), tools=[look]).stream("Go.")
    deltas = [event for event in events if event.kind == "tool_call_delta"]
    assert {delta.tool for delta in deltas} == {"look"}
    for position, value in enumerate(values, 1):
        assert json.loads("".join(delta.text for delta in deltas if delta.position == position)) == {"at": value}


@with_and_without_streaming
def test_think_tags_become_reasoning(start_server, protocol, stream):
    server = start_server(protocol, ["<think>Perhaps Bergen, or another city.</think>Oslo", "Yes."], reasoning=False)
    agent = Agent(server.create_model(stream=stream))
    events = list(agent.stream("Go.", id="r"))
    reply = events[-1].run.messages[-1]
    assert (reply.reasoning, reply.text) == ("Perhaps Bergen, or another city.", "Oslo")
    assert "".join(event.text for event in events if event.kind == "text_delta") == "Oslo"
    assert agent.send("r", "Sure?").output == "Yes."


def test_control_tokens_are_removed_from_a_tool_name(start_server, protocol):
    server = start_server(protocol, [call("look<|channel|>commentary", at="a"), "Done."])
    run = Agent(server.create_model(), tools=[look]).run("Go.")
    assert [(tool_call.tool, tool_call.result) for tool_call in run.calls] == [("look", "a")]


@pytest.mark.parametrize(("finish", "code"), [("maxTokens", "reply_cut_off"), ("CONTENT_FILTER", "reply_refused")])
def test_stop_reason_in_another_spelling(start_server, protocol, finish, code):
    server = start_server(protocol, [Reply("Half", finish=finish)])
    assert Agent(server.create_model()).run("Go.").reason_code == code


def test_conversation_may_open_with_the_assistant(start_server, protocol):
    server = start_server(protocol, ["Done."])
    history = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "Go."}]
    assert Agent(server.create_model(), system="Be brief.").run(history).output == "Done."
    assert [message["content"] for message in server.normalized_requests[0]["messages"][-2:]] == ["Hello.", "Go."]


@pytest.mark.parametrize("item_type", ["mcp_approval_request", "local_shell_call", "future_item"])
def test_reply_that_ends_in_an_unsupported_item_stops_the_run(start_server, protocol, item_type):
    item = {"type": item_type, "id": "1"}
    message = {"type": "message", "content": [{"type": "output_text", "text": "One moment."}]}
    parts = [{"text": "One moment."}, {item_type: {"id": "1"}}, {"text": "", "thoughtSignature": "x"}]
    bodies = {
        "anthropic": {"content": [{"type": "text", "text": "One moment."}, item], "stop_reason": "tool_use"},
        "openai": {"output": [message, item], "status": "completed"},
        "gemini": {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]},
    }
    agent = Agent(start_server(protocol, [RawResponse(bodies[protocol]), "Done."]).create_model())
    run = agent.run("Go.")
    assert run.status == "stopped"
    assert item_type in run.reason
    assert agent.send(run.id, "Do without it.").output == "Done."


def test_stream_that_opens_with_an_empty_object():
    fragments = ["{}", '{"at":', "{}", "}"]
    anthropic_stream = encode_stream(
        {"type": "message_start", "message": {"id": "r1", "model": "m1", "stop_reason": "tool_use"}},
        {"type": "content_block_start", "content_block": {"type": "tool_use", "name": "look", "input": {}}},
        *({"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": f}} for f in fragments),
        {"type": "message_stop"},
    )
    streams = [("anthropic", anthropic_stream)]
    for arguments in ("{}", "".join(fragments)):
        item = {"type": "function_call", "name": "look", "arguments": arguments}
        stream = encode_stream(
            {"type": "response.output_item.added", "item": item},
            *({"type": "response.function_call_arguments.delta", "delta": fragment} for fragment in fragments),
            {"type": "response.completed", "response": {"id": "r1", "model": "m1", "output": [item]}},
        )
        streams.append(("openai", stream))
    for host, stream in streams:
        deltas = []
        reply = decode_response(host, stream, deltas=deltas)
        assert reply.calls[0].arguments == "".join(delta.text for delta in deltas) == '{"at":{}}'
        assert (reply.response_id, reply.response_model) == ("r1", "m1")


def test_bedrock_cache_mark_stays_within_reach_of_the_previous_request(start_server):
    batches = [[call("look", at=f"{step}.{index}") for index in range(12)] for step in range(5)]
    server = start_server("anthropic", [*batches, call("look", at="a"), "Done."])
    run = Agent(server.create_model("bedrock:anthropic.claude-haiku-4-5"), tools=[look]).run("Go.")
    assert run.output == "Done."
    assert [run.request(number) for number in range(1, 8)] == server.bodies
    previous_block_count = 0
    for request in server.requests:
        blocks = [block for message in request["messages"] for block in message["content"]]
        marks = [index for index, block in enumerate(blocks, 1) if "cache_control" in block] + [len(blocks)]
        assert 0 <= marks[0] - previous_block_count < 20
        previous_block_count = len(blocks)
