"""`ScriptedModel`."""

import pytest

from loopbook import Agent
from loopbook.testing import ScriptedModel, ScriptError

pytestmark = pytest.mark.journal_contract


def test_missing_and_leftover_replies_raise_script_error():
    with pytest.raises(ScriptError, match="no reply for request 1"):
        Agent(ScriptedModel()).run("go")
    with pytest.raises(ScriptError, match="never asked for"), ScriptedModel("one", "two") as model:
        Agent(model).run("go")
