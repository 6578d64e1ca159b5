"""A run is never `done` with an empty or a contradicted answer."""

import pytest
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent, ToolError, tool
from loopbook.testing import Reply, ScriptedModel, call


@tool(effect="read")
def look():
    return "seen"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("empty_reply", [Reply(""), Reply(" \n"), Reply("", reasoning="Hmm.")])
def test_model_is_asked_again_after_an_empty_reply(protocol, empty_reply):
    with StrictServer(protocol, [call("look"), empty_reply, "Oslo"], reasoning=False) as server:
        run = Agent(server.create_model(), tools=[look]).run("Go.")
    assert (run.output, server.rejections) == ("Oslo", [])


def test_run_stops_after_repeated_empty_replies():
    run = Agent(ScriptedModel(*[""] * 4)).run("Go.")
    assert (run.status, run.reason_code, run.steps) == ("stopped", "answer_rejected", 4)


def test_feedback_can_be_told_from_the_users_messages():
    run = Agent(ScriptedModel("", "No.", "Yes."), check_answer=lambda answer: answer == "Yes.").run("Go.")
    assert [message.is_feedback for message in run.messages if message.role == "user"] == [False, True, True]


@pytest.mark.parametrize("order", [1, -1])
def test_answer_beside_a_failed_call_is_given_again(order):
    def save():
        raise ToolError("The disk is full.")

    model = ScriptedModel(
        [call("save"), call("final_answer", answer=True)][::order], call("final_answer", answer=False)
    )
    assert Agent(model, tools=[save], output=bool).run("Save.").output is False
    assert "The disk is full." in str(model.requests[1])


def test_answer_beside_a_denied_call_is_given_again(journal):
    save = tool(name="save", approval=True)(lambda: None)
    model = ScriptedModel([call("save"), call("final_answer", answer=True)], call("final_answer", answer=False))
    agent = Agent(model, tools=[save], output=bool)
    run = agent.run("Save.")
    journal.deny(run.pending[0].id)
    assert agent.resume(run.id).output is False


def test_answer_beside_a_successful_call_stands():
    model = ScriptedModel([call("look"), call("final_answer", answer=True)])
    assert Agent(model, tools=[look], output=bool).run("Go.").output is True
