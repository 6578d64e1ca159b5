"""Parses the tool calls that a self-hosted model writes as text, and distinguishes them from quoted examples."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...core.messages import (
    FINAL_ANSWER_TOOL_NAME,
    Call,
    Declaration,
    Message,
    Role,
    escape_surrogates,
    parse_arguments,
)
from .base import DecoderContext

OPEN_TAG = "<tool_call>"
CLOSE_TAG = "</tool_call>"
UNTAGGED_CALL_PREFIX = '{"name"'
CALL_MARKERS = (OPEN_TAG, UNTAGGED_CALL_PREFIX)
CODE_FENCES = ("```", "~~~")
LOOKAHEAD_CHARS = 100
SEPARATOR_PATTERN = re.compile(rf"(?:\s|{OPEN_TAG}|{CLOSE_TAG})*")
CALL_START_PATTERN = re.compile(r'\{\s*"name"\s*:\s*"([\w-]+)"')

_decode_json_at = json.JSONDecoder(strict=False).raw_decode


class TextCallFilter:
    """Buffers the text of one reply from the first line that may be a call, and passes on the text before it.

    A call, with or without tags, starts a line outside a code block.
    """

    def __init__(self, context: DecoderContext) -> None:
        self._messages = context.messages
        self._tools = context.prefix.callable_tools
        self._effects_by_tool = {tool.name: tool.effect for tool in context.prefix.callable_tools}
        self._whitespace: list[str] = []  # follows the prose, and is dropped if a call comes next
        self._unread_text = ""  # the start of a line, too short to classify
        self._call_fragments: list[str] = []
        self._has_prose = False
        self._is_at_line_start = True
        self._is_in_code_block = False

    def feed(self, fragment: str) -> str:
        """Return the text that is now known to be prose."""
        if self._call_fragments:
            self._call_fragments.append(fragment)
            return ""
        text = self._unread_text + fragment
        offset = self._skip_prose(text)
        self._unread_text = text[offset:]
        prose = text[:offset].rstrip()
        trailing_whitespace = text[len(prose) : offset]
        if prose:
            self._has_prose = True
            prose = "".join(self._whitespace) + prose
            self._whitespace.clear()
        self._whitespace.append(trailing_whitespace)
        if _compact_start(self._unread_text).startswith(CALL_MARKERS):
            self._call_fragments.append(self._unread_text)
            self._unread_text = ""
        return prose

    def get_buffered_text(self) -> str:
        return "".join([*self._whitespace, self._unread_text, *self._call_fragments])

    def finish(self, parsed_calls: Sequence[Call]) -> tuple[list[Call], str]:
        """Return the buffered text either as calls or as text. A call that repeats `parsed_calls` is dropped."""
        text = self.get_buffered_text()
        calls, trailing_text = parse_calls(text, self._list_tool_names(text))
        is_untagged = not text.lstrip().startswith(OPEN_TAG)
        is_within_prose = bool(trailing_text) or (self._has_prose and is_untagged)
        if is_untagged and any(map(self._may_be_answer, calls)):
            return [], text
        if not (calls and all(self._should_execute(call, is_within_prose) for call in calls)):
            return [], text
        parsed_values = [(call.tool, parse_arguments(call.arguments)) for call in parsed_calls]
        return [call for call in calls if (call.tool, parse_arguments(call.arguments)) not in parsed_values], ""

    def _list_tool_names(self, text: str) -> Collection[str]:
        """Return the names that a call in `text` may have."""
        return self._effects_by_tool

    def _should_execute(self, call: Call, is_within_prose: bool) -> bool:
        if is_within_prose and self._effects_by_tool.get(call.tool) != "read":  # it may be an example
            return False
        return not _appears_in_messages(call, self._messages, "tool")

    def _may_be_answer(self, call: Call) -> bool:
        """Whether the untagged JSON of `call` may be the typed output, or a copy of a write that the user pasted."""
        if call.tool == FINAL_ANSWER_TOOL_NAME:
            return False
        if any(tool.name == FINAL_ANSWER_TOOL_NAME and _accepts_call_object(tool) for tool in self._tools):
            return True
        return self._effects_by_tool.get(call.tool) != "read" and _appears_in_messages(call, self._messages, "user")

    def _skip_prose(self, text: str) -> int:
        """Return the offset of the first line of `text` that may start a call or a code fence, or else its length."""
        offset = 0 if self._has_prose else len(text) - len(text.lstrip())
        while offset < len(text):
            if self._is_at_line_start:
                start = text[offset : offset + LOOKAHEAD_CHARS]
                if _is_incomplete_fence(start) or (not self._is_in_code_block and _may_start_call(start)):
                    break
                if start.lstrip(" \t").startswith(CODE_FENCES):
                    self._is_in_code_block = not self._is_in_code_block
            newline_offset = text.find("\n", offset)
            self._is_at_line_start = newline_offset >= 0
            offset = newline_offset + 1 if self._is_at_line_start else len(text)
        return offset


def _accepts_call_object(answer_tool: Declaration) -> bool:
    """Whether the output type has the fields of a call, or is a mapping with any keys."""
    schema = answer_tool.schema
    answer_schema = schema.get("properties", {}).get("answer", schema)
    for member in (schema, *answer_schema.get("anyOf", [answer_schema]), *schema.get("$defs", {}).values()):
        properties = member.get("properties", {})
        if "name" in properties and properties.keys() & {"arguments", "parameters"}:
            return True
        is_unconstrained = not member.keys() & {"properties", "$ref", "enum", "const", "oneOf", "anyOf"}
        if is_unconstrained and member.get("type", "object") == "object":
            return True
    return False


def _is_incomplete_fence(start: str) -> bool:
    content = start.lstrip(" \t")
    return len(start) < LOOKAHEAD_CHARS and any(fence[:-1].startswith(content) for fence in CODE_FENCES)


def _compact_start(text: str) -> str:
    return "".join(text[:LOOKAHEAD_CHARS].split())


def _may_start_call(start: str) -> bool:
    if not start.startswith(("<", "{")):
        return False
    compact = _compact_start(start)
    may_grow = len(start) < LOOKAHEAD_CHARS and any(marker.startswith(compact) for marker in CALL_MARKERS)
    return may_grow or compact.startswith(CALL_MARKERS)


def parse_calls(text: str, tool_names: Collection[str]) -> tuple[list[Call], str]:
    """Return the calls at the start of `text`, and the text that follows them."""
    calls: list[Call] = []
    offset = _skip_separators(text, 0)
    while True:
        match = CALL_START_PATTERN.match(text, offset)
        if match is None or match[1] not in tool_names:
            break
        tool_name = match[1]
        try:
            call_object, end = _decode_json_at(text, offset)
        except ValueError, RecursionError:  # returned as a call, so that the model receives a validation error
            malformed_json, _, remainder = text[offset:].partition(CLOSE_TAG)
            return [*calls, Call("", tool_name, malformed_json.strip())], remainder.strip()
        arguments = _get_arguments(call_object)
        if arguments is None:
            break
        calls.append(Call("", tool_name, escape_surrogates(json.dumps(arguments, ensure_ascii=False))))
        offset = _skip_separators(text, end)
    return calls, text[offset:]


def _skip_separators(text: str, offset: int) -> int:
    match = SEPARATOR_PATTERN.match(text, offset)
    assert match
    return match.end()


def _get_arguments(call_object: dict[str, Any]) -> dict[str, Any] | None:
    """Return None unless `call_object` has exactly a name and an object of arguments."""
    arguments = call_object.get("arguments", call_object.get("parameters"))
    if isinstance(arguments, str):
        arguments = parse_arguments(arguments)
    return arguments if isinstance(arguments, dict) and len(call_object) == 2 else None


def _appears_in_messages(call: Call, messages: Iterable[Message], role: Role) -> bool:
    """Whether a message with `role` contains `call`, regardless of whitespace, key order and escaping."""
    arguments = parse_arguments(call.arguments) or {}
    name_pattern = re.compile(rf"""name\\*["']\s*:\s*\\*["']{re.escape(call.tool)}\b""")
    expected_pairs = [_normalize_text(json.dumps({key: value}, ensure_ascii=False)) for key, value in arguments.items()]
    for message in messages:
        text = message.text
        if message.role == role and name_pattern.search(text) and re.search("arguments|parameters", text):
            normalized_text = _normalize_text(text)
            if all(pair in normalized_text for pair in expected_pairs):
                return True
    return False


def _normalize_text(text: str) -> str:
    """Remove escaped whitespace and all non-word characters."""
    return re.sub(r"\\+[nrt]|\W", "", text)
