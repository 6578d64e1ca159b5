"""Computes the cost of requests, and estimates it where the server reports no usage."""

import math

from msgspec.structs import replace

from ..core.events import Replied
from ..core.messages import Usage
from ..core.tokens import estimate_text_tokens
from .model import Model

TYPICAL_REPLY_TOKENS = 500


def estimate_request_cost(model: Model, prompt_tokens: int) -> float:
    """Return the cost of an uncached prompt and a typical reply."""
    reply_tokens = min(model.max_tokens or TYPICAL_REPLY_TOKENS, TYPICAL_REPLY_TOKENS)
    cost_without_cache = model.compute_cost(Usage(prompt_tokens, reply_tokens))
    cost_with_cache_write = model.compute_cost(Usage(prompt_tokens, reply_tokens, cache_write_tokens=prompt_tokens))
    return max(cost_without_cache or 0.0, cost_with_cache_write or 0.0)


def compute_affordable_tokens(model: Model, available_cost: float) -> int | None:
    """Return the output token limit that a cost limit implies, or None if the model's own limit is lower.

    `available_cost` is what remains of the cost limit after `estimate_request_cost`.
    """
    cost_per_token = (model.compute_cost(Usage(0, 1_000)) or 0.0) / 1_000
    if not cost_per_token:
        return None
    token_count = TYPICAL_REPLY_TOKENS + max(0, int(available_cost / cost_per_token))
    return token_count if token_count < (model.max_tokens or model.protocol.get_default_max_tokens()) else None


def compute_failure_cost(model: Model, usage: Usage, search_count: int) -> float | None:
    """A failed attempt that used no tokens has no token cost, even if the model's price is unknown."""
    token_cost = model.compute_cost(usage) if usage.total_tokens else 0.0
    return None if token_cost is None else token_cost + search_count * model.protocol.get_search_price()


def add_reply_cost(reply: Replied, model: Model, prompt_tokens: int) -> Replied:
    """Return `reply` with its cost. Without reported usage, store estimates for the limits to count."""
    cost = _compute_reply_cost(reply, model)
    if reply.usage.total_tokens:
        return replace(reply, cost=cost)
    output = "".join([reply.reasoning, reply.text, *(call.arguments for call in reply.calls)])
    estimated_usage = Usage(prompt_tokens, math.ceil(estimate_text_tokens(output)))
    estimated_cost = 0.0
    if cost is None:
        estimated_cost = max(estimate_request_cost(model, prompt_tokens), model.compute_cost(estimated_usage) or 0.0)
        estimated_cost += _compute_search_fee(reply, model)
    return replace(reply, cost=cost, estimated_tokens=estimated_usage.total_tokens, estimated_cost=estimated_cost)


def _compute_reply_cost(reply: Replied, model: Model) -> float | None:
    """The user's price takes precedence over the cost that the host reports, and that over the price table."""
    if reply.cost is not None and not model.price:
        return reply.cost
    if not reply.usage.total_tokens and model.compute_cost(Usage(1, 1)):  # unreported usage is unknown, not free
        return None
    token_cost = model.compute_cost(reply.usage)
    return None if token_cost is None else token_cost + _compute_search_fee(reply, model)


def _compute_search_fee(reply: Replied, model: Model) -> float:
    return reply.billed_search_count * model.protocol.get_search_price()
