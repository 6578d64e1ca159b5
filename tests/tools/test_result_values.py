import json
import sqlite3
from collections import deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, field_serializer

from loopbook import Agent, Media, tool
from loopbook.testing import ScriptedModel, call
from loopbook.tools.results import serialize_result

Pair = namedtuple("Pair", "value")


@dataclass
class Record:
    value: Any


class Page(BaseModel):
    value: Any


class Gallery(BaseModel):
    value: list[Media]


@attrs.define
class Login:
    value: Any
    password: str = attrs.field(default="SECRET", repr=False)


class Handle: ...


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({date(2027, 1, 8): Decimal("1.10")}, {"2027-01-08": "1.10"}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({"a": 1}.items(), [["a", 1]]),
        (Pair(float("inf")), {"value": "Infinity"}),
        (Login(range(2)), {"value": [0, 1]}),
        (Page(value=b"\xff"), {"value": "\\xff"}),
        ({"id": 1, "handle": Handle()}, {"id": 1, "handle": "<Handle>"}),
    ],
)
def test_value_is_converted_to_json(value, expected):
    assert json.loads(serialize_result(value)[0]) == expected


def test_sqlite_rows_keep_names_and_duplicate_columns():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        assert (
            serialize_result(connection.execute("SELECT 1 id, NULL name").fetchall())[0] == '[{"id": 1, "name": null}]'
        )
        assert serialize_result(connection.execute("SELECT 1 id, 2 id").fetchone())[0] == '[["id", 1], ["id", 2]]'


@pytest.mark.parametrize(
    "wrap", [Record, Pair, Login, lambda value: Page(value=value), lambda value: Gallery(value=value)]
)
def test_nested_media_is_attached(wrap):
    image = Media(b"png", "image/png")
    assert serialize_result(wrap([image])) == ('{"value": ["[attachment 1]"]}', (image,))


def test_failing_serializer_does_not_expose_the_raw_value():
    class Masked(Page):
        @field_serializer("value")
        def mask_value(self, value):
            raise ValueError

    assert serialize_result(Masked(value="SECRET"))[0] == '{"value": "<str>"}'


@pytest.mark.parametrize("effect", ["read", "idempotent", "write"])
def test_value_without_json_form_is_an_error_only_for_a_read(effect):
    open_handle = tool(effect=effect, name="open_handle")(lambda: Handle())
    (result,) = Agent(ScriptedModel(call("open_handle"), "Done."), tools=[open_handle]).run("Go.").calls
    assert "of type Handle" in result.result
    assert result.is_error == (effect == "read")


LEAVES = st.one_of(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False)).map(
        lambda value: (value, [value])
    ),
    st.text('aé"\n', max_size=100).map(lambda text: (text, [text])),
    st.one_of(st.dates(), st.decimals(allow_nan=False), st.uuids()).map(lambda value: (value, [str(value)])),
)
CONTAINERS = [
    list,
    tuple,
    deque,
    Pair,
    Record,
    Login,
    lambda items: Page(value=items),
    lambda items: SimpleNamespace(value=items),
    lambda items: MappingProxyType(dict(enumerate(items))),
    lambda items: {date.fromordinal(index + 1): item for index, item in enumerate(items)},
]


def build_container(container, pairs):
    return container([value for value, _ in pairs]), [leaf for _, leaves in pairs for leaf in leaves]


def list_leaves(value):
    if not isinstance(value, dict | list):
        return [value]
    return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in list_leaves(item)]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.recursive(
        LEAVES, lambda pairs: st.builds(build_container, st.sampled_from(CONTAINERS), st.lists(pairs, max_size=4))
    )
)
def test_serialization_loses_no_leaf_value(pair):
    value, expected = pair
    leaves = list_leaves(json.loads(serialize_result([value])[0]))
    assert [(type(leaf), leaf) for leaf in leaves] == [(type(leaf), leaf) for leaf in expected]
