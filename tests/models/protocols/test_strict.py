"""Strict schemas for tools, and typed output."""

import dataclasses
import enum
import json
import subprocess
import sys
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.strict.common import iter_schema_nodes

from loopbook import Agent, Journal, RunUnfinished, tool
from loopbook.models.protocols.strict import remove_placeholder_nulls
from loopbook.testing import Reply, call


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Incident(BaseModel):
    service: str
    level: Level = Field(Level.LOW, description="How bad.")
    on: date | None = None

    @field_validator("service")
    @classmethod
    def is_known(cls, name):
        assert name != "nonesuch", "no such service"
        return name


class Tree(BaseModel):
    children: list[Tree] = []


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


def create_tool(value_type, name="take"):
    def take(value):
        return repr(value)

    take.__annotations__ = {"value": value_type}
    return tool(name=name)(take)


def remove_empty_items(schema_text):
    return schema_text.replace(', "items": {}', "")


def get_declared_schemas(server):
    tools = [item.get("function", item) for item in server.requests[0]["tools"]]
    return [(item.get("strict", False), item.get("parameters") or item["input_schema"]) for item in tools]


@pytest.mark.parametrize(
    ("value_type", "on_openai", "on_anthropic"),
    [
        (Incident, True, True),
        (list[Point] | None, True, True),
        (Literal["a", "b"], True, True),
        (Tree, True, False),
        (Annotated[int, Field(ge=1)], True, False),
        (Annotated[str, Field(min_length=2)], False, False),
        (dict[str, int], False, False),
        (tuple[int, str], False, False),
        (set[int], False, False),
        (list, False, False),
        (Any, False, False),
    ],
)
def test_schema_is_strict_if_supported_and_otherwise_equivalent(start_server, value_type, on_openai, on_anthropic):
    for protocol, expected in (("openai", on_openai), ("openai-chat", on_openai), ("anthropic", on_anthropic)):
        server = start_server(protocol, ["Done."])
        agent = Agent(server.create_model(), tools=[create_tool(value_type)])
        original_schema = json.dumps(agent.config.declarations["take"].schema)
        agent.run("Go.")
        [(is_strict, schema)] = get_declared_schemas(server)
        assert is_strict == expected
        assert is_strict or remove_empty_items(json.dumps(schema)) == remove_empty_items(original_schema)
        assert json.dumps(agent.config.declarations["take"].schema) == original_schema


def test_anthropic_limit_on_strict_tools_is_respected(start_server):
    server = start_server("anthropic", ["Done."])
    Agent(server.create_model(), tools=[create_tool(int, f"take_{index}") for index in range(22)]).run("Go.")
    assert [is_strict for is_strict, _ in get_declared_schemas(server)] == [True] * 20 + [False] * 2


def test_null_selects_the_default_and_arguments_are_still_validated(start_server):
    def page(point: Point, size: int = 20):
        return [point.y, size]

    server = start_server(
        "openai", [call("page", point={"x": 1, "y": None}, size=None), call("page", point=None), "Done."]
    )
    run = Agent(server.create_model(), tools=[page]).run("Go.")
    assert [tool_call.result[:17] for tool_call in run.calls] == ["[0, 20]", "Invalid arguments"]
    assert any(
        node.get("description") == "Default: 20" for node in iter_schema_nodes(get_declared_schemas(server)[0][1])
    )


def test_nulls_for_omitted_properties_are_removed():
    row = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": ["string", "null"]}}}
    rows = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Row"}}, {"type": "null"}]}
    schema = {"type": "object", "properties": {"rows": rows, "head": {"type": "integer"}}, "$defs": {"Row": row}}
    arguments = {"rows": [{"a": None, "b": None}], "head": None}
    assert remove_placeholder_nulls(arguments, schema, schema) == {"rows": [{"b": None}]}


def test_typed_output_is_corrected_alongside_tools(start_server, protocol):
    answers = [call("final_answer", service=name, level=None, on="2027-01-04") for name in ("nonesuch", "db")]
    server = start_server(protocol, [call("take", value=1), "It was the database.", *answers])
    run = Agent(server.create_model(), tools=[create_tool(int)], output=Incident).run("Go.")
    assert run.output == Incident(service="db", on=date(2027, 1, 4))
    assert "final_answer" in server.normalized_requests[2]["messages"][-1]["content"]
    assert "no such service" in server.normalized_requests[3]["messages"][-1]["content"]
    assert json.loads(Journal().run(run.id).output)["service"] == "db"


@pytest.mark.parametrize("invalid_reply", ["Just words.", call("final_answer", service=7)])
def test_invalid_output_is_retried_three_times(start_server, protocol, invalid_reply):
    server = start_server(protocol, lambda request: invalid_reply)
    run = Agent(server.create_model(), output=Incident).run("Go.")
    assert (run.status, len(server.bodies)) == ("stopped", 4)
    with pytest.raises(RunUnfinished, match="rejected"):
        _ = run.output


@pytest.mark.parametrize(
    ("value_type", "reply", "expected"),
    [
        (int, call("final_answer", answer=3), 3),
        (bool, "false", False),
        (list[Point], call("final_answer", answer=[{"x": 1}]), [Point(1)]),
        (Point, '```json\n{"x": 1, "y": 2}\n```', Point(1, 2)),
        (Point, '```JSON\n{"x": 1}```', Point(1)),
        (Point | None, call("final_answer", answer=None), None),
        (Tree, call("final_answer", answer={"children": [{}]}), Tree(children=[Tree()])),
        (dict[str, int], call("final_answer", answer={"a": 1}), {"a": 1}),
        (Literal["yes", "no"], '"yes"', "yes"),
        (Level, call("final_answer", answer="high"), Level.HIGH),
    ],
)
def test_output_supports_any_type(start_server, value_type, reply, expected):
    assert Agent(start_server("openai", [reply]).create_model(), output=value_type).run("Go.").output == expected


def test_text_that_is_json_only_when_wrapped_is_rejected(start_server):
    server = start_server("openai", ['1, "answer": 2', "3"])
    assert Agent(server.create_model(), output=int).run("Go.").output == 3


def test_empty_reply_is_not_an_answer_even_without_required_fields(start_server):
    class Findings(BaseModel):
        problems: list[str] = []

    server = start_server("anthropic", ["", call("final_answer", problems=["disk"])])
    assert Agent(server.create_model(), output=Findings).run("Go.").output.problems == ["disk"]


def test_strict_false_disables_strict_schemas(start_server, protocol):
    server = start_server(protocol, lambda request: "Done.")
    for strict in (True, False):
        Agent(server.create_model(strict=strict), tools=[create_tool(int)]).run("Go.")
    assert [b'"strict":true' in body or b"VALIDATED" in body for body in server.bodies] == [True, False]


def test_truncated_final_answer_is_rejected(start_server, protocol):
    script = [Reply(calls=[call("final_answer", x=1)], finish="length"), call("final_answer", x=12)]
    assert Agent(start_server(protocol, script).create_model(), output=Point).run("Go.").output == Point(12)


def test_conversation_continues_after_typed_output(start_server, protocol):
    agent = Agent(
        start_server(protocol, [call("final_answer", x=1), call("final_answer", x=2)]).create_model(), output=Point
    )
    assert agent.send(agent.run("Go.").id, "Again.").output == Point(2)


@pytest.mark.slow
def test_mypy_infers_the_output_type(tmp_path):
    (tmp_path / "use.py").write_text(
        "from typing import assert_type\n"
        "from loopbook import Agent\n"
        "class Report: ...\n"
        "assert_type(Agent(output=Report).run('Go.').output, Report)\n"
        "assert_type(Agent(output=list[Report]).resume('r').output, list[Report])\n"
        "assert_type(Agent().run('Go.').output, str)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "use.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
