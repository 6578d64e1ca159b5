"""Workflows and code mode."""

import asyncio

from cases import build_agent, build_warm_agent, register_case
from interfaces import capture_cli, start_web_page, write_agent_file
from server import format_directive

from loopbook import Agent, Worker, tool, workflow
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.code_mode import code_mode


@tool(effect="read")
def double(value: int) -> int:
    """Double a number."""
    return 2 * value


def build_workflow(kind, count):
    agent = build_agent()

    @workflow
    async def process_items(flow) -> int:
        names = [str(index) for index in range(count)]
        match kind:
            case "steps":
                results = [await flow.step(name, double, 1) for name in names]
            case "concurrent steps":
                results = await asyncio.gather(*(flow.step(name, double, 1) for name in names))
            case "concurrent agents":
                prompt = format_directive(remaining=0)
                results = await asyncio.gather(*(flow.run_agent(name, agent, prompt) for name in names))
            case "events":
                results = [await flow.wait_for_event(name) for name in names]
        return len(results)

    return process_items


def measure_views(run_id, subject):
    assert "done" in capture_cli("show", run_id)
    yield f"{subject} in `loopbook show`"
    with start_web_page() as client:
        yield
        assert client.fetch_json("/api/run", id=run_id)["timelines"][0]["status"] == "done"
        yield f"{subject} in the web page's run data"
    yield


@register_case("workflows", sizes=[70, 700])
def measure_workflows(count):
    journal = build_warm_agent().journal
    build_workflow("steps", 1).run()
    sequence = build_workflow("steps", count)
    yield
    assert sequence.run(id="steps").output == count
    yield "workflow steps through `run`"
    assert asyncio.run(sequence.arun()).output == count
    yield "workflow steps through `arun`"
    assert [*sequence.stream()][-1].run.output == count
    yield "workflow steps through `stream`"
    with Worker(sequence):
        assert journal.wait(sequence.submit().id).output == str(count)
    yield "workflow steps through `Worker`"
    assert capture_cli("run", write_agent_file(build_workflow, "steps", count), "{}").strip() == str(count)
    yield "workflow steps through `loopbook run`"
    yield from measure_views("steps", "workflow steps")
    for kind in ("concurrent steps", "concurrent agents"):
        assert build_workflow(kind, count).run(id=kind).output == count
        yield f"{kind} of a workflow"
    yield from measure_views("concurrent agents", "agents of a workflow")
    waiter = build_workflow("events", count)
    run = waiter.run()
    for index in range(count - 1):
        journal.emit(run.id, str(index))
        assert waiter.resume(run.id).status == "waiting"
    yield "events through `emit` and `resume`"
    agent_name = write_agent_file(build_workflow, "events", count)
    assert capture_cli("emit", run.id, count - 1, "--agent", agent_name).strip() == str(count)
    yield "events: the last through `loopbook emit`"


def build_script_agent(count, needs_approval=False):
    script = f"sum([await double(index) for index in range({count})])"
    model = ScriptedModel(call("run_code", code=script), lambda request: request["messages"][-1]["content"])
    return Agent(model, tools=[code_mode([tool(effect="read", approval=needs_approval)(double)])])


@register_case("code-mode", sizes=[40, 400])
def measure_code_mode(calls):
    expected_output = str(calls * (calls - 1))
    build_script_agent(1).run("Go.")
    yield
    assert build_script_agent(calls).run("Go.", id="script").output == expected_output
    yield "calls of a script through `run`"
    assert asyncio.run(build_script_agent(calls).arun("Go.")).output == expected_output
    yield "calls of a script through `arun`"
    assert capture_cli("run", write_agent_file(build_script_agent, calls), "Go.").strip() == expected_output
    yield "calls of a script through `loopbook run`"
    yield from measure_views("script", "calls of a script")
    agent = build_script_agent(calls, needs_approval=True)
    run = agent.run("Go.")
    for _ in range(calls):
        agent.journal.approve(run.pending[0].id)
        run = agent.resume(run.id)
    assert run.output == expected_output
    yield "calls of a script, approved and resumed one at a time"
