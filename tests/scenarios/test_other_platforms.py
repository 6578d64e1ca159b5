"""What macOS and Windows do differently, imitated on whichever system runs the tests."""

import _thread
import getpass
import io
import os
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from loopbook import Agent, Model, tool
from loopbook._internal.portal import run_sync
from loopbook.cli.prompts import load_line_editor
from loopbook.console import screen
from loopbook.core import events
from loopbook.core.events import Launch
from loopbook.journal import inbox
from loopbook.runtime.request import RunRequest
from loopbook.runtime.service import RunService
from loopbook.testing import ScriptedModel, call
from loopbook.views.web.actions import Action, ActionHandler

pytestmark = pytest.mark.only_on("sqlite")
BOT = """
from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call

@tool(approval=True)
def post():
    print("事故")
    return "posted"

def reply(request):
    last = request["messages"][-1]["content"]
    return call("post") if last == "Post." else last

agent = Agent(ScriptedModel(then=reply), tools=[post])
"""
WITHOUT_POSIX = """
import asyncio, os, signal, subprocess, sys, psutil  # these know for themselves what the system has
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "readline", "pwd", "grp"]))
for name in ("fork", "register_at_fork", "fdatasync", "chown", "killpg", "setsid", "O_NOFOLLOW", "O_NONBLOCK"):
    vars(os).pop(name, None)
del signal.SIGHUP, signal.SIGKILL
from loopbook.cli import main
main()
"""


@pytest.fixture
def loopbook(tmp_path):
    """With no POSIX, a code page for pipes, and an error wherever loopbook leaves an encoding to the system."""
    (tmp_path / "bot.py").write_text(BOT, encoding="utf-8")
    python = [sys.executable, "-X", "warn_default_encoding", "-W", "error::EncodingWarning", "-c", WITHOUT_POSIX]

    def run(command_line, status=0, input=""):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252", "USER": "ada"}
        process = subprocess.run(
            [*python, *command_line.split()], cwd=tmp_path, env=environment, input=input.encode(), capture_output=True
        )
        assert process.returncode == status, process.stderr
        return process.stdout.decode(errors="replace")

    return run


@pytest.mark.slow
def test_commands_need_neither_posix_nor_utf_8(loopbook):
    loopbook("run bot.py Post. --id 事故", 3)
    assert loopbook("approve 事故") == "posted\n"
    assert "posted" in loopbook("search posted")
    assert "same today" in loopbook("replay 事故")
    assert loopbook("ui --export 事故") == "\\u4e8b\\u6545.html\n"
    for id in "ab":
        loopbook(f"evals add 事故 tasks.csv id={id} status=waiting")
    assert "2 passed" in loopbook("eval bot.py tasks.csv")


def test_chat_reads_a_pipe_as_utf_8(loopbook):
    assert loopbook("chat bot.py", input="\ufeffZoë\r\n") == "Zoë\n"


def test_wal_file_is_not_opened_in_text_mode(monkeypatch):
    opened_paths = []
    real_open = os.open
    monkeypatch.setattr(
        os, "open", lambda path, *rest, **more: opened_paths.append(str(path)) or real_open(path, *rest, **more)
    )
    Agent(ScriptedModel("Done.")).run("Go.")
    assert opened_paths
    assert not any(path.endswith("-wal") for path in opened_paths)


def test_idle_stream_notices_a_ctrl_c_that_interrupts_no_wait():
    release = threading.Event()

    @tool(effect="read")
    def interrupt_and_wait():
        time.sleep(0.3)
        _thread.interrupt_main()
        release.wait(20)

    started_at = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        list(Agent(ScriptedModel(call("interrupt_and_wait"), "Done."), tools=[interrupt_and_wait]).stream("Go."))
    release.set()
    assert time.monotonic() - started_at < 15


def test_legacy_windows_console_gets_no_escape_codes(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(screen, "sys", SimpleNamespace(platform="win32", stderr=terminal))
    monkeypatch.setattr(screen, "os", SimpleNamespace(environ={}))
    assert screen.apply_style("x", "red") == "x"
    screen.os.environ["WT_SESSION"] = "1"
    assert screen.apply_style("x", "red") != "x"


def test_incomplete_readline_module_is_not_used(monkeypatch):
    monkeypatch.setitem(sys.modules, "readline", SimpleNamespace())
    assert load_line_editor.__wrapped__() is None


def test_user_without_a_name_is_unknown(monkeypatch):
    monkeypatch.setitem(sys.modules, "pwd", None)
    monkeypatch.setattr(getpass, "os", SimpleNamespace(environ={}))
    assert inbox.get_current_user() == "unknown"


def test_refused_connection_is_named_whatever_its_errno(monkeypatch):
    monkeypatch.setattr(os, "strerror", lambda _: "Invalid argument")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = Model("openai-chat:test", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", retries=0)
        assert "Connection refused" in Agent(model).run("Go.").reason


def test_process_started_by_the_web_page_has_its_own_console(journal, monkeypatch):
    agent = Agent(ScriptedModel(call("post")), tools=[tool(approval=True, name="post")(lambda: "")])
    run = run_sync(lambda: agent.execute(RunRequest.start(agent.name, "Go.", None, None, Launch("bot.py", "."))))
    popen_options = {}
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x0800_0000, raising=False)
    monkeypatch.setattr(
        subprocess,
        "Popen",
        lambda _, **options: popen_options.update(options) or SimpleNamespace(wait=int, stdin=io.BytesIO()),
    )
    ActionHandler(RunService(journal), executor=None).handle_action(Action("approve", run.pending[0].id))
    assert popen_options["creationflags"] == subprocess.CREATE_NO_WINDOW


def test_timestamps_increase_within_one_tick_and_follow_a_clock_that_is_set_back(monkeypatch):
    monkeypatch.setattr("loopbook._internal.clock.Clock.time", staticmethod(iter([1e9, 1e9, 1e9, 1e9 - 60]).__next__))
    first, second, third, after = (events.Ended("done").at for _ in range(4))
    assert first < second < third < first + 0.001
    assert after == 1e9 - 60
