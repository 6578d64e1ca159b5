"""A model that returns scripted replies through the real protocol and journal, without a network."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from ..core.messages import Usage
from ..models.model import Model
from ..models.protocols.base import encode
from ..models.transport import Response

Json = dict[str, Any]


class ScriptError(AssertionError):
    """The script and the run disagree on how many replies there are."""


@dataclass(frozen=True)
class ScriptedCall:
    tool: str
    arguments: str
    id: str = ""


def call(tool: str, raw: str | None = None, /, **arguments: object) -> ScriptedCall:
    """Build a tool call for a script.

    Args:
        tool: The name of the tool.
        raw: The arguments as text, so that they can be malformed.
        **arguments: The arguments, if `raw` is not given.

    Returns:
        A call, to be used as a reply, in a list of calls, or in `Reply.calls`.
    """
    return ScriptedCall(tool, encode(arguments).decode() if raw is None else raw)


@dataclass(frozen=True)
class Reply:
    """A scripted reply with every detail, for when text or calls alone are not enough.

    Attributes:
        text: The text. If `status` is not 200, it is the provider's error message.
        calls: The tool calls.
        reasoning: The reasoning.
        finish: The finish reason, such as "stop", "length" or "content_filter".
        usage: The usage to report. By default it is one token for every four bytes.
        status: The HTTP status.
    """

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    reasoning: str = ""
    finish: str = "stop"
    usage: Usage | None = None
    status: int = 200


ScriptedReply = str | ScriptedCall | Sequence[ScriptedCall] | Reply
Script = ScriptedReply | Callable[[Json], ScriptedReply]


class ScriptedModel(Model):
    """A model that gives its replies in order. As a context manager, it fails if any are left over.

    Args:
        *replies: Each is text, a call, a list of calls, a `Reply`, or a function of the request that returns one.
        then: The reply to every request after those. Without it, a further request raises `ScriptError`.
        **settings: Further arguments for `Model`. `retries` is 0 by default.
    """

    def __init__(self, *replies: Script, then: Script | None = None, **settings: Any) -> None:
        settings.setdefault("retries", 0)
        super().__init__("openai-chat:scripted", base_url="http://localhost", api_key="none", **settings)
        self.protocol.web_search_hosts = ("openai-chat",)  # a script may replace a model that searches
        self._replies = deque(replies)
        self._then = then
        self._bodies: list[bytes] = []

    @property
    def requests(self) -> list[Json]:
        """The Chat Completions requests that it has received."""
        return [msgspec.json.decode(body) for body in self._bodies]

    def assert_finished(self) -> None:
        """Check that every scripted reply was requested.

        Raises:
            ScriptError: Some replies are left over.
        """
        if self._replies:
            raise ScriptError(f"{len(self._replies)} scripted replies were never asked for: {self._replies[0]!r:.200}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.assert_finished()

    async def post(self, body: memoryview, key: str | None, feed: Callable[[bytes], None]) -> Response:
        self._bodies.append(bytes(body))
        script = self._replies.popleft() if self._replies else self._then
        if script is None:
            raise ScriptError(f"The script has no reply for request {len(self._bodies)}: ...{bytes(body[-300:])!r}")
        reply = normalize_reply(script(msgspec.json.decode(body)) if callable(script) else script)
        if reply.status != 200:
            return Response(reply.status, {}, encode({"error": {"message": reply.text}}))
        for chunk in encode_completion(reply, len(body), self.protocol.options.stream):
            feed(chunk)
        return Response(200, {})


def normalize_reply(reply: ScriptedReply) -> Reply:
    if isinstance(reply, Reply):
        return reply
    if isinstance(reply, str):
        return Reply(reply)
    return Reply(calls=[reply] if isinstance(reply, ScriptedCall) else reply)


def encode_completion(reply: Reply, request_bytes: int, stream: bool) -> list[bytes]:
    calls = [
        {
            "index": index,
            "id": scripted_call.id,
            "type": "function",
            "function": {"name": scripted_call.tool, "arguments": scripted_call.arguments},
        }
        for index, scripted_call in enumerate(reply.calls)
    ]
    output_chars = (
        len(reply.text) + len(reply.reasoning) + sum(len(scripted_call.arguments) for scripted_call in reply.calls)
    )
    tokens = reply.usage or Usage(request_bytes // 4, output_chars // 4 + 1)
    usage = {
        "prompt_tokens": tokens.input_tokens,
        "completion_tokens": tokens.output_tokens,
        "total_tokens": tokens.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": tokens.cache_read_tokens,
            "cache_write_tokens": tokens.cache_write_tokens,
        },
    }
    if not stream:
        message = {"role": "assistant", "content": reply.text, "reasoning": reply.reasoning, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish}
        metadata = {"id": "scripted", "object": "chat.completion", "created": 1, "model": "scripted"}
        return [encode(metadata | {"choices": [choice], "usage": usage})]
    text_deltas = [{"content": reply.text[start : start + 16]} for start in range(0, len(reply.text), 16)]
    deltas: list[Json] = [{"reasoning": reply.reasoning}, *text_deltas, {"tool_calls": calls}]
    chunks: list[Json] = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": reply.finish}], "usage": usage})
    return [b"data: %b\n\n" % encode(chunk) for chunk in chunks]
