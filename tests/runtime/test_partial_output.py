"""`partial_output` deltas."""

import json
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field, model_validator
from support.strict import PROTOCOLS, RawResponse, StrictServer

from loopbook import Agent
from loopbook.testing import call
from loopbook.tools.partial_parser import PartialParser


@dataclass
class Line:
    name: str
    cents: int

    def __post_init__(self):
        assert self.cents > 0


class Invoice(BaseModel):
    title: Annotated[str, Field(min_length=10)]
    lines: list[Line]
    due: date = Field(alias="dueDate")
    status: Literal["open", "paid"] = "open"

    @model_validator(mode="after")
    def check_year(self):
        assert self.due.year > 2000
        return self


class Tree(TypedDict):
    label: str
    children: list[Tree]


INVOICE = {
    "title": "Office supplies for January",
    "lines": [{"name": f"item {index}", "cents": 125} for index in range(5)],
    "dueDate": "2027-01-31",
}


def stream_answer(protocol, script, output):
    with StrictServer(protocol, script) as server:
        events = list(Agent(server.create_model(), output=output).stream("Go."))
    return events, [event.value for event in events if event.kind == "partial_output"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("reply", [call("final_answer", **INVOICE), f"```json\n{json.dumps(INVOICE)}\n```"])
def test_values_grow_to_the_answer(protocol, reply):
    events, values = stream_answer(protocol, [reply], Invoice)
    assert values[-1] == events[-1].run.output
    assert len(values) > 3 or protocol == "gemini"  # Gemini sends a call in one piece
    assert all(len(before.lines or ()) <= len(after.lines or ()) for before, after in pairwise(values))
    kinds = [event.kind for event in events]
    assert "partial_output" not in kinds[kinds.index("replied") :]
    assert all(json.loads(event.to_json())["value"] for event in events if event.kind == "partial_output")


def test_retry_restarts_the_answer():
    truncated = RawResponse(reply=call("final_answer", answer=["first"] * 30), fraction=0.7)
    _, values = stream_answer("openai-chat", [truncated, call("final_answer", answer=["second"])], list[str])
    assert values[0][0] == "first"
    assert values[-1] == ["second"]


def test_parsed_length_is_linear_in_the_answer(monkeypatch):
    lengths = []
    parse = PartialParser.parse

    def measure_parse(self, text, is_reply_text):
        lengths.append(len(text))
        return parse(self, text, is_reply_text)

    monkeypatch.setattr(PartialParser, "parse", measure_parse)
    answer = list(range(5_000))
    _, values = stream_answer("openai-chat", [call("final_answer", answer=answer)], list[int])
    assert all(value == answer[: len(value)] for value in values)
    assert values[-1] == answer
    assert sum(lengths) <= 18 * lengths[-1]
    lengths.clear()
    with StrictServer("openai-chat", [call("final_answer", answer=[1])]) as server:
        assert Agent(server.create_model(), output=list[int]).run("Go.").output == [1]
    assert lengths == []


def test_incomplete_fields_have_their_default_or_none():
    parser = PartialParser(Invoice, is_unwrapped=True)
    invoice = parser.parse('{"title": "Off", "status": "pa', is_reply_text=False)
    assert (invoice.title, invoice.lines, invoice.due, invoice.status) == ("Off", None, None, "open")
    invoice = parser.parse('{"dueDate": "2027-01-31", "lines": [{"name": "ink", "cents": 12', is_reply_text=False)
    assert invoice.due == date(2027, 1, 31)
    assert vars(invoice.lines[0]) == {"name": "ink", "cents": None}


def test_recursive_type_and_prose():
    parser = PartialParser(Tree, is_unwrapped=False)
    tree = parser.parse('{"answer": {"label": "a", "children": [{"label": "b', is_reply_text=False)
    assert tree == {"label": "a", "children": [{"label": "b", "children": None}]}
    assert parser.parse("Let me look.", is_reply_text=True) is None
