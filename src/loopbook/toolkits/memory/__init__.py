"""Memory across runs: tools to remember, find and forget, each confined to a scope that the program chooses."""

from collections.abc import Callable
from datetime import date
from importlib.util import find_spec

from ...core.messages import escape_surrogates
from ...errors import MissingExtra, ToolError, UsageError
from ...journal import Journal
from ...journal.memories.repository import Memory
from ...tools.context import ToolContext
from ...tools.definition import tool
from .store import Memories

__all__ = ["Memories", "Memory", "memory_tools"]

REQUIRED_MODULES = ("filelock", "huggingface_hub", "numpy", "onnxruntime", "tokenizers")
MAX_CHARS = 1_000
MAX_RESULTS = 5

Scope = str | Callable[[ToolContext], str | int]


def memory_tools(journal: Journal, *, scope: Scope) -> list[Callable[..., str]]:
    """Create the tools `remember`, `find` and `forget`.

    Args:
        journal: The journal that stores the memories.
        scope: Whose memories the tools access: a key, or a function from a call's `ToolContext` to a key.

    Returns:
        The three tools, in that order.

    Raises:
        MissingExtra: The `memory` extra is not installed.
        UsageError: `journal` is not a `Journal`, or `scope` is not a non-empty string, a number or a function.
    """
    if not all(map(find_spec, REQUIRED_MODULES)):
        raise MissingExtra("memory")
    if not isinstance(journal, Journal):
        raise UsageError(f"memory_tools needs a Journal, not {journal!r:.80}.")
    if not callable(scope):
        _validate_scope(scope)
    from .embedding import embed_texts
    from .search import search_memories

    memories = Memories(journal)

    def resolve_scope(context: ToolContext) -> str:
        return _validate_scope(scope(context) if callable(scope) else scope)

    @tool(effect="idempotent")
    def remember(fact: str, context: ToolContext) -> str:
        """Save one fact for later conversations, as a full sentence."""
        scope_key = resolve_scope(context)
        text = _normalize_text(fact, "fact")
        [vector] = embed_texts([text])
        memory_id = memories.add(scope_key, text, vector, context.key, context.run_id)
        return f"Saved as memory {memory_id}."

    @tool(effect="read")
    def find(query: str, context: ToolContext) -> str:
        """Look up what the user told you in earlier conversations. Call it before saying you do not know."""
        scope_key = resolve_scope(context)
        text = _normalize_text(query, "query")
        [vector] = embed_texts([text])
        matches = search_memories(journal, scope_key, text, vector, MAX_RESULTS)
        lines = [f"[id {memory.id}, {date.fromtimestamp(memory.saved)}] {memory.text}" for memory in matches]
        return "\n".join(lines) or "No memory matches."

    @tool(effect="idempotent")
    def forget(id: int, context: ToolContext) -> str:
        """Delete a saved fact, by the id that find shows."""
        if not memories.delete(resolve_scope(context), [id]):
            raise ToolError(f"There is no memory {id}. Use find to get its id.")
        return f"Memory {id} is forgotten."

    return [remember, find, forget]


def _validate_scope(scope: object) -> str:
    # None or "" would put every user whose key is missing into one shared scope.
    if isinstance(scope, bool) or not isinstance(scope, str | int) or not str(scope).strip():
        raise UsageError(f"A memory scope must be a non-empty string or a number, not {scope!r:.80}.")
    scope_key = str(scope)
    if escape_surrogates(scope_key) != scope_key:
        raise UsageError("A memory scope must be valid Unicode.")
    return scope_key


def _normalize_text(text: str, parameter_name: str) -> str:
    """Return `text` as one line, so that it cannot appear as two memories in the result of `find`."""
    line = escape_surrogates(" ".join(text.replace("\0", " ").split()))
    if not 0 < len(line) <= MAX_CHARS:
        raise ToolError(f"The {parameter_name} must have 1 to {MAX_CHARS:,} characters, not {len(line):,}.")
    return line
