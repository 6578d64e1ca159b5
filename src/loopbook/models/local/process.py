"""Runs llama.cpp's server in a child process, which isolates its log, its signal handlers and its crashes."""

import atexit
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from ...core.messages import escape_surrogates
from ...errors import LoopbookError
from .prefix_cache import PrefixCache, create_cache_directory

PACKAGE_DIRECTORY = Path(__file__).parent
LOG_PREFIX_PATTERN = re.compile(r"^[\d.]+ E ", re.MULTILINE)


class ServerProcess:
    def __init__(self, model_path: Path, context_window: int | None, use_bundled_template: bool) -> None:
        self.key = secrets.token_urlsafe(32)
        self._parent_pid = os.getpid()
        prefix_directory = create_cache_directory()
        settings = {
            "model": str(model_path),
            "key": self.key,  # sent through a pipe, because other users can read a command line
            "window": context_window or 0,
            "prefix_directory": f"{prefix_directory}{os.sep}" if prefix_directory else "",
            "threads": _select_thread_count(),
            "template": (PACKAGE_DIRECTORY / "smollm3.jinja").read_text("utf-8") if use_bundled_template else "",
        }
        with tempfile.TemporaryFile() as log:
            child = _spawn_server(log.fileno())
            self._child = child
            atexit.register(self.stop)
            assert child.stdin and child.stdout
            child.stdin.write(json.dumps(settings).encode() + b"\n")
            child.stdin.flush()
            with child.stdout:
                address = child.stdout.readline().decode().strip()
            if not address:
                log.seek(0)
                log_text = " ".join(LOG_PREFIX_PATTERN.sub("", log.read().decode(errors="replace")).split())[:500]
                self.stop()
                reason = log_text or f"it exited with status {child.returncode}, possibly because memory ran out"
                raise LoopbookError(escape_surrogates(f"llama.cpp could not serve {model_path}: {reason}"))
        self.url = f"{address}/v1"
        self.prefix_cache = PrefixCache(prefix_directory, model_path, address, self.key) if prefix_directory else None

    @property
    def is_alive(self) -> bool:
        if self._parent_pid != os.getpid():  # a forked process cannot wait for its parent's child
            return psutil.pid_exists(self._child.pid)
        return self._child.poll() is None

    def stop(self) -> None:
        if self._parent_pid == os.getpid():
            with self._child:
                self._child.kill()  # it has no state to save


def _spawn_server(log_descriptor: int) -> subprocess.Popen[bytes]:
    # A separate process group, because Ctrl-C in a chat must cancel one reply and not stop the server.
    return subprocess.Popen(
        [sys.executable, "-P", str(PACKAGE_DIRECTORY / "child.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log_descriptor,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _select_thread_count() -> int:
    """llama.cpp's threads synchronize at barriers, so using more threads than available cores is slower."""
    available_cores = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, which is "max" if it has none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        available_cores = min(available_cores, max(1, quota // period))
    physical_cores = psutil.cpu_count(logical=False) or available_cores
    return min(available_cores, max(physical_cores, 2))
