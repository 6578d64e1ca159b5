"""Each way of giving a run a message or `deps` refuses an invalid one before anything is stored."""

import pytest

from loopbook import Agent, UsageError
from loopbook.core import prompts
from loopbook.testing import ScriptedModel

LONG_MESSAGE = {"role": "user", "content": "x" * 101}


@pytest.mark.parametrize(
    "operation",
    [
        lambda agent: agent.run([LONG_MESSAGE]),
        lambda agent: agent.run([LONG_MESSAGE, {"role": "assistant", "content": "Done."}]),
        lambda agent: agent.journal.fork("r", 0, prompt=LONG_MESSAGE["content"]),
    ],
    ids=["last saved message", "earlier saved message", "prompt of a fork"],
)
def test_a_long_message_is_refused(journal, monkeypatch, operation):
    monkeypatch.setattr(prompts, "MAX_MESSAGE_CHARS", 100)
    agent = Agent(ScriptedModel(then="Done."))
    agent.run("Go.", id="r")
    with pytest.raises(UsageError, match="at most 100 characters, not 101"):
        operation(agent)
    assert [run.id for run in journal.runs()] == ["r"]


def test_a_lone_surrogate_in_a_key_of_deps_is_refused():
    with pytest.raises(UsageError, match="deps may have no lone surrogate"):
        Agent(ScriptedModel()).run("Go.", deps={"\ud800": 1})
