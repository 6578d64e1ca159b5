"""Messages, decisions, timers, input checks and deletion that meet in one submitted run."""

import asyncio
import json
import logging

import pytest
from click.testing import CliRunner
from support.waiting import wait_until

from loopbook import Agent, Deferred, InputRejected, RunBusy, ToolContext, UsageError, Worker, temporal, tool
from loopbook.cli import loopbook
from loopbook.journal.messages import MessageQueue
from loopbook.journal.queue import RunQueue
from loopbook.runtime.inputs import REJECTED_INPUT_TEXT
from loopbook.runtime.worker import DispatchAttempt
from loopbook.testing import ScriptedModel, call, replay

pytestmark = pytest.mark.journal_contract


def build_reply(request):
    """A message that starts with "call" names the tool to call."""
    last_message = request["messages"][-1]
    if last_message["role"] == "user" and last_message["content"].startswith("call "):
        return call(last_message["content"].split()[1])
    return f"Answer to {last_message['content']}"


def build_agent(*tools, **options):
    return Agent(ScriptedModel(then=build_reply), tools=tools, **options)


def redact_card(text, context):
    return text.replace("4242", "[card]")


def test_deleting_a_live_run_starts_none_of_its_queued_messages(journal):
    started_tools = []

    @tool(effect="read")
    async def block() -> None:
        started_tools.append("block")
        await asyncio.Event().wait()

    def pay() -> None:
        started_tools.append("pay")

    agent = build_agent(block, pay)
    with Worker(agent):
        for text in ("call block", "call pay", "call pay"):
            agent.submit_message("chat", text)
        wait_until(lambda: started_tools)
        assert journal.delete("chat") == ["chat"]
    assert started_tools == ["block"]


def test_a_duplicate_that_races_with_a_deletion_stores_nothing(journal, monkeypatch):
    agent = build_agent(check_input=redact_card)
    agent.submit_message("chat", "4242", idempotency_key="key")
    preview = MessageQueue.preview

    async def preview_then_delete(*arguments):
        result = await preview(*arguments)
        await journal.adelete("chat")
        return result

    monkeypatch.setattr(MessageQueue, "preview", preview_then_delete)
    agent.submit_message("chat", "4242", idempotency_key="key")
    assert journal.runs() == []


@pytest.mark.parametrize("check_input", [None, redact_card])
def test_a_key_cannot_be_reused_for_other_content(check_input):
    agent = build_agent(check_input=check_input)
    for key in ("first", "queued"):
        agent.submit_message("chat", "Hello", idempotency_key=key)
        agent.submit_message("chat", "Hello", idempotency_key=key)
        with pytest.raises(UsageError, match="different message"):
            agent.submit_message("chat", "Goodbye", idempotency_key=key)


def test_replaced_text_has_no_digest_and_can_be_retried(journal):
    agent = build_agent(check_input=redact_card)
    for _ in range(2):
        agent.submit_message("chat", "4242", idempotency_key="key")
    assert journal.db.read(lambda sql: list(sql("SELECT digest FROM messages"))) == [(None,)]


def test_input_cannot_bypass_the_check_of_the_workers(journal):
    agent = build_agent(check_input=redact_card)
    with Worker(agent):
        temporal.submit(agent, "4242", id="chat")
        assert journal.wait("chat").output == "Answer to [card]"
    with pytest.raises(UsageError, match="has a check_input"):
        temporal.submit(agent.name, "4242")
    with pytest.raises(UsageError, match="has a check_input"):
        temporal.send("chat", "4242")
    assert [(run.id, len(run.messages)) for run in journal.runs()] == [("chat", 2)]

    with Worker(build_agent()):
        temporal.send("chat", "4242")
        assert journal.wait("chat").output == "Answer to 4242"


def test_a_drain_exits_resources_without_an_exception(journal):
    outcomes = []

    def open_resources(context):
        yield None
        outcomes.append("committed")

    def stop_worker() -> None:
        worker.stop()

    agent = build_agent(stop_worker, resources=open_resources)
    worker = Worker(agent)
    agent.submit_message("chat", "call stop_worker")
    worker.run()
    assert (journal.run("chat").status, outcomes) == ("queued", ["committed"])


def test_a_result_that_precedes_an_interruption_is_preserved(journal):
    def export() -> str:
        raise Deferred

    agent = build_agent(export)
    [pending] = agent.run("call export", id="chat").pending
    journal.complete(pending.key, result="export.csv")
    agent.submit_message("chat", "Stop", if_busy="interrupt")
    with Worker(agent):
        run = journal.wait("chat")
    assert (run.calls[0].result, run.output) == ("export.csv", "Answer to Stop")


def test_the_deps_of_a_queued_message_do_not_apply_to_an_approved_call(journal):
    @tool(approval=True)
    def pay(context: ToolContext) -> str:
        return context.deps

    agent = build_agent(pay)
    with Worker(agent):
        agent.submit_message("chat", "call pay", deps="ann")
        [pending] = journal.wait("chat").pending
        agent.submit_message("chat", "Next", deps="bob")
        journal.approve(pending.id)
        run = journal.wait("chat")
    assert (run.calls[0].result, run.output) == ("ann", "Answer to Next")


def list_user_texts(agent, run_id):
    """Return the user messages of the run's last request."""
    run = agent.journal.run(run_id)
    request = json.loads(run.request(sum(event.kind == "requested" for event in run.events)))
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def redact_or_reject(text, context):
    if "forbidden" in text:
        raise InputRejected("Not here.")
    return redact_card(text, context)


def test_input_that_was_stored_without_the_agent_is_checked_before_it_is_sent(journal):
    agent = build_agent(check_input=redact_or_reject)
    temporal.submit(agent.name, "Card 4242", id="chat")
    temporal.send("chat", "Fine")
    assert agent.resume("chat").output == "Answer to Fine"
    temporal.send("chat", "Again 4242")
    with Worker(agent):
        assert journal.wait("chat").output == "Answer to Again [card]"
    assert list_user_texts(agent, "chat") == ["Card [card]", "Fine", "Again [card]"]
    replay(agent, journal.run("chat"))


def test_stored_input_that_is_rejected_fails_its_turn_and_is_never_sent(journal):
    agent = build_agent(check_input=redact_or_reject)
    temporal.submit(agent.name, "forbidden", id="chat")
    with Worker(agent):
        run = journal.wait("chat")
    assert (run.status, run.reason_code, run.steps) == ("failed", "input_rejected", 0)
    assert agent.send("chat", "Hello").output == "Answer to Hello"
    assert list_user_texts(agent, "chat") == [REJECTED_INPUT_TEXT, "Hello"]


def test_a_stored_message_is_checked_before_it_is_forwarded_after_a_handoff(journal):
    specialist = build_agent(name="specialist")
    model = ScriptedModel(call("specialist", task="Help."))
    agent = Agent(model, tools=[specialist.as_tool(handoff=True)], check_input=redact_card)
    agent.run("Hello", id="chat")
    temporal.send("chat", "4242")
    assert agent.resume("chat").output == "Answer to [card]"


@pytest.mark.parametrize("reuses_id", [False, True])
def test_a_worker_ignores_a_run_that_is_deleted_before_its_claim(journal, caplog, reuses_id):
    agent = build_agent()
    agent.submit("Old", id="chat")

    async def delete_then_execute(request):
        await journal.adelete("chat")
        if reuses_id:
            await agent.asubmit("New", id="chat")
        return await agent.execute(request)

    async def attempt_dispatch():
        queue = RunQueue(journal)
        [due_run] = await queue.list_due(agent.name, 1)
        await DispatchAttempt(queue, delete_then_execute, "chat", due_run.dispatch).execute()

    asyncio.run(attempt_dispatch())
    assert [(run.status, len(run.events)) for run in journal.runs()] == ([("queued", 1)] if reuses_id else [])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_send_does_not_overtake_submitted_messages(journal):
    agent = build_agent()
    for text in ("One", "Two"):
        agent.submit_message("chat", text)
        with pytest.raises(RunBusy, match="submit_message"):
            agent.send("chat", "Early")
    temporal.send("chat", "Three")
    with Worker(agent):
        run = journal.wait("chat")
    assert [message.text for message in run.messages[1::2]] == ["Answer to One", "Answer to Two", "Answer to Three"]
    assert agent.send("chat", "Four").output == "Answer to Four"


def test_the_message_command_queues_checked_messages_once(journal):
    agent = build_agent(check_input=redact_card)
    for key, text in [("a", "One 4242"), ("a", "One 4242"), ("b", "Two 4242")]:
        arguments = ["message", agent.name, "chat", text, "--idempotency-key", key, "--metadata", "tenant=acme"]
        assert CliRunner().invoke(loopbook, arguments).exit_code == 0
    rejected = CliRunner().invoke(loopbook, ["message", agent.name, "chat", "Three", "--if-busy", "reject"])
    assert isinstance(rejected.exception, RunBusy)
    with Worker(agent):
        run = journal.wait("chat")
    assert [message.text for message in run.messages[1::2]] == ["Answer to One [card]", "Answer to Two [card]"]
    assert run.metadata == {"tenant": "acme"}


def test_a_subscription_has_the_deltas_after_a_handoff(journal):
    specialist = build_agent(name="specialist")
    agent = Agent(ScriptedModel(call("specialist", task="Help.")), tools=[specialist.as_tool(handoff=True)])

    async def collect_text():
        await agent.asubmit_message("chat", "Hello")
        await agent.asubmit_message("chat", "More")
        items = journal.asubscribe("chat")
        await anext(items)
        async with Worker(agent):
            return "".join([item.text async for item in items if item.kind == "text_delta"])

    assert asyncio.run(collect_text()) == "Answer to Help.Answer to More"


def test_a_run_shows_the_write_of_a_dead_process_but_not_of_a_live_one(journal):
    live_snapshots = []

    def pay() -> None:
        live_snapshots.append(journal.run("chat"))
        journal.db.write(lambda sql: sql("UPDATE runs SET owner = 'remote 1 x', lease_until = 0, fence = fence + 1"))

    with pytest.raises(RunBusy):
        build_agent(pay).run("call pay", id="chat")
    [item] = journal.pending()
    assert (item.kind, journal.run("chat").pending, live_snapshots[0].pending) == ("in_doubt", [item], [])
    assert journal.listing(journal.runs())[0].pending == [item]
