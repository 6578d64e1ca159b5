"""Identifies the server behind a Chat Completions model, and maps the portable settings to its fields."""

from ..providers import OPENAI_MODEL_PATTERN
from .base import Json, ProtocolOptions

SERVERS_BY_DOMAIN = {
    "api.openai.com": "openai",
    "api.mistral.ai": "mistral",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.cerebras.ai": "cerebras",
    "api.moonshot.": "moonshot",
    "api.z.ai": "zai",
    "open.bigmodel.cn": "zai",
    "generativelanguage.googleapis.com": "google",
    "openrouter.ai": "openrouter",
}
# Their tool call parser depends on the model's chat template, so a call can arrive as text.
SELF_HOSTED_SERVERS = {"local", "llamacpp", "vllm", "ollama", "ollama-cloud"}
LLAMA_CPP_SERVERS = {"local", "llamacpp"}
# They ignore `max_completion_tokens` instead of rejecting it, so the limit would be lost under that name.
MAX_TOKENS_ONLY_SERVERS = {"deepseek", "zai", "ollama", "ollama-cloud", *LLAMA_CPP_SERVERS}
_THREE_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}
# The nearest level, for each level that a server does not have.
EFFORT_SUBSTITUTES = {
    **dict.fromkeys(("groq", "cerebras", "ollama", "ollama-cloud", "llamacpp", "local", "vllm"), _THREE_LEVELS),
    "google": {"xhigh": "high", "max": "high"},
    "mistral": dict.fromkeys(("minimal", "low", "medium", "xhigh", "max"), "high"),
}


def identify_server(options: ProtocolOptions) -> str:
    """Return the host that `options.base_url` belongs to, or else `options.host`."""
    servers = (server for domain, server in SERVERS_BY_DOMAIN.items() if f"//{domain}" in options.base_url)
    return next(servers, options.host)


def is_self_hosted(server: str, model_name: str) -> bool:
    """`openai-chat` with an unknown URL and another vendor's model is a server such as LM Studio or SGLang."""
    return server in SELF_HOSTED_SERVERS or (server == "openai-chat" and not OPENAI_MODEL_PATTERN.match(model_name))


def build_reasoning_fields(server: str, effort: str) -> Json:
    """Return the request fields that set the reasoning effort on `server`."""
    effort = EFFORT_SUBSTITUTES.get(server, {}).get(effort, effort)
    is_enabled = effort != "none"
    effort_field = {"reasoning_effort": effort} if is_enabled else {}
    if server == "openrouter":
        return {"reasoning": {"effort": effort}}
    if server in ("deepseek", "zai"):
        return {"thinking": {"type": "enabled" if is_enabled else "disabled"}} | effort_field
    if server == "moonshot":
        return effort_field or {"thinking": {"type": "disabled"}}
    if server in LLAMA_CPP_SERVERS:
        return {"chat_template_kwargs": {"enable_thinking": is_enabled} | effort_field}
    if server == "vllm":
        return {"chat_template_kwargs": {"enable_thinking": is_enabled}} | effort_field
    return {"reasoning_effort": effort}
