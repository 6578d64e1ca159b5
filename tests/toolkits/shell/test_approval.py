"""A command's changes to existing files are applied only as approved."""

import asyncio
import os
import select
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from loopbook import Agent, Journal
from loopbook.agents import code
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.shell import process, sandbox, shell_tool

pytestmark = pytest.mark.skipif(not sandbox.find_bubblewrap(), reason="needs bubblewrap and user namespaces")

SYSTEM_PYTHON = shutil.which("python3", path="/usr/local/bin:/usr/bin")
RESUME_SCRIPT = """
import os, sys
from loopbook.agents import code
from loopbook.testing import ScriptedModel

def kill_before_rename(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/project/b"):
        os.kill(os.getpid(), 9)

sys.addaudithook(kill_before_rename)
code.build(model=ScriptedModel("done"), folder=sys.argv[1], journal=sys.argv[2], write=True).resume("r")
"""


@pytest.fixture(autouse=True)
def project_files(root, write_files):
    write_files({"a": "one\n", "b": "two\n", "binary": b"\0\1", ".gitignore": "out/", ".git/config": "x"})
    (root / "link").symlink_to("a")
    (root / "empty").mkdir()


@pytest.fixture
def build_agent(root):
    def build_agent(*replies, **settings):
        model = ScriptedModel(*replies, "done")
        return code.build(model=model, folder=str(root), write=True, journal=Journal(root.parent / "j.db"), **settings)

    return build_agent


def read_tree(root):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def approve_and_resume(agent, run):
    agent.journal.approve(run.pending[0].id)
    return agent.resume(run.id)


def test_shell_cannot_bypass_a_denied_edit(root, build_agent):
    before = read_tree(root)
    agent = build_agent(
        call("edit_file", path="a", old="one", new="1"),
        call("shell", command="echo 1 > a; rm b; mkdir d; touch d/new"),
        call("shell", command="cat a b; ls d"),
    )
    run = agent.run("Go.")
    agent.journal.deny(run.pending[0].id)
    run = agent.resume(run.id)
    assert read_tree(root) == before
    assert "-one\n+1\n" in run.pending[0].detail
    assert "-two\n" in run.pending[0].detail
    agent.journal.deny(run.pending[0].id)
    run = agent.resume(run.id)
    assert run.calls[2].result.startswith("one\ntwo\nls: cannot access")
    assert read_tree(root) == before


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mv a c", "delete a"),
        ("chmod 700 a", "mode 700"),
        ("ln -sf b link", "symlink to 'b'"),
        ("ln -sf b a", "symlink to 'b'"),
        ("echo x > link", "+x"),
        ("rmdir empty", "delete empty"),
        ("echo x >> binary", "4 bytes"),
        ("seq 500000 > a", "3,388,895 bytes"),
        ("cp -p a /tmp/a; echo eno > a; touch -r /tmp/a a", "+eno"),
    ],
)
def test_each_kind_of_change_requires_approval(root, build_agent, command, expected):
    before = read_tree(root)
    agent = build_agent(call("shell", command=command))
    run = agent.run("Go.")
    assert read_tree(root) == before
    assert expected in run.pending[0].detail
    assert approve_and_resume(agent, run).status == "done"
    assert read_tree(root) != before


@pytest.mark.parametrize("command", ["cat a", "touch a; sed -i s/x/y/ b", "mkdir out; ls > out/x", "rm -rf .git*"])
def test_a_command_without_applicable_changes_requires_no_approval(root, build_agent, command):
    before = read_tree(root)
    assert build_agent(call("shell", command=command)).run("Go.").status == "done"
    assert read_tree(root) == before


def test_a_user_edit_after_the_preview_rejects_all_changes(root, write_files, build_agent):
    agent = build_agent(call("shell", command="echo 1 > a; rm b"))
    run = agent.run("Go.")
    write_files({"b": "edited\n"})
    before = read_tree(root)
    assert "b has changed" in approve_and_resume(agent, run).calls[0].result
    assert read_tree(root) == before


def test_missing_staged_changes_are_not_applied(root, build_agent):
    agent = build_agent(call("shell", command="echo 1 > a"))
    run = agent.run("Go.")
    shutil.rmtree(root.parent / "home/.cache")
    assert "Not applied" in approve_and_resume(agent, run).calls[0].result
    assert (root / "a").read_text() == "one\n"


def test_the_approved_bytes_are_applied_after_a_crash_in_another_process(root, build_agent):
    agent = build_agent(call("shell", command="date +%N >> a; date +%N >> b"))
    pending = agent.run("Go.", id="r").pending[0]
    agent.journal.approve(pending.id)
    child = subprocess.run([sys.executable, "-c", RESUME_SCRIPT, root, root.parent / "j.db"], check=False)
    assert child.returncode == -9
    assert (root / "b").read_text() == "two\n"
    assert agent.resume("r").status == "done"
    for name in "ab":
        _, appended = (root / name).read_text().splitlines()
        assert f"+{appended}\n" in pending.detail


def test_a_later_call_of_one_reply_sees_earlier_changes_and_cannot_skip_approval(root, build_agent):
    commands = ["echo new > c", "cat c", "if [ -e c ]; then rm a; fi"]
    run = build_agent([call("shell", command=command) for command in commands]).run("Go.")
    assert run.calls[1].result.startswith("new\n")
    assert os.path.exists(root / "a")


def test_approve_shell_shows_the_command_and_its_diff(root, build_agent):
    agent = build_agent(call("shell", command="cat a"), call("shell", command="echo 1 > a"), approve_shell=True)
    run = agent.run("Go.")
    assert "cat a" in run.pending[0].detail
    run = approve_and_resume(agent, run)
    assert "+1\n" in run.pending[0].detail
    approve_and_resume(agent, run)
    assert (root / "a").read_text() == "1\n"


def test_approve_changes_can_be_disabled(root):
    model = ScriptedModel(call("shell", command="rm a"), "done")
    assert Agent(model, tools=[shell_tool(root, approve_changes=False)]).run("Go.").status == "done"
    assert not (root / "a").exists()


def test_cancel_interrupts_a_command_that_runs_before_approval(build_agent, monkeypatch):
    agent = build_agent(call("shell", command="sleep 5; rm a"))
    run_process = process.run_process
    results = []

    async def cancel_and_run(*arguments):
        await asyncio.to_thread(agent.journal.cancel, "r")
        results.append(await run_process(*arguments))
        return results[-1]

    monkeypatch.setattr(process, "run_process", cancel_and_run)
    assert agent.run("Go.", id="r").status == "cancelled"
    assert results == []


@pytest.mark.skipif(not SYSTEM_PYTHON, reason="needs a Python that is visible in the sandbox")
def test_command_cannot_reach_host_processes_through_an_exposed_directory(root, write_files, build_agent, monkeypatch):
    """A read-only mount alone allows both of these writes, and the command runs before its approval."""
    write_files({"../exposed/nested/readable": "content"})
    monkeypatch.chdir(root.parent / "exposed/nested")  # the path of a socket has a low length limit
    os.mkfifo("fifo")
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('socket')"
    command = f'cd ../exposed/nested; cat readable; echo x > fifo; {shlex.quote(SYSTEM_PYTHON)} -c "{connect}"'
    agent = build_agent(call("shell", command=command), approve_shell=True, expose="../exposed")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo, socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        server.listen()
        run = agent.run("Go.")
        assert run.status == "waiting"
        readable_sockets, _, _ = select.select([server], [], [], 0)
        assert (readable_sockets, fifo.read()) == ([], b"")
    assert approve_and_resume(agent, run).calls[0].result.startswith("content")
