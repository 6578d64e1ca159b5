import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopbook.core.messages import Declaration, Message
from loopbook.core.prefix import PromptPrefix
from loopbook.models.local.chat import LocalChat
from loopbook.models.protocols.base import DecoderContext, ProtocolOptions

LOOK = Declaration("look", "", {}, "read")
WIPE = Declaration("wipe", "", {}, "write")
UNTAGGED = '{"name": "wipe", "arguments": {"path": "a"}}'
TAGGED = f"<tool_call>\n{UNTAGGED}\n</tool_call>"
WIPE_CALLS = [("wipe", {"path": "a"})]


def decode_reply(text, chunk_size=1, messages=(), model_name="own.gguf"):
    """Return the reply's text, which must equal the streamed text, and its calls."""
    deltas = []
    decoder = LocalChat(ProtocolOptions("local", model_name)).create_decoder(
        DecoderContext(deltas.append, PromptPrefix("", (LOOK, WIPE)), messages)
    )
    for offset in range(0, len(text), chunk_size):
        decoder.feed_event(
            json.dumps({"choices": [{"delta": {"content": text[offset : offset + chunk_size]}}]}).encode()
        )
    decoder.feed_event(b'{"choices": [{"delta": {}, "finish_reason": "stop"}]}')
    reply = decoder.finish()
    assert "".join(delta.text for delta in deltas if delta.kind == "text_delta") == reply.text
    return reply.text, [(call.tool, parse_arguments(call.arguments)) for call in reply.calls]


def parse_arguments(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return "invalid"


@pytest.mark.parametrize("chunk_size", [1, 5, 1_000])
@pytest.mark.parametrize(
    ("text", "prose", "calls"),
    [
        (UNTAGGED, "", WIPE_CALLS),
        (f" \n{TAGGED}\n", "", WIPE_CALLS),
        (f"<tool_call>{UNTAGGED}", "", WIPE_CALLS),
        (json.dumps(json.loads(UNTAGGED), indent=2), "", WIPE_CALLS),
        (UNTAGGED.replace("arguments", "parameters"), "", WIPE_CALLS),
        (json.dumps({"name": "wipe", "arguments": '{"path": "a"}'}), "", WIPE_CALLS),
        (f"{TAGGED}\n{TAGGED}", "", WIPE_CALLS * 2),
        (f"I will wipe it.\n\n{TAGGED}", "I will wipe it.", WIPE_CALLS),
        ('{"name": "look", "arguments": {}}\nIt shows an invented result.', "", [("look", {})]),
        ('Looking.\n{"name": "look", "arguments": {}}', "Looking.", [("look", {})]),
        ('<tool_call>\n{"name": "wipe", "arguments": {"path": }}\n</tool_call>', "", [("wipe", "invalid")]),
        ('{"name": "look", "arguments": {"q": "</tool_call>"}}', "", [("look", {"q": "</tool_call>"})]),
    ],
)
def test_call_in_text_is_parsed_and_not_streamed(text, prose, calls, chunk_size):
    assert decode_reply(text, chunk_size) == (prose, calls)


@pytest.mark.parametrize("chunk_size", [1, 1_000])
@pytest.mark.parametrize(
    "text",
    [
        UNTAGGED.replace("wipe", "undeclared"),
        '{"name": "wipe"}',
        '{"name": "wipe", "arguments": [1]}',
        '{"name": "wipe", "description": "Wipes.", "parameters": {"type": "object"}}',
        f"You would write `{UNTAGGED}`",
        f"You would write:\n{UNTAGGED}",
        f"```json\n{UNTAGGED}\n```",
        f"Like this:\n```\n{TAGGED}\n```",
        f"Like this:\n\n    {UNTAGGED.replace('wipe', 'look')}",
        f"> {TAGGED}",
        f"{TAGGED}\nis what a call looks like.",
        "<b>Plain</b> text.\n",
    ],
)
def test_text_that_resembles_a_call_stays_text(text, chunk_size):
    assert decode_reply(text, chunk_size) == (text, [])


@pytest.mark.parametrize(
    "tool_result", [f"1: {TAGGED}", json.dumps({"body": UNTAGGED}), json.dumps(json.loads(UNTAGGED), indent=1)]
)
@pytest.mark.parametrize("text", [UNTAGGED, TAGGED])
def test_call_quoted_from_a_tool_result_stays_text(text, tool_result):
    messages = [Message("tool", tool_result)]
    assert decode_reply(text, messages=messages) == (text, [])
    assert decode_reply(text.replace('"a"', '"b"'), messages=messages) == ("", [("wipe", {"path": "b"})])


def test_default_model_can_make_a_call_twice():
    assert decode_reply(f"{TAGGED}\n{TAGGED}", model_name="") == ("", WIPE_CALLS * 2)


def test_blank_line_that_ends_the_calls_is_not_prose():
    assert decode_reply(f"{TAGGED}\n\n", model_name="") == ("", WIPE_CALLS)


def test_default_model_runs_a_call_once_if_it_repeats_up_to_the_limit():
    text = "\n".join([TAGGED, TAGGED.replace('"a"', '"b"')] * 4)
    assert decode_reply(text, model_name="") == ("", [*WIPE_CALLS, ("wipe", {"path": "b"})])


def test_default_model_does_not_answer_with_a_call_to_an_undeclared_tool():
    text = UNTAGGED.replace("wipe", "commit-message")
    assert decode_reply(text, model_name="") == ("", [("commit-message", {"path": "a"})])


@pytest.mark.parametrize("text", ['{"name": "Bob", "age": 3}', 'Like this:\n{"name": "other", "arguments": {}}'])
def test_default_model_can_answer_with_other_json(text):
    assert decode_reply(text, model_name="") == (text, [])


@given(
    st.lists(st.sampled_from([UNTAGGED, TAGGED, "\n", " ", "```", "{", "<", "word", "<tool_call>"])), st.integers(1, 9)
)
def test_chunk_size_does_not_change_the_reply(fragments, chunk_size):
    text = "".join(fragments)
    prose, calls = decode_reply(text, chunk_size)
    assert (prose, calls) == decode_reply(text, 10_000)
    assert text.startswith(prose) if calls else prose == text
