"""Base URLs and API keys. Models for real hosts are only constructed and inspected; requests go to loopback."""

import os
import subprocess
import sys

import pytest
from support.strict import KEY, RawResponse

from loopbook import Agent, Model, Price, Usage, UsageError
from loopbook.models.providers import HOSTS
from loopbook.testing import Reply
from loopbook.views.curl import build_curl_command

RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
FOUNDRY = "https://mine.services.ai.azure.com"
AZURE = "https://mine.openai.azure.com"
MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
GEMINI = "https://generativelanguage.googleapis.com/v1/models/m:streamGenerateContent?alt=sse"


@pytest.fixture(autouse=True)
def clear_cloud_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_", "OLLAMA_", "OPENAI_")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "variable", "url"),
    [
        ("anthropic:m", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"),
        ("openai:m", "OPENAI_API_KEY", "https://api.openai.com/v1/responses"),
        ("openai-chat:m", "OPENAI_API_KEY", "https://api.openai.com/v1/chat/completions"),
        ("gemini:m", "GEMINI_API_KEY", GEMINI),
        ("groq:m", "GROQ_API_KEY", "https://api.groq.com/openai/v1/chat/completions"),
        ("deepseek:m", "DEEPSEEK_API_KEY", "https://api.deepseek.com/chat/completions"),
        ("mistral:m", "MISTRAL_API_KEY", "https://api.mistral.ai/v1/chat/completions"),
        ("openrouter:a/m:free", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1/chat/completions"),
        ("xai:m", "XAI_API_KEY", "https://api.x.ai/v1/responses"),
        ("azure:m", "AZURE_OPENAI_API_KEY", f"{AZURE}/openai/v1/responses"),
        ("azure-chat:m", "AZURE_OPENAI_API_KEY", f"{AZURE}/openai/v1/chat/completions"),
        ("bedrock:anthropic.claude-x", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/anthropic/v1/messages"),
        ("bedrock:openai.gpt-5.6-luna", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/openai/v1/responses"),
        ("bedrock:openai.gpt-oss-20b", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/v1/chat/completions"),
        ("bedrock:us-gov.anthropic.claude-x", "AWS_BEARER_TOKEN_BEDROCK", f"{RUNTIME}/anthropic/v1/messages"),
        ("bedrock:global.openai.gpt-6.2-sol", "AWS_BEARER_TOKEN_BEDROCK", f"{RUNTIME}/openai/v1/responses"),
        ("bedrock:us.meta.llama4", "AWS_BEARER_TOKEN_BEDROCK", f"{RUNTIME}/openai/v1/chat/completions"),
        ("bedrock:deepseek.v3.2", "AWS_BEARER_TOKEN_BEDROCK", f"{MANTLE}/v1/chat/completions"),
        ("azure:m", "AZURE_OPENAI_AD_TOKEN", f"{AZURE}/openai/v1/responses"),
        ("foundry:m", "ANTHROPIC_FOUNDRY_API_KEY", f"{FOUNDRY}/anthropic/v1/messages"),
        ("moonshot:m", "MOONSHOT_API_KEY", "https://api.moonshot.ai/v1/chat/completions"),
        ("zai:m", "ZAI_API_KEY", "https://api.z.ai/api/paas/v4/chat/completions"),
        ("minimax:m", "MINIMAX_API_KEY", "https://api.minimax.io/anthropic/v1/messages"),
        ("meta:m", "META_API_KEY", "https://api.meta.ai/v1/responses"),
        ("cerebras:m", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1/chat/completions"),
        ("vertex:gpt-6", "GOOGLE_OAUTH_ACCESS_TOKEN", f"{VERTEX}/openai/v1/responses"),
        ("vertex:m", "GOOGLE_OAUTH_ACCESS_TOKEN", f"{VERTEX}/google/models/m:streamGenerateContent?alt=sse"),
        ("vertex:claude-x", "GOOGLE_OAUTH_ACCESS_TOKEN", f"{VERTEX}/anthropic/models/claude-x:streamRawPredict"),
        ("ollama-cloud:m", "OLLAMA_API_KEY", "https://ollama.com/v1/chat/completions"),
        ("vllm:m", "VLLM_API_KEY", "http://localhost:8000/v1/chat/completions"),
        ("llamacpp:m", "LLAMA_API_KEY", "http://localhost:8080/v1/chat/completions"),
    ],
)
def test_host_has_its_url_and_sends_its_key_only_there(monkeypatch, name, variable, url):
    location_variables = {"AZURE_OPENAI_ENDPOINT": f"{AZURE}/", "AWS_REGION": "eu-west-1", "GOOGLE_CLOUD_PROJECT": "p"}
    location_variables["ANTHROPIC_FOUNDRY_RESOURCE"] = "mine"
    for setting, value in (location_variables | {variable: "secret"}).items():
        monkeypatch.setenv(setting, value)
    endpoint = Model(name).endpoint
    assert endpoint.url == url
    assert f"${variable}" in str(endpoint.headers) and "secret" not in str(endpoint)
    for other_url in ("https://other.example", url.replace("https:", "http:").replace("localhost:8", "localhost:9")):
        assert "$" not in str(Model(name, base_url=other_url.partition("?")[0]).endpoint.headers)


def test_environment_keys_are_not_sent_to_another_origin(start_server, protocol, monkeypatch):
    for name in {*(variable for host in HOSTS.values() for variable in host.key_variables), "OPENAI_ORG_ID"}:
        monkeypatch.setenv(name, KEY)
    server = start_server(protocol, [])
    assert "401" in Agent(server.create_model(api_key=None)).run("Go.").reason
    assert len(server.headers) == 1 and KEY not in str(server.headers)


def test_redirect_is_not_followed(start_server):
    other = start_server("openai", [])
    server = start_server("openai", [RawResponse(b"", 307, {"location": f"{other.url}/responses"})])
    assert Agent(server.create_model()).run("Go.").status == "failed"
    assert other.bodies == []


def test_key_in_an_error_response_is_redacted(start_server):
    run = Agent(start_server("gemini", [Reply(f"Bad key {KEY}", status=403)]).create_model()).run("Go.")
    assert "Bad key [key]" in run.reason
    assert KEY not in repr(run.events) + run.response(1).decode()


@pytest.mark.parametrize(
    ("name", "protocol", "header"),
    [
        ("vertex:gemini-3.8-flash", "gemini", "authorization"),
        ("vertex:claude-sonnet-5-6", "anthropic", "authorization"),
        ("bedrock:anthropic.claude-sonnet-5-6", "anthropic", "authorization"),
        ("bedrock:openai.gpt-5.5", "openai", "authorization"),
        ("azure:gpt-5.5", "openai", "authorization"),
        ("gemini:gemini-3.8-flash", "gemini", "x-goog-api-key"),
    ],
)
def test_api_key_function_is_called_before_each_request(start_server, name, protocol, header):
    server = start_server(protocol, [Reply("Busy.", status=503), "Done."])
    tokens = iter(["first", "second"])

    def get_token():
        server.key = next(tokens)
        return server.key

    url = f"{server.url}/v1/projects/p/locations/global" if name.startswith("vertex") else server.url
    run = Agent(server.create_model(name, base_url=url, api_key=get_token)).run("Go.")
    assert run.output == "Done." and run.cost > 0
    assert [headers[header].removeprefix("Bearer ") for headers in server.headers] == ["first", "second"]


def test_default_model_belongs_to_the_first_host_with_a_key(monkeypatch):
    assert Model().name == "local"
    for name, host in reversed(HOSTS.items()):
        if host.default_model:
            monkeypatch.setenv(host.key_variables[-1], "k")
            assert Model().name == f"{name}:{host.default_model}"
            assert Model().compute_cost(Usage(1, 1)) > 0


def test_local_ollama_has_a_default_window_and_no_cloud_key(monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "secret")
    assert (Model("ollama:m").context_window, Model("ollama:m").endpoint.headers) == (4_096, {})
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    assert Model("ollama:m").context_window == 32_768


@pytest.mark.parametrize(
    ("misconfigure", "expected_message"),
    [
        (lambda: Model("claude-sonnet-5-6"), "host:name"),
        (lambda: Model("anthropic:m").validate(), "ANTHROPIC_API_KEY"),
        (lambda: Model("azure:m").validate(), "AZURE_OPENAI_ENDPOINT"),
        (lambda: Model("bedrock:m").validate(), "AWS_REGION"),
        (lambda: Model("vertex:m").validate(), "GOOGLE_CLOUD_PROJECT"),
        (lambda: Model("ollama:m", base_url="localhost:11434"), "base URL"),
        (lambda: Model("ollama:m", extra={"seed": object()}), "JSON"),
        (lambda: Model("ollama:m", headers={"x": "a\r\nb: c"}), "single line"),
        (lambda: Model("ollama:m", max_tokens=0), "positive"),
        (lambda: Model("ollama:m", temperature=float("nan")), "must be a number"),
        (lambda: Model("ollama:m", temperature=-1), "negative"),
        (lambda: Model("ollama:m", reasoning_effort="LOW"), "one of none, minimal"),
        (lambda: Model("ollama:m", requests_per_minute=0), "positive"),
        (lambda: Model("ollama:m", tokens_per_minute="9"), "must be a number"),
        (lambda: Model("ollama:m", max_concurrency=1.5), "integer"),
        (lambda: Model("ollama:m", ssl_context=False), "SSLContext"),
        (lambda: Price(-1, 1), "price"),
    ],
)
def test_invalid_configuration_raises_before_any_request(misconfigure, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        misconfigure()


def test_import_loads_no_protocol_and_no_slow_module():
    slow_modules = [
        "aiohttp",
        "genai_prices",
        "pydantic",
        "loopbook.models.protocols.anthropic",
        "loopbook.models.protocols.chat",
    ]
    code = f"import sys, loopbook; print([name for name in {slow_modules} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_curl_reads_a_base_url_token_from_the_environment(start_server):
    server = start_server("openai", [Reply("No.", status=403)])
    base_url = server.url.replace("/v1", "") + "/CANARY9x7Qw2/v1"
    run = Agent(Model("openai:m", base_url=base_url, api_key=KEY, retries=0)).run("Go.")
    command = build_curl_command(run, 1)
    assert "CANARY" not in command + repr(run.events)
    script = 'curl() { echo "$@"; }\n' + command
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"MODEL_URL_PATH": "CANARY9x7Qw2"})
    assert f"--url {base_url}/responses " in output.decode()


def test_base_url_token_in_an_error_response_is_redacted(start_server):
    server = start_server("openai", [RawResponse(b"Cannot POST /CANARY9x7Qw2/v1/responses", 404, {})])
    base_url = server.url.replace("/v1", "") + "/CANARY9x7Qw2/v1"
    run = Agent(Model("openai:m", base_url=base_url, api_key=KEY, retries=0)).run("Go.")
    assert "CANARY" not in repr(run.events) + run.response(1).decode()
    assert "/[key]/v1" in run.reason


@pytest.mark.parametrize(
    ("name", "listed_name"),
    [
        ("bedrock:anthropic.claude-haiku-4-5", "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("bedrock:global.anthropic.claude-haiku-4-5", "anthropic:claude-haiku-4-5"),
        ("bedrock:openai.gpt-oss-120b", "bedrock:openai.gpt-oss-120b-1:0"),
        ("foundry:claude-haiku-4-5", "anthropic:claude-haiku-4-5"),
        ("openrouter:openai/gpt-6.2-sol", "openai:gpt-6.2-sol"),
        ("openrouter:anthropic/claude-sonnet-5.6", "anthropic:claude-sonnet-5-6"),
    ],
)
def test_prefixed_id_has_the_listed_price(name, listed_name):
    assert Model(name).compute_cost(Usage(100, 10)) == Model(listed_name).compute_cost(Usage(100, 10)) > 0


@pytest.mark.parametrize("name", ["bedrock:anthropic.claude-haiku", "openrouter:openai/gpt-6.2-sol:free"])
def test_similar_id_has_no_price(name):
    assert Model(name).compute_cost(Usage(100, 10)) is None


def test_base_url_query_is_sent_but_not_journaled(start_server):
    server = start_server("openai", [])
    server.create_response = lambda path, *_: RawResponse(f"No {path}: CANARY+9x7Qw2".encode(), 404)
    query = "api-version=preview&code=CANARY%2B9x7Qw2"
    run = Agent(server.create_model(base_url=f"{server.url}/?{query}")).run("Go.")
    assert "/v1/responses?[key]" in run.reason
    script = 'curl() { echo "$@"; }\n' + build_curl_command(run, 1)
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"MODEL_URL_QUERY": query}, text=True)
    assert f"--url {server.url}/responses?{query} " in output
    assert "CANARY" not in repr(run.events) + run.response(1).decode()


def test_api_version_is_added_to_the_query_of_the_protocol():
    url = Model("gemini:m", base_url="https://gateway.example?api-version=2").endpoint.url
    assert url == "https://gateway.example/v1/models/m:streamGenerateContent?alt=sse&api-version=2"


@pytest.mark.parametrize("host", ["anthropic", "openai"])
def test_custom_headers_are_sent_only_to_the_environment_origin(start_server, monkeypatch, host):
    server = start_server(host, ["Done."])
    other = start_server(host, ["Done."])
    monkeypatch.setenv(f"{host.upper()}_BASE_URL", server.url)
    monkeypatch.setenv(f"{host.upper()}_CUSTOM_HEADERS", "X-Gateway: CANARY:1\r\n\nX-Team:a")
    run = Agent(server.create_model(headers={"x-team": "b"})).run("Go.")
    Agent(other.create_model()).run("Go.")
    assert (server.headers[0]["x-gateway"], server.headers[0]["x-team"]) == ("CANARY:1", "b")
    assert "CANARY" not in repr(run.events) + str(other.headers)
