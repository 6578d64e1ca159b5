"""The values a conversation is made of, in no provider's format."""

import mimetypes
import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ..errors import UsageError
from .json_convertible import JsonConvertible

Role = Literal["user", "assistant", "tool"]
Effect = Literal["read", "idempotent", "write"]

FINAL_ANSWER_TOOL_NAME = "final_answer"
EMPTY_OBJECT_PREFIX = re.compile(r"\A\s*\{\}\s*(?=\{)")  # some servers open a stream of arguments with it
NULL = Raw(b"null")
MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
MAX_MEDIA_BYTES = 50_000_000


def escape_surrogates(text: str) -> str:
    """Replace lone surrogates by escape sequences, because no database or provider accepts them."""
    if not isinstance(text, str):
        raise UsageError(f"Expected text, not {text!r:.80}.")
    return text.encode(errors="backslashreplace").decode() if has_surrogates(text) else text


def has_surrogates(text: str) -> bool:
    """Encode `text` in slices, because a whole copy would double the memory of a long result."""
    if text.isascii():
        return False
    slice_chars = 100_000
    try:
        for start in range(0, len(text), slice_chars):
            text[start : start + slice_chars].encode()
    except UnicodeEncodeError:
        return True
    return False


class Usage(JsonConvertible, frozen=True, omit_defaults=True, gc=False):
    """Token counts. Two can be added with `+`.

    Attributes:
        input_tokens: The prompt, including what was read from and written to the cache.
        output_tokens: The reply, including its reasoning.
        cache_read_tokens: The part of the input that was read from the provider's cache.
        cache_write_tokens: The part of the input that was written to it.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """The sum of the input and output tokens."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Media(JsonConvertible, frozen=True, omit_defaults=True):
    """An image or a PDF, for a prompt or a tool's result.

    Attributes:
        data: The content of the file, from 1 byte to 50 MB.
        type: The media type: PNG, JPEG, GIF, WebP or PDF.
        name: The name of the file.
        url: The HTTP or HTTPS address of a file whose `data` is empty. The provider downloads it; loopbook does not.

    Raises:
        UsageError: The type is not supported, the size is out of range, or `url` is not valid.
    """

    data: bytes
    type: str
    name: str = ""
    url: str = ""

    def __post_init__(self) -> None:
        if self.type not in MEDIA_TYPES:
            raise UsageError(f"{self.name or 'Media'} is {self.type}; models take {', '.join(MEDIA_TYPES)}.")
        if self.url:
            if self.data or not self.url.lower().startswith(("http://", "https://")):
                raise UsageError(f"Media must have either data or an HTTP or HTTPS url, not the url {self.url!r:.80}.")
        elif not 0 < len(self.data) <= MAX_MEDIA_BYTES:
            raise UsageError(f"{self.name or 'Media'} must hold between 1 and {MAX_MEDIA_BYTES:,} bytes.")

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Media:
        """Read an image or a PDF. The extension of the file gives its type.

        Args:
            path: The path of the file.

        Returns:
            Its content, with its name.

        Raises:
            UsageError: The type is not supported, or the size is out of range.
            OSError: The file cannot be read.
        """
        file = Path(path)
        with file.open("rb") as stream:
            data = stream.read(MAX_MEDIA_BYTES + 1)
        media_types = mimetypes.MimeTypes()  # the built-in table, so that the system's does not matter
        media_types.add_type("image/webp", ".webp")
        return cls(data, media_types.guess_type(file)[0] or "of unknown type", escape_surrogates(file.name))

    def __repr__(self) -> str:
        source = self.url or f"{len(self.data):,} bytes"
        return f"Media({self.name or self.type!r}, {source})"


def split_content(parts: Iterable[str | Media]) -> tuple[str, tuple[Media, ...]]:
    parts = list(parts)
    text = "\n".join(part for part in parts if isinstance(part, str))
    return escape_surrogates(text), tuple(part for part in parts if isinstance(part, Media))


class Call(JsonConvertible, frozen=True, gc=False):
    """A tool call as the model wrote it.

    Attributes:
        id: The id that the provider gave it, or one that loopbook generated.
        tool: The name of the tool.
        arguments: Text that should be a JSON object, but may be anything.
    """

    id: str
    tool: str
    arguments: str


_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    """The arguments as an object, or None when they are not one."""
    try:
        return _decode_object(arguments.strip() or "{}")
    except ValueError, RecursionError:
        return None


class Citation(JsonConvertible, frozen=True, omit_defaults=True):
    """A source that the provider's web search gave for a reply.

    Attributes:
        url: The address of the source.
        title: Its title.
        text: The passage of the source, or of the reply, that the citation refers to.
    """

    url: str
    title: str = ""
    text: str = ""


class Message(JsonConvertible, frozen=True, omit_defaults=True, gc=False):
    """One message of a conversation, in no provider's format.

    Attributes:
        role: "user", "assistant" or "tool".
        text: The text, or the result of a tool.
        media: The images and PDFs.
        reasoning: The readable reasoning of an assistant message.
        calls: The tool calls of an assistant message.
        model: The model that wrote an assistant message, as "host:name".
        protocol: The one protocol that understands `native`.
        native: Signatures and blocks that must be sent back as they came.
        call_id: The id of the call that a tool message answers.
        tool: The name of the tool of a tool message.
        is_error: Whether a tool message reports a failure.
        handle: "step.position", by which the model can `recall` a tool message.
        is_feedback: Whether loopbook or a hook wrote this message with the role "user", and not a person.
        citations: The sources of an assistant message.
    """

    role: Role
    text: str = ""
    media: tuple[Media, ...] = ()
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    model: str = ""
    protocol: str = ""
    native: Raw = NULL
    call_id: str = ""
    tool: str = ""
    is_error: bool = False
    handle: str = ""
    is_feedback: bool = False
    citations: tuple[Citation, ...] = ()


class Declaration(Struct, frozen=True):
    """What the model is told about a tool, and what the loop must know to schedule it."""

    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect = "write"
    parallel: bool = False


def find_pairing_error(messages: Iterable[Message]) -> str | None:
    """Describe the first violation of the rule that each call is followed, in order, by exactly one result."""
    unanswered_calls: list[Call] = []
    for message in messages:
        if message.role == "tool":
            if not unanswered_calls or unanswered_calls.pop(0).id != message.call_id:
                return f"the result for {message.call_id!r} does not follow its call"
        elif unanswered_calls:
            break
        else:
            unanswered_calls = list(message.calls)
    return (
        f"the call {unanswered_calls[0].id!r} to {unanswered_calls[0].tool} has no result" if unanswered_calls else None
    )
