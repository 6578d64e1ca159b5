"""User input is retained through compaction, and `recall` finds what was removed from the prompt."""

import itertools
import json

import pytest

from loopbook import Agent, Context, Limits, Media, ask_user, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

IMAGE = Media(b"\x89PNG chart", "image/png", "chart.png")


@tool(effect="read")
def read_page(number: int):
    return f"page {number} " + "alpha bravo " * 600


@tool(approval=True)
def delete_account(name: str):
    return "deleted"


def build_model(*replies, page_count=15, text="", final_replies=(), **settings):
    pages = (Reply(text, [call("read_page", number=number)]) for number in range(page_count))
    script = itertools.chain(replies, pages, final_replies, itertools.repeat("done"))

    def generate_reply(request):
        return "Read pages." if "Pause the task" in str(request["messages"][-1]["content"]) else next(script)

    return ScriptedModel(then=generate_reply, **settings)


def get_prompt_text(request):
    return "\n".join(str(message["content"]) for message in request["messages"])


@pytest.mark.parametrize("method", ["evict", "summary"])
@pytest.mark.parametrize("kind", ["answer", "denial"])
def test_answer_and_denial_reason_are_retained_verbatim(journal, kind, method):
    statement = "Use only the account in Zurich. " * 40 + "Never use Geneva."
    first_call = call("ask_user", question="Which?") if kind == "answer" else call("delete_account", name="a")
    model = build_model(first_call, text="Long thoughts. " * 400 if method == "summary" else "")
    context = Context(budget=8_000, result_chars=1_000 if method == "summary" else 8_000)
    agent = Agent(model, tools=[read_page, ask_user, delete_account], context=context)
    run = agent.run("Audit.")
    (journal.answer if kind == "answer" else journal.deny)(run.pending[0].id, statement)
    run = agent.resume(run.id)
    assert run.output == "done"
    assert method in {event.method for event in run.events if event.kind == "compacted"}
    assert all(statement in get_prompt_text(request) for request in model.requests[1:])


@pytest.mark.parametrize("budget", [None, 20_000])
def test_current_prompt_is_retained_while_it_fits_the_window(budget):
    prompt = "word " * 86_400
    model = build_model("Hello.", page_count=3, context_window=1_000_000)
    agent = Agent(model, tools=[read_page], context=Context(budget=budget))
    run = agent.send(agent.run("Hi.").id, prompt)
    assert run.output == "done"
    assert all(prompt in get_prompt_text(request) for request in model.requests[1:])


def test_first_prompt_larger_than_the_window_does_not_block_later_turns():
    agent = Agent(ScriptedModel(then="done", context_window=8_000))
    run = agent.run("word " * 20_000)
    assert run.status == "failed"
    assert agent.send(run.id, "Ignore that.").output == "done"


@pytest.mark.parametrize("phrase", ['café "Zurich"\nbranch', "invoice 4471"])
def test_recall_searches_call_arguments_and_user_messages(phrase):
    def save_note(text: str):
        return "saved"

    note = call("save_note", json.dumps({"text": 'the café "Zurich"\nbranch closes'}))
    model = build_model(note, final_replies=[call("recall", search=phrase)])
    run = Agent(model, tools=[read_page, save_note], context=Context(budget=8_000)).run("Audit invoice 4471.")
    assert run.calls[-1].result.startswith("[message.")
    assert phrase in run.calls[-1].result


def test_recall_returns_evicted_images():
    def render_chart():
        return IMAGE

    recalls = [call("recall", id="1.1"), call("recall", id="message.0"), call("recall", search="chart.png")]
    model = build_model(call("render_chart"), final_replies=[recalls])
    agent = Agent(model, tools=[read_page, render_chart], context=Context(budget=12_000), limits=Limits(steps=None))
    tool_image, user_image, search = agent.run(["Audit.", IMAGE]).calls[-3:]
    assert "1 attachment" in get_prompt_text(model.requests[-2])
    assert tool_image.media == user_image.media == (IMAGE,)
    assert "[1.1 offset" in search.result
