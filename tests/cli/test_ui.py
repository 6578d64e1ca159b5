import socket
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from loopbook import Agent, UsageError
from loopbook.cli.ui import ui
from loopbook.testing import ScriptedModel

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def export_run(tmp_path, monkeypatch):
    """A function that runs `ui --export` in a temporary directory, for a run whose id resembles a path."""
    monkeypatch.chdir(tmp_path)
    Agent(ScriptedModel("Hello.")).run("Hi.", id="../up")
    return lambda *options: CliRunner().invoke(ui, ["--export", "../", *options])


@pytest.mark.only_on("sqlite")
def test_export_writes_a_private_file_with_a_sanitized_name(export_run):
    assert export_run().output == "___up.html\n"
    assert sys.platform == "win32" or Path("___up.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.only_on("sqlite")
def test_export_overwrites_only_an_explicitly_named_file(export_run):
    export_run()
    assert "File exists" in str(export_run().exception)
    assert export_run("-o", "___up.html").exit_code == 0


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_export_refuses_to_overwrite_the_journal(export_run, journal, suffix):
    assert "journal itself" in str(export_run("-o", journal.location + suffix).exception)


def test_port_in_use_is_a_usage_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        error = CliRunner().invoke(ui, ["--no-open", "--port", str(listener.getsockname()[1])]).exception
    assert isinstance(error, UsageError)
    assert "--port" in str(error)


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--model", "openai:gpt-5"], "require AGENT"), (["code", "--export", "r"], "no AGENT")]
)
def test_conflicting_arguments_are_a_usage_error(arguments, cause):
    assert cause in str(CliRunner().invoke(ui, arguments).exception)
