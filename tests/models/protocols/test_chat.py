"""Chat Completions: the deviations of compatible servers, and the settings of each."""

import json
from dataclasses import dataclass

import pytest
from support.strict import RawResponse
from support.strict.offline import encode_stream

from loopbook import Agent, Model, tool
from loopbook.core.messages import Citation, Declaration
from loopbook.core.prefix import PromptPrefix
from loopbook.models.local.chat import LocalChat
from loopbook.models.protocols.base import DecoderContext, ProtocolOptions, RequestOptions
from loopbook.models.reader import ResponseReader

PREFIX = PromptPrefix(
    "", tuple(Declaration(name, "", {"type": "object", "properties": {}}) for name in ("get_stock", "ping"))
)
ARGUMENTS = '{"sku": "A1"}'
TEXT_CALL = f'{{"name": "get_stock", "arguments": {ARGUMENTS}}}'


def create_model(name, **settings):
    return Model(name, **{"base_url": "http://localhost", "api_key": "key"} | settings)


def build_stream(*deltas, finish="stop"):
    chunks = [{"id": "r1", "model": "m-2027", "choices": [{"delta": delta}]} for delta in deltas]
    return encode_stream(*chunks, {"choices": [{"delta": {}, "finish_reason": finish}]})


def decode_deltas(*deltas, model_name="ollama:m", finish="stop"):
    """Return the reply, after checking that the emitted deltas add up to it."""
    emitted = []
    reader = ResponseReader(create_model(model_name).protocol.create_decoder(DecoderContext(emitted.append, PREFIX)))
    reader.feed(build_stream(*deltas, finish=finish))
    reply = reader.finish()
    assert "".join(delta.text for delta in emitted if delta.kind == "text_delta") == reply.text
    assert "".join(delta.text for delta in emitted if delta.kind == "reasoning_delta") == reply.reasoning
    for position, call in enumerate(reply.calls, 1):
        call_deltas = [delta for delta in emitted if delta.kind == "tool_call_delta" and delta.position == position]
        assert "".join(delta.text for delta in call_deltas) == call.arguments
        assert all(delta.tool == call.tool for delta in call_deltas)
    return reply


def split_content(text, size):
    return [{"content": text[offset : offset + size]} for offset in range(0, len(text), size)]


def build_call_delta(name=None, arguments=None, call_id=None):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


def list_calls(reply):
    return [(call.tool, call.arguments) for call in reply.calls]


def encode_body(model, **request_options):
    protocol = model.protocol
    return json.loads(protocol.encode_head(PREFIX) + protocol.encode_tail(PREFIX, RequestOptions(**request_options)))


@pytest.mark.parametrize("model_name", ["ollama:m", "vllm:m", "llamacpp:m", "ollama-cloud:m", "openai-chat:qwen3"])
@pytest.mark.parametrize("text", [TEXT_CALL, f"<think>Look.</think>\n<tool_call>\n{TEXT_CALL}\n</tool_call>"])
def test_self_hosted_content_is_parsed_as_a_call(model_name, text):
    reply = decode_deltas(*split_content(text, 3), model_name=model_name)
    assert (reply.text, list_calls(reply)) == ("", [("get_stock", ARGUMENTS)])


@pytest.mark.parametrize("model_name", ["openai-chat:gpt-5.4", "mistral:m"])
def test_vendor_content_is_never_parsed_as_a_call(model_name):
    reply = decode_deltas({"content": TEXT_CALL}, model_name=model_name)
    assert (reply.text, reply.calls) == (TEXT_CALL, ())


def test_call_that_is_both_parsed_and_left_in_the_content_runs_once():
    reply = decode_deltas({"content": TEXT_CALL}, build_call_delta("get_stock", ARGUMENTS, "c1"))
    assert list_calls(reply) == [("get_stock", ARGUMENTS)]


@pytest.mark.parametrize("size", [1, 4, 1_000])
@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("<think>Perhaps Bergen.</think>Oslo", "Perhaps Bergen.", "Oslo"),
        ("\n<think>1 < 2 </b></think>\n\nOslo </think>", "1 < 2 </b>", "Oslo </think>"),
        ("<think>Cut off </thi", "Cut off </thi", ""),
        ("<think></think>Oslo", "", "Oslo"),
        ("Write <think>x</think>.", "", "Write <think>x</think>."),
        (" <thin", "", " <thin"),
    ],
)
def test_leading_think_tags_are_reasoning(content, reasoning, text, size):
    reply = decode_deltas(*split_content(content, size))
    assert (reply.reasoning, reply.text) == (reasoning, text)


@pytest.mark.parametrize("call_id", ["c1", None])
@pytest.mark.parametrize(
    "parts",
    [
        [("get_stock", "{}"), (None, '{"sku": '), (None, '"A1"}')],
        [("get_stock", "{"), (None, "}"), (None, ARGUMENTS)],
        [("get_stock", {}), (None, ARGUMENTS)],
        [("get_stock", ARGUMENTS), (None, "{}")],
        [("get_", ""), ("stock", ""), (None, ARGUMENTS)],
        [("get_", None), ("get_stock", ARGUMENTS)],
        [("get_stock<|channel|>commentary", ARGUMENTS)],
        [("functions.get_stock", ARGUMENTS)],
        [("get_stock", None), ("<|channel|>commentary", ARGUMENTS)],
    ],
)
def test_irregular_call_deltas_give_one_call(parts, call_id):
    reply = decode_deltas(build_call_delta(*parts[0], call_id), *(build_call_delta(*part) for part in parts[1:]))
    assert list_calls(reply) == [("get_stock", ARGUMENTS)]


def test_empty_objects_that_are_arguments_are_preserved():
    nested = [
        build_call_delta("get_stock", '{"sku": ', "c1"),
        build_call_delta(None, "{}"),
        build_call_delta(None, "}"),
    ]
    reply = decode_deltas(*nested, build_call_delta("ping", "{}", "c2"))
    assert list_calls(reply) == [("get_stock", '{"sku": {}}'), ("ping", "{}")]


def test_calls_without_ids_or_arguments_stay_separate():
    assert list_calls(decode_deltas(build_call_delta("ping"), build_call_delta("get_stock"))) == [
        ("ping", ""),
        ("get_stock", ""),
    ]


@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        ("STOP", "done"),
        ("toolCalls", "done"),
        ("MAX_TOKENS", "cut_off"),
        ("content-filter", "refused"),
        ("x", "unknown"),
    ],
)
def test_finish_reason_in_another_spelling(finish, stop):
    assert decode_deltas({"content": "a"}, finish=finish).stop == stop


def test_citations_and_response_identity():
    source = {"url": "https://example.com", "title": "Norway", "start_index": 6, "end_index": 10}
    annotations = {"annotations": [{"type": "url_citation", "url_citation": source}, {"type": "file"}]}
    reply = decode_deltas({"content": "It is Oslo."}, annotations, annotations)
    assert reply.citations == (Citation("https://example.com", "Norway", "Oslo"),)
    assert (reply.response_id, reply.response_model) == ("r1", "m-2027")


def test_text_call_runs_and_its_reasoning_is_sent_back_in_tags(start_server):
    @tool(effect="read")
    def get_stock(sku: str) -> int:
        """Count."""
        return 7

    first_reply = build_stream(*split_content(f"<think>Look.</think>{TEXT_CALL}", 5))
    server = start_server("openai-chat", [RawResponse(first_reply), "<think>Seven.</think>7"], reasoning=False)
    run = Agent(server.create_model("vllm:qwen3"), tools=[get_stock]).run("Go.")
    assert (run.output, run.calls[0].result) == ("7", "7")
    assert server.requests[1]["messages"][-2]["content"] == "<think>Look.</think>"


@pytest.mark.parametrize(
    ("model_name", "effort", "expected"),
    [
        ("openai-chat:gpt-5.4", "xhigh", {"reasoning_effort": "xhigh"}),
        ("openrouter:a/b", "low", {"reasoning": {"effort": "low"}}),
        ("deepseek:m", "none", {"thinking": {"type": "disabled"}}),
        ("deepseek:m", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("groq:m", "max", {"reasoning_effort": "high"}),
        ("mistral:m", "low", {"reasoning_effort": "high"}),
        ("ollama:m", "none", {"reasoning_effort": "none"}),
        ("vllm:m", "none", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("llamacpp:m", "low", {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"}}),
    ],
)
def test_portable_settings_add_only_the_fields_of_the_host(model_name, effort, expected):
    body = encode_body(create_model(model_name, temperature=0, reasoning_effort=effort))
    assert body == encode_body(create_model(model_name)) | {"temperature": 0} | expected


@pytest.mark.parametrize("model_name", ["openai-chat:gpt-5.4", "openrouter:anthropic/claude", "openai-chat:m"])
def test_dropping_a_feature_removes_its_fields_and_keeps_the_token_limit(model_name):
    model = create_model(model_name, max_tokens=77)
    for feature, wire_names in model.protocol.list_optional_features().items():
        reduced_model = model.without_features(frozenset([feature]))
        body = encode_body(reduced_model)
        for wire_name in wire_names:
            assert f'"{wire_name}"' in json.dumps(encode_body(model))
            assert f'"{wire_name}"' not in json.dumps(body)
        assert 77 in body.values()
        assert feature not in reduced_model.protocol.list_optional_features()


def test_field_that_the_user_set_is_not_optional():
    model = create_model("openai-chat:m", extra={"stream_options": {"include_usage": True}, "max_tokens": 5})
    assert model.protocol.list_optional_features() == {}


@pytest.mark.parametrize(
    ("model_name", "choice", "expected"),
    [
        ("groq:m", "required", "required"),
        ("groq:m", "ping", {"type": "function", "function": {"name": "ping"}}),
        ("llamacpp:m", "ping", "required"),
    ],
)
def test_tool_choice(model_name, choice, expected):
    assert encode_body(create_model(model_name), tool_choice=choice)["tool_choice"] == expected


def test_embedded_model_honors_temperature_and_tool_choice():
    protocol = LocalChat(ProtocolOptions("local", "", temperature=0.5))
    assert json.loads(protocol.encode_head(PREFIX) + b"]}")["temperature"] == 0.5
    for choice, root in (("ping", "call1"), ("required", "(call0 | call1)")):
        assert f"root ::= {root}".encode() in protocol.encode_tail(PREFIX, RequestOptions(tool_choice=choice))


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("Perhaps Bergen.\n</think>\n\nOslo", "Perhaps Bergen.\n", "Oslo"),
        ("Perhaps Bergen.</think>Oslo", "Perhaps Bergen.", "Oslo"),
        (f"{TEXT_CALL}\nNo.</think>Oslo", f"{TEXT_CALL}\nNo.", "Oslo"),
        ("It ends with </think>.", "", "It ends with </think>."),
        ("Write:\n```\n</think>\n```", "", "Write:\n```\n</think>\n```"),
    ],
)
def test_text_before_an_unmatched_closing_tag_is_reasoning(content, reasoning, text, size):
    reader = ResponseReader(create_model("vllm:m").protocol.create_decoder(DecoderContext([].append, PREFIX)))
    reader.feed(build_stream(*split_content(content, size)))
    reply = reader.finish()
    assert (reply.reasoning, reply.text, reply.calls) == (reasoning, text, ())


@dataclass
class PlannedCall:
    name: str
    arguments: dict[str, str]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("prompt", "output", "text", "is_executed"),
    [
        ("Go.", str, TEXT_CALL, True),
        ("Go.", int, TEXT_CALL, True),
        ("Go.", str, f"Send this:\n{TEXT_CALL}", False),
        ("Go.", str, f"```json\n{TEXT_CALL}\n```", False),
        (f"Format this: {TEXT_CALL.replace(' ', '')}", str, TEXT_CALL, False),
        ("Plan.", PlannedCall, TEXT_CALL, False),
        ("Plan.", dict, TEXT_CALL, False),
        ("Plan.", PlannedCall | None, TEXT_CALL, False),
    ],
)
def test_json_that_is_the_answer_is_not_executed(start_server, stream, prompt, output, text, is_executed):
    executed = []

    @tool
    def get_stock(sku: str):
        executed.append(sku)

    server = start_server("openai-chat", [text, "7"], reasoning=False)
    run = Agent(server.create_model("openai-chat:qwen3", stream=stream), tools=[get_stock], output=output).run(prompt)
    assert (run.status, bool(executed)) == ("done", is_executed)
