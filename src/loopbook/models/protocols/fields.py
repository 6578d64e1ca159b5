"""Conversions of single JSON fields that several protocols share."""

import re
from base64 import b64encode
from hashlib import sha256
from typing import Any

from ...core.events import StopReason
from ...core.messages import Call, Media, parse_arguments
from .base import Json, encode

PDF_MEDIA_TYPE = "application/pdf"
MAX_TOOL_NAME_LENGTH = 64
DERIVED_CALL_ID_LENGTH = 9  # Mistral accepts no other length
TICKS_PER_DOLLAR = 1e10
_INVALID_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_WORD_SEPARATOR = re.compile(r"(?<=[a-z])(?=[A-Z])|[ -]")
# Gateways forward the stop reasons of the vendor behind them, so each protocol can receive any of these.
STOP_REASONS: dict[str, StopReason] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"), "done"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call", "function_calls"), "done"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "cut_off"),
    "model_context_window_exceeded": "cut_off",
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened", "refusal"), "refused"),
    **dict.fromkeys(("safety", "sensitive", "recitation", "prohibited_content"), "refused"),
}


def omit_keys(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def normalize_stop_reason(reason: str) -> str:
    """Return `reason` in snake case. Servers also write `STOP`, `toolCalls` and `tool-calls`."""
    return _WORD_SEPARATOR.sub("_", reason.strip()).lower()


def classify_stop_reason(reason: str) -> StopReason:
    """Return the meaning of any vendor's `reason`, in any spelling, or "unknown"."""
    return STOP_REASONS.get(reason) or STOP_REASONS.get(normalize_stop_reason(reason), "unknown")


def strip_control_tokens(name: str) -> str:
    """Return the tool name in `name`. Servers of gpt-oss leak its syntax: `functions.search<|channel|>commentary`."""
    return name.partition("<|")[0].strip().removeprefix("functions.") or name


def sanitize_tool_name(name: str) -> str:
    """A model can call a tool by any name, but servers reject a history that contains an invalid name."""
    return _INVALID_NAME_CHARACTER.sub("_", name)[:MAX_TOOL_NAME_LENGTH] or "_"


def sanitize_arguments(call: Call) -> str:
    """Servers reject a history whose arguments are not a JSON object. The call's result reports the actual error."""
    if call.arguments.strip() and parse_arguments(call.arguments) is not None:
        return call.arguments
    return "{}"


def sanitize_call_id(call_id: str, allowed: re.Pattern[str]) -> str:
    """Return `call_id` if it matches `allowed`, or else a hash of it that every host accepts."""
    if allowed.fullmatch(call_id):
        return call_id
    return sha256(call_id.encode()).hexdigest()[:DERIVED_CALL_ID_LENGTH]


def serialize_arguments(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def encode_base64(media: Media) -> str:
    return b64encode(media.data).decode()


def build_media_url(media: Media) -> str:
    return media.url or f"data:{media.type};base64,{encode_base64(media)}"


def read_token_count(usage: Json, *path: str) -> int:
    """Return the count at `path` in `usage`. A null or missing count is 0."""
    value: Any = usage
    for key in path:
        value = value and value.get(key)
    return max(0, int(value or 0))


def read_reported_cost(usage: Json) -> float | None:
    """Return the cost in US dollars, which OpenRouter, xAI and Perplexity report."""
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    elif usage.get("is_byok") is not False:  # with the user's own upstream key, `cost` is only the router's fee
        ticks = usage.get("cost_in_usd_ticks")
        cost = ticks and ticks / TICKS_PER_DOLLAR
    if isinstance(cost, int | float) and cost >= 0:
        return float(cost)
    return None
