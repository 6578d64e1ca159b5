"""The `list_incidents` tool."""

from collections.abc import Callable
from typing import Any

from ..._internal.http_request import HttpResponse, NoResponseError
from ...errors import ToolError
from ...tools.definition import tool
from .client import MAX_RESULT_CHARS, TOOL_TIMEOUT_SECONDS, format_response, format_value, parse_body, request_endpoint
from .config import Endpoint, OncallConfig

MAX_INCIDENT_CHARS = 600
ENVELOPE_KEYS = ("incidents", "data", "alerts")  # under which common APIs return the list


def create_incidents_tool(config: OncallConfig, endpoint: Endpoint) -> Callable[..., Any]:
    @tool(effect="read", timeout=TOOL_TIMEOUT_SECONDS)
    async def list_incidents() -> str:
        """List the current incidents. It does not tell the health of services."""
        try:
            response = await request_endpoint("GET", endpoint)
        except NoResponseError as error:
            raise ToolError(f"The incidents are unknown: {error}.") from None
        if response.status >= 300 or response.body is None:
            raise ToolError(f"The incidents are unknown: {format_response(response, config.redactor, 300)}")
        return _format_incidents(config, response)

    return list_incidents


def _format_incidents(config: OncallConfig, response: HttpResponse) -> str:
    body = parse_body(response)
    envelope = body if isinstance(body, dict) else {}
    incidents = next((envelope[key] for key in ENVELOPE_KEYS if key in envelope), body)
    if not incidents and (envelope.get("error") or envelope.get("errors") or envelope.get("ok") is False):
        raise ToolError(f"The incidents are unknown: {format_response(response, config.redactor, 300)}")
    if not isinstance(incidents, list):
        return format_response(response, config.redactor, MAX_RESULT_CHARS)

    header = f"Incidents: {len(incidents)}"
    if envelope.get("more") is True:
        header += ", and the server has more"
    lines = [header]
    remaining_chars = MAX_RESULT_CHARS
    for index, incident in enumerate(incidents):
        line = format_value(_select_fields(incident, config.incident_fields), config.redactor, MAX_INCIDENT_CHARS)
        remaining_chars -= len(line) + 1
        if remaining_chars < 0:
            lines.append(f"[{len(incidents) - index} more do not fit. Say so in the digest.]")
            break
        lines.append(line)
    return "\n".join(lines)


def _select_fields(incident: object, fields: list[str]) -> object:
    """Return only the `fields` of `incident`, or all of it if it has none of them."""
    if not isinstance(incident, dict):
        return incident
    selected = {field: incident[field] for field in fields if field in incident}
    return selected or incident
