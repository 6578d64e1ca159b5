"""A server's question is a pending item, and its answer continues the call without repeating an effect."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.mcp_http import run_http_server
from support.waiting import wait_until

from loopbook import Agent, UsageError, tool
from loopbook.cli import prompts
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.code_mode import code_mode
from loopbook.toolkits.mcp import Server, connect

slow = pytest.mark.slow


@pytest.fixture
def ledger(tmp_path):
    path = tmp_path / "ledger"
    path.touch()
    return path


def build_agent(tools, *script):
    return Agent(ScriptedModel(*script, "done"), tools=tools)


def answer_and_resume(agent, run, text):
    agent.journal.answer(run.pending[0].id, text)
    return agent.resume(run.id)


@pytest.mark.parametrize(
    "kind", ["http", *(pytest.param(kind, marks=slow) for kind in ("stdio", "stdio-legacy", "http-legacy", "sse"))]
)
def test_form_waits_for_a_valid_answer(configure_server, kind, ledger):
    with connect(configure_server(kind)) as tools:
        agent = build_agent(tools, call("reserve", ledger=str(ledger)))
        run = agent.run("Go.")
        [item] = agent.journal.pending()
        assert (run.status, item.kind, item.tool) == ("waiting", "question", "reserve")
        assert "Where would you like to sit?" in item.detail
        assert item.schema["required"] == ["guests"]
        with pytest.raises(UsageError, match="maximum of 8"):
            agent.journal.answer(item.id, '{"guests": 9}')
        assert agent.resume(run.id).pending == [item]
        run = answer_and_resume(agent, run, '{"guests": 2}')
        assert replay(agent, run)
    assert run.calls[0].result == "Booked for 2, inside."
    assert ledger.read_text() == "booked\n"


@slow
def test_questions_of_one_round_are_asked_in_turn_and_any_connection_continues(configure_server, ledger):
    agent = build_agent([configure_server("http")], call("pay", ledger=str(ledger)))
    run = agent.run("Go.")
    assert "\nhttps://pay.example.com/checkout/7\n" in run.pending[0].detail
    run = answer_and_resume(agent, run, "yes")
    assert "Add a tip?" in run.pending[0].detail
    run = answer_and_resume(agent, run, "2.5")
    assert run.calls[0].result == "Card: accept. Tip: {'tip': 2.5}."
    assert ledger.read_text() == "paid\n"


@pytest.mark.parametrize(("text", "expected"), [("yes", "Linked."), ("no", "Not run: the user declined")])
@slow
def test_call_that_is_rejected_until_a_url_is_visited_is_sent_again(configure_server, tmp_path, text, expected):
    agent = build_agent([configure_server("http-legacy")], call("link_account", marker=str(tmp_path / "linked")))
    run = agent.run("Go.")
    (tmp_path / "linked").touch()
    assert expected in answer_and_resume(agent, run, text).calls[0].result


def test_declining_reaches_the_server_and_stops_later_writes(configure_server, ledger):
    with connect(configure_server("http-legacy")) as tools:
        agent = build_agent(tools, [call("hold_and_reserve", ledger=str(ledger)), call("identify")])
        run = agent.run("Go.")
        agent.journal.deny(run.pending[0].id, "Too late.")
        booking, later_write = agent.resume(run.id).calls
    assert booking.result == "[The user declined the tool's question. Too late.]\nReleased."
    assert ledger.read_text() == "held\ndecline\n"
    assert later_write.result.startswith("Not run")


@slow
def test_answer_from_another_process_continues_the_open_request(configure_server, ledger):
    with connect(configure_server("stdio-legacy")) as tools:
        agent = build_agent(tools, call("hold_and_reserve", ledger=str(ledger)))
        run = agent.run("Go.")
        command = [sys.executable, "-m", "loopbook", "answer", "--no-resume", run.pending[0].id, '{"guests": 3}']
        subprocess.run(command, capture_output=True)
        assert agent.resume(run.id).calls[0].result == "Booked for 3."
    assert ledger.read_text() == "held\naccept\n"


def test_write_is_in_doubt_if_its_open_request_is_lost_and_a_retry_reuses_the_answer(configure_server, ledger):
    agent = build_agent([configure_server("http-legacy")], call("hold_and_reserve", ledger=str(ledger)))
    run = answer_and_resume(agent, agent.run("Go."), '{"guests": 3}')
    assert run.pending[0].kind == "in_doubt"
    assert ledger.read_text().count("held") == 1
    agent.journal.resolve(run.pending[0].id, retry=True)
    assert agent.resume(run.id).calls[0].result == "Booked for 3."


@pytest.mark.parametrize(("effect", "is_in_doubt"), [("write", True), ("idempotent", False), ("read", False)])
@slow
def test_only_a_write_waits_when_the_server_rejects_its_own_state(configure_server, ledger, effect, is_in_doubt):
    model = ScriptedModel(call("food_reserve", ledger=str(ledger)), "done")
    with connect(configure_server("http", name="food", only=["reserve"])) as [reserve]:
        agent = Agent(model, tools=[tool(effect=effect)(reserve)])
        run = agent.run("Go.")
    with run_http_server() as restarted, connect(Server(url=restarted.url, name="food", only=["reserve"])) as [reserve]:
        run = answer_and_resume(agent.using(tools=[tool(effect=effect)(reserve)]), run, '{"guests": 2}')
    assert [item.kind for item in run.pending] == (["in_doubt"] if is_in_doubt else [])
    assert ledger.read_text() == ("" if is_in_doubt else "booked\n")


@slow
def test_question_over_stdio_is_refused_while_another_call_is_in_progress(configure_server, ledger, tmp_path):
    marker = tmp_path / "marker"
    with connect(configure_server("stdio-legacy")) as tools, ThreadPoolExecutor() as pool:
        other_run = pool.submit(build_agent(tools, call("wait_for_removal", marker=str(marker))).run, "Go.")
        wait_until(marker.exists)
        run = build_agent(tools, call("reserve", ledger=str(ledger))).run("Go.")
        marker.unlink()
        assert other_run.result().status == "done"
    assert "cannot be attributed" in run.calls[0].result
    assert ledger.read_text() == ""


@slow
def test_cancel_closes_the_question(configure_server, ledger):
    agent = build_agent([configure_server("http")], call("reserve", ledger=str(ledger)))
    run = agent.run("Go.")
    agent.journal.cancel(run.id)
    assert agent.journal.pending() == []
    run = agent.send(run.id, "Never mind.")
    assert (run.status, run.calls[0].is_error, ledger.read_text()) == ("done", True, "")


@slow
def test_approved_call_of_a_script_can_ask(configure_server, ledger):
    with connect(configure_server("http", only=["reserve"], approval=True)) as tools:
        agent = build_agent([code_mode(tools)], call("run_code", code=f"await reserve(ledger={str(ledger)!r})"))
        run = agent.run("Go.")
        agent.journal.approve(run.pending[0].id)
        run = answer_and_resume(agent, agent.resume(run.id), '{"guests": 2}')
    assert "Booked for 2" in run.calls[0].result
    assert ledger.read_text() == "booked\n"


@slow
def test_terminal_asks_for_each_field_until_it_is_valid(configure_server, ledger, monkeypatch):
    agent = build_agent([configure_server("http")], call("reserve", ledger=str(ledger)))
    run = agent.run("Go.")
    lines = iter(["yes", "", "many", "4", ""])
    monkeypatch.setattr(prompts, "read_line", lambda _: next(lines))
    assert prompts.prompt_for_decisions(agent.journal, run.pending)
    assert agent.resume(run.id).calls[0].result == "Booked for 4, inside."


@slow
def test_write_restarts_after_a_restart_of_its_server_if_only_resolvers_have_run(configure_server, ledger):
    agent = build_agent([configure_server("stdio")], call("reserve", ledger=str(ledger)))
    run = answer_and_resume(agent, agent.run("Go."), '{"guests": 2}')
    assert (run.status, run.calls[0].result) == ("done", "Booked for 2, inside.")
    assert ledger.read_text() == "booked\n"
    assert replay(agent, run)


@slow
def test_declined_write_is_not_restarted(configure_server, ledger):
    agent = build_agent([configure_server("stdio")], call("reserve", ledger=str(ledger)))
    run = agent.run("Go.")
    agent.journal.deny(run.pending[0].id)
    assert "Not run: the user declined" in agent.resume(run.id).calls[0].result
    assert ledger.read_text() == ""


@slow
def test_write_with_its_own_state_is_in_doubt_after_a_restart_of_its_server(configure_server, ledger):
    agent = build_agent([configure_server("stdio")], call("hold_and_confirm", ledger=str(ledger)))
    run = answer_and_resume(agent, agent.run("Go."), "yes")
    assert (run.pending[0].kind, ledger.read_text()) == ("in_doubt", "held\n")


@slow
def test_write_whose_tool_is_removed_during_its_question_may_have_had_an_effect(ledger):
    with run_http_server() as host:
        agent = build_agent([Server(url=host.url)], call("hold_and_confirm", ledger=str(ledger)))
        run = agent.run("Go.")
        host.mcp.remove_tool("hold_and_confirm")
        run = answer_and_resume(agent, run, "yes")
    assert "may have had an effect" in run.calls[0].result
    assert ledger.read_text() == "held\n"
    assert replay(agent, run)
