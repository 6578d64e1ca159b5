import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from support.browser import serve_ui
from support.server import ChatServer, by_step

from loopbook import Agent, Context, Deferred, InDoubt, Limits, ask_user, tool, workflow
from loopbook.evals import Score, Task, evaluate, rescore
from loopbook.testing import Reply, ScriptedModel, call

pytestmark = pytest.mark.slow

AGENT_SOURCE = """
from pathlib import Path
from loopbook import Agent, Deferred, tool

@tool(approval=True)
def post(text: str) -> str:
    Path("posted.txt").write_text(text)
    return "posted"

agent = Agent(tools=[post])
"""


@tool(effect="read")
def inspect(name: str) -> str:
    if name == "broken":
        raise ValueError("no such service")
    return f"{name} is fine é😀 " + "and so on " * 200 + "THE END"


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def run_supervisor():
    worker = Agent(ScriptedModel(call("inspect", name="cache"), "The cache is fine."), tools=[inspect], name="worker")
    calls = [call("inspect", name="db"), call("inspect", name="broken"), call("worker", task="Check the cache.")]
    return Agent(ScriptedModel(calls, "All checked."), tools=[inspect, worker.as_tool()]).run("Check.", id="a b/#?&é")


def download_file(page, click):
    with page.expect_download() as download:
        click()
    return download.value.path().read_bytes()


@pytest.mark.parametrize("agent_file_exists", [True, False])
def test_approval_resumes_the_run_or_reports_the_load_error(page, journal, tmp_path, agent_file_exists):
    (tmp_path / "poster.py").write_text(AGENT_SOURCE)
    with ChatServer(by_step(call("post", text="All well."), "Posted.")) as model:
        command = [sys.executable, "-m", "loopbook", "run", "poster.py:agent", "Post.", "--id", "r"]
        assert subprocess.run(command, cwd=tmp_path, env=os.environ | model.env, input="").returncode == 3
        if not agent_file_exists:
            (tmp_path / "poster.py").unlink()
        with serve_ui(journal.location, **model.env) as link:
            page.goto(link)
            page.get_by_role("link", name="Inbox 1").click()
            expect(page.locator(".pending")).to_contain_text("All well.")
            assert not (tmp_path / "posted.txt").exists()
            click_button(page, "Approve")
            outcome = page.locator(".outcome")
            if agent_file_exists:
                expect(outcome).to_contain_text("The run was resumed.")
                expect(outcome).to_contain_text("is now done")
                assert (tmp_path / "posted.txt").read_text() == "All well."
            else:
                expect(outcome).to_contain_text("could not continue")
                expect(outcome).to_contain_text("poster.py")
                expect(outcome.locator("code")).to_contain_text("loopbook resume")


def test_new_pending_items_appear_without_losing_typed_text(page, open_route, journal):
    def refund() -> str:
        raise InDoubt("connection lost")

    open_route("inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    Agent(ScriptedModel(call("ask_user", question="Which?")), tools=[ask_user]).run("Ask.", id="q")
    page.get_by_label("Your answer").fill("The second.")
    Agent(ScriptedModel(call("refund")), tools=[refund]).run("Refund.", id="d")
    click_button(page, "It happened")
    expect(page.locator(".outcome code")).to_contain_text("loopbook resume d --agent=FILE.py:NAME")
    click_button(page, "Answer")
    expect(page.locator(".outcome")).to_have_count(2)
    assert [journal.run(id).calls[0].result for id in "qd"] == ["The second.", "Done."]


def test_approval_shows_exact_arguments_and_invisible_characters(page, open_route):
    @tool(approval=True, preview=lambda: "@@ -1 +1 @@\n-old\n+new\u200b\n")
    def write(path: str, text: str, size: int) -> None: ...

    arguments = {"path": "a\u202eb\u00a0c\U000e0041\r", "text": "x" * 9_000 + "!", "size": 2**60 + 1}
    Agent(ScriptedModel(call("write", **arguments)), tools=[write]).run("Write.")
    open_route("inbox")
    expect(page.locator(".pending .code-points")).to_have_text(["U+202E", "U+00A0", "U+E0041 U+000D", "U+200B"])
    for expected_text in (arguments["text"], str(arguments["size"])):
        expect(page.locator(".pending")).to_contain_text(expected_text)
    expect(page.locator(".line.removed")).to_have_text("-old")


@pytest.fixture
def recording_server():
    """A server that records each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(f"{self.path} {self.headers}")
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_markup_in_stored_text_is_inert_and_loads_nothing(page, open_route, recording_server, tmp_path):
    image_url = f"{recording_server.url}/a"
    markup = f"</script><!--<script>ran=1</script><img src={image_url} onerror=ran=1> ![]({recording_server.url}/b)"

    @tool(effect="read")
    def echo(text: str) -> str:
        return text

    @tool(approval=True, preview=lambda text: text)
    def send(text: str) -> None: ...

    model = ScriptedModel(Reply(markup, [call("echo", text=markup), call(markup)]), call("send", text=markup))
    Agent(model, tools=[echo, send], name=markup).run(markup, id="r")
    evaluate(Agent(ScriptedModel("x"), name=markup), [Task(markup)], id="e", scorers=[lambda _: Score(False, markup)])

    def assert_text_is_inert():
        expect(page.locator("main")).to_contain_text(markup.partition(" ![]")[0])
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("window.ran") is None

    def assert_policy_is_enforced():
        load = "url => new Promise(done => Object.assign(new Image(), {onerror: () => done()}).src = url)"
        page.evaluate(load, f"{recording_server.url}/c")
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")

    eval_routes = ("evals", "eval?id=e", "comparison?before=e&id=e")
    for route in (*eval_routes, "runs", "runs?q=onerror", "inbox", "stats", "run?id=r&tab=requests&n=2", "run?id=r"):
        open_route(route)
        page.reload()
        assert_text_is_inert()
    assert_policy_is_enforced()
    click_button(page, "Export")
    (tmp_path / "r.html").write_bytes(download_file(page, lambda: click_button(page, "Download")))
    page.goto((tmp_path / "r.html").as_uri())
    assert_text_is_inert()
    assert page.get_by_role("button", name="Approve").count() == 0
    assert_policy_is_enforced()
    assert recording_server.requests == []


def test_link_restores_the_selected_row_and_omits_the_token(page, open_route, browser, recording_server):
    run_supervisor()
    page.get_by_role("searchbox").fill("CACHE is fine")
    page.locator(".hit", has_text="step 1 · tool worker").click()
    expect(page.locator(".entry.selected")).to_have_attribute("data-key", "1.3")
    page.locator(".lane[data-key='1.3/1.1']").click()
    link = page.url
    token = page.evaluate("localStorage.token")
    assert token not in link
    page.reload()
    expect(page.locator(".entry.selected")).to_contain_text("cache is fine")
    with browser.new_context() as new_context:
        new_page = new_context.new_page()
        new_page.goto(link)
        expect(new_page.locator("main")).to_contain_text("needs its token")
        new_page.goto(f"{link.partition('#')[0]}#token={token}")
        expect(new_page.locator(".entry.selected")).to_contain_text("cache is fine")
    with page.expect_navigation():
        page.evaluate("url => location.assign(url)", recording_server.url)
    assert recording_server.requests
    assert not any(word in "".join(recording_server.requests) for word in (token, "Cookie", "Referer"))


def test_steps_of_a_workflow_are_shown_by_name(page, open_route):
    clerk = Agent(ScriptedModel(call("inspect", name="cache"), "The cache is fine."), tools=[inspect], name="clerk")

    @workflow
    async def nightly(flow):
        await flow.step("check-db", inspect, "db")
        await flow.run_agent("check-cache", clerk, "Check the cache.")
        await flow.wait_for_event("signed-off")

    open_route(f"run?id={nightly.run().id}")
    for view in (".transcript", ".waterfall"):
        for title in ("check-db: inspect", "check-cache: clerk", "signed-off: wait_for_event"):
            expect(page.locator(view)).to_contain_text(title)
    expect(page.locator(".transcript")).to_contain_text("The cache is fine.")


def test_keyboard_shortcuts_navigate_all_views(page, open_route):
    run_supervisor()
    page.locator("a.item").wait_for()
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    page.locator(".entry").first.wait_for()
    page.keyboard.press("e")
    expect(page.locator(".entry.selected")).to_contain_text("no such service")
    page.keyboard.press("k")
    page.locator(".entry.selected").get_by_role("button", name="Show all").press("Enter")
    expect(page.locator(".entry.selected")).to_contain_text("THE END")
    page.keyboard.press("2")
    expect(page.get_by_text("This is the first step")).to_be_visible()
    page.keyboard.press("j")
    expect(page.locator(".change h3")).to_have_text("messages+4")
    page.keyboard.press("3")
    expect(page.locator(".chart").first.locator(".bars a")).to_have_count(2)
    page.keyboard.press("d")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_running_run_is_updated_steered_and_cancelled(page, open_route, journal):
    gates = {name: threading.Event() for name in "abc"}

    @tool(effect="read")
    def wait(gate: str) -> str:
        gates[gate].wait(100)
        return f"through {gate}"

    model = ScriptedModel([call("wait", gate="a"), call("wait", gate="b")], call("wait", gate="c"))
    worker = threading.Thread(target=Agent(model, tools=[wait]).run, args=("Wait.",), daemon=True)
    worker.start()
    page.locator("a.item", has_text="running").click()
    gates["b"].set()
    expect(page.get_by_text("through b")).to_be_visible()
    get_bar_bounds = "key => document.querySelector(`[data-key='${key}'] .bar`).getBoundingClientRect().toJSON()"
    first_bar = page.evaluate(get_bar_bounds, "1.1")
    second_bar = page.evaluate(get_bar_bounds, "1.2")
    assert first_bar["left"] <= second_bar["left"] <= first_bar["right"]
    click_button(page, "Steer")
    page.get_by_label("Message").fill("Hurry.")
    click_button(page, "Send")
    expect(page.locator(".outcome")).to_contain_text("is live")
    gates["a"].set()
    page.locator(".entry[data-key='2.1']").wait_for()
    assert model.requests[1]["messages"][-1]["content"] == "Hurry."
    click_button(page, "Cancel")
    click_button(page, "Cancel the run")
    expect(page.locator(".title .badge")).to_have_text("cancelled")
    gates["c"].set()
    worker.join()


def test_export_contains_the_exact_bytes_across_a_compaction(page, tmp_path):
    model = ScriptedModel(*(call("inspect", name=f"s{index}") for index in range(14)), then="Done.")
    run = Agent(model, tools=[inspect], context=Context(budget=6_000)).run("Look.", id="r")
    assert any(event.kind == "compacted" for event in run.events)
    subprocess.run([sys.executable, "-m", "loopbook", "ui", "--export", "r"], cwd=tmp_path, check=True)
    file_url = (tmp_path / "r.html").as_uri()
    page.goto(file_url)
    page.get_by_role("button", name="Show all").first.click()
    expect(page.get_by_text("THE END")).to_be_visible()
    for number in range(1, len(run.view.request_seqs) + 1):
        page.goto(f"{file_url}#/run?id=r&tab=requests&n={number}&show=bytes")
        expect(page.get_by_label("Request", exact=True)).to_have_value(str(number))
        assert page.locator("pre.body").text_content().encode() == run.request(number)
    page.get_by_role("link", name="Raw response").click()
    expect(page.locator("pre.body")).to_contain_text("finish_reason")
    assert download_file(page, lambda: click_button(page, "Download")) == run.response(number)


def test_long_run_renders_only_rows_near_the_viewport(page, open_route):
    model = ScriptedModel(*(call("inspect", name=f"s{index}") for index in range(600)), "Done.")
    Agent(model, tools=[inspect], limits=Limits(steps=601)).run("Look.", id="r")
    open_route("run?id=r&at=400.1")
    expect(page.locator(".entry.selected")).to_contain_text("s399 is fine")
    expect(page.locator(".entry.selected")).to_be_in_viewport()
    expect(page.locator(".lane[aria-current]")).to_be_in_viewport()
    assert page.locator(".entry").count() < 700
    assert page.locator(".lane").count() < 50


def test_evals_are_listed_compared_and_linked_to_failed_runs(page, open_route):
    tasks = [Task(f"Say {word}.", id=word, equals=word) for word in ("one", "two")]
    page.keyboard.press("v")
    expect(page.locator("main")).to_contain_text("No evals yet")
    evaluate(Agent(ScriptedModel("one", "two")), tasks, id="old", concurrency=1)
    evaluate(Agent(ScriptedModel("one", "three")), tasks, id="new #&é", concurrency=1)
    page.get_by_role("link", name="1 of 2 passed").click()
    expect(page.locator(".totals")).to_contain_text("50% 9% to 91%")
    expect(page.locator(".task header")).to_have_text(["two0/1", "one1/1"])
    page.get_by_label("Compare with").select_option(value="old")
    expect(page.locator(".totals")).to_contain_text("-50.0 points")
    page.get_by_role("link", name="After, #1 failed: the answer is 'three'").click()
    expect(page.locator(".title")).to_contain_text("new #&é/two/1")
    page.go_back()
    page.get_by_role("link", name="new #&é").click()
    expect(page.locator(".totals")).to_contain_text("1 failed")
    rescore("new #&é", [tasks[0], Task("Say two.", id="two", equals="three")])  # adds no event to the journal
    expect(page.locator(".totals")).to_contain_text("2 passed")


def test_views_fit_a_mobile_viewport(page, open_route):
    run_supervisor()
    evaluate(Agent(ScriptedModel(then="x")), [Task("p" * 300, id="t" * 80, equals="y" * 99)], id="e" * 80, repeats=12)
    page.set_viewport_size({"width": 360, "height": 740})
    run = "run?id=a+b%2F%23%3F%26%C3%A9"
    selector_by_route = {"runs": "a.item", "stats": "table", run: ".entry", f"{run}&tab=requests": ".request .body"}
    selector_by_route |= {"evals": "a.eval", "eval?id=e": ".notice", "comparison?before=e&id=e": ".trials.number"}
    for route, selector in selector_by_route.items():
        open_route(route)
        page.locator(selector).first.wait_for()
        assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth"), route


def test_inbox_filters_by_metadata_edits_arguments_and_completes_a_deferred_call(page, journal, open_route):
    @tool(approval=True, approval_timeout=3_600)
    def refund(cents: int) -> None: ...

    def render() -> None:
        raise Deferred

    agent = Agent(ScriptedModel(call("refund", cents=900), call("render")), tools=[refund, render])
    for tenant in "ab":
        agent.run("Go.", id=tenant, metadata={"tenant": tenant})
    open_route("inbox")
    expect(page.locator(".pending")).to_have_count(2)
    page.get_by_label("Metadata").fill("tenant=a")
    page.keyboard.press("Enter")
    expect(page.locator(".pending")).to_have_count(1)
    expect(page.locator(".pending")).to_contain_text("Expires")
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Edited arguments").fill('{"cents": 40}')
    click_button(page, "Approve with edits")
    expect(page.locator(".outcome")).to_contain_text("Approved")
    assert journal.run("a").calls[0].args == {"cents": 40}
    page.get_by_label("Metadata").fill("tenant=b")
    page.keyboard.press("Enter")
    page.get_by_label("Its result or error").fill("a.png")
    click_button(page, "Complete")
    expect(page.locator(".outcome")).to_contain_text("Marked as done")
    assert journal.run("b").calls[0].result == "a.png"
