"""Gets Microsoft Entra tokens, through azure-identity."""

from typing import Any

from .cloud import CloudCredentials


class AzureCredentials(CloudCredentials):
    extra = "azure"
    module = "azure.identity"
    login_hint = "Run `az login`, or configure a managed identity or a service principal."

    def __init__(self, scope: str) -> None:
        super().__init__()
        self._scope = scope

    def _load_source(self) -> Any:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        return get_bearer_token_provider(DefaultAzureCredential(), self._scope)

    def _authorize(self, source: Any, url: str, headers: dict[str, str], body: memoryview) -> dict[str, str]:
        token = source()
        self._register_secret(token)
        return headers | {"authorization": f"Bearer {token}"}

    def _is_transient(self, error: Exception) -> bool:
        from azure.core.exceptions import ServiceRequestError, ServiceResponseError

        return isinstance(error, ServiceRequestError | ServiceResponseError)
