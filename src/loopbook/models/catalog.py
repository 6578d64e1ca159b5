"""Looks up a model's price and context window in the genai-prices package."""

import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from ..core.messages import Usage
from .catalog_cache import read_listing, write_listing
from .prices import ListedPrice, TieredRate

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# OpenRouter charges the vendor's price for a proprietary model. Open models and `:variant` ids have other prices.
VENDOR_PRICED_PATTERN = re.compile(r"(?P<vendor>openai|anthropic|google|x-ai)/(?!gpt-oss|gemma)(?P<name>[\w.-]+)")


class CatalogEntry(Struct, frozen=True):
    """The listed properties of a model. An unknown property is None."""

    price: Callable[[Usage], float] | None = None
    context_window: int | None = None


@cache
def find_catalog_entry(provider_id: str, model_name: str) -> CatalogEntry:
    # A program that has imported the package may have replaced its table.
    uses_cache = "genai_prices" not in sys.modules
    if uses_cache and (listing := read_listing(provider_id, model_name)):
        return CatalogEntry(listing.price, listing.context_window)
    matches = (_find_model(*ids) for ids in _list_equivalent_ids(provider_id, model_name))
    model = next(filter(None, matches), None)
    if model and not _has_constant_price(model):
        return CatalogEntry(lambda usage: get_current_price(model)(usage), model.context_window)
    price = get_current_price(model) if model else None
    context_window = model.context_window if model else None
    if uses_cache:
        write_listing(provider_id, model_name, price, context_window)
    return CatalogEntry(price, context_window)


def _list_equivalent_ids(provider_id: str, model_name: str) -> Iterator[tuple[str, str]]:
    """Yield the provider and model ids under which the table may list this model's price, best first."""
    yield provider_id, model_name
    if provider_id == "aws":
        yield from ((provider_id, versioned_id) for versioned_id in _list_versioned_bedrock_ids(model_name))
    elif provider_id == "openrouter" and (match := VENDOR_PRICED_PATTERN.fullmatch(model_name)):
        vendor = match["vendor"]
        yield vendor, match["name"].replace(".", "-") if vendor == "anthropic" else match["name"]


def _list_versioned_bedrock_ids(model_name: str) -> Iterator[str]:
    """Yield `model_name` with each date and version suffix that the table has for it."""
    from genai_prices.data_snapshot import get_snapshot

    vendor_and_model = re.sub(r"^[a-z-]+\.(?=[a-z]+\.[a-z])", "", model_name)
    pattern = re.compile(rf"(?:global\.|regional\.)?{re.escape(vendor_and_model)}((?:-\d{{8}})?-v?\d+:\d+)")
    for model in get_snapshot().find_provider(None, "aws", None).models:
        if match := pattern.fullmatch(model.id):
            yield model_name + match[1]


def _find_model(provider_id: str, model_name: str) -> ModelInfo | None:
    import genai_prices  # slow to import

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=0), model_name, provider_id=provider_id).model
    except LookupError:
        return None


def _has_constant_price(model: ModelInfo) -> bool:
    """Return False if the price depends on the time of day, or changes on a future date."""
    from genai_prices.types import StartDateConstraint

    constraints = [price.constraint for price in model.prices] if isinstance(model.prices, list) else []
    now = datetime.now(UTC)
    return all(item is None or (isinstance(item, StartDateConstraint) and item.active(now)) for item in constraints)


def get_current_price(model: ModelInfo) -> ListedPrice:
    from genai_prices.types import TieredPrices

    rates = {}
    for name, rate in vars(model.get_prices(datetime.now(UTC))).items():
        if isinstance(rate, Decimal):
            rates[name] = TieredRate(float(rate))
        elif isinstance(rate, TieredPrices):
            rates[name] = TieredRate(float(rate.base), tuple((tier.start, float(tier.price)) for tier in rate.tiers))
    return ListedPrice(rates)
