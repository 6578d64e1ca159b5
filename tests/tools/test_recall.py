"""The built-in `recall` tool."""

import random

import pytest

from loopbook import Agent, Context, Limits, tool
from loopbook.testing import ScriptedModel, call

pytestmark = pytest.mark.journal_contract
TASK = "Audit every page, and report the total."


@tool(effect="read")
def page(n: int, size: int = 3_000):
    words = random.Random(n).choices(["alpha", "bravo", "charlie", "delta"], k=size // 5)
    return f"page {n} begins " + " ".join(words)[:size] + f" the code of page {n} is K{n * 7919}"


def run_task(model, tools=(page,), **context):
    return Agent(model, tools=tools, system="Be exact.", limits=Limits(steps=None), context=Context(**context)).run(
        TASK
    )


def test_recall_pages_through_and_searches_a_truncated_result():
    full_text = page(1, 20_000)
    pages = [call("recall", id="1.1", offset=offset) for offset in (0, 7_880, 15_760)]
    searches = [
        call("recall", search="CODE OF PAGE 1"),
        call("recall", search="what code has page"),
        call("recall", id="9.9"),
    ]
    model = ScriptedModel(call("page", n=1, size=20_000), pages, searches, "done")
    results = [item.result for item in run_task(model).calls]
    assert 'recall(id="1.1")' in model.requests[1]["messages"][-1]["content"]
    assert "".join(text.partition("\n[")[0] for text in results[1:4]) == full_text
    assert all("K7919" in text and text.startswith("[1.1 offset") for text in results[4:6])
    assert "No result has the id" in results[6]
    assert [len(request["tools"]) for request in model.requests] == [1, 2, 2, 2]


def test_user_tool_named_recall_keeps_its_name():
    def recall(): ...

    model = ScriptedModel(call("page", n=1, size=9_000), "done")
    run_task(model, tools=[page, recall])
    assert 'recall_result(id="1.1")' in model.requests[1]["messages"][-1]["content"]
