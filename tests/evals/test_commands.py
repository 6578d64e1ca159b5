"""The commands `eval` and `evals`."""

import json
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.cli import run_cli
from support.server import ChatServer

pytestmark = pytest.mark.journal_contract

AGENT_SOURCE = """
from loopbook import Agent
print("noise")
answers = []
agent = Agent(name="echo", check_answer=answers.append)

def was_checked(run):
    return run.output in answers

def is_short(run):
    return len(run.output) < 4
"""
TASKS_CSV = "id,prompt,equals\na,one,one\nb,two,two\nc,three,3\nd,four,four\n"


def get_prompt(request):
    return request["messages"][-1]["content"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A model that echoes the prompt. The working directory has bot.py and tasks.csv."""
    monkeypatch.chdir(tmp_path)
    Path("bot.py").write_text(AGENT_SOURCE)
    Path("tasks.csv").write_text(TASKS_CSV)
    with ChatServer(get_prompt) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def run_command(arguments, expected_status=0):
    """Return stdout, or stderr if a usage error is expected."""
    process = run_cli(arguments.split(), Path.cwd())
    assert process.returncode == expected_status, process.stderr
    assert "Traceback" not in process.stderr
    return process.stderr if expected_status == 2 else process.stdout


def test_eval_writes_the_report_to_stdout_and_output_files(server):
    table = run_command("eval bot.py tasks.csv --id first -k 2 -o out.xml -o out.csv", 1)
    assert "failed first/c/2" in table
    assert "pass rate 75% (95% interval 30% to 95%) · pass^2 75%" in table
    assert "noise" not in table
    assert ElementTree.parse("out.xml").getroot()[0].get("failures") == "2"
    assert len(Path("out.csv").read_text().splitlines()) == 9
    assert len(server.bodies) == 8


def test_compare_shows_the_regression_caused_by_a_scorer(server):
    run_command("eval bot.py tasks.csv --id first", 1)
    report = json.loads(run_command("eval bot.py tasks.csv --id second --scorer bot.py:is_short --min-pass 50% --json"))
    assert report["summary"]["counts"]["failed"] == 2
    assert len(server.bodies) == 8
    assert "0 better, 1 worse" in run_command("evals compare first second")


def test_score_applies_an_edited_task_file_without_calling_the_model(server):
    run_command("eval bot.py tasks.csv --id first -k 2", 1)
    Path("tasks.csv").write_text(TASKS_CSV.replace(",3", ",three"))
    run_command("evals add first/a/1 tasks.csv id=e contains=on")
    assert Path("tasks.csv").read_text().endswith("d,four,four,\ne,one,,on\n")

    table = run_command("evals score first tasks.csv")
    assert "8 trials of 4 tasks: 8 passed" in table
    assert "did not run again" not in table
    assert "8/8" in run_command("evals ls")
    assert len(server.bodies) == 8


def test_scorer_shares_the_agents_module(server):
    assert "3 passed" in run_command("eval bot.py tasks.csv --scorer bot.py:was_checked", 1)


def test_unknown_scorer_error_lists_the_functions(server):
    error = run_command("eval bot.py tasks.csv --scorer bot.py:is_shrot", 2)
    assert "no function 'is_shrot'" in error
    assert "was_checked, is_short" in error


def test_missing_journal_is_not_created(server):
    assert "no journal" in run_command("evals ls --journal typo.db", 2)
    assert not Path("typo.db").exists()


def test_output_cannot_overwrite_the_task_file(server):
    assert "would overwrite" in run_command("eval bot.py tasks.csv -o tasks.csv", 2)
    assert not server.bodies


@pytest.mark.slow
@pytest.mark.only_on("sqlite", "postgres")
def test_killed_eval_resumes_at_the_interrupted_trial(server):
    third_request_received = threading.Event()
    process_killed = threading.Event()

    def block_on_third_task(request):
        if get_prompt(request) == "three":
            third_request_received.set()
            process_killed.wait(60)
        return get_prompt(request)

    server.script = block_on_third_task
    arguments = "eval bot.py tasks.csv --id e -j 1 --min-pass 0.75"
    command = [sys.executable, "-m", "loopbook", *arguments.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        assert third_request_received.wait(60)
        process.kill()
    process_killed.set()

    assert "2 passed, 2 unfinished" in run_command("evals show e", 1)
    assert "2 trials had ended before" in run_command(arguments)
    assert [get_prompt(json.loads(body)) for body in server.bodies] == ["one", "two", "three", "three", "four"]
