"""The validation rules of Chat Completions: OpenAI's, or Mistral's or DeepSeek's if the model name contains theirs."""

import json
import re

from .common import (
    build_openai_error,
    check_call_pairing,
    check_openai_schema,
    check_openai_strict_schema,
    format_event,
    normalize_call,
    normalize_tool,
    require,
    require_known_fields,
    split_text,
)

FIELDS = "model messages tools tool_choice stream max_tokens temperature reasoning_effort"
MESSAGE_FIELDS = "role content tool_calls tool_call_id"


class Chat:
    base = "/v1"
    model = "gpt-5.4"
    call_prefix = "call_"
    variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
    key_headers = ("authorization", "api-key")

    def build_error(self, status, message):
        return build_openai_error(status, message)

    def build_overflow_error(self, tokens, window):
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in {tokens}."
        )
        return build_openai_error(400, message, "context_length_exceeded")

    def parse_request(self, path, headers, request):
        require(path.endswith("/v1/chat/completions"), "Unknown route")
        model = request["model"]
        require_known_fields(
            request, FIELDS if "mistral" in model else f"{FIELDS} stream_options max_completion_tokens cache_control"
        )
        require(not (model.startswith("gpt-5") and "max_tokens" in request), "Use 'max_completion_tokens' instead")
        require(request.get("stream") or "stream_options" not in request, "stream_options needs stream")
        require(request.get("tools") or "tool_choice" not in request, "tool_choice needs tools")
        if isinstance(choice := request.get("tool_choice"), dict):
            names = [tool["function"]["name"] for tool in request["tools"]]
            require(choice["function"]["name"] in names, "tool_choice names an undeclared function")
        messages = [self.parse_message(message, model) for message in request["messages"]]
        check_call_pairing(messages)
        if "mistral" in model:
            roles = " ".join(message["role"] for message in messages)
            require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
            require(not roles.endswith("assistant"), "Expected last role User or Tool")
        functions = [tool["function"] for tool in request.get("tools", ())]
        for function in functions:
            check_openai_schema(function["parameters"], model)
            if function.get("strict"):
                check_openai_strict_schema(function["parameters"])
        tools = [
            normalize_tool(function["name"], function["description"], function["parameters"]) for function in functions
        ]
        return {"messages": messages, "tools": tools, "tool_choice": request.get("tool_choice", "auto")}

    def parse_message(self, message, model):
        require_known_fields(message, MESSAGE_FIELDS if "mistral" in model else f"{MESSAGE_FIELDS} reasoning_content")
        content = message["content"]
        calls = message.get("tool_calls")
        require(calls != [], "tool_calls cannot be empty")
        require(content is not None or calls, "content cannot be null")
        require(
            content or calls or message["role"] != "assistant" or "mistral" not in model, "An empty assistant message"
        )
        require(not (calls and "deepseek" in model) or "reasoning_content" in message, "reasoning_content is missing")
        for call in calls or ():
            require(
                re.fullmatch(r"[a-zA-Z0-9]{9}" if "mistral" in model else r".{1,40}", call["id"]), "Invalid call id"
            )
            require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object")
            normalize_call(call["id"], **call["function"])
        normalized = message | {"content": content or "", "reasoning": message.get("reasoning_content", "")}
        if isinstance(content, list):
            require(message["role"] == "user", "Only a user's message can hold media")
            sources = [part[part["type"]] for part in content if part["type"] != "text"]
            urls = [
                source if isinstance(source, str) else source.get("url") or source["file_data"] for source in sources
            ]
            normalized["content"] = "".join(part.get("text", "") for part in content)
            normalized["media"] = [url.rpartition(";base64,")[2] for url in urls]
        return normalized

    def build_response(self, path, request, reply, number):
        usage = reply.usage
        message = {"role": "assistant", "content": reply.text or None}
        if reply.reasoning and "mistral" not in request["model"]:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments}}
                for call in reply.calls
            ]
        finish = "tool_calls" if reply.calls and reply.finish == "stop" else reply.finish
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return {"choices": choices, "usage": tokens | {"prompt_tokens_details": cached}}

    def encode_stream(self, completion):
        [choice] = completion["choices"]
        message = choice["message"]
        deltas = [{"role": "assistant"}]
        for key in ("reasoning_content", "content"):
            deltas += [{key: part} for part in split_text(message.get(key) or "")]
        for index, call in enumerate(message.get("tool_calls", ())):
            parts = [{"function": {"arguments": part}} for part in split_text(call["function"]["arguments"])]
            first_delta = call | {"function": call["function"] | {"arguments": ""}}
            deltas += [{"tool_calls": [part | {"index": index}]} for part in (first_delta, *parts)]
        yield from (format_event({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas)
        yield format_event({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        yield format_event({"choices": [], "usage": completion["usage"]})
        yield "data: [DONE]\n\n"
