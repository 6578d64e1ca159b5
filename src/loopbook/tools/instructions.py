"""The text that tools add to the system prompt."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .definition import Tool

# A function gets the names of the tools that share it, without those that are hidden from the model.
type Instructions = str | Callable[[Sequence[str]], str]


def list_instructions(visible_tools: Iterable[Tool]) -> list[str]:
    """Return the nonempty instructions of `visible_tools`. Those that several tools share appear once."""
    tool_names: dict[Instructions, list[str]] = {}
    for tool in visible_tools:
        tool_names.setdefault(tool.instructions, []).append(tool.name)
    texts = (item if isinstance(item, str) else item(names) for item, names in tool_names.items())
    return list(filter(None, texts))
