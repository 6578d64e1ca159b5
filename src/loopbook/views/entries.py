"""The entries of a timeline. Field names and lowercase class names are the JSON format of `loopbook show --json`.

Times are Unix timestamps. A cost of None is unknown.
"""

from typing import Literal

from msgspec import Struct, field

from ..core import events as ev
from ..core.messages import Citation, Effect, Usage

OmissionCause = Literal["result_chars", "evict", "summary", "policy"]  # the size limit, or a compaction's method


class Attachment(Struct):
    name: str
    type: str
    size: int
    url: str  # of a file that the provider downloads, and that the journal does not hold
    seq: int  # of the event that holds it
    index: int  # among the attachments of that event
    is_omitted: bool = False  # the provider rejected a request with it, so later requests leave it out


class Omission(Struct):
    """The characters from `start` to `end` of a result are left out of the prompt, from the request of `step` on."""

    step: int
    cause: OmissionCause
    start: int
    end: int


class Request(Struct):
    """One attempt to get a reply. `ended` is None if it is in flight or was interrupted."""

    number: int  # the argument of `Run.request` and `Run.response`
    model: str
    started: float
    ended: float | None = None
    error: str = ""
    retry_in: float | None = None
    is_in_flight: bool = False


class Decision(Struct):
    """A pending item of a call. `verdict` is None until it is decided."""

    id: str
    about: ev.PendingKind
    detail: str
    asked: float
    verdict: ev.Verdict | None = None
    by: str = ""
    at: float | None = None
    text: str = ""
    arguments: str | None = None  # as the approver edited them


class Call(Struct):
    """A tool call. `started` is None if it never ran, and `result` is None until it finishes."""

    position: int
    tool: str
    arguments: str  # after any change by a hook; not necessarily valid JSON
    result: str | None
    is_error: bool
    media: list[Attachment]
    effect: Effect | None
    child: str | None  # the id of a sub-agent's run
    started: float | None = None
    ended: float | None = None
    tries: int = 0
    traceback: str = ""
    decisions: list[Decision] = []
    name: str | None = None  # given by a workflow or a script
    opened: float | None = None  # when a workflow or a script made it
    message_index: int | None = None  # of the entry whose message this call forwards after a handoff
    result_length: int = 0
    omissions: list[Omission] = []


class _Entry(Struct, tag_field="kind", tag=str.lower):
    step: int  # the step that the entry is or follows; 0 for the prompt
    at: float
    inherited: bool  # copied by a fork, and so excluded from this run's totals


class Step(_Entry):
    """The requests for one reply, the reply, and its calls.

    Without a reply, `stop` is None and a later entry may have the same number. A summary request has the number of
    the previous step.
    """

    summary: bool
    requests: list[Request] = []  # all but the last have failed
    text: str = ""
    reasoning: str = ""
    stop: ev.StopReason | None = None
    detail: str = ""
    usage: Usage = field(default_factory=Usage)  # its JSON omits counts of zero
    cost: float | None = 0.0
    cache_hit_rate: float | None = None
    calls: list[Call] = []
    searches: tuple[str, ...] = ()  # the queries of the provider's web search
    citations: tuple[Citation, ...] = ()
    is_program: bool = False  # it has no request, and holds all calls of a workflow or a script


class Message(_Entry):
    """A message to the model."""

    source: Literal["history", "prompt", "sent", "steered", "nudged"]
    by: str  # the sender of a steering message, or the role of a history message
    text: str
    media: list[Attachment] = []


class Compaction(_Entry):
    method: str
    tokens_before: int
    tokens_after: int


class Mark(_Entry):
    """A lifecycle change. `what` is "resumed", "configured", "forked", "cancel", "emitted", "returned"
    or the status of an ending.
    """

    what: str
    text: str = ""
    configuration_seq: int | None = None  # of the `configured` event


Entry = Step | Message | Compaction | Mark
