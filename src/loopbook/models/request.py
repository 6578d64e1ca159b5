"""The input and the output of one attempt to call a model."""

from msgspec import Struct

from ..core.events import Replied
from ..core.messages import Message
from ..core.prefix import PromptPrefix
from .model import Model
from .protocols.base import RequestOptions


class ModelRequest(Struct, frozen=True):
    """Everything that determines a request, except the messages of the run's context window.

    Attributes:
        model: The model that receives the request.
        prefix: The system prompt and the tool declarations.
        options: The settings of this request.
        summary_prompt: For a compaction, the message that follows the window's messages and requests their summary.
        estimated_tokens: The estimated size of the prompt.
        estimated_cost: The estimated cost of the request in US dollars.
        dropped_features: The optional features that `model` omits.
    """

    model: Model
    prefix: PromptPrefix
    options: RequestOptions
    summary_prompt: Message | None
    estimated_tokens: int
    estimated_cost: float
    dropped_features: frozenset[str]


class ModelReply(Struct, frozen=True):
    """A successful response.

    Attributes:
        event: The decoded reply, with its usage and cost.
        body: The exact bytes of the response.
    """

    event: Replied
    body: bytes
