import pytest
from click.testing import CliRunner

from loopbook import Agent, tool
from loopbook.cli import loopbook
from loopbook.testing import ScriptedModel, call
from loopbook.views.web.data import describe_pending_items

MESSAGE = "Stop, do not refund"


@tool(approval=True)
def refund(): ...


def build_agent(topology="single"):
    agent = Agent(ScriptedModel(call("refund"), then="ok"), tools=[refund], name="billing")
    if topology == "single":
        return agent
    model = ScriptedModel(call("billing", task="t"), then="ok")
    return Agent(model, tools=[agent.as_tool(handoff=topology == "handoff")])


@pytest.mark.parametrize("method", ["send", "steer"])
@pytest.mark.parametrize("topology", ["single", "subagent", "handoff"])
def test_a_message_is_visible_before_the_decision(journal, topology, method):
    agent = build_agent(topology)
    agent.run("go", id="r")
    (agent.send if method == "send" else journal.steer)("r", MESSAGE)
    run = journal.run("r")
    assert run.messages[-1].text == MESSAGE
    [pending] = run.pending
    assert pending.messages == (MESSAGE,)
    assert journal.run(pending.run_id).pending == [pending]
    assert describe_pending_items(run)[0]["messages"] == (MESSAGE,)
    for command in (["show", "r"], ["ls"]):
        assert f"message: {MESSAGE}" in CliRunner().invoke(loopbook, command).output
    journal.deny(pending.id)
    run = agent.resume("r")
    receiver = run.children[0] if (topology, method) == ("handoff", "steer") else run
    assert [message.text for message in receiver.messages].count(MESSAGE) == 1


@pytest.mark.slow
def test_an_open_web_page_adds_the_message_to_the_pending_card(journal):
    from playwright.sync_api import expect
    from support.browser import launch_chromium, serve_ui

    build_agent("subagent").run("go", id="r")
    with launch_chromium() as browser, serve_ui(journal.location) as url:
        page = browser.new_page()
        page.goto(url)
        page.get_by_role("searchbox").wait_for()
        page.evaluate("location.hash = '#/inbox'")
        page.locator(".pending textarea").fill("draft")
        journal.steer("r", f"<b>{MESSAGE}</b>")
        expect(page.locator(".pending .messages dd")).to_have_text([f"<b>{MESSAGE}</b>"], timeout=30_000)
        expect(page.locator(".pending textarea")).to_have_value("draft")
