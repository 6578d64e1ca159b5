from collections import deque
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel, Field

from loopbook import Agent
from loopbook.testing import ScriptedModel, call

CONTAINER_TYPES = [set, frozenset, deque, iter]


@dataclass(frozen=True)
class Account:
    name: str = "ada"
    password_hash: str = field(default="SECRET", repr=False)


class User(BaseModel):
    password_hash: str = Field("SECRET", exclude=True)


class Page(BaseModel):
    title: str = "accounts"
    items: object


def get_result_text(value):
    def read_value():
        return value

    return Agent(ScriptedModel(call("read_value"), "ok"), tools=[read_value]).run("go").calls[0].result


@pytest.mark.parametrize("container_type", CONTAINER_TYPES)
def test_items_of_a_container_omit_excluded_fields(container_type):
    assert get_result_text({"items": container_type([Account()])}) == '{"items": [{"name": "ada"}]}'


@pytest.mark.parametrize("container_type", CONTAINER_TYPES)
def test_a_container_in_a_model_does_not_leak_excluded_fields(container_type):
    text = get_result_text(Page(items=container_type([Account()])))
    assert "accounts" in text
    assert "SECRET" not in text


def test_an_object_array_does_not_leak_excluded_fields():
    numpy = pytest.importorskip("numpy")
    array = numpy.array([User(), None], dtype=object)
    assert get_result_text({"users": array}) == '{"users": [{}, null]}'
