"""Credentials in error text and in a model's base URL."""

import os

import pytest

from loopbook import Agent, Model, UsageError
from loopbook._internal.redaction import redact_secrets
from loopbook.testing import ScriptedModel, call

SECRET = "CANARY9x7Qw2"


@pytest.mark.parametrize(
    "template",
    [
        "401 for url: https://h/v1?api_key=%s&page=2",
        "with url: /maps?q=a&key=%s (Caused by X)",
        "https://h/blob?X-Amz-Signature=%s",
        "https://h/login?next=%%2Fa%%3Faccess_token%%3D%s",
        "postgresql://app:%s@db:5432/shop",
        "redis://:%s@cache",
        "https://%s@example.com/a.git",
        "app:%s@tcp(db:3306)/shop",
        "host=db user=app password=%s dbname=shop",
        "host=db password = '%s' dbname=shop",
        "Server=db;Uid=app;Pwd={%s};",
        "AccountName=a;AccountKey=%s;",
        "Authorization: Bearer %s",
        "Proxy-Authorization: Basic %s",
        "authorization: %s",
        "X-Api-Key: %s",
        "Cookie: %s",
        "{'Authorization': 'Bearer %s', 'Accept': 'text/html'}",
        '{"x-api-key":"%s"}',
        '{\\"client_secret\\": \\"%s\\"}',
        "[(b'authorization', b'Bearer %s')]",
        "Illegal header value b'Bearer %s\\n'",
        "Command '['mysql', '--password', '%s']' failed",
        "Settings(apiKey='%s')",
    ],
)
def test_only_the_credential_is_replaced(template):
    redacted = redact_secrets(template % SECRET)
    assert redacted.replace("Bearer ", "") == (template % "[hidden]").replace("Bearer ", "")
    assert redact_secrets(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:p@CANARY/CANARY@db/shop",
        r"password='a CANARY\' CANARY' user=app",
        "Server=db;Password=a CANARY;Uid=app",
        'Authorization: Digest username="a", response="CANARY"',
        "Cookie: theme=dark; sid=CANARY",
        "{'password': 'truncated CANARY",
    ],
)
def test_credentials_with_delimiters_are_replaced_in_full(text):
    assert "CANARY" not in redact_secrets(text)


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'api_key'",
        "Invalid arguments: password: Field required",
        'password authentication failed for user "app"',
        "Unexpected token: '}' with max_tokens=100000000",
        "sorted(rows, key=lambda row: row.id); if password == expected:",
        "Missing columns: ['password', 'email']",
        "{'key': 'customer-12345', 'sort_key': 'name'}",
        "Authorization: denied for this order",
        "Bearer authentication is required",
        "http://localhost:8080/users/a@example.com?page=2&page_token=abc12345",
        "ssh://git@example.com/a.git mailto:a@example.com python:3.14@sha256:ab12",
    ],
)
def test_ordinary_error_text_is_unchanged(text):
    assert redact_secrets(text) == text


@pytest.mark.parametrize("unit", ["a", "a:", "://a:", "a-", "token=", "'token',", "pwd={", " ", "?a", "\\", "key: "])
@pytest.mark.slow
def test_repetitive_input_terminates(unit):
    """Quadratic matching would take hours at this size."""
    assert redact_secrets(unit * (300_000 // len(unit)) + "\nend").endswith("end")


def test_chained_causes_and_the_model_key_are_not_journaled():
    key, url = "modelkey-" + os.urandom(8).hex(), f"https://h/?api_key={SECRET}"
    Model("openai:m", api_key=key)

    def fetch_page():
        raise RuntimeError(f"rejected {key}") from ValueError(url)

    run = Agent(ScriptedModel(call("fetch_page"), "done"), tools=[fetch_page]).run("Go.")
    recorded = repr(run.view.events) + run.request(2).decode()
    assert "rejected [hidden]" in recorded and "api_key=[hidden]" in recorded
    assert key not in recorded and SECRET not in recorded


@pytest.mark.parametrize("token", [SECRET, "hunter2", "opensesame"])
def test_a_base_url_token_is_not_journaled(token):
    model = Model("vllm:m", base_url=f"http://localhost:8000/{token}/v1")
    assert model.endpoint.url == "http://localhost:8000/${MODEL_URL_PATH}/v1/chat/completions"
    assert token not in model.redact(f"Cannot POST /{token}/v1/chat/completions")


def test_a_base_url_password_without_a_user_is_rejected():
    with pytest.raises(UsageError, match="password"):
        Model("vllm:m", base_url=f"http://:{SECRET}@localhost:8000")
