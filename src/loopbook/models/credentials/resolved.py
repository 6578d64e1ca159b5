"""Selects the credentials of one model, from its arguments and the environment."""

import os
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from ..._internal import threads
from ..._internal.redaction import MIN_SECRET_LENGTH, is_credential_name, redact_values, register_secret
from ...errors import UsageError
from .. import settings
from ..address import is_same_origin
from ..failures import Failure
from ..providers import Host

if TYPE_CHECKING:
    from .cloud import CloudCredentials

ApiKey = str | Callable[[], str | Awaitable[str]]


class Credentials:
    """What authenticates a model's requests. Constructing it looks up no cloud credentials.

    Attributes:
        uses_environment: Whether the URL has the origin that the environment specifies. No other origin receives
            a key, a header, a client certificate or cloud credentials from the environment.
        api_key: The key, or the function that returns it.
        headers: The additional headers, with lowercase names.
        cloud: The cloud's default credentials, if they take the place of a key.
        key_header: The header that carries the key. If None, the key is sent as a bearer token.
        key_variable: The environment variable that stands for the key in the journal.
    """

    def __init__(self, host: Host, url: str, api_key: ApiKey | None, headers: Mapping[str, str]) -> None:
        self._host = host
        self.uses_environment = is_same_origin(url, host.get_environment_url())
        variable = host.find_key_variable() if self.uses_environment else None
        self.api_key = api_key or (os.environ[variable] if variable else None)
        self.headers = settings.normalize_headers(headers)
        self.cloud = self._find_cloud_credentials()
        is_vendor_origin = is_same_origin(url, host.get_default_url() or url)
        self._is_missing = host.requires_key and is_vendor_origin and not (self.api_key or self.cloud or self.headers)
        if self.uses_environment:
            self.headers = settings.normalize_headers(host.get_environment_headers()) | self.headers
        if self.cloud:
            variable = host.token_variable
        self.key_variable = variable or next(iter(host.key_variables), "API_KEY")
        is_bearer_token = callable(api_key) if api_key else variable == host.token_variable
        self.key_header = None if host.token_variable and is_bearer_token else host.key_header
        self._register_secrets()

    def _find_cloud_credentials(self) -> CloudCredentials | None:
        if self.api_key or any(map(is_credential_name, self.headers)):
            return None
        if not (self.uses_environment and self._host.get_cloud_credentials):
            return None
        cloud = self._host.get_cloud_credentials()
        return cloud if cloud.is_installed() else None

    def _register_secrets(self) -> None:
        """Register the credentials for redaction from tool errors."""
        for name, value in self.headers.items():
            if is_credential_name(name):
                register_secret(_remove_auth_scheme(value))
        if isinstance(self.api_key, str):
            register_secret(self.api_key.strip())

    def validate(self, model_name: str) -> None:
        if not self._is_missing:
            return
        if not self.uses_environment:
            raise UsageError(f"{model_name} needs a key: with this base_url, pass api_key.")
        message = f"{model_name} needs a key: set {self.key_variable} or pass api_key."
        if self._host.get_cloud_credentials:
            message += f" To use default credentials, install the '{self._host.get_cloud_credentials().extra}' extra."
        raise UsageError(message)

    @property
    def identity(self) -> Hashable:
        """A value that is equal for equal credentials."""
        key = self.api_key if isinstance(self.api_key, Hashable) else id(self.api_key)
        return key, self.cloud, tuple(sorted(self.headers.items()))

    async def get_api_key(self) -> str | None:
        key: Any = self.api_key
        if callable(key):
            try:
                key = await threads.call_user_function(key)
            except Exception as error:
                raise Failure(f"The api_key function raised {type(error).__name__}.") from error
        if key is None:
            return None
        if not (isinstance(key, str) and key.strip().isprintable() and key.isascii()):
            raise Failure("The API key is not a single line of ASCII text.", "fatal")
        register_secret(key.strip())
        return key.strip()

    def invalidate(self) -> bool:
        """Discard cached tokens, and return whether the next request may have different credentials."""
        if self.cloud:
            self.cloud.invalidate()
        return bool(self.cloud) or callable(self.api_key)

    def redact(self, text: str, key: str | None) -> str:
        secrets = [_remove_auth_scheme(value) for value in (key or "", *self.headers.values())]
        text = redact_values(text, [secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH], "[key]")
        return self.cloud.redact(text) if self.cloud else text


def _remove_auth_scheme(header_value: str) -> str:
    """Remove a prefix such as "Bearer " from `header_value`."""
    return header_value.rpartition(" ")[2]
