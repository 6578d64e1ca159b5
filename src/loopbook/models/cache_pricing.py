"""What a model's prompt cache costs and how long it lasts, for the decision when to evict old results."""

import re
from collections.abc import Mapping
from typing import Any

from ..core.events import CachePricing
from ..core.messages import Usage
from .model import Model

TYPICAL_READ_RATIO = 0.1 / 1.25  # for a model whose price is unknown
BREAKPOINT_TTL_SECONDS = 300
AUTOMATIC_TTL_SECONDS = 3_600  # providers that cache automatically guarantee no lifetime, so this errs high
SAMPLE_TOKENS = 10_000

_DURATION = re.compile(r"(\d+)([mh])")
_SECONDS_PER_UNIT = {"m": 60, "h": 3_600}


def build_cache_pricing(model: Model) -> CachePricing:
    """A free or self-hosted model gets a ratio of 0 and no expiry: a rewrite costs time and saves nothing."""
    read_cost = model.compute_cost(Usage(SAMPLE_TOKENS, cache_read_tokens=SAMPLE_TOKENS))
    write_cost = model.compute_cost(Usage(SAMPLE_TOKENS, cache_write_tokens=SAMPLE_TOKENS))
    is_self_hosted = not (model.host.requires_key or model.host.price_provider_id)
    if write_cost == 0 or (write_cost is None and is_self_hosted):
        return CachePricing(0.0, None, matches_any_prefix=True)
    read_ratio = min(1.0, round(read_cost / write_cost, 4)) if read_cost is not None and write_cost else None
    extra = model.protocol.options.extra
    has_breakpoints = "cache_control" in extra or "cache_control" in model.protocol.list_optional_features()
    default_ttl = BREAKPOINT_TTL_SECONDS if has_breakpoints else AUTOMATIC_TTL_SECONDS
    return CachePricing(
        TYPICAL_READ_RATIO if read_ratio is None else read_ratio,
        _find_requested_ttl(extra) or default_ttl,
        matches_any_prefix=not has_breakpoints,
    )


def _find_requested_ttl(extra: Mapping[str, Any]) -> int | None:
    """Return the lifetime in seconds that the extra fields of the request ask for, such as "1h"."""
    options = [extra.get("cache_control"), extra.get("prompt_cache_options")]
    durations = [option.get("ttl") for option in options if isinstance(option, Mapping)]
    for duration in (*durations, extra.get("prompt_cache_retention")):
        if match := _DURATION.fullmatch(str(duration)):
            return int(match[1]) * _SECONDS_PER_UNIT[match[2]]
    return None
