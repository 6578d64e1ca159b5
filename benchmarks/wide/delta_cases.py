"""Text, partial output and tool progress, as each interface streams them."""

import asyncio
import json
from dataclasses import dataclass

from cases import register_case
from interfaces import capture_cli, start_agent_server, write_agent_file
from serving_cases import SENDERS

from loopbook import Agent, ToolContext, Worker, tool
from loopbook.testing import ScriptedModel, call


@dataclass
class Item:
    name: str
    quantity: int


@dataclass
class Order:
    items: list[Item]


def build_typed_agent(item_count):
    items = [{"name": f"item {index}", "quantity": index} for index in range(item_count)]
    return Agent(ScriptedModel(then=json.dumps({"items": items})), output=Order)


def build_reporting_agent(report_count):
    @tool(effect="read")
    async def process_items(context: ToolContext) -> str:
        for index in range(report_count):
            context.report_progress(f"item {index}")
            await asyncio.sleep(0)
        return f"item {report_count - 1}"

    def reply(request):
        last_message = request["messages"][-1]
        return last_message["content"] if last_message["role"] == "tool" else call("process_items")

    return Agent(ScriptedModel(then=reply), tools=[process_items])


def measure_interfaces(build, count, delta_kind, subject):
    expected_text = f"item {count - 1}"
    agent = build(count)

    def verify_stream(items):
        assert any(item.kind == delta_kind for item in items)
        assert any(expected_text in item.text for item in items if item.kind == "replied")

    async def collect_items():
        return [item async for item in agent.astream("Go.")]

    list(build(1).stream("Go."))
    yield
    verify_stream(list(agent.stream("Go.")))
    yield f"{subject} through `stream`"
    verify_stream(asyncio.run(collect_items()))
    yield f"{subject} through `astream`"
    subscription = agent.journal.subscribe(agent.submit("Go.").id)
    next(subscription)
    with Worker(agent):
        verify_stream(list(subscription))
    yield f"{subject} through `subscribe`"
    agent_name = write_agent_file(build, count)
    assert expected_text in capture_cli("run", agent_name, "Go.")
    yield f"{subject} through `loopbook run`"
    with start_agent_server(agent_name) as client:
        for label, send in SENDERS.items():
            send(client, send.__name__, "warm-up", "Go.")
            yield
            assert expected_text in send(client, send.__name__, "m", "Go.")
            yield f"{subject} through {label}"


@register_case("partial-output", sizes=[700, 7_000])
def measure_partial_output(count):
    yield from measure_interfaces(build_typed_agent, count, "partial_output", "items of a typed answer")


@register_case("progress", sizes=[700, 7_000])
def measure_progress(count):
    yield from measure_interfaces(build_reporting_agent, count, "tool_progress", "progress reports")
