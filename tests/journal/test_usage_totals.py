"""`Journal.listing` and `Journal.stats` agree with `Run.usage` and `Run.cost`."""

import pytest
from journal.helpers import assert_orders_agree, run_python

from loopbook import Agent, Price, Usage
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract

PRICE = Price(1.0, 2.0)
DIE_DURING_CHILD_REQUEST = """
import os
from loopbook import Agent, Price
from loopbook.testing import ScriptedModel, call

helper = Agent(ScriptedModel(lambda request: os._exit(0), price=Price(1.0, 2.0)), name="helper")
Agent(ScriptedModel(call("helper", task="t"), price=Price(1.0, 2.0)), tools=[helper.as_tool()]).run("go", id="r")
"""


def build_parent_agent(*replies):
    helper = Agent(ScriptedModel(then="helped", price=PRICE), name="helper")
    return Agent(ScriptedModel(*replies, price=PRICE), tools=[helper.as_tool()])


def assert_totals_agree(journal):
    for run in journal.runs(children=True):
        [summary] = journal.listing([run])
        assert (summary.usage, summary.steps) == (run.usage, run.steps)
        assert summary.cost == pytest.approx(run.cost)
    assert_orders_agree(journal)
    root_runs = journal.runs()
    root_costs = [run.cost for run in root_runs]
    for grouping in ("agent", "model", "day"):
        groups = journal.stats(grouping)
        assert sum((group.usage for group in groups), Usage()) == sum((run.usage for run in root_runs), Usage())
        group_costs = [group.cost for group in groups]
        if None in root_costs:
            assert None in group_costs
        else:
            assert sum(group_costs) == pytest.approx(sum(root_costs))


def test_totals_agree_with_sub_agents_failed_requests_and_forks(journal):
    agent = build_parent_agent(call("helper", task="t"), Reply("no", status=400), "done", "done again")
    assert agent.run("go", id="r").status == "failed"
    assert agent.resume("r").cost > 0
    agent.resume(journal.fork("r", 1).id)
    assert_totals_agree(journal)


def test_totals_agree_while_a_finished_run_continues(journal):
    def reply(request):
        assert_orders_agree(journal)
        return "done"

    agent = build_parent_agent("done", "a longer answer", call("helper", task="t"), reply, "done")
    agent.run("go", id="r")
    agent.run("go", id="other")
    if not journal.is_shared:  # `reply` would block the event loop
        agent.send("r", "more")
        assert_totals_agree(journal)
    agent.submit_message("r", "more")
    assert_totals_agree(journal)


def test_totals_agree_on_a_request_whose_process_died(journal):
    run_python("-c", DIE_DURING_CHILD_REQUEST)
    [child] = journal.run("r").children
    assert child.status == "interrupted"
    assert child.usage.input_tokens > 0
    assert journal.run("r").cost is None
    assert_totals_agree(journal)

    assert build_parent_agent("done").resume("r").cost is None
    assert_totals_agree(journal)


@pytest.mark.only_on("sqlite")
def test_a_request_in_flight_is_not_counted(journal):
    def reply(request):
        assert_totals_agree(journal)
        return f"{journal.run('r').usage.total_tokens} tokens"

    assert Agent(ScriptedModel(reply, price=PRICE)).run("go", id="r").output == "0 tokens"
