"""Decodes Chat Completions responses, including the deviations of compatible servers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from ...core.events import ReasoningDelta, Replied, StopReason, TextDelta
from ...core.messages import NULL, Call, Citation, Usage
from ..classification import classify_error_response
from ..failures import Failure, create_truncation_failure
from .base import STREAM_END_MARKER, Decoder, DecoderContext, Json, encode
from .chat_calls import CallAssembler
from .fields import (
    classify_stop_reason,
    normalize_stop_reason,
    omit_keys,
    read_reported_cost,
    read_token_count,
    serialize_arguments,
)
from .native_blocks import pack_blocks, strip_text
from .schemas import restore_calls
from .text_calls import TextCallFilter
from .think_tags import PrefilledTagDetector, ThinkTagSplitter

PROTOCOL_NAME = "openai-chat"
ERROR_FINISH_REASONS = ("error", "insufficient_system_resource", "abort")
PLAIN_REASONING_KEYS = ("reasoning", "reasoning_content")
THINK_TAGS_KEY = "think_tags"  # in a skeleton, marks reasoning that was received in `<think>` tags


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None
    refusal: str | None = None
    annotations: Any = None
    tool_calls: list[Json] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None
    object: str | None = None
    id: Any = None
    model: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class ChatDecoder(Decoder):
    call_filter_class = TextCallFilter

    def __init__(self, context: DecoderContext, is_self_hosted: bool) -> None:
        super().__init__(context)
        self.text_fragments: list[str] = []
        self.reasoning_fragments: list[str] = []
        self.refusal_fragments: list[str] = []
        self.call_assembler = CallAssembler(context)
        self.think_tag_splitter = ThinkTagSplitter()
        parses_text_calls = is_self_hosted and context.prefix.callable_tools
        self.text_call_filter = self.call_filter_class(context) if parses_text_calls else None
        self.prefilled_tag_detector = PrefilledTagDetector(context.messages) if is_self_hosted else None
        self.has_tagged_reasoning = False
        self.annotations: list[Any] = []
        self.response_id = ""
        self.response_model = ""
        self.native_fields: Json = {}
        self.detail_groups: list[list[Json]] = []  # each group holds the fragments of one reasoning detail
        self.usage: Json = {}
        self.finish_reason = ""
        self.has_started = False
        self.is_complete = False

    def feed_event(self, data: bytes) -> None:
        if data != STREAM_END_MARKER:
            self._add_chunk(data, is_streamed=True)
        elif self.has_started:
            self.is_complete = True

    def feed_document(self, body: bytes) -> None:
        self._add_chunk(body, is_streamed=False)
        if self.has_started:
            self.is_complete = True

    def decode_error_response(self, status: int, headers: Mapping[str, str], body: bytes) -> Replied:
        self._handle_error(status, headers, body)
        return self.finish()

    def _add_raw_content(self, content: str) -> None:
        detector = None if self.reasoning_fragments else self.prefilled_tag_detector
        if detector and (tagged_content := detector.feed(content)):  # the text so far was reasoning
            content = tagged_content
            self.text_fragments.clear()
            self.think_tag_splitter = ThinkTagSplitter()
            self.text_call_filter = self.text_call_filter and self.call_filter_class(self.context)
        self._add_content(*self.think_tag_splitter.feed(content))

    def _add_content(self, reasoning: str, text: str) -> None:
        if reasoning:
            self.has_tagged_reasoning = True
            self._add_reasoning(reasoning)
        self._add_text(self.text_call_filter.feed(text) if self.text_call_filter else text)

    def _add_text(self, text: str) -> None:
        if text:
            self.text_fragments.append(text)
            self.emit(TextDelta(text))

    def _add_reasoning(self, text: str) -> None:
        self.reasoning_fragments.append(text)
        self.emit(ReasoningDelta(text))

    def _add_chunk(self, data: bytes, is_streamed: bool) -> None:
        chunk = _decode_chunk(data)
        self.response_id = self.response_id or str(chunk.id or "")
        self.response_model = self.response_model or str(chunk.model or "")
        if chunk.usage:
            self.usage = chunk.usage
        elif chunk.x_groq:
            self.usage = chunk.x_groq.get("usage") or self.usage
        if chunk.error or chunk.object == "error":
            self._handle_error(200, {}, data)
            return
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.index:  # only the first choice is used
            return
        if choice.error:
            self._handle_error(200, {}, encode({"error": choice.error}))
            return
        delta = choice.delta
        if delta is None and not self.has_started:  # a message beside or after the deltas only repeats them
            delta = choice.message
        if delta:
            self.has_started = True
            self._add_delta(delta, is_streamed)
        if choice.finish_reason:
            # OpenRouter reports `tool_calls` also for a call that the token limit cut off.
            native_reason = choice.native_finish_reason or ""
            is_cut_off = classify_stop_reason(native_reason) == "cut_off"
            self.finish_reason = native_reason if is_cut_off else choice.finish_reason
            self.is_complete = True

    def _handle_error(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        if classify_stop_reason(self.finish_reason) == "cut_off":  # OpenRouter repeats this finish reason as an error
            return
        if b"tool_use_failed" not in body:
            raise classify_error_response(status, headers, body)
        # Groq validates calls itself. Decoded as a reply, the invalid call gets the normal validation error.
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            rejected_call = msgspec.json.decode(msgspec.json.decode(body)["error"]["failed_generation"])
            call = Call("", str(rejected_call["name"]), serialize_arguments(rejected_call["arguments"]))
            self.call_assembler = CallAssembler(self.context)
            self.call_assembler.add_calls([call])
            self.is_complete = True
            return
        raise Failure(str(classify_error_response(status, headers, body)), retry_after=0)

    def _add_delta(self, delta: _Delta, is_streamed: bool) -> None:
        reasoning = delta.reasoning_content or delta.reasoning
        if reasoning:
            self.native_fields["reasoning_content" if delta.reasoning_content else "reasoning"] = None
            self._add_reasoning(reasoning)
        for detail in delta.reasoning_details or ():
            self._add_reasoning_detail(detail, is_streamed)
            detail_text = detail.get("text") or detail.get("summary")
            if detail_text and not reasoning:
                self._add_reasoning(detail_text)
        if content := delta.content:
            if isinstance(content, str):
                self._add_raw_content(content)
            else:
                self._add_content_parts(content)
        if delta.refusal:
            self.refusal_fragments.append(delta.refusal)
        if isinstance(delta.annotations, list):
            self.annotations += delta.annotations
        if delta.extra_content:
            self.native_fields["extra_content"] = delta.extra_content
        for call_delta in delta.tool_calls or ():
            self.call_assembler.add_delta(call_delta, is_streamed)

    def _add_content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "text":
                self._add_raw_content(part["text"])
                continue
            native_parts = self.native_fields.setdefault("content", [])
            if part.get("type") != "thinking":
                native_parts.append(part)
                continue
            self._add_reasoning("".join([fragment.get("text", "") for fragment in part["thinking"]]))
            if not (native_parts and native_parts[0].get("type") == "thinking"):
                native_parts.insert(0, {})
            native_parts[0] |= omit_keys(part, "thinking")

    def _add_reasoning_detail(self, detail: Json, is_streamed: bool) -> None:
        previous = self.detail_groups[-1][-1] if is_streamed and self.detail_groups else {}
        has_same_key = all(previous.get(key) == detail.get(key) for key in ("type", "index"))
        is_previous_complete = previous.get("data") or (previous.get("signature") and detail.get("text"))
        if previous and has_same_key and not is_previous_complete:
            self.detail_groups[-1].append(detail)
        else:
            self.detail_groups.append([detail])

    def get_partial_output(self) -> str:
        arguments = [call.arguments for call in self.call_assembler.calls]
        buffered_text = self.text_call_filter.get_buffered_text() if self.text_call_filter else ""
        return "".join(
            [*self.reasoning_fragments, *self.text_fragments, buffered_text, *self.refusal_fragments, *arguments]
        )

    def get_usage(self) -> Usage:
        usage = self.usage
        input_tokens = read_token_count(usage, "prompt_tokens")
        # Gemini and xAI count reasoning in `total_tokens`, but not in `completion_tokens`.
        output_tokens = max(
            read_token_count(usage, "completion_tokens"), read_token_count(usage, "total_tokens") - input_tokens
        )
        cache_read_tokens = (
            read_token_count(usage, "prompt_tokens_details", "cached_tokens")
            or read_token_count(usage, "prompt_cache_hit_tokens")
            or read_token_count(usage, "num_cached_tokens")
            or read_token_count(usage, "cached_tokens")
        )
        cache_write_tokens = read_token_count(usage, "prompt_tokens_details", "cache_write_tokens")
        return Usage(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens)

    def finish(self) -> Replied:
        if not self.is_complete:
            raise create_truncation_failure()
        stop, detail = self._get_stop_reason()
        self._flush_content()
        text = "".join(self.text_fragments)
        reasoning = "".join(self.reasoning_fragments)
        calls = restore_calls(self.call_assembler.finish(), self.context.prefix.callable_tools)
        protocol = ""
        native = NULL
        if skeleton := self._build_skeleton(reasoning):
            protocol = PROTOCOL_NAME
            native = pack_blocks(skeleton)
        return Replied(
            text,
            reasoning,
            calls,
            stop,
            detail,
            self.get_usage(),
            read_reported_cost(self.usage),
            protocol,
            native,
            citations=_read_citations(self.annotations, text) if self.annotations else (),
            response_id=self.response_id,
            response_model=self.response_model,
        )

    def _flush_content(self) -> None:
        self._add_content(*self.think_tag_splitter.flush())
        if self.text_call_filter:
            parsed_calls = restore_calls(self.call_assembler.finish(), self.context.prefix.callable_tools)
            calls, text = self.text_call_filter.finish(parsed_calls)
            self.text_call_filter = None
            self.call_assembler.add_calls(calls)
            self._add_text(text)

    def _get_stop_reason(self) -> tuple[StopReason, str]:
        """Return the stop reason, and the provider's description of it."""
        if normalize_stop_reason(self.finish_reason) in ERROR_FINISH_REASONS:
            raise Failure(f"The server aborted the reply (finish_reason is {self.finish_reason}).")
        if self.refusal_fragments:
            return "refused", "".join(self.refusal_fragments)
        stop = classify_stop_reason(self.finish_reason or "stop")
        return stop, "" if stop == "done" else self.finish_reason

    def _build_skeleton(self, reasoning: str) -> Json:
        skeleton = self.native_fields
        if self.detail_groups:  # the details contain the reasoning too
            skeleton = omit_keys(skeleton, *PLAIN_REASONING_KEYS)
            skeleton["reasoning_details"] = [
                strip_text(_merge_detail_fragments(group), "text", reasoning) for group in self.detail_groups
            ]
        calls = self.call_assembler.calls
        if any(call.extra_fields for call in calls):
            skeleton["tool_calls"] = [call.extra_fields for call in calls]
        if calls and self.has_tagged_reasoning and not skeleton:  # the model needs it to continue after the results
            skeleton[THINK_TAGS_KEY] = True
        return skeleton


def _read_citations(annotations: list[Any], text: str) -> tuple[Citation, ...]:
    citations = []
    for annotation in annotations:
        source = annotation.get("url_citation") if isinstance(annotation, dict) else None
        if isinstance(source, dict) and source.get("url"):
            passage = source.get("content") or text[source.get("start_index") or 0 : source.get("end_index") or 0]
            citations.append(Citation(str(source["url"]), str(source.get("title") or ""), str(passage)))
    return tuple(dict.fromkeys(citations))


def _merge_detail_fragments(fragments: list[Json]) -> Json:
    merged = fragments[0] | {key: value for fragment in fragments for key, value in fragment.items() if value}
    for key in ("text", "summary"):
        if key in merged:
            merged[key] = "".join([fragment.get(key) or "" for fragment in fragments])
    return merged
