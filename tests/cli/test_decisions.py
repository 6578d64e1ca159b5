import json

import pytest

from loopbook import Agent, Deferred, tool
from loopbook.testing.scripted import ScriptedModel, call


@pytest.mark.slow
def test_concurrent_approvals_execute_once_in_the_recorded_directory(shell, tmp_path):
    shell.set_replies(call("post", text="hi"), "Done.")
    waiting = shell.run("run bot.py Go --json")
    assert waiting.returncode == 3 and json.loads(waiting.stdout)["pending"][0]["args"] == {"text": "hi"}
    processes = [shell.start_process(waiting.commands[0], cwd=tmp_path) for _ in range(2)]
    winner, loser = sorted(map(shell.wait_for_process, processes), key=lambda result: result.returncode)
    assert (winner.returncode, winner.stdout, loser.returncode) == (0, "Done.\n", 1)
    assert "already decided: approved by" in loser.stderr
    assert shell.effects == ["hi"]


def test_each_of_two_calls_gets_its_own_decision(shell, journal):
    shell.set_replies([call("post", text="one"), call("post", text="two")], "Done.")
    shell.run("run bot.py Go --id r")
    first, second = journal.run("r").pending
    ambiguous = shell.run("approve r")
    assert ambiguous.returncode == 2 and first.id in ambiguous.stderr and second.id in ambiguous.stderr
    assert shell.run(f"approve {second.id} --no-resume").returncode == 0
    assert shell.run("deny r not that one").stdout == "Done.\n"
    assert shell.effects == ["two"] and "not that one" in journal.run("r").calls[0].result


def test_a_sub_agents_question_is_answered_through_its_parent(shell, journal):
    def build_reply(request):
        last_message = request["messages"][-1]
        if last_message["role"] == "tool":
            return last_message["content"]
        if last_message["content"] == "dig":
            return call("ask_user", question="Which?")
        return call("helper", task="dig")

    shell.server.script = build_reply
    assert "Which?" in shell.run("run bot.py:build_parent Go --id r").stderr
    answered = shell.run("answer r the blue one")
    assert answered.stdout == "the blue one\n"
    assert f"{journal.run('r').usage.total_tokens:,} tokens" in answered.stderr.splitlines()[-1]


def test_a_write_interrupted_by_a_kill_waits_for_resolve(shell, journal):
    shell.set_replies(call("slow_write"), "Done.")
    process = shell.start_process("run bot.py Go --id r")
    shell.wait_for_tool()
    process.kill()
    process.wait()
    waiting = shell.run("run bot.py Go --id r")
    assert waiting.returncode == 3
    assert shell.run(waiting.commands[0]).stdout == "Done.\n"
    assert shell.effects == ["started"] and journal.run("r").calls[0].result == "TEXT"


@pytest.mark.slow
def test_steer_and_cancel_reach_a_live_process(shell, journal):
    shell.set_replies(call("slow_read"), "Done.")
    process = shell.start_process("run bot.py Go --id r")
    shell.wait_for_tool()
    assert "will read it" in shell.run("steer r be brief").stderr
    assert shell.run("cancel r --by ada").returncode == 0
    shell.release_tool()
    result = shell.wait_for_process(process)
    assert result.returncode == 1 and "cancelled by ada" in result.stderr
    assert journal.run("r").messages[-1].text == "be brief"


def test_a_run_from_python_is_not_continued(shell, journal):
    post = tool(approval=True, name="post")(lambda: "posted")
    Agent(ScriptedModel(call("post")), tools=[post]).run("Go", id="r")
    result = shell.run("approve r")
    assert result.returncode == 0 and "--agent" in result.commands[0]
    assert journal.run("r").pending == [] and not shell.server.bodies


def test_a_terminal_prompts_for_each_pending_item(shell, journal):
    long_text = "x" * 500 + "\x1b[2Kend"
    posts = [call("post", text=long_text), call("post", text="no")]
    shell.set_replies(posts, call("ask_user", question="Which?"), "The answer.")
    terminal = shell.start_terminal("run bot.py Go --id r")
    terminal.expect_text("x" * 500 + "\\u001b[2Kend")
    terminal.expect_text("a preview")
    terminal.send_keys("\n", after="[l]ater: ")
    terminal.send_keys("y\n", after="[l]ater: ")
    terminal.send_keys("No\n", after="[l]ater: ")
    terminal.send_keys("too rude\n", after="(optional): ")
    terminal.send_keys("blue\n", after="Your answer")
    assert terminal.wait_for_exit() == 0 and terminal.screen.count("The answer.") == 1
    assert shell.effects == [long_text]
    assert [tool_call.result for tool_call in journal.run("r").calls[1:]] == [
        "Denied by the user, so not run. too rude",
        "blue",
    ]


def test_show_reports_the_state_of_a_call_after_its_decision(shell):
    agent_source = "agent = Agent(tools=[tool(approval=True, name='w')(wait_for_release)])"
    (shell.directory / "w.py").write_text(f"from bot import Agent, wait_for_release, tool\n{agent_source}")
    shell.set_replies(call("w"), "Done.")
    shell.run("run w.py Go --id r")
    process = shell.start_process("approve r")
    shell.wait_for_tool()
    assert "1.1 w running" in shell.run("show r").stdout
    process.kill()
    process.wait()
    assert "1.1 w cut off" in shell.run("show r").stdout
    shell.run("resume r")
    shell.run("resolve r --retry --no-resume")
    assert "1.1 w not started" in shell.run("show r").stdout


def test_an_approval_takes_edited_arguments(shell):
    shell.set_replies(call("post", text="hi"), "Done.")
    shell.run("run bot.py Go --id r")
    assert "post needs approval: r:" in shell.run("pending").stdout
    assert shell.run("""approve r --args '{"text": 1}'""").returncode == 2
    assert shell.run("""approve r --args '{"text": "bye"}'""").stdout == "Done.\n"
    assert shell.effects == ["bye"]


def test_a_deferred_call_is_completed_and_its_tenant_is_deleted(shell, journal):
    def render():
        raise Deferred(timeout=3_600)

    agent = Agent(ScriptedModel(then=call("render")), tools=[render])
    [item], _ = (agent.run("Go", id=tenant, metadata={"tenant": tenant}).pending for tenant in "ab")
    listing = shell.run("ls --metadata tenant=a").stdout
    assert f"{item.key} (expires" in listing and listing.count("render") == 1
    assert shell.run(f"complete {item.key} --result a.png --no-resume").returncode == 0
    assert journal.run("a").calls[0].result == "a.png"
    assert "Nothing was deleted" in shell.run("delete --metadata tenant=a").stdout
    assert json.loads(shell.run("delete --metadata tenant=a --yes --json").stdout)["deleted"] == ["a"]
    assert [group["name"] for group in json.loads(shell.run("stats --by metadata.tenant --json").stdout)] == ["b"]
