"""`tool(schema=...)`, and `tool` applied to a tool that is already built."""

from functools import partial

import pytest

from loopbook import Agent, ToolContext, ToolError, UsageError, tool
from loopbook.testing import ScriptedModel, call
from loopbook.tools.definition import as_tool

SCHEMA = {
    "type": "object",
    "properties": {"sku": {"type": "string", "pattern": "^[A-Z]"}, "count": {"$ref": "#/$defs/Count", "default": 7}},
    "required": ["sku"],
    "$defs": {"Count": {"type": "integer", "minimum": 1}},
}


def order(context: ToolContext, **arguments):
    return {"has_key": bool(context.key), **arguments}


def run_call(declared_tool, scripted_call):
    return Agent(ScriptedModel(scripted_call, "Done."), tools=[declared_tool]).run("Go.")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"sku": "A1", "count": 2}, '{"has_key": true, "sku": "A1", "count": 2}'),
        ({"sku": "A1", "count": None}, '{"has_key": true, "sku": "A1"}'),
        ({"sku": "A1", "count": 0}, "count: 0 is less than the minimum of 1"),
        ({"sku": "a1"}, "sku: 'a1' does not match"),
        ({}, "'sku' is a required property"),
        ({"sku": "A1", "context": 1}, "context is not a parameter"),
    ],
)
def test_arguments_are_validated_against_the_schema(arguments, expected):
    assert expected in run_call(tool(schema=SCHEMA)(order), call("order", **arguments)).calls[0].result


def test_model_cannot_override_a_keyword_of_a_partial():
    with pytest.raises(ToolError, match="tenant is not a parameter"):
        as_tool(tool(schema=SCHEMA)(partial(order, tenant="a"))).validate('{"sku": "A1", "tenant": "b"}')


@pytest.mark.parametrize(
    ("schema", "message"),
    [({"required": "sku"}, "not a valid JSON Schema"), ({"type": "array"}, "type 'object'"), (SCHEMA, "'count'")],
)
def test_unusable_schema_is_rejected(schema, message):
    with pytest.raises(UsageError, match=message):
        as_tool(tool(schema=schema, name="order")(lambda sku: sku))


def test_callback_gets_the_schema_default_of_an_omitted_argument():
    built_tool = tool(approval=lambda count: count > 5)(as_tool(tool(schema=SCHEMA)(order)))
    assert run_call(built_tool, call("order", sku="A1")).status == "waiting"
    assert run_call(built_tool, call("order", sku="A1", count=1)).status == "done"


def test_settings_apply_to_a_copy_of_a_subagent_tool():
    original = Agent(ScriptedModel("Found."), name="researcher").as_tool()
    changed = tool(name="research")(tool(approval=True, preview=lambda task: task.upper())(original))
    assert run_call(changed, call("research", task="find")).status == "waiting"
    assert run_call(original, call("researcher", task="find")).calls[0].result == "Found."


def test_effect_of_a_built_tool_determines_its_concurrency():
    declaration = tool(effect="read")(as_tool(order)).declaration
    assert (declaration.effect, declaration.parallel) == ("read", True)


@pytest.mark.parametrize("settings", [{"timeout": 5}, {"effect": "read"}, {"schema": SCHEMA}])
def test_setting_that_a_subagent_would_ignore_is_rejected(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        tool(**settings)(Agent(ScriptedModel(), tools=[order], name="buyer").as_tool())


@pytest.mark.parametrize("reference", ["#/$defs/missing", "#anchor", "other.json"])
def test_dangling_reference_is_rejected_at_declaration(reference):
    schema = {"properties": {"ids": {"type": "array", "items": {"$ref": reference}}}}
    with pytest.raises(UsageError, match=r"target of its \$ref"):
        Agent(ScriptedModel(), tools=[tool(name="find", schema=schema)(lambda **arguments: arguments)])
