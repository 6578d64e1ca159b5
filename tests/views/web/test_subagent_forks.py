"""Forking the run of a sub-agent, through the web API and in a browser."""

import json
import shlex
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest
from support.browser import serve_in_process
from support.server import ChatServer

from loopbook import Agent, Limits, ToolContext, workflow
from loopbook.testing import ScriptedModel, call

AGENT_SOURCE = """
from loopbook import Agent, workflow

def post(text: str) -> str:
    return "posted"

def build_clerk():
    return Agent(tools=[post], name="clerk")

clerk = build_clerk()

@workflow
async def visible(flow, task: str) -> str:
    return await flow.run_agent("ask", clerk, task)

@workflow
async def hidden(flow, task: str) -> str:
    return await flow.run_agent("ask", build_clerk(), task)
"""


def post(text: str, context: ToolContext) -> str:
    return f"posted {text} for {context.deps} on {context.resources}"


def reply_as_clerk(request):
    message = request["messages"][-1]
    return f"Clerk: {message['content']}" if message["role"] == "tool" else call("post", text=message["content"])


def build_clerk(**settings):
    return Agent(ScriptedModel(then=reply_as_clerk), tools=[post], **settings)


def build_caller(subagent_tool, **settings):
    model = ScriptedModel(call(subagent_tool.name, task="a"), "Delegated.")
    return Agent(model, tools=[subagent_tool], **settings)


def post_action(link, **action):
    url, _, token = link.partition("#token=")
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(f"{url}api/act", json.dumps(action).encode(), headers)) as response:
        return json.load(response)


def get_leaf_id(journal):
    return list(journal.run("top").walk_tree())[-1].id


def list_tree_events(journal):
    return [run.events for run in journal.run("top").walk_tree()]


@pytest.mark.journal_contract
@pytest.mark.parametrize("handoff", [False, True])
def test_server_forks_a_nested_subagent_although_all_agents_have_the_default_name(journal, handoff):
    middle = build_caller(build_clerk().as_tool(name="clerk", handoff=handoff))
    root = build_caller(middle.as_tool(name="middle", handoff=handoff), resources=lambda context: "the board")
    root.run("Go.", id="top", deps="ann", metadata={"tenant": "acme"})
    original_events = list_tree_events(journal)
    with serve_in_process(journal, root) as link:
        fork_id = post_action(link, verb="fork", id=get_leaf_id(journal), prompt="b")["run"]
        [item] = journal.wait(fork_id, timeout=30).pending
        assert (item.kind, item.run_id, journal.run("top").pending) == ("approval", fork_id, [])
    with serve_in_process(journal, root) as link:  # another server, which has only the journal to find the sub-agent
        journal.approve(item.id)
        post_action(link, verb="resume", id=fork_id)
        fork = journal.wait(fork_id, timeout=30)
        assert fork.output == "Clerk: posted b for ann on the board"
        second_id = post_action(link, verb="fork", id=fork_id, prompt="c")["run"]
        assert journal.wait(second_id, timeout=30).pending[0].args == {"text": "c"}
    assert list_tree_events(journal) == original_events
    assert (fork.view.started.parent, fork.view.started.handoff) == (None, False)
    assert [run.id for run in journal.runs(metadata={"tenant": "acme"})] == [second_id, fork_id, "top"]
    assert journal.delete("top") == ["top", fork_id, second_id]


@pytest.mark.journal_contract
def test_subagent_resumes_its_fork_and_the_source_tree_outlives_the_fork(journal):
    clerk = build_clerk(name="clerk")
    build_caller(clerk.as_tool()).run("Go.", id="top")
    original_events = list_tree_events(journal)
    fork = journal.fork(get_leaf_id(journal), 1)
    assert clerk.resume(fork.id).output == "Clerk: posted a for None on None"
    assert journal.delete(fork.id) == [fork.id]
    assert list_tree_events(journal) == original_events


def test_fork_is_bound_by_the_limits_of_the_root_agent(journal):
    root = build_caller(build_clerk(name="clerk").as_tool())
    root.run("Go.", id="top")
    with serve_in_process(journal, root.using(limits=Limits(tokens=1))) as link:
        fork_id = post_action(link, verb="fork", id=get_leaf_id(journal))["run"]
        assert journal.wait(fork_id, timeout=30).reason_code == "token_limit"


@pytest.mark.parametrize(("other_name", "state"), [("other", "started"), ("clerk", "needs_agent")])
def test_agent_of_a_workflow_is_found_unless_its_name_is_ambiguous(journal, other_name, state):
    clerk = build_clerk(name="clerk")
    other = Agent(ScriptedModel("Hello."), name=other_name)

    @workflow
    async def nightly(flow) -> str:
        await flow.run_agent("first", other, "a")
        return await flow.run_agent("second", clerk, "a")

    nightly.run(id="top")
    leaf_id = get_leaf_id(journal)
    with serve_in_process(journal, nightly.agent) as link:
        outcome = post_action(link, verb="fork", id=leaf_id)
        assert outcome["state"] == state
        if state == "started":
            assert journal.wait(outcome["run"], timeout=30).pending[0].tool == "post"
        else:
            assert outcome["command"].startswith(f"loopbook fork {leaf_id} 0 --agent=FILE.py:NAME --journal")
            assert len(journal.runs()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("workflow_name", ["visible", "hidden"])
def test_fork_continues_from_the_launch_of_the_root_run_or_with_the_command(
    journal, tmp_path, monkeypatch, workflow_name
):
    def run_command(*arguments):
        command = [sys.executable, "-m", "loopbook", *arguments, "--json", "--journal", journal.location]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=False).stdout)["id"]

    (tmp_path / "bot.py").write_text(AGENT_SOURCE)
    with ChatServer(reply_as_clerk) as model, serve_in_process(journal) as link:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        run_command("run", f"bot.py:{workflow_name}", "a", "--id", "top")
        outcome = post_action(link, verb="fork", id=get_leaf_id(journal), model="openai-chat:other")
        if workflow_name == "visible":
            fork_id = outcome["run"]
        else:
            assert (outcome["state"], len(journal.runs())) == ("needs_agent", 1)
            fork_id = run_command(*shlex.split(outcome["command"].replace("FILE.py:NAME", "bot.py:clerk"))[1:])
        journal.approve(journal.wait(fork_id, timeout=60).pending[0].id)
        run_command("resume", fork_id)
    fork = journal.run(fork_id)
    assert (fork.output, json.loads(fork.request(2))["model"]) == ("Clerk: posted", "other")


@pytest.mark.slow
def test_step_of_a_subagent_is_forked_and_shown_beside_its_source(page, journal):
    from playwright.sync_api import expect

    root = build_caller(build_clerk(name="clerk").as_tool())
    root.run("Go.", id="top")
    with serve_in_process(journal, root) as link:
        page.goto(link)
        page.get_by_role("searchbox").wait_for()
        page.goto(f"{link.partition('#')[0]}#/run?id=top&at=1.0/1")
        page.get_by_role("button", name="Fork clerk at step 1").click()
        page.get_by_label("Prompt").fill("b")
        page.get_by_role("button", name="Fork", exact=True).click()
        columns = page.locator(".side-by-side > section")
        columns.last.get_by_role("button", name="Approve", exact=True).click()
        expect(columns).to_contain_text(["Clerk: posted a", "Clerk: posted b"])
        page.goto(f"{link.partition('#')[0]}#/run?id={journal.runs()[0].id}")
        expect(page.locator("main")).to_contain_text(f"forked from {get_leaf_id(journal)}")
        expect(page.locator("main")).not_to_contain_text("called by")
