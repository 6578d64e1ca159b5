"""The command `serve`."""

import logging
import os
import secrets
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click
from yarl import URL

from ..errors import MissingExtra, UsageError
from .launcher import Launcher, launch_options
from .stdout import print_answer
from .worker_setup import configure_logging, load_agents

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

    from ..server import AgentApp
    from ..server.principal import Authenticate

TOKEN_VARIABLE = "LOOPBOOK_SERVER_TOKEN"
PRINCIPAL_ID = "token"
# At shutdown, open streams get this long before they are aborted. Their clients can reconnect to another process.
STREAM_GRACE_SECONDS = 5


@click.command()
@click.argument("specs", metavar="AGENT...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65_535), show_default=True, help="0 takes a free port.")
@click.option("--can-approve", is_flag=True, help="Let whoever has the token approve and deny calls.")
@click.option("--cors-origin", "cors_origins", multiple=True, metavar="ORIGIN", help="Allow pages from this origin.")
@click.option("--max-runs", default=10, type=click.IntRange(1), show_default=True, help="Active runs at once.")
@launch_options("spec", "as_json", "no_input")
def serve(
    launcher: Launcher,
    specs: tuple[str, ...],
    host: str,
    port: int,
    can_approve: bool,
    cors_origins: tuple[str, ...],
    max_runs: int,
) -> None:
    """Serve each AGENT to chat frontends and A2A clients, until SIGTERM or Ctrl-C.

    Clients send the bearer token in LOOPBOOK_SERVER_TOKEN. If that is not set, a token is generated and printed.
    With several agents, the routes of each are below /NAME.
    """
    if not find_spec("uvicorn"):
        raise MissingExtra("server")
    import uvicorn

    from ..server import create_app

    configured_token = os.environ.get(TOKEN_VARIABLE, "").strip()
    token = configured_token or secrets.token_urlsafe(32)
    agents, watchers = load_agents(launcher, specs)
    options: dict[str, Any] = {"cors_origins": cors_origins, "max_runs_per_principal": max_runs, "watchers": watchers}
    authenticate = _build_authenticator(token, can_approve)
    applications = {agent.name: create_app(agent, authenticate=authenticate, **options) for agent in agents}
    if len(applications) < len(agents):
        raise UsageError(f"The agents need distinct names, but are named {[agent.name for agent in agents]}.")
    for agent in agents:
        agent.journal.runs(limit=1)  # reports an unreadable journal before the server starts
    listener = _create_listener(host, port)
    base_url = URL.build(scheme="http", host=host, port=listener.getsockname()[1])
    for name in applications:
        print_answer(str(base_url / name if len(applications) > 1 else base_url))
    if not configured_token:
        click.echo(f"Bearer token: {token}", err=True)
    configure_logging(logging.WARNING if launcher.quiet else logging.INFO)
    config = uvicorn.Config(
        _combine_applications(applications), log_level="warning", timeout_graceful_shutdown=STREAM_GRACE_SECONDS
    )
    # uvicorn raises the signal again after its shutdown, which must not end the process before its exit handlers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _build_authenticator(token: str, can_approve: bool) -> Authenticate:
    from ..server import Principal

    async def authenticate(request: Request) -> Principal | None:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(credentials.encode("latin-1"), token.encode()):
            return Principal(PRINCIPAL_ID, can_approve=can_approve)
        return None

    return authenticate


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host} port {port}: {error.strerror}. See --host and --port.") from error


def _combine_applications(applications: dict[str, AgentApp]) -> ASGIApp:
    from starlette.applications import Starlette
    from starlette.routing import Mount

    if len(applications) == 1:
        return next(iter(applications.values()))

    @asynccontextmanager
    async def run_workers(_: object) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for application in applications.values():
                await stack.enter_async_context(application.lifespan())
            yield

    return Starlette(routes=[Mount(f"/{name}", item) for name, item in applications.items()], lifespan=run_workers)
