"""Limits, best-effort answers and the loop guard."""

import itertools

import pytest
from support.strict import StrictServer

from loopbook import Agent, Limits, RunUnfinished, Usage, tool
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.journal_contract


@tool(effect="read")
def echo(text: str):
    return text


def build_endless_model(**settings):
    numbers = itertools.count()
    return ScriptedModel(then=lambda _: Reply(calls=[call("echo", text=str(next(numbers)))], **settings))


def test_step_limit_keeps_the_work_and_a_higher_limit_continues():
    batch = [call("echo", text=letter) for letter in "abcd"]
    with ScriptedModel(call("echo", text="1"), batch, "done") as model:
        agent = Agent(model, tools=[echo], limits=Limits(steps=2))
        run = agent.run("go")
        assert (run.status, run.reason) == ("stopped", "step limit of 2 reached")
        with pytest.raises(RunUnfinished, match=r"step limit of 2 reached.*resume"):
            _ = run.output
        assert agent.resume(run.id).status == "stopped"
        assert agent.resume(run.id, limits=Limits(steps=3)).output == "done"
    assert [message["content"] for message in model.requests[-1]["messages"][-4:]] == list("abcd")


def test_step_limit_restarts_at_each_send():
    agent = Agent(build_endless_model(), tools=[echo], limits=Limits(steps=2))
    assert agent.send(agent.run("go").id, "on").steps == 4


def test_token_limit_stops_before_the_request_that_would_exceed_it():
    run = Agent(build_endless_model(usage=Usage(400, 100)), tools=[echo], limits=Limits(tokens=1_700)).run("go")
    assert run.reason.startswith("token limit of 1,700")
    assert run.usage.total_tokens == 1_500


def test_time_limit_interrupts_a_read_and_resume_runs_it_again(clock):
    attempts = []

    @tool(effect="read")
    async def slow():
        attempts.append(1)
        await clock.sleep(3_600 if len(attempts) == 1 else 0)

    agent = Agent(ScriptedModel(call("slow"), "done"), tools=[slow], limits=Limits(seconds=60))
    run = agent.run("go")
    assert run.reason == "time limit of 60 seconds reached"
    assert agent.resume(run.id).status == "stopped"
    assert agent.resume(run.id, limits=Limits()).output == "done"


def test_time_limit_lets_a_write_finish(clock):
    async def write():
        await clock.sleep(61)
        return "written"

    run = Agent(ScriptedModel(call("write")), tools=[write], limits=Limits(seconds=60)).run("go")
    assert (run.status, run.calls[0].result) == ("stopped", "written")


def test_stopped_run_can_give_a_best_effort_answer():
    model = ScriptedModel(*[call("echo", text=str(n)) for n in range(3)], "So far: 0, 1, 2.")
    agent = Agent(model, tools=[echo], limits=Limits(steps=3))
    run = agent.resume(agent.run("go").id, wrap_up=True)
    assert (run.output, run.reason) == ("So far: 0, 1, 2.", "best effort")
    assert model.requests[-1]["tool_choice"] == "none"


def test_best_effort_answer_that_never_ends_stops_the_run():
    with StrictServer("anthropic", lambda _: Reply("Still going.", finish="pause_turn")) as server:
        agent = Agent(server.create_model(), limits=Limits(steps=2))
        run = agent.resume(agent.run("go").id, wrap_up=True)
    assert (run.status, run.steps) == ("stopped", 5)


def test_best_effort_step_runs_no_tool():
    agent = Agent(build_endless_model(), tools=[echo], limits=Limits(steps=1))
    run = agent.resume(agent.run("go").id, wrap_up=True)
    assert (run.status, run.steps, run.calls[-1].is_error) == ("stopped", 2, True)


@pytest.mark.parametrize(
    ("cycle", "steps"), [([call("nope")], 5), ([call("echo", text="a"), call("echo", text="b")], 10)]
)
def test_loop_guard_warns_once_and_then_stops(cycle, steps):
    replies = itertools.cycle(cycle)
    run = Agent(ScriptedModel(then=lambda _: next(replies)), tools=[echo]).run("go")
    assert run.reason.startswith("loop guard")
    assert run.steps == steps
    assert sum("You are repeating" in message.text for message in run.messages) == 1


def test_loop_guard_ignores_polling_that_makes_progress():
    progress = itertools.count()

    @tool(effect="read")
    def poll():
        return next(progress) // 2

    run = Agent(ScriptedModel(*[call("poll")] * 20, "done"), tools=[poll]).run("go")
    assert run.output == "done"
    assert sum(message.role == "user" for message in run.messages) == 1
