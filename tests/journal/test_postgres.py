"""Behavior specific to a journal on a server. The rest of its contract is shared with SQLite: see conftest.py."""

import asyncio
import itertools
import json
import os
import shlex
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import quote

import psycopg
import pytest
from journal.helpers import build_writing_agent, run_cli_process, run_concurrently
from support.relay import run_relay
from support.server import ChatServer, by_step
from support.waiting import wait_until

from loopbook import (
    Agent,
    Journal,
    JournalError,
    LoopbookError,
    RunBusy,
    UsageError,
    evals,
    tool,
)
from loopbook.core.sink import Blob
from loopbook.journal import repository
from loopbook.journal.backends import postgres as postgres_backend
from loopbook.journal.backends.postgres_pool import MAX_CONNECTIONS
from loopbook.journal.memories.schema import DIMENSIONS
from loopbook.journal.search import index
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.memory import Memories

pytestmark = pytest.mark.only_on("postgres")
NOW = timedelta(0)


@pytest.fixture
def url(empty_database):
    return empty_database


@pytest.fixture
def other_client(url, journal):
    """Another client of the same journal, in a transaction."""
    journal.runs()
    with psycopg.connect(url, options="-c search_path=loopbook") as connection:
        yield connection


@pytest.mark.parametrize("crash", [False, True])
def test_restarts_mid_run_lose_and_repeat_nothing(postgres, journal, crash):
    effects = []
    ids = [f"r{n}" for n in range(20)]
    with ThreadPoolExecutor() as pool:
        runs = pool.submit(asyncio.run, run_concurrently(build_writing_agent(effects, 15), ids))
        for progress in (20, 100):
            wait_until(lambda progress=progress: len(effects) >= progress or runs.done())
            assert not runs.done()
            postgres.restart(crash, downtime_seconds=0.3)
        assert {run.output for run in runs.result()} == {"done"}
    assert sorted(effects) == sorted(itertools.product(ids, range(15)))
    assert all(journal.run(run.id).events == run.events and run.steps == 16 for run in runs.result())


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_every_commit_has_an_unknown_outcome_once(postgres, url, journal, lost):
    faults = itertools.cycle([lost, None])
    commits = []
    effects = []

    def choose_fault():
        commits.append(1)
        return next(faults)

    with run_relay(postgres.port, choose_fault) as flaky_relay:
        remote_journal = Journal(url.replace(f":{postgres.port}/", f":{flaky_relay.port}/") + "?sslmode=disable")
        agent = build_writing_agent(effects, 2, remote_journal, approval=True)
        run = agent.run("go", id="r")
        remote_journal.steer("r", "Mind the gap.")
        while run.pending:
            remote_journal.approve(run.pending[0].id)
            run = agent.resume("r")
        remote_journal.fork("r", 1, id="branch")
    kinds = [event.kind for event in journal.run("r").events]
    assert (run.output, effects) == ("done", [("r", 0), ("r", 1)])
    assert [kinds.count(kind) for kind in ("replied", "decided", "steered", "resumed")] == [3, 2, 1, 2]
    assert len(commits) >= 2 * len(kinds)


def test_a_long_outage_is_an_error_and_the_run_can_be_resumed(postgres, journal, monkeypatch):
    monkeypatch.setattr(postgres_backend, "RETRY_TIMEOUT_SECONDS", 0.5)
    stopped = threading.Event()

    @tool(effect="read")
    def stop():
        if not stopped.is_set():
            stopped.set()
            postgres.stop()

    agent = Agent(ScriptedModel(call("stop"), "done"), tools=[stop])
    try:
        with pytest.raises(JournalError, match="Connection refused"):
            agent.run("go", id="r")
    finally:
        postgres.start()
    assert (journal.run("r").status, agent.resume("r").output) == ("interrupted", "done")


def test_the_event_loop_runs_while_a_commit_waits(journal, other_client):
    async def main():
        other_client.execute("LOCK TABLE runs")
        run = asyncio.create_task(build_writing_agent([], 1).arun("go"))
        await asyncio.sleep(2)  # past a lock's timeout
        assert not run.done()
        other_client.commit()
        return await run

    assert asyncio.run(main()).output == "done"


def test_a_process_frozen_inside_a_transaction_holds_no_run_for_long(journal):
    agent = build_writing_agent([], 1, approval=True)
    pending = agent.run("go", id="r").pending
    locked = threading.Event()
    unblocked = threading.Event()
    attempt_statuses = []

    def freeze(sql):
        attempt_statuses.append(repository.require_run(sql, journal.db, "r", lock=True).status)
        locked.set()
        unblocked.wait()

    with ThreadPoolExecutor() as pool:
        pool.submit(journal.db.write, freeze)
        locked.wait()
        try:
            journal.approve(pending[0].id)
            assert agent.resume("r").output == "done"
        finally:
            unblocked.set()
    assert attempt_statuses == ["waiting", "done"]


def test_group_commits_renewals_and_competing_claims_do_not_deadlock(postgres, journal):
    journal.store.lease_seconds = 6
    effects = []
    ids = [f"r{n}" for n in range(30)]
    agent = build_writing_agent(effects, 3, approval=True)
    runs = asyncio.run(run_concurrently(agent, ids))
    log = postgres.directory / "log"
    start = len(log.read_text())

    async def resume(order):
        outcomes = await asyncio.gather(*map(agent.aresume, order), return_exceptions=True)
        assert all(isinstance(outcome, RunBusy) or outcome.steps for outcome in outcomes)

    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            for run in runs:
                journal.approve(journal.run(run.id).pending[0].id)
            competitors = [pool.submit(asyncio.run, resume(order)) for order in (ids, ids[::-1])]
            while not all(competitor.done() for competitor in competitors):
                journal.db.write(journal.store.lease_renewer.renew_leases)
            for competitor in competitors:
                competitor.result()
    assert sorted(effects) == sorted(itertools.product(ids, range(3)))
    assert "deadlock" not in log.read_text()[start:]


def test_connections_are_bounded_and_reused(journal, other_client):
    asyncio.run(run_concurrently(build_writing_agent([], 2), map(str, range(50))))
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(journal.run, map(str, range(50))))
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'loopbook'"
    assert 0 < other_client.execute(query).fetchone()[0] <= 2 * MAX_CONNECTIONS


def test_lease_expiry_uses_the_servers_clock(journal, other_client, monkeypatch):
    run = build_writing_agent([], 1, approval=True).run("go")
    lease = "UPDATE runs SET status = 'running', owner = 'remote 1 x', lease_until = extract(epoch FROM now()) + %s"
    for remaining_seconds, skew, status in [(600, 86_400, "running"), (-1, -86_400, "interrupted")]:
        other_client.execute(lease, [remaining_seconds])
        other_client.commit()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda skew=skew, now=time.time: now() + skew)
            assert journal.run(run.id).status == status


def test_search_finds_an_event_whose_key_commits_out_of_order(journal, other_client, monkeypatch):
    monkeypatch.setattr(index, "APPEND_TIMEOUT_SECONDS", 0.05)
    first = Agent(ScriptedModel("ok")).run("go", id="first")
    late = json.dumps({"kind": "sent", "text": "a latecomer"})
    other_client.execute("INSERT INTO events (run, seq, kind, data) VALUES (%s, 99, 'sent', %s)", [first.key, late])
    Agent(ScriptedModel("ok")).run("prompt", id="second")
    assert [hit.run_id for hit in journal.search("prompt")] == ["second"]
    other_client.commit()
    assert [hit.run_id for hit in journal.search("latecomer")] == ["first"]
    assert other_client.execute("SELECT (SELECT key FROM search1_mark) = max(key) FROM events").fetchone() == (True,)


def test_prune_keeps_a_blob_that_a_run_is_about_to_use(journal):
    old = Agent(ScriptedModel("ok"), system="shared").run("go")
    [(digest, data), *_] = journal.db.read(lambda sql: sql("SELECT digest, data FROM blobs"))

    def use_blob(sql):
        def prune_before_linking(statement, parameters=()):
            if "INTO run_blobs" in statement:
                pruned.extend(journal.prune(NOW))
            return sql(statement, parameters)

        return repository.add_blob(prune_before_linking, 999, Blob(digest, data))

    pruned = []
    key = journal.db.write(use_blob)
    assert pruned == [old.id]
    assert journal.db.read(lambda sql: sql("SELECT key, data FROM blobs")) == [(key, data)]


def test_nul_in_a_name_is_refused_rather_than_taken_for_another(journal):
    with pytest.raises(UsageError, match="NUL"):
        Memories(journal).add("ann\0", "Tea.", [1.0] * DIMENSIONS)


def test_an_unprivileged_role_works_with_special_password_characters_and_icu_collation(postgres, monkeypatch):
    password = "p@ss/w?rd#1:x"
    with postgres.connect() as admin:
        admin.execute(f"CREATE ROLE team LOGIN PASSWORD '{password}'")
    name = postgres.create_database("OWNER team TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ka-shifted'")
    url = postgres.build_url("team", password, name.rpartition("/")[2])
    agent = Agent(ScriptedModel(then="Paris"), journal=url)
    for id in ("e", "e-1"):
        evals.evaluate(agent, [evals.Task("Capital?", id="t", contains=["Paris"])], id=id)
    assert [trial.run for trial in evals.load_report("e", agent.journal).trials] == ["e/t/1"]
    assert Journal(agent.journal.location).store is agent.journal.store
    location = agent.journal.location
    for spelling in (url.replace(password, quote(password, safe="")), f" {location}?password={quote(password)}\n"):
        assert Journal(spelling.replace("postgresql:", "postgres:")).location == location
        assert "Paris" in run_cli_process("show", "e-1/t", "--journal", spelling).stdout


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql://postgres:hunter2@{}/postgres",
        "postgresql://postgres:hunter2@x/hunter2@{}/postgres",
        "postgresql://postgres@{}/postgres?password=hunter2&sslpassword=hunter2",
        "postgresql://postgres@{}/postgres?password=hunter2&hunter2",
        "postgresql://postgres:hunter2/postgres",
        "postgresql://postgres:hunter2%ff\ud800@{}/postgres",
        "mysql://root:hunter2@{}/x",
        "postgresql:/postgres:hunter2@{}/postgres",
        "postgres:hunter2@{}/postgres",
        "dbname=postgres user=postgres password=hunter2",
    ],
)
def test_a_wrong_url_is_an_error_that_hides_the_password(postgres, url_template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # in case it is taken for a file's name
    with pytest.raises(LoopbookError) as caught:
        Journal(url_template.format(f"127.0.0.1:{postgres.port}")).runs()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("options", "setup_sql", "expected_message"),
    [
        ("TEMPLATE template0 ENCODING LATIN1", "SELECT", "encoding is LATIN1"),
        ("", "CREATE SCHEMA loopbook CREATE TABLE runs ()", "another program's"),
        ("", "CREATE SCHEMA loopbook; SELECT 99 AS version INTO loopbook.journal_format", "newer loopbook"),
    ],
)
def test_an_unusable_database_is_refused(postgres, options, setup_sql, expected_message):
    with psycopg.connect(url := postgres.create_database(options)) as connection:
        connection.execute(setup_sql)
    with pytest.raises(JournalError, match=expected_message):
        Journal(url).runs()


def test_a_role_that_can_only_read_can_search(postgres, url, other_client):
    Agent(ScriptedModel("needle")).run("go", id="r")
    other_client.execute("CREATE ROLE reader LOGIN PASSWORD 'r' IN ROLE pg_read_all_data")
    other_client.commit()
    journal = Journal(postgres.build_url("reader", "r", url.rpartition("/")[2]))
    assert [hit.run_id for hit in journal.search("needle")] == ["r"]
    with pytest.raises(JournalError, match="permission denied"):
        journal.cancel("r")


BOT = """
from pathlib import Path
from loopbook import Agent, tool

Path("imported").touch()
post = tool(approval=True, name="post")(lambda: "posted")

def build(team: str):
    return Agent(tools=[post], system=team)
"""


def test_a_row_chooses_no_code_and_the_hints_work_without_the_password(postgres, url, other_client, tmp_path):
    (tmp_path / "bot.py").write_text(BOT)
    with ChatServer(by_step(call("post"), "Posted.")) as model:
        process_options = {"cwd": tmp_path, "env": os.environ | model.env}
        waiting = run_cli_process(
            "run", "bot.py:build", "Go.", "--id", "r", "--set=team=ops", "-mopenai-chat:m", **process_options
        )
        (tmp_path / "imported").unlink()
        refused = run_cli_process("resume", "r", **process_options)
        assert (refused.returncode, (tmp_path / "imported").exists()) == (2, False) and "--agent" in refused.stderr
        [hint] = [line for line in waiting.stderr.splitlines() if "loopbook approve" in line]
        done = run_cli_process(*shlex.split(hint)[1:], "--journal", Journal().location, **process_options)
    assert done.stdout == "Posted.\n"
    stored = other_client.execute("SELECT runs::text, events::text FROM runs, events").fetchall()
    db = Journal().db
    exposed_values = [waiting.stderr, refused.stderr, done.stderr, stored, vars(db), vars(db._read_pool), Journal()]
    assert postgres.password not in repr(exposed_values)
