"""The inbox, the lists, live updates, the chat and forks, in a browser."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect
from support.browser import serve_in_process, start_ui_process
from support.server import ChatServer, by_step
from support.waiting import wait_until

from loopbook import Agent, Limits, Price, Usage, ask_user, tool
from loopbook.evals import Task, evaluate, read_tasks
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.slow

AGENT_SOURCE = """
import threading
from pathlib import Path
from loopbook import Agent, tool

def charge(cents: int) -> str:
    with open("charges.txt", "a") as file:
        file.write(f"{cents}\\n")
    threading.Event().wait()

@tool(approval=True)
def post(text: str) -> str:
    with open("posts.txt", "a") as file:
        file.write(f"{text}\\n")
    return "posted"

agent = Agent(tools=[charge, post])
"""


@tool(approval=True)
def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(effect="read")
def inspect(name: str) -> str:
    if name == "broken":
        raise ValueError("no such service")
    return "filler " * 200 + f"{name} is at the café"


class PausingModel(ScriptedModel):
    """Streams the first 16 characters of each reply, and the rest when `gate` is released."""

    def __init__(self, *replies):
        super().__init__(*replies)
        self.gate = threading.Semaphore(0)

    async def post(self, body, key, feed):
        chunks = []
        response = await super().post(body, key, chunks.append)
        feed(b"".join(chunks[:2]))
        assert await asyncio.to_thread(self.gate.acquire, timeout=100)
        feed(b"".join(chunks[2:]))
        return response


@pytest.fixture
def open_page(page, journal):
    """A function that starts a server, with an agent if one is given, and opens a route."""
    with ExitStack() as stack:

        def open_route(route, agent=None):
            sign_in(page, stack.enter_context(serve_in_process(journal, agent)), route)

        yield open_route


@pytest.fixture
def project(tmp_path):
    (tmp_path / "bot.py").write_text(AGENT_SOURCE)
    return tmp_path


def sign_in(page, link, route):
    page.goto(link)
    page.get_by_role("searchbox").wait_for()
    go_to(page, route)


def go_to(page, route):
    page.goto(f"{page.url.partition('#')[0]}#/{route}")


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def send_message(page, text):
    page.get_by_role("textbox", name="Chat").fill(text)
    page.keyboard.press("Enter")


@contextmanager
def start_command(directory, model, *arguments):
    command = [sys.executable, "-m", "loopbook", *arguments]
    with subprocess.Popen(command, cwd=directory, env=os.environ | model.env, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def run_command(directory, model, *arguments):
    with start_command(directory, model, *arguments) as process:
        return process.wait()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_killed_write_is_settled_in_the_inbox(page, open_page, journal, project, monkeypatch, signal_number):
    with ChatServer(by_step(call("charge", cents=5), "Charged.")) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        with start_command(project, model, "run", "bot.py", "Charge.", "--id", "r") as process:
            open_page("inbox")
            wait_until((project / "charges.txt").exists, timeout=100)
            expect(page.get_by_text("Nothing is waiting")).to_be_visible()
            process.send_signal(signal_number)
            process.wait()
        expect(page.locator(".pending")).to_contain_text("Write in doubt")
        expect(page.get_by_role("link", name="Inbox 1")).to_be_visible()
        assert page.locator(".stalled").count() == 0
        page.get_by_label("Its result").fill("receipt 7")
        click_button(page, "It happened")
        expect(page.locator(".outcome")).to_contain_text("is now done", timeout=100_000)
    assert journal.run("r").calls[0].result == "receipt 7"
    assert (project / "charges.txt").read_text() == "5\n"


@pytest.mark.only_on("sqlite", "postgres")
def test_chat_survives_a_kill_of_the_server_during_a_write(page, journal, project):
    with ChatServer(by_step(call("charge", cents=5), "Charged once.")) as model:
        location = os.environ["LOOPBOOK_JOURNAL"]
        with start_ui_process(location, "bot.py", cwd=project, **model.env) as (process, link):
            sign_in(page, link, "runs")
            page.get_by_role("link", name="Chat").click()
            send_message(page, "Charge.")
            wait_until((project / "charges.txt").exists)
            process.kill()
            expect(page.get_by_text("Disconnected")).to_be_visible()
        with start_ui_process(location, "bot.py", cwd=project, **model.env) as (process, link):
            sign_in(page, link, "inbox")
            click_button(page, "It happened")
            expect(page.locator(".outcome")).to_contain_text("is now done")
            process.terminate()
            assert process.wait() == 0
    assert journal.runs()[0].output == "Charged once."
    assert (project / "charges.txt").read_text() == "5\n"


def test_older_eval_is_the_baseline_of_a_comparison(page, open_page):
    tasks = [Task(f"Say {word}.", id=word, equals=word) for word in ("one", "two")]
    evaluate(Agent(ScriptedModel("one", "two")), tasks, id="old", concurrency=1)
    evaluate(Agent(ScriptedModel("one", "three")), tasks, id="new", concurrency=1)
    open_page("eval?id=old")
    page.get_by_label("Compare with").select_option(value="new")
    expect(page.locator("h1")).to_have_text("Regression")
    expect(page.locator(".totals")).to_contain_text("-50.0 points")
    expect(page.locator(".metrics").first.locator("dd")).to_contain_text(["old ", "new "])
    expect(page.locator(".metrics").first.locator(".muted")).to_contain_text([str(date.today().year)] * 2)


def test_killed_eval_is_shown_as_interrupted(page, open_page, project):
    (project / "tasks.yaml").write_text("- {prompt: Charge., contains: done}\n")
    with (
        ChatServer(by_step(call("charge", cents=5))) as model,
        start_command(project, model, "eval", "bot.py", "tasks.yaml", "--id", "e") as process,
    ):
        wait_until((project / "charges.txt").exists, timeout=100)
        open_page("eval?id=e")
        expect(page.locator(".title .badge")).to_have_text("running")
        process.kill()
        expect(page.locator(".title .badge")).to_have_text("interrupted")
    expect(page.locator("main")).to_contain_text("No process is running this eval, and it has 1 unfinished trial.")
    go_to(page, "inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.get_by_label("Eval trials").check()
    expect(page.locator(".pending")).to_contain_text("Write in doubt")


def test_cancel_of_a_run_that_has_just_finished_says_so(page, open_page, journal):
    model = PausingModel("Finished.")
    open_page("chat", Agent(model))
    send_message(page, "Go.")
    click_button(page, "Cancel")
    model.gate.release()
    expect(page.locator(".title .badge")).to_have_text("done")
    click_button(page, "Cancel the run")
    expect(page.locator(".outcome")).to_contain_text("Already done")
    assert journal.runs()[0].status == "done"


def test_approving_one_of_two_calls_reports_the_other(page, open_page, journal):
    open_page("chat", Agent(ScriptedModel([call("pay", cents=1), call("pay", cents=2)], "Both paid."), tools=[pay]))
    send_message(page, "Pay.")
    expect(page.locator(".pending")).to_have_count(2)
    click_button(page.locator(".pending").last, "Approve")
    expect(page.locator(".outcome")).to_contain_text("Another call needs a decision.")
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Edited arguments").fill('{"cents": 40}')
    click_button(page, "Approve with edits")
    expect(page.locator(".transcript")).to_contain_text("Both paid.")
    assert [tool_call.result.startswith("paid 2") for tool_call in journal.runs()[0].calls] == [False, True]
    assert "paid 40" in journal.runs()[0].calls[0].result


def test_stalled_runs_are_listed_with_resume_or_the_command(page, open_page, journal):
    def crash(_context):
        raise RuntimeError("bug")

    def build_agent(*replies, **options):
        return Agent(ScriptedModel(*replies, then="Finished."), tools=[pay, inspect], **options)

    build_agent(Reply("down", status=500)).run("Go.", id="failed")
    build_agent(call("inspect", name="a"), limits=Limits(steps=1)).run("Go.", id="stopped")
    journal.approve(build_agent(call("pay", cents=1)).run("Go.", id="decided").pending[0].id)
    with pytest.raises(RuntimeError):
        build_agent(prepare_step=crash).run("Go.", id="interrupted")
    build_agent(Reply("down", status=500), name="other").run("Go.", id="foreign")
    open_page("inbox", build_agent(limits=Limits(steps=1)))
    expect(page.locator(".stalled .origin a")).to_have_text(["foreign", "interrupted", "decided", "stopped", "failed"])
    expect(page.locator(".stalled code")).to_contain_text("loopbook resume foreign --agent=FILE.py:NAME")
    for run_id, label in [("failed", "Resume"), ("interrupted", "Resume"), ("stopped", "Resume with a limit of")]:
        card = page.locator(".stalled", has=page.get_by_role("link", name=run_id))
        card.get_by_role("button", name=label).click()
        expect(page.locator(".outcome", has_text=run_id)).to_contain_text("is now done")
    click_button(page.locator(".stalled", has_text="foreign"), "Cancel the run")
    expect(page.locator(".stalled .origin a")).to_have_text(["decided"])
    go_to(page, "run?id=decided")
    click_button(page, "Resume")
    expect(page.locator(".transcript")).to_contain_text("paid 1")


def test_search_opens_the_matching_call_and_finds_an_id_prefix(page, open_page):
    calls = [call("inspect", name=name) for name in ("db", "cache")]
    Agent(ScriptedModel(calls, "Checked."), tools=[inspect]).run("Check.", id="nightly-7")
    open_page("runs")
    page.get_by_role("searchbox").fill("CACHE is at the cafe")
    page.locator(".hit").click()
    expect(page.locator(".entry.selected")).to_have_attribute("data-key", "1.2")
    expect(page.locator(".entry.selected mark")).to_have_text("cache is at the café")
    expect(page.locator(".entry.selected mark")).to_be_in_viewport()
    page.go_back()
    page.get_by_role("searchbox").fill("night")
    page.get_by_role("link", name="nightly-7").click()
    expect(page.locator(".transcript")).to_contain_text("Checked.")


@pytest.mark.only_on("sqlite", "postgres")
def test_runs_are_sorted_and_filtered_and_counted_by_day(page, open_page, clock):
    def run_agent(run_id, input_tokens, seconds, tenant):
        def reply(_request):
            clock.advance(seconds)
            return Reply("Done.", usage=Usage(input_tokens, 0))

        model = ScriptedModel(call("inspect", name="broken"), reply, price=Price(input=1_000, output=0))
        Agent(model, tools=[inspect]).run("Go.", id=run_id, metadata={"tenant": tenant, "plan": "pro"})

    old_day = date.today() - timedelta(days=3)
    clock.advance(-3 * 86_400)
    run_agent("old", 2_000, 9, "a")
    clock.advance(3 * 86_400 - 60)
    run_agent("costly", 3_000, 1, "b")
    run_agent("cheap", 1_000, 5, "a")
    open_page("runs")
    run_ids = page.locator("a.item > :nth-child(2) .id")
    expect(run_ids).to_have_text(["cheap", "costly", "old"])
    for heading, expected_ids in [
        ("Cost", ["costly", "old", "cheap"]),
        ("Cost", ["cheap", "old", "costly"]),
        ("Duration", ["old", "cheap", "costly"]),
    ]:
        click_button(page, heading)
        expect(run_ids).to_have_text(expected_ids)
    page.get_by_label("Metadata").fill("tenant=a, plan=pro")
    expect(run_ids).to_have_text(["old", "cheap"])
    page.get_by_label("Period").select_option("dates")
    page.get_by_label("To", exact=True).fill(old_day.isoformat())
    expect(run_ids).to_have_text(["old"])
    page.reload()
    expect(run_ids).to_have_text(["old"])
    go_to(page, "stats")
    expect(page.locator("tr", has_text=old_day.isoformat()).locator("td")).to_contain_text(["1", "2", "0", "1 (100%)"])


def test_list_keeps_its_position_on_back(page, open_page):
    agent = Agent(ScriptedModel(then="Done."))
    for index in range(70):
        agent.run("Go.", id=f"run-{index:02}")
    open_page("runs")
    click_button(page, "Show more")
    row = page.get_by_role("link", name="run-05")
    row.scroll_into_view_if_needed()
    row_top = row.bounding_box()["y"]
    row.click()
    expect(page.locator(".transcript")).to_contain_text("Done.")
    page.go_back()
    expect(row).to_be_focused()
    assert row.bounding_box()["y"] == pytest.approx(row_top, abs=1)


def test_inbox_is_paged(page, open_page):
    agent = Agent(ScriptedModel(then=call("pay", cents=1)), tools=[pay])
    for index in range(23):
        agent.run("Pay.", id=f"run-{index:02}")
    open_page("inbox")
    expect(page.locator(".pending")).to_have_count(20)
    expect(page.get_by_role("link", name="Inbox 23")).to_be_visible()
    page.get_by_role("link", name="Newer items").click()
    expect(page.locator(".pending .origin a")).to_have_text(["run-20", "run-21", "run-22"])


def test_card_decided_elsewhere_names_the_author_and_keeps_typed_text(page, open_page, journal):
    agent = Agent(ScriptedModel(then=call("ask_user", question="Which?")), tools=[ask_user])
    answered_run = agent.run("Ask.", id="answered")
    agent.run("Ask.", id="cancelled")
    open_page("inbox")
    page.get_by_label("Your answer").first.fill("A long draft.")
    journal.answer(answered_run.pending[0].id, "The first.", by="ada")
    journal.cancel("cancelled", by="bob")
    expect(page.locator(".closed")).to_contain_text(["Answered by ada", "cancelled by bob"])
    expect(page.get_by_label("Your answer")).to_have_value("A long draft.")
    assert page.get_by_role("button", name="Answer", exact=True).count() == 0


def test_updates_are_pushed_to_more_tabs_than_the_connection_limit(page, open_page):
    open_page("runs")
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        tab.goto(page.url)
        expect(tab.get_by_text("No runs yet")).to_be_visible()
    Agent(ScriptedModel("Done.")).run("Go.", id="pushed")
    for tab in tabs:
        expect(tab.get_by_role("link", name="pushed")).to_be_visible(timeout=20_000)  # before the periodic refresh


@pytest.mark.only_on("sqlite", "postgres")
def test_chat_streams_text_and_keeps_following_after_an_approval(page, open_page):
    long_answer = "Payment is done." + "\n\nA paragraph." * 60 + "\n\nThe last line."
    model = PausingModel(Reply("I will pay this. Please approve.", [call("pay", cents=5)]), long_answer, "Welcome.")
    open_page("chat", Agent(model, tools=[pay]))
    send_message(page, "Pay.")
    transcript = page.locator(".transcript")
    expect(transcript).to_contain_text("I will pay this.")
    page.reload()
    expect(transcript).to_contain_text("I will pay this.")
    expect(transcript).not_to_contain_text("Please approve.")
    model.gate.release()
    click_button(page, "Approve")
    expect(transcript).to_contain_text("Payment is done.")
    model.gate.release()
    expect(page.locator(".title .badge")).to_have_text("done")
    expect(page.locator(".entry").last).to_be_in_viewport()
    model.gate.release()
    send_message(page, "Thanks.")
    expect(transcript.get_by_text("Welcome.")).to_be_in_viewport()
    expect(page.locator(".outcome")).to_have_count(0)


@pytest.mark.parametrize("server_arguments", [["bot.py"], []])
def test_fork_with_another_message_and_model_is_shown_beside_its_source(page, journal, project, server_arguments):
    def reply(request):
        last_message = request["messages"][-1]
        if last_message["content"] == "Post it.":
            return call("post", text=f"from {request['model']}")
        return f"{request['model']} read {last_message['content']}"

    with ChatServer(reply) as model:
        assert run_command(project, model, "run", "bot.py", "Hello.", "--id", "r") == 0
        assert run_command(project, model, "send", "r", "Again.") == 0
        with start_ui_process(journal.location, *server_arguments, cwd=project, **model.env) as (_, link):
            sign_in(page, link, "run?id=r&at=2")
            click_button(page, "Fork at step 2")
            message_input = page.get_by_label("Message before this step")
            expect(message_input).to_have_value("Again.")
            message_input.fill("Post it.")
            page.get_by_label("Model", exact=True).fill("nowhere:model")
            click_button(page, "Fork")
            expect(page.get_by_role("alert")).to_contain_text("nowhere")
            assert len(journal.runs()) == 1
            page.get_by_label("Model", exact=True).fill("openai-chat:other")
            click_button(page, "Fork")
            columns = page.locator(".side-by-side > section")
            click_button(columns.last, "Approve")
            expect(columns).to_contain_text(["test read Again.", "other read posted"], timeout=100_000)
            wait_until(lambda: journal.runs()[0].status == "done")
    assert (project / "posts.txt").read_text() == "from other\n"


def test_run_is_added_to_a_task_file_inside_the_working_directory(page, open_page, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Agent(ScriptedModel("It is 42.")).run("What is it?", id="r")
    open_page("run?id=r")
    click_button(page, "Add to tasks")
    page.get_by_label("Check", exact=True).select_option("contains")
    page.get_by_label("Value of the check").fill("42")
    page.get_by_label("Task file", exact=True).fill("../tasks.yaml")
    click_button(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("must be inside")
    page.get_by_label("Task file", exact=True).fill("tasks.yaml")
    click_button(page, "Add")
    expect(page.locator("dialog")).to_contain_text("Added to")
    assert read_tasks("tasks.yaml") == [Task("What is it?", contains="42")]
    assert not (tmp_path / "tasks.yaml").exists()
