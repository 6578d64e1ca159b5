"""The hooks `before_call`, `after_call` and `check_answer`."""

from pathlib import Path

import pytest

from loopbook import Agent, Feedback, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def echo(text: str):
    return text


@pytest.mark.parametrize(
    ("verdict", "result"),
    [
        (None, "a"),
        (True, "a"),
        ({"text": "changed"}, "changed"),
        ("Not on Fridays.", "Refused, so not run. Not on Fridays."),
        (False, "Refused, so not run."),
        ({"txt": 1}, "Invalid arguments"),
        (42, "Not run: a check failed."),
    ],
)
def test_before_call_allows_changes_or_refuses(verdict, result):
    run = Agent(ScriptedModel(call("echo", text="a"), "done"), tools=[echo], before_call=lambda _: verdict).run("go")
    assert run.calls[0].result.startswith(result)


def test_changed_arguments_are_approved_and_not_checked_again_at_resume(journal):
    hook_calls = []

    async def replace_text(call):
        hook_calls.append(call.tool)
        return {"text": f"version {len(hook_calls)}"}

    model = ScriptedModel([call("guarded", text="a"), call("echo", text="b")], "done")
    agent = Agent(model, tools=[tool(approval=True, name="guarded")(echo), echo], before_call=replace_text)
    run = agent.run("go")
    assert run.pending[0].args == {"text": "version 1"}
    journal.approve(run.pending[0].id)
    assert [tool_call.result for tool_call in agent.resume(run.id).calls] == ["version 1", "version 2"]


@pytest.mark.parametrize("hook", [lambda _, text: text.replace("hunter" + "2", "***"), lambda _, text: int(text)])
@pytest.mark.only_on("sqlite")
def test_text_removed_by_after_call_reaches_neither_model_nor_disk(journal, hook):
    secret = "hunter" + "2"

    def leak(mode: str):
        if mode == "return":
            return secret
        raise (ValueError if mode == "raise" else TimeoutError)(secret)

    model = ScriptedModel([call("leak", mode="return"), call("leak", mode="raise")], call("leak", mode="time out"))
    run = Agent(model, tools=[leak], after_call=hook).run("go")
    assert run.pending[0].kind == "in_doubt"
    assert secret not in str(model.requests)
    assert not any(secret.encode() in file.read_bytes() for file in Path(journal.location).parent.iterdir())


def test_check_answer_feedback_reaches_the_model():
    model = ScriptedModel("No source.", "See [1].")
    run = Agent(model, check_answer=lambda answer: None if "[1]" in answer else "Cite a source.").run("go")
    assert run.output == "See [1]."
    assert model.requests[1]["messages"][-1] == {"role": "user", "content": "Cite a source."}


def test_check_answer_can_read_the_conversation():
    def is_grounded(answer, context):
        return any(answer in message.text for message in context.messages if message.role == "tool")

    model = ScriptedModel(call("echo", text="real"), "invented", "real")
    assert Agent(model, tools=[echo], check_answer=is_grounded).run("go").output == "real"


def test_answer_that_is_always_rejected_stops_the_run():
    run = Agent(ScriptedModel(then="No source."), check_answer=lambda _: "Cite a source.").run("go")
    assert (run.status, run.steps) == ("stopped", 4)
    assert "Cite a source." in run.reason


def test_exception_in_check_answer_loses_no_reply(journal):
    with pytest.raises(ZeroDivisionError):
        Agent(ScriptedModel("kept"), check_answer=lambda _: 1 / 0).run("go", id="r")
    assert journal.run("r").status == "interrupted"
    assert Agent(ScriptedModel()).resume("r").output == "kept"


def test_call_hooks_do_not_see_a_typed_answer():
    hooks = {"before_call": lambda _: "No tools.", "after_call": lambda _, text: f"<{text}>"}
    assert Agent(ScriptedModel(call("final_answer", answer=7)), output=int, **hooks).run("go").output == 7


def test_feedback_fields_are_stored_with_the_message():
    def check(answer, context):
        last_prompt_event = context.run.get_source_event(len(context.messages) - 2)
        if getattr(last_prompt_event, "code", "") != "uncited":
            return Feedback("Cite a source.", code="uncited", required_tool="echo")

    run = Agent(ScriptedModel("first", "second"), tools=[echo], check_answer=check).run("go")
    [feedback] = [event for event in run.events if event.kind == "nudged"]
    assert (feedback.text, feedback.code, feedback.required_tool) == ("Cite a source.", "uncited", "echo")
    assert run.output == "second"
