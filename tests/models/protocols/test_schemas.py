"""Every host receives a schema that it accepts, and that has the meaning of the original."""

import json
from copy import deepcopy

import pytest
from jsonschema import Draft202012Validator
from support.strict import PROTOCOLS, StrictServer
from support.strict.common import RequestRejected, check_openai_schema
from support.strict.offline import RECORDINGS

from loopbook import Agent
from loopbook.core.messages import Call, Declaration
from loopbook.models.protocols.schemas import WRAPPER_PROPERTY, adapt_tools, restore_calls
from loopbook.testing import call
from loopbook.tools.definition import Tool, ToolOptions

BFCL = RECORDINGS.with_name("bfcl")
BY_ID = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
BY_NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TREE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


def build_object(**properties):
    return {"type": "object", "properties": properties}


# Each case has a schema, valid arguments and invalid arguments.
CASES = {
    "root_any_of": ({"anyOf": [BY_ID, BY_NAME]}, {"id": 1}, {}),
    "root_one_of": (build_object() | {"oneOf": [BY_ID, BY_NAME]}, {"name": "a"}, {"id": 1, "name": "a"}),
    "root_all_of": ({"allOf": [BY_ID, BY_NAME]}, {"id": 1, "name": "a"}, {"id": 1}),
    "root_not": (build_object() | {"not": BY_ID}, {"name": "a"}, {"id": 1}),
    "root_reference": ({"$ref": "#/$defs/Tree", "$defs": {"Tree": TREE}}, {"children": [{}]}, {"children": 1}),
    "pointer_under_root_union": (
        {"anyOf": [BY_ID, build_object(parent={"$ref": "#/anyOf/0"}, child={"$ref": "#"})]},
        {"parent": {"id": 1}, "child": {"id": 2}},
        {"parent": {}},
    ),
    "no_properties": ({"type": "object", "minProperties": 1}, {"a": 1}, {}),
    "no_items": (build_object(rows={"anyOf": [{"type": ["array", "null"]}]}), {"rows": [1, "a"]}, {"rows": 1}),
    "draft_7_tuple": (
        build_object(pair={"type": "array", "items": [{"type": "integer"}], "additionalItems": False}),
        {"pair": [1]},
        {"pair": [1, 2]},
    ),
    "draft_4_bound": (
        build_object(size={"type": "number", "minimum": 0, "exclusiveMinimum": True}),
        {"size": 1},
        {"size": 0},
    ),
    "draft_3_required": (build_object(id={"type": "integer", "required": True}), {"id": 1}, {}),
    "python_types": (build_object(a={"type": "float"}, b={"type": "any"}), {"a": 1.5, "b": []}, {"a": "x"}),
    "nonstandard_name": (build_object(**{"filter[año]": {"type": "integer"}}), {"filter[año]": 1}, {"filter[año]": ""}),
    "described_reference": (
        build_object(user={"$ref": "#/definitions/User", "description": "Who."}) | {"definitions": {"User": BY_ID}},
        {"user": {"id": 1}},
        {"user": {}},
    ),
}
TARGETS = [*((protocol, None) for protocol in PROTOCOLS), ("openai-chat", "groq:openai/gpt-oss-120b")]


def create_tool(schema, name="find", execute=lambda arguments: "ok"):
    declaration = Declaration(name, "Finds.", schema, "read")
    return Tool(declaration, json.loads, lambda arguments, _: lambda: execute(arguments), ToolOptions("read"))


def wrap_like_declaration(arguments, schema):
    return {WRAPPER_PROPERTY: arguments} if WRAPPER_PROPERTY in schema["properties"] else arguments


@pytest.mark.parametrize(("protocol", "model_name"), TARGETS)
def test_host_accepts_equivalent_schemas_and_tools_receive_their_own_arguments(protocol, model_name):
    received = []
    originals = deepcopy(CASES)
    tools = [create_tool(schema, name, received.append) for name, (schema, _, _) in CASES.items()]

    def reply(request):
        if request["messages"][-1]["role"] == "tool":
            return "Done."
        schemas = get_declared_schemas(request)
        return [call(name, **wrap_like_declaration(valid, schemas[name])) for name, (_, valid, _) in CASES.items()]

    with StrictServer(protocol, reply) as server:
        run = Agent(server.create_model(model_name, strict=False), tools=tools).run("Go.")
    assert server.rejections == []
    assert run.output == "Done."
    assert received == [valid for _, valid, _ in CASES.values()]
    assert originals == CASES
    schemas = get_declared_schemas(server.normalized_requests[0])
    for name, (_, valid, invalid) in CASES.items():
        Draft202012Validator.check_schema(schemas[name])
        validator = Draft202012Validator(schemas[name])
        assert validator.is_valid(wrap_like_declaration(valid, schemas[name])), name
        assert not validator.is_valid(wrap_like_declaration(invalid, schemas[name])), name


def get_declared_schemas(request):
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in request["tools"]}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_adapted_schemas_are_accepted_with_strict_decoding(start_server, protocol):
    server = start_server(protocol, ["Done."])
    tools = [create_tool(schema, name) for name, (schema, _, _) in CASES.items()]
    assert Agent(server.create_model(), tools=tools).run("Go.").output == "Done."


@pytest.mark.parametrize("name", ["root_one_of", "no_properties", "no_items", "described_reference"])
def test_strict_server_rejects_the_original_schema(name):
    with pytest.raises(RequestRejected):
        check_openai_schema(CASES[name][0], "gpt-oss-20b")


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"anyOf": [BY_ID, BY_NAME]}, {"name": WRAPPER_PROPERTY}),
        (build_object(**{WRAPPER_PROPERTY: BY_ID}), {WRAPPER_PROPERTY: {"id": 1}}),
    ],
)
def test_arguments_without_a_wrapper_are_unchanged(schema, arguments):
    calls = (Call("1", "find", json.dumps(arguments)),)
    assert restore_calls(calls, [Declaration("find", "", schema)]) == calls


def test_keywords_inside_values_are_not_rewritten():
    schema = build_object(type={"type": "object", "default": {"type": "array"}, "enum": [{"type": "dict"}]})
    [adapted] = adapt_tools([Declaration("find", "", schema)], "gemini", "gpt-oss")
    assert adapted.schema is schema


def test_inlining_is_bounded_for_definitions_that_expand_exponentially():
    definitions = {
        f"D{index}": build_object(**{key: {"$ref": f"#/$defs/D{index + 1}"} for key in "ab"}) for index in range(40)
    }
    schema = build_object(root={"$ref": "#/$defs/D0"}) | {"$defs": definitions | {"D40": BY_ID}}
    [adapted] = adapt_tools([Declaration("find", "", schema)], "openai-chat", "gpt-oss:20b")
    assert len(json.dumps(adapted.schema)) < 500_000


@pytest.mark.slow
@pytest.mark.skipif(not BFCL.exists(), reason="no tasks in ../shared/bfcl")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_bfcl_schema_is_accepted(start_server, protocol):
    rows = [json.loads(line) for file in sorted(BFCL.glob("*.json")) for line in file.read_bytes().splitlines()]
    schemas = [function["parameters"] for row in rows for function in row["function"]]
    assert len(schemas) > 900
    server = start_server(protocol, lambda request: "Done.")
    for offset in range(0, len(schemas), 20):  # Anthropic makes at most 20 tools of a request strict
        tools = [create_tool(schema, f"tool_{index}") for index, schema in enumerate(schemas[offset : offset + 20])]
        run = Agent(server.create_model(), tools=tools).run("Go.")
        assert run.output == "Done.", run.reason
    assert server.rejections == []
