"""The OAuth settings of an MCP server. This module does not import the SDK."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import UsageError


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """Use the tokens that `log_in` or `loopbook mcp-client login` has stored, and refresh them when they expire.

    Attributes:
        user: Whose tokens to use. Each user has separate tokens for each server URL.
        scopes: The scopes to request. None requests those that the server suggests.
        client_id: The id of a client that is registered with the authorization server. By default one is registered.
        client_secret: The secret of that client.
        issuer: The URL of the authorization server. By default it is the one that the MCP server names at the login.
        redirect_uri: The loopback URL that is registered for `client_id`, with its port.
        token_directory: The directory of the token store. By default it is LOOPBOOK_MCP_TOKENS, else one in the
            user's data directory.

    Raises:
        UsageError: `user` is empty, `scopes` is a string, or `client_secret` is set without `client_id`.
    """

    user: str = "local"
    scopes: Sequence[str] | None = None
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    issuer: str = ""
    redirect_uri: str = ""
    token_directory: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.user, str) and self.user):
            raise UsageError(f"OAuth(user=...) must be a nonempty string, not {self.user!r:.80}.")
        if self.client_secret and not self.client_id:
            raise UsageError("OAuth(client_secret=...) requires client_id.")
        _check_scopes(self.scopes)


@dataclass(frozen=True, kw_only=True)
class ClientCredentials:
    """Get tokens with the client credentials grant, which needs no person. They are kept in memory.

    Attributes:
        issuer: The URL of the authorization server. No other server receives `client_secret`.
        client_id: The id of the client.
        client_secret: The secret of the client.
        scopes: The scopes to request. By default the authorization server chooses.

    Raises:
        UsageError: `issuer`, `client_id` or `client_secret` is empty, or `scopes` is a string.
    """

    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.issuer and self.client_id and self.client_secret):
            raise UsageError("ClientCredentials requires issuer, client_id and client_secret.")
        _check_scopes(self.scopes)


def _check_scopes(scopes: object) -> None:
    if isinstance(scopes, str):
        raise UsageError(f"scopes must be a list, not the string {scopes!r:.80}.")
