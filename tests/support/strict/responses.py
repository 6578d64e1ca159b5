"""The validation rules and response format of OpenAI Responses."""

import json
import re

from .common import (
    build_openai_error,
    check_call_pairing,
    check_openai_schema,
    check_openai_strict_schema,
    compute_signature,
    format_event,
    normalize_call,
    normalize_tool,
    require,
    require_known_fields,
    split_text,
)

INCOMPLETE_REASONS = {"length": "max_output_tokens"}
MODELS_WITHOUT_TOOL_SEARCH = re.compile(r"nano|gpt-4|gpt-5(\.[0-3])?($|-)")
ID_PREFIXES = {"function_call": "fc", "tool_search_call": "tsc"}
SEARCH_TOOL_NAME = "search_tools"  # what a script calls the client-executed search, which has no name on the wire


def find_search_tool(request):
    return next((tool for tool in request.get("tools", ()) if tool["type"] == "tool_search"), None)


def list_loaded_names(request):
    outputs = [item for item in request.get("input", ()) if item.get("type") == "tool_search_output"]
    return {tool["name"] for output in outputs for tool in output["tools"]}


class Responses:
    base = "/v1"
    model = "gpt-6.2-sol"
    call_prefix = "call_"
    variables = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
    key_headers = ("authorization", "api-key")
    supports_tool_search = True

    def build_error(self, status, message):
        return build_openai_error(
            status, message, "invalid_encrypted_content" if "encrypted content" in message else None
        )

    def build_overflow_error(self, tokens, window):
        return build_openai_error(
            400, "Your input exceeds the context window of this model.", "context_length_exceeded"
        )

    def parse_request(self, path, headers, request):
        require(path.endswith("/v1/responses"), "Unknown route")
        require_known_fields(
            request,
            "model input instructions tools tool_choice stream store include max_output_tokens reasoning temperature",
        )
        require(request.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
        self.check_tool_search(request)
        messages = []
        items = request["input"]
        reasoning_suffixes = set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"]} | self.parse_content(item["output"]))
            elif item.get("type") == "tool_search_output":
                content = json.dumps(self.parse_functions(item["tools"], request["model"]))
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
            elif item.get("role") in ("user", "system", "developer"):
                messages.append({"role": item["role"]} | self.parse_content(item["content"]))
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": "", "reasoning": "", "tool_calls": []})
                self.check_reasoning_links(item, following, reasoning_suffixes, request["model"])
                self.merge_item(messages[-1], item)
        check_call_pairing(messages)
        ids = [item["call_id"] for item in items if item.get("type") in ID_PREFIXES]
        require(len(ids) == len(set(ids)) and all(0 < len(call_id) <= 64 for call_id in ids), "Invalid call_id")
        tools = self.parse_functions(request.get("tools", ()), request["model"])
        if search_tool := find_search_tool(request):
            tools.append(normalize_tool(SEARCH_TOOL_NAME, search_tool["description"], search_tool["parameters"]))
        return {"messages": messages, "tools": tools, "tool_choice": request.get("tool_choice", "auto")}

    def parse_functions(self, tools, model):
        functions = [tool for tool in tools if tool["type"] == "function"]
        for tool in functions:
            check_openai_schema(tool["parameters"], model)
            if tool.get("strict", True):
                check_openai_strict_schema(tool["parameters"])
        return [normalize_tool(tool["name"], tool["description"], tool["parameters"]) for tool in functions]

    def check_tool_search(self, request):
        tools = request.get("tools", ())
        search_tool = find_search_tool(request)
        if search_tool:
            is_supported = self.supports_tool_search and not MODELS_WITHOUT_TOOL_SEARCH.search(request["model"])
            require(is_supported, f"Tool 'tool_search' is not supported with {request['model']}.")
            require_known_fields(search_tool, "type execution description parameters")
        require(search_tool or not any(tool.get("defer_loading") for tool in tools), "Deferred tools need tool_search")
        declared_names = {tool.get("name") for tool in tools}
        if isinstance(choice := request.get("tool_choice"), dict):
            require(choice["name"] in declared_names, f"Tool choice '{choice['name']}' not found in 'tools'")
        loaded_names = list_loaded_names(request)
        call_types = {}
        for item in request["input"]:
            item_type = item.get("type", "")
            require(search_tool or not item_type.startswith("tool_search"), f"{item_type} needs the tool tool_search")
            if item_type in ID_PREFIXES:
                prefix = ID_PREFIXES[item_type]
                require(item.get("id", prefix).startswith(prefix), f"Expected an ID that begins with '{prefix}'.")
                call_types[item["call_id"]] = item_type
            if item_type == "function_call":
                has_namespace = "namespace" in item
                require(has_namespace or item["name"] not in loaded_names, "Missing namespace for function_call")
                require(not (has_namespace and item["name"] in declared_names), "Unknown namespace for function_call")
            elif item_type == "tool_search_call":
                require(isinstance(item["arguments"], dict), "The arguments of a tool_search_call are an object")
            elif item_type in ("function_call_output", "tool_search_output"):
                expected_type = "function_call" if item_type == "function_call_output" else "tool_search_call"
                require(call_types.get(item["call_id"]) == expected_type, f"No tool call found for {item_type}")

    def check_reasoning_links(self, item, following, reasoning_suffixes, model):
        """A reasoning item and the items that depend on it have ids with the same suffix."""
        id_suffix = item.get("id", "").partition("-")[2]
        if item.get("type") == "reasoning":
            require(item.get("encrypted_content"), f"Item with id {item['id']} not found: `store` is false")
            require(
                item["encrypted_content"] == compute_signature(model, item["id"]),
                "The encrypted content could not be verified.",
            )
            require(
                following.get("id", "").endswith(f"-{id_suffix}"),
                "Item was provided without its required following item.",
            )
            reasoning_suffixes.add(id_suffix)
        elif id_suffix:
            require(id_suffix in reasoning_suffixes, "Item was provided without its required 'reasoning' item.")

    def merge_item(self, message, item):
        if item.get("type") == "reasoning":
            message["reasoning"] += "".join(part["text"] for part in item["summary"])
        elif item.get("type") == "function_call":
            message["tool_calls"].append(normalize_call(item["call_id"], item["name"], item["arguments"]))
        elif item.get("type") == "tool_search_call":
            arguments = json.dumps(item["arguments"])
            message["tool_calls"].append(normalize_call(item["call_id"], SEARCH_TOOL_NAME, arguments))
        elif item.get("type") == "web_search_call":
            require(item.get("id"), "Missing required parameter: 'id'")
        elif isinstance(item["content"], str):
            message["content"] += item["content"]
        else:
            require(
                all(part["type"] == "output_text" for part in item["content"]), "An assistant's text is output_text"
            )
            message["content"] += "".join(part["text"] for part in item["content"])

    def parse_content(self, content):
        if isinstance(content, str):
            return {"content": content}
        require(all(part["type"] in ("input_text", "input_image", "input_file") for part in content), "Invalid part")
        urls = [part.get("image_url") or part["file_data"] for part in content if part["type"] != "input_text"]
        text = "".join(part.get("text", "") for part in content)
        return {"content": text, "media": [url.rpartition(";base64,")[2] for url in urls]}

    def build_response(self, path, request, reply, number):
        items = []
        usage = reply.usage
        id_suffix = f"-{number}" if reply.reasoning else ""
        if reply.reasoning:
            summary = [{"type": "summary_text", "text": reply.reasoning}]
            ciphertext = compute_signature(request["model"], f"rs{id_suffix}")
            items.append(
                {"type": "reasoning", "id": f"rs{id_suffix}", "summary": summary, "encrypted_content": ciphertext}
            )
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"type": "message", "id": f"msg_{number}{id_suffix}", "role": "assistant", "status": "completed"}
            phase = {"phase": "commentary"} if reply.finish == "commentary" else {}
            items.append(message | {"content": content} | phase)
        for index, call in enumerate(reply.calls):
            items.append(self.build_call_item(request, call, f"{number}_{index}{id_suffix}"))
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        response = {"id": f"resp_{number}", "object": "response", "status": "completed", "error": None, "output": items}
        if reply.finish not in ("stop", "commentary"):
            details = {"reason": INCOMPLETE_REASONS.get(reply.finish, reply.finish)}
            response |= {"status": "incomplete", "incomplete_details": details}
        return response | {"usage": tokens | {"input_tokens_details": cached}}

    def build_call_item(self, request, call, id_suffix):
        item = {"status": "completed", "call_id": call.id}
        if call.tool == SEARCH_TOOL_NAME and find_search_tool(request):
            item |= {"type": "tool_search_call", "id": f"tsc_{id_suffix}", "execution": "client"}
            return item | {"arguments": json.loads(call.arguments)}
        item |= {"type": "function_call", "id": f"fc_{id_suffix}", "name": call.tool, "arguments": call.arguments}
        return item | {"namespace": call.tool} if call.tool in list_loaded_names(request) else item

    def encode_stream(self, response):
        return [format_event(event, named=True) for event in self.iter_events(response)]

    def iter_events(self, response):
        yield {
            "type": "response.created",
            "response": response | {"status": "in_progress", "output": [], "usage": None},
        }
        for index, item in enumerate(response["output"]):
            if item["type"] == "tool_search_call":  # its arguments have no deltas
                yield {"type": "response.output_item.added", "output_index": index, "item": item | {"arguments": {}}}
                yield {"type": "response.output_item.done", "output_index": index, "item": item}
                continue
            kind, key = {
                "reasoning": ("reasoning_summary_text", "summary"),
                "message": ("output_text", "content"),
                "function_call": ("function_call_arguments", "arguments"),
            }[item["type"]]
            text = item[key] if key == "arguments" else item[key][0]["text"]
            yield {"type": "response.output_item.added", "output_index": index, "item": item | {key: item[key][:0]}}
            for part in split_text(text):
                yield {"type": f"response.{kind}.delta", "output_index": index, "delta": part}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{response['status']}", "response": response}
