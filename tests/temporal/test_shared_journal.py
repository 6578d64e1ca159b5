"""Other users can write to a shared journal, so code that is named there is never imported."""

import pytest
from temporal import worker_agents

from loopbook.runtime.service import ResumeState, RunService
from loopbook.views.web.actions import Action, ActionHandler

pytestmark = pytest.mark.slow


@pytest.fixture
def import_marker(deployment, shared_journal):
    """The file that the agent's module creates when it is imported. Run `r` was started with it, and waits."""
    with open(worker_agents.__file__) as source:
        (deployment.directory / "bot.py").write_text(f"{source.read()}\nPath(__file__).with_name('imported').touch()")
    assert deployment.run("run bot:build 'guarded a, guarded b' --id r --set name=bot").returncode == 3
    marker = deployment.directory / "imported"
    marker.unlink()
    return marker


def test_no_command_imports_the_agent_of_a_stored_launch(deployment, shared_journal, import_marker):
    handler = ActionHandler(RunService(shared_journal), executor=None)
    outcome = handler.handle_action(Action("approve", shared_journal.run("r").pending[0].id))
    assert outcome.state is ResumeState.NEEDS_AGENT
    for command in ("resume r", "send r more", "chat --id r", "replay r", "fork r 1"):
        refused = deployment.run(command)
        assert refused.returncode == 2 and "add --agent bot:build --set name=bot" in refused.stderr
    assert not import_marker.exists()
    assert deployment.run("resume r --agent bot:build --set name=bot").returncode == 3
    import_marker.unlink()
    assert deployment.run("approve r").returncode == 0 and not import_marker.exists()
    assert deployment.run("resume r --agent bot:build --set name=bot").stdout == "Did 2.\n"


def test_no_command_changes_to_the_directory_of_a_stored_launch(deployment, import_marker, tmp_path_factory):
    other_directory = tmp_path_factory.mktemp("other_directory")
    (other_directory / "bot.py").symlink_to(worker_agents.__file__)
    for command in ("resume r --agent bot:build", "run bot:build 'guarded a, guarded b' --id r"):
        refused = deployment.run(f"{command} --set name=bot", cwd=other_directory)
        assert refused.returncode == 2 and f"change to the directory {deployment.directory}" in refused.stderr
    assert not import_marker.exists()
