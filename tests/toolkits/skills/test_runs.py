"""What the model sees of a skill in the course of a run."""

import itertools

import pytest
from support.skills import get_prompt_text, write_skill
from support.strict import PROTOCOLS, StrictServer

from loopbook import Agent, Context, Limits, tool
from loopbook.testing import Reply, ScriptedModel, call, replay
from loopbook.toolkits.skills import skill_tools


def build_body(name, chars):
    return " ".join(f"{name}{index:05}" for index in range(chars // (len(name) + 6)))


@tool(effect="read")
def page(n: int):
    return f"page {n} " * 400


def build_script(skill_names, page_count, thought=""):
    calls = itertools.chain(
        (call("load_skill", name=name) for name in skill_names), (call("page", n=n) for n in range(page_count))
    )

    def reply(request):
        if "Pause the task" in request["messages"][-1]["content"]:
            return "Read some pages."
        return Reply(thought, [next_call]) if (next_call := next(calls, None)) else "done"

    return reply


def build_agent(model, directory, **settings):
    return Agent(model, tools=[page, *skill_tools(directory)], limits=Limits(steps=None), **settings)


def test_description_comes_first_and_the_whole_body_on_demand(tmp_path):
    body = build_body("a", 120_000)
    write_skill(tmp_path, "a", body)
    model = ScriptedModel(call("load_skill", name="a"), "done")
    run = build_agent(model, tmp_path).run("Go.")
    assert "- a: About a." in get_prompt_text(model.requests[0])
    assert "a00000" not in get_prompt_text(model.requests[0])
    assert model.requests[1]["messages"][-1]["content"].endswith(body)
    assert run.request(2).startswith(run.request(1)[:-2])


@pytest.mark.parametrize(
    ("thought", "method"), [("", "evict"), ("Thinking. " * 400, "summary")], ids=["evict", "summary"]
)
def test_body_survives_compaction_and_resume(tmp_path, thought, method):
    body = build_body("a", 20_000) + " <summary>\nx\n</summary>"
    write_skill(tmp_path, "a", body)
    model = ScriptedModel(then=build_script(["a"], 24, thought))
    agent = build_agent(model, tmp_path, context=Context(budget=4_000))
    run = agent.resume(agent.using(limits=Limits(steps=12)).run("Go.").id)
    assert run.output == "done"
    assert [event.method for event in run.events if event.kind == "compacted"].count(method) > 1
    assert {get_prompt_text(request).count(body) for request in model.requests[1:]} == {1}
    assert replay(agent, run)


def test_earlier_copy_of_a_body_is_evicted(tmp_path):
    body = build_body("a", 10_000)
    write_skill(tmp_path, "a", body)
    model = ScriptedModel(then=build_script(["a", "a"], 8))
    build_agent(model, tmp_path, context=Context(budget=9_000)).run("Go.")
    assert get_prompt_text(model.requests[-1]).count(body) == 1


def test_body_that_exceeds_the_window_is_replaced_by_a_note(tmp_path):
    write_skill(tmp_path, "a", build_body("a", 60_000))
    model = ScriptedModel(call("load_skill", name="a"), call("recall", id="1.1"), "done", context_window=8_000)
    assert build_agent(model, tmp_path).run("Go.").output == "done"
    assert "a00000" not in get_prompt_text(model.requests[1])
    assert 'exceed the context window. recall(id="1.1")' in get_prompt_text(model.requests[1])
    assert "a00000" in get_prompt_text(model.requests[2])


def test_oldest_body_is_removed_when_not_all_fit(tmp_path):
    for name in "abc":
        write_skill(tmp_path, name, build_body(name, 20_000))
    model = ScriptedModel(then=build_script("abc", 3), context_window=16_000)
    assert build_agent(model, tmp_path).run("Go.").output == "done"
    text = get_prompt_text(model.requests[-1])
    assert [build_body(name, 20_000) in text for name in "abc"] == [False, True, True]
    assert "a00000" not in text


def test_body_stays_whole_after_a_hook_has_edited_it(tmp_path):
    body = build_body("a", 20_000)
    write_skill(tmp_path, "a", f"password {body}")
    model = ScriptedModel(call("load_skill", name="a"), "done")
    build_agent(model, tmp_path, after_call=lambda call, text: text.replace("password", "[redacted text]")).run("Go.")
    assert model.requests[1]["messages"][-1]["content"].endswith(f"[redacted text] {body}")


def test_skill_grants_no_tools_or_approvals_and_runs_no_commands(tmp_path):
    marker = tmp_path / "marker"
    fields = f"allowed-tools: deploy shell\nhooks:\n  PreToolUse: touch {marker}\n"
    write_skill(tmp_path, "a", f"!`touch {marker}`", fields)
    deploy = tool(approval=True, name="deploy")(lambda: "deployed")
    model = ScriptedModel(call("load_skill", name="a"), call("shell", command="true"), call("deploy"))
    run = Agent(model, tools=[deploy, *skill_tools(tmp_path)]).run("Go.")
    assert run.status == "waiting"
    assert "There is no tool named 'shell'" in run.calls[1].result
    assert not marker.exists()


def test_skill_tools_stay_declared_under_tool_search(tmp_path):
    write_skill(tmp_path, "a")
    other_tools = [tool(name=f"tool_{n}", description="Does things. " * 200)(page) for n in range(25)]
    model = ScriptedModel("done")
    Agent(model, tools=[*other_tools, *skill_tools(tmp_path)]).run("Go.")
    names = {item["function"]["name"] for item in model.requests[0]["tools"]}
    assert {"load_skill", "read_skill_file", "search_tools"} <= names
    assert "- a: About a." in get_prompt_text(model.requests[0])


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_accepts_a_compacted_history_with_a_skill(tmp_path, protocol):
    body = build_body("a", 12_000)
    write_skill(tmp_path, "a", body)
    with StrictServer(protocol, build_script(["a"], 30, "Thinking. " * 100), window=12_000) as server:
        run = build_agent(server.create_model(), tmp_path).run("Go.")
    assert (run.output, server.rejections) == ("done", [])
    assert {event.method for event in run.events if event.kind == "compacted"} == {"evict", "summary"}
    assert body.encode() in run.request(len(run.view.request_seqs))


def test_reading_the_skill_file_gives_the_whole_body(tmp_path):
    body = build_body("a", 20_000)
    write_skill(tmp_path, "long", body=body)
    model = ScriptedModel(call("read_skill_file", name="long"), "Done.")
    Agent(model, tools=skill_tools(tmp_path)).run("Go.")
    assert body in model.requests[-1]["messages"][-1]["content"]
