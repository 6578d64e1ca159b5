"""Starts the web server, and the Chromium on PATH."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def start_ui_process(location, *arguments, cwd=None, **env):
    """Run `loopbook ui` on the journal at `location`. Yield the process, and the URL that it prints."""
    command = [sys.executable, "-m", "loopbook", "ui", "--no-open", "--port", "0", "--journal", str(location)]
    with subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, text=True, cwd=cwd, env=os.environ | env
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def serve_ui(location, **env):
    """Serve the journal at `location`, and yield the URL that `loopbook ui` prints."""
    with start_ui_process(location, **env) as (_, link):
        yield link


@contextmanager
def serve_in_process(journal, agent=None):
    """Like `serve_ui`, but in this process, which starts sooner and can take an agent with a scripted model."""
    from aiohttp import web

    from loopbook._internal import portal
    from loopbook.core.events import Launch
    from loopbook.views.web.executor import LaunchedAgent
    from loopbook.views.web.security import Authenticator
    from loopbook.views.web.server import create_application

    authenticator = Authenticator()
    launched = agent and LaunchedAgent(agent, Launch("bot.py", os.getcwd()))
    runner = web.AppRunner(create_application(journal, authenticator, launched), shutdown_timeout=1)

    async def start_server():
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()

    portal.run_sync(start_server)
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/#token={authenticator.token}"
    finally:
        portal.run_sync(runner.cleanup)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert path, "No Chromium executable was found on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS) as browser,
    ):
        yield browser
