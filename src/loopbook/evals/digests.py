"""Digests of an agent's configuration, which detect that an eval is being continued with a different agent.

The digests are stored. Their keys, and the text that is hashed, must never change. That text therefore names each
field explicitly and does not depend on the `repr` of any loopbook class.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from ..core.events import Launch
from ..core.limits import Limits
from ..core.messages import Declaration
from ..runtime.config import AgentConfig


def compute_digests(configs: Sequence[AgentConfig], launch: Launch | None) -> dict[str, str]:
    """Return a digest for each part of `configs`, which are those of an agent and all its sub-agents."""
    models = [(model.name, model.max_tokens) for config in configs for model in config.models]
    serialized_parts = {
        "name": ascii([config.name for config in configs]),
        "model": ascii(models),
        "system prompt": ascii([config.system for config in configs]),
        "tools": _serialize_list(_serialize_declarations(config.declarations) for config in configs),
        "limits": _serialize_list(_serialize_limits(config.limits) for config in configs),
        "file, folder or --set values": _serialize_launch(launch),
    }
    return {part: sha256(text.encode()).hexdigest()[:16] for part, text in serialized_parts.items()}


def _serialize_list(items: Iterable[str]) -> str:
    return "[" + ", ".join(items) + "]"


def _serialize_declarations(declarations: Mapping[str, Declaration]) -> str:
    entries = (f"{name!a}: {_serialize_declaration(declaration)}" for name, declaration in declarations.items())
    return "{" + ", ".join(entries) + "}"


def _serialize_declaration(declaration: Declaration) -> str:
    return (
        f"Declaration(name={declaration.name!a}, description={declaration.description!a}, "
        f"schema={declaration.schema!a}, effect={declaration.effect!a}, parallel={declaration.parallel!a})"
    )


def _serialize_limits(limits: Limits) -> str:
    return (
        f"Limits(steps={limits.steps!a}, tokens={limits.tokens!a}, cost={limits.cost!a}, "
        f"seconds={limits.seconds!a}, repeats={limits.repeats!a})"
    )


def _serialize_launch(launch: Launch | None) -> str:
    if launch is None:
        return "None"
    return ascii((launch.agent, launch.folder, sorted(launch.settings.items())))
