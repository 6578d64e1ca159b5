"""The identity of a client."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from ..core.metadata import validate_metadata
from ..errors import UsageError, check_argument_type

PRINCIPAL_KEY = "principal"
CONVERSATION_KEY = "conversation"
FIRST_MESSAGE_KEY = "first_message"  # a `started` event has no field for the id of its message
RESERVED_METADATA_KEYS = frozenset({PRINCIPAL_KEY, CONVERSATION_KEY, FIRST_MESSAGE_KEY})


@dataclass(frozen=True)
class Principal:
    """An authenticated client. It sees only the conversations that a principal with the same `id` started.

    Attributes:
        id: Identifies the user across all tenants. It is stored as the metadata entry "principal" and with decisions.
        deps: A JSON value that tools receive as `context.deps`, from this principal's next message on.
        metadata: Labels for each conversation that this principal starts.
        can_approve: Whether it may approve and deny the calls in its own conversations.

    Raises:
        UsageError: `id` is blank, `can_approve` is not a bool, or `metadata` is invalid or has a reserved key.
    """

    id: str
    deps: Any = None
    metadata: Mapping[str, str] | None = None
    can_approve: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id.strip()):
            raise UsageError(f"A principal's id must be text that is not blank, not {self.id!r:.60}.")
        check_argument_type(self.can_approve, bool, "can_approve", "True or False")
        validate_metadata({PRINCIPAL_KEY: self.id})
        if reserved_keys := RESERVED_METADATA_KEYS & validate_metadata(self.metadata).keys():
            raise UsageError(f"The server sets the metadata keys {sorted(reserved_keys)}. Choose other keys.")


type Authenticate = Callable[[Request], Principal | Awaitable[Principal | None] | None]
