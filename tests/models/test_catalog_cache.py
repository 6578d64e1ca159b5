"""Each lookup has its own process, because the cache applies only before genai-prices is imported."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

LOOKUP = """
import json, sys
from loopbook import Usage
from loopbook.models.catalog import find_catalog_entry
entry = find_catalog_entry(*sys.argv[1:])
costs = entry.price and [entry.price(Usage(1_110, 7, 1_000, 100)), entry.price(Usage(900_000, 7))]
print(json.dumps([[costs, entry.context_window], "genai_prices" in sys.modules]))
"""


@pytest.fixture(autouse=True)
def cache_directory(isolated_environment, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def look_up(provider_id="google", model_name="gemini-2.5-pro", prelude=""):
    """Return the costs and the context window, and whether the package was imported."""
    return json.loads(subprocess.check_output([sys.executable, "-c", prelude + LOOKUP, provider_id, model_name]))


@pytest.mark.parametrize("model_name", ["gemini-2.5-pro", "unheard-of"])
def test_second_process_gets_the_same_entry_without_the_import(model_name):
    entry, is_imported = look_up(model_name=model_name)
    assert is_imported and (entry[0] is None) == (model_name == "unheard-of")
    assert look_up(model_name=model_name) == [entry, False]


@pytest.mark.parametrize("content", ["{", '{"source_identity": "other", "price": null, "context_window": 1}'])
def test_damaged_or_outdated_file_is_replaced(cache_directory, content):
    entry, _ = look_up()
    [path] = (cache_directory / "prices").iterdir()
    path.write_text(content)
    assert [look_up(), look_up()] == [[entry, True], [entry, False]]


def test_lookup_works_without_a_writable_cache(cache_directory):
    cache_directory.write_text("not a directory")
    [costs, _], is_imported = look_up()
    assert is_imported and min(costs) > 0


def test_replaced_table_is_neither_overridden_nor_stored():
    prelude = """
from decimal import Decimal
import genai_prices
model = genai_prices.calc_price(genai_prices.Usage(input_tokens=0), "gemini-2.5-pro", provider_id="google").model
model.prices = genai_prices.types.ModelPrice(input_mtok=Decimal(10))
"""
    [costs, _], _ = look_up(prelude=prelude)
    assert costs[1] == pytest.approx(9)
    assert look_up()[0][0] != costs
    assert look_up(prelude=prelude)[0][0] == costs


def test_price_that_depends_on_the_time_of_day_is_not_stored(cache_directory):
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TimeOfDateConstraint

    provider_id, model_name = next(
        (provider.id, model.id)
        for provider in get_snapshot().providers
        for model in provider.models
        if isinstance(model.prices, list)
        and any(isinstance(price.constraint, TimeOfDateConstraint) for price in model.prices)
    )
    [costs, _], _ = look_up(provider_id, model_name)
    assert min(costs) > 0 and not cache_directory.exists()
