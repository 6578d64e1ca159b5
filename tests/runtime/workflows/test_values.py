"""The arguments and results of steps: variadic parameters, sets, secrets and the detection of changes."""

import json
import math
import tracemalloc
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, AliasPath, BaseModel, Field, PrivateAttr, SecretStr, create_model

from loopbook import Agent, ToolContext, UsageError, tool, workflow
from loopbook.runtime.workflows import steps
from loopbook.testing import ScriptedModel, call
from loopbook.tools import json_text

COLLIDING_ITEMS = [0, 8, 16]  # the iteration order of a set of these is their insertion order


@dataclass
class Selection:
    ids: set[int]


class Query(BaseModel):
    selections: list[Selection] = Field(alias="items")


class Login(BaseModel):
    password: SecretStr


def echo(value):
    return value


def resume_with_argument(first_value, second_value):
    values = [first_value]

    @workflow
    async def pipeline(flow):
        await flow.step("echo", echo, values[-1])
        await flow.wait_for_event("continue")

    run = pipeline.run()
    values.append(second_value)
    pipeline.journal.emit(run.id, "continue")
    return pipeline.resume(run.id)


def test_a_step_takes_variadic_arguments():
    @tool(approval=lambda first: first == 1)
    def collect(first, /, context: ToolContext, second=0, *rest, last=None, **options):
        return [first, second, rest, last, options, bool(context.key)]

    @workflow
    async def pipeline(flow):
        return [await flow.step("a", collect, 1, 2, 3, 4, last=5, color="red"), await flow.step("b", collect, 6)]

    run = pipeline.run()
    assert run.pending[0].args == {"first": 1, "second": 2, "rest": [3, 4], "last": 5, "color": "red"}
    pipeline.journal.approve(run.pending[0].id)
    assert pipeline.resume(run.id).output == [[1, 2, [3, 4], 5, {"color": "red"}, True], [6, 0, [], None, {}, True]]


@pytest.mark.parametrize("wrap", [Selection, lambda ids: Query(items=[Selection(ids)])])
def test_the_order_of_a_set_in_an_object_is_no_change(wrap):
    first_ids, second_ids = set(COLLIDING_ITEMS), {*reversed(COLLIDING_ITEMS)}
    assert list(first_ids) != list(second_ids)
    assert resume_with_argument(wrap(first_ids), wrap(second_ids)).status == "done"


def test_a_boolean_differs_from_a_number():
    assert resume_with_argument({"a": 1, "b": 2}, {"b": 2.0, "a": 1}).status == "done"
    with pytest.raises(UsageError, match="was recorded as"):
        resume_with_argument([1], [True])


def test_a_mask_never_replaces_a_secret():
    def load_login() -> Login:
        return Login(password="correct horse")

    @workflow
    async def pipeline(flow, login: Login | None = None):
        assert await flow.step("banner", echo, "*" * 20) == "*" * 20
        await flow.step("load", load_login)

    run = pipeline.run()
    assert "load_login has run, but its result has a secret" in run.reason
    assert "correct horse" not in json.dumps([event.to_dict() for event in run.events])
    with pytest.raises(UsageError, match="An argument of pipeline has a secret"):
        pipeline.run(load_login())


def test_an_expired_wait_names_its_cause():
    @workflow
    async def pipeline(flow):
        await flow.wait_for_event("paid", timeout=0)

    assert pipeline.run().reason == "Step 'paid' failed: No event with this name arrived before the timeout."


def test_an_exception_in_a_workflow_tool_is_an_error_result():
    @workflow
    async def divide(flow, divisor: int) -> float:
        return await flow.step("echo", echo, 6) / divisor

    model = ScriptedModel(call("divide", divisor=0), call("divide", divisor=2), "It is 3.")
    failed_call, next_call = Agent(model, tools=[divide.as_tool()]).run("Divide.").calls
    assert failed_call.is_error
    assert "ZeroDivisionError" in failed_call.result
    assert 'do not repeat them: echo {"value":6}' in failed_call.result
    assert next_call.result == "3.0"


def build_codec(result_type):
    def fetch() -> result_type: ...

    return steps.ResultCodec(fetch, "fetch")


def test_a_long_string_in_a_result_has_the_json_of_a_short_one(monkeypatch):
    codec = build_codec(Any)
    value = {"lines": ['A "line" \\ 日本語 🙂\0\n' * 10, 1.5]}
    expected_text = codec.encode(value)
    monkeypatch.setattr(json_text, "SLICE_CHARS", 7)
    assert codec.encode(value) == expected_text
    assert codec.decode(expected_text) == value
    assert codec.decode('"Quoted" text from `complete`') == '"Quoted" text from `complete`'
    with pytest.raises(TypeError, match="does not fit its return type"):
        codec.encode("A lone surrogate: \ud800")


class Document(BaseModel):
    created: date
    content: str


class Level(Enum):
    INFO = 1


class Switch(Enum):
    OFF = False


class Entry(BaseModel):
    level: Level
    content: Annotated[str, AfterValidator(lambda text: text)]


@dataclass
class Attachment:
    data: bytes


class StrictRange(BaseModel, strict=True):
    bounds: tuple[date, date]


class Column(BaseModel):
    default: date | str  # the name of a key in pydantic's core schemas
    metadata: dict[str, Any] = {"type": "union", "choices": [{"name": "a"}]}


class Layout(BaseModel):
    options: dict[str, Any] = Field({"type": "union", "choices": 2}, examples=[{"type": "union", "choices": 3}])


@pytest.mark.parametrize(
    ("result_type", "wrap"),
    [
        (str, str),
        (Any, lambda text: {"content": [text]}),
        (dict[str, str | int], lambda text: {"content": text}),
        (Document, lambda text: Document(created=date(2027, 1, 8), content=text)),
        (Entry, lambda text: Entry(level=Level.INFO, content=text)),
    ],
)
def test_a_long_string_in_a_result_is_converted_without_intermediate_copies(monkeypatch, result_type, wrap):
    monkeypatch.setattr(json_text, "SLICE_CHARS", 10_000)
    codec = build_codec(result_type)
    text = "é" * 1_000_000
    value = wrap(text)
    tracemalloc.start()
    try:
        assert codec.decode(codec.verify(codec.encode(value))) == value
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2.5 * len(text)


@pytest.mark.parametrize(
    ("result_type", "value"),
    [
        (date | str, date(2027, 1, 8)),
        (StrictRange, StrictRange(bounds=(date.min, date.max))),
        (bytes, b"\xff\0"),
        (dict[int, set[float]], {1: {0.5, math.inf}}),
        (Any, [math.inf, 2**70, 1e22]),
        (list[Selection], [Selection({1})]),
        (Query, Query(items=[Selection({1})])),
        (Column, Column(default=date(2027, 1, 8))),
        (Layout, Layout()),
        (dict[Literal[True], int], {True: 1}),
        (Attachment, Attachment(b"\xff\0")),
        (dict[Switch, Level], {Switch.OFF: Level.INFO}),
        (Annotated[str, AfterValidator(lambda _, info: info.mode)], "json"),
    ],
)
def test_a_result_is_read_back_as_an_equal_value(result_type, value):
    codec = build_codec(result_type)
    assert codec.decode(codec.verify(codec.encode(value))) == value


def test_the_json_of_bytes_is_not_copied_to_parse_it():
    codec = build_codec(bytes)
    text = codec.encode(bytes(1_000_000))
    tracemalloc.start()
    try:
        codec.decode(text)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1_100_000


def test_an_integer_with_too_many_digits_is_reported_as_the_result_of_a_step_that_has_run():
    with pytest.raises(TypeError, match="fetch has run"):
        build_codec(int).encode(10**5_000)


def test_a_result_that_is_too_long_fails_instead_of_being_truncated(monkeypatch):
    monkeypatch.setattr(steps, "MAX_RESULT_CHARS", 100)

    @workflow
    async def pipeline(flow):
        await flow.step("echo", echo, "x" * 100)

    assert "the JSON of its result exceeds 100 characters" in pipeline.run().reason


@pytest.mark.parametrize("value", ["x" * 101, "\n" * 60], ids=["long", "long when escaped"])
def test_a_large_input_is_refused_before_it_is_stored(journal, monkeypatch, value):
    monkeypatch.setattr(json_text, "MAX_INPUT_CHARS", 100)

    @workflow
    async def pipeline(flow, action: str):
        await flow.wait_for_event("continue")
        await (flow.step("a", echo, value) if action == "step" else flow.run_agent("a", Agent(ScriptedModel()), value))

    for action in ("step", "agent"):
        pipeline.run(action, id=action)
        with pytest.raises(UsageError, match="payload may have at most 100 characters"):
            journal.emit(action, "continue", value)
        journal.emit(action, "continue")
        with pytest.raises(UsageError, match=r"(arguments of echo|prompt of step 'a') may have at most 100"):
            pipeline.resume(action)
        assert len(journal.run(action).calls) == 1
    with pytest.raises(UsageError, match="arguments of pipeline may have at most 100"):
        pipeline.run(value)
    with pytest.raises(UsageError, match="deps may have at most 100 characters"):
        pipeline.run("step", deps={"document": value})
    assert len(journal.runs()) == 2


@pytest.mark.parametrize(
    "aliases",
    [
        {"alias": "itemCount"},
        {"serialization_alias": "itemCount"},
        {"validation_alias": "itemCount"},
        {"validation_alias": "type", "serialization_alias": "count"},
        {"validation_alias": AliasPath("items", "count")},
    ],
    ids=str,
)
@pytest.mark.parametrize("total", [1, Decimal(1)], ids=["validated as Python", "validated as JSON"])
def test_a_field_with_an_alias_keeps_its_value(aliases, total):
    order_type = create_model("Order", item_count=(int, Field(0, **aliases)), type=(type(total), ...))
    order = order_type.model_validate({"item_count": 5, "type": total}, by_alias=False, by_name=True)

    def load_orders() -> list[order_type]:
        return [order]

    @workflow
    async def pipeline(flow) -> order_type:
        return (await flow.step("load", load_orders))[0]

    assert pipeline.run().output == order


def test_a_return_type_with_bytes_and_str_is_refused():
    async def read_files(flow) -> dict[str, bytes | str | None]: ...

    with pytest.raises(UsageError, match="both bytes and str"):
        workflow(read_files)


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


class Total(BaseModel):
    amount: Annotated[int, AfterValidator(lambda amount: amount * 100)]


@pytest.mark.parametrize("result_type", [Cents, Total])
def test_a_result_that_validation_would_change_again_is_refused(result_type):
    codec = build_codec(result_type)
    with pytest.raises(TypeError, match="changes the value each time"):
        codec.verify(codec.encode(result_type(amount=2)))


def test_a_validator_may_normalize_a_result_once():
    codec = build_codec(tuple[Annotated[str, AfterValidator(str.strip)], float])
    text, number = codec.decode(codec.verify(codec.encode((" a ", math.nan))))
    assert text == "a" and math.isnan(number)


def test_the_order_of_a_set_is_no_change_by_a_validator():
    class Tags(BaseModel):
        name: Annotated[str, AfterValidator(str.strip)]
        ids: set[str]
        _lock: object = PrivateAttr(default_factory=object)  # no two instances are equal

    codec = build_codec(Tags)
    ids = set(map(str, range(1_000)))  # with so many collisions, each copy has another order
    assert codec.decode(codec.verify(codec.encode(Tags(name="a", ids=ids)))).ids == ids
