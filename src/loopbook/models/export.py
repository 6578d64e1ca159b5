"""Exports a run's conversation as a provider's request body, so that it can continue without loopbook."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import msgspec

from ..core.messages import Declaration, Message
from ..core.prefix import PromptPrefix
from ..core.state import RunState
from ..errors import UsageError
from .encoding import find_turn_end
from .model import Model
from .protocols.base import RequestOptions, WireProtocol


class StoredRun(Protocol):
    """The members of `Run` that `export` uses."""

    id: str

    @property
    def state(self) -> RunState: ...

    def blob(self, digest: str) -> bytes: ...


class _StoredDeclaration(Declaration, frozen=True):
    defer_loading: bool = False


def export(run: StoredRun, model: str | None = None) -> dict[str, Any]:
    """Build a request body with a run's system prompt, tools and complete messages.

    Deferred tools are declared in full, and their calls have the real names.
    A final reply whose calls have no results yet is omitted, because it would make the request invalid.

    Args:
        run: The run to export.
        model: The model, as `host:name`, whose protocol the body uses. Defaults to the run's latest model.

    Returns:
        The JSON body of a non-streaming request.

    Raises:
        UsageError: The run has sent no request, or `model` is invalid.
    """
    state = run.state
    configuration = state.requests.configuration
    if configuration is None or state.requests.latest is None:
        raise UsageError(f"Cannot export run {run.id}: it has sent no model request yet.")
    system = msgspec.json.decode(run.blob(configuration.system))
    tools = msgspec.json.decode(run.blob(configuration.tools), type=tuple[_StoredDeclaration, ...])
    prefix = PromptPrefix(system, tools)
    model_name = model or state.requests.latest.model
    protocol = Model("openai-chat:local" if model_name == "local" else model_name, stream=False).protocol

    messages = state.conversation.messages
    if state.calls.open and not state.calls.open[0].follow_up:
        messages = messages[:-1]
    stale_count = _count_stale_messages(state, messages, configuration.result_chars)
    if any(tool.defer_loading for tool in tools):  # the model received another list of tools
        stale_count = len(messages)
    head = protocol.encode_head(prefix)
    separator = b"" if head.endswith(b"[") else b","
    turns = b",".join(filter(None, _encode_turns(protocol, messages, stale_count)))
    body = head + separator + turns + protocol.encode_tail(prefix, RequestOptions())
    return msgspec.json.decode(body, type=dict[str, Any])


def _count_stale_messages(state: RunState, messages: Sequence[Message], result_chars: int) -> int:
    """Signatures cover the history that the model received, which may be shorter than the exported history."""
    has_truncated_result = any(message.role == "tool" and len(message.text) > result_chars for message in messages)
    if state.context.compaction or state.context.omitted_media or has_truncated_result:
        return len(messages)
    return state.context.changed_at_index


def _encode_turns(protocol: WireProtocol, messages: Sequence[Message], stale_count: int) -> Iterator[bytes]:
    start = 0
    previous = None
    while start < len(messages):
        end = find_turn_end(messages, start, len(messages))
        yield protocol.encode_turn(messages[start:end], previous, is_stale=start < stale_count)
        previous = messages[end - 1]
        start = end
