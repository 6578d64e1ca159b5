"""The parts of benchmarks/tool_search.py that need no peer and no real model."""

import runpy
import statistics
from pathlib import Path
from types import SimpleNamespace

import pytest

from loopbook.core.messages import Declaration
from loopbook.testing import ScriptedModel, call
from loopbook.tools.search.ranking import ToolIndex

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def benchmark():
    module = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "tool_search.py")))
    if not module.BFCL_DIRECTORY.exists():
        pytest.skip("no tasks in ../shared/bfcl")
    return module


def test_recall_on_held_out_questions(benchmark):
    definitions = benchmark.load_definitions()
    index = ToolIndex(Declaration(item.name, item.description, item.schema) for item in definitions)
    names = {item.name for item in definitions}
    recalls = [
        statistics.mean(item.name in index.search(question.text, names)[:5] for item in question.definitions)
        for question in benchmark.load_questions()
        if question.is_held_out
    ]
    assert statistics.mean(recalls) >= 0.95


def test_the_rates_count_each_stage_of_a_task(benchmark):
    questions, _ = benchmark.create_workload(0, 4)
    names = [question.definitions[0].name for question in questions]
    searches = [call("search_tools", query=name) for name in names]
    model = ScriptedModel(
        *(searches[0], call("call_tool", name=names[0], arguments=benchmark.select_arguments(questions[0])), "Done."),
        *(searches[1], call("call_tool", name=names[1], arguments={}), "Done."),
        *(searches[2], "Done."),
        "I cannot.",
    )
    assert benchmark.run_tasks(model, 4) == {"found": 3, "called": 2, "called with accepted arguments": 1}
