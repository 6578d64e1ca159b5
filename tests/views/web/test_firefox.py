"""One pass through every view in Firefox."""

import asyncio

import pytest
from support.browser import serve_in_process
from support.firefox import ENTER_KEY, open_firefox_tab

from loopbook import Agent, tool
from loopbook.evals import Task, evaluate
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

ANSWER = "| Item | Cents |\n|---|---|\n| Tea | 5 |\n\n```python\nprint('paid')\n```"


@tool(approval=True)
def pay(cents: int) -> str:
    return "receipt 7"


async def visit_every_view(link, profile_directory):
    async with open_firefox_tab(profile_directory) as tab:
        await tab.open_url(link)
        await tab.click_element("nav a", "Chat")
        await tab.click_element(".composer textarea")
        await tab.type_text(f"Pay for the tea.{ENTER_KEY}")
        await tab.wait_for_element(".run .pending")
        await tab.click_element("nav a", "Inbox1")
        await tab.click_element(".inbox-section button", "Approve")
        await tab.wait_for_element(".outcome", "is now done")
        await tab.click_element("nav a", "Runs")
        await tab.click_element("input[type=search]")
        await tab.type_text("receipt")
        await tab.wait_for_element(".hit mark", "receipt")
        await tab.click_element(".hit")
        await tab.wait_for_element(".entry.selected mark", "receipt")
        await tab.wait_for_element(".transcript td", "Tea")
        await tab.wait_for_element(".lane .bar")
        for label, selector in [("Requests", ".request"), ("Plots", ".chart"), ("Transcript", ".entry")]:
            await tab.click_element(".tabs a", label)
            await tab.wait_for_element(selector)
        await tab.click_element(".entry[data-key='2'] header strong")
        await tab.click_element(".entry.selected button", "Fork")
        await tab.click_element("dialog button", "Fork")
        await tab.wait_for_element(".side-by-side > :first-child", "Tea")
        await tab.wait_for_element(".side-by-side > :last-child", "Another answer.")
        for label, expected_text in [("Stats", "Request errors"), ("Evals", "1 of 1 passed")]:
            await tab.click_element("nav a", label)
            await tab.wait_for_element("main", expected_text)
        assert tab.errors == []


def test_every_view_works(journal, tmp_path):
    evaluate(Agent(ScriptedModel("one")), [Task("Say one.", equals="one")], id="e")
    agent = Agent(ScriptedModel(call("pay", cents=5), ANSWER, "Another answer."), tools=[pay])
    with serve_in_process(journal, agent) as link:
        asyncio.run(visit_every_view(link, tmp_path))
    assert [run.output for run in journal.runs()] == ["Another answer.", ANSWER, "one"]
