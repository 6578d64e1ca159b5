"""The table of hosts. A model name has the form `host:name`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .credentials.cloud import CloudCredentials

CHAT = "protocols.chat:Chat"
RESPONSES = "protocols.responses:Responses"
ANTHROPIC = "protocols.anthropic:Anthropic"
GEMINI = "protocols.gemini:Gemini"
AWS_CREDENTIALS = "aws:AwsCredentials"
AZURE_CREDENTIALS = "azure:AzureCredentials"
GOOGLE_CREDENTIALS = "google:GoogleCredentials"
AZURE_OPENAI_SCOPE = "https://cognitiveservices.azure.com/.default"
FOUNDRY_SCOPE = "https://ai.azure.com/.default"
OPENAI_MODEL_PATTERN = re.compile(r"(chat)?gpt-(?!oss)|o\d")  # the models that only OpenAI serves
CROSS_REGION_PATTERN = r"[a-z-]+\.[a-z]+\.[a-z]"  # Bedrock's geography.vendor.model


@dataclass(frozen=True)
class Host:
    """The protocol, address and credentials of one provider.

    Attributes:
        protocol: The protocol class as "module:Class", relative to this package. It is imported on first use.
        base_url: The default base URL, or a function that builds it from the environment.
        key_variables: The environment variables that can hold the API key, in order of precedence.
        url_variable: The environment variable that overrides `base_url`.
        requires_key: Whether the default base URL rejects requests without a key.
        default_model: The model that is used if none is named and this host's key is set.
        price_provider_id: The host's id in genai-prices.
        context_window: The context window of all models on this host.
        window_variable: The environment variable that sets the server's context window, and its default value.
        truncates_silently: Whether the server may drop the start of a long prompt instead of rejecting it.
        keep_alive: Whether connections can be reused.
        path: The path that is appended to a base URL that has none.
        location_variable: The environment variable without which the host has no URL.
        key_header: The header that carries the API key. If None, the key is sent as a bearer token.
        token_variable: The one of `key_variables` that holds a bearer token despite `key_header`. If there is one,
            the result of an `api_key` function is a bearer token too.
        header_variables: The environment variable that sets each optional header.
        custom_headers_variable: The environment variable that holds further headers, as `Name: value` lines.
        get_cloud_credentials: Returns the cloud's default credentials, which apply if there is no key.
        changes_by_pattern: The fields that differ for the model names that start with each pattern, applied in order.
    """

    protocol: str
    base_url: str | Callable[[], str] | None
    key_variables: tuple[str, ...] = ()
    url_variable: str | None = None
    requires_key: bool = True
    default_model: str | None = None
    price_provider_id: str | None = None
    context_window: int | None = None
    window_variable: tuple[str, int] | None = None
    truncates_silently: bool = False
    keep_alive: bool = True
    path: str = ""
    location_variable: str = ""
    key_header: str | None = None
    token_variable: str | None = None
    header_variables: Mapping[str, str] = field(default_factory=dict)
    custom_headers_variable: str = ""
    get_cloud_credentials: Callable[[], CloudCredentials] | None = None
    changes_by_pattern: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def select_variant(self, model_name: str) -> Host:
        """Return this host with the protocol and address that serve `model_name`."""
        host = self
        for pattern, changes in self.changes_by_pattern.items():
            if re.match(pattern, model_name):
                host = replace(host, **changes)
        return host

    def get_context_window(self) -> int | None:
        if self.window_variable is None:
            return self.context_window
        variable, default = self.window_variable
        value = os.environ.get(variable, "").strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
        return default

    def get_default_url(self) -> str:
        """Return the default base URL, or an empty string if there is none."""
        if callable(self.base_url):
            return self.base_url()
        return self.base_url or ""

    def get_environment_url(self) -> str:
        """Return the base URL that `url_variable` sets, or else the default."""
        return os.environ.get(self.url_variable or "", "").strip() or self.get_default_url()

    def find_key_variable(self) -> str | None:
        """Return the first of `key_variables` that is set."""
        return next((name for name in self.key_variables if os.environ.get(name, "").strip()), None)

    def get_environment_headers(self) -> dict[str, str]:
        headers = {header: os.environ[name] for header, name in self.header_variables.items() if os.environ.get(name)}
        for line in os.environ.get(self.custom_headers_variable, "").splitlines():
            name, separator, value = line.partition(":")
            if separator:
                headers[name.strip()] = value.strip()
        return headers


@cache
def get_shared_credentials(class_path: str, *arguments: str) -> CloudCredentials:
    """Return one instance per process, so that a new `Model` needs no new token."""
    module_name, _, class_name = class_path.partition(":")
    credentials_class = getattr(import_module(f"{__package__}.credentials.{module_name}"), class_name)
    credentials: CloudCredentials = credentials_class(*arguments)
    return credentials


def _get_aws_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""


def _get_aws_credentials(default_endpoint: str) -> CloudCredentials:
    return get_shared_credentials(AWS_CREDENTIALS, default_endpoint, _get_aws_region())


def _build_bedrock_mantle_url() -> str:
    region = _get_aws_region()
    return f"https://bedrock-mantle.{region}.api.aws" if region else ""


def _build_bedrock_runtime_url() -> str:
    region = _get_aws_region()
    domain = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}.get(region.partition("-")[0], "amazonaws.com")
    return f"https://bedrock-runtime.{region}.{domain}" if region else ""


def _build_foundry_url() -> str:
    resource = os.environ.get("ANTHROPIC_FOUNDRY_RESOURCE")
    return f"https://{resource}.services.ai.azure.com" if resource else ""


def _build_vertex_url(path: str = "") -> str:
    project = os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not project:
        return ""
    location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    multi_region_subdomains = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    subdomain = multi_region_subdomains.get(location, f"{location}-aiplatform")
    return f"https://{subdomain}.googleapis.com/v1/projects/{project}/locations/{location}{path}"


def _define_cloud_host(
    protocol: str, url: str, variable_prefix: str, price_provider_id: str, default_model: str | None = None
) -> Host:
    return Host(
        protocol,
        url,
        key_variables=(f"{variable_prefix}_API_KEY",),
        url_variable=f"{variable_prefix}_BASE_URL",
        default_model=default_model,
        price_provider_id=price_provider_id,
    )


def _define_self_hosted_server(port: int, variable_prefix: str) -> Host:
    url = f"http://localhost:{port}"
    return Host(CHAT, url, url_variable=f"{variable_prefix}_BASE_URL", requires_key=False, path="/v1")


_OPENAI = replace(
    _define_cloud_host(RESPONSES, "https://api.openai.com/v1", "OPENAI", "openai", "gpt-6.2-sol"),
    header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    custom_headers_variable="OPENAI_CUSTOM_HEADERS",
)
_AZURE = Host(
    RESPONSES,
    None,
    ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    "AZURE_OPENAI_ENDPOINT",
    price_provider_id="azure",
    path="/openai/v1",
    location_variable="AZURE_OPENAI_ENDPOINT",
    key_header="api-key",
    token_variable="AZURE_OPENAI_AD_TOKEN",
    get_cloud_credentials=partial(get_shared_credentials, AZURE_CREDENTIALS, AZURE_OPENAI_SCOPE),
)

HOSTS = {
    "anthropic": replace(
        _define_cloud_host(ANTHROPIC, "https://api.anthropic.com", "ANTHROPIC", "anthropic", "claude-sonnet-5-6"),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        custom_headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": _OPENAI,
    "gemini": Host(
        GEMINI,
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        default_model="gemini-3.8-flash",
        price_provider_id="google",
        key_header="x-goog-api-key",
    ),
    "openai-chat": replace(_OPENAI, protocol=CHAT, default_model=None, truncates_silently=True),
    "groq": _define_cloud_host(CHAT, "https://api.groq.com/openai/v1", "GROQ", "groq", "openai/gpt-oss-120b"),
    "deepseek": _define_cloud_host(CHAT, "https://api.deepseek.com", "DEEPSEEK", "deepseek", "deepseek-flash"),
    "mistral": _define_cloud_host(CHAT, "https://api.mistral.ai/v1", "MISTRAL", "mistral", "mistral-medium-latest"),
    "openrouter": _define_cloud_host(
        CHAT, "https://openrouter.ai/api/v1", "OPENROUTER", "openrouter", "anthropic/claude-haiku-4.5"
    ),
    "xai": _define_cloud_host(RESPONSES, "https://api.x.ai/v1", "XAI", "x-ai", "grok-4.3"),
    "moonshot": _define_cloud_host(CHAT, "https://api.moonshot.ai/v1", "MOONSHOT", "moonshotai"),
    "zai": _define_cloud_host(CHAT, "https://api.z.ai/api/paas/v4", "ZAI", "zai"),
    "minimax": _define_cloud_host(ANTHROPIC, "https://api.minimax.io/anthropic", "MINIMAX", "minimax"),
    "meta": _define_cloud_host(RESPONSES, "https://api.meta.ai/v1", "META", "meta"),
    "cerebras": _define_cloud_host(CHAT, "https://api.cerebras.ai/v1", "CEREBRAS", "cerebras"),
    "azure": _AZURE,
    "azure-chat": replace(_AZURE, protocol=CHAT),
    "foundry": Host(
        ANTHROPIC,
        _build_foundry_url,
        ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN"),
        "ANTHROPIC_FOUNDRY_BASE_URL",
        price_provider_id="azure",
        path="/anthropic",
        location_variable="ANTHROPIC_FOUNDRY_RESOURCE",
        key_header="x-api-key",
        token_variable="ANTHROPIC_FOUNDRY_AUTH_TOKEN",
        get_cloud_credentials=partial(get_shared_credentials, AZURE_CREDENTIALS, FOUNDRY_SCOPE),
    ),
    "bedrock": Host(
        CHAT,
        _build_bedrock_mantle_url,
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "BEDROCK_BASE_URL",
        price_provider_id="aws",
        path="/v1",
        location_variable="AWS_REGION",
        get_cloud_credentials=partial(_get_aws_credentials, "mantle"),
        changes_by_pattern={
            CROSS_REGION_PATTERN: {
                "base_url": _build_bedrock_runtime_url,
                "path": "/openai/v1",
                "get_cloud_credentials": partial(_get_aws_credentials, "runtime"),
            },
            r"([\w-]+\.)?anthropic\.": {"protocol": ANTHROPIC, "path": "/anthropic"},
            r"([\w-]+\.)?openai\.gpt-\d": {"protocol": RESPONSES, "path": "/openai/v1"},
        },
    ),
    "vertex": Host(
        "protocols.gemini:VertexGemini",
        _build_vertex_url,
        ("GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        "VERTEX_BASE_URL",
        price_provider_id="google",
        location_variable="GOOGLE_CLOUD_PROJECT",
        header_variables={"x-goog-user-project": "GOOGLE_CLOUD_QUOTA_PROJECT"},
        get_cloud_credentials=partial(get_shared_credentials, GOOGLE_CREDENTIALS),
        changes_by_pattern={
            "claude": {"protocol": "protocols.anthropic:VertexAnthropic"},
            r"gpt-\d": {"protocol": RESPONSES, "base_url": partial(_build_vertex_url, "/publishers/openai/v1")},
        },
    ),
    "ollama": replace(
        _define_self_hosted_server(11434, "OLLAMA"),
        truncates_silently=True,
        window_variable=("OLLAMA_CONTEXT_LENGTH", 4_096),
    ),
    "ollama-cloud": Host(CHAT, "https://ollama.com/v1", ("OLLAMA_API_KEY",)),
    "vllm": replace(_define_self_hosted_server(8000, "VLLM"), key_variables=("VLLM_API_KEY",)),
    "llamacpp": replace(
        _define_self_hosted_server(8080, "LLAMACPP"), key_variables=("LLAMA_API_KEY",), keep_alive=False
    ),
    "local": Host("local.chat:LocalChat", None, requires_key=False, context_window=8_192, keep_alive=False),
}


def find_default_model_name() -> str | None:
    """Return LOOPBOOK_MODEL, or else the default model of the first host whose API key is set."""
    if name := os.environ.get("LOOPBOOK_MODEL"):
        return name
    for host_name, host in HOSTS.items():
        if host.default_model and any(os.environ.get(variable) for variable in host.key_variables):
            return f"{host_name}:{host.default_model}"
    return None
