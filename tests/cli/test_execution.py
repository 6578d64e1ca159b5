import json
import signal

import pytest

from loopbook.testing.scripted import Reply, call


def get_last_request(shell):
    return json.loads(shell.server.bodies[-1])


def test_stdout_contains_only_the_answer(shell, journal):
    shell.set_replies(call("look", topic="logs"), "All \x1b[1mwell.")
    (shell.directory / "shot.png").write_bytes(b"\x89PNG")
    process = shell.start_process("""run bot.py:agent Explain - --id r --deps '"ada"' --attach shot.png""")
    result = shell.wait_for_process(process, input="piped text\n")
    assert (result.returncode, result.stdout) == (0, "All \x1b[1mwell.\n")
    assert 'look(topic="logs")' in result.stderr and "noise from a subprocess" in result.stderr
    assert "\x1b" not in result.stderr
    run = journal.run("r")
    assert (run.prompt, run.calls[0].result) == ("Explain\n\npiped text", "logs for ada")
    assert run.messages[0].media[0].name == "shot.png"


def test_the_suggested_command_works_in_any_directory(shell, tmp_path):
    shell.set_replies(call("look", topic="a"), "Done.", "Again.")
    stopped = shell.run("""run bot:agent Go --id "-it's" --steps 1 --journal 'my journal.db'""")
    assert (stopped.returncode, stopped.stdout) == (1, "")
    assert "step limit of 1" in stopped.stderr and "--wrap-up" in stopped.commands[1]
    assert shell.run(stopped.commands[0], cwd=tmp_path).stdout == "Done.\n"
    sent = shell.run("""send --json -q --journal 'my journal.db' -- "-it's" More""")
    assert json.loads(sent.stdout)["output"] == "Again."


def test_a_failed_run_resumes_with_another_model_and_keeps_it(shell):
    def build_reply(request):
        if request["model"] == "test":
            return Reply("no such model", status=404)
        return "Done." if request["messages"][2:] else call("post", text="x")

    shell.server.script = build_reply
    failed = shell.run("run bot.py Go --id r -q")
    assert failed.returncode == 1 and "no such model" in failed.stderr
    assert shell.run("resume r --model openai-chat:other").returncode == 3
    assert shell.run("approve r").stdout == "Done.\n"


def test_secret_settings_are_not_stored_and_must_be_given_again(shell, journal):
    stopped = shell.run("run bot.py:build Go --id r --set times=2 --set api-key=hunter2 --steps 0")
    assert "hunter2" not in repr(journal.run("r").events)
    refused = shell.run(stopped.commands[0])  # with the placeholder left in
    assert refused.returncode == 2 and "--set api_key=" in refused.stderr
    assert shell.run("resume r --wrap-up --set api_key=hunter2").stdout == "Hello.\n"
    assert get_last_request(shell)["messages"][0]["content"] == "3 7"


def test_resume_is_refused_if_the_recorded_base_url_is_unset(shell, monkeypatch):
    shell.set_replies(Reply("down", status=400))
    assert shell.run("run bot.py Go --id r").returncode == 1
    monkeypatch.delenv("OPENAI_BASE_URL")
    refused = shell.run("resume r --steps 0")  # the limit permits no request, even if the check is broken
    assert refused.returncode == 2 and "OPENAI_BASE_URL is not set" in refused.stderr


def test_an_agents_own_journal_is_used(shell, journal):
    (shell.directory / "own.py").write_text("from loopbook import Agent\nagent = Agent(journal='own.db')")
    stopped = shell.run("run own.py Go --id r --steps 0")
    assert "own.db" in stopped.commands[0] and journal.runs() == []
    assert shell.run("resume r --agent own.py --steps 1").stdout == "Hello.\n"


def test_a_hook_that_raises_prints_its_location_and_a_resume_command(shell):
    (shell.directory / "bad.py").write_text(
        "from loopbook import Agent\nagent = Agent(check_answer=lambda text: 1 / 0)"
    )
    result = shell.run("run bad.py Go --id r")
    assert result.returncode == 1 and result.commands == ["loopbook resume r"]
    assert "ZeroDivisionError" in result.stderr and "bad.py, line 2" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_during_a_tool_exits_and_leaves_the_run_resumable(shell, journal, signal_number):
    shell.set_replies(call("slow_read"), "Done.")
    if signal_number == signal.SIGINT:
        terminal = shell.start_terminal("run bot.py Go --id r")
        terminal.send_keys("\x03", after="still running")
        status = terminal.wait_for_exit()
        screen = terminal.screen
    else:
        process = shell.start_process("run bot.py Go --id r")
        shell.wait_for_tool()
        process.send_signal(signal_number)
        result = shell.wait_for_process(process)
        status = result.returncode
        screen = result.stderr
    assert status == 130 and "  loopbook resume r\n" in screen
    assert journal.run("r").status == "interrupted"
    shell.release_tool()
    assert shell.run("resume r").stdout == "Done.\n"
    assert len(shell.server.bodies) == 2


@pytest.mark.parametrize(
    ("option", "reason_code"),
    [("--steps", "step_limit"), ("--tokens", "token_limit"), ("--seconds", "time_limit")],
)
def test_an_exceeded_limit_is_reported_by_code_and_its_option_is_suggested(shell, option, reason_code):
    stopped = shell.run(f"run bot.py Go --id r --json {option} 0")
    assert json.loads(stopped.stdout)["reason_code"] == reason_code
    assert stopped.commands[0].startswith(f"loopbook resume r {option} ")


def test_the_suggested_limit_exceeds_the_steps_already_used(shell):
    shell.set_replies(*(call("look", topic=topic) for topic in "abc"), "Done.")
    shell.run("run bot.py Go --id r --steps 3")
    stopped = shell.run("resume r --steps 1")
    assert shell.run(stopped.commands[0]).stdout == "Done.\n"
