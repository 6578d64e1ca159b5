import pytest
from support.embedded import ScriptedEmbeddedModel
from support.site import respond_with

from loopbook import agents
from loopbook.agents import research
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.web.parser import extract_html_text

LIMITS_URL = "https://larkmq.example/docs/limits"


@pytest.fixture
def in_process_parser(monkeypatch):
    """Avoids a subprocess for each excerpt, in tests that are not about parsing."""
    monkeypatch.setattr(
        "loopbook.toolkits.web.search.extract_text", lambda download: extract_html_text(download.body, download.charset)
    )


def run_sample(*replies, prompt="How large can a Lark MQ message be?"):
    with ScriptedModel(*replies) as model:
        return research.build(model=model, sample=True).run(prompt)


def get_feedback_texts(run):
    return [event.text for event in run.events if event.kind == "nudged"]


@pytest.mark.usefixtures("in_process_parser")
def test_the_sample_needs_no_network(dns_lookups):
    run = run_sample(
        call("search", query="message size limit"), call("fetch", url=LIMITS_URL), f"768 KB. Sources: {LIMITS_URL}"
    )
    assert run.status == "done"
    assert not dns_lookups
    assert LIMITS_URL in run.calls[0].result
    assert "768 KB" in run.calls[0].result
    assert "768 KB" in run.calls[1].result
    assert "Cookie" not in run.calls[1].result


@pytest.mark.parametrize("template", ["[a]({}).", "[{0}]({0})", "<{}/>", "**{}#size**", "({}),", "见{}。好"])
@pytest.mark.usefixtures("in_process_parser")
def test_citation_is_recognized_in_common_formats(template):
    assert not get_feedback_texts(run_sample(call("search", query="limits"), template.format(LIMITS_URL)))


@pytest.mark.usefixtures("in_process_parser")
def test_unknown_source_is_rejected():
    run = run_sample(call("search", query="limits"), f"{LIMITS_URL}-v2", f"See {LIMITS_URL}")
    assert run.output == f"See {LIMITS_URL}"
    assert f"{LIMITS_URL}-v2" in get_feedback_texts(run)[0]


def test_run_stops_if_the_unknown_source_persists():
    assert run_sample(*["https://made-up.example/a"] * 4).status == "stopped"


@pytest.mark.usefixtures("in_process_parser")
def test_missing_source_is_requested_once():
    run = run_sample(call("search", query="limits"), "I found nothing.", "I found nothing.")
    assert run.status == "done"
    assert len(get_feedback_texts(run)) == 1


def test_url_from_the_prompt_may_be_cited():
    assert not get_feedback_texts(
        run_sample("https://mine.example/x is unknown to me.", prompt="What is https://mine.example/x?")
    )


def test_search_and_allow_accept_command_line_strings(site, other_site, monkeypatch):
    monkeypatch.setenv("LOOPBOOK_MODEL", "local")  # replaced below, never started
    site.pages |= {"/search": respond_with('{"results": []}'), "/": respond_with("ours")}
    calls = [call("search", query="x"), call("fetch", url=site.url), call("fetch", url=other_site.url)]
    agent = agents.build("research", {"search": site.url, "allow": f"wiki.test,{site.host}"})
    run = agent.using(ScriptedModel(calls, site.url)).run("?")
    assert [tool_call.is_error for tool_call in run.calls] == [False, False, True]
    assert other_site.connection_count == 0


@pytest.mark.usefixtures("in_process_parser")
def test_results_without_a_queried_name_need_no_citation():
    run = run_sample(call("search", query="limits of WrenMQ"), "I found nothing.")
    assert "None of these excerpts mentions WrenMQ" in run.calls[0].result
    assert not get_feedback_texts(run)


def test_excerpts_are_short_and_subject_to_the_guard(site, other_site):
    site.pages["/"] = respond_with(
        "Filler goes here.\n".join(f"Line {number}.\n" for number in range(500)) + "The port is 7420."
    )
    agent = research.build(
        model=ScriptedModel(call("search", query="port"), site.url),
        search=lambda query: [{"url": site.url}, {"url": other_site.url}],
        allow=site.host,
    )
    result = agent.run("?").calls[0].result
    assert "The port is 7420." in result
    assert len(result) < 1_000
    assert f"{other_site.url}\n(This page could not be read.)" in result
    assert other_site.connection_count == 0


@pytest.mark.usefixtures("in_process_parser")
def test_feedback_is_stored_with_its_code():
    run = run_sample(call("search", query="limits"), "768 KB.", f"{LIMITS_URL}-v2", LIMITS_URL)
    assert [event.code for event in run.events if event.kind == "nudged"] == ["missing_source", "unknown_source"]


def test_failed_url_is_rejected_once_and_may_then_be_reported(site):
    answer = f"{site.url}/gone could not be fetched."
    model = ScriptedModel(call("fetch", url=f"{site.url}/gone"), answer, answer)
    run = research.build(model=model, search=lambda query: [], allow=site.host).run("?")
    assert run.output == answer
    assert len(get_feedback_texts(run)) == 1


@pytest.mark.usefixtures("in_process_parser")
@pytest.mark.parametrize(
    ("model_class", "query", "expected_ending"),
    [
        (ScriptedModel, "limits", "fetch gives a whole page."),
        (ScriptedModel, "limits of WrenMQ", "None of these excerpts mentions WrenMQ."),
        (ScriptedEmbeddedModel, "limits", "End your answer with Source: and the address."),
        (ScriptedEmbeddedModel, "limits of WrenMQ", "Do not take facts about other things for it."),
    ],
)
def test_only_the_embedded_model_gets_instructions_in_search_results(model_class, query, expected_ending):
    run = research.build(model=model_class(call("search", query=query), LIMITS_URL), sample=True).run("Limits?")
    assert run.calls[0].result.endswith(expected_ending)
