"""The real npm clients, in Node.js and in Chromium. Their scenarios are in `clients/`."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from support.browser import launch_chromium
from support.served_agent import FIRST_HALF, LONG_TEXT, authenticate, serve_in_process, serve_in_thread

from loopbook.server import create_app

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clients_directory(tmp_path_factory):
    directory = shutil.copytree(Path(__file__).with_name("clients"), tmp_path_factory.mktemp("npm") / "clients")
    command = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(command, cwd=directory, check=True)
    return directory


@pytest.mark.parametrize("protocol", ["ai_sdk", "ag_ui", "a2a"])
def test_client_scenarios_pass(clients_directory, tmp_path, protocol):
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        server = stack.enter_context(serve_in_process(listener, tmp_path))
        environment = os.environ | {
            "SERVER_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "SERVER_DIRECTORY": str(tmp_path),
            "LONG_TEXT": LONG_TEXT,
            "FIRST_HALF": FIRST_HALF,
        }
        command = ["node", f"{protocol}.test.js"]
        pipe = subprocess.PIPE
        node = subprocess.Popen(command, cwd=clients_directory, env=environment, stdin=pipe, stdout=pipe, text=True)
        stack.enter_context(node)
        stack.callback(node.kill)
        for line in node.stdout:
            print(line, end="")
            if line == "RESTART\n":
                server.kill()
                server.wait()
                stack.enter_context(serve_in_process(listener, tmp_path))
                print(file=node.stdin, flush=True)
        assert node.wait() == 0
        assert server.returncode == -9


def test_chat_page_survives_a_reload_in_mid_reply(clients_directory, agent, tmp_path):
    from playwright.sync_api import expect

    bundle_options = ["--bundle", "--format=esm", "--outfile=page.bundle.js"]
    subprocess.run(["node_modules/.bin/esbuild", "page.js", *bundle_options], cwd=clients_directory, check=True)
    application = create_app(agent, authenticate=authenticate, drain=0)
    site = FastAPI(lifespan=application.lifespan)
    site.mount("/api", application)
    site.mount("/", StaticFiles(directory=clients_directory, html=True))
    with serve_in_thread(site) as url, launch_chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        for text in ("<b>Hi</b>", "long"):
            expect(page.locator("#status")).to_have_text("ready", timeout=30_000)
            page.get_by_label("Message").fill(text)
            page.get_by_role("button").click()
        earlier_texts = ["<b>Hi</b>", "Echo: <b>Hi</b>", "long"]
        messages = page.get_by_role("listitem")
        expect(messages).to_have_text([*earlier_texts, FIRST_HALF], timeout=30_000)
        page.reload()
        expect(messages).to_have_text([*earlier_texts, FIRST_HALF], timeout=30_000)
        (tmp_path / "release").touch()
        expect(page.locator("#status")).to_have_text("ready", timeout=30_000)
        assert messages.all_text_contents() == [*earlier_texts, LONG_TEXT]
    assert len(agent.config.models[0].requests) == 2
