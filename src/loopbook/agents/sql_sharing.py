"""Decides whether the embedded model is the only recipient of the sql agent's conversation."""

from ..core.prefix import PromptPrefix
from ..core.state import RunState
from ..runtime.config import AgentConfig, are_all_embedded
from ..tools.context import ToolContext


def is_embedded_only_run(context: ToolContext, config: AgentConfig) -> bool:
    """Whether every model of the run is embedded, and the run has exactly the tools of `config`.

    `is_embedded_model` is true even if a hosted fallback gets the next request. `Agent.using` can replace the models of
    `config`, or add a handoff, which passes the conversation to another agent's models.
    """
    configured = context.run.configured if context.run else None
    if configured is None:
        return False
    return are_all_embedded(configured.endpoints) and configured.tools in _compute_tool_digests(config)


def _compute_tool_digests(config: AgentConfig) -> set[str]:
    """Return `Configured.tools` for `config`, without and with the built-in tool `recall`."""
    toolsets = [config.tool_registry.select_toolset(RunState(""), has_recall) for has_recall in (False, True)]
    return {PromptPrefix("", toolset.declarations).blobs[1].digest for toolset in toolsets}
