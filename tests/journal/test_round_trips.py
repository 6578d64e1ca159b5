"""A commit on PostgreSQL is one round trip, and the server still checks the fencing token in it."""

import asyncio

import pytest
from support.delaying_proxy import run_delaying_proxy

from loopbook import Agent, Journal, JournalError, Limits, Worker, tool
from loopbook.journal import repository
from loopbook.journal.backends import postgres_pipeline
from loopbook.journal.backends.base import fetch_expected
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.only_on("postgres")


@pytest.fixture
def proxy(postgres, monkeypatch):
    """Nothing polls the journal in the background, and no commit is triggered by a timer."""
    monkeypatch.setattr("loopbook.journal.leases.LeaseRenewer._poll_inboxes", lambda self: None)
    monkeypatch.setattr("loopbook.journal.writer.MAX_STAGED_SECONDS", 60)
    monkeypatch.setattr("loopbook.journal.writer.MAX_UNVERIFIED_SECONDS", 60)
    monkeypatch.setattr("loopbook.journal.backends.postgres_pool.MAX_CONNECTIONS", 1)
    with run_delaying_proxy(postgres.port) as proxy:
        yield proxy


def build_agent(url, effect):
    def build_reply(request):
        step = len(request["messages"]) // 2
        return call("lookup", key=step) if step < int(request["messages"][0]["content"]) else "Done."

    @tool(effect=effect)
    def lookup(key: int) -> str:
        return str(key) * 200

    return Agent(ScriptedModel(then=build_reply), tools=[lookup], journal=Journal(url), limits=Limits(steps=20))


@pytest.mark.parametrize(("effect", "per_step"), [("read", 2), ("write", 3)])
def test_each_commit_of_a_run_is_one_round_trip(proxy, empty_database, effect, per_step):
    agent = build_agent(proxy.rewrite_url(empty_database), effect)
    agent.run("1")
    for call_count in (0, 10):
        proxy.round_trips.clear()
        assert agent.run(str(call_count)).output == "Done."
        assert len(proxy.round_trips) == 4 + per_step * call_count  # started, requested, replied, ended


def test_the_steps_of_a_submitted_run_share_commits(proxy, empty_database):
    agent = build_agent(proxy.rewrite_url(empty_database), "read")

    async def count_writes(call_count):
        proxy.round_trips.clear()
        async with Worker(agent):
            await agent.journal.await_run((await agent.asubmit(str(call_count))).id)
        return sum(b"READ COMMITTED" in data and b"pg_tables" not in data for _, data in proxy.round_trips)

    assert asyncio.run(count_writes(10)) < 10 + 3 * 10


def test_a_wrong_expectation_commits_nothing_and_the_transaction_is_repeated(journal):
    seen_rows = []

    def insert_fact(sql):
        seen_rows.append(fetch_expected(sql, "SELECT count(*) FROM runs", (), (7,)))
        sql("INSERT INTO facts VALUES (?, '')", (str(seen_rows[-1]),))

    journal.db.write(insert_fact)
    assert seen_rows == [(7,), (0,)]
    assert journal.db.read(lambda sql: list(sql("SELECT name FROM facts"))) == [("(0,)",)]


def test_a_pruned_blob_is_stored_again(journal):
    agent = Agent(ScriptedModel(then="Done."), system="Be brief.")
    journal.delete(agent.run("Go.").id)
    assert b"Be brief." in agent.run("Go.").request(1)


def test_prepared_statements_survive_errors_and_are_bounded(journal, monkeypatch):
    monkeypatch.setattr(postgres_pipeline, "MAX_PREPARED_STATEMENTS", 5)
    monkeypatch.setattr("loopbook.journal.backends.postgres_pool.MAX_CONNECTIONS", 1)
    for _ in range(5):
        with pytest.raises(JournalError, match="division by zero"):
            journal.db.read(lambda sql: (sql("SELECT 1 / 0"), repository.find_run(sql, journal.db, "r")))
    assert journal.db.read(lambda sql: repository.find_run(sql, journal.db, "r")) is None
    for number in range(20):
        assert journal.db.read(lambda sql, n=number: [sql(f"SELECT {n}") for _ in range(4)])[-1] == [(number,)]
    assert journal.db.read(lambda sql: sql("SELECT count(*) FROM pg_prepared_statements"))[0][0] <= 6
