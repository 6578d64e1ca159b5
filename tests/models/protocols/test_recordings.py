"""Recorded traffic. The expected values come from the vendors' SDKs and from the recorded clients."""

import json
import random
import re
from base64 import b64decode
from itertools import pairwise

import pytest
from support.strict.offline import decode_response, encode_as_history, list_recordings, load_recording, parse_events

from loopbook import Agent, Model
from loopbook.models.failures import Failure
from loopbook.models.transport import Response

pytestmark = pytest.mark.slow


def decode_exchange(host, exchange, split_offsets=()):
    data = exchange["response"].encode()
    deltas = []
    chunks = [data[start:end] for start, end in pairwise([0, *split_offsets, len(data)])]
    try:
        reply = decode_response(host, *chunks, status=exchange["status"], deltas=deltas)
    except Failure as failure:
        return failure.cause, str(failure)
    return reply.text, reply.reasoning, reply.calls, reply.stop, reply.usage, bytes(reply.native), deltas


def decode_replies(file):
    host, exchanges = load_recording(file)
    return [(entry, decode_response(host, entry["response"].encode())) for entry in exchanges if is_reply(entry)]


def is_reply(exchange):
    invalid = re.search("tool_use_failed|UNEXPECTED_TOOL_CALL", exchange["response"])
    return exchange["status"] == 200 and not invalid


def is_stream(exchange):
    return not exchange["response"].lstrip().startswith("{")


def remove_empty_fields(value):
    """Remove null and empty fields, in which servers, SDKs and clients differ."""
    if isinstance(value, dict):
        fields = {key: remove_empty_fields(item) for key, item in value.items()}
        return {key: item for key, item in fields.items() if item not in (None, "", [], {})}
    return [remove_empty_fields(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("file", list_recordings())
def test_chunk_boundaries_do_not_change_the_reply(file):
    host, exchanges = load_recording(file)
    for exchange in exchanges:
        size = len(exchange["response"].encode())
        expected = decode_exchange(host, exchange)
        generator = random.Random(size)
        for count in (3, 3_000):  # 3,000 splits a short response after every byte
            assert decode_exchange(host, exchange, sorted(generator.sample(range(size), min(count, size)))) == expected


@pytest.mark.parametrize("file", list_recordings())
def test_truncated_response_never_decodes_as_a_shorter_reply(file):
    host, _ = load_recording(file)
    for exchange, reply in decode_replies(file):
        size = len(exchange["response"].encode())
        for end in random.Random(size).sample(range(size), 4):
            try:
                truncated_reply = decode_response(host, exchange["response"].encode()[:end])
            except Failure as failure:
                assert failure.cause == "transient"
            else:
                assert (truncated_reply.text, truncated_reply.calls, truncated_reply.stop) == (
                    reply.text,
                    reply.calls,
                    reply.stop,
                )


@pytest.mark.parametrize("file", list_recordings())
def test_deltas_concatenate_to_the_reply(file):
    host, _ = load_recording(file)
    for exchange, reply in decode_replies(file):
        *_, deltas = decode_exchange(host, exchange)
        text, reasoning = (
            "".join(delta.text for delta in deltas if delta.kind == kind) for kind in ("text_delta", "reasoning_delta")
        )
        assert reasoning == reply.reasoning
        assert text.endswith(reply.text) if '"commentary"' in exchange["response"] else text == reply.text


@pytest.mark.parametrize("file", list_recordings())
def test_stop_reasons_and_errors_are_classified(file):
    host, exchanges = load_recording(file)
    for exchange in exchanges:
        result = decode_exchange(host, exchange)
        status = exchange["status"]
        text = exchange["response"]
        if "tool_use_failed" in text:
            assert [call.tool for call in result[2]] == ["get_something_by_name"]
        elif status == 429 or "UNEXPECTED_TOOL_CALL" in text:
            assert result[0] == "transient"
        elif status != 200:
            expected = "media" if "unsupported_file" in text else "fatal"
            assert result[0] == ("overflow" if "context_length" in file.name else expected)
            assert "{" not in result[1], "the provider's message, not its JSON"
            assert ("Check the API key." in result[1]) == bool(re.search("auth_error|api_keys", file.name))
        else:
            stops_by_pattern = {
                r'"type": ?"(mcp_approval_request|shell_call)"': "unknown",
                '"pause_turn"': "continue",
                '"length"|"MAX_TOKENS"': "cut_off",
                '"SAFETY"': "refused",
                r'\A\{.*"status": "queued"': "unknown",
            }
            assert result[3] == next(
                (stop for pattern, stop in stops_by_pattern.items() if re.search(pattern, text)), "done"
            )


@pytest.mark.parametrize("file", list_recordings())
def test_usage_matches_genai_prices(file):
    import genai_prices

    host, _ = load_recording(file)
    for exchange, reply in decode_replies(file):
        events = [event.get("response", event) for event in parse_events(exchange["response"])]
        key = "usageMetadata" if host == "gemini" else "usage"
        reported = [
            container[key]
            for entry in events
            for container in (entry.get("message"), entry.get("x_groq"), entry)
            if has_field(container, key)
        ]
        if not reported:
            assert reply.usage.total_tokens == 0
            continue
        last = reported[0] | reported[-1]
        provider = {"anthropic": "anthropic", "gemini": "google"}.get(host, "openai")
        flavor = {"openai": "responses", "openai-chat": "chat"}.get(host, "default")
        parts = [last, *(step for step in last.get("iterations", ()) if step["type"] != "message")]
        expected = [
            genai_prices.extract_usage({key: part}, provider_id=provider, api_flavor=flavor).usage for part in parts
        ]
        assert reply.usage.input_tokens == sum(usage.input_tokens for usage in expected)
        assert reply.usage.cache_read_tokens == sum(usage.cache_read_tokens or 0 for usage in expected)
        total = last.get("total_tokens") or last.get("totalTokenCount")
        assert reply.usage.total_tokens == (
            total or sum(usage.input_tokens + usage.output_tokens for usage in expected)
        )


def has_field(container, key):
    return isinstance(container, dict) and container.get(key)


def create_mock_client(exchange):
    """Create an HTTP client for an SDK that returns the recorded response without opening a socket."""
    import httpx2

    kind = "text/event-stream" if is_stream(exchange) else "application/json"
    response = httpx2.Response(200, content=exchange["response"].encode(), headers={"content-type": kind})
    return httpx2.Client(transport=httpx2.MockTransport(lambda request: response))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", list_recordings("anthropic"))
def test_anthropic_blocks_match_the_sdk(file):
    import anthropic

    for exchange, reply in decode_replies(file):
        if is_stream(exchange):
            client = anthropic.Anthropic(
                api_key="k", base_url="http://localhost", http_client=create_mock_client(exchange)
            )
            with client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as events:
                blocks = events.get_final_message().to_dict(mode="json")["content"]
        else:
            blocks = json.loads(exchange["response"])["content"]
        assert reply.text == "".join(block.get("text", "") for block in blocks)
        assert reply.reasoning == "".join(block.get("thinking", "") for block in blocks)
        for block in blocks:
            if block["type"] == "tool_use":
                assert block.pop("caller", None) in (None, {"type": "direct"})
        assert [
            remove_empty_fields(block) for turn in encode_as_history("anthropic", reply) for block in turn["content"]
        ] == remove_empty_fields(blocks)


@pytest.mark.parametrize("file", list_recordings("openai-chat"))
def test_chat_replies_match_the_sdk(file):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    for exchange, reply in decode_replies(file):
        events = parse_events(exchange["response"])
        if is_stream(exchange):
            state = ChatCompletionStreamState()
            for event in events:
                state.handle_chunk(ChatCompletionChunk.construct(**event | {"object": "chat.completion.chunk"}))
            message = state.current_completion_snapshot.choices[0].message
        else:
            message = ChatCompletion.construct(**events[0]).choices[0].message
        assert reply.text == (message.content or "")
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        calls = [(call_id, name, "{}" if text == "{}{}" else text) for call_id, name, text in calls]  # Kimi repeats it
        assert [(call.id, call.tool, call.arguments) for call in reply.calls] == calls
        if reasoning := getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None):
            assert reply.reasoning == reasoning


@pytest.mark.parametrize("file", list_recordings("openai-responses"))
def test_responses_items_match_the_sdk(file):
    import openai

    for exchange, reply in decode_replies(file):
        client = openai.OpenAI(api_key="k", base_url="http://localhost", http_client=create_mock_client(exchange))
        response = client.responses.create(model="m", input="", stream=is_stream(exchange))
        events = list(response) if is_stream(exchange) else []
        final = events[-1].response if events else response
        done = [event for event in events if event.type == "response.output_item.done"]
        items = [event.item for event in sorted(done, key=lambda event: event.output_index)] or final.output
        calls = [(item.call_id, item.name, item.arguments) for item in items if item.type == "function_call"]
        assert [(call.id, call.tool, call.arguments) for call in reply.calls] == calls
        assert final.output_text.endswith(reply.text) and bool(reply.text) == bool(final.output_text)
        if reply.protocol:
            while items and items[-1].type == "reasoning":
                items.pop()
            assert remove_empty_fields(encode_as_history("openai", reply)) == remove_empty_fields(
                [item.to_dict(warnings=False) for item in items]
            )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", list_recordings("gemini"))
def test_gemini_parts_match_the_sdk(file):
    from google.genai import types

    def filter_signed_parts(parts):
        return [part for part in parts if part.thought_signature or part.text is None]

    for exchange, reply in decode_replies(file):
        events = parse_events(exchange["response"])
        contents = [candidate.get("content", {}) for event in events for candidate in event["candidates"]]
        chunks = [types.GenerateContentResponse(candidates=[{"content": content}]) for content in contents]
        assert reply.text == "".join(chunk.text or "" for chunk in chunks)
        calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or ()]
        assert [(call.tool, json.loads(call.arguments)) for call in reply.calls] == calls
        actual = [part for turn in encode_as_history("gemini", reply) for part in types.Content(**turn).parts]
        assert filter_signed_parts(actual) == filter_signed_parts(
            [part for chunk in chunks for part in chunk.parts or ()]
        )


def extract_contents(value):
    """Extract the text, calls, reasoning and signatures of a history, independent of its structure."""
    if isinstance(value, list):
        return {content for item in value for content in extract_contents(item)}
    if not isinstance(value, dict):
        return set()
    result = set()
    for key, item in value.items():
        if key in ("arguments", "args", "input") and "name" in value:
            arguments = json.loads(item or "{}") if isinstance(item, str) else item
            result.add(("call", value["name"], json.dumps(arguments, sort_keys=True)))
        elif key in ("thoughtSignature", "thought_signature") and isinstance(item, str):
            result.add(("secret", b64decode(item.replace("-", "+").replace("_", "/"))))
        elif key in ("signature", "encrypted_content", "data") and item and isinstance(item, str):
            result.add(("secret", item))
        elif key in ("thinking", "reasoning", "reasoning_content", "text", "content") and isinstance(item, str):
            result |= {("word", word) for word in re.findall(r"[a-zA-Z0-9]+", re.sub("</?think>", "", item))}
        elif key != "toolResponse":  # one client fills it in from the grounding metadata
            result |= extract_contents(item)
    return result


def filter_assistant_items(request):
    history = request.get("messages") or request.get("contents") or request["input"]
    other_roles = ("user", "system", "developer", "tool", "function_call_output", "additional_tools")
    return [
        item for item in history if isinstance(item, dict) and item.get("role", item.get("type")) not in other_roles
    ]


@pytest.mark.parametrize("file", list_recordings())
def test_encoded_history_matches_the_next_recorded_request(file):
    host, exchanges = load_recording(file)
    for exchange, following in pairwise(exchanges):
        before = filter_assistant_items(exchange["request"])
        after = filter_assistant_items(following["request"])
        if not is_reply(exchange) or len(after) <= len(before) or following["status"] != 200:
            continue
        actual = extract_contents(encode_as_history(host, decode_response(host, exchange["response"].encode())))
        expected = extract_contents(
            [item for item in after[len(before) :] if "auto_load_" not in str(item)]
        )  # one client synthesizes these
        assert not expected - actual
        assert {content for content in actual if content[0] == "call"} <= expected


class RecordedModel(Model):
    """Returns a recording's responses in order, and then HTTP 400."""

    def __init__(self, file):
        host, self.exchanges = load_recording(file)
        super().__init__(f"{host}:m", base_url="http://localhost", retries=0)
        self.bodies = []

    async def post(self, body, key, feed):
        self.bodies.append(bytes(body))
        exchange = self.exchanges.pop(0) if self.exchanges else {"status": 400, "response": "The recording is over."}
        if exchange["status"] != 200:
            return Response(exchange["status"], {}, exchange["response"].encode())
        feed(exchange["response"].encode())
        return Response(200, {})


@pytest.mark.parametrize("file", list_recordings())
def test_agent_completes_the_recording_and_stores_exact_requests(file):
    model = RecordedModel(file)
    agent = Agent(model, journal=":memory:")
    run = agent.run("Go.")
    if "pause_turn" in file.name:
        assert (run.status, run.steps) == ("done", 2)
    while model.exchanges:
        run = agent.send(run.id, "More.")
    assert [run.request(number) for number in range(1, len(model.bodies) + 1)] == model.bodies
    assert all(json.loads(body) for body in model.bodies)
