from dataclasses import dataclass

import pytest

from loopbook import Agent
from loopbook.testing import ScriptedModel, call


def refund(): ...


def faq(): ...


@dataclass
class Answer:
    text: str


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["refund"]),
        ({"tools": [faq]}, ["faq"]),
        ({"tools": []}, []),
        ({"extra_tools": [faq]}, ["refund", "faq"]),
        ({"tools": [], "extra_tools": [faq]}, ["faq"]),
    ],
)
def test_tools_replaces_and_extra_tools_adds(arguments, expected):
    model = ScriptedModel(call("final_answer", text="ok"))
    staff_agent = Agent(model, tools=[refund], output=Answer)
    assert staff_agent.using(**arguments).run("go").output == Answer("ok")
    assert [item["function"]["name"] for item in model.requests[0]["tools"]] == [*expected, "final_answer"]
    assert "refund" in staff_agent.config.tools
