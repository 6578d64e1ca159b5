"""A rejected request or a misleading token count does not break later turns."""

import base64
import json

import pytest

from loopbook import Agent, Limits, Media, Usage, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

LONG_PROMPT = "word " * 20_000


def create_image(label, byte_count=30_000):
    return Media(label.encode() * (byte_count // len(label)), "image/png")


def contains_image(request, image):
    return base64.b64encode(image.data).decode() in json.dumps(request)


def list_events(run, kind):
    return [event for event in run.events if event.kind == kind]


@pytest.mark.parametrize(
    "rejection", [Reply("Too large", status=413), Reply("Invalid image", status=400), Reply("Bad input", status=400)]
)
def test_turns_after_a_rejected_user_image_succeed(rejection):
    photo = create_image("photo")
    model = ScriptedModel(
        then=lambda request: rejection if contains_image(request, photo) else "done", context_window=200_000
    )
    agent = Agent(model)
    run = agent.send(agent.run("Hi.").id, ["Look.", photo])
    assert run.status == "failed"
    assert rejection.text in run.reason
    assert agent.send(run.id, "Skip the photo.").output == "done"
    assert "cannot be shown" in json.dumps(model.requests[-1])
    run = agent.send(run.id, LONG_PROMPT)
    assert run.output == "done"
    assert list_events(run, "compacted") == []


def test_invalid_image_does_not_remove_an_accepted_image():
    valid = create_image("valid")
    invalid = create_image("broken")
    model = ScriptedModel(
        then=lambda request: Reply("Invalid image", status=400) if contains_image(request, invalid) else "done"
    )
    agent = Agent(model)
    run = agent.run(["First.", valid])
    assert agent.send(run.id, ["Second.", invalid]).status == "failed"
    assert agent.send(run.id, "Describe the first.").output == "done"
    assert contains_image(model.requests[-1], valid)


def test_byte_limit_removes_older_images_first():
    model = ScriptedModel(
        then=lambda request: Reply("Too large", status=413) if len(json.dumps(request)) > 100_000 else "done"
    )
    agent = Agent(model)
    run = agent.run("Hi.")
    for number in range(6):
        photo = create_image(f"photo{number}")
        run = agent.send(run.id, ["Look.", photo])
        assert run.output == "done"
        assert contains_image(model.requests[-1], photo)
    assert run.state.context.learned_window is None


@pytest.mark.parametrize("rejection", [Reply("Too large", status=413), Reply("prompt is too long", status=400)])
def test_inferred_window_is_reset_by_the_next_message(rejection):
    agent = Agent(ScriptedModel(rejection, then="done", context_window=200_000))
    run = agent.send(agent.run("word " * 2_000).id, LONG_PROMPT)
    assert run.output == "done"
    assert list_events(run, "compacted") == []


def test_inferred_window_expires_within_a_long_turn():
    @tool(effect="read")
    def read_page(number: int):
        return "alpha bravo " * 100

    pages = [call("read_page", number=number) for number in range(100)]
    replies = iter([*pages[:20], Reply("prompt is too long", status=400), *pages[20:], "done"])
    model = ScriptedModel(
        then=lambda request: "Read pages." if "Pause the task" in str(request["messages"][-1]) else next(replies)
    )
    run = Agent(model, tools=[read_page], limits=Limits(steps=None)).run("Go.")
    [failure] = list_events(run, "request_failed")
    assert list_events(run, "compacted")[0].tokens_after < failure.window
    assert sum(message["content"] == read_page(0) for message in model.requests[-1]["messages"]) >= 30


def test_count_without_earlier_reasoning_is_not_an_overflow():
    def get_time():
        return "noon"

    model = ScriptedModel(
        Reply(calls=[call("get_time")], reasoning="think " * 5_000, usage=Usage(2_000, 5_000)),
        Reply("Noon.", usage=Usage(7_020, 5)),
        then=Reply("done", usage=Usage(2_150, 5)),
        context_window=200_000,
    )
    agent = Agent(model, tools=[get_time])
    run = agent.send(agent.run("word " * 2_000).id, "another " * 100)
    assert run.output == "done"
    assert list_events(run, "request_failed") == []
