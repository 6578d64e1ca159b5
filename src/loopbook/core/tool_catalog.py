"""The tools whose definitions a model receives only when it searches for them.

The transcript is the same for every provider: a call has the tool's real name, and a search result is a list of names.
The context window replaces that list by the current definitions, and each protocol encodes them in its own form.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from .messages import Declaration, Message

NAME_PATTERN = re.compile(r"[\w-]+")
NAME_LIST_PATTERN = re.compile(r"""\[\s*+(?:\\*+["'][\w-]++\\*+["'],?\s*+)*+\]""")  # a hook may escape the quotes
NO_MATCH_TEXT = "No further tool matches. Try other words, or a name from the list."
SIMPLE_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "title", "description"}


class SearchResult(Message, frozen=True):
    """A result of the search tool as the model sees it. `text` has the definitions of the tools `tool_names`."""

    tool_names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ToolCatalog:
    """The deferred tools of one step, and the built-in tools that reach them.

    Attributes:
        deferred_tools: The declarations that are not in the prompt, by name.
        declared_names: The names of the tools that are in the prompt.
        search_name: The name of the search tool.
        dispatcher_name: The name of the tool that calls a deferred tool, on hosts with no native form.
    """

    deferred_tools: Mapping[str, Declaration]
    declared_names: frozenset[str]
    search_name: str
    dispatcher_name: str

    @cached_property
    def stored_declarations(self) -> list[dict[str, Any]]:
        """The deferred tools as the journal stores them."""
        return [msgspec.structs.asdict(tool) | {"defer_loading": True} for tool in self.deferred_tools.values()]

    def is_search_result(self, message: Message) -> bool:
        """False if a hook replaced the list of names, or if the result is from an earlier tool of the same name."""
        if message.tool != self.search_name or message.is_error:
            return False
        return isinstance(message, SearchResult) or NAME_LIST_PATTERN.search(message.text) is not None

    def expand_result(self, result: Message) -> SearchResult:
        """Return `result` with definitions in place of its list of names. Tools that are now disabled are omitted."""
        names = list_result_names(result)
        deferred_names = tuple(name for name in names if name in self.deferred_tools)
        sections = [format_definition(self.deferred_tools[name]) for name in deferred_names]
        if declared_names := [name for name in names if name in self.declared_names]:
            sections.append(f"Already loaded: {', '.join(declared_names)}")
        definitions = "\n\n".join(sections) or NO_MATCH_TEXT
        text = NAME_LIST_PATTERN.sub(lambda _: definitions, result.text, count=1)
        fields = msgspec.structs.asdict(result)
        fields.update(text=text, tool_names=deferred_names)
        return SearchResult(**fields)

    def list_loaded_tools(self, message: Message) -> list[Declaration]:
        """Return the deferred tools that `message`, a message of the context window, loads."""
        names = message.tool_names if isinstance(message, SearchResult) else ()
        return [self.deferred_tools[name] for name in names if name in self.deferred_tools]


def list_result_names(result: Message) -> list[str]:
    """Return the names in a search result. It is a JSON list, to which an `after_call` hook may have added text."""
    name_list = NAME_LIST_PATTERN.search(result.text)
    return list(dict.fromkeys(NAME_PATTERN.findall(name_list[0]))) if name_list else []


def format_definition(tool: Declaration) -> str:
    """Return the definition of `tool` with one line for each parameter, which takes fewer tokens than its JSON."""
    schema = tool.schema
    properties = schema.get("properties")
    required_names = schema.get("required", [])
    is_simple = (
        schema.keys() <= SIMPLE_OBJECT_KEYWORDS
        and isinstance(properties, dict)
        and isinstance(required_names, list)
        and all(isinstance(name, str) and name in properties for name in required_names)
        and not schema.get("additionalProperties")
    )
    heading = f"{tool.name}: {tool.description}".rstrip()
    if not is_simple:
        return f"{heading}\nArguments: {_encode_json(schema)}"
    lines = [_format_parameter(name, node, name in required_names) for name, node in schema["properties"].items()]
    return "\n".join([heading, *lines])


def _format_parameter(name: str, schema: Any, is_required: bool) -> str:
    label = name if is_required else f"{name}?"
    if not (isinstance(schema, dict) and isinstance(schema.get("type"), str)):
        return f"- {label} {_encode_json(schema)}"
    constraints = {key: value for key, value in schema.items() if key not in ("type", "description", "title")}
    type_text = f"{schema['type']} {_encode_json(constraints)}" if constraints else schema["type"]
    return f"- {label} ({type_text}) {schema.get('description') or ''}".rstrip()


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
