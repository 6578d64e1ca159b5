"""Cloud credentials. Each library's default chain is replaced by static credentials, and all URLs are on loopback."""

import asyncio
import time
from datetime import datetime
from itertools import count

import pytest
from support.credentials import replace_default_chain
from support.strict import RawResponse

from loopbook import Agent, Model, UsageError
from loopbook.models.credentials import aws, azure, google
from loopbook.models.credentials.cloud import CloudCredentials

ACCESS_KEY = "AKIDCANARYEXAMPLE"
SECRET_KEY = "CANARY-secret-key"
SESSION_TOKEN = "CANARY-session-token"
REGION = "eu-west-1"
AWS_CHAIN = "botocore.session.Session.get_credentials"


@pytest.fixture
def start_bedrock(start_server, monkeypatch):
    from botocore.credentials import Credentials

    credentials = Credentials(ACCESS_KEY, SECRET_KEY, SESSION_TOKEN)
    replace_default_chain(monkeypatch, aws.AwsCredentials, AWS_CHAIN, lambda _: credentials)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2027, 1, 8))
    monkeypatch.setenv("AWS_REGION", REGION)
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent")

    def start(protocol, script):
        server = start_server(protocol, script)
        server.dialect.key_headers = ("x-amz-security-token",)
        server.key = SESSION_TOKEN
        monkeypatch.setenv("BEDROCK_BASE_URL", server.url)
        return server

    return start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "protocol", "service"),
    [
        ("anthropic.claude-haiku-4-5", "anthropic", "bedrock-mantle"),
        ("us.anthropic.claude-haiku-4-5", "anthropic", "bedrock"),
        ("global.openai.gpt-6.2-sol", "openai", "bedrock"),
    ],
)
def test_signature_equals_that_of_the_vendors_sdks(start_bedrock, monkeypatch, name, protocol, service):
    from anthropic._cloud_clients.aws import _auth as anthropic_auth
    from botocore.credentials import Credentials
    from openai.lib._bedrock_auth import BedrockAwsAuth, BedrockAwsAuthConfig

    server = start_bedrock(protocol, ["Done."])
    assert Agent(f"bedrock:{name}").run("Gö.").output == "Done."
    body = server.bodies[0]
    url = f"http://127.0.0.1:{server.server_port}{server.paths[0]}"
    sent = server.headers[0]
    unsigned = {name: sent[name] for name in ("content-type", "anthropic-version") if name in sent}
    if protocol == "anthropic":
        credentials = Credentials(ACCESS_KEY, SECRET_KEY, SESSION_TOKEN)
        session = type("Session", (), {"region_name": REGION, "get_credentials": lambda _: credentials})()
        monkeypatch.setattr(anthropic_auth, "_get_session", lambda **_: session)
        unused = dict.fromkeys(("aws_access_key", "aws_secret_key", "aws_session_token", "profile"))
        expected = anthropic_auth.get_auth_headers(
            method="POST", url=url, headers=unsigned, data=body, region=REGION, service_name=service, **unused
        )
    else:
        config = BedrockAwsAuthConfig(
            region=REGION,
            source="static",
            service=service,
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            session_token=SESSION_TOKEN,
        )
        expected = BedrockAwsAuth(config).sign(method="POST", url=url, headers=unsigned, body=body)
    assert "Authorization" in expected
    assert {name: sent.get(name.lower()) for name in expected} == expected


def test_aws_credentials_in_an_error_response_are_redacted(start_bedrock):
    server = start_bedrock("anthropic", lambda _: RawResponse(str(server.headers[-1]).encode(), 403))
    run = Agent("bedrock:anthropic.claude-haiku-4-5").run("Go.")
    stored = repr(run.events) + run.response(1).decode()
    assert f"/{REGION}/bedrock-mantle/aws4_request" in stored
    assert "CANARY" not in stored and server.headers[0]["authorization"][-64:] not in stored


def test_missing_credentials_fail_the_run_without_a_request(start_bedrock, monkeypatch):
    server = start_bedrock("anthropic", [])
    monkeypatch.setattr(AWS_CHAIN, lambda _: None)
    run = Agent("bedrock:anthropic.claude-haiku-4-5").run("Go.")
    assert "NoCredentialsError" in run.reason and server.bodies == []


@pytest.mark.parametrize(
    ("name", "protocol", "variable", "expected_scope"),
    [
        ("azure:gpt-5.5", "openai", "AZURE_OPENAI_ENDPOINT", "https://cognitiveservices.azure.com/.default"),
        ("foundry:claude-sonnet-5-6", "anthropic", "ANTHROPIC_FOUNDRY_BASE_URL", "https://ai.azure.com/.default"),
    ],
)
def test_entra_token_is_cached_and_replaced_after_a_401(
    start_server, monkeypatch, name, protocol, variable, expected_scope
):
    from azure.core.credentials import AccessToken

    numbers = count(1)

    class StaticCredential:
        def get_token(self, scope, **_):
            assert scope == expected_scope and asyncio._get_running_loop() is None
            return AccessToken(f"CANARY-token-{next(numbers)}", int(time.time()) + 3_600)

    replace_default_chain(
        monkeypatch, azure.AzureCredentials, "azure.identity.DefaultAzureCredential", StaticCredential
    )
    server = start_server(protocol, ["Done.", "Done."])
    server.key = "CANARY-token-2"
    monkeypatch.setenv(variable, server.url)
    runs = [Agent(name).run("Go.") for _ in range(2)]
    assert [run.output for run in runs] == ["Done.", "Done."]
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer CANARY-token-{n}" for n in (1, 2, 2)]
    assert "CANARY" not in repr(runs[0].events)


def test_vertex_gets_a_token_and_sends_the_quota_project(start_server, monkeypatch):
    from google.oauth2.credentials import Credentials

    token_server = start_server("openai", [])
    token_server.create_response = lambda *_: RawResponse({"access_token": "CANARY-token", "expires_in": 3_600})
    credentials = Credentials(None, "refresh", None, token_server.url, "id", "secret", quota_project_id="billing")
    replace_default_chain(monkeypatch, google.GoogleCredentials, "google.auth.default", lambda **_: (credentials, None))
    server = start_server("gemini", ["Done.", "Done."])
    server.key = "CANARY-token"
    monkeypatch.setenv("VERTEX_BASE_URL", f"{server.url}/v1/projects/p/locations/global")
    runs = [Agent("vertex:gemini-3.8-flash").run("Go.") for _ in range(2)]
    assert [run.output for run in runs] == ["Done.", "Done."] and len(token_server.responses) == 1
    assert server.headers[0]["x-goog-user-project"] == "billing"
    assert "CANARY" not in repr(runs[0].events)


@pytest.mark.parametrize(("name", "extra"), [("bedrock:m", "aws"), ("vertex:m", "google"), ("foundry:m", "azure")])
def test_validation_looks_up_nothing_and_names_a_missing_extra(monkeypatch, name, extra):
    for variable in ("AWS_REGION", "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_FOUNDRY_RESOURCE"):
        monkeypatch.setenv(variable, "x")
    Model(name).validate()
    monkeypatch.setattr(CloudCredentials, "is_installed", lambda _: False)
    with pytest.raises(UsageError, match=f"'{extra}' extra"):
        Model(name).validate()


def test_another_origin_receives_no_cloud_credentials(start_bedrock, start_server):
    start_bedrock("anthropic", [])
    other = start_server("anthropic", [])
    assert "401" in Agent(Model("bedrock:anthropic.claude-haiku-4-5", base_url=other.url)).run("Go.").reason
    assert "CANARY" not in str(other.headers)
