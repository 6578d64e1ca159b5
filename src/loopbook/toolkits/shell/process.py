"""Runs one command with limits on time, memory, process count and output size."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ..._internal.threads import run_in_thread
from ...errors import ToolError

RETAINED_BYTES = 3_000  # at each end of the output
MAX_OUTPUT_BYTES = 50_000_000
MAX_COMMAND_BYTES = 100_000
MAX_PROCESSES = 256
POLL_INTERVAL_SECONDS = 0.1
CLOSE_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class ResourceLimits:
    timeout: float
    memory_mb: int


@dataclass(frozen=True)
class ProcessResult:
    output: str
    exit_status: int | None
    limit_violation: str  # describes the limit that stopped the process; empty if it exited by itself

    def format_violation(self, consequence: str) -> str:
        return f"The command was stopped: it {self.limit_violation}. {consequence}\n{self.output}".rstrip()

    def format_report(self, notes: list[str]) -> str:
        return "\n".join(filter(None, [self.output, f"[Exit status {self.exit_status}]", *notes]))


@dataclass
class _OutputCollector(asyncio.SubprocessProtocol):
    head: bytes = b""
    tail: bytes = b""
    total_bytes: int = 0
    exited: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        head_capacity = RETAINED_BYTES - len(self.head)
        self.head += data[:head_capacity]
        self.tail = (self.tail + data[head_capacity:])[-RETAINED_BYTES:]
        self.total_bytes += len(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def decode_output(self) -> str:
        omitted_bytes = self.total_bytes - len(self.head) - len(self.tail)
        marker = f"\n[{omitted_bytes:,} bytes are left out.]\n".encode() if omitted_bytes else b""
        return (self.head + marker + self.tail).decode(errors="replace").rstrip()


def validate_command(command: str) -> None:
    if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(f"A command takes at most {MAX_COMMAND_BYTES:,} bytes, and no NUL.")


async def run_process(
    argv: Sequence[str],
    working_directory: Path,
    environment: Mapping[str, str],
    limits: ResourceLimits,
    pass_fds: Sequence[int] = (),
) -> ProcessResult:
    """Run `argv` until it exits or exceeds a limit, then kill its remaining processes."""
    transport, collector = await asyncio.get_running_loop().subprocess_exec(
        _OutputCollector,
        *argv,
        cwd=working_directory,
        env=environment,
        start_new_session=True,
        pass_fds=pass_fds,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
    )
    deadline = time.monotonic() + limits.timeout
    pid = transport.get_pid()
    violation = ""
    try:
        while not violation and not await _wait_for_event(collector.exited, POLL_INTERVAL_SECONDS):
            if time.monotonic() > deadline:
                violation = f"ran for more than {limits.timeout:g} seconds"
            elif collector.total_bytes > MAX_OUTPUT_BYTES:
                violation = f"printed more than {MAX_OUTPUT_BYTES // 10**6} MB"
            else:
                violation = await run_in_thread(lambda: _check_resource_usage(pid, limits))
    finally:
        _kill_process_tree(pid, is_running=not collector.exited.is_set())
        await _wait_for_event(collector.closed, CLOSE_TIMEOUT_SECONDS)
        transport.close()
    return ProcessResult(collector.decode_output(), transport.get_returncode(), violation)


async def _wait_for_event(event: asyncio.Event, timeout: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    return event.is_set()


def _list_process_tree(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _check_resource_usage(pid: int, limits: ResourceLimits) -> str:
    """Return a description of the limit that the process tree exceeds, or an empty string."""
    processes = _list_process_tree(pid)
    if len(processes) > MAX_PROCESSES:
        return f"started more than {MAX_PROCESSES} processes"
    memory_bytes = 0
    for process in processes:
        with suppress(psutil.Error):
            memory_bytes += process.memory_info().rss
    if memory_bytes > limits.memory_mb * 2**20:
        return f"used more than {limits.memory_mb:,} MB of memory"
    return ""


def _kill_process_tree(pid: int, is_running: bool) -> None:
    if is_running:
        for process in _list_process_tree(pid):
            with suppress(psutil.Error):
                process.kill()
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
