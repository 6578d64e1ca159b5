"""Test doubles for code that behaves differently for the embedded model."""

from loopbook import ToolContext
from loopbook.testing import ScriptedModel
from loopbook.tools.context import EMBEDDED_MODEL_NAME

EMBEDDED_CONTEXT = ToolContext(_model_name=EMBEDDED_MODEL_NAME)


class ScriptedEmbeddedModel(ScriptedModel):
    """A scripted model whose requests are recorded as the embedded model's."""

    def __init__(self, *replies, **settings):
        super().__init__(*replies, **settings)
        self.name = EMBEDDED_MODEL_NAME
