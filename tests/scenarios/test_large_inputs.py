"""Input past a stated limit, and the measures that keep large input cheap."""

import itertools
from functools import partial

import pytest
from support.strict import PROTOCOLS, RawResponse, StrictServer

from loopbook import Agent, Media, UsageError, tool
from loopbook.journal.search import index
from loopbook.models import reader
from loopbook.testing import ScriptedModel, call
from loopbook.tools import results

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def echo(text):
    return text


def test_infinite_generator_is_truncated(monkeypatch):
    monkeypatch.setattr(results, "MAX_YIELDS", 3)

    def small():
        yield from itertools.count()

    async def large():
        while True:
            yield "x" * (results.MAX_YIELDED_BYTES + 1)

    run = Agent(ScriptedModel([call("small"), call("large")], "done"), tools=[small, large]).run("Go.")
    expected = ['[0, 1, 2, "[Only the first 3 items were kept.]"]', '["[Only the first 0 items were kept.]"]']
    assert [tool_call.result for tool_call in run.calls] == expected


def test_long_or_deep_arguments_are_an_error_result(monkeypatch):
    monkeypatch.setattr("loopbook.tools.validation.MAX_INPUT_CHARS", 2_000)
    deep = []
    for _ in range(300):
        deep = [deep]
    model = ScriptedModel([call("echo", text="x" * 2_000), call("echo", text=deep)], "done")
    long, nested = Agent(model, tools=[echo]).run("Go.").calls
    assert long.is_error
    assert "at most 2,000 characters" in long.result
    assert nested.is_error
    assert "recursion limit" in nested.result


def test_reply_with_too_many_calls_runs_none():
    run = Agent(ScriptedModel([call("echo", text="x")] * (reader.MAX_CALLS + 1)), tools=[echo]).run("Go.")
    assert (run.status, run.calls) == ("failed", [])
    assert "at most 1,000" in run.reason


@pytest.mark.parametrize("start", [b"[", b"data: ["])
def test_oversized_response_is_not_parsed(monkeypatch, start):
    monkeypatch.setattr(reader, "MAX_DOCUMENT_BYTES", 1_000)
    monkeypatch.setattr(reader, "MAX_REJECTED_BYTES", 100)
    with StrictServer("openai-chat", [RawResponse(start + b"[]," * 1_000)]) as server:
        run = Agent(server.create_model()).run("Go.")
    assert run.status == "failed"
    assert "larger than 1,000 bytes" in run.reason
    assert run.response(1) == (start + b"[]," * 1_000)[:100]


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_text_indexed_in_parts_is_found_across_them(journal, monkeypatch):
    monkeypatch.setattr(index, "BATCH_CHARS", 500)
    words = [f"straße{n}" for n in range(600)]
    Agent(ScriptedModel(call("echo", text=" ".join(words)), "done"), tools=[echo]).run("Go.")
    for pair in map(" ".join, itertools.pairwise(words)):
        [hit] = journal.search(pair.upper(), role="tool")
        assert hit.exact
        assert hit.snippet[slice(*hit.highlights[0])] == pair


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rejected_image_from_a_tool_is_omitted(protocol):
    image = Media(b"\x89PNG", "image/png")

    def screenshot():
        return ["The login page.", image]

    def reject_media(request):
        if any(message.get("media") for message in request["messages"]):
            return RawResponse({"error": {"message": "This model does not take image input."}}, 400)
        return request["messages"][-1]["content"] if request["messages"][1:] else call("screenshot")

    with StrictServer(protocol, reject_media) as server:
        agent = Agent(server.create_model(), tools=[screenshot])
        run = agent.run("Look.")
        run_with_attachment = agent.run(["Look.", image])
    assert "The login page." in run.output
    assert "cannot be shown" in run.output
    assert run.calls[0].media == (image,)
    assert run_with_attachment.status == "failed"
    assert "image input" in run_with_attachment.reason
    assert not server.rejections


def test_header_that_the_server_quotes_is_not_stored():
    with StrictServer("openai-chat", [RawResponse({"error": "Bad token gateway-secret"}, 401)]) as server:
        run = Agent(server.create_model(headers={"x-gateway": "Bearer gateway-secret"})).run("Go.")
    assert "Bad token [key]" in run.reason
    assert b"gateway-secret" not in run.response(1)


def test_a_message_that_is_too_long_is_refused_before_it_is_stored(journal, monkeypatch):
    monkeypatch.setattr("loopbook.core.prompts.MAX_MESSAGE_CHARS", 100)
    agent = Agent(ScriptedModel())
    agent.submit("x" * 100, id="r")
    senders = [partial(method, "r") for method in (agent.send, agent.submit_message, journal.steer)]
    for send_text in (agent.run, agent.submit, *senders):
        with pytest.raises(UsageError, match="at most 100 characters, not 101"):
            send_text("x" * 101)
    assert [len(run.events) for run in journal.runs()] == [1]
