"""The `mcp` command, which serves an agent over standard input and output."""

import io
from dataclasses import replace

import click
import msgspec

from .._internal import portal
from ..errors import UsageError
from ..runtime.request import RunRequest
from ..toolkits.mcp.server import require_sdk
from .launcher import Launcher, launch_options
from .stdout import reserve_stdout


@click.command()
@click.argument("agent")
@launch_options("spec", "as_json", "quiet", "no_input")
def mcp(launcher: Launcher, agent: str) -> None:
    """Serve AGENT to an MCP client, over standard input and output.

    A call that needs approval waits for `loopbook approve`. The client cannot approve it.
    """
    require_sdk()
    import anyio
    from mcp.server.stdio import stdio_server

    from ..toolkits.mcp.serving import as_server

    session = replace(launcher, spec=agent).start_session()
    if session.agent.config.program:
        raise UsageError(f"{session.agent.name} is a workflow. Serve an agent that has it as a tool.")

    def prepare_request(request: RunRequest) -> RunRequest:
        return replace(
            request,
            started=request.started and msgspec.structs.replace(request.started, launch=session.launch),
            launch=session.launch,
            limits=session.resolve_limits(request.id),
            watchers=session.watchers,
        )

    async def serve_stdio() -> None:
        server = as_server(session.agent, prepare_request)
        stdout = anyio.wrap_file(io.TextIOWrapper(reserve_stdout(), encoding="utf-8", newline="\n"))
        async with stdio_server(stdout=stdout) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    portal.run_sync(serve_stdio)
