"""Stores the result of a lookup in genai-prices, so that a later process need not import that package."""

import os
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import msgspec

from .._internal.atomic_write import replace_atomically
from .._internal.cache_paths import get_cache_root
from .prices import ListedPrice

CACHE_ERRORS = (OSError, RuntimeError, msgspec.DecodeError)  # RuntimeError: the user has no home directory


class Listing(msgspec.Struct, frozen=True):
    source_identity: str
    price: ListedPrice | None
    context_window: int | None


def read_listing(provider_id: str, model_name: str) -> Listing | None:
    """Return None unless the installed versions of genai-prices and loopbook stored a listing for this model."""
    with suppress(*CACHE_ERRORS):
        listing = msgspec.json.decode(_build_path(provider_id, model_name).read_bytes(), type=Listing)
        if listing.source_identity == _compute_source_identity():
            return listing
    return None


def write_listing(provider_id: str, model_name: str, price: ListedPrice | None, context_window: int | None) -> None:
    with suppress(*CACHE_ERRORS), replace_atomically(_build_path(provider_id, model_name)) as path:
        path.write_bytes(msgspec.json.encode(Listing(_compute_source_identity(), price, context_window)))


def _build_path(provider_id: str, model_name: str) -> Path:
    return get_cache_root() / "prices" / _compute_digest((provider_id, model_name))


def _compute_source_identity() -> str:
    """Identify the files that have the table and the lookup. An installation changes their status."""
    spec = find_spec("genai_prices")
    if spec is None or spec.origin is None:
        raise FileNotFoundError("genai_prices has no source file.")
    paths = [Path(spec.origin).with_name("data.py"), Path(__file__).with_name("catalog.py")]
    return _compute_digest([(status.st_ino, status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)])


def _compute_digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()
