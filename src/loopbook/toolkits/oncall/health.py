"""The `check_service` tool."""

import asyncio
import re
from collections.abc import Callable
from difflib import SequenceMatcher
from enum import StrEnum
from typing import Any, NamedTuple

from ..._internal.http_request import NoResponseError
from ...errors import ToolError
from ...tools.definition import tool
from .client import MAX_RESULT_CHARS, TOOL_TIMEOUT_SECONDS, format_response, request_endpoint
from .config import OncallConfig

MAX_DETAIL_CHARS = 1_000
MIN_NAME_SIMILARITY = 0.8


class Health(StrEnum):
    UP = "up"
    DOWN = "DOWN"
    UNKNOWN = "UNKNOWN"


class HealthCheck(NamedTuple):
    service: str
    health: Health
    detail: str


def create_health_tool(config: OncallConfig) -> Callable[..., Any]:
    service_names = ", ".join(config.services)
    description = f'Check the health of a service, or of "all". Services: {service_names}.'

    @tool(effect="read", timeout=TOOL_TIMEOUT_SECONDS, description=description)
    async def check_service(name: str = "all") -> str:
        query = name.strip().casefold() or "all"
        services = [service for service in config.services if query in ("all", service.casefold())]
        if services:
            return await _check_services(config, services)
        services = [service for service in config.services if _is_similar(query, service.casefold())]
        if services:
            return f"There is no service {name!r:.80}. The closest:\n{await _check_services(config, services)}"
        raise ToolError(f"There is no service {name!r:.80}. The services are: {service_names}.")

    return check_service


def _is_similar(query: str, name: str) -> bool:
    is_word_of_name = query in re.split(r"[\W_]+", name)
    return is_word_of_name or SequenceMatcher(None, query[:100], name).ratio() >= MIN_NAME_SIMILARITY


async def _check_services(config: OncallConfig, services: list[str]) -> str:
    max_chars = min(MAX_DETAIL_CHARS, MAX_RESULT_CHARS // len(services))
    checks = await asyncio.gather(*(_check_health(config, service, max_chars) for service in services))
    lines = [f"{check.service}: {check.health}, {check.detail}" for check in checks]
    unhealthy_services = [check.service for check in checks if check.health is not Health.UP]
    if len(unhealthy_services) > 1:
        lines.append(f"Not up: {', '.join(unhealthy_services)[:500]}.")
    return "\n".join(lines)


async def _check_health(config: OncallConfig, service: str, max_chars: int) -> HealthCheck:
    try:
        response = await request_endpoint("GET", config.services[service])
    except NoResponseError as error:
        return HealthCheck(service, Health.DOWN, str(error))
    return HealthCheck(
        service, _classify_status(response.status), format_response(response, config.redactor, max_chars)
    )


def _classify_status(status: int) -> Health:
    if status < 300:
        return Health.UP
    if status < 400 or status in (401, 403, 407):  # a redirect or an authentication failure says nothing about health
        return Health.UNKNOWN
    return Health.DOWN
