"""Converts saved messages from the formats of the four protocols. Signatures and encrypted reasoning are omitted."""

import mimetypes
from base64 import b64decode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import UsageError
from .messages import MEDIA_TYPES, Call, Media, Message, escape_surrogates, split_content

PDF_TYPE = "application/pdf"
DEFAULT_IMAGE_TYPE = "image/jpeg"
ROLE_ALIASES = {"model": "assistant", "function": "tool"}
PROTOCOL_KEYS = {"content", "tool_calls", "function_call", "refusal", "parts"}


class _Reasoning(str):
    """The text of a reasoning block."""


_Part = str | Media | Call | Message  # a Message is a tool result


def is_system_message(item: object) -> bool:
    return isinstance(item, Mapping) and item.get("role") in ("system", "developer")


def read_system_text(item: Mapping[str, Any]) -> str:
    parts = _parse_parts(item.get("content") or item.get("parts"))
    if not all(isinstance(part, str) for part in parts):
        raise UsageError("A saved system message must be text.")
    return _build_message("user", parts).text


def parse_messages(items: Iterable[object]) -> list[Message]:
    """The Responses protocol splits one reply into several items, which become one message."""
    messages: list[Message] = []
    for item in items:
        try:
            parsed = _parse_item(item)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UsageError(f"Cannot read the saved message {item!r:.80}: {error}.") from None
        previous = messages[-1] if messages else None
        if previous and previous.role == parsed[0].role == "assistant" and _continues_reply(item, previous):
            messages[-1] = _merge_replies(previous, parsed.pop(0))
        messages += parsed
    return messages


def _continues_reply(item: object, reply: Message) -> bool:
    return isinstance(item, Mapping) and (
        "role" not in item or ("type" in item and bool(reply.calls or not reply.text))
    )


def _merge_replies(first: Message, second: Message) -> Message:
    text = "\n".join(filter(None, (first.text, second.text)))
    reasoning = "\n".join(filter(None, (first.reasoning, second.reasoning)))
    return Message("assistant", text, reasoning=reasoning, calls=first.calls + second.calls)


def _parse_item(item: object) -> list[Message]:
    if isinstance(item, Message):
        return [replace(item, text=escape_surrogates(item.text))]
    if not isinstance(item, Mapping):
        raise TypeError("it is not a message")
    if "role" not in item and "type" in item:  # an item of the Responses protocol
        part = _parse_part(item)
        return [part if isinstance(part, Message) else _build_message("assistant", [part])]
    if not item.keys() & PROTOCOL_KEYS:
        return _parse_item(msgspec.json.decode(msgspec.json.encode(item), type=Message))
    role = ROLE_ALIASES.get(item["role"]) or item["role"]
    parts = _parse_parts(item.get("content") or item.get("parts") or item.get("refusal"))
    if isinstance(reasoning := item.get("reasoning_content") or item.get("reasoning"), str):
        parts.append(_Reasoning(reasoning))
    parts += [_build_call(call["id"], call["function"]) for call in item.get("tool_calls") or ()]
    if function := item.get("function_call"):
        parts.append(_build_call(None, function))
    results = [part for part in parts if isinstance(part, Message)]
    other_parts = [part for part in parts if not isinstance(part, Message)]
    if results and not other_parts:
        return results
    call_id = (item.get("tool_call_id") or item.get("name") or "") if role == "tool" else ""
    return [*results, _build_message(role, other_parts, call_id)]


def _build_message(role: str, parts: Sequence[_Part], call_id: str = "") -> Message:
    text, media = split_content(
        part for part in parts if isinstance(part, str | Media) and not isinstance(part, _Reasoning)
    )
    reasoning, _ = split_content(part for part in parts if isinstance(part, _Reasoning) and part)
    calls = tuple(part for part in parts if isinstance(part, Call))
    if media and role == "assistant":
        raise ValueError("an assistant message cannot have an image or a PDF")
    if calls and role != "assistant":
        raise ValueError("only an assistant message can have calls")
    message = msgspec.convert({"role": role, "text": text, "call_id": escape_surrogates(call_id)}, Message)
    return replace(message, media=media, reasoning=reasoning, calls=calls)


def _build_call(call_id: str | None, function: Mapping[str, Any]) -> Call:
    """A call without an id is paired with its result by name."""
    arguments = function.get("arguments") or function.get("input") or function.get("args") or "{}"
    name = function["name"]
    return Call(*map(escape_surrogates, (call_id or name, name, _encode_json(arguments))))


def _encode_json(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _parse_parts(content: object) -> list[_Part]:
    if not content:
        return []
    return list(map(_parse_part, content if isinstance(content, list | tuple) else [content]))


def _parse_part(part: Any) -> _Part:
    match part:
        case str() | Media():
            return part
        case {"type": "tool_use"}:
            return _build_call(part["id"], part)
        case {"type": "function_call"}:
            return _build_call(part["call_id"], part)
        case {"functionCall": function} | {"function_call": function}:
            return _build_call(function.get("id"), function)
        case {"type": "tool_result"}:
            result = _build_message("tool", _parse_parts(part.get("content")), part["tool_use_id"])
            return replace(result, is_error=bool(part.get("is_error")))
        case {"type": "function_call_output"}:
            return _build_message("tool", _parse_parts(part["output"]), part["call_id"])
        case {"functionResponse": response} | {"function_response": response}:
            parts = [_encode_json(response["response"]), *_parse_parts(response.get("parts"))]
            return _build_message("tool", parts, response.get("id") or response["name"])
        case {"type": "reasoning"}:
            return _Reasoning("\n".join(block["text"] for block in part.get("content") or part.get("summary") or ()))
        case {"type": "redacted_thinking"}:
            return _Reasoning()
        case {"thinking": str(text)} | {"thought": True, "text": str(text)}:
            return _Reasoning(text)
        case {"text": str(text)} | {"refusal": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return text
        case {"type": "server_tool_use" | "web_search_tool_result" | "web_search_call"}:
            return _describe_provider_block(part)
    return _parse_media(part)


def _describe_provider_block(block: Mapping[str, Any]) -> str:
    """Only its provider accepts the block of a web search, so it is kept as JSON text."""
    if isinstance(results := block.get("content"), list):
        readable = [{key: value for key, value in result.items() if key != "encrypted_content"} for result in results]
        block = {**block, "content": readable}
    return _encode_json(block)


def _parse_media(part: Any) -> Media:
    match part:
        case (
            {"image_url": {"url": str(url)}} | {"image_url": str(url)} | {"type": "image", "source": {"url": str(url)}}
        ):
            guessed_type = mimetypes.MimeTypes().guess_type(url.partition("?")[0])[0] or ""
            is_image_type = guessed_type in MEDIA_TYPES and guessed_type != PDF_TYPE
            return _parse_url(url, guessed_type if is_image_type else DEFAULT_IMAGE_TYPE)
        case {"file": {"file_data": str(url)} as file} | ({"file_data": str(url)} as file):
            return _parse_url(url, PDF_TYPE, file.get("filename") or "")
        case {"file_url": str(url)} | {"type": "document", "source": {"url": str(url)}}:
            return _parse_url(url, PDF_TYPE)
        case (
            {"source": {"media_type": str(media_type), "data": data}}
            | {"inlineData": {"mimeType": str(media_type), "data": data}}
            | {"inline_data": {"mime_type": str(media_type), "data": data}}
        ):
            return Media(data if isinstance(data, bytes) else b64decode(data), media_type[:80])
        case {"fileData": {"mimeType": str(media_type), "fileUri": str(url)}} | {
            "file_data": {"mime_type": str(media_type), "file_uri": str(url)}
        }:
            return _parse_url(url, media_type[:80])
    raise UsageError(
        "A saved message's content must be text, reasoning, a call, a result, or an image or a PDF "
        f"as data or a URL, not {part!r:.80}."
    )


def _parse_url(url: str, remote_type: str, name: str = "") -> Media:
    """`remote_type` is the media type unless `url` is a data URL, which states its own."""
    if not url.startswith("data:"):
        return Media(b"", remote_type, escape_surrogates(name), escape_surrogates(url))
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return Media(b64decode(data), media_type[:80], escape_surrogates(name))
