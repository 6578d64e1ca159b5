import pytest

from loopbook import Agent, ToolError
from loopbook.testing import Reply, ScriptedModel, call


def build_agent(name, tools, replies, **settings):
    return Agent(ScriptedModel(*replies, **settings), tools=tools, name=name)


@pytest.mark.parametrize("status", [429, 503])
def test_resume_after_an_outage_at_every_level_pays_once(status):
    payments = []
    is_available = True

    def pay():
        nonlocal is_available
        payments.append(1)
        is_available = len(payments) > 1

    def build_script(tool_call):
        def reply(request):
            if not is_available:
                return Reply("unavailable", status=status)
            last = request["messages"][-1]
            return "paid" if last["role"] == "tool" and "no answer" not in last["content"] else tool_call

        return reply

    leaf = build_agent("leaf", [pay], [], then=build_script(call("pay")))
    middle = build_agent("middle", [leaf.as_tool()], [], then=build_script(call("leaf", task="t")))
    root = build_agent("root", [middle.as_tool()], [], then=build_script(call("middle", task="t")))
    assert root.run("go", id="r").status == root.resume("r").status == "failed"
    is_available = True
    run = root.resume("r")
    assert (run.output, payments, len(run.children)) == ("paid", [1], 1)


def test_an_outage_is_resumed_even_if_the_fallback_model_rejects_the_request():
    primary = ScriptedModel(Reply("unavailable", status=503), "answer")
    child = Agent([primary, ScriptedModel(Reply("invalid key", status=401))], name="child")
    child.config.models[1].name = "fallback"
    root = build_agent("root", [child.as_tool()], [call("child", task="t"), "ok"])
    assert root.run("go", id="r").status == "failed"
    assert root.resume("r").calls[0].result == "answer"


def test_a_failure_report_lists_the_writes_of_the_whole_subtree():
    def pay(account: str):
        if account == "unknown":
            raise KeyError(account)
        if account == "rejected":
            raise ToolError("No such account.")

    error = Reply("bad request", status=400)
    calls = [call("pay", account=account) for account in ("paid", "unknown", "rejected")]
    leaf = build_agent("leaf", [pay], [calls, error])
    middle = build_agent("middle", [leaf.as_tool()], [call("leaf", task="t"), error])
    run = build_agent("root", [middle.as_tool()], [call("middle", task="t"), "ok"]).run("go")
    report = run.calls[0].result
    assert 'do not repeat them: pay {"account":"paid"}' in report
    assert 'before repeating them: pay {"account":"unknown"}' in report
    assert "rejected" not in report
