"""`system` as a function, `enabled`, `prepare_step` and `check_input`."""

from pathlib import Path

import pytest

from loopbook import Agent, InputRejected, Journal, Limits, NotFound, StepSettings, UsageError, tool
from loopbook.testing import ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def look():
    return "seen"


def list_tool_names(request):
    return [declaration["function"]["name"] for declaration in request.get("tools", ())]


def get_system_prompt(request):
    return request["messages"][0]["content"]


def test_one_agent_has_a_system_prompt_for_each_user():
    model = ScriptedModel("a", "b")
    agent = Agent(model, system=lambda context: f"Serve {context.deps} of {context.metadata['tenant']}.")
    agent.run("Hi.", deps="Ann", metadata={"tenant": "acme"})
    agent.run("Hi.", deps="Bo", metadata={"tenant": "zenith"})
    assert list(map(get_system_prompt, model.requests)) == ["Serve Ann of acme.", "Serve Bo of zenith."]


def test_system_prompt_is_fixed_within_a_turn_also_across_a_resume():
    prompts = iter(["First.", "Second."])
    model = ScriptedModel(call("look"), "a", "b")
    agent = Agent(model, tools=[look], system=lambda context: next(prompts), limits=Limits(steps=1))
    run = agent.resume(agent.run("Hi.").id, limits=Limits(steps=5))
    agent.send(run.id, "More.")
    assert list(map(get_system_prompt, model.requests)) == ["First.", "First.", "Second."]


def test_unchanged_outcomes_are_recorded_once_and_keep_the_prefix():
    agent = Agent(ScriptedModel(call("look"), "a", "b"), tools=[look], system=lambda context: "Same.")
    run = agent.send(agent.run("Hi.").id, "More.")
    kinds = [event.kind for event in run.events]
    assert (kinds.count("prepared"), kinds.count("configured")) == (1, 1)


def test_send_replaces_deps():
    model = ScriptedModel("a", "b", "c")
    agent = Agent(model, system=lambda context: context.deps["role"])
    agent.run("Hi.", id="r", deps={"role": "guest"})
    agent.send("r", "More.", deps={"role": "staff"})
    agent.send("r", "Again.")
    assert list(map(get_system_prompt, model.requests)) == ["guest", "staff", "staff"]


def test_disabled_tool_is_neither_declared_nor_executed():
    refunds = []
    refund = tool(name="refund", enabled=lambda context: context.deps == "staff")(lambda: refunds.append(1))
    model = ScriptedModel(call("refund"), "No.")
    run = Agent(model, tools=[look, refund]).run("Refund.", deps="guest")
    assert (list_tool_names(model.requests[0]), refunds) == (["look"], [])
    assert "no tool named 'refund'" in run.calls[0].result


def test_tool_that_is_disabled_while_it_awaits_approval_does_not_run(journal):
    refunds = []
    staff = {"ann"}
    refund = tool(name="refund", approval=True, enabled=lambda context: context.deps in staff)(
        lambda: refunds.append(1)
    )
    agent = Agent(ScriptedModel(call("refund"), "No."), tools=[refund])
    run = agent.run("Refund.", deps="ann")
    journal.approve(run.pending[0].id)
    staff.clear()
    assert "no longer available" in agent.resume(run.id).calls[0].result
    assert refunds == []


def test_prepare_step_selects_the_model_and_the_tools_of_one_step():
    own_model = ScriptedModel("Done.")
    first_model = ScriptedModel(call("look"))

    def prepare_step(context):
        return StepSettings(model=first_model, tools=[look]) if context.step == 0 else None

    Agent(own_model, tools=[look, tool(name="other")(lambda: 1)], prepare_step=prepare_step).run("Go.")
    assert list_tool_names(first_model.requests[0]) == ["look"]
    assert list_tool_names(own_model.requests[0]) == ["look", "other"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (StepSettings(tools=["missing"]), "no tool 'missing'"),
        (StepSettings(tool_choice="missing"), "tool_choice is 'missing'"),
        (StepSettings(tools=[], tool_choice="required"), "there is none"),
        ("look", "None or a StepSettings"),
    ],
)
def test_invalid_step_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        Agent(ScriptedModel(), tools=[look], prepare_step=lambda context: settings).run("Go.")


def test_replay_uses_the_recorded_outcomes():
    prompts = iter(["First.", "Second."])
    agent = Agent(
        ScriptedModel(call("look"), "Done."),
        tools=[look, tool(name="other")(lambda: 1)],
        system=lambda context: next(prompts),
        prepare_step=lambda context: StepSettings(tools=["look"]) if context.step else None,
    )
    report = replay(agent, agent.run("Go."))
    assert (report.difference, report.requests) == (None, 2)


def reject_card_numbers(text, context):
    if "4242" in text:
        raise InputRejected("No card numbers.")
    return text.replace("s3cr3t", "[removed]")


def test_rejected_prompt_creates_no_run(journal):
    with pytest.raises(InputRejected, match="No card numbers"):
        Agent(ScriptedModel(), check_input=reject_card_numbers).run("4242", id="r")
    with pytest.raises(NotFound):
        journal.run("r")


def test_rejected_message_leaves_the_run_unchanged(journal):
    agent = Agent(ScriptedModel("Hello.", "Again."), check_input=reject_card_numbers)
    events = list(agent.run("Hi.", id="r").events)
    with pytest.raises(InputRejected):
        agent.send("r", "4242")
    assert (journal.run("r").status, list(journal.run("r").events)) == ("done", events)
    assert agent.send("r", "More.").output == "Again."


def test_replaced_input_never_reaches_the_journal(tmp_path):
    agent = Agent(ScriptedModel("a", "b"), check_input=reject_card_numbers, journal=Journal(tmp_path / "j.db"))
    run = agent.send(agent.run("Use s3cr3t.").id, "Yes, s3cr3t.")
    assert [message.text for message in run.messages[::2]] == ["Use [removed].", "Yes, [removed]."]
    assert not any(b"s3cr3t" in Path(path).read_bytes() for path in tmp_path.glob("j.db*"))
