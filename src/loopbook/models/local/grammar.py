"""Builds the llama.cpp grammar that constrains each reply of the embedded model."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...core.messages import Declaration
from ..protocols.base import Json, RequestOptions

NON_RETRIEVAL_READS = ("ask_user", "final_answer", "recall", "recall_result")  # they return no external data
# These writes are allowed in the first reply. After a forced read that finds nothing, the model would skip them.
FIRST_STEP_WRITES = ("remember",)
FILE_SEARCH_TOOL = "search"
FILE_PATH_TOOLS = ("read_file", "list_files")
MAX_CALLS_PER_REPLY = 8
RULES_BY_TYPE = {
    "array": "array",
    "boolean": '"true" | "false"',
    "integer": "integer",
    "null": '"null"',
    "number": "number",
    "object": "object",
    "string": "string",
}
# Only calls may follow a call. Unconstrained, the model continues with fabricated results. The blank line that starts
# those ends the reply. If it were forbidden, the model would write one newline, and then have to invent another call.
BASE_RULES = r"""
prose  ::= (!<tool_call>)*
blank-line ::= "\n\n"
open   ::= <tool_call> "\n{\"name\": \""
args   ::= "\", \"arguments\": {"
close  ::= "}}\n</tool_call>"
members ::= string ": " value (", " string ": " value)*
object ::= "{" members? "}"
array  ::= "[" (value (", " value)*)? "]"
value  ::= object | string | number | array | "true" | "false" | "null"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
"""


class FieldRule(NamedTuple):
    name: str
    is_required: bool


def build_grammar(tools: Sequence[Declaration], options: RequestOptions) -> str:
    max_calls = MAX_CALLS_PER_REPLY
    if options.is_first_request and not (options.tool_choice or options.required_tool) and _has_file_tools(tools):
        tools = _restrict_file_tools(tools)
        max_calls = 1  # the model would repeat the search in other words
    rules = [f"root ::= {_build_root_rule(tools, options, max_calls)}"]
    for index, tool in enumerate(tools):
        rules += _build_call_rules(f"call{index}", tool)
    return "\n".join([*rules, BASE_RULES])


def _has_file_tools(tools: Sequence[Declaration]) -> bool:
    return {tool.name for tool in tools if tool.effect == "read"} >= {FILE_SEARCH_TOOL, *FILE_PATH_TOOLS}


def _restrict_file_tools(tools: Sequence[Declaration]) -> Sequence[Declaration]:
    """Reduce the file toolkit to a search of all files. Until the model has seen a path, it invents one."""
    return [
        _omit_optional_parameters(tool) if tool.name == FILE_SEARCH_TOOL else tool
        for tool in tools
        if tool.name not in FILE_PATH_TOOLS
    ]


def _omit_optional_parameters(tool: Declaration) -> Declaration:
    properties = {name: tool.schema["properties"].get(name, True) for name in tool.schema.get("required", ())}
    return replace(tool, schema=tool.schema | {"properties": properties})


def _build_call_rules(rule_name: str, tool: Declaration) -> list[str]:
    """Allow the declared parameters of `tool` in order, each at most once, and omit no required one."""
    required_names = tool.schema.get("required", ())
    properties = tool.schema.get("properties", {})
    properties = properties | {name: True for name in required_names if name not in properties}
    field_rules = []
    fields = []
    for index, (name, schema) in enumerate(properties.items()):
        field_name = f"{rule_name}-field{index}"
        field_rules.append(f'{field_name} ::= {_build_literal(name)} ": " ({_build_value_rule(schema)})')
        fields.append(FieldRule(field_name, is_required=name in required_names))
    arguments = _join_fields(fields) if fields else "members?"
    return [f'{rule_name} ::= open "{tool.name}" args {arguments} close', *field_rules]


def _join_fields(fields: list[FieldRule]) -> str:
    """Return one alternative for each field that can be the first, because only the later ones follow a comma."""
    suffixes = [f'", " {field.name}' if field.is_required else f'(", " {field.name})?' for field in fields]
    alternatives = []
    for index, field in enumerate(fields):
        alternatives.append(" ".join([field.name, *suffixes[index + 1 :]]))
        if field.is_required:
            return f"({' | '.join(alternatives)})"
    return f"({' | '.join(alternatives)})?"


def _build_value_rule(schema: Json | bool) -> str:
    """Allow only the type or the enumerated values of `schema`. An object's fields are left to validation."""
    match schema:
        case {"enum": [_, *_] as values}:
            return " | ".join(map(_build_literal, values))
        case {"type": "array", "items": dict(item_schema), **keywords} if "prefixItems" not in keywords:
            item = _build_value_rule(item_schema)
            return f'"[" (({item}) (", " ({item}))*)? "]"'
        case {"type": str(type_name)}:
            return RULES_BY_TYPE.get(type_name, "value")
        case {"type": [_, *_] as type_names}:
            return " | ".join(_build_value_rule({"type": type_name}) for type_name in type_names)
        case {"anyOf": [_, *_] as alternatives}:
            return " | ".join(map(_build_value_rule, alternatives))
    return "value"


def _build_literal(value: object) -> str:
    """The inner encoding is for JSON, and the outer quoting is for the grammar."""
    return json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False)


def _build_root_rule(tools: Sequence[Declaration], options: RequestOptions, max_calls: int) -> str:
    def match_calls(group: Sequence[Declaration]) -> str:
        call = " | ".join(f"call{index}" for index, tool in enumerate(tools) if tool in group)
        return rf'({call}) ("\n" ({call})){{0,{max_calls - 1}}} blank-line?' if max_calls > 1 else call

    def match_one_group(*groups: Sequence[Declaration]) -> str:
        """A reply never mixes groups, or the model would write a placeholder for data that it has not read yet."""
        return " | ".join(match_calls(group) for group in groups if group)

    if options.answer_only:
        return "prose"
    for index, tool in enumerate(tools):
        if tool.name == (
            options.tool_choice or options.required_tool
        ):  # unconstrained, the model only announces the call
            return f"call{index}"
    reads = [tool for tool in tools if tool.effect == "read"]
    writes = [tool for tool in tools if tool.effect != "read"]
    if options.tool_choice == "required":
        return match_one_group(reads, writes)
    if options.is_first_request:
        # The model tends to guess instead of calling a tool, so it must start with a call that has no side effect.
        first_reads = [tool for tool in reads if not (writes and tool.name in NON_RETRIEVAL_READS)]
        if first_reads:
            return match_one_group(first_reads, [tool for tool in writes if tool.name in FIRST_STEP_WRITES])
    if options.is_first_tool_error and not writes:  # unconstrained, the model tells the user to retry
        return match_calls(reads)
    return f"prose ({match_one_group(reads, writes)})?"
