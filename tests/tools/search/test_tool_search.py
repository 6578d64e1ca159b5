"""Tool search through whole runs, against servers that reject what the vendors reject."""

import json
import subprocess
import sys
from itertools import pairwise

import pytest
from support.strict import PROTOCOLS
from support.strict.common import RequestRejected

from loopbook import Agent, Context, Model, StepSettings, UsageError, export, tool
from loopbook.core.messages import Declaration
from loopbook.models.protocols.base import RequestOptions
from loopbook.models.protocols.native_blocks import SKIP_SIGNATURE
from loopbook.testing import Reply, ScriptedModel, call, replay
from loopbook.tools.definition import Tool

NATIVE_PROTOCOLS = ("anthropic", "openai")
SEARCH = call("search_tools", query="refund an order")


@tool(effect="read", defer_loading=True)
def get_weather(city: str) -> str:
    """Get the forecast for a city."""
    return f"Sunny in {city}"


@tool(defer_loading=True)
def refund_order(order_id: int, skus: list[str]) -> str:
    """Return the money for a purchase."""
    return f"Refunded {order_id}"


@tool(effect="read")
def read_page(number: int) -> str:
    return f"page {number} " * 700


TOOLS = [get_weather, refund_order, read_page]


def create_remote_tools(count):
    schema = {"type": "object", "properties": {"key": {"type": "string"}}}
    return [
        Tool(Declaration(f"crm_op{index}", "Filler. " * 100, schema, "read"), json.loads, lambda *_: lambda: "ok")
        for index in range(count)
    ]


def call_deferred(protocol, name, **arguments):
    return (
        call(name, **arguments) if protocol in NATIVE_PROTOCOLS else call("call_tool", name=name, arguments=arguments)
    )


def call_refund(protocol):
    return call_deferred(protocol, "refund_order", order_id=7, skus=["a"])


def list_declared_names(request):
    return [item["function"]["name"] for item in request["tools"]]


def is_refund_defined(normalized_request):
    return "Return the money" in json.dumps(normalized_request)


@pytest.mark.parametrize("stream", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_loading_a_tool_only_appends_to_the_request(start_server, protocol, stream):
    server = start_server(protocol, [SEARCH, call_refund(protocol), "Done."])
    agent = Agent(server.create_model(stream=stream), tools=TOOLS)
    run = agent.run("Go.")
    assert [(item.tool, item.result) for item in run.calls] == [
        ("search_tools", '["refund_order"]'),
        ("refund_order", "Refunded 7"),
    ]
    first, second, third = server.normalized_requests
    dispatcher = [] if protocol in NATIVE_PROTOCOLS else ["call_tool"]
    assert list_declared_names(first) == ["read_page", "search_tools", *dispatcher]
    assert "get_weather refund_order" in json.dumps(first["tools"])
    assert [is_refund_defined(request) for request in (first, second, third)] == [False, True, True]
    assert "Get the forecast" not in json.dumps(third)
    assert third["messages"][-2]["tool_calls"][0]["function"]["name"] == call_refund(protocol).tool
    assert third["messages"][-2]["reasoning"] or protocol == "openai-chat"
    tail = agent.config.models[0].protocol.encode_tail(agent.config.build_window(run.state).prefix, RequestOptions())
    assert all(later.startswith(earlier.removesuffix(tail)) for earlier, later in pairwise(server.bodies))
    assert SKIP_SIGNATURE.encode() not in server.bodies[-1]
    assert [run.request(number) for number in (1, 2, 3)] == server.bodies
    assert replay(agent, run).ok


def test_a_direct_call_to_an_unloaded_tool_works(start_server, protocol):
    server = start_server(protocol, [call("refund_order", order_id=7, skus=[]), SEARCH, "Done."])
    run = Agent(server.create_model(), tools=TOOLS).run("Go.")
    assert (run.calls[0].result, run.output) == ("Refunded 7", "Done.")


def test_approvals_hooks_repair_streams_and_stats_see_the_real_name(start_server, protocol):
    malformed_call = call_deferred(protocol, "refund_order", order_id=7, skus='["a"]')
    server = start_server(protocol, [SEARCH, malformed_call, "Done."])
    names = set()

    def watch(run, event):
        names.add(getattr(event, "tool", None))
        if event.kind == "tool_call_delta" and event.tool == "refund_order":
            fragments.append(event.text)

    fragments = []
    hook_calls = []
    agent = Agent(
        server.create_model(),
        tools=[tool(approval=True)(refund_order)],
        before_call=lambda item: hook_calls.append((item.tool, item.args)),
        watchers=[watch],
    )
    run = agent.run("Go.")
    [pending] = run.pending
    assert (pending.tool, pending.args) == hook_calls[-1] == ("refund_order", {"order_id": 7, "skus": ["a"]})
    with pytest.raises(UsageError, match="invalid for refund_order"):
        agent.journal.approve(pending.id, args={"order_id": "seven", "skus": []})
    agent.journal.approve(pending.id)
    run = agent.resume(run.id)
    assert run.output == "Done."
    assert is_refund_defined(server.normalized_requests[-1])
    assert names == {None, "search_tools", "refund_order"}
    assert json.loads("".join(fragments)) == {"order_id": 7, "skus": '["a"]'}
    assert "refund_order" in str(agent.journal.stats("tool"))
    assert replay(agent, run).ok


@pytest.mark.slow
@pytest.mark.parametrize("target", PROTOCOLS)
def test_loaded_tools_survive_a_fallback_to_another_provider(start_server, protocol, target):
    primary = start_server(protocol, [SEARCH, call_refund(protocol), Reply("Overloaded", status=503)])
    fallback = start_server(target, [call_deferred(target, "get_weather", city="Oslo"), "Done."])
    other_name = fallback.name + "-b"
    agent = Agent([primary.create_model(retries=0), fallback.create_model(other_name)], tools=TOOLS)
    run = agent.run("Go.")
    assert (run.calls[-1].result, run.output) == ("Sunny in Oslo", "Done.")
    assert all(map(is_refund_defined, fallback.normalized_requests))


@pytest.mark.parametrize("protocol", NATIVE_PROTOCOLS)
def test_a_server_that_refuses_the_native_form_gets_the_dispatcher(start_server, protocol):
    replies = iter([SEARCH, call_refund("gemini"), "Done."])

    def script(request):
        server.dialect.supports_tool_search = False
        return next(replies)

    server = start_server(protocol, script, reasoning=protocol == "openai")
    agent = Agent(server.create_model(), tools=TOOLS)
    run = agent.run("Go.")
    assert (run.calls[-1].result, run.output) == ("Refunded 7", "Done.")
    assert is_refund_defined(server.normalized_requests[-1])
    assert replay(agent, run).ok
    assert len(server.rejections) == 1
    server.rejections.clear()


@pytest.mark.parametrize(
    ("name", "is_native"),
    [
        ("anthropic:claude-haiku-4-5-20251001", True),
        ("anthropic:claude-opus-5", True),
        ("anthropic:claude-sonnet-4-20250514", False),
        ("anthropic:claude-opus-4-1", False),
        ("anthropic:claude-3-7-sonnet-latest", False),
        ("anthropic:kimi-k2", False),
        ("openai:gpt-5.4-mini", True),
        ("openai:gpt-6.2-sol", True),
        ("openai:gpt-5.4-nano", False),
        ("openai:gpt-5.2", False),
        ("openai:gpt-5", False),
        ("xai:grok-5", False),
    ],
)
def test_only_models_that_support_it_get_the_native_form(name, is_native):
    assert bool(Model(name, api_key="unused").protocol.list_search_features()) == is_native


@pytest.mark.parametrize(
    "method", ["summary", *(pytest.param(name, marks=pytest.mark.slow) for name in ("evict", "policy"))]
)
def test_loaded_tools_survive_compaction(start_server, protocol, method):
    pages = [Reply("Noted. " * (900 if method == "summary" else 1), [call("read_page", number=n)]) for n in range(6)]
    replies = iter([SEARCH, call_refund(protocol), *pages, "Done."])

    def script(request):
        return "A summary." if request["messages"][-1]["content"].startswith("Pause the task") else next(replies)

    def keep_last_turn(messages, budget):
        return [messages[0], *messages[-2:]]

    server = start_server(protocol, script)
    verbose_refund = tool(description="Return the money. " * 20)(refund_order)
    context = Context(budget=6_000, policy=keep_last_turn if method == "policy" else None)
    agent = Agent(server.create_model(), tools=[get_weather, verbose_refund, read_page], context=context)
    run = agent.run("Go.")
    assert run.output == "Done."
    assert method in [event.method for event in run.view.events if event.kind == "compacted"]
    assert all(map(is_refund_defined, server.normalized_requests[1:]))
    assert "refund_order" in list_declared_names(server.normalized_requests[-1])
    assert "get_weather" not in list_declared_names(server.normalized_requests[-1])
    assert replay(agent, run).ok


def test_a_compaction_retains_the_called_tools_first_and_stays_within_the_budget():
    searches = [call("search_tools", query=f"crm_op{index} crm_op{index + 30}") for index in range(20)]
    model = ScriptedModel(searches[0], call("crm_op0"), *searches[1:], "Done.")
    run = Agent(model, tools=create_remote_tools(60), context=Context(budget=6_000)).run("Go.")
    assert run.output == "Done."
    assert "crm_op0" in list_declared_names(model.requests[-1])
    assert "crm_op30" not in list_declared_names(model.requests[-1])
    assert max(len(json.dumps(request)) for request in model.requests) < 6_000 * 4.5


def test_loaded_tools_survive_a_fork_and_a_saved_conversation():
    model = ScriptedModel(SEARCH, then="Done.")
    agent = Agent(model, tools=TOOLS)
    run = agent.run("Go.")
    agent.resume(agent.journal.fork(run.id, 1).id)
    agent.run([*run.messages, {"role": "user", "content": "Again."}])
    assert [is_refund_defined(request) for request in model.requests] == [False, True, True, True]


def test_a_disabled_tool_is_not_listed_found_or_called(start_server, protocol):
    server = start_server(protocol, [SEARCH, call("search_tools", query="refund_order"), call_refund(protocol), "No."])
    run = Agent(server.create_model(), tools=[get_weather, tool(enabled=lambda _: False)(refund_order)]).run("Go.")
    assert b"refund_order" not in server.bodies[0] + server.bodies[1]
    assert [item.result for item in run.calls] == [
        "[]",
        "[]",
        "There is no tool named 'refund_order'. The tools are: search_tools, which finds 1 more.",
    ]


@pytest.mark.parametrize("other_tool", [get_weather, pytest.param(read_page, marks=pytest.mark.slow)])
def test_a_loaded_tool_is_unloaded_when_it_is_disabled(start_server, protocol, other_tool):
    server = start_server(protocol, [SEARCH, call_refund(protocol), "Done."])
    agent = Agent(server.create_model(), tools=[other_tool, tool(enabled=lambda run: run.step < 2)(refund_order)])
    run = agent.run("Go.")
    assert [is_refund_defined(request) for request in server.normalized_requests] == [False, True, False]
    assert replay(agent, run).ok


def test_tool_choice_declares_the_deferred_tool_that_it_names(start_server, protocol):
    server = start_server(protocol, [SEARCH, call("refund_order", order_id=7, skus=[]), "Done."])
    agent = Agent(
        server.create_model("anthropic:claude-haiku-4-5" if protocol == "anthropic" else None),
        tools=TOOLS,
        prepare_step=lambda context: StepSettings(tool_choice="refund_order" if context.step == 1 else None),
    )
    run = agent.run("Go.")
    is_declared = ["refund_order" in list_declared_names(request) for request in server.normalized_requests]
    assert is_declared == [False, True, True]
    assert replay(agent, run).ok


def test_a_step_with_few_tools_declares_them():
    model = ScriptedModel(call("crm_op1"), "Done.")
    settings = [StepSettings(tools=["crm_op1", "crm_op2"]), None]
    Agent(model, tools=create_remote_tools(60), prepare_step=lambda context: settings[context.step]).run("Go.")
    assert list(map(list_declared_names, model.requests)) == [["crm_op1", "crm_op2"], ["search_tools", "call_tool"]]


def test_remote_tools_are_deferred_by_default_above_the_threshold():
    def list_names(tools, **settings):
        model = ScriptedModel(call("final_answer", answer=1))
        Agent(model, tools=tools, output=int, **settings).run("Go.")
        return list_declared_names(model.requests[0])

    first, *others = create_remote_tools(45)
    tools = [read_page, tool(defer_loading=False)(first), *others]
    assert list_names(tools) == ["read_page", "crm_op0", "final_answer", "search_tools", "call_tool"]
    assert len(list_names(others[:38])) == 39
    assert len(list_names([*tools, get_weather], tool_search=False)) == 48
    assert list_names([tool(description="Long. " * 9_000)(read_page)]) == ["read_page", "final_answer"]
    functions = [tool(name=f"read_{index}", description="Long. " * 600)(read_page) for index in range(11)]
    assert list_names(functions) == ["final_answer", "search_tools", "call_tool"]


def test_the_builtins_give_way_to_tools_of_the_same_name():
    own_tools = [tool(name="search_tools")(read_page), tool(name="call_tool")(get_weather)]
    model = ScriptedModel(call("call_tool_", name="call_tool", arguments={"city": "Oslo"}), "Done.")
    run = Agent(model, tools=own_tools).run("Go.")
    assert list_declared_names(model.requests[0]) == ["search_tools", "search_tools_", "call_tool_"]
    assert run.calls[0].result == "Sunny in Oslo"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"arguments": {"city": "Oslo"}, "name": "get_weather"}', "Sunny in Oslo"),
        ('{"name": "get_weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}', "Sunny in Oslo"),
        ('{"name": "get_weather", "city": "Oslo"}', "Sunny in Oslo"),
        ('```json\n{"name": "functions.get_weather", "arguments": {"city": "Oslo"}}\n```', "Sunny in Oslo"),
        ('{"name": "get_weather"}', "Invalid arguments"),
        ('{"name": "get_wether", "arguments": {}}', "There is no tool named 'get_wether'"),
        ('{"name": "call_tool", "arguments": {"name": "get_weather"}}', "Invalid arguments: call_tool takes"),
        ('{"name": 5, "arguments": {}}', "Invalid arguments: call_tool takes"),
        ('{"name": "get_weather", "argu', "Invalid arguments: call_tool takes"),
    ],
)
def test_irregular_dispatcher_calls(arguments, expected):
    run = Agent(ScriptedModel(call("call_tool", arguments), "Done."), tools=TOOLS).run("Go.")
    assert run.calls[0].result.startswith(expected)
    assert run.output == "Done."


@pytest.mark.slow
def test_hooks_may_reformat_or_refuse_a_search(start_server, protocol):
    server = start_server(protocol, [call("search_tools", query="weather"), SEARCH, "Done."])
    Agent(
        server.create_model(),
        tools=TOOLS,
        before_call=lambda item: "Ask about orders only." if item.args["query"] == "weather" else None,
        after_call=lambda item, result: f"<data>{result}</data>",
    ).run("Go.")
    assert b"Ask about orders only." in server.bodies[1]
    assert is_refund_defined(server.normalized_requests[2])


@pytest.mark.parametrize(
    ("after_call", "expected"),
    [
        (lambda item, result: f"{result} Avoid get_weather.", "{definition} Avoid get_weather."),
        (lambda item, result: {"data": result}, '{{"data": "{definition}"}}'),
        (lambda item, result: json.dumps(json.loads(result), indent=2), "{definition}"),
        (lambda item, result: "Withheld: get_weather", "Withheld: get_weather"),
    ],
)
def test_text_that_a_hook_adds_to_a_search_result_is_retained_and_loads_nothing(after_call, expected):
    def get_result_text(**settings):
        model = ScriptedModel(SEARCH, "Done.")
        Agent(model, tools=TOOLS, **settings).run("Go.")
        return model.requests[1]["messages"][-1]["content"]

    assert get_result_text(after_call=after_call) == expected.format(definition=get_result_text())


def test_result_of_a_removed_tool_named_search_tools_is_retained():
    model = ScriptedModel(call("search_tools", number=1), then="Done.")
    agent = Agent(model, tools=[tool(name="search_tools")(read_page)])
    run = agent.run("Go.")
    Agent(model, tools=TOOLS, journal=agent.journal).send(run.id, "Again.")
    assert model.requests[-1]["messages"][2]["content"] == read_page(1)


def test_search_that_arrives_as_a_function_call_is_valid_in_the_native_form(start_server):
    search = call("call_tool", name="search_tools", arguments={"query": "refund"})
    server = start_server("openai", [Reply("Searching.", [search]), "Done.", "Done again."])
    agent = Agent(server.create_model(), tools=TOOLS)
    run = agent.run("Go.")
    changed_agent = Agent(server.create_model(), tools=TOOLS, system="Be brief.", journal=agent.journal)
    assert changed_agent.send(run.id, "Again.").output == "Done again."
    assert server.rejections == []
    assert is_refund_defined(server.normalized_requests[-1])


def test_a_large_definition_is_whole_and_counts_against_the_budget():
    description = "Return the money." * 1_000
    model = ScriptedModel(SEARCH, "Done.")
    run = Agent(model, tools=[tool(description=description)(refund_order)]).run("Go.")
    assert description in model.requests[1]["messages"][-1]["content"]
    first, second = [event.estimated_tokens for event in run.view.events if event.kind == "requested"]
    assert first < 500 < 4_000 < second


@pytest.mark.slow
def test_an_export_declares_every_tool(start_server, protocol):
    server = start_server(protocol, [SEARCH, call_refund(protocol), "Done."])
    run = Agent(server.create_model(), tools=TOOLS).run("Go.")
    body = json.dumps(export(run))
    assert "Get the forecast" in body
    assert [word for word in ("defer_loading", "tsc_", "namespace", '"signature"') if word in body] == []


@pytest.mark.parametrize(
    ("protocol", "old", "new", "expected_error"),
    [
        ("anthropic", '"tool_name":"refund_order"', '"tool_name":"other"', "not found in tools"),
        ("anthropic", '"defer_loading":true', '"defer_loading":true,"cache_control":{}', "cannot be cached"),
        ("anthropic", '"input_schema"', '"defer_loading":true,"input_schema"', "At least one tool"),
        ("anthropic", '[{"type":"tool_ref', '[{"type":"text","text":"a"},{"type":"tool_ref', "cannot be mixed"),
        ("anthropic", "claude-sonnet-5-6", "claude-opus-4-1", "defer_loading: Extra inputs"),
        ("openai", '"namespace":"refund_order",', "", "Missing namespace"),
        ("openai", "gpt-6.2-sol", "gpt-5.4-nano", "not supported"),
        ("openai", '"type":"tool_search_output"', '"type":"function_call_output"', "No tool call found"),
    ],
)
def test_strict_servers_reject_invalid_native_forms(start_server, protocol, old, new, expected_error):
    server = start_server(protocol, [SEARCH, call_refund(protocol), "Done."], reasoning=False)
    Agent(server.create_model(), tools=TOOLS).run("Go.")
    request = json.loads(server.bodies[-1].decode().replace(old, new))
    with pytest.raises(RequestRejected, match=expected_error):
        server.dialect.parse_request(server.paths[-1], server.headers[-1], request)


def test_invalid_settings():
    with pytest.raises(UsageError, match="defer_loading must be"):
        tool(defer_loading="yes")
    with pytest.raises(UsageError, match="tool_search"):
        Agent(ScriptedModel(), tool_search="off")


@pytest.mark.slow
def test_an_agent_with_few_tools_imports_no_tool_search():
    program = """
import sys
from loopbook import Agent
from loopbook.testing import ScriptedModel, call
def ping(): return "pong"
Agent(ScriptedModel(call("ping"), "Done."), tools=[ping]).run("Go.")
print([name for name in sys.modules if name.endswith(("tools.search", "tool_catalog", "protocols.dispatcher"))])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
