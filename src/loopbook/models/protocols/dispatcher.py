"""Tool search on hosts with no native form: the model calls a deferred tool through `call_tool(name, arguments)`.

The dispatcher exists only on the wire. A reply is unwrapped before it is recorded, and wrapped again in each request.
"""

from collections import defaultdict
from collections.abc import Callable

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ...core.events import Delta, ToolCallDelta
from ...core.messages import NULL, Call, Message
from ...core.tool_catalog import ToolCatalog
from ...tools.repair import repair_json
from .base import encode
from .fields import sanitize_arguments, strip_control_tokens

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def wrap_message(message: Message, catalog: ToolCatalog) -> Message:
    """Return `message` with the dispatcher in place of each tool that is not declared."""
    if message.calls:
        return replace(message, calls=tuple(wrap_call(call, catalog) for call in message.calls))
    if message.role == "tool" and message.tool not in catalog.declared_names:
        return replace(message, tool=catalog.dispatcher_name)
    return message


def wrap_call(call: Call, catalog: ToolCatalog) -> Call:
    if call.tool in catalog.declared_names:
        return call
    arguments = encode({"name": call.tool, "arguments": Raw(sanitize_arguments(call))})
    return Call(call.id, catalog.dispatcher_name, arguments.decode())


def unwrap_call(call: Call, catalog: ToolCatalog) -> Call:
    """Return the call that `call` dispatches. Any other call, and one that names no tool, is returned unchanged.

    The arguments keep their exact text. If they are a string or null, the tool's argument repair converts them.
    """
    if call.tool != catalog.dispatcher_name:
        return call
    try:
        fields = _decode_fields(_remove_wrapping(call.arguments))
        name = msgspec.json.decode(fields.pop("name", NULL), type=str)
    except ValueError, RecursionError:
        return call
    if not name.strip():
        return call
    # Some models put the arguments beside the name. A field is never dropped: validation reports a surplus one.
    arguments = bytes(fields["arguments"]) if fields.keys() == {"arguments"} else encode(fields)
    return Call(call.id, strip_control_tokens(name), arguments.decode())


def _remove_wrapping(arguments: str) -> str:
    """Return the dispatcher's `arguments` without a code fence, a second JSON encoding or an envelope."""
    return repair_json(arguments, {"type": "object", "required": ["name"]}) or arguments


class DispatchedCallStream:
    """Passes deltas to `emit`, but withholds those of a dispatcher call until it can be emitted under its real name."""

    def __init__(self, emit: Callable[[Delta], None], catalog: ToolCatalog) -> None:
        self._emit = emit
        self._catalog = catalog
        self._fragments: dict[int, list[str]] = defaultdict(list)  # by the position of the call

    def emit_delta(self, delta: Delta) -> None:
        if not (isinstance(delta, ToolCallDelta) and delta.tool == self._catalog.dispatcher_name):
            self._emit(delta)
            return
        fragments = self._fragments[delta.position]
        fragments.append(delta.text)
        if delta.text.rstrip().endswith("}"):
            call = unwrap_call(Call("", delta.tool, "".join(fragments)), self._catalog)
            if call.tool != delta.tool:
                self._emit(ToolCallDelta(delta.position, call.tool, call.arguments))
