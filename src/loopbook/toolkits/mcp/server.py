"""The settings of one MCP server."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..._internal.threads import call_user_function
from ...errors import MissingExtra, UsageError
from ...tools.context import RunContext
from ...tools.definition import Tool
from ...tools.sources import ToolFeed, ToolSource
from .auth import ClientCredentials, OAuth

if TYPE_CHECKING:
    import httpx2

type Credentials = str | OAuth | ClientCredentials | httpx2.Auth
type PerRun[Value] = Value | Callable[[RunContext[Any]], Value | Awaitable[Value]]


@dataclass(frozen=True, repr=False)  # any field can contain a secret
class Server(ToolSource):
    """An MCP server: a program that uses stdio, or an HTTP endpoint. Set either `command` or `url`.

    Pass it to `connect` for one shared connection. In an agent's `tools`, it gives each run a connection of its own,
    and `auth`, `headers` and `env` may then be functions of the `RunContext`.

    Attributes:
        command: The program to start.
        args: The program's arguments.
        env: The program's environment variables. It inherits only a few others, such as `PATH` and `HOME`.
        cwd: The program's working directory.
        url: The URL of the endpoint.
        headers: HTTP headers for each request to `url`.
        name: A prefix for the name of each tool.
        trust_hints: Whether to accept the server's claims that tools are read-only or idempotent. If false, all of
            its tools are writes.
        approval: Whether each call that is not a read requires approval.
        only: The tools to include, by the server's names for them. None includes all.
        without: The tools to exclude, with or without the prefix. An entry may have the wildcards `*` and `?`, and
            one that begins with `!` is an exception to the earlier ones.
        timeout: The timeout of a call, in seconds.
        start_timeout: The timeout for starting the server and listing its tools, in seconds.
        auth: The credentials for `url`: a bearer token, `OAuth`, `ClientCredentials` or an `httpx2.Auth`.
        resources: Whether the model gets two more tools, which list and read the server's resources.
        defer_loading: Whether the model must search for the server's tools. None decides by the size of all tools.
        transport: "http" for streamable HTTP, or "sse" for the older transport.

    Raises:
        UsageError: If both or neither of `command` and `url` are set, or a value is invalid.
    """

    command: str = ""
    args: Sequence[str | int | float] = ()
    env: PerRun[Mapping[str, str | int | float]] = field(default_factory=dict)
    cwd: str | None = None
    url: str = ""
    headers: PerRun[Mapping[str, str]] = field(default_factory=dict)
    name: str = ""
    trust_hints: bool = False
    approval: bool = False
    only: Sequence[str] | None = None
    without: Sequence[str] = ()
    timeout: float = 300
    start_timeout: float = 120  # the first start of `npx` or `uvx` downloads the server
    _: KW_ONLY
    auth: PerRun[Credentials] | None = None
    resources: bool = False
    defer_loading: bool | None = None
    transport: Literal["http", "sse"] = "http"

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError(f"{self.label} requires either a command or a url.")
        if self.url and not re.match(r"(?i)https?://[^/]", self.url):
            raise UsageError(f"The url of {self.label} must begin with http:// or https://.")
        if self.auth is not None and not self.url:
            raise UsageError(f"`auth` of {self.label} requires a url. A program gets its credentials in `env`.")
        if self.transport not in ("http", "sse"):
            raise UsageError(f"`transport` of {self.label} must be 'http' or 'sse', not {self.transport!r:.80}.")
        for field_name in ("args", "only", "without"):
            if isinstance(getattr(self, field_name), str):
                raise UsageError(f"`{field_name}` of {self.label} must be a list, not a string.")
        if not (self.timeout > 0 and self.start_timeout > 0):
            raise UsageError(
                f"timeout and start_timeout of {self.label} must be positive, "
                f"but are {self.timeout} and {self.start_timeout}."
            )

    @property
    def label(self) -> str:
        """The name of the server in error messages. It contains no secret."""
        host = re.sub(r"^\w+://(?:[^/]*@)?|[/?#].*", "", self.url)
        return f"MCP server {self.name or Path(self.command).name or host}".strip()

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def qualify_tool_name(self, tool_name: str) -> str:
        """Internal: return `tool_name` with the server's prefix, and without characters that providers reject."""
        name = f"{self.name}_{tool_name}" if self.name else tool_name
        name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
        return name if re.match("[a-zA-Z_]", name) else f"_{name}"

    def list_per_run_fields(self) -> list[str]:
        """Internal: the names of the fields that are functions of the `RunContext`."""
        return [name for name in ("auth", "headers", "env") if callable(getattr(self, name))]

    @asynccontextmanager
    async def open_feed(self, context: RunContext[Any]) -> AsyncIterator[ToolFeed]:
        """Internal: connect with the credentials of one run."""
        require_sdk()
        from .group import ServerGroup

        values: dict[str, Any] = {}
        for name in self.list_per_run_fields():
            values[name] = await call_user_function(getattr(self, name), context)
            if name != "auth" and not isinstance(values[name], Mapping):
                type_name = type(values[name]).__name__
                raise UsageError(f"The function in `{name}` of {self.label} must return a mapping, not {type_name}.")
        group = ServerGroup([replace(self, **values)])
        try:
            await group.start_clients()
            yield group
        finally:
            await group.close_clients()

    def restore_tools(self, listing: bytes, reserved_names: Collection[str]) -> list[Tool]:
        """Internal: return the tools of a journaled `listing`."""
        require_sdk()
        from .group import ServerGroup

        return ServerGroup([self]).build_tools(listing, reserved_names)


def require_sdk() -> None:
    if not (find_spec("mcp") and find_spec("mcp_types")):
        raise MissingExtra("mcp")
