"""Converts the results of MCP tools, resources and prompts to text and media."""

import base64
import json
from contextlib import suppress

import mcp_types as types

from ...core.messages import Media
from .failures import build_reported_error

type Part = str | Media

MIN_REPEATED_CHARS = 200
TEXT_TYPE_SUFFIXES = ("json", "xml", "yaml", "toml", "javascript", "sql")


def convert_result(result: types.CallToolResult, is_read: bool) -> str | list[Part]:
    """Return the content blocks, then the structured content unless they repeat it. Raises if `result.is_error`."""
    parts = [part for block in result.content for part in convert_block(block)]
    data = result.structured_content
    if data is not None and not _is_repeated(data, result.content):
        parts.append(json.dumps(_replace_repeated_fields(data, parts), ensure_ascii=False))
    if result.is_error:
        text = "\n".join(part for part in parts if isinstance(part, str))
        raise build_reported_error(text or "The tool failed, and gave no reason.", is_read, result.meta)
    return join_parts(parts)


def convert_structured_result(result: types.CallToolResult, is_read: bool) -> str | list[Part]:
    """Return only the JSON of the structured content, if there is any. Raises if `result.is_error`."""
    if result.is_error or result.structured_content is None:
        return convert_result(result, is_read)
    return json.dumps(result.structured_content, ensure_ascii=False)


def convert_resource(result: types.ReadResourceResult) -> list[Part]:
    """Return the contents. If there are several, each follows its URI."""
    parts = [part for item in result.contents for part in convert_block(types.EmbeddedResource(resource=item))]
    return parts[1:] if len(result.contents) == 1 else parts


def join_parts(parts: list[Part]) -> str | list[Part]:
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _is_repeated(data: object, blocks: list[types.ContentBlock]) -> bool:
    """Whether `blocks` contain `data`: in one block, as one block for each list item, or as the blocks themselves."""
    texts = [block.text for block in blocks if isinstance(block, types.TextContent)]
    candidates = [data]
    if isinstance(data, dict) and len(data) == 1 and data.keys() <= {"result", "content"}:
        candidates += data.values()  # servers wrap a value that is not an object in one of these keys
    for value in candidates:
        if any(_encodes_value(text, value) for text in texts):
            return True
        if isinstance(value, list) and value:
            if len(value) == len(texts) and all(map(_encodes_value, texts, value, strict=True)):
                return True
            if value == [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]:
                return True
    return False


def _replace_repeated_fields(data: object, parts: list[Part]) -> object:
    """Replace each long field of `data` that equals one of `parts` with a reference to it."""
    if not isinstance(data, dict):
        return data
    long_texts = [part for part in parts if isinstance(part, str) and len(part) >= MIN_REPEATED_CHARS]
    return {key: "[the text above]" if value in long_texts else value for key, value in data.items()}


def _encodes_value(text: str, value: object) -> bool:
    with suppress(ValueError, RecursionError):
        return text == value or json.dumps(json.loads(text), sort_keys=True) == json.dumps(value, sort_keys=True)
    return False


def convert_block(block: types.ContentBlock) -> list[Part]:
    match block:
        case types.TextContent():
            return [block.text]
        case types.ImageContent() | types.AudioContent():
            return [_decode_content(block.data, block.mime_type)]
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return [f"[Resource {resource.uri}]", resource.text]
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return [f"[Resource {blob.uri}]", _decode_content(blob.blob, blob.mime_type or "binary")]
        case _:
            return [block.model_dump_json(exclude_none=True, by_alias=True)]


def _decode_content(base64_data: str, mime_type: str) -> Part:
    media_type = mime_type.partition(";")[0].strip().lower()
    try:
        data = base64.b64decode(base64_data)
        if media_type.startswith("text/") or media_type.endswith(TEXT_TYPE_SUFFIXES):
            return data.decode(errors="replace")
        return Media(data, media_type)
    except ValueError:
        return f"[Content of type {mime_type} is left out: a model cannot take it.]"
