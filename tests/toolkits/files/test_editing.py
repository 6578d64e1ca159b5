import os
import signal
import subprocess
import sys

import pytest

from loopbook import Agent
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.files import write_tools


@pytest.fixture
def start_run(root):
    def start_run(*calls):
        agent = Agent(ScriptedModel(list(calls), "done"), tools=write_tools(root))
        return agent, agent.run("Change it.", id="edit")

    return start_run


def approve_and_resume(agent, run):
    for item in run.pending:
        agent.journal.approve(item.id)
    return agent.resume(run.id)


def test_approved_edit_preserves_mode_line_endings_and_invalid_utf8(root, write_files, start_run):
    original = b"\xef\xbb\xbf# caf\xe9\r\na = 1\r\nb = 2\r\nc = 3\nend"
    write_files({"run.sh": original})
    (root / "run.sh").chmod(0o751)
    agent, run = start_run(call("edit_file", path="run.sh", old="a = 1\nb = 2", new="a = \\1\nb = 2"))
    assert "--- a/run.sh\n+++ b/run.sh\n" in run.pending[0].detail
    assert "-a = 1\r\n+a = \\1\r\n b = 2" in run.pending[0].detail
    assert (root / "run.sh").read_bytes() == original
    assert approve_and_resume(agent, run).status == "done"
    assert (root / "run.sh").read_bytes() == original.replace(b"= 1", b"= \\1")
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o751
    assert os.listdir(root) == ["run.sh"]


def test_several_writes_and_edits_in_one_reply_are_all_applied(root, write_files, start_run):
    write_files({"dos.txt": "\ufeffold\r\n", "a.py": "x\ny\ny\n"})
    approve_and_resume(*start_run(
        call("write_file", path="new/deep/b.py", content="b\n"),
        call("write_file", path="dos.txt", content="one\ntwo\n"),
        call("edit_file", path="a.py", old="x", new="w\nx"),
        call("edit_file", path="a.py", old="y", new="z", replace_all=True),
    ))  # fmt: skip
    assert (root / "new/deep/b.py").read_text() == "b\n"
    assert (root / "dos.txt").read_bytes() == "\ufeffone\r\ntwo\r\n".encode()
    assert (root / "a.py").read_text() == "w\nx\nz\nz\n"


def test_file_changed_during_the_approval_wait_is_not_overwritten(root, write_files, start_run):
    write_files({"a.py": "old"})
    agent, run = start_run(
        call("write_file", path="a.py", content="new"), call("write_file", path="b.py", content="new")
    )
    write_files({"a.py": "external", "b.py": "external"})
    assert all("has changed since" in tool_call.result for tool_call in approve_and_resume(agent, run).calls)
    assert (root / "a.py").read_text() == (root / "b.py").read_text() == "external"


@pytest.mark.parametrize(
    ("tool_call", "expected_error"),
    [
        *[(call("write_file", path=path, content="x"), "outside") for path in ("../x", "directory_link/x", "dangling")],
        *[(call("write_file", path=path, content="x"), "hidden") for path in (".env", ".git/hooks/a", "out/x", "key")],
        (call("write_file", path=".", content="x"), "not a regular file"),
        (call("write_file", path="a.py", content="x" * 2_000_001), "too large"),
        (call("edit_file", path="a.py", old="y", new="z"), "2 times"),
        (call("edit_file", path="a.py", old="q", new="z"), "is not in"),
        (call("edit_file", path="a.py", old="", new="z"), "must be text"),
        (call("edit_file", path="b.py", old="y", new="z"), "Did you mean a.py"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.tool,
)
def test_invalid_change_is_rejected_before_approval(
    root, write_files, start_run, private_key, tool_call, expected_error
):
    write_files({"a.py": "y y", ".gitignore": "out/", "key": private_key})
    (root / "directory_link").symlink_to(root.parent)
    (root / "dangling").symlink_to("../x")
    _, run = start_run(tool_call)
    assert run.status == "done"
    assert run.calls[0].is_error
    assert expected_error in run.calls[0].result


RESUME_AND_KILL_SCRIPT = """
import os, pathlib, sys
from loopbook import Agent
from loopbook.testing import ScriptedModel
from loopbook.toolkits.files import write_tools

def replace_and_kill(self, target):
    if sys.argv[1] != "before":
        os.replace(self, target)
    os.kill(os.getpid(), 9)

pathlib.Path.replace = replace_and_kill
Agent(ScriptedModel(), tools=write_tools()).resume("edit")
"""


@pytest.mark.parametrize("kill_point", ["before", "after", "after, and then changed"])
@pytest.mark.slow
def test_killed_edit_is_applied_once_or_is_in_doubt(root, write_files, start_run, kill_point):
    write_files({"a.py": "x\n"})
    agent, run = start_run(call("edit_file", path="a.py", old="x\n", new="x\ny\n"))
    agent.journal.approve(run.pending[0].id)
    assert (
        subprocess.run([sys.executable, "-c", RESUME_AND_KILL_SCRIPT, kill_point], cwd=root).returncode
        == -signal.SIGKILL
    )
    if "changed" in kill_point:
        write_files({"a.py": "x\nexternal\n"})
        assert [item.kind for item in agent.resume("edit").pending] == ["in_doubt"]
    else:
        assert agent.resume("edit").calls[0].result == "Saved a.py."
        assert (root / "a.py").read_text() == "x\ny\n"
