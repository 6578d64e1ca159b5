"""Resolving a journal's location to its `Store`, of which a process has one per database."""

import os
import re
import weakref
from pathlib import Path

from ..errors import MissingExtra, UsageError
from .backends.sqlite import MEMORY, Sqlite
from .store import Store

_POSTGRES_URL = re.compile(r"\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# libpq's `host=... password=...`, or a URL with a mistyped scheme.
_MALFORMED_POSTGRES_URL = re.compile(r"(^|[\s;])(host|dbname|password|service)\s*=|^\s*\w\w+:.*@", re.IGNORECASE)

_open_stores: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()
_secret_urls: dict[str, str] = {}  # by location, the latest URL that had a password


def open_store(location: str | os.PathLike[str] | None) -> Store:
    location = os.fspath(location or os.environ.get("LOOPBOOK_JOURNAL") or _get_default_path())
    if location == MEMORY:
        return Store(Sqlite(MEMORY))
    if _POSTGRES_URL.match(location):
        return _open_postgres_store(location.strip())
    if "://" in location:
        scheme = location.partition("://")[0]
        raise UsageError(f"A journal is a file's path, a postgresql:// URL or {MEMORY!r}, not a {scheme}:// address.")
    if _MALFORMED_POSTGRES_URL.search(location):  # as a file name, its password would be shown everywhere
        raise UsageError("Write a journal on PostgreSQL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    return _open_file_store(str(Path(location).expanduser().resolve()))


def _open_file_store(path: str) -> Store:
    store = _open_stores.get(path)
    if store is None or not store.db.is_current():
        store = Store(Sqlite(path))
        _open_stores[path] = store
    return store


def _open_postgres_store(url: str) -> Store:
    """A `url` without a password stands for the same URL with a password, if this process has been given one."""
    try:
        from .._internal.postgres_address import parse_postgres_url
        from .backends.postgres import Postgres
    except ImportError as error:
        raise MissingExtra("postgres") from error

    address = parse_postgres_url(url)
    location = address.location
    environment_url = os.environ.get("LOOPBOOK_JOURNAL", "").strip()
    has_secrets = address.parameters != parse_postgres_url(location).parameters
    if has_secrets:
        _secret_urls[location] = url
    elif (
        _POSTGRES_URL.match(environment_url)
        and location not in _secret_urls
        and parse_postgres_url(environment_url).location == location
    ):
        _secret_urls[location] = environment_url
    full_url = _secret_urls.get(location, location)
    return _open_stores.get(full_url) or _open_stores.setdefault(
        full_url, Store(Postgres(parse_postgres_url(full_url)))
    )


def _get_default_path() -> Path:
    from platformdirs import user_data_path

    return user_data_path("loopbook", appauthor=False) / "journal.db"
