"""From a function to a tool: its schema, its description and the validation of its arguments."""

import enum
import functools
import json
import re
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from loopbook import Agent, ToolContext, UsageError, tool
from loopbook.testing import ScriptedModel, call


def run_calls(tools, *calls, **settings):
    with ScriptedModel(list(calls), "done") as model:
        run = Agent(model, tools=tools, **settings).run("go")
    assert run.output == "done"
    return run, model


def get_declaration(function):
    model = ScriptedModel("done")
    Agent(model, tools=[function]).run("go")
    return model.requests[0]["tools"][0]["function"]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    city: str
    floor: int = 0


class Contact(BaseModel):
    name: str
    address: Address
    friends: list[Contact] = []


def test_signature_and_docstring_give_the_schema():
    def paint(
        colour: Colour,
        finish: Literal["matt", "gloss"] = "matt",
        coats: Annotated[int, Field(ge=1, description="How many.")] = 2,
        note: Annotated[str | None, "For the painter."] = None,
    ):
        """Paint the wall.

        Args:
            colour: Which paint.
        """

    function = get_declaration(paint)
    properties = function["parameters"]["properties"]
    assert function["description"] == "Paint the wall."
    assert function["parameters"]["required"] == ["colour"]
    assert function["parameters"]["$defs"]["Colour"]["enum"] == ["red", "blue"]
    assert properties["colour"]["description"] == "Which paint."
    assert properties["finish"] == {"default": "matt", "enum": ["matt", "gloss"], "type": "string"}
    assert properties["coats"] == {"default": 2, "description": "How many.", "minimum": 1, "type": "integer"}
    assert properties["note"]["description"] == "For the painter."


def test_every_reference_in_a_nested_schema_resolves():
    def invite(contacts: list[Contact] | None):
        return contacts[0].address.city

    schema = get_declaration(invite)["parameters"]
    references = set(re.findall(r'"#/\$defs/(\w+)"', json.dumps(schema)))
    assert references == {"Contact", "Address"} == set(schema["$defs"])
    run, _ = run_calls([invite], call("invite", contacts=[{"name": "n", "address": {"city": "Oslo"}}]))
    assert run.calls[0].result == "Oslo"


def test_any_legal_parameter_name_works():
    def odd(first, /, self, _private, model_config, schema, title, json, größe=1, *rest, copy=2, **more):
        return [first, self, _private, model_config, schema, title, json, größe, copy]

    names = ["first", "self", "_private", "model_config", "schema", "title", "json", "größe", "copy"]
    assert list(get_declaration(odd)["parameters"]["properties"]) == names
    run, _ = run_calls([odd], call("odd", **dict(zip(names, range(9), strict=True))))
    assert json.loads(run.calls[0].result) == list(range(9))


def test_pydantic_field_works_as_a_default():
    def page(size: int = Field(10, le=50, description="Rows."), *, query: str = Field(description="What.")):
        return f"{query} {size}"

    run, _ = run_calls([page], call("page", query="q"), call("page", query="q", size=51), call("page"))
    assert [tool_call.is_error for tool_call in run.calls] == [False, True, True]
    assert run.calls[0].result == "q 10"


def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        @tool(effect="read")
        def price(self, item: str):
            return f"price of {item}"

        async def __call__(self, item: str):
            """Buy it."""
            return f"bought {item}"

    def fetch(path: str, token: str):
        return f"{path} with {token}"

    tools = [Shop().price, Shop(), functools.partial(fetch, token="hidden")]
    calls = call("price", item="a"), call("Shop", item="b"), call("fetch", path="c"), call("fetch", path="c", token="x")
    run, model = run_calls(tools, *calls)
    assert [tool_call.result for tool_call in run.calls[:3]] == ["price of a", "bought b", "c with hidden"]
    assert "token is not a parameter" in run.calls[3].result
    assert "hidden" not in json.dumps(model.requests[0])


def test_only_parameter_annotations_must_resolve():
    def allowed(n: int) -> ForTheChecker:  # noqa: F821
        return False

    @tool(approval=allowed)
    def double(n: int) -> ForTheChecker:  # noqa: F821
        return 2 * n

    def take(items: list[ForTheChecker]): ...  # noqa: F821

    run, _ = run_calls([double], call("double", n=2))
    assert run.calls[0].result == "4"
    with pytest.raises(UsageError, match=r"take\(items\).*ForTheChecker"):
        run_calls([take], call("take", items=[]))


def test_annotations_written_as_strings_may_name_local_classes():
    class Local(BaseModel):
        n: int

    def take(item: "Local", context: "ToolContext"):  # noqa: UP037
        return item.n, context.run_id

    run, _ = run_calls([take], call("take", item={"n": 1}))
    assert json.loads(run.calls[0].result) == [1, run.id]


def test_declared_tool_is_still_a_plain_function():
    @tool(effect="read")
    def double(n: int) -> int:
        """Double it."""
        return 2 * n

    assert (double(2), double.__name__, double.__doc__) == (4, "double", "Double it.")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ('{"n": "many"}', "n: Input should be a valid integer"),
        ("{}", "n is required"),
        ('{"n": null}', "n: Input should be a valid integer"),
        ('{"n": 1, "m": 2}', "m is not a parameter"),
        ('{"n": 1, "where": {"city": "x", "flor": 1}}', "where.flor is not a parameter"),
        ('{"n": 1', "not valid JSON"),
        ("[1]", "should be an object"),
        ("[" * 5000, "not valid JSON"),
    ],
)
def test_invalid_arguments_never_reach_the_function(arguments, expected_error):
    received = []

    def count(n: int, where: Address | None = None):
        received.append(n)

    run, model = run_calls([count], call("count", arguments))
    assert not received
    assert run.calls[0].is_error
    assert expected_error in run.calls[0].result
    assert "Parameters: n, where (optional)" in run.calls[0].result
    assert isinstance(json.loads(model.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"]), dict)


def test_null_for_an_optional_parameter_means_its_default():
    def look(where: Address, depth: int = 3):
        return where.floor, depth

    run, _ = run_calls([look], call("look", where={"city": "x", "floor": None}, depth=None))
    assert run.calls[0].result == "[0, 3]"


def test_invalid_tools_are_rejected_when_the_agent_is_built():
    def duplicate(): ...
    def opaque(lock: threading.Thread): ...

    for tools, expected_error in [
        ([duplicate, duplicate], "Two tools are named 'duplicate'"),
        ([lambda: 1], "cannot name a tool"),
        (["duplicate"], "must be a function"),
        ([opaque], "types that JSON can carry"),
        ([Agent(ScriptedModel())], "as_tool"),
    ]:
        with pytest.raises(UsageError, match=expected_error):
            Agent(ScriptedModel(), tools=tools)
    with pytest.raises(UsageError, match="effect must be"):
        tool(effect="readonly")


@pytest.mark.parametrize(
    "parameter_section",
    [
        "Args:\n    n: How\n        many.",
        "Parameters\n----------\nn : int\n    How\n    many.",
        ":param n: How\n    many.",
    ],
)
def test_only_the_parameter_section_leaves_the_description(parameter_section):
    def count(n: int): ...

    count.__doc__ = f"Count.\n\n{parameter_section}\n\nNotes\n-----\nNever on Fridays."
    function = get_declaration(count)
    assert function["description"] == "Count.\n\nNotes\n-----\nNever on Fridays."
    assert function["parameters"]["properties"]["n"]["description"].split() == ["How", "many."]
