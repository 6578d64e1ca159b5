import pytest

from loopbook import Agent, Media, UsageError
from loopbook.core.prompts import parse_prompt

QUESTION = {"role": "user", "content": "Hi."}


def test_conversation_may_open_with_the_assistant():
    prompt = parse_prompt([{"role": "assistant", "content": "Welcome."}, QUESTION])
    assert [(message.role, message.text) for message in prompt.history] == [("assistant", "Welcome.")]


def test_results_are_matched_to_calls_by_id():
    calls = [{"id": name, "function": {"name": name, "arguments": {"x": 1}}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ba"]
    _, reply, *history = parse_prompt([QUESTION, {"role": "assistant", "tool_calls": calls}, *results]).history
    assert reply.calls[0].arguments == '{"x":1}'
    assert [(message.tool, message.text) for message in history] == [("a", "a"), ("b", "b")]


def test_refusals_are_preserved_and_empty_replies_are_removed():
    refusal = {"role": "assistant", "content": None, "refusal": "No."}
    prompt = parse_prompt([QUESTION, refusal, QUESTION, {"role": "assistant", "content": ""}, QUESTION])
    assert [message.text for message in prompt.history] == ["Hi.", "No.", "Hi."]


def test_data_url_becomes_media_and_a_file_url_is_rejected():
    def parse_image(url):
        return parse_prompt([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])

    assert parse_image("data:image/png;base64,cG5n").media == (Media(b"png", "image/png"),)
    with pytest.raises(UsageError, match="HTTPS url"):
        parse_image("file:///a.png")


IMAGE_URL = "https://images.invalid/a.png?size=2"
CONVERSATIONS = {
    "anthropic": [
        {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": IMAGE_URL}}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                {"type": "text", "text": "Looking."},
                *({"type": "tool_use", "id": name, "name": name, "input": {"x": 1}} for name in "ab"),
            ],
        },
        {
            "role": "user",
            "content": [
                *({"type": "tool_result", "tool_use_id": name, "content": f"saw {name}"} for name in "ba"),
                {"type": "text", "text": "And?"},
            ],
        },
    ],
    "responses": [
        {"role": "user", "content": [{"type": "input_image", "image_url": IMAGE_URL}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        *({"type": "function_call", "call_id": name, "name": name, "arguments": '{"x":1}'} for name in "ab"),
        *({"type": "function_call_output", "call_id": name, "output": f"saw {name}"} for name in "ab"),
        {"role": "user", "content": "And?"},
    ],
    "gemini": [
        {"role": "user", "parts": [{"fileData": {"mimeType": "image/png", "fileUri": IMAGE_URL}}]},
        {
            "role": "model",
            "parts": [
                {"text": "Hm.", "thought": True},
                {"text": "Looking."},
                *({"functionCall": {"name": name, "args": {"x": 1}}} for name in "ab"),
            ],
        },
        {"role": "user", "parts": [{"functionResponse": {"name": name, "response": f"saw {name}"}} for name in "ab"]},
        {"role": "user", "parts": [{"text": "And?"}]},
    ],
}


@pytest.mark.parametrize("source", CONVERSATIONS)
def test_each_format_is_sent_whole_on_each_protocol(start_server, protocol, source):
    server = start_server(protocol, ["Done."])
    agent = Agent(server.create_model())
    run = agent.run(CONVERSATIONS[source])
    question, reply, *results, _ = server.normalized_requests[0]["messages"]
    assert (run.output, question["media"], reply["content"]) == ("Done.", [IMAGE_URL], "Looking.")
    assert [call["function"]["name"] for call in reply["tool_calls"]] == ["a", "b"]
    assert [result["content"] for result in results] == ["saw a", "saw b"]
    stored = agent.journal.run(run.id)
    assert (stored.messages[0].media[0].url, stored.messages[1].reasoning) == (IMAGE_URL, "Hm.")
    assert IMAGE_URL in str(stored.request(1))


def test_conversation_may_end_with_the_assistant(start_server, protocol):
    agent = Agent(start_server(protocol, ["One.", "Two.", "Hello."]).create_model())
    run = agent.run(agent.run("Count.").messages)
    assert [message.text for message in run.messages] == ["Count.", "One.", "Continue.", "Two."]
    assert run.messages[2].is_feedback
    assert agent.run([{"role": "assistant", "content": "Welcome."}]).output == "Hello."


def test_legacy_function_call_is_preserved():
    reply = {"role": "assistant", "content": None, "function_call": {"name": "a", "arguments": "{}"}}
    *_, result = parse_prompt([QUESTION, reply, {"role": "function", "name": "a", "content": "7"}]).history
    assert (result.tool, result.text) == ("a", "7")
