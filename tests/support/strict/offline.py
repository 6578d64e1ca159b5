"""Decodes responses and encodes replies as history, without a server."""

import json
from pathlib import Path

import pytest

from loopbook import Message, Model
from loopbook.core.prefix import PromptPrefix
from loopbook.models.protocols.base import DecoderContext
from loopbook.models.reader import ResponseReader

RECORDINGS = Path(__file__).parents[4] / "shared" / "recordings"
RECORDING_DIRECTORIES = (RECORDINGS, RECORDINGS.with_name("recordings-2026-12"))
HOSTS = {"anthropic": "anthropic", "gemini": "gemini", "openai-chat": "openai-chat", "openai-responses": "openai"}


def list_recordings(protocol="*"):
    """Return a pytest parameter for each recorded conversation, or one skipped parameter if there are none."""
    files = [file for directory in RECORDING_DIRECTORIES for file in sorted(directory.glob(f"{protocol}/*.json"))]
    skipped = pytest.param(None, marks=pytest.mark.skip(reason="no recorded traffic in ../shared/recordings"))
    return [pytest.param(file, id=f"{file.parent.name}/{file.stem}") for file in files] or [skipped]


def load_recording(file):
    conversation = json.loads(file.read_bytes())
    return HOSTS[conversation["protocol"]], conversation["exchanges"]


def parse_events(text):
    if text.lstrip().startswith("{"):
        return [json.loads(text)]
    lines = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def create_protocol(host):
    return Model(f"{host}:m", base_url="http://localhost").protocol


def decode_response(host, *chunks, status=200, deltas=None):
    emit = [].append if deltas is None else deltas.append
    reader = ResponseReader(create_protocol(host).create_decoder(DecoderContext(emit, PromptPrefix("", ()))))
    if status != 200:
        return reader.decoder.decode_error_response(status, {}, b"".join(chunks))
    for chunk in chunks:
        reader.feed(chunk)
    return reader.finish()


def encode_stream(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def encode_as_history(host, reply, is_stale=False):
    message = Message(
        "assistant", reply.text, (), reply.reasoning, reply.calls, f"{host}:m", reply.protocol, reply.native
    )
    return json.loads(b"[%b]" % create_protocol(host).encode_turn([message], Message("user", "Go."), is_stale))
