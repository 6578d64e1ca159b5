import time

import pytest

from loopbook import RETRY, Agent, ToolContext, UsageError, ask_user, tool
from loopbook.testing import ScriptedModel, call, crash_test

pytestmark = pytest.mark.journal_contract


def crash_test_posting_agent(**declaration):
    posts = []

    @tool(**declaration)
    def post(text: str):
        posts.append(text)
        return "posted"

    @tool(effect="read")
    async def get_time():
        return time.perf_counter_ns()

    model = ScriptedModel(
        [call("get_time"), call("get_time"), call("post", text="a")], call("ask_user", question="?"), "ok"
    )
    return crash_test(Agent(model, tools=[post, get_time, ask_user]), "go", effects=lambda: posts)


@pytest.mark.parametrize("declaration", [{}, {"approval": True}])
def test_correct_agent_passes(declaration, journal):
    report = crash_test_posting_agent(**declaration)
    assert report, report
    assert report.cuts > 30
    assert journal.runs() == []


@pytest.mark.parametrize(
    ("declaration", "problem"),
    [
        ({"effect": "read"}, "repeated effect: 'a'"),
        ({"effect": "idempotent"}, "repeated effect: 'a'"),
        ({"reconcile": lambda: RETRY}, "the write post ran twice"),
        ({"reconcile": lambda: "posted"}, "lost effect: 'a'"),
        ({"reconcile": lambda: "something else"}, "changed outcome"),
    ],
)
@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_incorrect_declaration_is_reported(declaration, problem):
    report = crash_test_posting_agent(**declaration)
    assert not report
    assert problem in str(report)


def test_idempotent_tool_passes_when_factory_resets_state():
    rows = {}

    @tool(effect="idempotent")
    def save(text: str, context: ToolContext):
        rows[context.key] = text

    def build_agent():
        rows.clear()
        return Agent(ScriptedModel(call("save", text="a"), "ok"), tools=[save])

    assert crash_test(build_agent, "go", effects=rows.values)


def test_state_that_is_not_reset_raises_usage_error():
    rows = set()

    def save():
        rows.add("once")

    with pytest.raises(UsageError, match="resets"):
        crash_test(Agent(ScriptedModel(call("save"), "ok"), tools=[save]), "go", effects=lambda: rows)


def test_connection_loss_exposes_write_declared_idempotent():
    report = crash_test_posting_agent(effect="idempotent")
    assert "Connection lost after the effect of write 1 (post): repeated effect: 'a'" in report.problems


def test_connection_loss_exposes_reconcile_that_assumes_success():
    report = crash_test_posting_agent(reconcile=lambda: "posted")
    assert "Connection lost before the effect of write 1 (post): lost effect: 'a'" in report.problems


def crash_test_team():
    payments = []

    def pay():
        payments.append("paid")

    child = Agent(ScriptedModel(call("pay"), "paid"), tools=[pay], name="child")
    parent = Agent(ScriptedModel(call("child", task="t"), "ok"), tools=[child.as_tool()])
    return crash_test(parent, "go", effects=lambda: payments)


def test_team_recovers_from_every_fault():
    report = crash_test_team()
    assert report, report


def test_outage_is_injected_at_every_request_of_a_team(monkeypatch):
    # Without the resume, each outage leaves the run failed, so each appears in the report.
    monkeypatch.setattr("loopbook.testing.trial.MAX_RESUMES", 1)
    monkeypatch.setattr("loopbook.testing.crashes.PHASES", ())
    assert {problem.partition(":")[0] for problem in crash_test_team().problems} == {
        "Outage from request 1 (run crash-test)",
        "Outage from request 2 (run crash-test/1.1)",
        "Outage from request 3 (run crash-test/1.1)",
        "Outage from request 4 (run crash-test)",
    }
