import asyncio
import os
import re
import signal
import traceback
from itertools import takewhile
from pathlib import Path

import pytest
from hypothesis import settings
from support.clock import FakeClock
from support.credentials import forbid_default_credentials

from loopbook import Journal
from loopbook._internal.cache_paths import get_cache_root
from loopbook._internal.clock import use_clock

__all__ = ["forbid_default_credentials"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Whoever runs the tests must not have their keys spent or their journal written to.
USER_VARIABLES = re.compile(r"LOOPBOOK_(MODEL|JOURNAL)|OTEL_.*|AWS_BEARER_.*|.*_(API_KEY|AUTH_TOKEN|BASE_URL|ENDPOINT)")


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and the processes under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    is_contract = test.get_closest_marker("journal_contract") and not test.get_closest_marker("slow")
    names = ["sqlite", "postgres"] if is_contract else []
    if only := test.get_closest_marker("only_on"):
        names = only.args
    if names:
        cases = [pytest.param(name, marks=[pytest.mark.slow] if name == "postgres" else []) for name in names]
        metafunc.parametrize("database", cases)


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture(scope="session")
def postgres():
    from support import servers

    with servers.run_postgres("-F") as server:
        yield server


@pytest.fixture(scope="session")
def cache_root(tmp_path_factory):
    """Deleting a run empties the prefix cache, so the tests share only the downloaded models with the user."""
    models_directory = get_cache_root() / "models"
    models_directory.mkdir(parents=True, exist_ok=True)
    directory = tmp_path_factory.mktemp("cache")
    (directory / "models").symlink_to(models_directory)
    return directory


@pytest.fixture(autouse=True)
def isolated_environment(database, request, tmp_path_factory, monkeypatch, cache_root):
    monkeypatch.setenv("LOOPBOOK_CACHE", str(cache_root))
    for name in list(os.environ):
        if USER_VARIABLES.fullmatch(name) and name != "HF_ENDPOINT":
            monkeypatch.delenv(name)
    if database == "postgres":
        monkeypatch.setenv("LOOPBOOK_JOURNAL", request.getfixturevalue("empty_database"))
    else:
        monkeypatch.setenv("LOOPBOOK_JOURNAL", str(tmp_path_factory.mktemp("journal") / "journal.db"))


@pytest.fixture
def empty_database(postgres, monkeypatch):
    """Its URL. The test fails if loopbook waits for it on an event loop."""
    from loopbook.journal.backends.postgres import Postgres

    run_with_retry, blocked = Postgres._run_with_retry, []

    def watched(*arguments):
        stack = traceback.extract_stack() if asyncio._get_running_loop() else []
        callers = takewhile(lambda frame: "asyncio" not in Path(frame.filename).parts, reversed(stack[:-1]))
        if stack and not any(Path(frame.filename).is_relative_to(Path(__file__).parent) for frame in callers):
            blocked.append("".join(traceback.format_list(stack[-8:])))
        return run_with_retry(*arguments)

    monkeypatch.setattr(Postgres, "_run_with_retry", watched)
    url = postgres.create_database()
    yield url
    with postgres.connect() as connection:
        connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
    assert not blocked, blocked[0]


@pytest.fixture
def journal():
    """The default journal, which is new for each test."""
    return Journal()


@pytest.fixture
def clock():
    """A clock on which a sleep takes no real time. It applies to the runs that the test starts in this thread."""
    fake_clock = FakeClock()
    with use_clock(fake_clock):
        yield fake_clock


@pytest.fixture
def short_grace_period(monkeypatch):
    """A cancelled write that never finishes is abandoned after 50 ms."""
    monkeypatch.setattr("loopbook._internal.shutdown.WRITE_GRACE_SECONDS", 0.05)
