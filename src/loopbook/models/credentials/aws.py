"""Signs requests to Bedrock with SigV4, through botocore."""

import re
from typing import Any
from urllib.parse import urlsplit

from .cloud import CloudCredentials

SERVICE_NAMES = {"runtime": "bedrock", "mantle": "bedrock-mantle"}


class AwsCredentials(CloudCredentials):
    """`default_endpoint` is a key of SERVICE_NAMES. It applies to a URL whose host names neither endpoint."""

    extra = "aws"
    module = "botocore"
    login_hint = "Check AWS_REGION and AWS_PROFILE, and that `aws sts get-caller-identity` succeeds."

    def __init__(self, default_endpoint: str, region: str) -> None:
        super().__init__()
        self._default_endpoint = default_endpoint
        self._region = region

    def redact(self, text: str) -> str:
        return re.sub(r"(?<=Signature=)[0-9a-f]{64}", "[key]", super().redact(text))

    def _load_source(self) -> Any:
        from botocore.exceptions import NoCredentialsError, NoRegionError  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]

        if not self._region:
            raise NoRegionError
        session = Session()
        session.set_config_variable("region", self._region)  # for STS, because botocore ignores AWS_REGION
        if credentials := session.get_credentials():
            return credentials
        raise NoCredentialsError

    def _authorize(self, source: Any, url: str, headers: dict[str, str], body: memoryview) -> dict[str, str]:
        import hashlib

        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

        credentials = source.get_frozen_credentials()
        for secret in (credentials.access_key, credentials.secret_key, credentials.token):
            self._register_secret(secret)
        match = re.search(r"\bbedrock-(runtime|mantle)\b", urlsplit(url).netloc)
        service_name = SERVICE_NAMES[match[1] if match else self._default_endpoint]
        if urlsplit(url).path.endswith(("/responses", "/chat/completions")):  # as OpenAI's SDK does
            headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
        request = AWSRequest("POST", url, headers, bytes(body))
        SigV4Auth(credentials, service_name, self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def _is_transient(self, error: Exception) -> bool:
        from botocore import exceptions  # type: ignore[import-untyped]

        return isinstance(
            error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.CredentialRetrievalError
        )
