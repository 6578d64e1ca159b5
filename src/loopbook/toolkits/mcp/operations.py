"""The requests that tools and programs make of a server, with their results as text and media."""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp import Client

from ...tools.context import ToolContext
from ...tools.definition import Arguments
from .client import ReconnectingClient
from .elicitation import Exchange, RoundParameters
from .listing import ToolSpec, fetch_resource_templates, fetch_resources
from .results import Part, convert_resource, convert_result, convert_structured_result, join_parts

_LISTED_RESOURCE_FIELDS = {"uri", "uri_template", "name", "description", "mime_type", "size"}


async def call_tool(
    client: ReconnectingClient,
    spec: ToolSpec,
    arguments: Arguments,
    context: ToolContext[Any],
    *,
    is_read: bool,
    is_structured: bool,
) -> str | list[Part]:
    async def send(sdk_client: Client, parameters: RoundParameters) -> Any:
        return await sdk_client.session.call_tool(
            spec.name, arguments, **parameters._asdict(), allow_input_required=True
        )

    if spec.method == "resources/list":
        content: str | list[Part] = await Exchange(client, _describe_resources, True, context).fetch_result()
    elif spec.method == "resources/read":
        content = await read_resource(client, str(arguments["uri"]), context)
    else:
        convert = convert_structured_result if is_structured else convert_result
        content = convert(await Exchange(client, send, is_read, context).fetch_result(), is_read)
    if isinstance(content, str):
        return client.redact_credentials(content)
    return [client.redact_credentials(part) if isinstance(part, str) else part for part in content]


async def read_resource(client: ReconnectingClient, uri: str, context: ToolContext[Any]) -> str | list[Part]:
    async def send(sdk_client: Client, parameters: RoundParameters) -> Any:
        _, responses, state = parameters
        return await sdk_client.session.read_resource(
            uri, input_responses=responses, request_state=state, allow_input_required=True
        )

    return join_parts(convert_resource(await Exchange(client, send, True, context).fetch_result()))


async def fetch_prompt(client: ReconnectingClient, name: str, arguments: Mapping[str, object]) -> types.GetPromptResult:
    async def send(sdk_client: Client, parameters: RoundParameters) -> Any:
        _, responses, state = parameters
        texts = {key: str(value) for key, value in arguments.items()}
        return await sdk_client.session.get_prompt(
            name, texts, input_responses=responses, request_state=state, allow_input_required=True
        )

    result: types.GetPromptResult = await Exchange(client, send, True, ToolContext()).fetch_result()
    return result


async def _describe_resources(sdk_client: Client, _parameters: RoundParameters) -> str:
    items = [*await fetch_resources(sdk_client), *await fetch_resource_templates(sdk_client)]
    lines = [item.model_dump_json(include=_LISTED_RESOURCE_FIELDS, exclude_none=True) for item in items]
    return "\n".join(lines) or "The server has no resources."
