"""The prompt of a run, for an agent and for a workflow alike."""

from typing import Any

from ..config import AgentConfig


def build_prompt(config: AgentConfig, value: Any) -> Any:
    """Return `value` as it is for an agent. For a workflow, validate it and return the JSON of the arguments."""
    return config.program.encode_input(value) if config.program else value
