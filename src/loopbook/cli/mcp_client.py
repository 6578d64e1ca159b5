"""The `mcp-client` commands, which use the servers in an MCP configuration file without an agent."""

from collections.abc import Callable, Iterable

import click

from ..console.text import escape_control_characters, format_single_line
from ..core.messages import Media
from ..errors import UsageError
from ..toolkits.mcp import Server, connect, log_in, log_out, read_config

DESCRIPTION_CHARS = 100


@click.group("mcp-client")
def mcp_client() -> None:
    """Log in to the MCP servers of a configuration FILE, and list what they offer."""


def _add_server_arguments[Command: Callable[..., object]](command: Command) -> Command:
    return click.argument("file")(click.argument("server")(command))


@mcp_client.command("login")
@_add_server_arguments
@click.option("--no-browser", is_flag=True, help="Only print the URL to open on this machine.")
def log_in_to_server(file: str, server: str, no_browser: bool) -> None:
    """Authorize loopbook for SERVER in a browser, and store the tokens."""

    def print_url(url: str) -> None:
        click.echo(f"Open this URL to log in: {url}", err=True)

    log_in(_read_server(file, server), print_url if no_browser else None)
    _print_text(f"Logged in to {server}.")


@mcp_client.command("logout")
@_add_server_arguments
def log_out_of_server(file: str, server: str) -> None:
    """Delete and revoke the stored tokens for SERVER."""
    is_revoked = log_out(_read_server(file, server))
    _print_text(f"Logged out of {server}. {'The tokens were revoked.' if is_revoked else 'No token was revoked.'}")


@mcp_client.command("list")
@click.argument("file")
@click.argument("servers", nargs=-1)
def list_servers(file: str, servers: tuple[str, ...]) -> None:
    """List the tools, resources and prompts of SERVERS, or of all enabled servers."""
    for server in read_config(file, servers or None):
        connection = connect(server)
        with connection as tools:
            _print_text(server.name)
            _print_items("tool", ((tool.name, tool.declaration.description) for tool in tools))
            _print_items("resource", ((item.uri, item.description) for item in connection.list_resources()))
            templates = connection.list_resource_templates()
            _print_items("template", ((item.uri_template, item.description) for item in templates))
            for prompt in connection.list_prompts():
                parameters = ", ".join(argument.name for argument in prompt.arguments or ())
                _print_items("prompt", [(f"{prompt.name}({parameters})", prompt.description)])


@mcp_client.command("read")
@_add_server_arguments
@click.argument("uri")
def print_resource(file: str, server: str, uri: str) -> None:
    """Print the text of the resource at URI."""
    connection = connect(_read_server(file, server))
    with connection:
        content = connection.read_resource(uri)
    _print_parts([content] if isinstance(content, str) else content)


@mcp_client.command("prompt")
@_add_server_arguments
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
def print_prompt(file: str, server: str, name: str, arguments: tuple[str, ...]) -> None:
    """Print the text of the prompt NAME."""
    if invalid_arguments := [argument for argument in arguments if "=" not in argument]:
        raise UsageError(f"An argument of a prompt must be KEY=VALUE, not {invalid_arguments[0]!r:.80}.")
    connection = connect(_read_server(file, server))
    with connection:
        messages = connection.get_prompt(name, dict(argument.split("=", 1) for argument in arguments))
    for message in messages:
        _print_parts([message.text if message.role == "user" else f"Assistant: {message.text}", *message.media])


def _read_server(file: str, name: str) -> Server:
    [server] = read_config(file, [name])
    return server


def _print_items(kind: str, items: Iterable[tuple[str, str | None]]) -> None:
    for name, description in items:
        summary = format_single_line(description or "", DESCRIPTION_CHARS)
        _print_text(f"  {kind:<9}{format_single_line(name, 1_000)}  {summary}".rstrip())


def _print_parts(parts: Iterable[str | Media]) -> None:
    for part in parts:
        _print_text(part if isinstance(part, str) else "[An image or a PDF is omitted.]")


def _print_text(text: str) -> None:
    click.echo(escape_control_characters(text))
