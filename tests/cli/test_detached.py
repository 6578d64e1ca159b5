"""Resuming a run from its launch in a detached process, as the web page does."""

import pytest
from support.waiting import wait_until

from loopbook.runtime.detached import Claimed, Failed
from loopbook.runtime.service import Continuer, RunService
from loopbook.testing.scripted import call


@pytest.fixture
def service(journal):
    return RunService(journal)


@pytest.fixture
def approved_run(shell, journal, service):
    shell.set_replies(call("post", text="hi"), call("slow_read"), "Done.")
    shell.run("run bot.py Go --id -r")
    return service.decide(journal.run("-r").pending[0].id, "approve")


@pytest.mark.slow
def test_the_process_reports_its_claim_before_the_run_ends(shell, journal, service, approved_run):
    try:
        assert service.get_continuation(approved_run).continuer is Continuer.LAUNCH
        assert service.resume_detached(approved_run) == Claimed()
        assert service.get_continuation(journal.run("-r")).continuer is Continuer.OWNER
    finally:
        shell.release_tool()
    wait_until(lambda: journal.run("-r").status == "done")
    assert shell.effects == ["hi", "started"]


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("import atexit; atexit.register(print, 'noise'); 1 / 0", "ZeroDivisionError"),
        ("import os; os._exit(7)", "exited with status 7"),
    ],
)
def test_a_failure_to_load_the_agent_is_reported(shell, service, approved_run, source, expected_error):
    (shell.directory / "bot.py").write_text(source)
    report = service.resume_detached(approved_run)
    assert isinstance(report, Failed)
    assert expected_error in report.error
