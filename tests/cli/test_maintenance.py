import json

import pytest

from loopbook import Agent, tool
from loopbook.testing.scripted import ScriptedModel, call


@pytest.fixture
def recorded_run(shell):
    shell.set_replies(call("look", topic="a"), "First.")
    shell.run("run bot.py Go --id r")


@pytest.fixture
def done_and_waiting_runs():
    post = tool(approval=True, name="post")(lambda: "")
    Agent(ScriptedModel("Done.")).run("Go", id="done")
    Agent(ScriptedModel(call("post")), tools=[post]).run("Go", id="waiting")


def test_fork_continues_with_the_message_and_leaves_the_source_unchanged(shell, journal, recorded_run):
    shell.server.script = lambda request: request["messages"][-1]["content"]
    assert shell.run("fork r 1 --message Otherwise --id branch").stdout == "Otherwise\n"
    assert journal.run("r").output == "First."
    assert len(shell.server.bodies) == 3


def test_fork_without_resume_suggests_no_wrap_up(shell, recorded_run):
    assert shell.run("fork r 1 --id branch --no-resume").commands == ["loopbook resume branch"]


def test_replay_reports_a_changed_prompt_without_calling_the_model(shell, recorded_run):
    assert shell.run("replay r").returncode == 0
    (shell.directory / "system").write_text("A new prompt.")
    result = shell.run("replay r")
    assert result.returncode == 1
    assert "A new prompt." in result.stdout
    assert len(shell.server.bodies) == 2


def test_prune_only_previews_without_a_terminal(shell, journal, done_and_waiting_runs):
    preview = shell.run("prune --older-than 0s", input="y\n")
    assert "  done\n" in preview.stdout
    assert "--yes" in preview.stdout
    assert len(journal.runs()) == 2


def test_prune_deletes_unfinished_runs_only_with_the_option(shell, journal, done_and_waiting_runs):
    terminal = shell.start_terminal("prune --older-than 0s")
    terminal.send_keys("y\n", after="[n]o: ")
    assert terminal.wait_for_exit() == 0
    assert [run.id for run in journal.runs()] == ["waiting"]
    result = shell.run("prune --older-than 0s --unfinished --yes --json")
    assert json.loads(result.stdout)["deleted"] == ["waiting"]
