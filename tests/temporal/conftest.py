import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import run_cli
from support.waiting import wait_until

from loopbook import Journal

AGENTS_PATH = Path(__file__).with_name("worker_agents.py")


class Deployment:
    """A directory in which commands and workers run. In a command line, AGENTS stands for `AGENTS_PATH`."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def run(self, command_line, cwd=None):
        """Run a command in this process."""
        return run_cli(_split_command(command_line), cwd or self.directory)

    def run_in_subprocess(self, command_line, env=None):
        process = self._start_process(command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(command_line, process.returncode, stdout, stderr)

    def start_worker(self, arguments="AGENTS --set remote=true"):
        """Return the process once it is ready. Its `read_log` returns what it has logged."""
        log_path = self.directory / f"worker-{len(self.processes)}.log"
        with log_path.open("w") as log_file:
            worker = self._start_process(f"worker {arguments}", stderr=log_file)
        worker.read_log = log_path.read_text
        wait_until(lambda: "Ready" in worker.read_log() or worker.poll() is not None, timeout=60)
        assert "Ready" in worker.read_log(), worker.read_log()
        return worker

    def read_effects(self, run_id=None):
        """Return the label and the process id of each tool call, of all runs or of `run_id`."""
        rows = map(str.split, (self.directory / "effects").read_text().splitlines())
        return [(label, int(pid)) for effect_run_id, label, pid in rows if run_id in (None, effect_run_id)]

    def release_tools(self):
        (self.directory / "release").touch()

    def _start_process(self, command_line, **options):
        command = [sys.executable, "-m", "loopbook", *_split_command(command_line)]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **options)
        self.processes.append(process)
        return process


def _split_command(command_line):
    return [word.replace("AGENTS", str(AGENTS_PATH)) for word in shlex.split(command_line)]


@pytest.fixture
def deployment(isolated_environment, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "effects").touch()
    deployment = Deployment(tmp_path)
    with socket.socket() as closed_port:  # so that no test reaches a developer's server at the default address
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{closed_port.getsockname()[1]}")
        yield deployment
        for process in deployment.processes:
            process.kill()
            process.wait()
    for log_path in tmp_path.glob("worker-*.log"):
        print(log_path.read_text())


@pytest.fixture(scope="session")
def temporal_server():
    from support import servers

    with servers.run_temporal() as server:
        yield server


@pytest.fixture
def shared_journal(deployment, empty_database, monkeypatch):
    """The default journal, on PostgreSQL."""
    monkeypatch.setenv("LOOPBOOK_JOURNAL", empty_database)
    return Journal()


@pytest.fixture
def cluster(deployment, shared_journal, temporal_server, monkeypatch):
    """A deployment with PostgreSQL and Temporal."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    return deployment
