import subprocess
import sys

import pytest

AGENT_MODULE = """
from loopbook import Agent
from loopbook.testing import ScriptedModel

agent = Agent(ScriptedModel(then="Hello."))
"""


@pytest.mark.slow
def test_chat_rejects_different_deps_for_an_existing_conversation(tmp_path):
    (tmp_path / "bot.py").write_text(AGENT_MODULE)

    def run_chat(user):
        command = [sys.executable, "-m", "loopbook", "chat", "bot.py", "--id=c", f'--deps={{"user": "{user}"}}']
        return subprocess.run(command, cwd=tmp_path, input="Hi.\n", capture_output=True, text=True)

    assert run_chat("ann").stdout == "Hello.\n"
    rejected = run_chat("bob")
    assert rejected.stdout == ""
    assert rejected.returncode == 2
    assert "different --deps" in rejected.stderr
    assert run_chat("ann").stdout == "Hello.\n"
