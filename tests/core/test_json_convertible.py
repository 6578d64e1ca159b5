"""Messages, usage and events as JSON."""

import json

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from loopbook import Agent, Media, Message, Usage
from loopbook.testing import ScriptedModel, call

PNG = Media(b"\x89PNG\r\n\x1a\n\xff", "image/png")


def look():
    return PNG


@pytest.fixture
def run():
    return Agent(ScriptedModel(call("look"), "Done."), tools=[look]).run("Go.", deps={"user": 7})


def test_events_have_their_kind_and_seq_also_after_loading(run, journal):
    converted = [json.loads(event.to_json()) for event in journal.run(run.id).events]
    assert converted == [event.to_dict() for event in run.events]
    assert [(item["kind"], item["seq"]) for item in converted] == [
        (event.kind, seq) for seq, event in enumerate(run.events)
    ]


def test_every_streamed_item_converts():
    items = list(Agent(ScriptedModel(call("look"), "Done."), tools=[look]).stream("Go."))
    assert [json.loads(item.to_json())["kind"] for item in items] == [item.kind for item in items]


def test_fastapi_returns_messages_usage_and_events(run):
    app = FastAPI()

    @app.get("/untyped")
    def get_untyped():
        return {"messages": run.messages, "usage": run.usage, "events": run.events}

    @app.get("/messages")
    def get_messages() -> list[Message]:
        return list(run.messages)

    @app.get("/usage")
    def get_usage() -> Usage:
        return run.usage

    client = TestClient(app)
    messages = [message.to_dict() for message in run.messages]
    events = [event.to_dict() for event in run.events]
    assert client.get("/untyped").json() == {"messages": messages, "usage": run.usage.to_dict(), "events": events}
    assert client.get("/messages").json() == messages
    assert client.get("/usage").json()["input_tokens"] == run.usage.input_tokens
    assert client.get("/openapi.json").status_code == 200
