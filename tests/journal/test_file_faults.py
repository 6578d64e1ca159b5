"""The SQLite journal beside other readers, replacements of its file, forks and macOS's sync."""

import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from journal.helpers import run_python

from loopbook import Agent, Journal, JournalError, tool
from loopbook.journal import leases
from loopbook.journal.backends import sqlite
from loopbook.testing import ScriptedModel, call

COUNT_RUNS = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM runs').fetchone())"
CREATE_RUN = (
    "from loopbook import Agent; from loopbook.testing import ScriptedModel;"
    "agent = Agent(ScriptedModel('ok')); agent.run('go', id='old')"
)
TRY_WRITE = """
import sys
from loopbook import Journal
print(Journal(sys.argv[1]).db.write_now(lambda sql: sql("INSERT INTO facts VALUES ('other', '')")) is not None)
"""
UPDATE_AND_CHECKPOINT = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=0).executescript("UPDATE facts SET value = 'new'; PRAGMA wal_checkpoint(TRUNCATE)")
"""
PARALLEL_FORKS = """
import multiprocessing, os, subprocess, sys, threading
from loopbook import Agent, Journal, tool
from loopbook.testing import Reply, ScriptedModel, call

sys.setswitchinterval(1e-6)
barrier = threading.Barrier(4)
journals = [Journal(f"{sys.argv[1]}/{index}.db") for index in range(50)]  # lengthens the fork handlers

def run_agent():
    Agent(ScriptedModel("ok")).run("go")

@tool(effect="read")
def spawn(index: int):
    for _ in range(25):
        barrier.wait()
        subprocess.run(["true"], preexec_fn=os.setsid, check=True)

calls = [call("spawn", index=index) for index in range(4)]
run = Agent(ScriptedModel(Reply("", calls), "done"), tools=[spawn]).run("go")
child = multiprocessing.get_context("fork").Process(target=run_agent)
child.start()
child.join()
run_agent()
print(run.status, child.exitcode, len(Journal().runs()))
"""


@pytest.fixture(autouse=True)
def disable_inbox_polling(monkeypatch):
    """Polling checks the files too, which would hide a check that is missing from the run's own path."""
    monkeypatch.setattr(leases.LeaseRenewer, "_poll_inboxes", lambda self: None)


def run_agent(run_id, prompt="go"):
    return Agent(ScriptedModel("ok")).run(prompt, id=run_id)


def query_file(path, query="SELECT id FROM runs ORDER BY key"):
    with closing(sqlite3.connect(path)) as connection:
        return [value for (value,) in connection.execute(query)]


def read_files(path):
    for suffix in ("", "-wal", "-shm"):
        Path(path + suffix).read_bytes()


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


@pytest.mark.parametrize("read_journal", [query_file, read_files])
def test_runs_after_a_foreign_reader_are_stored(journal, read_journal):
    for index in range(3):
        run_agent(f"run-{index}")
        read_journal(journal.location)
        assert run_python("-c", COUNT_RUNS, journal.location) == str(index + 1)


def test_closing_a_descriptor_in_a_write_transaction_admits_no_second_writer(journal):
    def write(sql):
        sql("INSERT INTO facts VALUES ('own', '')")
        read_files(journal.location)
        return run_python("-c", TRY_WRITE, journal.location)

    assert journal.db.write(write) == "False"
    assert query_file(journal.location, "SELECT name FROM facts") == ["own"]


def test_closing_a_descriptor_in_a_read_transaction_keeps_its_snapshot(journal):
    journal.db.write(lambda sql: sql("INSERT INTO facts VALUES ('name', 'old')"))
    journal.db.reclaim()

    def read(sql):
        list(sql("SELECT * FROM runs"))
        read_files(journal.location)
        run_python("-c", UPDATE_AND_CHECKPOINT, journal.location)
        return list(sql("SELECT value FROM facts"))

    assert journal.db.read(read) == [("old",)]


@pytest.mark.slow
def test_forks_in_parallel_tools_finish_and_exit_checkpoints(tmp_path):
    assert run_python("-c", PARALLEL_FORKS, tmp_path) == "done 0 3"
    assert os.listdir(Path(os.environ["LOOPBOOK_JOURNAL"]).parent) == ["journal.db"]


def recreate_journal(backup, path):
    os.remove(path)
    run_python("-c", CREATE_RUN)


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("replace_file", [os.replace, shutil.copyfile, recreate_journal])
def test_a_replaced_journal_stops_the_run_and_is_not_modified(journal, tmp_path, replace_file, effect):
    run_agent("old")
    copy_database(journal.location, tmp_path / "backup.db")
    run_agent("newer")
    contents = []
    effects = []

    @tool(effect="read")
    def restore():
        replace_file(tmp_path / "backup.db", journal.location)
        contents.append(Path(journal.location).read_bytes())

    pay = tool(name="pay", effect=effect)(lambda: effects.append("paid"))
    with pytest.raises(JournalError, match="while in use"):
        Agent(ScriptedModel(call("restore"), call("pay"), "done"), tools=[restore, pay]).run("go")
    assert effects == []
    assert query_file(journal.location, "PRAGMA integrity_check") == ["ok"]
    assert query_file(journal.location) == ["old"]
    assert [Path(journal.location).read_bytes()] == contents
    assert run_agent("next").status == "done"
    assert [run.id for run in Journal().runs()] == ["next", "old"]


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
def test_a_deleted_file_stops_the_run(journal, suffix):
    delete = tool(name="delete", effect="read")(lambda: os.remove(journal.location + suffix))
    with pytest.raises(JournalError, match="while in use"):
        Agent(ScriptedModel(call("delete"), "done"), tools=[delete]).run("go", id="r")
    assert [run.id for run in Journal().runs()] == (["r"] if suffix else [])


def test_a_renamed_journal_keeps_its_runs(journal, tmp_path):
    run_agent("old")
    os.rename(journal.location, tmp_path / "archive.db")
    assert Journal().runs() == []
    assert query_file(tmp_path / "archive.db") == ["old"]


def test_a_new_timestamp_or_a_foreign_checkpoint_is_not_a_replacement(journal):
    run_agent("first")
    os.utime(journal.location, (1, 1))
    run_agent("second")
    run_python("-c", UPDATE_AND_CHECKPOINT, journal.location)
    run_agent("third")
    assert len(journal.runs()) == 3


def test_prune_beside_a_reader_fails_until_the_text_is_gone(journal, monkeypatch):
    monkeypatch.setattr(sqlite, "RECLAIM_TIMEOUT_SECONDS", 0.1)
    run_agent("secret", "confidential-text")
    script = (
        "import sqlite3, sys; connection = sqlite3.connect(sys.argv[1]); connection.execute('BEGIN');"
        "print(connection.execute('SELECT id FROM runs').fetchall(), flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", script, journal.location]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        with pytest.raises(JournalError, match="text is still in"):
            journal.prune(timedelta(0))
    run_python("-c", "from loopbook.cli import main; main()", "prune", "--older-than", "1d", "--yes")
    assert not any(b"confidential-text" in file.read_bytes() for file in Path(journal.location).parent.iterdir())


def test_a_full_sync_precedes_each_write_on_macos(journal, monkeypatch):
    log = []
    full_sync = 51
    real_fcntl = fcntl.fcntl

    def record_fcntl(descriptor, command, *arguments):
        return log.append("full sync") if command == full_sync else real_fcntl(descriptor, command, *arguments)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", full_sync, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record_fcntl)
    pay = tool(name="pay")(lambda: log.append("pay"))
    Agent(ScriptedModel(call("pay"), "done"), tools=[pay]).run("go")
    assert log == ["full sync", "pay", "full sync"]
    assert journal.db.write(lambda sql: list(sql("PRAGMA fullfsync"))) == [(1,)]


def test_an_overwrite_is_detected_after_recovery_from_a_crash(journal, tmp_path):
    run_python("-c", f"{CREATE_RUN}; import os; os._exit(0)")
    journal.runs()
    copy_database(journal.location, tmp_path / "backup.db")
    run_agent("newer")
    shutil.copyfile(tmp_path / "backup.db", journal.location)
    with pytest.raises(JournalError, match="overwritten"):
        journal.runs()
    assert query_file(journal.location) == ["old"]


def test_an_overwrite_is_detected_when_the_next_commit_would_restart_the_wal(journal, tmp_path):
    run_agent("old")
    copy_database(journal.location, tmp_path / "backup.db")
    run_agent("newer")
    run_python("-c", UPDATE_AND_CHECKPOINT, journal.location)
    journal.db.check_files()
    shutil.copyfile(tmp_path / "backup.db", journal.location)
    with pytest.raises(JournalError, match="overwritten"):
        journal.db.write_now(lambda sql: sql("INSERT INTO facts VALUES ('name', '')"))
    assert query_file(journal.location) == ["old"]


@pytest.mark.parametrize("backup_has_run", [False, True])
def test_a_restore_through_the_backup_api_stops_the_run(journal, tmp_path, backup_has_run):
    run_agent("old")
    effects = []
    copy_database(journal.location, tmp_path / "backup.db")

    @tool(effect="read")
    def back_up():
        if backup_has_run:
            copy_database(journal.location, tmp_path / "backup.db")

    restore = tool(name="restore", effect="read")(lambda: copy_database(tmp_path / "backup.db", journal.location))
    pay = tool(name="pay")(lambda: effects.append("paid"))
    model = ScriptedModel(call("back_up"), call("restore"), call("pay"), "done")
    with pytest.raises(JournalError):
        Agent(model, tools=[back_up, restore, pay]).run("go")
    assert effects == []
    query = "SELECT count(*) FROM events"
    assert query_file(journal.location, query) == query_file(tmp_path / "backup.db", query)
