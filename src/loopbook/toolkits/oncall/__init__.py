"""Tools for an on-call digest: check services, list incidents, and post to a channel once."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from .config import OncallConfig, read_config
from .digest import create_post_tool
from .health import create_health_tool
from .incidents import create_incidents_tool

__all__ = ["oncall_tools"]


def oncall_tools(config: OncallConfig | str | PathLike[str]) -> list[Callable[..., Any]]:
    """Create the tools for the endpoints in a configuration file.

    Args:
        config: The path of a TOML file with a `services` section and, optionally, `incidents` and `webhook`.

    Returns:
        The tool `check_service`, then `list_incidents` and `post_digest` if their sections are present.

    Raises:
        UsageError: If the file cannot be read, is invalid, or uses an environment variable that is not set.
    """
    if not isinstance(config, OncallConfig):
        config = read_config(config)
    tools = [create_health_tool(config)]
    if config.incidents:
        tools.append(create_incidents_tool(config, config.incidents))
    if config.webhook:
        tools.append(create_post_tool(config, config.webhook))
    return tools
