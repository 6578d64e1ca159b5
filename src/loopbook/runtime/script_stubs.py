"""`enabled` for the tools inside code mode, which the model sees as stubs in the description of `run_code`."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from ..tools.definition import Tool

if TYPE_CHECKING:
    from .config import AgentConfig

MAX_CACHED_CONFIGS = 64


def list_stubs(tool: Tool) -> dict[str, Tool]:
    """Return the tools that `tool` describes as stubs, by their paths in `Prepared.hidden_stubs`."""
    if not (tool.agent and tool.agent.program and tool.agent.program.hide_stubs):
        return {}
    return {f"{tool.name}.{name}": inner_tool for name, inner_tool in tool.agent.own_tools.items()}


def has_conditional_stubs(tool: Tool) -> bool:
    return any(inner_tool.options.enabled for inner_tool in list_stubs(tool).values())


@lru_cache(MAX_CACHED_CONFIGS)
def hide_stubs(config: AgentConfig, paths: tuple[str, ...]) -> AgentConfig:
    """Return a copy of `config` whose tools do not describe the stubs at `paths`."""
    return replace(config, own_tools={name: _hide_tool_stubs(tool, paths) for name, tool in config.own_tools.items()})


def _hide_tool_stubs(tool: Tool, paths: Collection[str]) -> Tool:
    hidden_names = {inner_tool.name for path, inner_tool in list_stubs(tool).items() if path in paths}
    return tool.agent.program.hide_stubs(tool, hidden_names) if hidden_names else tool
