"""Forking a run at a step."""

import pytest

from loopbook import Agent, UsageError, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def executed_tools():
    return []


@pytest.fixture
def tools(executed_tools):
    @tool(effect="read")
    def look(key: str):
        executed_tools.append("look")
        return f"value of {key}"

    def post(text: str):
        executed_tools.append("post")
        return "posted"

    return [look, post]


@pytest.fixture
def run(tools, executed_tools):
    model = ScriptedModel(call("look", key="a"), call("post", text="x"), "done")
    run = Agent(model, tools=tools, system="Be brief.").run("go")
    executed_tools.clear()
    return run


def test_fork_continues_from_its_step_and_its_writes_need_approval(journal, run, tools, executed_tools):
    fork = journal.fork(run.id, 1)
    assert (fork.status, fork.steps, fork.usage.total_tokens) == ("stopped", 1, 0)
    model = ScriptedModel([call("look", key="b"), call("post", text="y")], "other")
    agent = Agent(model, tools=tools, system="Be brief.")
    fork = agent.send(fork.id, "Try b.")
    assert [message["role"] for message in model.requests[0]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert (executed_tools, fork.pending[0].tool) == (["look"], "post")
    journal.approve(fork.pending[0].id)
    assert agent.resume(fork.id).output == "other"
    assert journal.run(run.id).events == run.events
    assert fork.request(1) == run.request(1)


def test_fork_at_step_zero_sends_the_same_first_request(journal, run, tools):
    fork = Agent(ScriptedModel("other"), tools=tools, system="Be brief.").resume(journal.fork(run.id, 0).id)
    assert (fork.output, fork.request(1)) == ("other", run.request(1))
    for step in (-1, 4):
        with pytest.raises(UsageError, match="to 3"):
            journal.fork(run.id, step)


def test_approval_does_not_carry_over_to_a_fork(journal, tools, executed_tools):
    approval_tools = [tool(approval=True)(tools[1])]
    run = Agent(ScriptedModel(call("post", text="x")), tools=approval_tools).run("go")
    journal.approve(run.pending[0].id)
    fork = Agent(ScriptedModel(), tools=approval_tools).resume(journal.fork(run.id, 1).id)
    assert executed_tools == []
    assert fork.pending[0].id != run.pending[0].id


def test_fork_with_another_prompt_passes_it_through_check_input(journal, run, tools):
    fork = journal.fork(run.id, 0, prompt="stop")
    model = ScriptedModel(lambda request: request["messages"][-1]["content"])
    agent = Agent(model, tools=tools, check_input=lambda text, _context: text.upper())
    assert agent.resume(fork.id).output == "STOP"
    assert journal.run(run.id).prompt == "go"


@pytest.mark.parametrize(("step", "prompt", "message"), [(1, "stop", "only in a fork at step 0"), (0, " ", "empty")])
def test_invalid_prompt_leaves_no_fork(journal, run, step, prompt, message):
    with pytest.raises(UsageError, match=message):
        journal.fork(run.id, step, prompt=prompt)
    assert len(journal.runs()) == 1
