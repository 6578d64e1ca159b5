"""Drafts, stale state, the inputs of a fork and the order of a handoff, in a browser."""

import json

import pytest
from playwright.sync_api import expect
from support.browser import serve_in_process

from loopbook import Agent, Deferred, ToolContext, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


@tool(approval=True)
def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(effect="read")
def echo(text: str) -> str:
    return text


def quote_last_message(request):
    return f"Read {request['messages'][-1]['content']}"


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_typed_text_outlives_navigation_a_reload_and_a_restart(page, journal, open_route):
    Agent(ScriptedModel(call("pay", cents=1)), tools=[pay]).run("Pay.", id="r")
    open_route("run?id=r")
    page.get_by_label("Reason").fill("A reason.")
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Edited arguments").fill('{"cents": 2}')
    click_button(page, "Steer")
    page.get_by_label("Message").fill("A hint.")
    page.keyboard.press("Escape")

    token = page.evaluate("localStorage.token")
    page.evaluate("localStorage.token = 'expired'")
    page.reload()
    expect(page.get_by_text("This page needs its token")).to_be_visible()
    page.goto(f"{page.url.partition('#')[0]}#token={token}")
    click_button(page, "Steer")
    expect(page.get_by_label("Message")).to_have_value("A hint.")
    click_button(page, "Close")

    open_route("inbox")
    expect(page.get_by_label("Reason")).to_have_value("A reason.")
    expect(page.get_by_label("Edited arguments")).to_be_visible()
    click_button(page, "Approve with edits")
    expect(page.locator(".outcome")).to_contain_text("Approved")
    assert json.loads(journal.run("r").events[-1].arguments) == {"cents": 2}
    assert page.evaluate("Object.keys(sessionStorage).filter(key => key.startsWith('draft'))") == ["draft steer r"]


def test_page_keeps_updating_after_a_read_that_took_an_hour(page, open_route):
    agent = Agent(ScriptedModel("First.", "Second."))
    agent.run("Go.", id="r")

    def advance_time(route):
        page.evaluate("const now = performance.now.bind(performance); performance.now = () => now() + 3_600_000; null")
        route.continue_()

    page.route("**/api/run?*", advance_time, times=1)
    open_route("run?id=r")
    expect(page.locator(".transcript")).to_contain_text("First.")
    agent.send("r", "Again.")
    expect(page.locator(".transcript")).to_contain_text("Second.")


def test_dialog_closes_with_its_view(page, open_route):
    Agent(ScriptedModel(call("pay", cents=1)), tools=[pay]).run("Pay.", id="r")
    open_route("run?id=r")
    click_button(page, "Cancel")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_outcome_stops_asking_for_a_resume_that_has_happened(page, open_route):
    agent = Agent(ScriptedModel(call("pay", cents=1), "Paid."), tools=[pay])
    agent.run("Pay.", id="r")
    open_route("run?id=r")
    click_button(page, "Approve")
    expect(page.locator(".outcome")).to_contain_text("loopbook resume r")
    agent.resume("r")
    expect(page.locator(".outcome")).to_have_text("Approved: pay. r is now done")


def test_chat_keeps_text_that_is_typed_while_a_message_is_sent(page, journal):
    held_routes = []
    with serve_in_process(journal, Agent(ScriptedModel(then=quote_last_message))) as link:
        page.goto(link)
        page.get_by_role("link", name="Chat").click()
        chat_input = page.get_by_role("textbox", name="Chat")
        page.route("**/api/act?", lambda route: held_routes.append(route))
        for next_text in ("", "second"):
            chat_input.fill("first")
            with page.expect_request("**/api/act?"):
                chat_input.press("Enter")
            page.keyboard.type(next_text)
            expect(chat_input).to_have_value(next_text)
            if not next_text:
                held_routes.pop().abort()
                expect(chat_input).to_have_value("first")
        held_routes.pop().continue_()
        expect(page.locator(".transcript")).to_contain_text("Read first")
        expect(chat_input).to_be_focused()
        expect(chat_input).to_have_value("second")
        page.reload()
        expect(chat_input).to_have_value("second")
        page.go_back()
        expect(page.get_by_placeholder("Start a conversation")).to_have_value("")


def test_run_that_is_deleted_while_open_says_so(page, journal, open_route):
    Agent(ScriptedModel(call("pay", cents=1)), tools=[pay]).run("Pay.", id="r")
    open_route("run?id=r")
    page.get_by_label("Reason").fill("A reason.")
    journal.delete("r")
    expect(page.locator(".title .badge")).to_have_text("deleted")
    expect(page.locator(".closed")).to_contain_text("The run has been deleted.")
    expect(page.get_by_label("Reason")).to_have_value("A reason.")
    expect(page.locator(".actions").get_by_role("button")).to_have_count(0)


def test_deferred_call_that_is_completed_elsewhere_names_the_author(page, journal, open_route):
    def render() -> str:
        raise Deferred

    run = Agent(ScriptedModel(call("render")), tools=[render]).run("Render.")
    open_route("inbox")
    expect(page.locator(".pending")).to_be_visible()
    journal.complete(run.pending[0].key, result="ok", by="ada")
    expect(page.locator(".closed")).to_contain_text("Marked as done by ada")


def test_fork_replaces_the_prompt_and_repeats_no_copied_message(page, journal):
    @tool(effect="read")
    def steer(context: ToolContext) -> str:
        journal.steer(context.run_id, "Hurry.")
        return "ok"

    agent = Agent(ScriptedModel(call("steer"), then=quote_last_message), tools=[steer])
    agent.run("Old.", id="r")
    with serve_in_process(journal, agent) as link:
        page.goto(link)
        page.get_by_role("link", name="Old.").click()
        fork_column = page.locator(".side-by-side > section").last

        page.locator(".entry[data-key='2']").hover()
        click_button(page, "Fork at step 2")
        click_button(page, "Fork")
        expect(fork_column.locator(".title .badge")).to_have_text("done")
        assert journal.runs()[0].request(2).count(b"Hurry.") == 1

        page.go_back()
        page.locator(".entry[data-key='1']").hover()
        click_button(page, "Fork at step 1")
        expect(page.get_by_label("Prompt")).to_have_value("Old.")
        page.get_by_label("Prompt").fill("New.")
        click_button(page, "Fork")
        expect(fork_column.locator(".entry > header > strong")).to_have_text(["Prompt", "Forked", "Step 1", "Done"])
        expect(fork_column).to_contain_text("Read New.")
        expect(fork_column).not_to_contain_text("copied")
        assert b"Old." not in journal.runs()[0].request(1)


def test_reply_after_a_handoff_follows_its_message(page, open_route):
    billing = Agent(ScriptedModel("First reply.", "Second reply.", "Third reply."), name="billing")
    agent = Agent(ScriptedModel(call("billing", task="Help.")), tools=[billing.as_tool(handoff=True)])
    agent.run("Help.", id="r")
    agent.send("r", "Second question.")
    agent.send("r", "Third question.")
    open_route("run?id=r")
    expect(page.locator(".transcript .prose .content-body")).to_have_text(
        ["Help."] * 3 + ["First reply.", "Second question.", "Second reply.", "Third question.", "Third reply."]
    )


def test_terminal_codes_are_interpreted_in_a_result_and_shown_in_arguments(page, open_route):
    text = "\x1b]8;;file:///a\x1b\\name\x1b]8;;\x07 \x1b[31mred\x1b(B\x1b[m"
    Agent(ScriptedModel(call("echo", text=text), "Done."), tools=[echo]).run("Go.", id="r")
    open_route("run?id=r")
    expect(page.locator(".result pre")).to_have_text("name red")
    expect(page.locator(".args")).to_contain_text("U+001B[31mred")
