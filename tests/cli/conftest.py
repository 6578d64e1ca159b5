import os
import re
import select
import shlex
import subprocess
import sys

import pytest
from support.cli import run_cli
from support.server import ChatServer, by_step
from support.waiting import wait_until

LOOPBOOK = [sys.executable, "-m", "loopbook"]
TIMEOUT_SECONDS = 60
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]|\r")

AGENT_SOURCE = '''
import subprocess, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from loopbook import Agent, ToolContext, ask_user, tool

print("noise from the module")

def record_effect(line):
    with open("effects", "a") as effects:
        print(line, file=effects)

@tool(effect="read")
def look(topic: str, context: ToolContext) -> str:
    """Look."""
    print("noise from a tool")
    subprocess.run(["echo", "noise from a subprocess"])
    return f"{topic} for {context.deps}"

@tool(approval=True, preview=lambda text: "a preview")
def post(text: str) -> str:
    """Post."""
    record_effect(text)
    return "posted"

def wait_for_release():
    def poll():
        record_effect("started")
        while not Path("release").exists():
            print("still running")
            time.sleep(0.05)
    ThreadPoolExecutor().submit(poll).result()  # a thread that Python would wait for at exit
    return "released"

slow_read = tool(effect="read", name="slow_read")(wait_for_release)
slow_write = tool(name="slow_write")(wait_for_release)
TOOLS = [look, post, ask_user, slow_read, slow_write]
agent = Agent(tools=TOOLS, system=Path("system").read_text() if Path("system").exists() else "Help.")

def build(times: int = 1, api_key: str = ""):
    return Agent(tools=TOOLS, system=f"{times + 1} {len(api_key)}")

def build_parent():
    return Agent(tools=[Agent(tools=TOOLS, name="helper", system="You help.").as_tool()])
'''


class Terminal:
    """A `loopbook` process on its own pseudo-terminal."""

    def __init__(self, arguments, directory):
        self.screen = ""
        self._search_offset = 0
        self._fd, child_fd = os.openpty()
        attach_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-S", "-c", attach_terminal, *LOOPBOOK, *arguments]
        self.process = subprocess.Popen(command, stdin=child_fd, cwd=directory, env=os.environ | {"TERM": "xterm"})
        os.close(child_fd)

    def _read_output(self):
        readable, _, _ = select.select([self._fd], [], [], TIMEOUT_SECONDS)
        assert readable, self.screen
        try:
            data = os.read(self._fd, 65_536)
        except OSError:
            data = b""
        self.screen += ESCAPE_SEQUENCE.sub("", data.decode(errors="replace"))
        return data

    def expect_text(self, text):
        while text not in self.screen[self._search_offset :]:
            assert self._read_output(), self.screen
        self._search_offset = self.screen.index(text, self._search_offset) + len(text)

    def send_keys(self, keys, after):
        self.expect_text(after)
        os.write(self._fd, keys.encode())

    def wait_for_exit(self):
        while self._read_output():
            pass
        return self.process.wait(TIMEOUT_SECONDS)


class Shell:
    """Runs commands in a directory that contains `bot.py`, against a model server.

    Each result has the attribute `commands`: the commands that `loopbook` suggested.
    """

    def __init__(self, directory, server):
        self.directory = directory
        self.server = server
        self.processes = []

    def set_replies(self, *replies):
        self.server.script = by_step(*replies)

    def run(self, command_line, input="", cwd=None):
        """Run a command in this process."""
        return _add_suggested_commands(run_cli(_split_command(command_line), cwd or self.directory, input))

    def start_process(self, command_line, cwd=None):
        command = [*LOOPBOOK, *_split_command(command_line)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, cwd=cwd or self.directory, text=True, **pipes)
        self.processes.append(process)
        return process

    def wait_for_process(self, process, input=""):
        stdout, stderr = process.communicate(input, timeout=TIMEOUT_SECONDS)
        return _add_suggested_commands(subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr))

    def start_terminal(self, command_line):
        terminal = Terminal(_split_command(command_line), self.directory)
        self.processes.append(terminal.process)
        return terminal

    @property
    def effects(self):
        path = self.directory / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_tool(self):
        wait_until(lambda: self.effects, TIMEOUT_SECONDS)

    def release_tool(self):
        (self.directory / "release").touch()


def _split_command(command_line):
    return shlex.split(command_line.removeprefix("loopbook "), comments=True)


def _add_suggested_commands(result):
    assert "Traceback" not in result.stderr
    result.commands = re.findall(r"^  (loopbook .*)", result.stderr, re.MULTILINE)
    return result


@pytest.fixture
def shell(tmp_path, monkeypatch):
    directory = tmp_path / "my project"
    directory.mkdir()
    (directory / "bot.py").write_text(AGENT_SOURCE)
    with ChatServer(lambda request: "Hello.") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        shell = Shell(directory, server)
        yield shell
        for process in shell.processes:
            process.kill()
            process.wait()
        assert not server.rejections
