import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.scripts import ScriptJob
from support.strict import StrictServer
from views.otel.supervisor import EXPECTED_TREE, build_supervisor, build_tree

from loopbook import Agent, Deferred, StepSettings, ToolContext, tool, workflow
from loopbook.testing import Reply, ScriptedModel, call
from loopbook.views.otel import Tracing, export

pytestmark = pytest.mark.journal_contract


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_spans = exporter.get_finished_spans
    return provider


def get_span_tree(spans):
    return build_tree([(span.context.span_id, span.parent and span.parent.span_id, span.name) for span in spans])


def export_spans(run, **options):
    exporter = InMemorySpanExporter()
    assert export([run], exporter=exporter, **options) == len(exporter.get_finished_spans())
    return exporter.get_finished_spans()


def summarize_spans(spans):
    return sorted(
        (
            span.start_time,
            span.name,
            span.end_time,
            dict(span.attributes),
            span.status.description,
            [event.name for event in span.events],
        )
        for span in spans
    )


def find_spans(spans, name):
    return sorted((span for span in spans if span.name == name), key=lambda span: span.start_time)


@pytest.mark.parametrize("content", [False, True])
def test_live_and_stored_traces_agree(provider, journal, content):
    run = build_supervisor(Tracing(provider, content=content)).run("PRIVATE prompt")
    assert get_span_tree(provider.get_spans()) == EXPECTED_TREE
    assert summarize_spans(export_spans(journal.run(run.id), content=content)) == summarize_spans(provider.get_spans())


def test_usage_and_cost_include_cached_tokens(provider):
    run = build_supervisor(Tracing(provider)).run("Go")
    first = find_spans(provider.get_spans(), "chat scripted")[0]
    assert first.kind is trace.SpanKind.CLIENT
    assert first.attributes["gen_ai.provider.name"] == "openai"
    assert first.attributes["gen_ai.request.stream"] is True
    assert first.attributes["gen_ai.usage.input_tokens"] == 1_010
    assert first.attributes["gen_ai.usage.cache_read.input_tokens"] == 1_000
    assert first.attributes["loopbook.cost"] == pytest.approx((10 * 3 + 1_000 * 0.3 + 5 * 15) / 1e6)
    for name, total in (("gen_ai.usage.input_tokens", run.usage.input_tokens), ("loopbook.cost", run.cost)):
        assert sum(span.attributes.get(name, 0) for span in provider.get_spans()) == pytest.approx(total)


def test_content_is_omitted_by_default(provider):
    build_supervisor(Tracing(provider)).run("PRIVATE prompt")
    assert "PRIVATE" not in "".join(span.to_json() for span in provider.get_spans())
    assert find_spans(provider.get_spans(), "execute_tool fail")[0].attributes["error.type"] == "tool_error"


def test_environment_enables_content_unless_overridden(monkeypatch):
    run = build_supervisor().run("PRIVATE prompt")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    exported_json = "".join(span.to_json() for span in export_spans(run))
    assert all(f"PRIVATE {kind}" in exported_json for kind in ("prompt", "argument", "result", "error", "thought"))
    assert json.loads(find_spans(export_spans(run), "chat scripted")[0].attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "PRIVATE prompt"}]}
    ]
    assert "PRIVATE" not in "".join(span.to_json() for span in export_spans(run, content=False))


def test_spans_nest_in_the_sync_callers_span(provider):
    with provider.get_tracer("app").start_as_current_span("request"):
        build_supervisor(Tracing(provider)).run("Go")
    assert get_span_tree(provider.get_spans()) == [("request", EXPECTED_TREE)]


def test_concurrent_async_callers_have_separate_traces(provider):
    tracing = Tracing(provider)

    async def handle_request(name):
        with provider.get_tracer("app").start_as_current_span(name) as span:
            await build_supervisor(tracing).arun("Go")
            assert trace.get_current_span() is span

    async def main():
        await asyncio.gather(handle_request("a"), handle_request("b"))

    asyncio.run(main())
    assert get_span_tree(provider.get_spans()) == [("a", EXPECTED_TREE), ("b", EXPECTED_TREE)]


def test_traceparent_variable_sets_the_trace_id(provider, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'a' * 32}-{'b' * 16}-01")
    build_supervisor(Tracing(provider)).run("Go")
    assert {span.context.trace_id for span in provider.get_spans()} == {int("a" * 32, 16)}


def test_spans_of_a_tool_nest_in_its_call_span(provider):
    @tool(effect="read")
    def query(name: str) -> None:
        provider.get_tracer("app").start_span(name).end()

    model = ScriptedModel([call("query", name="a"), call("query", name="b")], call("query", name="c"), "Done")
    Agent(model, tools=[query], watchers=[Tracing(provider)]).run("Go")
    assert get_span_tree(provider.get_spans())[0][1][3:] == [("execute_tool query", [(name, [])]) for name in "abc"]


def test_approval_wait_splits_a_run_into_two_traces_of_one_conversation(provider, journal):
    agent = build_supervisor(Tracing(provider), approval=True)
    run = agent.run("Go")
    journal.approve(run.pending[0].id)
    agent.resume(run.id)
    before, after = find_spans(provider.get_spans(), "invoke_agent worker")
    assert [span.attributes["loopbook.status"] for span in (before, after)] == ["waiting", "done"]
    assert {span.attributes["gen_ai.conversation.id"] for span in (before, after)} == {run.id}
    assert after.events[0].attributes["verdict"] == "approve"
    assert [name for name, _ in get_span_tree(provider.get_spans())] == ["invoke_agent supervisor"] * 2
    assert summarize_spans(export_spans(journal.run(run.id))) == summarize_spans(provider.get_spans())


def test_failed_request_records_error_type_without_message(provider):
    Agent(ScriptedModel(Reply("PRIVATE error", status=400)), watchers=[Tracing(provider)]).run("Go")
    assert [span.attributes["error.type"] for span in provider.get_spans()] == ["fatal", "failed"]
    assert "PRIVATE" not in "".join(span.to_json() for span in provider.get_spans())


def test_cancel_ends_open_spans(provider, journal, caplog):
    @tool(effect="read")
    async def block() -> None:
        journal.cancel("r")
        await asyncio.Event().wait()

    Agent(ScriptedModel([call("block")] * 2), tools=[block], watchers=[Tracing(provider)]).run("Go", id="r")
    assert {span.attributes["error.type"] for span in find_spans(provider.get_spans(), "execute_tool block")} == {
        "cut_off"
    }
    assert provider.get_spans()[-1].attributes["loopbook.status"] == "cancelled"
    assert not caplog.records


def test_export_ends_spans_left_open_by_a_dead_process(journal):
    run = Agent(ScriptedModel("Hello")).run("Go")
    journal.db.write(lambda sql: sql("DELETE FROM events WHERE kind IN ('replied', 'ended')"))
    journal.db.write(lambda sql: sql("UPDATE runs SET status = 'running'"))
    assert [span.attributes["error.type"] for span in export_spans(journal.run(run.id))] == ["cut_off", "interrupted"]


def test_fork_excludes_the_copied_requests(journal):
    agent = Agent(ScriptedModel("One", "Two"))
    fork = agent.send(journal.fork(agent.run("Go").id, 1).id, "More")
    assert get_span_tree(export_spans(fork)) == [("invoke_agent agent", [("chat scripted", [])])]


def test_repeated_export_has_the_same_ids():
    run = build_supervisor().run("Go")
    first_ids = [(span.context.trace_id, span.context.span_id) for span in export_spans(run)]
    second_ids = [(span.context.trace_id, span.context.span_id) for span in export_spans(run)]
    assert first_ids == second_ids
    assert len(set(first_ids)) == 9


def test_provider_error_does_not_fail_the_run(provider, caplog):
    provider.sampler = None
    assert build_supervisor(Tracing(provider)).run("Go").status == "done"
    assert [record.name for record in caplog.records] == ["loopbook.otel"]


def test_deferred_call_is_no_error_and_its_completion_is_a_span_event(provider, journal):
    def render(context: ToolContext):
        keys.append(context.key)
        raise Deferred

    keys = []
    model = ScriptedModel(call("render"), "Done.")
    agent = Agent(
        model, tools=[render], watchers=[Tracing(provider)], prepare_step=lambda _: StepSettings(), on_pending=id
    )
    run = agent.run("Go")
    journal.complete(keys[0], result="rendered")
    run = agent.resume(run.id)
    spans = provider.get_spans()
    assert run.output == "Done." and not any("error.type" in span.attributes for span in spans)
    assert find_spans(spans, "execute_tool render")[0].attributes["loopbook.status"] == "deferred"
    assert [event.name for span in spans for event in span.events] == ["loopbook.asked", "loopbook.completed"]
    assert summarize_spans(export_spans(journal.run(run.id))) == summarize_spans(spans)


def test_model_span_identifies_the_response(provider):
    with StrictServer("anthropic", ["Done."]) as server:
        run = Agent(server.create_model(stream=False), watchers=[Tracing(provider)]).run("Go")
    response = json.loads(run.response(1))
    attributes = provider.get_spans()[0].attributes
    assert (attributes["gen_ai.response.id"], attributes["gen_ai.response.model"]) == (
        response["id"],
        response["model"],
    )
    assert attributes["gen_ai.usage.cache_write.input_tokens"] == run.usage.cache_write_tokens


def test_spans_of_a_workflow_have_the_names_of_its_steps():
    clerk = Agent(ScriptedModel("Filed."), name="clerk")

    @workflow
    async def nightly(flow):
        await flow.step("count", lambda: 1)
        await flow.run_agent("file-report", clerk, "Go.")

    spans = {span.attributes.get("loopbook.step_name", span.name): span for span in export_spans(nightly.run())}
    assert spans["count"].parent.span_id == spans["invoke_agent nightly"].context.span_id
    assert spans["invoke_agent clerk"].parent.span_id == spans["file-report"].context.span_id


def test_calls_of_a_script_are_nested_under_it_in_live_and_stored_traces(provider, journal):
    agent = ScriptJob(watchers=[Tracing(provider)]).agent
    run = agent.run("Go.")
    journal.approve(run.pending[0].id)
    agent.resume(run.id)
    for spans in (provider.get_spans(), export_spans(journal.run(run.id))):
        spans_by_id = {span.context.span_id: span for span in spans}
        inner_spans = find_spans(spans, "execute_tool send")
        assert {span.attributes["loopbook.step_name"] for span in inner_spans} == set("1234")
        for span in inner_spans:
            script_span = spans_by_id[span.parent.span_id]
            assert spans_by_id[script_span.parent.span_id].name == "execute_tool run_code"
