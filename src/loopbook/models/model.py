"""`Model`: a model's name, endpoint, credentials and settings."""

import copy
import re
import ssl
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self
from weakref import WeakKeyDictionary

from .._internal import threads
from .._internal.proxies import get_proxy_url
from ..core.events import Endpoint
from ..core.messages import Usage
from ..core.prefix import PromptPrefix
from ..core.sink import Blob, make_blob
from ..errors import UsageError
from . import settings, transport
from .address import Address
from .catalog import CatalogEntry, find_catalog_entry
from .credentials.resolved import ApiKey, Credentials
from .failures import Failure
from .prices import Price
from .protocols.base import ProtocolOptions, ReasoningEffort, WireProtocol
from .providers import HOSTS, OPENAI_MODEL_PATTERN, find_default_model_name


class Model:
    """A language model, and the settings for sending requests to it.

    Args:
        name: The model as `host:name`. Defaults to `LOOPBOOK_MODEL`, then to the default model of the first host
            whose API key is set, then to `local`.
        base_url: The server's base URL. Defaults to the host's environment variable, then to the vendor's URL.
        api_key: The API key, or a sync or async function that returns it before each request. Defaults to the host's
            environment variable, then to its cloud's default credentials. Neither is sent to a different origin given
            in `base_url`.
        context_window: The context window in tokens. Defaults to the value in the price table.
        max_tokens: The maximum number of output tokens per reply, including reasoning.
        stream: Whether to stream responses. The transcript is the same either way.
        strict: Whether the provider constrains tool arguments to their schemas, where it supports that.
        temperature: The sampling temperature. Defaults to the provider's. Many reasoning models reject it.
        reasoning_effort: "none", "minimal", "low", "medium", "high", "xhigh" or "max". Defaults to the provider's.
        requests_per_minute: The limit on the request rate, shared by this process's runs on this model and key.
        tokens_per_minute: The limit on the token rate, shared in the same way.
        max_concurrency: The limit on the number of requests in flight, shared in the same way.
        retries: The maximum number of retries per request after transient failures. Defaults to retrying by time.
        retry_seconds: How long to retry a request after transient failures. Defaults to 120, or to 10 if a fallback
            model remains or the server is unreachable. With `retries`, it defaults to no time limit.
        timeout: The read timeout: the maximum number of seconds without data from the server.
        price: The token prices. Defaults to the price table.
        headers: Additional headers for each request. The journal stores only their names.
        ssl_context: The TLS settings. Defaults to the system's trust store, with the client certificate that
            `LOOPBOOK_CLIENT_CERT` names.
        extra: Additional fields for each request body. They override loopbook's fields, except that `tools` are
            appended and Gemini's `generationConfig` is merged. The journal stores them, so they must contain no secret.

    Attributes:
        name: The resolved name, as `host:name` or `local`.
        retries: The maximum number of retries per request, or None.
        retry_seconds: The time limit on the retries of a request, or None for the default.
        requests_per_minute: The limit on the request rate, or None.
        tokens_per_minute: The limit on the token rate, or None.
        max_concurrency: The limit on the number of requests in flight, or None.
        timeout: The read timeout in seconds.
        max_tokens: The output token limit, or None for the default.
        price: The prices that were passed, or None to use the price table.
        headers: The additional headers, with lowercase names.

    Raises:
        UsageError: `name` has an unknown host, or another argument is invalid.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        context_window: int | None = None,
        max_tokens: int | None = None,
        stream: bool = True,
        strict: bool = True,
        temperature: float | None = None,
        reasoning_effort: ReasoningEffort | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        max_concurrency: int | None = None,
        retries: int | None = None,
        retry_seconds: float | None = None,
        timeout: float = 600,
        price: Price | None = None,
        headers: Mapping[str, str] | None = None,
        ssl_context: ssl.SSLContext | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        selected_name = name or find_default_model_name()
        self.name = selected_name or "local"
        self._is_explicit = selected_name is not None
        host_name, _, model_name = self.name.partition(":")
        if host_name not in HOSTS or not (model_name or host_name == "local"):
            raise UsageError(f"{self.name!r} is not a model. Write host:name, with a host from: {', '.join(HOSTS)}.")
        settings.validate_non_negative(retries=retries, retry_seconds=retry_seconds)
        settings.validate_positive(
            timeout=timeout, requests_per_minute=requests_per_minute, tokens_per_minute=tokens_per_minute
        )
        settings.validate_counts(max_tokens=max_tokens, context_window=context_window, max_concurrency=max_concurrency)
        settings.validate_sampling(temperature, reasoning_effort)
        if not isinstance(ssl_context, ssl.SSLContext | None):
            raise UsageError(f"Model(ssl_context=...) must be an ssl.SSLContext, not {type(ssl_context).__name__}.")
        self.host = HOSTS[host_name].select_variant(model_name)
        self.retries = retries
        self.retry_seconds = retry_seconds
        self.timeout = timeout
        self.max_tokens = max_tokens
        self.requests_per_minute = requests_per_minute
        self.tokens_per_minute = tokens_per_minute
        self.max_concurrency = max_concurrency
        self.price = price
        self._context_window = context_window or self.host.get_context_window()
        self._server_window: int | None = None
        self._ssl_context = ssl_context
        self._address = Address(
            base_url or self.host.get_environment_url(), self.host.path, self.host.get_default_url()
        )
        url = self._address.base_url
        self._credentials = Credentials(self.host, url, api_key, headers or {})
        self.headers = self._credentials.headers
        self._options = ProtocolOptions(
            host=host_name,
            name=model_name,
            base_url=url,
            stream=stream,
            max_tokens=max_tokens,
            extra=settings.normalize_extra(extra or {}),
            context_window=context_window,
            key_header=self._credentials.key_header,
            strict=strict,
            temperature=temperature,
            reasoning_effort=reasoning_effort,
        )
        self._proxy_url = get_proxy_url(url) if url else None
        self._head_blobs: WeakKeyDictionary[PromptPrefix, list[Blob]] = WeakKeyDictionary()

    def redact(self, text: str, key: str | None = None) -> str:
        """Remove credentials from a server's error text.

        Args:
            text: The error message or response body.
            key: The API key that was sent.

        Returns:
            `text` without `key`, the other credentials and the private parts of the base URL.
        """
        return self._credentials.redact(self._address.redact(text), key)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def validate(self) -> None:
        """Verify, without sending a request or looking up cloud credentials, that the model is fully configured.

        Raises:
            UsageError: The base URL or the API key is missing, or the embedded model is unavailable.
        """
        if self._options.host == "local":
            from . import local

            local.check_availability(self._options.name, is_explicit=self._is_explicit)
        elif not self._options.base_url:
            raise UsageError(f"{self.name} needs a base URL: set {self.host.location_variable} or pass base_url.")
        else:
            self._credentials.validate(self.name)

    async def start_embedded_server(self) -> None:
        """Start the embedded server, if this model uses it and it is not running.

        Raises:
            LoopbookError: The weights cannot be downloaded or loaded.
        """
        if self._options.host == "local" and not self._options.base_url:
            from . import local

            url, key = await threads.run_in_thread(lambda: local.start_server(self._options.name, self.context_window))
            self._credentials.api_key = key
            self._options = replace(self._options, base_url=url)
            self.protocol.options = self._options

    async def load_cached_prefix(self, prefix: PromptPrefix) -> None:
        """Restore the embedded model's state after `prefix` from disk, or else compute and store it.

        Args:
            prefix: The system prompt and the tools, which must contain no text of a run. Other models ignore it.
        """
        if self._options.host == "local":
            from . import local

            request_body = self.protocol.encode_head(prefix) + b"]}"
            await threads.run_in_thread(lambda: local.load_prefix(self._options.base_url, request_body))

    async def discover_context_window(self) -> None:
        """Read `context_window` from the server, if the host is Ollama and none was passed. This loads the model."""
        if self._options.host == "ollama" and not self._options.context_window:
            from .ollama import OllamaApi

            with suppress(Failure):  # the chat request reports a failure to get the key
                headers = self._build_headers(await self.get_api_key())
                api = OllamaApi(self._address, self._route, headers, self._options.name)
                self._server_window = await api.fetch_context_window(self._server_window)

    def with_sampling(self, temperature: float | None, reasoning_effort: ReasoningEffort | None) -> Self:
        """Copy the model. Each argument that is not None replaces the model's own.

        Args:
            temperature: The sampling temperature.
            reasoning_effort: The reasoning effort.

        Returns:
            The copy.

        Raises:
            UsageError: An argument is invalid.
        """
        settings.validate_sampling(temperature, reasoning_effort)
        return self._copy_with_options(
            temperature=self._options.temperature if temperature is None else temperature,
            reasoning_effort=reasoning_effort or self._options.reasoning_effort,
        )

    def without_features(self, features: frozenset[str]) -> Self:
        """Return a copy whose requests omit the optional `features` of its protocol."""
        return self._copy_with_options(dropped_features=self._options.dropped_features | features)

    def _copy_with_options(self, **changes: Any) -> Self:
        model = copy.copy(self)
        model._options = replace(self._options, **changes)
        model._head_blobs = WeakKeyDictionary()
        vars(model).pop("protocol", None)
        return model

    @cached_property
    def protocol(self) -> WireProtocol:
        """The wire protocol that encodes this model's requests."""
        module_name, _, class_name = self.host.protocol.partition(":")
        protocol_class = getattr(import_module(f"{__package__}.{module_name}"), class_name)
        protocol: WireProtocol = protocol_class(self._options)
        return protocol

    def get_head_blobs(self, prefix: PromptPrefix) -> list[Blob]:
        """Return the start of every request body, cached per prefix.

        Args:
            prefix: The system prompt and the tool declarations.

        Returns:
            The bytes, split so that the system prompt is the same blob for every model.
        """
        if prefix not in self._head_blobs:
            system = prefix.blobs[0]
            before, match, after = self.protocol.encode_head(prefix).partition(system.data)
            self._head_blobs[prefix] = [make_blob(before), system, make_blob(after)] if match else [make_blob(before)]
        return self._head_blobs[prefix]

    @property
    def endpoint(self) -> Endpoint:
        """The URL and headers as the journal stores them, with a shell variable in place of each credential."""
        credentials = self._credentials
        has_key = credentials.api_key or credentials.cloud
        headers = self.protocol.build_headers(f"${credentials.key_variable}" if has_key else None)
        headers |= {name: "$" + re.sub(r"\W", "_", name).upper() for name in self.headers}
        url = self._address.build_public_url(self.protocol.build_url())
        return Endpoint(self.name, url, headers)

    @cached_property
    def _catalog_entry(self) -> CatalogEntry:
        options = self._options
        if options.host == "local":
            return CatalogEntry(Price(0, 0))
        # openai-chat can point to any server, and OpenAI's prices apply only to OpenAI's models.
        is_third_party = options.host == "openai-chat" and not OPENAI_MODEL_PATTERN.match(options.name)
        if self.host.price_provider_id is None or is_third_party:
            return CatalogEntry()
        return find_catalog_entry(self.host.price_provider_id, options.name.removeprefix("models/"))

    @property
    def context_window(self) -> int | None:
        """The context window in tokens, or None if it is unknown."""
        return self._server_window or self._context_window or self._catalog_entry.context_window

    def compute_cost(self, usage: Usage) -> float | None:
        """Compute the cost of a request.

        Args:
            usage: The request's token counts.

        Returns:
            The cost in US dollars, or None if the model's price is unknown.
        """
        price = self.price or self._catalog_entry.price
        return price(usage) if price else None

    async def get_api_key(self) -> str | None:
        """Resolve `api_key` for one request.

        Returns:
            The key without surrounding whitespace, or None if the model has no key.

        Raises:
            Failure: The `api_key` function raised an exception, or the key is not a valid header value.
        """
        return await self._credentials.get_api_key()

    async def refresh_credentials(self) -> bool:
        """Discard cached credentials after the server has rejected them.

        Returns:
            Whether the next request may have different credentials.
        """
        return self._credentials.invalidate()

    @property
    def rate_limit_key(self) -> Hashable:
        """A value that is equal for the models that share a provider's rate limit. It contains credentials."""
        return self.name, self._options.base_url, self._address.query, self._credentials.identity

    async def post(self, body: memoryview, key: str | None, feed: Callable[[bytes], None]) -> transport.Response:
        """Send one HTTP request. Test doubles override this method.

        Args:
            body: The request body.
            key: The API key.
            feed: Called with each chunk of a successful response as it arrives.

        Returns:
            The status, the headers, and the body of an unsuccessful response.

        Raises:
            Failure: The connection failed or timed out, or the cloud's default credentials are unavailable.
        """
        route = self._route
        headers = self._build_headers(key)
        if cloud := self._credentials.cloud:
            headers = await cloud.authorize_request(str(route.request_arguments["url"]), headers, body)
        return await transport.send_request(route, headers, body, feed)

    def _build_headers(self, key: str | None) -> dict[str, str]:
        headers = {"content-type": "application/json", **self.protocol.build_headers(key), **self.headers}
        if not self.host.keep_alive:
            headers["connection"] = "close"
        return headers

    @cached_property
    def _route(self) -> transport.Route:
        url = self._address.add_query(self.protocol.build_url())
        return transport.Route(
            url, self._proxy_url, self.timeout, self._ssl_context, self._credentials.uses_environment
        )
