"""Reduces records and access log lines to their timestamps, which then start at a fixed column."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise, starmap

import msgspec

from .lines import Lines
from .record_times import RecordTimeReader
from .records import LOGFMT_KEY, POSSIBLE_RECORD_START, STRING_CONTENT, is_record
from .timestamps import ACCESS_LOG_PREFIX

# The last argument has the keys of the times to compare, or is empty for records with one time.
type Projector = Callable[[Lines, RecordTimeReader, tuple[str, ...]], Lines]

MAX_CHECKED_DEPTH = 6

_SECOND_PAIR = " _="  # a logfmt record has at least two
_ACCESS_LOG_LINE = re.compile(rf"(?:{ACCESS_LOG_PREFIX.pattern}([^\]\n]*+\])|).*+\n")


def select_projector(line: str, records: RecordTimeReader) -> Projector | None:
    """Return the function that reduces lines in the format of `line`. Its result has one line for each."""
    if line.startswith("{"):
        return _project_json
    if is_record(line):
        return _project_logfmt
    if records.csv_header:
        return _project_csv
    return _project_access_log if ACCESS_LOG_PREFIX.match(line) else None


@lru_cache(maxsize=16)
def compile_unique_key_pattern(key: str) -> re.Pattern[str]:
    """Return a pattern that fully matches a JSON object only if at most one top-level member can provide `key`."""
    name = f'"(?:{re.escape(key)}|{re.escape(key.partition(".")[0])})"'
    string = f'"{STRING_CONTENT}"'
    nested_object = "(?!)"
    for _ in range(MAX_CHECKED_DEPTH):
        nested_object = rf'\{{(?:[^"{{}}]++|{string}|{nested_object})*+\}}'
    other_members = rf'(?:[^"{{}}]++|(?!{name}){string}|{nested_object})*+'
    return re.compile(rf"\{{{other_members}(?:{name}{other_members})?\}}")


def _project_access_log(lines: Lines, records: RecordTimeReader, compared_keys: tuple[str, ...]) -> Lines:
    return Lines("\n".join(_ACCESS_LOG_LINE.findall(f"{lines.text}\n")).encode())


def _project_logfmt(lines: Lines, records: RecordTimeReader, compared_keys: tuple[str, ...]) -> Lines:
    """Retain the pair with a time key, or those with `compared_keys` by precedence.

    They are omitted unless the line consists of simple pairs, and has no other pair with any of these keys.
    """
    keys = tuple(dict.fromkeys((*records.time_keys, *compared_keys)))
    time_key = f"(?:{'|'.join(map(re.escape, keys))})="
    pair = rf'{LOGFMT_KEY}=(?:"(?:[^"\\\n]++|\\.)*+"|[^\s"(]*+)'
    other_pair = f"(?!{time_key}){pair}"
    retained_keys = [f"{re.escape(key)}=" for key in compared_keys] or [time_key]
    retained_pairs = " ".join(f"(?:{other_pair} )*+((?={key}){pair})" for key in retained_keys)
    pattern = rf"(?:(?={pair} ){retained_pairs}(?: {other_pair})*+$|).*+\n"
    pairs = re.findall(pattern, f"{lines.text}\n", re.MULTILINE)
    if compared_keys:
        template = " ".join(f"{{{compared_keys.index(key)}}}" for key in keys if key in compared_keys)
        pairs = list(starmap(template.format, pairs))
    return Lines(f"{_SECOND_PAIR}\n".join([*pairs, ""])[:-1].encode())


def _project_csv(lines: Lines, records: RecordTimeReader, compared_keys: tuple[str, ...]) -> Lines:
    """Empty each cell but those with times. A line with other syntax before them retains no cell."""
    header = records.csv_header
    assert header
    columns = sorted(header.names.index(key) for key in compared_keys if key in header.names)
    columns = columns or [next((header.names.index(key) for key in records.time_keys if key in header.names), 0)]
    distances = [end - start for start, end in pairwise([0, *columns])]
    delimiter = re.escape(header.delimiter)
    cell = rf'(?:"[^"\n]*+"|[^"{delimiter}\n]*+)'
    skipped_counts = [distances[0], *(distance - 1 for distance in distances[1:])]
    retained_cells = delimiter.join(f"(?:{cell}{delimiter}){{{count}}}+({cell})" for count in skipped_counts)
    cells = re.findall(rf"(?:(?!{POSSIBLE_RECORD_START}){retained_cells}(?=[{delimiter}\n])|).*+\n", f"{lines.text}\n")
    if len(columns) > 1:
        template = "{}" + "".join(header.delimiter * distance + "{}" for distance in distances[1:])
        cells = list(starmap(template.format, cells))
    prefix = header.delimiter * columns[0]
    return Lines((prefix + f"{header.delimiter}\n{prefix}".join(cells) + header.delimiter).encode())


def _project_json(lines: Lines, records: RecordTimeReader, compared_keys: tuple[str, ...]) -> Lines:
    """Retain the members that have time keys or `compared_keys`, by precedence. An invalid line becomes empty."""
    decoder = _build_decoder((*records.time_keys, *compared_keys))
    encoder = msgspec.json.Encoder()
    # A valid object cannot continue from a `}` to a `{`, so each of these lines has at least one whole object.
    is_object = (lines.bytes[lines.starts] == ord("{")) & (lines.bytes[lines.ends - 1] == ord("}"))
    parts: list[bytes] = []
    ranges = [(0, len(lines))]  # a stack. A range with an invalid line is bisected.
    while ranges:
        start, end = ranges.pop()
        data = lines.bytes[lines.starts[start] : lines.ends[end - 1]].data
        members = _decode_objects(decoder, data) if is_object[start:end].all() else []
        if len(members) == end - start:
            parts.append(encoder.encode_lines(members))
        elif end - start == 1 or not is_object[start:end].any():
            parts.append(b"\n" * (end - start))
        else:
            middle = (start + end) // 2
            ranges += [(middle, end), (start, middle)]
    return Lines(memoryview(b"".join(parts))[:-1])


def _decode_objects(decoder: msgspec.json.Decoder[msgspec.Struct], data: memoryview) -> list[msgspec.Struct]:
    """Return an empty list if `data` is invalid."""
    try:
        return decoder.decode_lines(data)
    except msgspec.DecodeError, RecursionError:
        return []


@lru_cache(maxsize=16)
def _build_decoder(time_keys: tuple[str, ...]) -> msgspec.json.Decoder[msgspec.Struct]:
    """A key with a dot is either the name of one member or a path."""
    names = dict.fromkeys(name for key in time_keys for name in (key, key.partition(".")[0]))
    names_by_field = {
        f"field_{index}": name for index, name in enumerate(names) if not re.search(r'["\\\0-\x1f]', name)
    }
    fields = [(field, msgspec.Raw, msgspec.UNSET) for field in names_by_field]
    return msgspec.json.Decoder(msgspec.defstruct("TimeMembers", fields, rename=names_by_field, gc=False))
