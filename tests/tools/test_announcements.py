import pytest
from support.embedded import ScriptedEmbeddedModel

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call, replay

PROMPT = "Check db, then post a digest."
ANNOUNCEMENT = "db is degraded. I will post a digest."


def post_digest(text: str) -> str:
    return "posted"


def build_agent(*replies, model_class=ScriptedEmbeddedModel, approval=True):
    return Agent(model_class(*replies), tools=[tool(approval=approval)(post_digest)])


def list_required_tools(run):
    return [event.required_tool for event in run.events if event.kind == "nudged"]


@pytest.mark.parametrize("answer", [ANNOUNCEMENT, "I'll post a digest now.", "db is down.\nNow, let me post it"])
def test_announced_call_is_required_and_awaits_approval(answer):
    run = build_agent(answer, call("post_digest", text="db is degraded")).run(PROMPT)
    assert list_required_tools(run) == ["post_digest"]
    assert [pending.kind for pending in run.pending] == ["approval"]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("Is db healthy?", ANNOUNCEMENT),
        ("Check db, but do not post a digest.", ANNOUNCEMENT),
        (PROMPT, "I will not post a digest."),
        (PROMPT, "I'll post it once you confirm."),
        (PROMPT, "I will keep watching db."),
        (PROMPT, "I will post a digest. Here it is: db is degraded."),
    ],
)
def test_other_answers_are_accepted(prompt, answer):
    assert build_agent(answer).run(prompt).output == answer


@pytest.mark.parametrize(
    "prompt", ["If db is not healthy, post a digest.", "Post a digest. Do not include the host names."]
)
def test_negation_of_another_clause_does_not_withdraw_the_request(prompt):
    run = build_agent(ANNOUNCEMENT, call("post_digest", text="db is degraded")).run(prompt)
    assert list_required_tools(run) == ["post_digest"]


def run_with_steering(prompt, steering_messages):
    """Steer the run during its first request. Each later reply is `ANNOUNCEMENT`."""

    def steer_run(request):
        for text in steering_messages:
            agent.journal.steer("steered", text)
        return "db is degraded."

    agent = build_agent(steer_run, ANNOUNCEMENT, ANNOUNCEMENT)
    run = agent.run(prompt, id="steered")
    assert run.output == ANNOUNCEMENT
    assert replay(agent, run.id).difference is None
    return run


@pytest.mark.parametrize(
    "steering_messages",
    [["do not post it"], ["Don't post it."], ["Leave the channel alone."], ["Post it now.", "Wait, hold off."]],
)
def test_steering_message_withdraws_the_request(steering_messages):
    assert list_required_tools(run_with_steering(PROMPT, steering_messages)) == []


@pytest.mark.parametrize("steering_messages", [["Also post a digest."], ["Do not post it.", "OK, post it."]])
def test_steering_message_requests_the_call(steering_messages):
    assert list_required_tools(run_with_steering("Is db healthy?", steering_messages)) == ["post_digest"]


def test_write_without_approval_is_never_required():
    assert build_agent(ANNOUNCEMENT, approval=False).run(PROMPT).output == ANNOUNCEMENT


def test_other_models_get_no_feedback():
    assert build_agent(ANNOUNCEMENT, model_class=ScriptedModel).run(PROMPT).output == ANNOUNCEMENT


def test_denied_call_is_not_required_again():
    agent = build_agent(call("post_digest", text="db is degraded"), ANNOUNCEMENT)
    run = agent.run(PROMPT)
    agent.journal.deny(run.pending[0].id)
    assert agent.resume(run.id).output == ANNOUNCEMENT


def test_feedback_is_sent_once_and_replays():
    agent = build_agent(ANNOUNCEMENT, ANNOUNCEMENT)
    run = agent.run(PROMPT)
    assert run.status == "done"
    assert list_required_tools(run) == ["post_digest"]
    assert replay(agent, run.id).difference is None
