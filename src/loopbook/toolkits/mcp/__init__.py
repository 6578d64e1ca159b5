"""The tools, resources and prompts of MCP servers."""

import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from ..._internal import portal
from ...errors import UsageError
from .auth import ClientCredentials, OAuth
from .config import read_config
from .failures import AuthorizationRequired, ServerError
from .server import Server, require_sdk

if TYPE_CHECKING:
    from .connection import Connection

__all__ = [
    "AuthorizationRequired",
    "ClientCredentials",
    "OAuth",
    "Server",
    "ServerError",
    "connect",
    "from_config",
    "log_in",
    "log_out",
    "read_config",
]


def connect(*servers: Server, taken: Collection[str] = ()) -> Connection:
    """Connect to MCP servers for the duration of a `with` or `async with` block.

    Args:
        *servers: The servers to start or connect to.
        taken: Tool names that are already in use. A server's tool with one of these names gets a suffix.

    Returns:
        A single-use context manager that yields the list of tools, and stops the servers on exit. Entering it raises
        `ServerError` if a server does not start. While it is open, its methods give the resources and prompts.

    Raises:
        UsageError: An argument is not a `Server` or has credentials for each run, or the `mcp` extra is missing.
    """
    for server in servers:
        if not isinstance(server, Server):
            raise UsageError(
                f"connect expects Server objects, not {type(server).__name__}. "
                "Example: connect(Server(url=...), Server('command', ['argument']))."
            )
        if field_names := server.list_per_run_fields():
            raise UsageError(
                f"`{field_names[0]}` of {server.label} is a function of the run, so its connection cannot be shared. "
                "Pass the Server in Agent(tools=[...])."
            )
    require_sdk()
    from .connection import Connection

    return Connection(servers, tuple(taken))


def from_config(path: str | os.PathLike[str], taken: Collection[str] = ()) -> Connection:
    """Connect to the enabled servers in the configuration file of an MCP client.

    Args:
        path: The path of the file.
        taken: Tool names that are already in use, as for `connect`.

    Returns:
        The same context manager as `connect`.

    Raises:
        UsageError: If the file cannot be read or is invalid, or the `mcp` extra is not installed.
    """
    return connect(*read_config(path), taken=taken)


def log_in(server: Server, open_url: Callable[[str], object] | None = None) -> None:
    """Have a person authorize loopbook in a browser on this machine, and store the tokens.

    Args:
        server: A server with `auth=OAuth(...)`.
        open_url: Shows a URL to the person. By default the URL is printed, and opened in the system's browser.

    Raises:
        AuthorizationRequired: The person declined or did not finish within 5 minutes, or a server failed.
        UsageError: `server` has no `OAuth` settings, or the `mcp` extra is not installed.
    """
    require_sdk()
    from . import oauth

    portal.run_sync(lambda: oauth.log_in(server, open_url))


def log_out(server: Server) -> bool:
    """Delete the stored tokens for a server, and ask its authorization server to revoke them.

    Args:
        server: A server with `auth=OAuth(...)`.

    Returns:
        Whether tokens were revoked.

    Raises:
        AuthorizationRequired: The token store cannot be written.
        UsageError: `server` has no `OAuth` settings, or the `mcp` extra is not installed.
    """
    require_sdk()
    from . import oauth

    return portal.run_sync(lambda: oauth.log_out(server))
