"""The connection pool: failing fast, logging, forks and process exit."""

import logging
import socket
from contextlib import closing

import pytest
from journal.helpers import run_python
from support.waiting import wait_until

from loopbook import Journal, JournalError
from loopbook.journal.backends.postgres_session import JournalConnection

pytestmark = pytest.mark.only_on("postgres")

USE_BOTH_SIDES_OF_A_FORK = """
import os, sys
from loopbook import Agent, Journal
from loopbook.testing import ScriptedModel

agent = Agent(ScriptedModel(then="ok"))
get_backend_pid = lambda: agent.journal.db.read(lambda sql: sql("SELECT pg_backend_pid()"))
parent_backend_pid = get_backend_pid()
if os.fork() == 0:
    assert get_backend_pid() != parent_backend_pid
    agent.run("go", id="child")
    sys.exit()  # runs the finalizers
assert os.wait()[1] == 0
assert get_backend_pid() == parent_backend_pid
agent.run("go", id="parent")
print(*(run.id for run in Journal().runs()))
"""
EXIT_WHILE_CONNECTING = """
import socket, threading
from loopbook import Journal

listener = socket.create_server(("127.0.0.1", 0))
journal = Journal(f"postgresql://user@127.0.0.1:{listener.getsockname()[1]}/db?connect_timeout=600")
threading.Thread(target=journal.runs, daemon=True).start()
unanswered_connection = listener.accept()
print("exiting")
"""


def test_a_wrong_password_fails_after_one_attempt_and_is_not_logged(postgres, caplog, monkeypatch):
    attempts = []
    open_journal = JournalConnection.open_journal.__func__

    def record_attempt(cls, address):
        attempts.append(address)
        return open_journal(cls, address)

    monkeypatch.setattr(JournalConnection, "open_journal", classmethod(record_attempt))
    caplog.set_level(logging.DEBUG, "psycopg")
    with pytest.raises(JournalError, match="password authentication failed"):
        Journal(postgres.build_url(password="hunter2")).runs()
    assert len(attempts) == 1
    assert "hunter2" not in caplog.text
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_a_closed_port_fails_without_retries():
    with closing(socket.socket()) as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(JournalError, match="Connection refused") as caught:
            Journal(f"postgresql://user@127.0.0.1:{unlistening_socket.getsockname()[1]}/db").runs()
    assert "retries" not in str(caught.value)


def test_a_dropped_connection_is_replaced_without_a_warning(postgres, journal, caplog):
    [(backend_pid,)] = journal.db.read(lambda sql: sql("SELECT pg_backend_pid()"))
    with postgres.connect() as connection:
        connection.execute("SELECT pg_terminate_backend(%s, 5000)", [backend_pid])
    assert journal.runs() == []
    assert caplog.records == []


def test_an_unreferenced_journal_closes_its_connections(postgres):
    url = postgres.create_database()
    Journal(url).runs()
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s"
    with postgres.connect() as connection:
        wait_until(lambda: connection.execute(query, [url.rpartition("/")[2]]).fetchone() == (0,))


def test_a_forked_child_neither_uses_nor_closes_the_parents_connections():
    assert run_python("-c", USE_BOTH_SIDES_OF_A_FORK) == "parent child"


def test_exit_does_not_wait_for_a_connection_attempt():
    assert run_python("-c", EXIT_WHILE_CONNECTING) == "exiting"
