"""The parts of a run that the page loads on demand: attachments, configurations and assembled replies."""

from contextlib import suppress
from importlib import import_module

from msgspec import Struct

from ... import models
from ...core import events as ev
from ...core.prefix import PromptPrefix
from ...errors import NotFound
from ...journal.run import Run
from ...models.failures import Failure
from ...models.protocols.base import DecoderContext, ProtocolOptions, WireProtocol
from ...models.providers import HOSTS
from ...models.reader import ResponseReader
from ..timeline import list_event_media


class PartialCall(Struct):
    tool: str
    arguments: str = ""


class PartialReply(Struct):
    """What a failed response had streamed. The field names are those of `Replied`."""

    text: str
    reasoning: str
    calls: list[PartialCall]


def get_media_data(run: Run[str], seq: int, index: int) -> bytes:
    """Return the content of attachment `index` of event `seq`."""
    media = list_event_media(_get_event(run, seq))
    if not 0 <= index < len(media):
        raise NotFound(f"Event {seq} of run {run.id} has no attachment {index}.")
    return media[index].data


def load_configuration(run: Run[str], seq: int) -> bytes:
    """Return the system prompt and the tool declarations of event `seq`, as a JSON object."""
    event = _get_event(run, seq)
    if not isinstance(event, ev.Configured):
        raise NotFound(f"Event {seq} of run {run.id} is {event.kind!r}, not 'configured'.")
    return b'{"system":%b,"tools":%b}' % (run.blob(event.system), run.blob(event.tools))


def assemble_reply(run: Run[str], request_number: int, body: bytes) -> ev.Replied | PartialReply:
    """Return the response `body` as one message. That of a complete response was stored by its decoder."""
    seq = run.view.request_seqs[request_number - 1]
    request, outcome = run.view.events[seq : seq + 2]
    assert isinstance(request, ev.Requested)
    return outcome if isinstance(outcome, ev.Replied) else _decode_partial_reply(request.model, body)


def _decode_partial_reply(model_name: str, body: bytes) -> PartialReply:
    deltas: list[ev.Delta] = []
    decoder = _create_protocol(model_name).create_decoder(DecoderContext(deltas.append, PromptPrefix("", ())))
    with suppress(Failure):
        ResponseReader(decoder).feed(body)
    calls: dict[int, PartialCall] = {}
    for delta in deltas:
        if isinstance(delta, ev.ToolCallDelta):
            calls.setdefault(delta.position, PartialCall(delta.tool)).arguments += delta.text
    return PartialReply(
        text="".join(delta.text for delta in deltas if isinstance(delta, ev.TextDelta)),
        reasoning="".join(delta.text for delta in deltas if isinstance(delta, ev.ReasoningDelta)),
        calls=list(calls.values()),
    )


def _create_protocol(model_name: str) -> WireProtocol:
    """A `Model` is not used, because it reads the address and the credentials of its host from the environment."""
    host_name, _, name = model_name.partition(":")
    if host_name not in HOSTS:
        raise NotFound(f"The response cannot be assembled: the host {host_name!r} is unknown to this version.")
    module_name, _, class_name = HOSTS[host_name].select_variant(name).protocol.partition(":")
    protocol_class = getattr(import_module(f"{models.__name__}.{module_name}"), class_name)
    protocol: WireProtocol = protocol_class(ProtocolOptions(host_name, name))
    return protocol


def _get_event(run: Run[str], seq: int) -> ev.Event:
    events = run.view.events
    if seq >= len(events):
        raise NotFound(f"Run {run.id} has no event {seq}: the last is {len(events) - 1}.")
    return events[seq]
