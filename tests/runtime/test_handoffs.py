"""Sub-agents that take over the conversation."""

import pytest

from loopbook import Agent, Limits, tool
from loopbook.core.messages import find_pairing_error
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def test_handoff_starts_from_the_parent_messages_and_receives_later_ones():
    child_model = ScriptedModel("Refunded.", "You are welcome.")
    billing = Agent(child_model, name="billing", system="Billing.")
    parent_model = ScriptedModel(
        "About what?", Reply(reasoning="This is billing.", calls=[call("billing", task="A refund.")])
    )
    router = Agent(parent_model, tools=[billing.as_tool(handoff=True)])
    router.run("Help.", id="r")
    events = list(router.stream_send("r", "My invoice."))
    assert "".join(e.text for e in events if e.kind == "text_delta") == events[-1].run.output == "Refunded."
    contents = [message["content"] for message in child_model.requests[0]["messages"]]
    assert contents == ["Billing.", "Help.", "About what?", "My invoice.", "A refund."]
    run = router.send("r", "Thanks.")
    assert (run.output, len(parent_model.requests), len(run.children)) == ("You are welcome.", 2, 1)
    assert child_model.requests[1]["messages"][-1] == {"role": "user", "content": "Thanks."}
    assert find_pairing_error(run.messages) is None
    assert run.messages[-1].text == "You are welcome."


def run_handoff(*replies, limits=Limits(), **settings):  # noqa: B008
    @tool(effect="read")
    def look(word: str):
        return word * 9_000

    billing = Agent(ScriptedModel(*replies), tools=[look], name="billing")
    model = ScriptedModel(call("look", word="R"), call("billing", task="t"))
    router = Agent(model, tools=[look, billing.as_tool(handoff=True)], limits=limits, **settings)
    return router, router.run("go", id="r")


def test_failure_after_a_handoff_is_retried_by_the_child():
    router, _ = run_handoff("first", Reply("down", status=500), "second", after_call=lambda _, text: f"<{text}>")
    assert router.send("r", "more").status == "failed"
    run = router.resume("r")
    assert [message.text for message in run.messages[-3:]] == ["first", "more", "second"]


def test_parent_model_is_never_called_after_a_handoff():
    router, _ = run_handoff("first", Reply("no", finish="content_filter"), "third")
    assert router.send("r", "more").status == router.resume("r").status == "stopped"
    assert router.send("r", "again").output == "third"


def test_child_gives_the_best_effort_answer_after_a_handoff():
    router, run = run_handoff(call("look", word="C"), "best I can do", limits=Limits(steps=3))
    assert (run.status, router.resume("r", wrap_up=True).output) == ("stopped", "best I can do")


def test_recall_distinguishes_parent_and_child_results_after_a_handoff():
    _, run = run_handoff(call("look", word="C"), [call("recall", id="0.2"), call("recall", id="1.1")], "ok")
    assert [item.result[0] for item in run.children[0].calls] == ["C", "R", "C"]


def test_steering_reaches_the_one_agent_that_took_over(journal):
    def wait():
        journal.steer("r", "Do not refund.")

    child_model = ScriptedModel(call("wait"), "Not refunded.")
    billing = Agent(child_model, tools=[wait], name="billing").as_tool(handoff=True)
    run = Agent(ScriptedModel([call("billing", task=task) for task in "ab"]), tools=[billing]).run("go", id="r")
    assert (run.output, len(run.children)) == ("Not refunded.", 1)
    assert child_model.requests[1]["messages"][-1]["content"] == "Do not refund."
