"""Calls that wait: deferred results, expiry, polling, progress and `on_pending`."""

import pytest

from loopbook import Agent, Deferred, Limits, ToolContext, UsageError, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def build_agent(function, **options):
    return Agent(ScriptedModel(call(function.__name__), "Done."), tools=[function], **options)


def test_deferred_call_waits_and_is_not_executed_again():
    keys = []

    def start_export(context: ToolContext):
        keys.append(context.key)
        raise Deferred

    agent = build_agent(start_export)
    run = agent.resume(agent.run("Go.").id)
    assert (run.status, run.reason_code) == ("waiting", "deferred_result")
    assert [(item.kind, item.key) for item in run.pending] == [("deferred", *keys)]


@pytest.mark.parametrize(
    ("deferral", "expected_text", "is_error"),
    [(Deferred(3_600, {"awake": True}), '{"awake": true}', False), (Deferred(3_600), "did not arrive in time", True)],
)
def test_deferred_call_ends_at_its_timeout(clock, deferral, expected_text, is_error):
    def sleep():
        raise deferral

    agent = build_agent(sleep)
    run_id = agent.run("Go.").id
    clock.advance(3_590)
    assert agent.resume(run_id).status == "waiting"
    clock.advance(10)
    run = agent.resume(run_id)
    assert (run.output, run.calls[0].is_error) == ("Done.", is_error)
    assert expected_text in run.calls[0].result


@pytest.mark.parametrize("timeout", [-1, "60", float("nan"), float("inf")])
def test_invalid_deferral_timeout_is_refused(timeout):
    with pytest.raises(UsageError, match="number of seconds"):
        Deferred(timeout)


def test_expired_approval_has_its_own_wording_and_stops_later_writes(clock):
    effects = []
    backup = tool(name="backup", approval=True, approval_timeout=60)(lambda: effects.append("backup"))
    delete = tool(name="delete")(lambda: effects.append("delete"))
    agent = Agent(ScriptedModel([call("backup"), call("delete")], "Done."), tools=[backup, delete])
    run = agent.run("Go.")
    assert run.pending[0].expires_at == pytest.approx(clock.time() + 60, abs=30)
    clock.advance(60)
    results = [call.result for call in agent.resume(run.id).calls]
    assert effects == []
    assert "expired" in results[0]
    assert not any("user denied" in result for result in results)


def test_polling_tool_is_paced_and_exempt_from_the_loop_guard(clock):
    poll = tool(name="poll", effect="read", poll_interval=30)(lambda: "running")
    run = Agent(ScriptedModel(*[call("poll")] * 8, "Done."), tools=[poll], limits=Limits(repeats=3)).run("Go.")
    assert run.output == "Done."
    assert not any(event.kind == "nudged" for event in run.events)
    assert clock.sleeps == pytest.approx([30] * 7, abs=10)


def test_progress_is_streamed_before_the_result_and_not_stored(journal):
    def convert(context: ToolContext):
        context.report_progress("page 1")
        context.report_progress("page 2")

    events = [
        event for event in build_agent(convert).stream("Go.", id="r") if event.kind.startswith(("tool_p", "call_f"))
    ]
    assert [event.text for event in events[:-1]] == ["page 1", "page 2"]
    assert events[-1].kind == "call_finished"
    assert "tool_progress" not in [event.kind for event in journal.run("r").events]


@tool(approval=True)
def refund():
    return "refunded"


def test_on_pending_receives_each_item_once():
    items = []
    agent = build_agent(refund, on_pending=items.append)
    run = agent.resume(agent.run("Go.", metadata={"tenant": "acme"}).id)
    assert items == run.pending
    assert items[0].metadata == {"tenant": "acme"}


def test_failed_notification_is_repeated_at_the_next_resume():
    items = []

    def notify(item):
        items.append(item)
        if len(items) == 1:
            raise ConnectionError

    agent = build_agent(refund, on_pending=notify)
    with pytest.raises(ConnectionError):
        agent.run("Go.", id="r")
    assert items[:1] == agent.resume("r").pending == items[1:]


def test_on_pending_receives_the_items_of_subagents():
    items = []
    child = build_agent(refund, name="child")
    run = Agent(ScriptedModel(call("child", task="Go.")), tools=[child.as_tool()], on_pending=items.append).run("Go.")
    assert items == run.pending != []
