"""PostgreSQL and Temporal's dev server on loopback, each installed from conda-forge into a cache directory.

PgBouncer is the system's package.

`scripts/servers` runs this file, and the slow tests import it.
"""

import fcntl
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
import rattler

from loopbook._internal import portal

START_TIMEOUT_SECONDS = 120


class Server:
    package = ""

    def __init__(self, directory):
        self.directory = directory
        self.port = _find_free_port()
        self.process = None
        self.account = {}
        self.install_package()

    def install_package(self):
        self.bin_directory = _install_cached(self.package) / "bin"

    def start(self):
        """Return once it accepts connections."""
        with open(self.directory / "log", "wb") as log:
            environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
            self.process = subprocess.Popen(
                self.build_command(), cwd=self.directory, env=environment, stdout=log, stderr=log, **self.account
            )
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.package} did not start:\n{(self.directory / 'log').read_text()[-10_000:]}")
            time.sleep(0.05)

    def stop(self, signal_number=signal.SIGINT):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()


class Postgres(Server):
    package = "postgresql 18.*"

    def __init__(self, directory, *options):
        super().__init__(directory)
        self.options = options
        self.password = secrets.token_hex(12)
        (directory / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.account = {"user": "nobody", "extra_groups": []}
            shutil.chown(directory, "nobody")
            shutil.chown(directory / "password", "nobody")
        settings = "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        initdb = [self.bin_directory / "initdb", *settings.split()]
        subprocess.run(initdb, cwd=directory, check=True, stdout=subprocess.DEVNULL, **self.account)

    def build_command(self):
        settings = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        return [self.bin_directory / "postgres", *settings.split(), *self.options]

    def is_ready(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True

    def build_url(self, user="postgres", password=None, database="postgres"):
        password = self.password if password is None else password
        credentials = f"{user}:{password}" if password else user
        return f"postgresql://{credentials}@127.0.0.1:{self.port}/{database}"

    def connect(self):
        return psycopg.connect(self.build_url(), autocommit=True)

    def create_database(self, options=""):
        """The URL of an empty database."""
        name = f"journal_{secrets.token_hex(4)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.build_url(database=name)

    def restart(self, crash=False, downtime_seconds=0.0):
        """A crash skips the shutdown, so the server comes back through recovery."""
        self.stop(signal.SIGQUIT if crash else signal.SIGINT)
        time.sleep(downtime_seconds)
        self.start()


class PgBouncer(Server):
    """Transaction mode, with `pool_size` server connections for each database."""

    package = "pgbouncer"

    def __init__(self, directory, upstream, pool_size):
        super().__init__(directory)
        self.upstream = upstream
        (directory / "users").write_text(f'"postgres" "{upstream.password}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={upstream.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        self.account = upstream.account  # PgBouncer also refuses to run as root
        if self.account:
            shutil.chown(directory, self.account["user"])

    def install_package(self):
        """`scripts/test --all` installs it."""

    def build_command(self):
        return [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini"]

    def is_ready(self):
        return "process up" in (self.directory / "log").read_text()

    def rewrite_url(self, url):
        """The URL of the same database through the pooler."""
        return url.replace(f":{self.upstream.port}/", f":{self.port}/")

    def stop(self, signal_number=signal.SIGKILL):
        super().stop(signal_number)


class Temporal(Server):
    package = "temporalio-cli 1.*"

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def start(self):
        """It selects further free ports, and exits if another process takes one before it listens."""
        try:
            super().start()
        except RuntimeError:
            self.stop(signal.SIGKILL)
            super().start()

    def build_command(self):
        # In memory: with a database file it is ten times slower.
        return [self.bin_directory / "temporal", *f"server start-dev --headless --ip 127.0.0.1 -p {self.port}".split()]

    def is_ready(self):
        return "Temporal Server:" in (self.directory / "log").read_text()  # printed when it is ready


@contextmanager
def _run_server(server_class, *options):
    with tempfile.TemporaryDirectory(prefix="loopbook-server-") as directory:
        server = server_class(Path(directory), *options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def run_postgres(*options):
    return _run_server(Postgres, *options)


def run_pgbouncer(upstream, pool_size):
    return _run_server(PgBouncer, upstream, pool_size)


def run_temporal():
    return _run_server(Temporal)


def _install_cached(package):
    """Return the prefix. It is in the temporary directory because the account `nobody` cannot read root's home."""
    cache_directory = Path(tempfile.gettempdir()) / f"loopbook-packages-{os.geteuid()}"
    cache_directory.mkdir(mode=0o755, exist_ok=True)
    status = cache_directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise RuntimeError(f"Another user can write to the package cache {cache_directory}. Delete it.")
    prefix = cache_directory / re.sub(r"\W+", "-", package).strip("-")
    marker = prefix / "installation-complete"
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            portal.run_sync(lambda: _install(package, prefix))  # a browser test has a loop running
            marker.touch()
    return prefix


async def _install(package, prefix):
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def main():
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    print("Installing and starting PostgreSQL and Temporal ...", file=sys.stderr)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        database = stack.enter_context(run_postgres())
        dispatcher = stack.enter_context(run_temporal())
        print(
            f"export LOOPBOOK_JOURNAL={database.build_url()}\nexport TEMPORAL_ADDRESS={dispatcher.address}", flush=True
        )
        print("Paste those into another terminal. Ctrl-C stops both and deletes their data.", file=sys.stderr)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
