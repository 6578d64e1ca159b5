"""Copying a journal file to PostgreSQL. Afterwards the source does not continue the copied runs."""

import asyncio
import json
from datetime import timedelta

import psycopg
import pytest
from journal.helpers import build_writing_agent, run_cli_process

from loopbook import Agent, Journal, UsageError, evals, temporal, tool
from loopbook.journal import queue
from loopbook.journal.memories.schema import DIMENSIONS
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.memory import Memories
from loopbook.toolkits.memory.search import search_memories

pytestmark = pytest.mark.only_on("postgres")


def build_agent(journal, payments):
    pay = tool(name="pay", approval=True)(lambda: payments.append("paid"))
    model = ScriptedModel(then=lambda request: call("pay") if request["messages"][-1]["content"] == "go" else "done")
    return Agent(model, tools=[pay], journal=journal)


def test_the_source_refuses_its_copied_runs(journal, tmp_path):
    source = Journal(tmp_path / "source.db")
    payments = []
    agent = build_agent(source, payments)
    source.approve(agent.run("go", id="approved").pending[0].id)
    pending_id = agent.run("go", id="waiting").pending[0].id
    temporal.submit("worker", "go", id="queued", journal=source)
    [(dispatch, _)] = source.db.read(lambda sql: queue.select_due(sql, source.db, "worker", 9))
    journal.copy_from(source)
    for action in (
        lambda: agent.resume("approved"),
        lambda: agent.run("go", id="approved"),
        lambda: agent.send("approved", "more"),
        lambda: source.approve(pending_id),
        lambda: source.steer("waiting", "stop"),
        lambda: source.cancel("waiting"),
        lambda: temporal.resume("waiting", journal=source),
        lambda: temporal.submit("worker", "go", id="queued", journal=source),
    ):
        with pytest.raises(UsageError, match="was copied to postgres"):
            action()
    assert source.db.read(lambda sql: queue.select_due(sql, source.db, "worker", 9)) == []
    assert asyncio.run(queue.RunQueue(source).begin_attempt(dispatch)) is None
    assert build_agent(journal, payments).resume("approved").status == "done"
    assert payments == ["paid"]
    assert len(source.prune(timedelta(0), unfinished=True)) == 3
    assert agent.run("hello").status == "done"


def test_a_failed_copy_leaves_the_source_usable(journal, tmp_path):
    source = Journal(tmp_path / "source.db")
    build_agent(source, []).run("hello", id="r")
    build_agent(journal, []).run("hello")
    with pytest.raises(UsageError, match="already holds"):
        journal.copy_from(source)
    assert build_agent(source, []).send("r", "more").status == "done"


def test_a_second_copy_to_another_journal_is_refused(journal, postgres, tmp_path):
    source = Journal(tmp_path / "source.db")
    build_agent(source, []).run("hello")
    journal.copy_from(source)
    with pytest.raises(UsageError, match="already copied"):
        Journal(postgres.create_database()).copy_from(source)


def test_copy_needs_a_file_as_source_and_a_server_as_target(journal, tmp_path):
    file_journal = Journal(tmp_path / "source.db")
    for source, target in [(journal, journal), (file_journal, Journal(tmp_path / "target.db"))]:
        with pytest.raises(UsageError, match="the source must be a file"):
            target.copy_from(source)


def select_views(journal):
    select = "SELECT * FROM {} ORDER BY run, 4".format
    return journal.db.read(lambda sql: [list(sql(select(view))) for view in ("prompts", "requests", "calls")])


def test_copy_preserves_everything_and_its_runs_can_be_resumed(journal, tmp_path):
    source = Journal(tmp_path / "old.db")
    effects = []
    vector = [1.0] * DIMENSIONS
    Agent(ScriptedModel("gone"), system="pruned", journal=source).run("go")
    source.prune(timedelta(0))
    helper = Agent(ScriptedModel("hel\tped\\N"), name="helper").as_tool()
    Agent(ScriptedModel(call("helper", task="t"), "ok"), tools=[helper], system="é" * 999, journal=source).run(
        "a", id="t"
    )
    source.fork("t", 1, id="branch")
    source.approve(build_writing_agent(effects, 1, source, approval=True).run("go", id="waiting").pending[0].id)
    report = evals.evaluate(
        Agent(ScriptedModel("Paris"), journal=source), [evals.Task("?", contains=["Paris"])], id="e"
    )
    Memories(source).add("ann", "The lockers are blue.", vector)
    source.search("ok")

    copied = run_cli_process("copy", source.location, "--json")
    assert json.loads(copied.stdout)["verified"] == 6, copied.stderr
    for old in source.runs(children=True):
        new = journal.run(old.id)
        assert (new.events, new.status, new.usage) == (old.events, old.status, old.usage)
        assert (new.request(1), new.response(1)) == (old.request(1), old.response(1))
    assert select_views(journal) == select_views(source) and journal.stats("tool") == source.stats("tool")
    assert journal.search("ped", limit=None) == source.search("ped", limit=None) != []
    assert evals.load_report("e") == report
    [found] = search_memories(journal, "ann", "locker", [1.0, -1.0] * (DIMENSIONS // 2), 5)
    assert [found] == Memories(source).of("ann") and Memories(journal).add("bo", "Tea.", vector) == 1
    assert (build_writing_agent(effects, 1).resume("waiting").output, effects) == ("done", [("waiting", 0)])
    assert Agent(ScriptedModel("new"), system="new").run("go").output == "new"
    again = run_cli_process("copy", source.location)
    assert again.returncode == 2 and "already holds runs" in again.stderr


def test_copy_makes_runs_due_that_temporal_has_only_under_the_files_name(journal, tmp_path):
    source = Journal(tmp_path / "old.db")
    temporal.submit("crew", "go", id="r", journal=source)
    assert source.db.write(lambda sql: queue.take_due(sql, source.db, "crew", 1, 300))
    assert run_cli_process("copy", source.location).returncode == 0
    assert [id for _, id in journal.db.read(lambda sql: queue.select_due(sql, journal.db, "crew", 1))] == ["r"]


def test_copy_refuses_a_live_journal_and_names_a_damaged_run(journal, tmp_path):
    source = Journal(tmp_path / "old.db")
    copy = tool(name="copy")(lambda: run_cli_process("copy", source.location).stderr)
    run = Agent(ScriptedModel(call("copy"), "ok"), tools=[copy], journal=source).run("go", id="r")
    assert "r is live" in run.calls[0].result and journal.runs() == []
    extra_argument_error = run_cli_process("copy", source.location, "postgresql://me:hunter2@db/runs").stderr
    assert "goes after --journal" in extra_argument_error and "hunter2" not in extra_argument_error
    assert run_cli_process("copy", tmp_path / "typo.db").returncode == 2 and not (tmp_path / "typo.db").exists()
    source.db.write(lambda sql: sql("UPDATE blobs SET data = zeroblob(3)"))
    assert "Run r was already damaged" in run_cli_process("copy", source.location).stdout


def test_copy_keeps_nothing_if_a_request_arrives_changed(journal, empty_database, tmp_path):
    journal.runs()  # creates the tables
    Agent(ScriptedModel("ok"), system="Be brief.", journal=tmp_path / "old.db").run("go")
    create_trigger = (
        "CREATE FUNCTION corrupt() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.data = 'x'; RETURN new; END $$;"
        "CREATE TRIGGER corrupt BEFORE INSERT ON blobs FOR EACH ROW EXECUTE FUNCTION corrupt()"
    )
    with psycopg.connect(empty_database, options="-c search_path=loopbook") as connection:
        connection.execute(create_trigger)
    assert "does not match its hash" in run_cli_process("copy", tmp_path / "old.db").stderr and journal.runs() == []
