import json

import pytest
from support.skills import get_prompt_text, write_skill

from loopbook.testing import call

AGENT_WITH_SKILLS = """
from loopbook import Agent
from loopbook.toolkits.skills import skill_tools

agent = Agent(tools=skill_tools(".agents/skills"))
"""


def test_skills_option_is_preserved_when_a_run_continues_elsewhere(shell, tmp_path_factory):
    write_skill(shell.directory / "skills", "a", "The body.")
    shell.set_replies(call("post", text="x"), call("load_skill", name="a"), "Done.")
    assert shell.run("run bot.py Go --id r --skills skills").returncode == 3
    assert shell.run("approve r", cwd=tmp_path_factory.mktemp("other")).stdout == "Done.\n"
    assert get_prompt_text(json.loads(shell.server.bodies[-1])).endswith("The body.")


@pytest.mark.parametrize("agent", ["code", "skilled.py"])
def test_skills_option_adds_to_the_skills_of_the_agent(shell, agent):
    (shell.directory / "skilled.py").write_text(AGENT_WITH_SKILLS)
    write_skill(shell.directory / ".agents/skills", "own")
    write_skill(shell.directory / "skills", "added")
    shell.set_replies([call("load_skill", name="own"), call("load_skill", name="added")], "Done.")
    assert shell.run(f"run {agent} Go --skills skills").stdout == "Done.\n"
    prompt = get_prompt_text(json.loads(shell.server.bodies[-1]))
    assert "- added: About added.\n- own: About own." in prompt
    assert prompt.count("Do it well.") == 2


def test_directory_without_skills_starts_no_run(shell):
    (shell.directory / "empty").mkdir()
    result = shell.run("run bot.py Go --skills empty")
    assert (result.returncode, shell.server.bodies) == (2, [])
    assert "There is no skill in" in result.stderr
