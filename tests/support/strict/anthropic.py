"""The validation rules and response format of Anthropic Messages."""

import json
import re
from hashlib import sha256

import msgspec

from .common import (
    check_anthropic_schema,
    check_call_pairing,
    check_strict_schema,
    compute_signature,
    format_event,
    iter_schema_nodes,
    normalize_call,
    normalize_tool,
    require,
    require_known_fields,
    split_text,
)

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
MODELS_WITHOUT_TOOL_SEARCH = re.compile(r"claude-(3|[a-z]+-4(-[01]|-\d{8}|$))")
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def iter_prefix_digests(request):
    """Yield a digest of the content that precedes each message, and then the reply."""
    digest = sha256(msgspec.json.encode([request.get("system"), request.get("tools")], order="sorted"))
    for message in request["messages"]:
        yield digest.hexdigest()
        blocks = [{key: block[key] for key in block if key != "cache_control"} for block in message["content"]]
        digest.update(msgspec.json.encode([message["role"], blocks], order="sorted"))
    yield digest.hexdigest()


class Anthropic:
    base = ""
    model = "claude-sonnet-5-6"
    call_prefix = "toolu_"
    variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    key_headers = ("authorization", "x-api-key")
    supports_tool_search = True

    def __init__(self):
        self.paused_texts = set()

    def build_error(self, status, message):
        return {"type": "error", "error": {"type": ERROR_TYPES.get(status, "api_error"), "message": message}}

    def build_overflow_error(self, tokens, window):
        return self.build_error(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    def parse_request(self, path, headers, request):
        if path.lower().endswith("rawpredict"):
            require("model" not in request and request.get("anthropic_version"), "Vertex takes anthropic_version")
        else:
            require(path.endswith("/v1/messages") and request.get("model"), "model: Field required")
            require(headers.get("anthropic-version") in ("2026-10-21", "2023-06-01"), "anthropic-version is required")
        require_known_fields(
            request,
            "model anthropic_version max_tokens messages system tools tool_choice stream cache_control thinking "
            "output_config metadata temperature",
        )
        if "temperature" in request:
            version = request.get("anthropic_version") or headers["anthropic-version"]
            require(version != "2026-10-21", "temperature: Extra inputs are not permitted")
        require(request["messages"][0]["role"] == "user", "A conversation must start with a user message")
        require(json.dumps(request).count('"cache_control": {') <= 4, "A maximum of 4 blocks with cache_control")
        thinking = request.get("thinking", {})
        require(thinking.get("budget_tokens", 0) < request.get("max_tokens", 1), "budget_tokens exceeds the limit")
        require(request.get("max_tokens", 0) >= 1, "max_tokens: Field required")
        choice = request.get("tool_choice", {"type": "auto"})["type"]
        can_force = "-4-" in request.get("model", "") and not thinking
        require(can_force or choice in ("auto", "none"), "tool_choice: this model does not support forced tool use")
        self.check_tool_search(request)
        messages = [{"role": "system", "content": self.join_text([block])} for block in request.get("system", ())]
        for message, prefix in zip(request["messages"], iter_prefix_digests(request), strict=False):
            require(message["content"], "messages: all messages must have non-empty content")
            if message["role"] == "assistant":
                messages.append(self.parse_assistant_message(message["content"], prefix, request.get("model")))
            else:
                require(message["role"] == "user", "messages: unexpected role")
                messages += self.parse_user_message(message["content"], messages, request.get("tools", []))
        check_call_pairing(messages)
        ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        require(len(ids) == len(set(ids)), "tool_use ids must be unique")
        last = request["messages"][-1]
        require(
            last["role"] == "user" or messages[-1]["content"] in self.paused_texts,
            "This model does not support prefill",
        )
        return {"messages": messages, "tools": self.parse_tools(request.get("tools", [])), "tool_choice": choice}

    def check_tool_search(self, request):
        tools = request.get("tools", [])
        deferred_tools = [tool for tool in tools if tool.get("defer_loading")]
        if not deferred_tools:
            return
        is_supported = self.supports_tool_search and not MODELS_WITHOUT_TOOL_SEARCH.search(request.get("model", ""))
        require(is_supported, "tools.0.custom.defer_loading: Extra inputs are not permitted")
        require(len(deferred_tools) < len(tools), "At least one tool must have defer_loading=false")
        require(not any("cache_control" in tool for tool in deferred_tools), "A deferred tool cannot be cached")
        forced_name = request.get("tool_choice", {}).get("name")
        require(all(tool["name"] != forced_name for tool in deferred_tools), "tool_choice names a deferred tool")

    def expand_references(self, content, tools):
        """Return the content of a tool result as the model sees it, with a definition for each reference."""
        if isinstance(content, str) or all(block["type"] != "tool_reference" for block in content):
            return content
        require(all(block["type"] == "tool_reference" for block in content), "Tool definitions cannot be mixed")
        definitions = {tool["name"]: tool for tool in tools}
        for block in content:
            require(block["tool_name"] in definitions, f"Tool reference '{block['tool_name']}' not found in tools")
        referenced_tools = [definitions[block["tool_name"]] for block in content]
        return json.dumps(
            [normalize_tool(tool["name"], tool["description"], tool["input_schema"]) for tool in referenced_tools]
        )

    def parse_tools(self, tools):
        for tool in tools:
            if "input_schema" in tool:
                check_anthropic_schema(tool["input_schema"])
        strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
        require(len(strict) <= 20, "Too many strict tools")
        for schema in strict:
            check_strict_schema(
                schema, "oneOf not minimum maximum exclusiveMinimum multipleOf minLength maxLength maxItems"
            )
            require(
                not any("anyOf" in node and "type" in node for node in iter_schema_nodes(schema)), "anyOf beside type"
            )
            for name, definition in schema.get("$defs", {}).items():
                require(
                    all(node.get("$ref") != f"#/$defs/{name}" for node in iter_schema_nodes(definition)),
                    "recursive schema",
                )
        return [
            normalize_tool(tool["name"], tool["description"], tool["input_schema"])
            for tool in tools
            if "input_schema" in tool and not tool.get("defer_loading")
        ]

    def join_text(self, blocks):
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        require(all(text.strip() for text in texts), "text content blocks must contain non-whitespace text")
        return "".join(texts)

    def parse_content(self, content):
        if isinstance(content, str):
            return {"content": content}
        for block in content:
            is_pdf = block.get("source", {}).get("media_type") == "application/pdf"
            require(block["type"] in (("document",) if is_pdf else ("text", "image")), f"Unexpected {block['type']}")
        return {
            "content": self.join_text(content),
            "media": [block["source"].get("url") or block["source"]["data"] for block in content if "source" in block],
        }

    def parse_user_message(self, blocks, previous_messages, tools):
        results = [block for block in blocks if block["type"] == "tool_result"]
        require(blocks[: len(results)] == results, "tool_result blocks must come first")
        require(
            not results or len(results) == len(previous_messages[-1].get("tool_calls", ())),
            "tool_use ids without tool_result",
        )
        for block in results:
            require(block["content"] or not block.get("is_error"), "content cannot be empty if is_error is true")
            content = self.expand_references(block["content"], tools)
            yield {"role": "tool", "tool_call_id": block["tool_use_id"]} | self.parse_content(content)
        if other_blocks := blocks[len(results) :]:
            yield {"role": "user"} | self.parse_content(other_blocks)

    def parse_assistant_message(self, blocks, prefix, model):
        calls = []
        reasoning = ""
        for block in blocks:
            require(block["type"] != "document", "document blocks are not allowed in assistant messages")
            if block["type"] == "thinking":
                text_signature, _, signed_prefix = block["signature"].partition(":")
                require(
                    text_signature == compute_signature(model, block["thinking"]),
                    "Invalid `signature` in `thinking` block",
                )
                require(signed_prefix == prefix, "This `thinking` block is bound to a different conversation")
                reasoning += block["thinking"]
            elif block["type"] == "tool_use":
                require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: String should match pattern")
                require(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
                calls.append(normalize_call(block["id"], block["name"], json.dumps(block["input"])))
        return {"role": "assistant", "content": self.join_text(blocks), "reasoning": reasoning, "tool_calls": calls}

    def build_response(self, path, request, reply, number):
        blocks = []
        usage = reply.usage
        if reply.reasoning:
            signature = (
                f"{compute_signature(request.get('model'), reply.reasoning)}:{[*iter_prefix_digests(request)][-1]}"
            )
            blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": signature})
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        for call in reply.calls:
            try:
                arguments = json.loads(call.arguments)
            except ValueError:
                arguments = call.arguments  # a stream can carry these
            blocks.append({"type": "tool_use", "id": call.id, "name": call.tool, "input": arguments})
        stop = "tool_use" if reply.calls and reply.finish == "stop" else STOP_REASONS.get(reply.finish, reply.finish)
        if stop in ("pause_turn", "compaction"):
            self.paused_texts.add(reply.text)
        counts = {
            "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
        }
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": blocks, "stop_reason": stop, "usage": counts}

    def encode_stream(self, message):
        return [format_event(event, named=True) for event in self.iter_events(message)]

    def iter_events(self, message):
        start = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": message | start}
        yield {"type": "ping"}
        for index, block in enumerate(message["content"]):
            block_type = block["type"]
            if block_type == "tool_use":
                text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
                empty = {"input": {}}
                parts = [""] if text == "{}" else split_text(text)
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            else:
                empty = dict.fromkeys(block.keys() - {"type"}, "")
                deltas = [{"type": f"{block_type}_delta", block_type: part} for part in split_text(block[block_type])]
                if block_type == "thinking":
                    deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": message["usage"]["output_tokens"]}
        yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
        yield {"type": "message_stop"}
