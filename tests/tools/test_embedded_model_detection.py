import pytest
from support.embedded import ScriptedEmbeddedModel

from loopbook import Agent, ToolContext
from loopbook.testing import Reply, ScriptedModel, call, replay
from loopbook.tools.context import is_embedded_model


def detect_model(context: ToolContext) -> str:
    """Report the kind of model."""
    return "embedded" if is_embedded_model(context) else "other"


@pytest.mark.parametrize(
    ("name", "expected"), [("local", True), ("local:", True), ("local:a.gguf", False), ("", False)]
)
def test_only_the_default_local_model_is_embedded(name, expected):
    assert is_embedded_model(ToolContext(_model_name=name)) is expected


@pytest.mark.parametrize(
    ("first_class", "fallback_class", "expected"),
    [(ScriptedModel, ScriptedEmbeddedModel, "embedded"), (ScriptedEmbeddedModel, ScriptedModel, "other")],
)
def test_detection_follows_a_fallback_also_in_replay(first_class, fallback_class, expected):
    models = [first_class(then=Reply("down", status=503)), fallback_class(call("detect_model"), "Done.")]
    agent = Agent(
        models,
        tools=[detect_model],
        journal=":memory:",
        after_call=lambda hook_call, _: detect_model(hook_call.context),
    )
    run = agent.run("Which model?")
    assert run.calls[0].result == expected
    assert replay(agent, run)
