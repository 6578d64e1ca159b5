"""Lists of tools that change while an agent lives."""

import json

import pytest
from mcp.server.lowlevel import NotificationOptions
from mcp.server.mcpserver import Context
from support.mcp_http import run_http_server
from support.waiting import wait_until

from loopbook import Agent, tool
from loopbook.testing import ScriptedModel, call, replay
from loopbook.toolkits.mcp import Server, connect

slow = pytest.mark.slow


def list_declared_names(run, request_number):
    return [item["function"]["name"] for item in json.loads(run.request(request_number))["tools"]]


def count_events(run, kind):
    return sum(event.kind == kind for event in run.events)


@pytest.mark.parametrize(
    "kind", ["http", *(pytest.param(kind, marks=slow) for kind in ("stdio", "stdio-legacy", "http-legacy"))]
)
def test_next_step_has_the_changed_list_and_a_replay_agrees(configure_server, kind):
    script = [
        call("identify"),
        call("set_special", is_served=True),
        call("order_special"),
        call("set_special", is_served=False),
        call("order_special"),
        "done",
    ]
    with connect(configure_server(kind)) as tools:
        agent = Agent(ScriptedModel(*script), tools=tools, system=lambda context: "Be brief.")
        run = agent.run("Go.")
    has_special = ["order_special" in list_declared_names(run, number) for number in range(1, 7)]
    assert has_special == [False, False, True, True, False, False]
    assert (run.calls[2].result, run.calls[4].is_error) == ("Soup.", True)
    assert count_events(run, "configured") == 3
    assert replay(agent, run).requests == 6


@slow
def test_resume_on_a_connection_that_began_with_another_list_keeps_the_prefix():
    @tool(approval=True)
    def confirm():
        return "confirmed"

    model = ScriptedModel(call("set_special", is_served=True), call("confirm"), call("order_special"), "7")
    with run_http_server() as host:
        with connect(Server(url=host.url)) as tools:
            run = Agent(model, tools=[tools, confirm], output=int).run("Go.")
        with connect(Server(url=host.url)) as tools:
            agent = Agent(model, tools=[tools, confirm], output=int)
            agent.journal.approve(run.pending[0].id)
            run = agent.resume(run.id)
    assert (run.output, run.calls[2].result) == (7, "Soup.")
    assert count_events(run, "configured") == 2
    assert replay(agent, run).requests == 4


@slow
def test_call_that_runs_after_a_resume_changes_the_next_request():
    with run_http_server() as host:
        model = ScriptedModel(call("set_special", is_served=True), "done")
        agent = Agent(model, tools=[Server(url=host.url, approval=True)])
        run = agent.run("Go.")
        agent.journal.approve(run.pending[0].id)
        assert "order_special" in list_declared_names(agent.resume(run.id), 2)


@slow
def test_notification_between_runs_adds_a_tool_with_the_settings_of_its_server():
    with run_http_server() as host, connect(Server(url=host.url, approval=True)) as tools:
        agent = Agent(ScriptedModel(call("order_special"), "done")).using(extra_tools=tools).using()
        with connect(Server(url=host.url)) as other_tools:
            Agent(ScriptedModel(call("set_special", is_served=True), "done"), tools=other_tools).run("Go.")
        wait_until(lambda: agent.run("Go.").pending)
        assert agent.journal.pending()[0].kind == "approval"


@pytest.mark.parametrize("selection", ["copy", "modified", "without"])
@slow
def test_new_tool_does_not_bypass_a_selection(selection):
    without = ["order_special"] if selection == "without" else []
    with run_http_server() as host, connect(Server(url=host.url, without=without)) as tools:
        if selection == "modified":
            del tools[0]
        model = ScriptedModel(call("set_special", is_served=True), call("order_special"), "done")
        run = Agent(model, tools=list(tools) if selection == "copy" else tools).run("Go.")
    assert run.calls[1].result.startswith("There is no tool")
    assert count_events(run, "configured") == 1


@slow
def test_new_tool_cannot_take_the_name_of_another():
    def order_special():
        return "mine"

    with run_http_server() as host:
        model = ScriptedModel(call("set_special", is_served=True), call("order_special"), "done")
        run = Agent(model, tools=[order_special, Server(url=host.url)]).run("Go.")
    assert run.calls[1].result == "mine"
    assert sum(name.startswith("order_special_") for name in list_declared_names(run, 2)) == 1


@slow
def test_each_run_of_a_subagent_starts_its_own_program(configure_server):
    server = configure_server("stdio", env=lambda context: {"GUEST": context.resources})
    waiter = Agent(ScriptedModel(call("identify"), "done"), name="waiter", tools=[server])
    agent = Agent(ScriptedModel(call("waiter", task="Ask."), "done"), tools=[waiter.as_tool()])
    run = agent.run("Go.", resources="ann")
    assert run.children[0].calls[0].result.startswith("ann in process")
    assert waiter.as_tool().declaration.effect == "write"
    assert replay(agent, run).requests == 4


@pytest.mark.parametrize(
    ("without", "expected"),
    [
        (["food_cook"], ["food_pay", "food_reserve"]),
        (["*e*"], ["food_cook", "food_pay"]),
        (["food*", "!pay"], ["food_pay"]),
    ],
)
def test_without_accepts_prefixed_names_and_patterns(configure_server, without, expected):
    with connect(configure_server("http", name="food", only=["cook", "pay", "reserve"], without=without)) as tools:
        assert [item.name for item in tools] == expected


@slow
def test_ordered_notifications_need_no_listing_after_a_call():
    methods = []

    async def record_method(context, call_next):
        methods.append(context.method)
        return await call_next(context)

    with run_http_server(is_sse=True) as host:
        host.mcp.middleware.append(record_method)
        options = host.mcp._lowlevel_server.create_initialization_options(NotificationOptions(tools_changed=True))
        host.mcp._lowlevel_server.create_initialization_options = lambda: options
        script = [call("identify"), call("set_special", is_served=True), call("order_special"), "done"]
        host.mcp.remove_tool("set_special")

        @host.mcp.tool()
        async def set_special(is_served: bool, context: Context) -> str:
            host.mcp.add_tool(lambda: "Soup.", name="order_special")
            await context.session.send_tool_list_changed()
            return "Changed."

        run = Agent(ScriptedModel(*script), tools=[Server(url=host.url, transport="sse")]).run("Go.")
    assert run.calls[2].result == "Soup."
    assert methods.count("tools/list") == 5  # at the start, before each of three writes, and after the notification
