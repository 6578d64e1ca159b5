"""The errors that tools raise, and what other code in the process does to the journal."""

import json
import multiprocessing
import os
import shutil
import socket
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from urllib.error import HTTPError

from loopbook import InDoubt


def create_http_error(status):
    return HTTPError("http://localhost/pay", status, "injected", {}, None)


ERROR_FACTORIES = {
    "not-done": [
        lambda: ConnectionRefusedError("injected"),
        lambda: socket.gaierror(socket.EAI_NONAME, "injected"),
        lambda: create_http_error(404),
        lambda: create_http_error(429),
    ],
    "unknown-outcome": [
        InDoubt,
        lambda: TimeoutError("injected"),
        lambda: ConnectionResetError("injected"),
        lambda: BrokenPipeError("injected"),
        lambda: ssl.SSLEOFError("injected"),
        lambda: subprocess.CalledProcessError(-9, "pay"),
        lambda: create_http_error(408),
        lambda: create_http_error(500),
        lambda: create_http_error(503),
    ],
    "unclassified": [
        lambda: KeyError("receipt"),
        lambda: json.JSONDecodeError("injected", "<html>", 0),
    ],
}

# A not-done error says that the request was not processed, so it cannot follow the effect of the same execution.
# It does follow the effect of an earlier execution, when an idempotent tool is retried.
ERROR_PHASES = [
    ("not-done", "before"),
    ("unknown-outcome", "before"),
    ("unknown-outcome", "after"),
    ("unclassified", "before"),
    ("unclassified", "after"),
]

QUERY = "SELECT max(key) FROM runs"


def query_with_sqlite3(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(QUERY).fetchall()


def query_in_subprocess(path):
    """If the journal's locks were dropped, closing this connection deletes the write-ahead log."""
    program = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute(sys.argv[2]).fetchall(); db.close()"
    subprocess.run([sys.executable, "-IS", "-c", program, path, QUERY], check=True)


def open_and_close_files(path):
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.close(os.open(f"{path}{suffix}", os.O_RDONLY))


def copy_files(path):
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", os.devnull)


def fork_with_subprocess():
    subprocess.run(["true"], preexec_fn=os.getpid, check=True)


def fork_with_multiprocessing():
    process = multiprocessing.get_context("fork").Process(target=os._exit, args=(0,))
    process.start()
    process.join()


READERS = [query_with_sqlite3, query_in_subprocess, open_and_close_files, copy_files]
FORKS = [fork_with_subprocess, fork_with_multiprocessing]
