"""A ddgs client that treats an HTTP error as a failure. The default client reports it as an empty result."""

from functools import partial
from types import SimpleNamespace
from typing import Any

from ddgs.ddgs import DDGS
from ddgs.exceptions import DDGSException


class StatusCheckingClient(DDGS):
    """Raises `DDGSException` if an engine fails and no other engine has results."""

    def _get_engines(self, category: str, backend: str) -> list[Any]:
        return [
            SimpleNamespace(name=engine.name, provider=engine.provider, search=partial(_search_engine, engine))
            for engine in super()._get_engines(category, backend)
        ]


def _search_engine(engine: Any, query: str, **options: Any) -> Any:
    results = engine.search(query, **options)
    if results is None:
        raise DDGSException(f"{engine.name} returned an empty body or an HTTP status other than 200")
    return results
