"""The requests to the embedded model: its grammar, declarations and settings."""

import json
import re

import pytest

from loopbook import Agent, ToolError, tool
from loopbook.core.messages import Declaration
from loopbook.core.prefix import PromptPrefix
from loopbook.models.local.chat import LocalChat
from loopbook.models.protocols.base import ProtocolOptions, RequestOptions
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.files import read_tools

LOOK = Declaration("look", "", {}, "read")
WIPE = Declaration("wipe", "", {}, "write")
FINAL_ANSWER = Declaration("final_answer", "", {}, "read")
REMEMBER = Declaration("remember", "", {}, "idempotent")
DEFAULTS = RequestOptions()
FIRST_REQUEST = RequestOptions(is_first_request=True)
FIRST_TOOL_ERROR = RequestOptions(is_first_tool_error=True)
PROPERTIES = {
    "at": {"type": "string", "description": "A path."},
    "by": {"enum": ["a", "b"], "type": "string"},
    "n": {"type": "integer", "minimum": 1},
}


def build_request(tools, request_options=DEFAULTS, name="", **options):
    protocol = LocalChat(ProtocolOptions("local", name, **options))
    prefix = PromptPrefix("", tools)
    return json.loads(protocol.encode_head(prefix) + protocol.encode_tail(prefix, request_options))


def get_root_rule(tools, request_options):
    """Return the grammar's root rule, with tool names in place of rule names."""
    rule = build_request(tools, request_options)["grammar"].splitlines()[0].partition("::= ")[2]
    return re.sub(r"call(\d)", lambda match: tools[int(match[1])].name, rule)


def format_calls_rule(name):
    return rf'({name}) ("\n" ({name})){{0,7}} blank-line?'


def get_declared_parameters(schema):
    [declaration] = build_request((Declaration("look", "", schema, "read"),))["chat_template_kwargs"]["declared"]
    return declaration["function"]["parameters"]


@pytest.mark.parametrize("tools", [(LOOK,), (LOOK, WIPE, FINAL_ANSWER)])
def test_first_request_forces_a_read(tools):
    assert get_root_rule(tools, FIRST_REQUEST) == format_calls_rule("look")


def test_first_request_also_allows_remember():
    expected = f"{format_calls_rule('look')} | {format_calls_rule('remember')}"
    assert get_root_rule((LOOK, WIPE, REMEMBER), FIRST_REQUEST) == expected


def test_first_request_does_not_force_a_write():
    assert get_root_rule((WIPE,), FIRST_REQUEST) == f"prose ({format_calls_rule('wipe')})?"
    assert get_root_rule((WIPE, FINAL_ANSWER), FIRST_REQUEST).startswith("prose")


def test_first_tool_error_forces_a_read_if_there_are_no_writes():
    assert get_root_rule((LOOK,), FIRST_TOOL_ERROR) == format_calls_rule("look")


@pytest.mark.parametrize("request_options", [DEFAULTS, FIRST_TOOL_ERROR])
def test_calls_are_optional_and_reads_are_not_mixed_with_writes(request_options):
    expected = f"prose ({format_calls_rule('look')} | {format_calls_rule('wipe')})?"
    assert get_root_rule((LOOK, WIPE), request_options) == expected


def test_required_tool_is_forced():
    assert get_root_rule((WIPE,), RequestOptions(required_tool="wipe")) == "wipe"


def test_unknown_required_tool_is_ignored():
    assert get_root_rule((WIPE,), RequestOptions(required_tool="unknown")).startswith("prose")


def test_answer_only_allows_no_call():
    assert get_root_rule((LOOK,), RequestOptions(is_first_request=True, answer_only=True)) == "prose"


def test_request_without_tools_has_no_grammar():
    assert "grammar" not in build_request((), FIRST_REQUEST)


def test_first_request_to_the_file_tools_is_a_search_without_a_path(tmp_path):
    tools = tuple(
        tool.declaration for tool in Agent(ScriptedModel(), tools=read_tools(tmp_path)).config.own_tools.values()
    )
    first_grammar = build_request(tools, FIRST_REQUEST)["grammar"]
    later_grammar = build_request(tools)["grammar"]
    assert re.findall(r'open "(\w+)"', first_grammar) == ["search"]
    assert first_grammar.startswith("root ::= call0\n")
    assert "query" in first_grammar and "path" not in first_grammar
    assert re.findall(r'open "(\w+)"', later_grammar) == ["search", "read_file", "list_files"]


@pytest.mark.parametrize(
    ("required_names", "expected_rule"),
    [
        (["a", "b"], '(a ", " b)'),
        (["a"], '(a (", " b)?)'),
        (["b"], '(a ", " b | b)'),
        ([], '(a (", " b)? | b)?'),
    ],
)
def test_grammar_allows_each_parameter_once_and_enforces_the_required_ones(required_names, expected_rule):
    declaration = Declaration("look", "", {"properties": {"a": {}, "b": {}}, "required": required_names}, "read")
    grammar = build_request((declaration,))["grammar"].replace("call0-field0", "a").replace("call0-field1", "b")
    assert f"args {expected_rule} close" in grammar


@pytest.mark.parametrize(
    ("schema", "expected_rule"),
    [
        ({"type": "integer", "minimum": 1}, "integer"),
        ({"type": "string", "enum": ["a", 1]}, r'"\"a\"" | "1"'),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, 'number | "null"'),
        ({"type": ["array", "boolean"]}, 'array | "true" | "false"'),
        ({"type": "array", "items": {"type": "number"}}, '"[" ((number) (", " (number))*)? "]"'),
        (True, "value"),
    ],
)
def test_grammar_allows_only_the_declared_type(schema, expected_rule):
    declaration = Declaration("look", "", {"properties": {"größe": schema}}, "read")
    assert f'"\\"größe\\"" ": " ({expected_rule})\n' in build_request((declaration,))["grammar"]


def test_custom_model_gets_a_standard_request():
    request = build_request((LOOK,), FIRST_REQUEST, "own.gguf")
    assert request.keys() & {"tools", "grammar", "temperature"} == {"tools"}


def test_extra_overrides_the_temperature():
    assert build_request((), extra={"temperature": 0.6})["temperature"] == 0.6


def test_only_the_first_tool_error_of_a_turn_is_flagged():
    @tool(effect="read")
    def look():
        raise ToolError("No.")

    model = ScriptedModel([call("look"), call("look")], call("look"), "I cannot.")
    flags = []
    encode_tail = model.protocol.encode_tail

    def record_flag(prefix, request_options):
        flags.append(request_options.is_first_tool_error)
        return encode_tail(prefix, request_options)

    model.protocol.encode_tail = record_flag
    Agent(model, tools=[look]).run("Look.")
    assert flags == [False, True, False]


def test_template_receives_the_full_schema():
    assert get_declared_parameters({"properties": PROPERTIES})["properties"] == PROPERTIES
