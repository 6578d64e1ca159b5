"""Finding the sub-agent that continues the fork of a sub-agent's run."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol

import msgspec

from ..errors import UsageError
from .config import AgentConfig

_SHARED_LIMIT_NAMES = ("steps", "tokens", "cost", "seconds", "turn_tokens", "turn_cost", "turn_seconds")


class NamedAgent(Protocol):
    name: str
    config: AgentConfig


class SubagentNotFound(UsageError):
    """The root agent has no such sub-agent, or has several that cannot be told apart."""


def select_agent[A: NamedAgent](root: A, name: str, tool_path: Sequence[str]) -> A:
    """Return the agent `name` at `tool_path` below `root`, or `root` if it is that agent itself.

    The name alone would be ambiguous, because many agents have the default one.
    """
    if not tool_path or (root.name == name and not _list_subagents(root.config, tool_path[0])):
        return root
    configs = [root.config]
    for tool_name in tool_path:
        configs = [
            _inherit_settings(parent, child) for parent in configs for child in _list_subagents(parent, tool_name)
        ]
    matches = [config for config in configs if config.name == name]
    if len(matches) != 1:
        raise SubagentNotFound(
            f"Expected one sub-agent named {name!r} at {root.name}/{'/'.join(tool_path)}, found {len(matches)}. "
            "Pass the sub-agent itself with --agent file.py:name."
        )
    subagent = copy(root)
    subagent.name = name
    [subagent.config] = matches
    return subagent


def _list_subagents(config: AgentConfig, tool_name: str) -> list[AgentConfig]:
    tools = [*config.own_tools.values(), *(config.program.find_tools() if config.program else ())]
    return [tool.agent for tool in tools if tool.agent and tool.name == tool_name]


def _inherit_settings(parent: AgentConfig, child: AgentConfig) -> AgentConfig:
    """Return `child` with what `RunExecutor` gives it from `parent` when it runs as a sub-agent."""
    shared_limits = {}
    for limit_name in _SHARED_LIMIT_NAMES:
        values = (getattr(config.limits, limit_name) for config in (parent, child))
        shared_limits[limit_name] = min((value for value in values if value is not None), default=None)
    return replace(
        child,
        limits=msgspec.structs.replace(child.limits, **shared_limits),
        resources=child.resources or parent.resources,
        on_pending=child.on_pending or parent.on_pending,
        watchers=(*parent.watchers, *child.watchers),
    )
