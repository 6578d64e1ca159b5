import asyncio
import io
import sys

import pytest
from support.waiting import await_until

from loopbook import Agent, Context, Price, tool
from loopbook.console import live
from loopbook.console.text import escape_control_characters
from loopbook.models.failures import Failure
from loopbook.testing.scripted import Reply, ScriptedModel, call


@pytest.fixture(autouse=True)
def reset_live_view(monkeypatch):
    monkeypatch.setattr(live.LiveView, "_has_shown_effect_tip", False)
    monkeypatch.setattr(live, "FRAME_SECONDS", 0.005)


def fetch(url: str) -> str:
    return "\x1b]52;c;page\x07"


def test_reasoning_calls_and_usage_are_printed_with_control_characters_escaped(capsys):
    first_reply = Reply("Looking\x1b[2J.", [call("fetch", url="\x9bx")], reasoning="Hmm.")
    Agent(ScriptedModel(first_reply, "Done.", price=Price(1_000, 1_000)), tools=[fetch], verbose=True).run("Go")
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert escape_control_characters(stderr) == stderr
    assert "Hmm.\nLooking\\x1b[2J.\nstep 1" in stderr
    assert '✓ fetch(url="\\x9bx") · ' in stderr
    assert "done · 2 steps" in stderr
    assert " tokens · $0." in stderr
    assert "one by one" not in stderr


def test_effect_tip_is_printed_once(capsys):
    for _ in range(2):
        model = ScriptedModel([call("fetch", url=url) for url in "abc"], "Done.")
        Agent(model, tools=[fetch], verbose=True).run("Go")
    assert capsys.readouterr().err.count('@tool(effect="read")') == 1


def test_retry_reports_the_discarded_partial_reply(capsys):
    class FlakyModel(ScriptedModel):
        failed = False

        async def post(self, body, key, feed):
            if not self.failed:
                self.failed = True
                feed(b'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n')
                raise Failure("connection lost", retry_after=0)
            return await super().post(body, key, feed)

    Agent(FlakyModel("Whole.", retries=1), verbose=True).run("Go")
    assert "Half\n↻ trying again; the partial reply above is dropped" in capsys.readouterr().err


def test_compactions_and_non_streamed_replies_are_printed(capsys):
    @tool(effect="read")
    def read_page(number: int) -> str:
        return f"{number} " + "word " * 1_000

    model = ScriptedModel(*[call("read_page", number=index) for index in range(8)], "Done.", stream=False)
    Agent(model, tools=[read_page], context=Context(budget=5_000), verbose=True).run("Go")
    stderr = capsys.readouterr().err
    assert "≡ old results evicted" in stderr
    assert stderr.count("Done.") == 1


@pytest.mark.parametrize(
    ("is_terminal", "expected_text"), [(False, "still working: openai-chat"), (True, " s · openai-chat")]
)
def test_activity_is_shown_during_a_request_but_not_during_model_start(monkeypatch, is_terminal, expected_text):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(live, "MIN_HEARTBEAT_SECONDS", 0)

    class SlowModel(ScriptedModel):
        async def start(self):
            before = stderr.getvalue()
            await asyncio.sleep(10 * live.FRAME_SECONDS)
            assert stderr.getvalue() == before

        async def post(self, body, key, feed):
            await await_until(lambda: expected_text in stderr.getvalue())
            return await super().post(body, key, feed)

    assert Agent(SlowModel("Done."), verbose=True).run("Go").output == "Done."


def test_concurrent_runs_write_complete_labeled_lines(capsys):
    async def main():
        barrier = asyncio.Barrier(20)

        class LockstepModel(ScriptedModel):
            async def post(self, body, key, feed):
                chunks = []
                response = await super().post(body, key, chunks.append)
                for chunk in chunks:
                    await barrier.wait()
                    await asyncio.sleep(2 * live.FRAME_SECONDS)  # so that frames are drawn between chunks
                    feed(chunk)
                return response

        agent = Agent(LockstepModel(then=lambda request: request["messages"][-1]["content"] * 20), verbose=True)
        await asyncio.gather(*(agent.arun(f"<{index:02}>", id=f"r{index}") for index in range(20)))

    asyncio.run(main())
    lines = capsys.readouterr().err.splitlines()
    assert all(f"[r{index}] " + f"<{index:02}>" * 20 in lines for index in range(20))


def test_blocking_run_prints_inside_a_running_event_loop(capsys):
    async def run_blocking_call():
        return Agent(ScriptedModel("Done."), verbose=True).run("Go")

    assert asyncio.run(run_blocking_call()).output == "Done."
    assert "Done.\n" in capsys.readouterr().err
