"""Resuming a run in a process that outlives its parent. The process reports one line of JSON on a pipe."""

import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from .resume_options import ResumeOptions

START_TIMEOUT_SECONDS = 60
ENTRY_MODULE = "loopbook.cli.detached"  # a launch is recorded by the command line, and rebuilt by its launcher


class Claimed(msgspec.Struct, frozen=True, tag="claimed"):
    """The run has continued, in the new process or in another that was faster."""


class Failed(msgspec.Struct, frozen=True, tag="failed"):
    """The process ended without claiming the run."""

    error: str
    needs_agent: bool = False  # the recorded launch does not lead to the run's sub-agent


class StillLoading(msgspec.Struct, frozen=True, tag="still_loading"):
    """The process has not reported within `START_TIMEOUT_SECONDS`, and keeps running."""

    pid: int


ResumeReport = Claimed | Failed | StillLoading


def start_resume_process(journal_location: str, run_id: str, options: ResumeOptions) -> ResumeReport:
    """Start a process that resumes `run_id` with `options`, and wait for its report."""
    read_fd, write_fd = os.pipe()
    try:
        process = subprocess.Popen(
            # -P keeps the current directory out of the import path.
            [sys.executable, "-P", "-m", ENTRY_MODULE, "--", journal_location, run_id],
            stdin=subprocess.PIPE,  # not an argument: other users can read those, and `options` has a message
            stdout=write_fd,
            stderr=subprocess.DEVNULL,
            # Its own session, or console on Windows, so that Ctrl-C in the parent's terminal does not reach it.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except BaseException:
        os.close(read_fd)
        raise
    finally:
        os.close(write_fd)
    assert process.stdin
    with suppress(OSError), process.stdin:  # if the process has exited, the monitor reports that
        process.stdin.write(msgspec.json.encode(options))
    report: Future[ResumeReport] = Future()
    threading.Thread(target=_monitor_process, args=(process, read_fd, report), daemon=True).start()
    try:
        return report.result(START_TIMEOUT_SECONDS)
    except TimeoutError:
        return StillLoading(process.pid)


def _monitor_process(process: subprocess.Popen[bytes], read_fd: int, report: Future[ResumeReport]) -> None:
    """Set `report` as soon as it arrives, then reap `process`."""
    with open(read_fd, "rb") as pipe:
        for line in pipe:
            with suppress(msgspec.DecodeError):  # `sitecustomize` can print before the process reserves its stdout
                report.set_result(msgspec.json.decode(line, type=ResumeReport))
                break
    exit_status = process.wait()
    if not report.done():
        report.set_result(Failed(f"Its process exited with status {exit_status} before it claimed the run."))
