"""Runs the `loopbook` command in the test's own process, which saves the time of starting an interpreter."""

import gc
import io
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from loopbook.cli import hints, main
from loopbook.cli.stdout import reserve_stdout


def run_cli(arguments, cwd, input=""):
    """Return a `CompletedProcess`. The process-wide state that a command changes is restored."""
    with ExitStack() as stack:
        stack.callback(gc.unfreeze)
        stdout_file = stack.enter_context(tempfile.TemporaryFile())
        stderr_file = stack.enter_context(tempfile.TemporaryFile())
        with (
            chdir(cwd),
            isolate_imports(),
            _redirect_stream("stdout", 1, stdout_file),
            _redirect_stream("stderr", 2, stderr_file),
            _isolate_session(),
            mock.patch.object(sys, "argv", ["loopbook", *arguments]),
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(input.encode()))),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        stdout_file.seek(0)
        stderr_file.seek(0)
        exit_status = exit_info.value.code or 0
        return subprocess.CompletedProcess(
            arguments, exit_status, stdout_file.read().decode(), stderr_file.read().decode()
        )


@contextmanager
def isolate_imports():
    """Restore `sys.path`, and unload the modules that were imported from the directories added to it."""
    original_path = list(sys.path)
    original_modules = set(sys.modules)
    try:
        yield
    finally:
        added_directories = set(sys.path) - set(original_path)
        sys.path[:] = original_path
        for name in set(sys.modules) - original_modules:
            path = Path(vars(sys.modules[name]).get("__file__") or "")
            if any(path.is_relative_to(directory) for directory in added_directories):
                del sys.modules[name]


@contextmanager
def _redirect_stream(name, fd, file):
    original_fd = os.dup(fd)
    os.dup2(file.fileno(), fd)
    try:
        with open(fd, "w", encoding="utf-8", closefd=False) as stream, mock.patch.object(sys, name, stream):
            yield
    finally:
        os.dup2(original_fd, fd)
        os.close(original_fd)


@contextmanager
def _isolate_session():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    reserve_stdout.cache_clear()
    hints.get_default_journal_location.cache_clear()
    try:
        yield
    finally:
        reserve_stdout().close()
        reserve_stdout.cache_clear()
        hints.get_default_journal_location.cache_clear()
        for number, handler in handlers.items():
            signal.signal(number, handler)
