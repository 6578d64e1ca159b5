"""The exact bytes of requests and responses, stored without repeating what the journal already holds.

A request is stored as a recipe, `[base, keep, pieces]` in MessagePack: take the first `keep` bytes of
request number `base`, then add each piece. A piece is literal bytes, the key of a shared blob, or
`[seq, start, length]` within the stored JSON of one of the run's events. A negative `start` is -1 minus an offset
in the event's chunks, which stays valid when a fork changes the length of the JSON.
"""

import io
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from hashlib import sha256

import msgspec

from ..core.sink import Blob, Fragment, MediaPart, RequestDelta
from ..errors import JournalError
from . import repository
from .backends.base import Sql
from .event_chunks import ChunkScanner, EncodedEvent

Piece = bytes | int | tuple[int, int, int]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[int, int, list[Piece]]).decode

# Deflate's preset dictionary: most replies are too short for their boilerplate to repeat.
# It is part of the stored format and must never change.
_BOILERPLATE = (
    b'{"role":"model","parts":[{"functionCall":{"name":"","args":{}},"thoughtSignature":""}]}'
    b'{"role":"user","parts":[{"functionResponse":{"response":{"output":"'
    b'{"type":"function_call","call_id":"call_"},{"type":"function_call_output","output":"'
    b'{"role":"assistant","content":[{"type":"text","text":""},{"type":"tool_use","id":"toolu_","input":{}}]},'
    b'{"role":"user","content":[{"type":"tool_result","tool_use_id":"toolu_","content":"'
    b'data: {"id":"chatcmpl-","object":"chat.completion.chunk","created":1,"model":"","system_fingerprint":"",'
    b'"choices":[{"index":0,"delta":{"content":""},"logprobs":null,"finish_reason":null}],'
    b'"usage":{"prompt_tokens":,"completion_tokens":,"total_tokens":,"prompt_tokens_details":{"cached_tokens":'
    b'data: {"id": "chatcmpl-", "created": 1, "model": "", "object": "chat.completion.chunk", "choices": '
    b'[{"index": 0, "delta": {"role": "assistant", "tool_calls": [{"index": 0, "id": "call_", "type": '
    b'"function", "function": {"name": "", "arguments": "{\\"}}]}, "finish_reason": null}], "usage": '
    b'{"prompt_tokens": , "completion_tokens": , "total_tokens": }}\n\ndata: [DONE]\n\n'
    b',{"role":"assistant","content":null,"tool_calls":[{"id":"call_","type":"function","function":'
    b'{"name":"","arguments":"{\\"\\"}"}}]},{"role":"tool","tool_call_id":"call_","content":"'
)

# Setting up a compressor costs more than compressing a small reply, so this one is copied.
_SMALL_COMPRESSOR = zlib.compressobj(3, zlib.DEFLATED, -12, 4, zdict=_BOILERPLATE)


def compress(data: bytes) -> bytes:
    is_small = len(data) < 4_000
    compressor = _SMALL_COMPRESSOR.copy() if is_small else zlib.compressobj(3, zlib.DEFLATED, -15, zdict=_BOILERPLATE)
    return compressor.compress(data) + compressor.flush()


def decompress(raw: bytes) -> bytes:
    inflater = zlib.decompressobj(-15, zdict=_BOILERPLATE)
    try:
        data = inflater.decompress(raw)
    except zlib.error:
        data = b""
    if not inflater.eof:
        raise JournalError("A request or response in the journal is damaged.")
    return data


def encode_recipe(sql: Sql, run_key: int, delta: RequestDelta, encoded_events: dict[int, EncodedEvent]) -> bytes:
    """Return the compressed recipe of a request. `encoded_events` has the run's latest events, by seq."""
    events = dict(encoded_events)  # a loaded event reads its chunks through `sql`, so a retry must not reuse it
    scanners: dict[int, ChunkScanner] = {}

    def find_quote(seq: int, quote: bytes) -> int | None:
        if seq not in events:
            events[seq] = repository.load_encoded_event(sql, run_key, seq)
        event = events[seq]
        offset = event.data.find(quote)
        if offset >= 0:
            return offset
        if event.read_chunks is None:
            return None
        if seq not in scanners:
            scanners.clear()  # frees the buffer of the previous event
            scanners[seq] = ChunkScanner(event.read_chunks)
        offset = scanners[seq].find_offset(quote)
        return None if offset < 0 else -1 - offset

    pieces: list[Piece] = []
    for part in delta.parts:
        if isinstance(part, Blob):
            pieces.append(repository.add_blob(sql, run_key, part))
        elif isinstance(part, MediaPart):
            data = part.data
            _add_fragment(pieces, Fragment(data, [(part.seq, data)]), find_quote)
        else:
            _add_fragment(pieces, part, find_quote)
    return compress(_encode((delta.base, delta.keep, pieces)))


def _add_fragment(pieces: list[Piece], fragment: Fragment, find_quote: Callable[[int, bytes], int | None]) -> None:
    """Append `fragment` to `pieces`, with each text that it quotes from an event replaced by a reference."""
    data = fragment.data
    position = 0
    for seq, quote in fragment.quotes:
        fragment_offset = data.find(quote, position)
        if fragment_offset < 0:
            continue
        start = find_quote(seq, quote)
        if start is not None:
            pieces.append(data[position:fragment_offset])
            pieces.append((seq, start, len(quote)))
            position = fragment_offset + len(quote)
    pieces.append(data[position:])


def load_request(sql: Sql, run_key: int, request_seqs: list[int], number: int, digest: str) -> bytes:
    """Rebuild request `number`, and check it against the SHA-256 `digest`."""
    query = "SELECT seq, raw FROM events WHERE run = ? AND seq <= ? AND kind = 'requested'"
    recipes_by_seq: dict[int, bytes] = dict(sql(query, (run_key, request_seqs[number - 1])))
    chain = []
    base = number
    while base:
        base, prefix_length, pieces = _decode(decompress(recipes_by_seq[request_seqs[base - 1]]))
        chain.append((prefix_length, pieces))
    join_pieces = _create_piece_joiner(sql, run_key)
    body = bytearray()
    for prefix_length, pieces in reversed(chain):
        body[prefix_length:] = join_pieces(pieces)
    if sha256(body).hexdigest() != digest:
        raise JournalError(f"Request {number} is damaged: it does not match its recorded hash.")
    return bytes(body)


def load_recipes(sql: Sql, run_key: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield for each request: the number of its base request, the length of their common prefix, and its suffix."""
    join_pieces = _create_piece_joiner(sql, run_key)
    for (raw,) in list(sql("SELECT raw FROM events WHERE run = ? AND kind = 'requested' ORDER BY seq", (run_key,))):
        base, prefix_length, pieces = _decode(decompress(raw))
        yield base, prefix_length, join_pieces(pieces)


def _create_piece_joiner(sql: Sql, run_key: int) -> Callable[[list[Piece]], bytes]:
    load_event = cache(lambda seq: repository.load_encoded_event(sql, run_key, seq))

    @cache
    def join_chunks(seq: int) -> bytes:
        buffer = io.BytesIO()  # unlike `join`, it does not hold the chunks and the result at once
        if read_chunks := load_event(seq).read_chunks:
            buffer.writelines(chunk.data for chunk in read_chunks())
        return buffer.getvalue()

    def load_piece(piece: Piece) -> bytes:
        if isinstance(piece, int):
            [(data,)] = sql("SELECT data FROM blobs WHERE key = ?", (piece,))
            return bytes(data)
        if isinstance(piece, tuple):
            seq, start, length = piece
            source, offset = (load_event(seq).data, start) if start >= 0 else (join_chunks(seq), -1 - start)
            return source[offset : offset + length]
        return piece

    return lambda pieces: b"".join(map(load_piece, pieces))


def load_response(sql: Sql, run_key: int, seq: int) -> bytes:
    [(raw,)] = sql("SELECT raw FROM events WHERE run = ? AND seq = ?", (run_key, seq))
    return decompress(raw) if raw else b""
