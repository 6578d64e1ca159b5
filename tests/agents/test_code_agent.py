import pytest

from loopbook import UsageError
from loopbook.agents import code
from loopbook.testing import ScriptedModel, call


def test_agent_is_read_only_by_default(tmp_path):
    model = ScriptedModel("done")
    code.build(model=model, folder=str(tmp_path)).run("Hello.")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["search", "read_file", "list_files"]


def test_first_request_does_not_depend_on_the_directory_content(tmp_path):
    def run_agent():
        model = ScriptedModel(call("read_file", path="a.py"), "done")
        run = code.build(model=model, folder=str(tmp_path)).run("What is in a.py?")
        return run, model.requests[0]

    _, first_request = run_agent()
    (tmp_path / "a.py").write_text("x = 1")
    run, second_request = run_agent()
    assert first_request == second_request
    assert run.calls[0].result == "1: x = 1"


def test_sample_is_the_source_of_loopbook():
    model = ScriptedModel(call("read_file", path="runtime/loop.py"), "done")
    run = code.build(model=model, sample=True).run("Show the loop.")
    assert "async def run_loop" in run.calls[0].result


def test_missing_directory_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="not a directory"):
        code.build(model=ScriptedModel(), folder=str(tmp_path / "missing"))
