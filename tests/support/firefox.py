"""Drives the Firefox on PATH through WebDriver BiDi. Playwright needs a patched build, or commands that ESR lacks."""

import asyncio
import json
import shutil
import subprocess
import time
from contextlib import asynccontextmanager, suppress
from itertools import count

import aiohttp

from .waiting import await_until

TIMEOUT_SECONDS = 60
ENTER_KEY = "\ue007"
FIND_ELEMENT_JS = """(selector, text) => {
    const element = [...document.querySelectorAll(selector)].find(
        (element) => element.checkVisibility() && element.textContent.includes(text));
    element?.scrollIntoView({block: "nearest"});
    return element;
}"""
# No background networking, telemetry or updates. The tests use only 127.0.0.1, which needs no name resolution.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


class FirefoxTab:
    """`errors` collects the uncaught exceptions of the page."""

    def __init__(self, socket):
        self.errors = []
        self._socket = socket
        self._command_ids = count()
        self._context = None

    async def start_session(self):
        await self._send_command("session.new", capabilities={})
        await self._send_command("session.subscribe", events=["log.entryAdded"])
        self._context = (await self._send_command("browsingContext.create", type="tab"))["context"]

    async def open_url(self, url):
        await self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def wait_for_element(self, selector, text=""):
        """Return a reference to the first visible element that matches `selector` and contains `text`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            response = await self._send_command(
                "script.callFunction",
                functionDeclaration=FIND_ELEMENT_JS,
                arguments=[{"type": "string", "value": value} for value in (selector, text)],
                target={"context": self._context},
                awaitPromise=False,
            )
            if element_id := response["result"].get("sharedId"):
                return {"sharedId": element_id}
            await asyncio.sleep(0.05)
        raise AssertionError(f"No element matches {selector!r} and contains {text!r}. Page errors: {self.errors}")

    async def click_element(self, selector, text=""):
        origin = {"type": "element", "element": await self.wait_for_element(selector, text)}
        button_actions = [{"type": action, "button": 0} for action in ("pointerDown", "pointerUp")]
        await self._perform_actions(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *button_actions]
        )

    async def type_text(self, text):
        await self._perform_actions(
            "key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        )

    async def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self._send_command("input.performActions", context=self._context, actions=[source])

    async def _send_command(self, method, **parameters):
        command_id = next(self._command_ids)
        await self._socket.send_json({"id": command_id, "method": method, "params": parameters})
        while (message := await self._socket.receive_json(timeout=TIMEOUT_SECONDS)).get("id") != command_id:
            if message["params"].get("type") == "javascript":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@asynccontextmanager
async def open_firefox_tab(profile_directory):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "No Firefox executable was found on PATH."
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile_directory / "user.js").write_text("".join(lines))

    def read_port():
        with suppress(OSError, ValueError):
            return json.loads((profile_directory / "WebDriverBiDiServer.json").read_text())["ws_port"]

    command = [path, "--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port", "0"]
    with subprocess.Popen(command) as process:
        try:
            url = f"ws://127.0.0.1:{await await_until(read_port, TIMEOUT_SECONDS)}/session"
            async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
                tab = FirefoxTab(socket)
                await tab.start_session()
                yield tab
        finally:
            process.terminate()
