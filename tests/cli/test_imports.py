"""The commands that only read must not import what only a run needs: imports take most of their time."""

import subprocess
import sys

import pytest
from support.eval_agents import build_scripted_agent

from loopbook import Journal
from loopbook.evals import Task, evaluate

UNNEEDED_MODULES = {"aiohttp", "asyncio", "pydantic", "rich.console", "loopbook.agent"}
COMMAND_SOURCE = """
import atexit, sys
from loopbook.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "command_line",
    ["ls", "pending", "show e/t/1", "request e/t/1", "search stock", "stats", "evals ls", "evals show e"],
)
def test_reading_command_imports_no_runtime(command_line, tmp_path):
    journal = Journal(tmp_path / "journal.db")
    evaluate(build_scripted_agent("x", journal=journal), [Task("stock", id="t", equals="x")], id="e")
    command = [sys.executable, "-c", COMMAND_SOURCE, *command_line.split(), "--journal", journal.location]
    imported_modules = set(subprocess.run(command, check=True, capture_output=True, text=True).stderr.split())
    assert "loopbook.journal" in imported_modules
    assert imported_modules & UNNEEDED_MODULES == set()
