"""Gets tokens from Google's Application Default Credentials, through google-auth."""

from typing import Any

from .cloud import CloudCredentials

SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleCredentials(CloudCredentials):
    extra = "google"
    module = "google.auth"
    login_hint = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."

    def _load_source(self) -> Any:
        import google.auth

        credentials, _ = google.auth.default(scopes=[SCOPE])
        return credentials

    def _authorize(self, source: Any, url: str, headers: dict[str, str], body: memoryview) -> dict[str, str]:
        from google.auth.transport.requests import Request

        if not source.valid:
            source.refresh(Request())
        self._register_secret(source.token)
        credential_headers: dict[str, str] = {}
        source.apply(credential_headers)  # the token, and the quota project if there is one
        return credential_headers | headers

    def _is_transient(self, error: Exception) -> bool:
        from google.auth.exceptions import GoogleAuthError, TransportError

        return isinstance(error, TransportError) or (isinstance(error, GoogleAuthError) and error.retryable)
