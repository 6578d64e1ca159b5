import pytest

from loopbook.testing.scripted import call

STALLING_AGENT_SOURCE = """
import asyncio
from loopbook import Agent
from loopbook.testing import ScriptedModel

class StallingModel(ScriptedModel):
    async def post(self, body, key, feed):
        if bytes(body).count(b'"user"') == 1:
            feed(b'data: {"choices": [{"delta": {"content": "Once upon"}}]}\\n\\n')
            await asyncio.Event().wait()
        return await super().post(body, key, feed)

agent = Agent(StallingModel(then=lambda request: "You said " + request["messages"][-1]["content"]))
"""


@pytest.mark.slow
def test_ctrl_c_cancels_the_reply_and_a_later_process_continues_the_chat(shell, journal):
    (shell.directory / "stalling.py").write_text(STALLING_AGENT_SOURCE)
    terminal = shell.start_terminal("chat stalling.py --id c")
    terminal.send_keys("a story\n", after="\n> ")
    terminal.send_keys("\x03", after="Once upon")
    terminal.send_keys("a poem\n", after="\n> ")
    terminal.expect_text("You said a poem")
    terminal.send_keys("\x04", after="\n> ")
    assert terminal.wait_for_exit() == 0 and "loopbook chat --id=c" in terminal.screen
    assert "cancelled" in [event.kind for event in journal.run("c").events]

    terminal = shell.start_terminal("chat --id c")
    terminal.expect_text("You said a poem")
    terminal.send_keys("\x1b[A again\n", after="\n> ")  # the up arrow
    terminal.expect_text("You said a poem again")
    terminal.send_keys("/exit\n", after="\n> ")
    assert terminal.wait_for_exit() == 0


@pytest.mark.slow
def test_an_interrupted_write_prompts_for_resolution_and_is_not_repeated(shell):
    with open(shell.directory / "bot.py", "a") as source:
        source.write("from loopbook._internal import shutdown\nshutdown.WRITE_GRACE_SECONDS = 0.1\n")
    shell.set_replies(call("slow_write"), "Done.")
    terminal = shell.start_terminal("chat bot.py -q")
    terminal.send_keys("go\n", after="\n> ")
    shell.wait_for_tool()
    terminal.send_keys("\x03", after="still running")
    terminal.expect_text("> ")
    shell.release_tool()
    terminal.send_keys("well?\n", after="")
    terminal.send_keys("d\n\n", after="[l]ater: ")
    terminal.expect_text("Done.")
    terminal.send_keys("\x04", after="> ")
    assert terminal.wait_for_exit() == 0 and shell.effects == ["started"]


def test_piped_lines_are_messages(shell):
    shell.set_replies("One.", "Two.")
    assert shell.run("chat bot.py", input="a\n\nb\n").stdout == "One.\nTwo.\n"
