import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, BeforeValidator

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call
from loopbook.tools.definition import as_tool
from loopbook.tools.repair import repair_arguments, repair_json


class Line(BaseModel):
    kind: Literal["line"] = "line"
    counts: list[int]


class Note(BaseModel):
    kind: Literal["note"]
    counts: str


def order(lines: list[Line | Note], comment: str | list[str] = "", price: Decimal = Decimal(0)):
    return lines


def ping():
    return "pong"


ORDER = {"lines": [{"counts": [1]}]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(json.dumps(ORDER)),
        json.dumps(json.dumps(json.dumps(ORDER))),
        json.dumps({"lines": json.dumps(ORDER["lines"])}),
        json.dumps({"lines": [json.dumps({"counts": "[1]"})]}),
        json.dumps({"arguments": ORDER}),
        json.dumps([ORDER]),
        "{}" + json.dumps(ORDER),
        f"```json\n{json.dumps(ORDER)}\n```",
    ],
)
def test_tool_runs_with_repaired_arguments(text):
    (result,) = Agent(ScriptedModel(call("order", text), "Done."), tools=[order]).run("Go.").calls
    assert (result.args, result.is_error) == (ORDER, False)


@pytest.mark.parametrize("text", ["null", '"null"', '"{}"', "[]", '""', '{"args": {}}'])
def test_empty_values_mean_no_arguments(text):
    assert Agent(ScriptedModel(call("ping", text), "Done."), tools=[ping]).run("Go.").calls[0].result == "pong"


@pytest.mark.parametrize(
    "text",
    [
        "null",
        '{"lines": null}',
        '{"lines": [], "comment": "[\\"a\\"]"}',
        '{"lines": [{"kind": "note", "counts": "[1]"}]}',
        '{"exclude": {"lines": []}}',
        '[{"lines": []}, {"lines": []}]',
    ],
)
def test_valid_or_ambiguous_arguments_are_not_changed(text):
    assert repair_arguments(as_tool(order), text) is None


def test_arguments_that_a_custom_validator_accepts_are_not_changed():
    def tag(names: Annotated[list[str], BeforeValidator(str.split)]): ...

    assert repair_arguments(as_tool(tag), '{"names": "[1, 2]"}') is None


def test_repair_keeps_every_digit():
    repaired = repair_arguments(as_tool(order), '{"lines": "[]", "price": 0.12345678901234567890123}')
    assert repaired == '{"lines":[],"price":0.12345678901234567890123}'


def test_hook_and_approver_see_the_repaired_arguments():
    seen_arguments = []
    agent = Agent(
        ScriptedModel(call("order", json.dumps(json.dumps(ORDER))), "Done."),
        tools=[tool(approval=True)(order)],
        before_call=lambda call: seen_arguments.append(call.args),
    )
    run = agent.run("Go.")
    assert seen_arguments == [ORDER]
    assert run.pending[0].args == ORDER
    agent.journal.approve(run.pending[0].id)
    assert not agent.resume(run.id).calls[0].is_error


@pytest.mark.parametrize(
    ("output_type", "reply", "expected"),
    [
        (Line, call("final_answer", counts="[1]"), Line(counts=[1])),
        (Line, call("final_answer", answer={"counts": [1]}), Line(counts=[1])),
        (Line, '{"counts": "[1]"}', Line(counts=[1])),
        (list[int], call("final_answer", answer="[1]"), [1]),
        (list[int], '"[1]"', [1]),
        (str | list[int], call("final_answer", answer="[1]"), "[1]"),
    ],
)
def test_typed_output_is_repaired(output_type, reply, expected):
    assert Agent(ScriptedModel(reply), output=output_type).run("Go.").output == expected


KEYS = st.sampled_from(["a", "b", "arguments"])
SCALARS = st.sampled_from(
    [({"type": "string"}, text) for text in ("[1]", "{}", "null", "1", "true", '"a"', '{"a": 1}')]
    + [({"type": "integer"}, 1), ({"type": "number"}, 1.5), ({"type": "null"}, None), ({"enum": ["1", 1]}, "1")]
    + [({}, "[1]"), ({"type": ["array", "string"]}, "[]")]
)


def build_object(properties):
    schema = {"type": "object", "properties": {key: pair[0] for key, pair in properties.items()}}
    return schema | {"additionalProperties": False}, {key: pair[1] for key, pair in properties.items()}


def extend_pairs(pairs):
    return st.one_of(
        st.dictionaries(KEYS, pairs).map(build_object),
        pairs.map(lambda pair: ({"type": "array", "items": pair[0]}, [pair[1]])),
        st.tuples(pairs, pairs).map(lambda both: ({"anyOf": [both[0][0], both[1][0]]}, both[1][1])),
        pairs.map(lambda pair: ({"allOf": [pair[0]]}, pair[1])),
    )


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(KEYS, st.recursive(SCALARS, extend_pairs, max_leaves=6)).map(build_object))
def test_repair_never_alters_valid_arguments(pair):
    schema, arguments = pair
    Draft202012Validator(schema).validate(arguments)
    assert repair_json(json.dumps(arguments), schema) is None
    assert json.loads(repair_json(json.dumps(json.dumps(arguments)), schema)) == arguments
