"""Tool search, skills and memory."""

import asyncio
from pathlib import Path

from cases import assert_done, build_warm_agent, register_case, step
from interfaces import capture_cli, write_agent_file
from server import format_directive

from loopbook import Agent, Journal, Limits, tool
from loopbook.testing import ScriptedModel, call
from loopbook.toolkits.skills import skill_tools

QUERY_COUNT = 20


def look_up(city: str, days: int = 3) -> str:
    return city


def build_lookup_tools(count):
    options = {"effect": "read", "defer_loading": True}
    return [
        tool(name=f"lookup_{index}", description=f"Look up the records of topic{index}.", **options)(look_up)
        for index in range(count)
    ]


def build_scripted_agent(calls, tools):
    """The agent makes `calls` in sequence, and answers with the result of the last."""
    model = ScriptedModel(*calls, lambda request: request["messages"][-1]["content"])
    return Agent(model, tools=tools, limits=Limits(steps=None))


def build_search_agent(tool_count):
    calls = []
    for index in range(QUERY_COUNT):
        calls.append(call("search_tools", query=f"records of topic{index}"))
        calls.append(call("call_tool", name=f"lookup_{index}", arguments={"city": f"city {index}"}))
    return build_scripted_agent(calls, build_lookup_tools(tool_count))


def measure_interfaces(build, size, expected_text, subject):
    assert expected_text in build(QUERY_COUNT).run("Go.").output
    yield
    assert expected_text in build(size).run("Go.").output
    yield f"{subject} through `run`"
    assert expected_text in asyncio.run(build(size).arun("Go.")).output
    yield f"{subject} through `arun`"
    assert expected_text in capture_cli("run", write_agent_file(build, size), "Go.")
    yield f"{subject} through `loopbook run`"


@register_case("tool-search", sizes=[70, 700])
def measure_tool_search(count):
    subject = f"deferred tools: building the agent, and {QUERY_COUNT} searches and calls"
    yield from measure_interfaces(build_search_agent, count, f"city {QUERY_COUNT - 1}", subject)
    for protocol in ("openai-chat", "anthropic"):
        agent = build_warm_agent(protocol, [step, *build_lookup_tools(100)])
        yield
        assert_done(agent.run(format_directive(remaining=count, size=100)))
        yield f"steps with 100 deferred tools on `{protocol}`"


def build_skill_agent(skill_count):
    calls = [call("load_skill", name=f"skill-{index}") for index in range(QUERY_COUNT)]
    return build_scripted_agent(calls, skill_tools(f"skills-{skill_count}"))


@register_case("skills", sizes=[70, 700])
def measure_skills(count):
    for skill_count in (QUERY_COUNT, count):
        for index in range(skill_count):
            path = Path(f"skills-{skill_count}", f"skill-{index}", "SKILL.md")
            path.parent.mkdir(parents=True)
            path.write_text(f"---\nname: skill-{index}\ndescription: Use for topic {index}.\n---\nApply rule {index}.")
    subject = f"skills: discovery, and {QUERY_COUNT} loads"
    yield from measure_interfaces(build_skill_agent, count, f"rule {QUERY_COUNT - 1}", subject)


@register_case("memory", sizes=[700, 7_000])
def measure_memory(count):
    """Random vectors replace the embedding model, whose cost is independent of `count`."""
    import numpy as np

    from loopbook.toolkits.memory import Memories
    from loopbook.toolkits.memory.search import search_memories

    vectors = np.random.default_rng(0).normal(size=(count, 384))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()
    journal = Journal()
    memories = Memories(journal)
    yield
    ids = [memories.add("user", f"The user likes topic{index}.", vector) for index, vector in enumerate(vectors)]
    yield "memories saved"
    for index in range(QUERY_COUNT):
        assert search_memories(journal, "user", f"likes topic{index}", vectors[index], 5)[0].id == ids[index]
    yield f"memories: {QUERY_COUNT} searches"
    for memory_id in ids[:QUERY_COUNT]:
        assert memories.delete("user", [memory_id]) == [memory_id]
    yield f"memories: {QUERY_COUNT} deletions"
    assert capture_cli("memory", "list", "user").count("likes") == count - QUERY_COUNT
    yield "memories in `loopbook memory list`"
