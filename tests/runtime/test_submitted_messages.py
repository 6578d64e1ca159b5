"""`submit_message`: order, idempotency, and what a message does to a run in each status."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gated_model import FULL_TEXT, STREAMED_TEXT, GatedModel
from support.waiting import wait_until

from loopbook import Agent, InDoubt, InputRejected, Limits, RunBusy, ToolContext, UsageError, Worker, temporal, tool
from loopbook.testing import Reply, ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


def echo(request):
    return f"re: {request['messages'][-1]['content']}"


def wait_for_texts(journal):
    run = journal.wait("chat", timeout=30)
    assert run.status == "done", run.reason
    return [message.text for message in run.messages if message.text]


def test_each_message_gets_its_own_turn_in_order(journal):
    agent = Agent(ScriptedModel(then=echo))
    for text in "abab":
        assert agent.submit_message("chat", text, idempotency_key=text).status == "queued"
    agent.submit_message("chat", "c")
    with Worker(agent):
        assert wait_for_texts(journal) == ["a", "re: a", "b", "re: b", "c", "re: c"]
        assert agent.submit_message("chat", "a", idempotency_key="a", if_busy="reject").status == "done"
    assert agent.submit_message("chat", "d").status == "queued"  # not the previous turn's answer


def test_concurrent_duplicates_are_answered_once(journal):
    agent = Agent(ScriptedModel(then=echo))
    with Worker(agent), Worker(agent), ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda text: agent.submit_message("chat", text, idempotency_key=text), "aaabbbccc"))
        texts = wait_for_texts(journal)
    assert sorted(texts[::2]) == ["a", "b", "c"]
    assert texts[1::2] == [f"re: {text}" for text in texts[::2]]


def test_message_during_a_reply_is_queued_or_rejected(journal):
    model = GatedModel(then=echo)
    agent = Agent(model)
    with Worker(agent):
        agent.submit_message("chat", "a")
        wait_until(model.paused.is_set)
        with pytest.raises(RunBusy):
            agent.submit_message("chat", "rejected", idempotency_key="key", if_busy="reject")
        agent.submit_message("chat", "b", idempotency_key="key")
        model.release.set()
        assert wait_for_texts(journal) == ["a", FULL_TEXT, "b", "re: b"]


def test_interrupted_reply_keeps_its_partial_text(journal):
    model = GatedModel("Answer.")
    agent = Agent(model)
    with Worker(agent):
        agent.submit_message("chat", "a")
        wait_until(model.paused.is_set)
        agent.submit_message("chat", "b")
        agent.submit_message("chat", "c", if_busy="interrupt")
        assert wait_for_texts(journal) == ["a", STREAMED_TEXT, "b", "c", "Answer."]
    assert {"role": "assistant", "content": STREAMED_TEXT} in model.requests[-1]["messages"]
    replay(agent, journal.run("chat"))


@pytest.mark.parametrize("is_in_subagent", [False, True])
def test_interrupt_lets_a_running_write_finish_and_withdraws_the_next(journal, is_in_subagent):
    labels = []
    release = threading.Event()

    @tool(effect="write")
    def write(label: str) -> str:
        labels.append(label)
        release.wait(30)
        return f"wrote {label}"

    calls = [call("write", label="first"), call("write", label="second")]
    if is_in_subagent:
        writer = Agent(ScriptedModel(calls), tools=[write], name="writer")
        agent = Agent(ScriptedModel(call("writer", task="Write."), then=echo), tools=[writer.as_tool()])
    else:
        agent = Agent(ScriptedModel(calls, then=echo), tools=[write])

    with Worker(agent):
        run = agent.submit_message("chat", "a")
        wait_until(lambda: labels)
        agent.submit_message("chat", "stop", if_busy="interrupt")
        wait_until(lambda: not journal.store.get_feed(run.key).wake_listeners)  # the worker has seen the message
        release.set()
        assert wait_for_texts(journal)[-2:] == ["stop", "re: stop"]
    assert labels == ["first"]
    results = [item.result for member in journal.run("chat").walk_tree() for item in member.calls]
    assert "wrote first" in results


@tool(approval=True)
def refund() -> str:
    return "refunded"


def test_queued_message_waits_for_an_approval(journal):
    agent = Agent(ScriptedModel(call("refund"), then=echo), tools=[refund])
    with Worker(agent):
        agent.submit_message("chat", "a")
        [pending] = journal.wait("chat").pending
        with pytest.raises(RunBusy):
            agent.submit_message("chat", "b", if_busy="reject")
        agent.submit_message("chat", "b")
        assert journal.wait("chat").pending == [pending]
        journal.approve(pending.id)
        assert wait_for_texts(journal) == ["a", "refunded", "re: refunded", "b", "re: b"]


def test_interrupt_withdraws_an_approval(journal):
    agent = Agent(ScriptedModel(call("refund"), then=echo), tools=[refund])
    with Worker(agent):
        agent.submit_message("chat", "a")
        assert journal.wait("chat").pending
        agent.submit_message("chat", "b", if_busy="interrupt")
        assert wait_for_texts(journal) == ["a", "Cancelled before it finished.", "b", "re: b"]


@pytest.mark.parametrize("if_busy", ["queue", "interrupt"])
def test_no_message_bypasses_a_write_in_doubt(journal, if_busy):
    attempts = []

    @tool(effect="write")
    def charge() -> str:
        attempts.append(1)
        raise InDoubt("No response.")

    agent = Agent(ScriptedModel(call("charge"), then=echo), tools=[charge])
    with Worker(agent):
        agent.submit_message("chat", "a")
        journal.wait("chat")
        agent.submit_message("chat", "b", if_busy=if_busy)
        [pending] = journal.wait("chat").pending
        assert pending.kind == "in_doubt"
        journal.resolve(pending.id, "charged")
        texts = wait_for_texts(journal)
    assert texts[:2] == ["a", "charged"]
    assert texts[-2:] == ["b", "re: b"]
    assert len(attempts) == 1


@pytest.mark.parametrize(
    ("reply", "status"), [(Reply("No.", status=400), "failed"), (Reply(finish="length"), "stopped")]
)
def test_next_message_continues_after_an_unanswered_turn(journal, reply, status):
    agent = Agent(ScriptedModel(reply, then=echo))
    agent.submit_message("chat", "a")
    agent.submit_message("chat", "b")
    with Worker(agent):
        assert wait_for_texts(journal)[:2] == ["a", "b"]
    assert [event.status for event in journal.run("chat").events if event.kind == "ended"] == [status, "done"]


def test_cancel_ends_only_the_current_turn(journal):
    model = GatedModel(then=echo)
    agent = Agent(model)
    with Worker(agent):
        agent.submit_message("chat", "a")
        wait_until(model.paused.is_set)
        agent.submit_message("chat", "b")
        journal.cancel("chat")
        assert wait_for_texts(journal)[:2] == ["a", "b"]


def test_message_waits_for_a_run_that_the_application_executes(journal):
    model = GatedModel(then=echo)
    agent = Agent(model)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(agent.run, "a", id="chat")
        wait_until(model.paused.is_set)
        agent.submit_message("chat", "b")
        model.release.set()
        assert future.result().output == FULL_TEXT
    assert journal.wait("chat", timeout=0).status == "queued"
    with Worker(agent):
        assert wait_for_texts(journal) == ["a", FULL_TEXT, "b", "re: b"]


def test_deps_apply_from_the_turn_of_their_message(journal):
    def get_role(context: ToolContext) -> str:
        return context.deps

    model = ScriptedModel(call("get_role"), echo, call("get_role"), echo)
    agent = Agent(model, tools=[get_role], limits=Limits(steps=4))
    agent.submit_message("chat", "a", deps="guest")
    agent.submit_message("chat", "b", deps="staff")
    with Worker(agent):
        assert wait_for_texts(journal) == ["a", "guest", "re: guest", "b", "staff", "re: staff"]


def test_conflicting_metadata_or_agent_is_refused(journal):
    agent = Agent(ScriptedModel(then=echo))
    agent.submit_message("chat", "a", idempotency_key="key", metadata={"tenant": "acme", "user": "1"})
    for metadata in ({"tenant": "other"}, {"team": "acme"}):
        with pytest.raises(UsageError, match="other metadata") as error:
            agent.submit_message("chat", "a", idempotency_key="key", metadata=metadata)
        assert "acme" not in str(error.value)
    with pytest.raises(UsageError, match="belongs to the agent 'agent'"):
        Agent(ScriptedModel(), name="other").submit_message("chat", "x")
    agent.submit_message("chat", "b", metadata={"tenant": "acme"})
    with Worker(agent):
        assert wait_for_texts(journal) == ["a", "re: a", "b", "re: b"]


@pytest.mark.parametrize("options", [{"if_busy": "wait"}, {"idempotency_key": ""}, {"idempotency_key": 7}])
def test_invalid_argument_stores_nothing(journal, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Agent(ScriptedModel()).submit_message("chat", "a", **options)
    assert journal.runs() == []


def test_input_is_checked_once_at_submission(journal):
    checked = []

    def check_input(text, context):
        checked.append((text, context.resources, context.metadata.get("tenant")))
        if text == "secret":
            raise InputRejected("No.")
        return text.upper()

    agent = Agent(ScriptedModel(then=echo), check_input=check_input, resources=lambda context: "session")

    async def converse():
        async with Worker(agent):
            await agent.asubmit_message("chat", "a", metadata={"tenant": "acme"})
            for _ in range(2):
                await agent.asubmit_message("chat", "b", idempotency_key="b")
            await journal.await_run("chat")

    asyncio.run(converse())
    assert checked == [("a", "session", "acme"), ("b", "session", "acme")]
    for submit in (
        agent.submit,
        lambda text: temporal.submit(agent, text),
        lambda text: agent.submit_message("chat", text),
    ):
        with pytest.raises(InputRejected):
            submit("secret")
    assert wait_for_texts(journal) == ["A", "re: A", "B", "re: B"]
    assert len(journal.runs()) == 1


def test_busy_conversation_does_not_starve_a_later_one(journal):
    model = ScriptedModel(then=echo)
    agent = Agent(model)
    for text in "abc":
        agent.submit_message("chat", text)
    agent.submit_message("later", "x")
    with Worker(agent, concurrency=1):
        journal.wait("chat")
    assert [request["messages"][-1]["content"] for request in model.requests] == ["a", "x", "b", "c"]
