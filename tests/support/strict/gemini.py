"""The validation rules and response format of Gemini's generateContent."""

import json
import re
from base64 import b64encode

from .common import (
    check_call_pairing,
    check_gemini_schema,
    compute_signature,
    format_event,
    normalize_call,
    normalize_tool,
    require,
    require_known_fields,
    split_text,
)

STOP_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
SKIP_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


def parse_model_name(path):
    match = re.search(r"/v1\w*/(?:.+/)?models/([^:]+):(generateContent|streamGenerateContent\?alt=sse)$", path)
    require(match, "Unknown route")
    return match[1]


class Gemini:
    base = ""
    model = "gemini-3.8-flash"
    call_prefix = "fc_"
    variables = ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL")
    key_headers = ("x-goog-api-key", "authorization")

    def __init__(self):
        self.continuations = {}

    def build_error(self, status, message):
        return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}

    def build_overflow_error(self, tokens, window):
        message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
        return self.build_error(400, message)

    def parse_request(self, path, headers, request):
        require_known_fields(request, "contents systemInstruction tools toolConfig generationConfig continuationToken")
        if token := request.get("continuationToken"):
            require(
                self.continuations.get(token) == request["contents"], "The continuation token is for another request"
            )
        system = request.get("systemInstruction", {"parts": []})["parts"]
        messages = [{"role": "system", "content": part["text"]} for part in system]
        model = parse_model_name(path)
        for content in request["contents"]:
            require(content["parts"], "contents.parts must not be empty")
            require(content["role"] in ("user", "model"), "Please use a valid role: user, model")
            if content["role"] == "model":
                follows_user = messages and messages[-1]["role"] != "system"
                require(follows_user, "A model turn must come after a user turn")
                messages.append(self.parse_assistant_message(content["parts"], model, len(messages)))
            elif any("functionResponse" in part for part in content["parts"]):
                messages += self.parse_results(content["parts"], messages[-1].get("tool_calls", ()))
            else:
                messages.append({"role": "user"} | self.parse_content(content["parts"]))
        check_call_pairing(messages)
        require(messages[-1]["role"] != "assistant", "Requests ending with a model turn are not supported")
        declared = [
            declaration for tool in request.get("tools", ()) for declaration in tool.get("functionDeclarations", ())
        ]
        for declaration in declared:
            check_gemini_schema(declaration["parametersJsonSchema"])
        tools = [
            normalize_tool(declaration["name"], declaration["description"], declaration["parametersJsonSchema"])
            for declaration in declared
        ]
        mode = request.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
        require(tools or not mode, "Function calling config is set without function_declarations")
        return {"messages": messages, "tools": tools, "tool_choice": "none" if mode == "NONE" else "auto"}

    def parse_content(self, parts):
        require(
            all(part.get("text") or part.keys() & {"inlineData", "fileData"} for part in parts), "A part must have data"
        )
        media = [part["inlineData"]["data"] for part in parts if "inlineData" in part]
        media += [part["fileData"]["fileUri"] for part in parts if "fileData" in part]
        return {"content": "".join(part.get("text", "") for part in parts), "media": media}

    def parse_assistant_message(self, parts, model, message_index):
        message = {"role": "assistant", "content": "", "reasoning": "", "tool_calls": []}
        for part in parts:
            call = part.get("functionCall")
            signature = part.get("thoughtSignature")
            require(
                signature in (None, SKIP_SIGNATURE) or signature == self.sign_part(model, part),
                "Corrupted thought signature.",
            )
            if call:
                require(signature or message["tool_calls"], "Function call is missing a thought_signature")
                require(isinstance(call["args"], dict), "function_call.args must be an object")
                call_id = call.get("id", f"#{message_index}.{len(message['tool_calls'])}")
                message["tool_calls"].append(normalize_call(call_id, call["name"], json.dumps(call["args"])))
            else:
                require(part["text"] or signature, "A part must have data")
                message["reasoning" if part.get("thought") else "content"] += part["text"]
        return message

    def parse_results(self, parts, calls):
        require(len(parts) == len(calls), "The number of function responses must equal the number of function calls")
        for part, call in zip(parts, calls, strict=True):
            result = part["functionResponse"]
            require(result["name"] == call["function"]["name"], "The function response has another name than its call")
            require(result.get("id") == (None if call["id"][0] == "#" else call["id"]), "The ids do not match")
            [text] = result["response"].values()
            yield (
                {"role": "tool", "tool_call_id": call["id"]}
                | self.parse_content(result.get("parts", ()))
                | {"content": text}
            )

    def sign_part(self, model, part):
        return compute_signature(model, part.get("functionCall"), part.get("text"))

    def build_response(self, path, request, reply, number):
        usage = reply.usage
        calls = []
        for call in reply.calls:
            try:
                calls.append({"functionCall": {"name": call.tool, "args": json.loads(call.arguments), "id": call.id}})
            except ValueError:
                calls.append({"functionCall": {"name": call.tool, "args": {}, "id": call.id}})
        parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
        if reply.text:
            parts.append({"text": reply.text})
        signed = calls or ([{"text": ""}] if reply.reasoning else [])
        if signed:
            signed[0]["thoughtSignature"] = self.sign_part(parse_model_name(path), signed[0])
        candidate = {"content": {"role": "model", "parts": parts + signed}}
        candidate["finishReason"] = STOP_REASONS.get(reply.finish, reply.finish)
        if reply.finish == "CONTINUATION":
            token = compute_signature(number)
            candidate["continuationToken"] = token
            self.continuations[token] = request["contents"]
        reasoning_tokens = min(usage.output_tokens, len(reply.reasoning) // 4)
        counts = {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "candidatesTokenCount": usage.output_tokens - reasoning_tokens,
            "thoughtsTokenCount": reasoning_tokens,
        }
        return {"candidates": [candidate], "usageMetadata": {name: count for name, count in counts.items() if count}}

    def encode_stream(self, response):
        [candidate] = response["candidates"]
        for part in candidate["content"]["parts"]:
            for fragment in [part | {"text": text} for text in split_text(part.get("text", ""))] or [part]:
                yield format_event({"candidates": [{"content": {"role": "model", "parts": [fragment]}}]}, end="\r\n")
        last = candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}
        yield format_event(response | {"candidates": [last]}, end="\r\n")
