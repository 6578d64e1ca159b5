"""The work of a query does not grow with the history that it does not return."""

import asyncio
from functools import partial
from itertools import product

import pytest
from support.work import count_sqlite_instructions, record_calls

from loopbook import Agent, Deferred, Price, ToolContext, ask_user, tool
from loopbook.core.state import RunState
from loopbook.journal import completion, metadata_filter
from loopbook.journal.lookup import RunLookup
from loopbook.journal.messages import MessageQueue
from loopbook.journal.queue import RunQueue
from loopbook.journal.ranking import list_sorted_runs
from loopbook.journal.repository import RunFilter
from loopbook.testing import ScriptedModel, call


def test_pending_does_not_fold_a_cached_run_again(journal, monkeypatch):
    agent = Agent(ScriptedModel(*["Hello."] * 15, call("ask_user", question="Why?")), tools=[ask_user])
    agent.run("Hi.", id="chat")
    for _ in range(15):
        run = agent.send("chat", "Hi.")
    applied_events = record_calls(monkeypatch, RunState, "apply")
    assert journal.pending() == run.pending != []
    assert len(applied_events) < 10


def test_complete_reads_neither_the_waiting_run_nor_earlier_completions(journal, monkeypatch):
    keys = []

    @tool(effect="read")
    def start_job(index: int, context: ToolContext):
        keys.append(context.key)
        raise Deferred()

    Agent(ScriptedModel([call("start_job", index=index) for index in range(100)]), tools=[start_job]).run("Go.")
    state_loads = record_calls(monkeypatch, completion, "load_state")
    completions = [partial(journal.complete, key, "Done.") for key in keys[5::10]]
    instruction_counts = [count_sqlite_instructions(journal, complete, is_write=True) for complete in completions]
    # The position of a random key in an index changes the count by one. A scan would add several for each row.
    assert instruction_counts[-1] - instruction_counts[1] < len(completions)
    assert (len(state_loads), len(journal.pending())) == (0, 90)


def test_queueing_and_delivery_read_neither_the_backlog_nor_the_delivered_messages(journal, monkeypatch):
    monkeypatch.setattr("loopbook.journal.state_cache.MIN_EVENT_COUNT", 1)
    agent = Agent(ScriptedModel(then="Hello."))
    messages = MessageQueue(journal.store)
    submit = partial(agent.submit_message, "chat", "Hi.")
    run_key = submit().key
    instruction_counts = []
    for _ in range(5):
        submit()
        submission_count = count_sqlite_instructions(journal, submit, is_write=True)
        poll_count = count_sqlite_instructions(journal, lambda: asyncio.run(messages.has_interrupting_message(run_key)))
        assert agent.resume("chat").status in ("done", "queued")
        deliver = partial(asyncio.run, messages.deliver(run_key))
        instruction_counts.append(
            (submission_count, poll_count, count_sqlite_instructions(journal, deliver, is_write=True))
        )
        assert journal.run("chat").events[-1].kind == "sent"
    assert instruction_counts[-1] == instruction_counts[-2]


def test_descendants_are_found_in_linear_time_and_without_reading_siblings(journal):
    worker = Agent(ScriptedModel(then="Done."), name="worker")

    def count_instructions(child_count):
        model = ScriptedModel([call("worker", task=f"Task {index}") for index in range(child_count)], "Done.")
        root = Agent(model, tools=[worker.as_tool()]).run("Go.")
        load_views = RunLookup(journal).load_descendant_views
        return [count_sqlite_instructions(journal, partial(load_views, run.id)) for run in (root, root.children[0])]

    (small_root, small_child), (large_root, large_child) = count_instructions(4), count_instructions(40)
    assert large_root <= 10 * small_root
    assert large_child <= small_child


def test_stats_of_one_tenant_do_not_read_the_metadata_of_others(journal):
    agent = Agent(ScriptedModel(then="Hello."))
    instruction_counts = []
    for tenant in ("acme", "globex", "initech"):
        agent.run("Hi.", metadata={"tenant": tenant, "user": "7"})
        instruction_counts.append(
            count_sqlite_instructions(journal, lambda: journal.stats("metadata.user", metadata={"tenant": "acme"}))
        )
    assert instruction_counts[-1] == instruction_counts[-2]


COMMON_METADATA = {"environment": "production", "tenant": "acme"}
QUERIES = {
    "cost": lambda journal: list_sorted_runs(journal.db, RunFilter(), "cost", False, 2),
    "duration": lambda journal: list_sorted_runs(journal.db, RunFilter(), "duration", True, 2),
    "oldest": lambda journal: list_sorted_runs(journal.db, RunFilter(), "started", True, 2),
    "cost of a tenant": lambda journal: list_sorted_runs(
        journal.db, RunFilter(metadata=COMMON_METADATA), "cost", True, 2
    ),
    "common entries": lambda journal: journal.runs(metadata=COMMON_METADATA, limit=2),
    "rare entry": lambda journal: journal.runs(metadata={**COMMON_METADATA, "user": "0"}),
    "waiting runs": lambda journal: journal.runs(metadata=COMMON_METADATA, status="waiting"),
    "pending": lambda journal: journal.pending(metadata=COMMON_METADATA),
    "stats": lambda journal: journal.stats("agent", metadata={**COMMON_METADATA, "user": "0"}),
}


@pytest.mark.parametrize("price", [None, Price(1, 1)])
def test_sorting_and_filtering_do_not_read_all_runs(journal, monkeypatch, price):
    monkeypatch.setattr(metadata_filter, "MAX_RARE_MATCHES", 2)
    monkeypatch.setattr(metadata_filter, "MAX_SORTED_MATCHES", 2)
    agent = Agent(ScriptedModel(then="Hello.", price=price))
    instruction_counts = []
    for index in range(12):
        agent.run("Hi.", metadata={**COMMON_METADATA, "user": str(index)})
        if index in (3, 4, 11):  # the first also prepares the connection
            instruction_counts.append(
                {name: count_sqlite_instructions(journal, partial(query, journal)) for name, query in QUERIES.items()}
            )
    assert instruction_counts[2] == pytest.approx(instruction_counts[1], abs=16)  # the order by duration varies


def test_sorting_the_runs_of_a_tenant_that_ranks_last_does_not_read_those_of_others(journal, monkeypatch):
    monkeypatch.setattr(metadata_filter, "MAX_RARE_MATCHES", 2)
    agent = Agent(ScriptedModel(then="Hello.", price=Price(1, 1)))
    list_runs = partial(list_sorted_runs, journal.db, RunFilter(metadata={"tenant": "acme"}), "cost", False, 2)
    instruction_counts = []
    for tenant in ["acme"] * 3 + ["globex"] * 3:
        agent.run("Hi.", metadata={"tenant": tenant})
        instruction_counts.append(count_sqlite_instructions(journal, list_runs))
    assert instruction_counts[-1] == instruction_counts[-2]


@pytest.mark.journal_contract
@pytest.mark.parametrize("max_rare_matches", [0, 100])
def test_filters_are_the_same_for_rare_and_common_entries(journal, monkeypatch, max_rare_matches):
    monkeypatch.setattr(metadata_filter, "MAX_RARE_MATCHES", max_rare_matches)
    monkeypatch.setattr(metadata_filter, "MAX_SORTED_MATCHES", max_rare_matches)
    for tenant, user in product("ab", "xy"):
        agent = Agent(ScriptedModel(call("ask_user", question="Why?")), tools=[ask_user])
        agent.run("Hello.", id=tenant + user, metadata={"tenant": tenant, "user": user})
    metadata = {"tenant": "a", "user": "y"}
    assert [run.id for run in journal.runs(metadata=metadata)] == ["ay"]
    assert [run.id for run in journal.runs(metadata=metadata, status="waiting")] == ["ay"]
    assert [run.id for run in journal.runs(metadata={"user": "y"}, before="by")] == ["ay"]
    assert [run.id for run in list_sorted_runs(journal.db, RunFilter(metadata=metadata), "cost", True, 9)] == ["ay"]
    assert [item.run_id for item in journal.pending(metadata=metadata)] == ["ay"]
    assert [hit.run_id for hit in journal.search("Hello", metadata=metadata)] == ["ay"]
    assert [(group.name, group.runs) for group in journal.stats("metadata.user", metadata=metadata)] == [("y", 1)]


@pytest.mark.journal_contract
@pytest.mark.parametrize("max_rare_matches", [0, 100])
def test_active_runs_are_the_same_for_a_long_and_a_short_history(journal, monkeypatch, max_rare_matches):
    monkeypatch.setattr(metadata_filter, "MAX_RARE_MATCHES", max_rare_matches)
    agent = Agent(ScriptedModel(then="Hello."))
    for user in ("alice", "bob"):
        agent.run("Hi.", metadata={"user": user})
        agent.submit("Hi.", id=user, metadata={"user": user})
    assert RunQueue(journal).list_active_run_ids("user", "alice") == ["alice"]


def test_active_runs_are_found_without_a_long_history_or_the_backlog_of_others(journal, monkeypatch):
    monkeypatch.setattr(metadata_filter, "MAX_RARE_MATCHES", 2)
    agent = Agent(ScriptedModel(then="Hello."))

    def count_instructions(user):
        return count_sqlite_instructions(journal, lambda: RunQueue(journal).list_active_run_ids("user", user))

    for add_run, user in [(agent.run, "alice"), (agent.submit, "bob")]:
        instruction_counts = []
        for _ in range(6):
            add_run("Hi.", metadata={"user": "alice"})
            instruction_counts.append(count_instructions(user))
        assert instruction_counts[-1] == instruction_counts[-2]
