"""Keeps tests from starting a cloud's default credential chain, which would contact a metadata address."""

import os

import pytest

from loopbook.models.credentials import aws, azure, google
from loopbook.models.providers import get_shared_credentials

LOADERS = {
    credentials_class: credentials_class._load_source
    for credentials_class in (aws.AwsCredentials, azure.AzureCredentials, google.GoogleCredentials)
}
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "ANTHROPIC_", "OPENAI_", "LOOPBOOK_CLIENT_")


@pytest.fixture(autouse=True)
def forbid_default_credentials(monkeypatch):
    """Without the cloud variables, a subprocess has no URL for a cloud host, so it cannot start a chain either."""
    for name in list(os.environ):
        if name.startswith(CLOUD_PREFIXES):
            monkeypatch.delenv(name)
    for credentials_class in LOADERS:
        monkeypatch.setattr(credentials_class, "_load_source", lambda _: pytest.fail("Default credentials lookup."))
    get_shared_credentials.cache_clear()


def replace_default_chain(monkeypatch, credentials_class, library_function, replacement):
    """Replace the library's lookup, and only then let `credentials_class` call it."""
    monkeypatch.setattr(library_function, replacement)
    monkeypatch.setattr(credentials_class, "_load_source", LOADERS[credentials_class])
