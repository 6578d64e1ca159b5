"""The command `ui`, which serves the web page or exports a run as HTML."""

import os
import re
import socket
import threading
import webbrowser
from dataclasses import replace
from pathlib import Path

import click

from ..console.text import escape_control_characters
from ..errors import UsageError
from ..journal import Journal
from .launcher import LIMIT_NAMES, Launcher, launch_options
from .options import resolve_run_id
from .stdout import print_answer

DEFAULT_PORT = 7117  # fixed, so that links remain valid after a restart


@click.command()
@click.argument("agent", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65_535), help=f"Default: {DEFAULT_PORT}, or a free port if that is in use."
)
@click.option("--no-open", is_flag=True, help="Print the link without opening a browser.")
@click.option("--export", "run_id", metavar="RUN", help="Write this run as one HTML file, and exit.")
@click.option("-o", "--output", metavar="FILE", help="Where --export writes; - for stdout. Default: RUN.html.")
@launch_options("spec", "as_json", "quiet", "no_input", *LIMIT_NAMES)
def ui(
    launcher: Launcher, agent: str | None, port: int | None, no_open: bool, run_id: str | None, output: str | None
) -> None:
    """Open the journal in a browser. With AGENT, the page has a chat with it, and the server executes its runs."""
    if agent is None and launcher != Launcher(journal=launcher.journal):
        raise UsageError("The options that configure an agent require AGENT.")
    if run_id is not None:
        if agent is not None:
            raise UsageError("--export takes no AGENT.")
        journal = launcher.journal or Journal()
        _export_run(journal, resolve_run_id(journal, run_id), output)
    elif output:
        raise UsageError("--output requires --export RUN.")
    else:
        _serve_journal(replace(launcher, spec=agent), port, open_browser=not no_open)


def _export_run(journal: Journal, run_id: str, output: str | None) -> None:
    from ..views.web.export import export_html

    page = export_html(journal.run(run_id))
    if output == "-":
        click.echo(page, nl=False)
        return
    path = output or re.sub(r"[^\w-]", "_", run_id) + ".html"
    journal_files = [journal.location + suffix for suffix in ("", "-wal", "-shm")]
    if str(Path(path).resolve()) in journal_files:
        raise UsageError(f"{path} is the journal itself. Pass a different path to --output.")
    mode = "wb" if output else "xb"  # only an explicitly named file is overwritten
    try:
        with open(path, mode, opener=_open_private_file) as file:
            file.write(page)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Pass a path to --output.") from error
    click.echo(escape_control_characters(path))


def _open_private_file(path: str, flags: int) -> int:
    """An export contains the journal's data, so it gets the journal's permissions."""
    return os.open(path, flags, 0o600)


def _create_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listener(0)
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from error


def _serve_journal(launcher: Launcher, port: int | None, *, open_browser: bool) -> None:
    from aiohttp import web

    from ..views.web.executor import LaunchedAgent
    from ..views.web.security import Authenticator
    from ..views.web.server import create_application

    launched = None
    if launcher.spec:
        session = launcher.start_session()
        session.agent.config.validate()
        launched = LaunchedAgent(session.agent, session.launch, session.watchers)
    journal = launched.agent.journal if launched else launcher.journal or Journal()
    journal.runs(limit=1)  # reports an unreadable journal before the server starts
    authenticator = Authenticator()
    listener = _create_listener(port)
    url_prefix = f"http://127.0.0.1:{listener.getsockname()[1]}/#token="
    location = escape_control_characters(journal.location)
    click.echo(f"Serving {location} until Ctrl-C. Whoever has this link can approve calls:", err=True)
    print_answer(url_prefix + authenticator.token)
    if open_browser:
        # With some browsers, `webbrowser.open` blocks until they exit.
        url = url_prefix + authenticator.create_one_time_token()
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    application = create_application(journal, authenticator, launched)
    web.run_app(application, sock=listener, print=None, access_log=None, shutdown_timeout=1)
