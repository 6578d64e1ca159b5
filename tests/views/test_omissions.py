import json
import re

import pytest

from loopbook import Agent, Context, Limits, tool
from loopbook.testing import Reply, ScriptedModel, call
from loopbook.views.entries import Step
from loopbook.views.timeline import build_timeline

NOTE = re.compile(r"\n?\[(Cut|Removed)\b.*\]\n?")


@tool(effect="read")
def read_page(page: int) -> str:
    return "".join(f"é{page}.{line} " for line in range(40 * (page % 5) ** 2 + 1))


@pytest.mark.parametrize(
    ("context", "expected_causes"),
    [
        (Context(budget=5_000, result_chars=3_000), {"result_chars", "evict"}),
        (Context(budget=2_000, result_chars=900), {"summary"}),
        (Context(budget=3_000, policy=lambda messages, _: [messages[0], *messages[-2:]]), {"policy"}),
    ],
)
def test_omissions_match_the_requests(context, expected_causes):
    replies = (Reply("Reading on. " * 30, [call("read_page", page=page)]) for page in range(30))
    model = ScriptedModel(
        then=lambda request: "Summary." if request.get("tool_choice") == "none" else next(replies, "Done.")
    )
    run = Agent(model, tools=[read_page], context=context, limits=Limits(steps=40)).run("Read.")
    steps = [entry for entry in build_timeline(run).entries if isinstance(entry, Step) and not entry.summary]
    calls = [(step.step, step_call) for step in steps for step_call in step.calls]
    assert expected_causes <= {omission.cause for _, step_call in calls for omission in step_call.omissions}
    for step in steps:
        expected_texts = []
        for call_step, step_call in calls:
            omissions = [omission for omission in step_call.omissions if omission.step <= step.step]
            text = step_call.result
            if omissions:
                text = text[: omissions[-1].start] + text[omissions[-1].end :]
            if text and call_step < step.step:
                expected_texts.append(text)
        messages = json.loads(run.request(step.requests[-1].number))["messages"]
        sent_texts = [NOTE.sub("", message["content"]) for message in messages if message["role"] == "tool"]
        assert list(filter(None, sent_texts)) == expected_texts
