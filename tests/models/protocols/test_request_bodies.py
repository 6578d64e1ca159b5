"""Validates request bodies against the types in the vendors' SDKs, and tests the strict servers' own validation."""

import json
import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pytest
from support.strict import StrictServer
from support.strict.common import RequestRejected
from typing_extensions import is_typeddict

from loopbook import Agent, Limits, Media, tool
from loopbook.testing import Reply, call

PNG = Media(b"\x89PNG", "image/png")
PDF = Media(b"%PDF", "application/pdf")


@tool(effect="read")
def fetch(page: int, labels: list[str] | None = None):
    """Fetch a page."""
    return ["Here.", PNG, PDF] if page else 1 / page


def run_conversation(server, stream=True):
    """Return requests that cover every type of turn and setting. The last has a stale history."""
    server.script = lambda request: (
        Reply("Fetching.", [call("fetch", page=1), call("fetch", page=0)]) if len(request["messages"]) < 3 else "Done."
    )
    model = server.create_model(stream=stream, max_tokens=900)
    agent = Agent(model, tools=[fetch], system="Be brief.", limits=Limits(steps=1))
    run = agent.resume(agent.run(["Go.", PNG, PDF]).id, wrap_up=True)
    assert Agent(model, tools=[fetch], system="Changed.").send(run.id, "More.").output == "Done."
    return server.requests


@cache
def get_typed_dict_fields(expected_type):
    hints = get_type_hints(expected_type, include_extras=True)
    return get_type_hints(expected_type), {name for name, hint in hints.items() if get_origin(hint) is typing.Required}


def matches_type(value, expected_type):
    """pydantic would validate the SDKs' iterables only lazily, and would accept unknown fields."""
    origin = get_origin(expected_type)
    arguments = get_args(expected_type)
    if is_typeddict(expected_type):
        hints, required = get_typed_dict_fields(expected_type)
        has_valid_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_valid_keys and all(matches_type(item, hints[name]) for name, item in value.items())
    if origin in (typing.Union, types.UnionType):
        return any(matches_type(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict) and all(matches_type(item, arguments[1]) for item in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(matches_type(item, arguments[0]) for item in value)
    return expected_type is Any or isinstance(value, origin or expected_type)


def is_valid_request(protocol, request):
    if protocol == "gemini":
        from google.genai import types as genai

        config = {key: value for key, value in request.items() if key not in ("contents", "generationConfig")}
        try:
            genai.GenerateContentConfig.model_validate(config | request["generationConfig"])
            return all(genai.Content.model_validate_json(json.dumps(content)) for content in request["contents"])
        except ValueError:
            return False
    if protocol == "anthropic":
        from anthropic.types import message_create_params as module
    elif protocol == "openai":
        from openai.types.responses import response_create_params as module
    else:
        from openai.types.chat import completion_create_params as module
    suffix = "ParamsStreaming" if request.get("stream") else "ParamsNonStreaming"
    [expected_type] = [
        expected_type for name, expected_type in vars(module).items() if name.endswith(f"Create{suffix}")
    ]
    return matches_type(request, expected_type)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.slow
def test_requests_match_the_sdk_types(start_server, protocol, stream):
    requests = run_conversation(
        start_server(protocol, [], reasoning=protocol != "openai-chat"), stream
    )  # OpenAI's Chat shows none
    assert [is_valid_request(protocol, request) for request in requests] == [True] * 3
    misspelled = json.dumps(requests[-1]).replace('"role": "user"', '"rol": "user"')
    assert not is_valid_request(protocol, json.loads(misspelled))


def test_anthropic_requests_cache_the_conversation_and_the_prefix(start_server):
    for request in run_conversation(start_server("anthropic", [])):
        assert request["cache_control"] == request["system"][-1]["cache_control"] == {"type": "ephemeral"}


def test_responses_requests_disable_server_storage(start_server):
    assert {request["store"] for request in run_conversation(start_server("openai", []))} == {False}


def test_extra_merges_with_tools_and_gemini_generation_config(start_server):
    extra = {"tools": [{"googleSearch": {}}], "generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
    server = start_server("gemini", ["Done."])
    Agent(server.create_model(extra=extra, max_tokens=99), tools=[fetch]).run("Go.")
    [request] = server.requests
    assert [list(item) for item in request["tools"]] == [["functionDeclarations"], ["googleSearch"]]
    assert request["generationConfig"] == extra["generationConfig"] | {"maxOutputTokens": 99}
    assert server.bodies[0].count(b"generationConfig") == 1


@pytest.mark.parametrize(
    ("protocol", "old", "new", "expected_error"),
    [
        ("anthropic", "Be brief.", "Be terse.", "bound to a different conversation"),
        ("anthropic", '"Go."', '"Go!"', "bound to a different conversation"),
        ("anthropic", "Thinking it over", "Thinking", "Invalid `signature`"),
        ("anthropic", '"Fetching."', '" "', "non-whitespace"),
        ("anthropic", '"tool_use_id":"', '"tool_use_id":"x', "No tool call"),
        ("anthropic", '{"type":"none"}', '{"type":"any"}', "forced"),
        ("anthropic", '"max_tokens"', '"temperature":0,"max_tokens"', "temperature"),
        ("openai", '"encrypted_content":"', '"encrypted_content":"x', "could not be verified"),
        ("openai", '"id":"msg_1-1",', "", "required following item"),
        ("openai", '_output","call_id":"', '_output","call_id":"x', "No tool call"),
        ("openai", '["page","labels"]', '["page"]', "every property"),
        ("gemini", '"thoughtSignature"', '"other"', "missing a thought_signature"),
        ("gemini", '"page":1', '"page":2', "Corrupted"),
        ("gemini", '"functionResponse":{"name":"', '"functionResponse":{"name":"x', "another name"),
        ("openai-chat", '"tool_call_id":"', '"tool_call_id":"x', "No tool call"),
        ("openai-chat", '"max_completion_tokens"', '"max_tokens"', "max_completion_tokens"),
        ("openai-chat", '"stream":true', '"stream":false', "stream_options"),
    ],
)
def test_strict_server_rejects_an_invalid_request(protocol, old, new, expected_error):
    with StrictServer(protocol, []) as server:
        run_conversation(server)
    with pytest.raises(RequestRejected, match=expected_error):
        server.dialect.parse_request(
            server.paths[1], server.headers[1], json.loads(server.bodies[1].decode().replace(old, new))
        )
