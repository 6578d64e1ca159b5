"""Listing, adding and deleting memories from a program."""

from collections.abc import Iterable, Sequence

from ...journal import Journal
from ...journal.memories.repository import Memory, MemoryRepository, NewMemory, ScopeSnapshot


class Memories:
    """All the memories in a journal. Listing and deleting do not need the `memory` extra.

    Args:
        journal: The journal that stores the memories.
    """

    def __init__(self, journal: Journal) -> None:
        self._repository = MemoryRepository(journal)

    def scopes(self) -> dict[str, int]:
        """Count the memories of each scope.

        Returns:
            The number of memories by scope, sorted by scope. Empty scopes are omitted.

        Raises:
            JournalError: The journal cannot be read, or its memories have a newer format.
        """
        return self._repository.count_by_scope()

    def of(self, scope: str) -> list[Memory]:
        """List the memories of one scope.

        Args:
            scope: The scope to read.

        Returns:
            Its memories, oldest first.

        Raises:
            JournalError: The journal cannot be read, or its memories have a newer format.
        """
        return self._repository.read_scope(scope, ScopeSnapshot.list_memories)

    def add(self, scope: str, text: str, vector: Sequence[float], call: str = "", run: str = "") -> int:
        """Save a memory.

        Args:
            scope: The scope to save it in.
            text: The fact.
            vector: The embedding of `text`, a unit vector with 384 components.
            call: The idempotency key of the tool call that saves it.
            run: The id of the run that saves it.

        Returns:
            The id of the new memory, or of an existing one with the same `call` or `text`.

        Raises:
            JournalError: The journal cannot be written, or its memories have a newer format.
        """
        [memory_id] = self._repository.add_memories(scope, [NewMemory(text, vector, call, run)])
        return memory_id

    def delete(self, scope: str, ids: Iterable[int] | None) -> list[int]:
        """Delete memories of one scope.

        Args:
            scope: The scope to delete from.
            ids: The ids to delete, or None for all.

        Returns:
            Those of the ids that exist or once did.

        Raises:
            JournalError: The journal cannot be written, or its memories have a newer format.
        """
        return self._repository.erase_memories(scope, None if ids is None else list(ids))
