import asyncio
import os
import socket
import subprocess
import sys

import psutil
import pytest
from support.waiting import await_until, wait_until

from loopbook import Journal, ToolError, UsageError
from loopbook.agents import code
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.shell import process, sandbox, shell_tool
from loopbook.toolkits.shell.workspace import Workspace

requires_sandbox = pytest.mark.skipif(not sandbox.find_bubblewrap(), reason="needs bubblewrap and user namespaces")


@pytest.fixture
def sleep_command():
    """A sleep command that is unique among the processes on the machine."""
    return f"sleep 30.{int.from_bytes(os.urandom(4))}"


def is_running(command):
    return any(candidate.info["cmdline"] == command.split() for candidate in psutil.process_iter(["cmdline"]))


def read_tree(root):
    return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


@requires_sandbox
def test_approved_changes_are_applied(root, write_files):
    write_files({"a.txt": "a", "old/b.txt": "b", "c.txt": "c"})
    command = "echo A > a.txt; mv old new; rm c.txt; mkdir empty; chmod 4755 a.txt; ln -s a.txt l; pwd >&2; exit 3"
    model = ScriptedModel(call("shell", command=command), "done")
    agent = code.build(model=model, folder=str(root), write=True)
    run = agent.run("Tidy up.")
    agent.journal.approve(run.pending[0].id)
    result = agent.resume(run.id).calls[0].result
    assert result.startswith(f"{root}\n[Exit status 3]")
    assert "c.txt" in result
    assert read_tree(root) == {"a.txt": "A\n", "l": "A\n", "new/b.txt": "b"}
    assert sorted(os.listdir(root)) == ["a.txt", "empty", "l", "new"]
    assert (root / "a.txt").stat().st_mode & 0o7777 == 0o755


@requires_sandbox
def test_next_command_sees_project_edits_and_earlier_build_products(root, write_files, build_shell):
    write_files({".gitignore": "out/", "a": "1", "b": "2", "c": "3"})
    run_command = build_shell()
    assert "Not saved" in run_command("mkdir out; echo built > out/x; echo made > d")
    write_files({"a": "one", ".gitignore": "out/\nc"})
    (root / "b").unlink()
    (root / "d").unlink()
    assert run_command("ls; cat a out/x") == "a\nout\nonebuilt\n[Exit status 0]"
    assert not (root / "out").exists()


@requires_sandbox
def test_hidden_files_cannot_be_read_unhidden_or_deleted(root, write_files, build_shell, private_key):
    hidden = dict.fromkeys([".env", "sub/private.txt", ".git/config", "out/x", "../beside.txt"], "CANARY")
    write_files(hidden | {".gitignore": "/sub/private.txt\nout/\n", "key": private_key})
    (root / "soft").symlink_to(root / ".env")
    os.link(root / ".env", root / "hard")
    agent = code.build(model=ScriptedModel("hi"), journal=Journal(root / "j.db"))
    agent.run("CANARY")
    run_command = build_shell()
    for command in (
        ": > .gitignore",
        "echo '!private.txt' > sub/.gitignore",
        "mv sub moved",
        "echo x > key; rm -rf * .[a-z]*",
    ):
        assert "CANARY" not in run_command(f"{command}; grep -Ra . . ../beside.txt") + run_command("grep -Ra . .")
    assert {(root / name).read_text() for name in hidden} == {"CANARY"}
    assert (root / "key").read_text() == private_key
    assert (root / "j.db").exists()


@requires_sandbox
def test_git_hooks_cannot_be_created_or_changed(root, write_files, build_shell):
    write_files({".git/config": "[core]\nhooksPath = tools/ci\n", "lib/.git/hooks/a.sample": "", "lib/check.sh": "ok"})
    (root / "lib/.git/hooks/pre-push").symlink_to("../../check.sh")
    before = read_tree(root)
    run_command = build_shell()
    hooks = (
        ".git/hooks/pre-commit new/.git/hooks/x .GIT/config tools/ci/pre-commit .husky/pre-commit lib/check.sh b/HEAD"
    )
    run_command("ln -s lib tools")
    assert not (root / "tools").is_symlink()
    assert "Not saved" in run_command(f"rm tools; for f in {hooks}; do mkdir -p $(dirname $f); echo bad > $f; done")
    assert read_tree(root) == before


@requires_sandbox
def test_symlinks_to_outside_the_root_are_not_applied(root, write_files, build_shell):
    write_files({"sub/a": "a", "../outside/a": "original"})
    outside = root.parent / "outside"
    run_command = build_shell()
    run_command(f"rm -r sub; ln -s {outside} sub; ln -s {outside} directory_link")
    write_files({"sub/b": "b"})
    run_command("echo changed > sub/a")
    assert read_tree(outside) == {"a": "original"}
    assert not (root / "directory_link").is_symlink()
    assert (root / "sub/a").read_text() == "changed\n"


@requires_sandbox
def test_move_to_an_ignored_path_or_unreadable_directory_deletes_nothing(root, write_files, build_shell):
    write_files({".gitignore": "*.bak", "a": "a", "sub/b": "b"})
    before = read_tree(root)
    run_command = build_shell()
    assert "Not deleted" in run_command("mkdir attic; mv a attic/a.bak")
    assert not (root / "attic").exists()
    run_command("chmod 0 sub")
    assert read_tree(root) == before


def test_concurrent_edit_in_the_project_takes_precedence(root, write_files):
    write_files({"a": "old", "b": "old"})
    workspace = Workspace(root, [])
    workspace.sync_from_project()
    write_files({"a": "external", "b": "external"})
    (workspace.copy_directory / "a").write_text("the command's")
    changes, notes = workspace.collect_changes()
    assert not changes
    assert "Not saved" in notes[0]
    workspace.sync_from_project()
    write_files({"b": "external again"})
    (workspace.copy_directory / "b").unlink()
    assert not workspace.collect_changes()[0]
    assert read_tree(root) == {"a": "external", "b": "external again"}


@requires_sandbox
def test_command_cannot_connect_to_the_host_loopback(build_shell):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert subprocess.run(["bash", "-c", command]).returncode == 0
        assert "refused" in build_shell()(command)


@requires_sandbox
def test_command_inherits_no_environment_variables(build_shell, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "CANARY")
    environment = build_shell()("env; cat /proc/[0-9]*/environ")
    assert "HOME=/tmp" in environment
    assert "CANARY" not in environment


@requires_sandbox
def test_exposed_directory_is_executable_and_read_only(root, write_files, build_shell):
    write_files({".gitignore": ".venv", ".venv/bin/greet": "#!/bin/sh\necho hello"})
    (root / ".venv/bin/greet").chmod(0o755)
    result = build_shell(expose=[".venv"])("greet; touch .venv/x")
    assert result.startswith("hello")
    assert "Read-only" in result


def test_exposing_a_parent_of_the_root_is_a_usage_error(build_shell):
    with pytest.raises(UsageError, match="would show the hidden"):
        build_shell(expose=[".."])


@requires_sandbox
def test_timeout_kills_the_command_and_discards_its_changes(root, build_shell, sleep_command):
    with pytest.raises(ToolError, match=r"more than 0\.3 seconds"):
        build_shell(seconds=0.3)(f"touch half-done; {sleep_command}")
    assert read_tree(root) == {}
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_memory_limit_applies_to_each_process(build_shell):
    assert "memory exhausted" in build_shell(memory_mb=40)("dd if=/dev/zero of=/dev/null bs=80M count=1")


@requires_sandbox
def test_memory_limit_applies_to_the_process_tree(build_shell, sleep_command):
    with pytest.raises(ToolError, match="40 MB of memory"):
        build_shell(memory_mb=40)(f"for i in 1 2 3; do dd if=/dev/zero bs=20M count=1 | {sleep_command} & done; wait")
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_long_output_retains_its_start_and_end(build_shell):
    result = build_shell()("seq 100000")
    assert len(result) < 6_100
    assert result.startswith("1\n2\n")
    assert "left out" in result
    assert "\n100000\n" in result


@requires_sandbox
def test_process_limit_kills_the_command(build_shell, monkeypatch, sleep_command):
    monkeypatch.setattr(process, "MAX_PROCESSES", 8)
    with pytest.raises(ToolError, match="8 processes"):
        build_shell()(f"for i in $(seq 10); do {sleep_command} & done; wait")
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_output_limit_kills_the_command(build_shell, monkeypatch, sleep_command):
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1_000)
    with pytest.raises(ToolError, match="printed more"):
        build_shell()(f"seq 1000; {sleep_command}")
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_background_process_is_killed_when_the_command_exits(build_shell, sleep_command):
    assert build_shell()(f"setsid nohup {sleep_command} >/dev/null 2>&1 & sleep 0.1") == "[Exit status 0]"
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_background_process_is_killed_on_cancellation(root, sleep_command):
    async def start_and_cancel():
        task = asyncio.ensure_future(shell_tool(root)(f"setsid {sleep_command} & wait"))
        await await_until(lambda: is_running(sleep_command))
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(start_and_cancel())
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_background_process_is_killed_with_the_host_process(root, sleep_command, tmp_path):
    script = f"""
import asyncio
from loopbook.toolkits.shell import shell_tool

asyncio.run(shell_tool()("setsid {sleep_command} & wait"))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, env=os.environ | {"TMPDIR": str(tmp_path)}) as host:
        wait_until(lambda: is_running(sleep_command))
        host.kill()
    wait_until(lambda: not is_running(sleep_command))


def test_without_a_sandbox_each_command_needs_approval(root, monkeypatch, sleep_command):
    monkeypatch.setattr(sandbox, "find_bubblewrap", lambda: None)
    monkeypatch.setenv("MY_TOKEN", "CANARY")
    model = ScriptedModel(call("shell", command=f"env > a; {sleep_command} &"), call("shell", command="touch b"))
    agent = code.build(model=model, folder=str(root), write=True)
    run = agent.run("Go.")
    assert "no sandbox" in run.pending[0].detail
    assert read_tree(root) == {}
    agent.journal.approve(run.pending[0].id)
    assert agent.resume(run.id).pending[0].args == {"command": "touch b"}
    assert list(read_tree(root)) == ["a"]
    assert "CANARY" not in read_tree(root)["a"]
    wait_until(lambda: not is_running(sleep_command))


@requires_sandbox
def test_file_moved_to_tmp_is_not_deleted_from_the_project(root, write_files, build_shell):
    write_files({name: name for name in ("tests/conftest.py", "notes.txt", "junk")})
    run_command = build_shell()
    result = run_command("mv tests notes.txt /tmp; rm junk")
    assert "[Deleted: junk]" in result
    assert "does not last: notes.txt, tests/conftest.py]" in result
    assert (root / "tests/conftest.py").exists()
    assert (root / "notes.txt").exists()
    assert "[Deleted: notes.txt]" in run_command("rm notes.txt")


@requires_sandbox
def test_sandbox_resolves_only_localhost_and_its_own_user(build_shell):
    result = build_shell()("whoami; echo > /dev/tcp/localhost/9; cat /etc/passwd | wc -l")
    assert result.startswith("sandbox\n")
    assert "refused" in result
    assert result.endswith("\n1\n[Exit status 0]")


@requires_sandbox
def test_ignore_file_with_another_name_is_protected(root, write_files, build_shell):
    write_files({".dockerignore": "a", "excludes": "b", ".git/config": "[core]\nexcludesFile = excludes"})
    write_files({"a": "CANARY", "b": "CANARY"})
    (root / ".gitignore").symlink_to(".dockerignore")
    run_command = build_shell()
    run_command(": > .dockerignore; : > excludes")
    assert run_command("cat a b").count("No such file") == 2
