"""Token prices: those that the user sets, and those that the price table lists."""

import math
from dataclasses import dataclass

from msgspec import Struct

from ..core.messages import Usage
from ..errors import UsageError


@dataclass(frozen=True)
class Price:
    """A model's prices, in US dollars per million tokens.

    Attributes:
        input: The price of input tokens that are neither read from nor written to the prompt cache.
        output: The price of output tokens, including reasoning.
        cache_read: The price of input tokens read from the prompt cache. Defaults to `input`.
        cache_write: The price of input tokens written to the prompt cache. Defaults to `input`.

    Raises:
        UsageError: A price is not a finite, non-negative number.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cache_read or 0, self.cache_write or 0):
            if not (isinstance(rate, int | float) and 0 <= rate < math.inf):
                raise UsageError(f"A price must be a non-negative number of dollars per million tokens, not {rate!r}.")

    def __call__(self, usage: Usage) -> float:
        """Compute the cost of a request.

        Args:
            usage: The request's token counts.

        Returns:
            The cost in US dollars.
        """
        read_rate = self.input if self.cache_read is None else self.cache_read
        write_rate = self.input if self.cache_write is None else self.cache_write
        uncached_tokens = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        cache_cost = usage.cache_read_tokens * read_rate + usage.cache_write_tokens * write_rate
        return (uncached_tokens * self.input + cache_cost + usage.output_tokens * self.output) / 1e6


class TieredRate(Struct, frozen=True):
    """`tiers` has the rate for a prompt above each number of tokens, in ascending order."""

    base: float
    tiers: tuple[tuple[int, float], ...] = ()


class ListedPrice(Struct, frozen=True):
    """A model's rates by their names in genai-prices, whose own `calc_price` validates the table on each call."""

    rates: dict[str, TieredRate]

    def __call__(self, usage: Usage) -> float:
        prompt_tokens = max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens)

        def get_rate(name: str, default: float = 0.0) -> float:
            rate = self.rates.get(name)
            if rate is None:
                return default
            return next((value for start, value in reversed(rate.tiers) if prompt_tokens > start), rate.base)

        input_rate = get_rate("input_mtok")
        cache_rates = get_rate("cache_read_mtok", input_rate), get_rate("cache_write_mtok", input_rate)
        return Price(input_rate, get_rate("output_mtok"), *cache_rates)(usage) + get_rate("requests_kcount") / 1_000
