"""The work of the page's endpoints, counted in calls and in database instructions."""

from support.work import count_sqlite_instructions, record_calls

from loopbook import Agent, Journal, tool
from loopbook.core.state import RunState
from loopbook.journal.stats import GROUPINGS
from loopbook.runtime.service import RunService
from loopbook.testing import ScriptedModel, call
from loopbook.views.web.api import ReadApi
from loopbook.views.web.query import Query


@tool(approval=True)
def pay(cents: int) -> str:
    return "paid"


@tool(effect="read")
def look_up() -> str:
    return "found"


def read_endpoint(journal, name):
    return ReadApi(RunService(journal)).build_endpoints()[name].read(Query())


def test_inbox_does_not_compare_each_item_with_each_call(journal, monkeypatch):
    Agent(ScriptedModel([call("pay", cents=cents) for cents in range(30)]), tools=[pay]).run("Pay.")
    derivations = record_calls(monkeypatch, RunState, "derive_key")
    revisions = record_calls(monkeypatch, Journal, "revision")
    items = read_endpoint(journal, "inbox")["items"]
    assert [item["args"] for item in items] == [f'{{"cents":{cents}}}' for cents in range(20)]
    assert len(derivations) <= 4 * 30
    assert len(revisions) == 1


def test_statistics_read_each_request_and_call_once(journal):
    for name in "aab":
        Agent(ScriptedModel(call("look_up"), "Found."), tools=[look_up], name=name).run("Go.")
    groups = read_endpoint(journal, "stats")
    assert all(groups[by] == journal.stats(by) for by in GROUPINGS)
    page_count = count_sqlite_instructions(journal, lambda: read_endpoint(journal, "stats"))
    assert page_count < 1.2 * count_sqlite_instructions(journal, journal.stats)
