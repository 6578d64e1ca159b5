"""Writes whose outcome is unknown."""

import asyncio
import threading
import time
import urllib.error

import aiohttp
import httpx2
import pytest

from loopbook import (
    RETRY,
    Agent,
    InDoubt,
    ToolContext,
    UsageError,
    tool,
)
from loopbook.testing import ScriptedModel, call
from loopbook.tools import invoke

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def posts():
    return []


@pytest.fixture
def post(posts):
    def post(text: str):
        posts.append(text)
        return "posted"

    return post


@pytest.mark.parametrize(
    "error",
    [
        InDoubt("no answer"),
        TimeoutError(),
        httpx2.ReadTimeout("slow"),
        aiohttp.SocketTimeoutError(),
        aiohttp.ServerDisconnectedError(),
        urllib.error.URLError(TimeoutError()),
    ],
)
def test_write_without_a_response_is_in_doubt(journal, posts, error):
    def post():
        posts.append(1)
        raise error

    agent = Agent(ScriptedModel(call("post"), "done"), tools=[post])
    run = agent.resume(agent.run("go").id)
    assert (run.status, run.pending[0].kind, posts) == ("waiting", "in_doubt", [1])
    with pytest.raises(UsageError, match="either"):
        journal.resolve(run.pending[0].id)
    journal.resolve(run.pending[0].id, result={"id": 7})
    assert (agent.resume(run.id).calls[0].result, posts) == ('{"id": 7}', [1])


def build_timing_out_tool(failure_count, keys):
    def post(text: str, context: ToolContext):
        keys.append(context.key)
        if len(keys) <= failure_count:
            raise TimeoutError
        return "posted"

    return post


def test_resolve_with_retry_runs_the_write_once_more(journal, posts):
    agent = Agent(ScriptedModel(call("post", text="x"), "done"), tools=[build_timing_out_tool(2, posts)])
    run = agent.run("go")
    for attempt_count in (2, 3):
        journal.resolve(run.pending[0].id, retry=True)
        run = agent.resume(run.id)
        assert len(posts) == attempt_count
    assert run.output == "done"


@pytest.mark.parametrize(("failure_count", "status"), [(2, "done"), (3, "waiting")])
def test_idempotent_tool_gets_three_attempts_with_one_key(posts, failure_count, status):
    agent = Agent(
        ScriptedModel(call("post", text="x"), "done"),
        tools=[tool(effect="idempotent")(build_timing_out_tool(failure_count, posts))],
    )
    assert agent.resume(agent.run("go").id).status == status
    assert len(posts) == 3
    assert len(set(posts)) == 1


@pytest.mark.parametrize(
    ("reconcile", "result", "attempt_count"),
    [
        (lambda text: f"found {text}", "found x", 1),
        (lambda: RETRY, "posted", 2),
        (lambda: None, None, 1),
        (lambda: False, None, 1),
        (list, None, 1),
        (lambda: 1 / 0, None, 1),
    ],
)
def test_reconcile_resolves_a_doubt_only_with_a_definite_result(posts, reconcile, result, attempt_count):
    post = tool(reconcile=reconcile)(build_timing_out_tool(1, posts))
    run = Agent(ScriptedModel(call("post", text="x"), "done"), tools=[post]).run("go")
    assert (run.calls[0].result, len(posts), bool(run.pending)) == (result, attempt_count, result is None)


def test_reconcile_is_called_again_at_each_resume(posts):
    answers = iter([None, None, "there now"])
    post = tool(reconcile=lambda: next(answers))(build_timing_out_tool(1, posts))
    agent = Agent(ScriptedModel(call("post", text="x"), "done"), tools=[post])
    run = agent.run("go")
    assert agent.resume(run.id).pending == run.pending
    assert agent.resume(run.id).calls[0].result == "there now"


def test_timed_out_thread_never_overlaps_the_next_write(journal, post, posts, monkeypatch):
    release = threading.Event()

    @tool(timeout=0.05)
    def hang():
        release.wait()
        posts.append("late")

    agent = Agent(ScriptedModel([call("hang"), call("post", text="next")], "done"), tools=[hang, post])
    run = agent.run("go")
    journal.resolve(run.pending[0].id, result="it went through")
    with monkeypatch.context() as patch:
        patch.setattr(invoke, "ABANDONED_WRITE_TIMEOUT_SECONDS", 0.1)
        assert "still running" in agent.resume(run.id).reason
    threading.Timer(0.1, release.set).start()
    assert agent.resume(run.id).output == "done"
    assert posts == ["late", "next"]


@pytest.mark.parametrize("uses_own_event_loop", [False, True])
def test_thread_of_a_timed_out_async_write_is_not_duplicated(posts, uses_own_event_loop):
    def slow_post():
        time.sleep(0.3)
        posts.append("hi")

    @tool(timeout=0.05, reconcile=lambda: "posted" if posts else RETRY)
    async def post():
        await asyncio.to_thread(slow_post)

    agent = Agent(ScriptedModel(call("post"), "done"), tools=[post])
    run = asyncio.run(agent.arun("go")) if uses_own_event_loop else agent.run("go")
    assert (agent.resume(run.id).calls[0].result, posts) == ("posted", ["hi"])


def test_unknown_parameter_of_reconcile_is_rejected_when_the_agent_is_built(post):
    with pytest.raises(UsageError, match="txet"):
        Agent(ScriptedModel(), tools=[tool(reconcile=lambda txet: None)(post)])
