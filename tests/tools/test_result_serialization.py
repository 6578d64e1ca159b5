import asyncio
import sqlite3
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from loopbook import Agent
from loopbook.testing import ScriptedModel, call
from loopbook.tools.results import collect_items, serialize_result


def get_closed_cursor():
    connection = sqlite3.connect(":memory:")
    cursor = connection.execute("SELECT 1")
    rows = (row for row in cursor)
    connection.close()
    return cursor, rows


@pytest.mark.parametrize("index", [0, 1], ids=["cursor", "generator expression"])
def test_closed_cursor_is_reported_as_success(index):
    def insert_row():
        return get_closed_cursor()[index]

    (result,) = Agent(ScriptedModel(call("insert_row"), "Done."), tools=[insert_row]).run("Go.").calls
    assert not result.is_error
    assert "succeeded" in result.result


def test_exception_in_generator_function_is_the_tools_failure():
    def generate():
        yield 1
        raise KeyError

    async def generate_async():
        yield 1
        raise KeyError

    with pytest.raises(KeyError):
        serialize_result(generate())
    with pytest.raises(KeyError):
        asyncio.run(collect_items(generate_async()))


class Account(BaseModel, frozen=True):
    name: str = "visible"
    password: str = Field("hidden-1", exclude=True)
    token: SecretStr = SecretStr("hidden-2")
    extra: Any = None


@dataclass
class Login:
    name: str = "visible"
    password: str = field(default="hidden-3", repr=False)
    extra: Any = None


class Wrapper:
    def __init__(self, value):
        self.value = value

    def __str__(self):
        return f"Wrapper({self.value})"


def build_cycle():
    items = [Account()]
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value",
    [
        Account(extra=b"\xff"),
        Account(extra=Account(extra=b"\xff")),
        Account(extra=Wrapper(Account())),
        Account(extra=[Login()]),
        {(1, 2): Account()},
        {Account(): 1},
        [Account(), SimpleNamespace(account=Account()), ValueError(Account())],
        Login(),
        Login(extra=Account(extra=b"\xff")),
        build_cycle(),
    ],
)
def test_excluded_values_never_appear(value):
    text, _ = serialize_result(value)
    assert "hidden" not in text
    assert "visible" in text
