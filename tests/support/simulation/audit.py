"""Compares the journal with the ledger."""

import sqlite3
import zlib
from contextlib import closing

from loopbook import Journal

from .model import SUCCESS_PREFIX, WRITE_TOOLS

VIOLATION_KINDS = (
    "repeated writes",
    "lost runs",
    "lost writes",
    "unrecorded writes",
    "unapproved writes",
    "writes after a denial",
    "changed results",
    "recomputed results",
    "calls without a result",
    "unfinished runs",
    "invalid requests",
    "process errors",
)


def walk_calls(run):
    for call in run.calls:
        yield f"{run.id} {call.step}.{call.position}", call
    for child in run.children:
        yield from walk_calls(child)


def compute_checksum(result):
    return zlib.crc32(result.encode())


def record_results(ledger, run):
    """Copy to the ledger what loopbook has reported of `run`. The journal must still hold it at the end."""
    for call_id, call in walk_calls(run):
        if call.result is not None and ledger.observed_results.get(call_id) != compute_checksum(call.result):
            ledger.append("observed", call_id, compute_checksum(call.result))
            if call.tool == "read" and not call.is_error:
                ledger.append("completed", call.args["operation"])
    if run.status == "done":
        ledger.append("finished", run.id)


def open_stored_journal(path):
    """Open a backup of the files at `path`, which excludes whatever only an open connection still sees."""
    backup_path = path.with_name("backup.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup_path)) as backup:
        source.backup(backup)
    return Journal(backup_path)


def find_violations(ledger, journal):
    """Yield (kind, detail) for each violation, once every run should be done."""
    ledger.refresh()
    yield from ledger.violations
    runs = journal.runs()
    done_run_ids = {run.id for run in runs if run.status == "done"}
    for run_id in ledger.finished_run_ids - done_run_ids:
        yield "lost runs", run_id
    for run_id in ledger.started_run_ids - ledger.finished_run_ids:
        yield "unfinished runs", run_id

    calls = {call_id: call for run in runs for call_id, call in walk_calls(run)}
    for call_id, checksum in ledger.observed_results.items():
        if call_id not in calls or compute_checksum(calls[call_id].result or "") != checksum:
            yield "changed results", call_id
    for run in runs:
        if run.status == "done" and any(call.result is None for call in run.calls):
            yield "calls without a result", run.id

    writes = [call for call in calls.values() if call.tool in WRITE_TOOLS]
    for call in writes:
        if (call.result or "").lstrip('"').startswith(SUCCESS_PREFIX) and call.args[
            "operation"
        ] not in ledger.effect_keys:
            yield "lost writes", call.args["operation"]
    for operation in ledger.effect_keys.keys() - {call.args["operation"] for call in writes}:
        yield "unrecorded writes", operation
