"""Assembles the tool calls of a Chat Completions reply from their deltas."""

from collections.abc import Iterable

from ...core.events import ToolCallDelta
from ...core.messages import Call, parse_arguments
from .base import DecoderContext, Json
from .fields import serialize_arguments, strip_control_tokens

STANDARD_CALL_KEYS = {"index", "id", "type", "function"}
EMPTY_OBJECT = "{}"


class PartialCall:
    def __init__(self, position: int) -> None:
        self.position = position
        self.id = ""
        self.name = ""
        self.argument_fragments: list[str] = []
        self.emitted_count = 0  # of `argument_fragments`
        self.extra_fields: Json = {}

    @property
    def arguments(self) -> str:
        return "".join(self.argument_fragments)

    @property
    def may_be_placeholder(self) -> bool:
        """Some servers open every call with `{}`, and then send the actual object."""
        return not self.emitted_count and EMPTY_OBJECT.startswith(self.arguments.strip())

    def add_arguments(self, fragment: str) -> None:
        if self.may_be_placeholder:
            before, empty_object, after = (self.arguments + fragment).partition(EMPTY_OBJECT)
            if empty_object and not before.strip() and after.lstrip().startswith("{"):
                self.argument_fragments = [after]
                return
        elif fragment == EMPTY_OBJECT and parse_arguments(self.arguments) is not None:  # a trailing placeholder
            return
        self.argument_fragments.append(fragment)


class CallAssembler:
    def __init__(self, context: DecoderContext) -> None:
        self.calls: list[PartialCall] = []
        self._calls_by_index: dict[int | None, PartialCall] = {}
        self._context = context

    def add_delta(self, call_delta: Json, is_streamed: bool) -> None:
        call_id = call_delta.get("id") or ""
        function = call_delta.get("function") or {}
        name = function.get("name") or ""
        call = self._calls_by_index.get(call_delta.get("index")) if is_streamed else None
        if call and call_id and call_id != call.id and not name:  # it continues an earlier call
            call = next((earlier for earlier in self.calls if earlier.id == call_id), call)
        if call and name and (longer_name := self._extend_name(call, call_id, name)):
            call.name = longer_name
        elif call is None or _starts_new_call(call, call_id, function):
            call = PartialCall(len(self.calls) + 1)
            self._calls_by_index[call_delta.get("index")] = call
            self.calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or name
        if (arguments := function.get("arguments")) is not None:
            call.add_arguments(serialize_arguments(arguments))
            if call.name and not call.may_be_placeholder:
                self._emit_arguments(call)
        for key in call_delta.keys() - STANDARD_CALL_KEYS:
            value = call_delta[key]
            has_content = any(value.values()) if isinstance(value, dict) else bool(value)
            if has_content:
                call.extra_fields[key] = value

    def add_calls(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self.add_delta({"function": {"name": call.tool, "arguments": call.arguments}}, is_streamed=False)

    def finish(self) -> list[Call]:
        for call in self.calls:
            self._emit_arguments(call)
        return [Call(call.id, call.name, call.arguments) for call in self.calls]

    def _emit_arguments(self, call: PartialCall) -> None:
        if text := "".join(call.argument_fragments[call.emitted_count :]):
            call.emitted_count = len(call.argument_fragments)
            self._context.emit(ToolCallDelta(call.position, strip_control_tokens(call.name), text))

    def _extend_name(self, call: PartialCall, call_id: str, fragment: str) -> str:
        """Return the name of `call` with `fragment`, or an empty string if `fragment` is not a part of that name."""
        if not call.name or call.arguments or (call.id and call_id and call_id != call.id):
            return ""
        tool_names = [tool.name for tool in self._context.prefix.callable_tools]
        if fragment.startswith(call.name):  # the server repeats the name so far in each delta
            is_separate_call = not call.id and call.name in tool_names
            return "" if is_separate_call else fragment
        joined_name = call.name + fragment
        is_declared = any(name.startswith(strip_control_tokens(joined_name)) for name in tool_names)
        return joined_name if is_declared or (call.id and fragment not in tool_names) else ""


def _starts_new_call(call: PartialCall, call_id: str, function: Json) -> bool:
    """Whether a delta with the index of `call` starts a new call.

    Some servers give every call the same index, and some of those send no ids.
    """
    if not (call.name and function.get("name")):
        return False
    if call_id and call.id:
        return call_id != call.id
    if function["name"] != call.name:
        return True
    if call.id and call.may_be_placeholder:
        return False
    arguments = call.arguments
    return bool(function.get("arguments") and arguments.strip()) and parse_arguments(arguments) is not None
