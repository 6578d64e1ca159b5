import json
import os
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner
from support.server import ChatServer

from loopbook import Agent, Context, Model, NotFound, Price, Usage, tool
from loopbook.cli import loopbook
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


def invoke_cli(*arguments):
    return CliRunner().invoke(loopbook, arguments, catch_exceptions=False)


@tool(effect="read")
def inspect(name: str):
    if name == "bad":
        raise RuntimeError("boom \x1b[2J")
    return name + " filler" * 600


@tool(approval=True)
def post(text: str):
    return "posted"


@pytest.fixture
def agent():
    subagent = Agent(ScriptedModel("hello", price=Price(1, 1)), name="child")
    first_reply = Reply(calls=[call("inspect", name="bad"), call("child", task="t")], usage=Usage(1_000, 10, 800))
    model = ScriptedModel(first_reply, call("post", text="hi"), "sent", price=Price(3, 15))
    return Agent(model, tools=[inspect, post, subagent.as_tool()], name="oncall")


@pytest.fixture
def waiting_run(agent):
    return agent.run("digest \x1b]0;title\x07", id="digest-1")


def test_listing_totals_equal_those_of_the_run(journal, waiting_run):
    [summary] = journal.listing(journal.runs())
    assert (summary.steps, summary.usage, summary.cost) == (2, waiting_run.usage, pytest.approx(waiting_run.cost))


def test_ls_prints_pending_items_and_no_escape_codes(waiting_run):
    output = invoke_cli("ls").stdout
    assert waiting_run.pending[0].id in output
    assert "\x1b" not in output


def test_ls_reports_a_run_without_a_process_as_interrupted(journal, waiting_run):
    journal.db.write(lambda sql: sql("UPDATE runs SET status = 'running' WHERE id = 'digest-1'"))
    assert json.loads(invoke_cli("ls", "--json").stdout)[0]["status"] == "interrupted"


def test_show_prints_usage_subagents_and_the_approval_command(waiting_run):
    output = invoke_cli("show", "dig").output
    assert f"loopbook approve {waiting_run.pending[0].id}" in output
    assert "80% cached" in output
    assert "digest-1/1.2" in output


def test_show_prints_a_traceback_only_for_a_selected_step(waiting_run):
    output = invoke_cli("show", "dig").output
    assert "boom \\x1b[2J" in output
    assert "Traceback" not in output
    assert "Traceback" in invoke_cli("show", "dig", "--step", "1").stdout


def test_show_prints_who_decided(journal, agent, waiting_run):
    journal.deny(waiting_run.pending[0].id, "not today", by="ana")
    agent.resume(waiting_run.id)
    assert "denied by ana" in invoke_cli("show", "dig").stdout


def test_show_prints_a_reply_after_a_handoff_below_its_message():
    billing = Agent(ScriptedModel("First reply.", "Second reply."), name="billing")
    router = Agent(ScriptedModel(call("billing", task="Help.")), tools=[billing.as_tool(handoff=True)])
    router.send(router.run("Help.", id="r").id, "Second question.")
    output = invoke_cli("show", "r").stdout
    assert output.index("│ First reply.") < output.index("│ Second question.") < output.index("│ Second reply.")


def test_fork_replaces_the_prompt(journal, waiting_run):
    invoke_cli("fork", waiting_run.id, "0", "--prompt", "Another.", "--id", "copy", "--no-resume")
    assert journal.run("copy").prompt == "Another."


def test_show_prints_compactions():
    model = ScriptedModel(*(call("inspect", name=str(index)) for index in range(6)), "done")
    run = Agent(model, tools=[inspect], context=Context(budget=4_000)).run("go")
    event = next(event for event in run.events if event.kind == "compacted")
    assert f"{event.tokens_before:,} → {event.tokens_after:,} tokens" in invoke_cli("show", run.id).stdout


def test_stats_exclude_the_events_that_a_fork_copied(journal, waiting_run):
    groups = journal.stats()
    journal.fork("digest-1", 1)
    assert journal.stats() == groups
    assert sum(group.cost for group in groups) == pytest.approx(waiting_run.cost)
    assert {group.name: group.calls.error_rate for group in journal.stats("tool")} == {"child": 0, "inspect": 1}


def test_stats_report_an_unpriced_request_as_unknown_cost(journal, waiting_run):
    Agent(ScriptedModel("no price")).run("go")
    [day] = journal.stats("day")
    assert (day.cost, day.unpriced) == (None, 1)
    assert "+ unknown" in invoke_cli("stats", "--by", "model").stdout


def test_follow_prints_each_line_once_until_the_run_ends():
    started = threading.Event()
    released = threading.Event()

    def block():
        started.set()
        released.wait(60)
        return "released"

    agent = Agent(ScriptedModel(call("block"), "the end"), tools=[block])
    threading.Thread(target=agent.run, args=("go",), kwargs={"id": "live"}).start()
    assert started.wait(60)
    command = [sys.executable, "-m", "loopbook", "show", "live", "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert any("→ 1.1 block" in line for line in follower.stdout)
        released.set()
        remaining_output = follower.stdout.read()
    assert [remaining_output.count(text) for text in ("→ 1.1", "released", "the end")] == [0, 1, 1]


@pytest.mark.parametrize(
    "prompt", ["it's $(id) `id` %s \\n 事故 " * 20_000, "\x7f\x9b\u202e \\c 1"], ids=["large", "controls"]
)
def test_request_response_and_curl_reproduce_the_exact_bytes(prompt, tmp_path):
    with ChatServer(lambda request: "ok") as server:
        model = Model("openai-chat:test", base_url=server.url, api_key="the-real-key")
        run = Agent(model, context=Context(compact=False)).run(prompt)
        assert invoke_cli("request", run.id, "1").stdout_bytes == server.bodies[0]
        assert invoke_cli("response", run.id).stdout_bytes == server.responses[0]
        script = invoke_cli("request", run.id, "--curl").stdout
        assert not any(text in script for text in ("the-real-key", "\x9b", "\u202e"))
        (tmp_path / "resend.sh").write_text(script)
        environment = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "another"}
        subprocess.run(["sh", tmp_path / "resend.sh"], env=environment, check=True, capture_output=True)
    assert server.bodies[1] == server.bodies[0]
    assert server.headers[1]["authorization"] == "Bearer another"


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("arguments", [["ls"], ["search", "x"], ["stats"]])
def test_reading_a_nonexistent_journal_creates_no_file(arguments, tmp_path):
    with pytest.raises(NotFound, match=r"[Nn]o journal at"):
        invoke_cli(*arguments, "--journal", str(tmp_path / "typo" / "journal.db"))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("command", ["prune --older-than 1d", "memory list", "cancel r", "steer r Stop.", "trace r"])
def test_commands_on_stored_runs_reject_a_nonexistent_journal(command, tmp_path):
    with pytest.raises(NotFound, match=r"[Nn]o journal"):
        invoke_cli(*command.split(), "--journal", str(tmp_path / "typo.db"))
