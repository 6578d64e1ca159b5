"""How a command reports that the agent's `check_input` has refused its input."""

import pytest
from support.cli import run_cli

AGENT_SOURCE = """
from loopbook import Agent, InputRejected
from loopbook.testing import ScriptedModel

def check_input(text, context):
    raise InputRejected

agent = Agent(ScriptedModel(), check_input=check_input)
"""


@pytest.mark.parametrize("arguments", [["run", "guarded.py", "Hello."], ["message", "guarded.py", "chat", "Hello."]])
def test_the_error_names_check_input(arguments, tmp_path, journal):
    (tmp_path / "guarded.py").write_text(AGENT_SOURCE)
    result = run_cli(arguments, tmp_path)
    assert result.returncode == 1
    assert "error: check_input rejected the message." in result.stderr
    assert not journal.runs()
