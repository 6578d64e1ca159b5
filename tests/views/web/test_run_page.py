"""The page of one run: content, costs, waits, requests and live updates."""

import asyncio
import base64
import json
import threading

import pytest
from playwright.sync_api import expect
from support.cli import run_cli
from support.strict import PROTOCOLS, RawResponse, StrictServer

from loopbook import Agent, Context, Deferred, Limits, Media, Price, ToolContext, Usage, WebSearch, tool, workflow
from loopbook.testing import Reply, ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode

pytestmark = pytest.mark.slow

PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = Media(base64.b64decode(PNG_BASE64), "image/png", "chart.png")
PDF = Media(b"%PDF-1.4 " + bytes(200), "application/pdf", "report.pdf")
MARKDOWN = """## Findings

| Service | Errors |
|---|--:|
| **checkout** | 12 |

```python
if size < 40 and name == "a&b": pass
```
"""
PHONE = {"width": 360, "height": 740}
DOLLAR_PER_100_TOKENS = Price(10_000, 0)


@tool(effect="read")
def repeat(text: str, count: int = 1, middle: str = "") -> str:
    """Repeat a text."""
    return text * count + middle + text * (count - 1)


@tool(effect="read")
def draw() -> list[Media]:
    return [IMAGE, PDF]


def get_entry(page, key):
    return page.locator(f".entry[data-key='{key}']")


def get_waterfall_row(page, key):
    return page.locator(f".lane[data-key='{key}']")


def click_button(scope, name):
    scope.get_by_role("button", name=name).click()


def download_file(page, scope):
    with page.expect_download() as download:
        click_button(scope, "Download")
    return download.value.path().read_bytes()


def build_paid_reply(cents, text="", calls=()):
    return Reply(text, calls, usage=Usage(cents, 1))


def run_paid_team():
    worker_model = ScriptedModel(build_paid_reply(113, "Found."), price=DOLLAR_PER_100_TOKENS)
    model = ScriptedModel(
        build_paid_reply(2, calls=[call("repeat", text="a")]),
        build_paid_reply(4, calls=[call("worker", task="Find.")]),
        build_paid_reply(14, "Done."),
        price=DOLLAR_PER_100_TOKENS,
    )
    return Agent(model, tools=[repeat, Agent(worker_model, name="worker").as_tool()]).run("Go.", id="r")


@pytest.mark.parametrize("is_exported", [False, True])
def test_content_is_formatted(page, open_route, tmp_path, is_exported):
    records = json.dumps({"id": 2**60 + 1, "rows": [{"index": index, "note": "n" * 30} for index in range(300)]})
    calls = [call("repeat", text=records), call("repeat", text="\x1b[31mFAILED\x1b[0m \x1b[8mhidden"), call("draw")]
    agent = Agent(
        ScriptedModel(calls, MARKDOWN),
        tools=[repeat, draw],
        system="Be **brief**.",
        context=Context(result_chars=99_999),
    )
    agent.run(["Look.", IMAGE], id="r")
    if is_exported:
        assert run_cli(["ui", "--export", "r"], tmp_path).returncode == 0
        page.goto((tmp_path / "r.html").as_uri())
    else:
        open_route("run?id=r")

    page.get_by_text("System prompt").click()
    expect(get_entry(page, "system").locator("strong")).to_have_text("brief")
    expect(get_entry(page, "system")).to_contain_text("repeat, draw")

    answer = get_entry(page, "2")
    expect(answer.locator("td")).to_have_text(["checkout", "12"])
    expect(answer.locator(".hljs-keyword")).to_have_text(["if", "and", "pass"])
    expect(answer.locator("pre")).to_have_text('if size < 40 and name == "a&b": pass')
    answer.locator("h2").hover()
    click_button(answer, "Raw")
    assert answer.locator("pre").text_content() == MARKDOWN

    result = get_entry(page, "1.1").locator(".result")
    expect(result.locator(".json-literal").first).to_have_text(str(2**60 + 1))
    page.evaluate("navigator.clipboard.writeText = async text => window.copiedText = text; null")
    click_button(result, "Copy")
    expect(result).to_contain_text("Copied")
    assert page.evaluate("copiedText") == records
    click_button(result, "Show all")
    click_button(result, "100 more")
    last_row = result.get_by_text("299", exact=True)
    expect(last_row).to_be_visible()
    result.get_by_text("300 items").click()
    expect(last_row).to_be_hidden()

    output = get_entry(page, "1.2").locator(".result")
    expect(output.locator(".ansi[data-foreground]")).to_have_text("FAILED")
    expect(output.locator(".ansi[data-foreground]")).not_to_have_css(
        "color", output.evaluate("node => getComputedStyle(node).color")
    )
    expect(output.get_by_text("hidden")).to_be_visible()

    for key in ("e0", "1.3"):
        get_entry(page, key).scroll_into_view_if_needed()
        expect(get_entry(page, key).locator("img")).to_have_js_property("naturalWidth", 1)
    assert download_file(page, page.locator(".attachment", has_text="report.pdf")) == PDF.data


def test_markdown_runs_no_script_and_loads_nothing(page, open_route):
    url = "http://127.0.0.1:9/a.png"
    attempts = [
        f"![picture]({url})",
        f"<img src={url} onerror=ran=1> <script>ran=1</script> <iframe src={url}></iframe> <style>*{{}}</style>",
        "[one](javascript:ran=1) [two](JaVa&#x53;cript:ran=1) [three](data:text/html,x) [four](#/inbox) [five](//x)",
        '```"><img/src=x>\n<b>\n```',
        "```html\n</span><script>ran=1</script>\n```",
        "right\u202eleft",
        "[//]: # (concealed)",
    ]
    prompt = ["Go.", Media(b"", "image/png", url=url)]
    Agent(ScriptedModel("\n\n".join(attempts))).run(prompt, id="r")
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    open_route("run?id=r")
    answer = get_entry(page, "1").locator(".markdown")
    expect(answer.locator(".hljs-name").first).to_be_visible()
    expect(answer).to_contain_text(attempts[1])
    expect(answer).to_contain_text("concealed")
    expect(answer.locator(".code-points")).to_have_text("U+202E")
    assert page.locator("main :is(img, script, iframe, style, b)").count() == 0
    assert set(answer.locator("a").evaluate_all("links => links.map(link => link.href)")) == {url}
    assert page.evaluate("window.ran") is None
    assert all(requested_url.startswith(page.url.partition("#")[0]) for requested_url in requested_urls)


def test_cost_rolls_up_the_tree_and_stays_visible_on_a_phone(page, open_route):
    run_paid_team()
    open_route("run?id=r")
    expect(get_entry(page, "2")).to_contain_text("$1.17 with sub-agents")
    expect(get_entry(page, "2.1")).to_contain_text("$1.13")
    expect(page.locator(".lane .cost")).to_have_text(["$0.0200", "", "$1.17", "$1.13", "$1.13", "$0.1400"])
    assert not page.evaluate("performance.getEntriesByType('resource').some(({name}) => name.includes('vendor/'))")

    page.set_viewport_size(PHONE)
    for row in page.locator(".lane").all():
        expect(row).to_be_in_viewport(ratio=1)
    page.keyboard.press("G")
    expect(page.locator(".total-cost")).to_have_text("$1.33")
    expect(page.locator(".total-cost")).to_be_in_viewport()

    page.keyboard.press("3")
    chart = page.locator(".chart", has_text="Cost, $1.33 in total")
    expect(chart.get_by_label("Step 2: $0.0400 own, $1.13 sub-agents")).to_be_visible()


def test_each_call_of_a_handoff_has_its_own_steps_and_cost(page, open_route):
    replies = [build_paid_reply(100, "First."), build_paid_reply(200, "Second.")]
    billing = Agent(ScriptedModel(*replies, price=DOLLAR_PER_100_TOKENS), name="billing")
    agent = Agent(ScriptedModel(call("billing", task="Help.")), tools=[billing.as_tool(handoff=True)])
    agent.run("Help.", id="r")
    agent.send("r", "Again.")
    open_route("run?id=r")
    expect(page.locator(".lane[data-kind='agent'] .cost")).to_have_text(["$1.00", "$2.00"])
    expect(get_entry(page, "1.2/2")).to_contain_text("Second.")


def test_backoff_is_drawn_in_proportion_and_a_retry_is_compared_with_the_previous_step(page, open_route, clock):
    failures = [RawResponse({"error": {"message": "Busy."}}, 503, {"retry-after": delay}) for delay in ("3.4", "7.6")]
    with StrictServer("openai-chat", [call("repeat", text="a"), *failures, "Done."]) as server:
        run = Agent(server.create_model(), tools=[repeat]).run("Go.", id="r")
    first_delay, second_delay = (event.retry_in for event in run.events if event.kind == "request_failed")
    open_route("run?id=r")
    bars = get_waterfall_row(page, "2").locator("[data-type='backoff']")
    expect(bars).to_have_text(["backoff", "backoff"])
    expect(bars.last.locator("span")).to_be_visible()
    first_width, second_width = bars.evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().width)")
    assert second_width / first_width == pytest.approx(second_delay / first_delay, rel=0.05)

    get_entry(page, "2").locator(".metadata a").click()
    expect(page.locator(".tab-panel")).to_contain_text("Step 2, attempt 3 of 3")
    expect(page.locator(".request")).to_contain_text("Changes since step 1")
    expect(page.locator(".change h3")).to_have_text("messages+2")
    expect(page.locator(".request")).to_contain_text("identical to that of attempt 2")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_requests_tab_elides_base64_and_assembles_responses(page, open_route, clock, protocol):
    text = "A reply that is long enough to arrive in several events. " * 20
    reply = Reply(text, [call("draw")], reasoning="Let me look.")
    with StrictServer(protocol, [RawResponse(reply=reply, fraction=0.5), reply, "Done."]) as server:
        run = Agent(server.create_model(), tools=[draw]).run(["Go.", IMAGE], id="r")
    assert run.output == "Done."
    content = page.locator(".request")
    for number, mode in ((1, "changes"), (3, "changes"), (3, "request"), (3, "bytes")):
        open_route(f"run?id=r&tab=requests&n={number}&show={mode}")
        expect(page.locator(".segments [aria-current]")).to_contain_text(mode, ignore_case=True)
        expect(content).to_contain_text(f"{len(IMAGE.data)} bytes in base64")
        expect(content).not_to_contain_text(PNG_BASE64[:20])
    page.get_by_label("Show base64").check()
    assert content.locator("pre").text_content().encode() == server.bodies[2]
    assert download_file(page, content) == server.bodies[2]

    open_route("run?id=r&tab=requests&n=2&show=response")
    expect(content.locator("section")).to_contain_text(["Let me look.", text.strip(), "Call draw"])
    page.get_by_role("link", name="Previous request").click()
    expect(content).to_contain_text("The response is incomplete.")
    expect(content).to_contain_text(text[:60])
    page.get_by_role("link", name="Raw response").click()
    expect(content.locator("pre")).to_contain_text("data: {")


def test_provider_searches_and_citations_are_shown(page, open_route):
    citations = [
        {"url": url, "title": "Oslo", "cited_text": "3 °C"} for url in ("https://example.com/a", "javascript:1")
    ]
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "oslo weather"}},
        {"type": "text", "text": "It is 3 °C.", "citations": citations},
    ]
    response = RawResponse({"content": blocks, "stop_reason": "end_turn", "usage": {"input_tokens": 10}})
    with StrictServer("anthropic", [response]) as server:
        Agent(server.create_model(), tools=[WebSearch()]).run("Weather?", id="r")
    open_route("run?id=r")
    expect(page.locator(".search")).to_have_text("Web search oslo weather")
    expect(page.locator(".citations q")).to_have_text(["3 °C", "3 °C"])
    expect(page.locator(".citations a")).to_have_attribute("href", "https://example.com/a")


def test_cut_and_evicted_results_are_marked(page, open_route):
    calls = [call("repeat", text=f"😀{index:03} ", count=210, middle="MIDDLE") for index in range(14)]
    context = Context(budget=6_000, result_chars=2_000)
    run = Agent(ScriptedModel(*calls, then="Done."), tools=[repeat], context=context).run("Go.", id="r")
    open_route("run?id=r")
    entry = get_entry(page, "1.1")
    expect(entry.locator(".omission-note")).to_contain_text(
        ["The model did not see 101 of 2,101 characters", "From step"]
    )
    click_button(entry, "Show all")
    expect(entry.locator(".evicted .omitted")).to_be_visible()
    assert entry.locator(".omitted").text_content() == run.calls[0].result[1_500:-500]
    compaction_count = sum(event.kind == "compacted" for event in run.events)
    page.set_viewport_size({"width": 1280, "height": 1600})
    for view in (".entry", ".lane"):
        expect(page.locator(f"{view}[data-kind='compaction']")).to_have_count(compaction_count)


def test_rejected_attachment_is_marked(page, open_route):
    model = ScriptedModel(call("draw"), Reply("Invalid image.", status=400), "Done.")
    Agent(model, tools=[draw]).run(["Go.", IMAGE], id="r")
    open_route("run?id=r")
    expect(get_entry(page, "1.1").get_by_text("the provider rejected it")).to_have_count(2)
    expect(get_entry(page, "e0").locator(".omission-note")).to_have_count(0)


def test_search_link_opens_the_match_in_a_result_of_megabytes(page, open_route, journal):
    calls = [call("repeat", text="a"), call("repeat", text="a line of the log\n", count=60_000, middle="Needle (é)")]
    records = json.dumps([{"note": f"row {index}", "tags": ["é"] * 20} for index in range(2_000)])
    model = ScriptedModel(
        calls, Reply("Hm.", [call("repeat", text=records)], reasoning="A **hidden** thought."), "Done."
    )
    Agent(model, tools=[repeat], context=Context(compact=False)).run("Go.", id="r")
    for query, role, key in (
        ("needle (é)", "tool", "1.2"),
        ("row 1321", "tool", "2.1"),
        ("row 1321", "call", "2.1"),
        ("hidden thought", "", "2"),
        ("hidden** thought", "reasoning", "2"),
    ):
        [hit] = journal.search(query, role=role or None)
        open_route(f"run?id=r&at={hit.step}&role={hit.role}&tool={hit.tool or ''}&time={hit.at}&q={query}")
        expect(page.locator(".entry.selected")).to_have_attribute("data-key", key)
        expect(page.locator(".entry.selected mark", has_text=query.split()[0]).first).to_be_in_viewport()
        assert len(page.locator(".transcript").text_content()) < 300_000


def test_scripts_workflows_and_deferred_calls_are_nested_and_timed(page, open_route, journal, clock):
    keys = []

    def render(context: ToolContext) -> None:
        keys.append(context.key)
        raise Deferred

    script = call("run_code", code="text = await repeat(text='a')\nawait repeat(text=text + 'b')")
    clerk = Agent(ScriptedModel(script, call("render"), "Done."), tools=[code_mode([repeat]), render], name="clerk")

    @workflow
    async def nightly(flow):
        await flow.run_agent("report", clerk, "Report.")
        await flow.wait_for_event("signed-off")
        return await flow.step("store", repeat, "stored")

    nightly.run(id="r")
    open_route("run?id=r")
    expect(get_entry(page, "1.1/2.1")).to_contain_text("Deferred · No result yet")
    clock.advance(90)
    journal.complete(keys[0], result="a.png")
    nightly.resume("r")
    journal.emit("r", "signed-off", True)
    nightly.resume("r")
    titles = ["report: clerk", "Step 1", "run_code", "repeat", "repeat", "Step 2", "render", "Step 3"]
    expect(page.locator(".lane .name")).to_have_text([*titles, "signed-off: wait_for_event", "store: repeat"])
    expect(get_waterfall_row(page, "1.1/2.1").locator(".time")).to_contain_text("1 min 3")
    expect(get_waterfall_row(page, "1.1/2.1").locator("[data-type='deferred']")).to_be_visible()
    script_entry = get_entry(page, "1.1/1.1")
    expect(script_entry.get_by_role("link", name="Script")).to_be_visible()
    expect(script_entry.locator(".hljs-keyword")).to_have_text(["await", "await"])
    expect(script_entry.locator(".result")).to_contain_text("ab")
    assert get_entry(page, "1.1/1.1/1.2").bounding_box()["x"] > script_entry.bounding_box()["x"]
    expect(page.locator(".entry > header strong")).to_contain_text(["signed-off", "Emitted", "store", "Returned"])


def start_run(model):
    thread = threading.Thread(target=Agent(model).run, args=("Go.",), kwargs={"id": "r"}, daemon=True)
    thread.start()
    return thread


def test_step_still_waits_for_the_model_after_a_steer(page, open_route, journal, tmp_path):
    requested = threading.Event()
    release = threading.Event()

    class SilentModel(ScriptedModel):
        async def post(self, body, key, feed):
            requested.set()
            await asyncio.to_thread(release.wait, 100)
            return await super().post(body, key, feed)

    thread = start_run(SilentModel("Slow.", "Hurried."))
    requested.wait()
    open_route("run?id=r")
    journal.steer("r", "Hurry.")
    expect(page.locator(".transcript")).to_contain_text("Hurry.")
    expect(get_entry(page, "1")).to_contain_text("Waiting for the model")
    assert "in flight" in run_cli(["show", "r"], tmp_path).stdout
    release.set()
    expect(get_entry(page, "2")).to_contain_text("Hurried.")
    thread.join()


def test_live_text_is_rendered_and_followed_until_the_reply_is_stored(page, open_route):
    gate = threading.Semaphore(0)
    parts = ["**first**\n", "- line\n" * 100 + "- **last**\n"]

    class SteppedModel(ScriptedModel):
        async def post(self, body, key, feed):
            for part in parts:
                await asyncio.to_thread(gate.acquire, timeout=100)
                feed(b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": part}}]}).encode())
            await asyncio.to_thread(gate.acquire, timeout=100)
            return await super().post(body, key, feed)

    thread = start_run(SteppedModel("\nThe end."))
    page.locator("a.item", has_text="running").click()
    expect(get_entry(page, "1")).to_contain_text("Waiting for the model")
    for word in ("first", "last"):
        gate.release()
        expect(page.locator(".live-reply strong", has_text=word)).to_be_in_viewport()
    gate.release()
    thread.join()
    expect(page.locator(".live-reply")).to_have_count(0)
    expect(page.get_by_text("The end.")).to_be_in_viewport()


def test_overview_of_a_long_run_fits_a_phone_and_jumps_to_a_row(page, open_route):
    model = ScriptedModel(*(call("repeat", text=f"s{index}") for index in range(60)), MARKDOWN)
    Agent(model, tools=[repeat], limits=Limits(steps=61)).run("Go.", id="r")
    page.set_viewport_size(PHONE)
    open_route("run?id=r")
    plot = page.locator(".overview .plot")
    expect(plot).to_be_in_viewport(ratio=1)
    assert plot.locator("path[data-kind='step']").get_attribute("d").count("M") == 61
    plot.click(position={"x": plot.bounding_box()["width"] - 1, "y": 10})
    expect(get_entry(page, "61").locator("table")).to_be_in_viewport()
    assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
