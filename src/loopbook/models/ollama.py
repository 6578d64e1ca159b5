"""Reads the context window that an Ollama server allocates to a model, which depends on its video memory."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from . import transport
from .address import Address
from .failures import Failure


class _LoadedModel(msgspec.Struct):
    name: str
    context_length: int | None = None


class _LoadedModels(msgspec.Struct):
    models: list[_LoadedModel]


class _ModelDetails(msgspec.Struct):
    model_info: dict[str, Any]


class OllamaApi:
    """Ollama's own API, for one model. `route` supplies the proxy, the timeout and the TLS settings."""

    def __init__(self, address: Address, route: transport.Route, headers: Mapping[str, str], model_name: str) -> None:
        self._address = address
        self._route = route
        self._headers = headers
        self._model_name = model_name

    async def fetch_context_window(self, known_window: int | None) -> int | None:
        """Return the window in tokens, or `known_window` if the server does not report one."""
        try:
            if self._model_name.endswith((":cloud", "-cloud")):
                return known_window or await self._fetch_maximum_window()
            if known_window and await self._fetch_loaded_window() in (None, known_window):
                return known_window
            # This loads the model as a chat request would. Another client may have loaded it with another window.
            await self._send_request("POST", "generate")
            return await self._fetch_loaded_window() or known_window
        except Failure, msgspec.DecodeError:  # the chat request reports a server that is unavailable
            return known_window

    async def _fetch_loaded_window(self) -> int | None:
        loaded = msgspec.json.decode(await self._send_request("GET", "ps"), type=_LoadedModels)
        names = (self._model_name.lower(), f"{self._model_name.lower()}:latest")
        return next((model.context_length for model in loaded.models if model.name.lower() in names), None)

    async def _fetch_maximum_window(self) -> int | None:
        properties = msgspec.json.decode(await self._send_request("POST", "show"), type=_ModelDetails).model_info
        window = properties.get(f"{properties.get('general.architecture')}.context_length")
        return msgspec.convert(window, int | None)

    async def _send_request(self, method: str, operation: str) -> bytearray:
        """Return the response body, which is empty unless the status is 200."""
        url = self._address.add_query(f"{self._address.base_url.removesuffix('/v1')}/api/{operation}")
        body = msgspec.json.encode({"model": self._model_name}) if method == "POST" else b""
        response_body = bytearray()
        route = replace(self._route, url=url)
        await transport.send_request(route, self._headers, memoryview(body), response_body.extend, method)
        return response_body
