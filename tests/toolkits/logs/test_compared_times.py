"""Compares the vectorized and the per-line parsing of records with several times, on seeded random logs."""

import json
import math
from datetime import UTC, datetime, timedelta
from random import Random

import numpy as np
import pytest

from loopbook.errors import ToolError
from loopbook.toolkits import logs
from loopbook.toolkits.logs import batch_parser, reading
from loopbook.toolkits.logs.batch_parser import BatchParser
from loopbook.toolkits.logs.discovery import list_log_files
from loopbook.toolkits.logs.lines import Lines
from loopbook.toolkits.logs.record_times import RecordTimeReader

START = datetime(2027, 1, 14, 11, 30, tzinfo=UTC)
START_TIMES = [
    START,
    datetime(2027, 1, 2, 23, 59, tzinfo=UTC),  # a numeric date is valid in both orders
    datetime(2026, 10, 25, 1, 59, tzinfo=UTC),  # the next hour repeats in Berlin
    datetime(2027, 1, 21, 23, 59, tzinfo=UTC),  # a later number under a nonstandard key is no time
]
SYNTAXES = ["json", "logfmt", "csv"]
KEY_SETS = [
    ("time", "timestamp"),
    ("created_at", "closed_at"),
    ("time", "created_at"),
    ("ts", "created_at", "time"),
    ("created_at", "job.started_at", "closed_at"),
]
TIME_FORMATS = [
    *["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M:%S", "epoch"] * 2,
    "%Y-%m-%dT%H:%M:%S+01:00",
    "%Y-%m-%d %H:%M",
    "%m/%d/%Y %H:%M:%S",
    "%b %d %H:%M:%S",
]
ANOMALOUS_VALUES = [
    "",
    "5ms",
    "unreadable",
    "11:30:00",
    "0001-01-01T00:00:00.000000Z",
    "1900-01-01T00:00:00.000000Z",
    "2027-13-14T11:30:00.000000Z",
    "2027-01-14T11:30:99.000000Z",
    "2027-01-14T11:75:00.000000Z",
    "2026-05-05T05:05:05Z",
    1777957505,
    9777957505,
]


def format_time(time, time_format):
    return int(time.timestamp()) if time_format == "epoch" else time.strftime(time_format)


def format_records(syntax, records):
    if syntax == "json":
        return [json.dumps(nest_keys(record)) for record in records]
    if syntax == "logfmt":
        pairs = (
            [f'{key}="{value}"' if " " in str(value) else f"{key}={value}" for key, value in record.items()]
            for record in records
        )
        return list(map(" ".join, pairs))
    keys = list({key: None for record in records for key in record})
    return [",".join(keys), *(",".join(str(record.get(key, "")) for key in keys) for record in records)]


def nest_keys(record):
    parts = ((*key.partition("."), value) for key, value in record.items())
    return {outer: {inner: value} if dot else value for outer, dot, inner, value in parts}


def generate_records(random):
    keys = random.choice(KEY_SETS)
    formats = [random.choice(TIME_FORMATS)] * len(keys) if random.random() < 0.6 else random.choices(TIME_FORMATS, k=3)
    start = random.choice(START_TIMES)
    durations = random.choice([[0], [0, 0, 1], [1, 20, 70]])
    anomaly_rate = random.choice([0, 0.02, 0.1])
    order = random.sample([*keys, "msg"], len(keys) + 1)
    records = []
    for index in range(160):
        values = {"msg": random.choice(["GET /?a=1", "paid", "x" * (index % 30)])}
        for key, time_format in zip(keys, formats, strict=False):
            time = start + timedelta(seconds=index * 0.7 + (0 if key == keys[0] else random.choice(durations)))
            is_anomalous = random.random() < anomaly_rate
            values[key] = random.choice(ANOMALOUS_VALUES) if is_anomalous else format_time(time, time_format)
        record = {key: values[key] for key in (order[::-1] if random.random() < anomaly_rate else order)}
        if index > 60 and random.random() < anomaly_rate:
            record[random.choice(["due", "Time", "@timestamp", "timeMillis"])] = random.choice(ANOMALOUS_VALUES)
        records.append(record)
    return records


def parse_ranges(source, lines):
    """Return the ambiguity or the timestamp of each line, the bounds in the arrays, and the notes."""
    [file] = list_log_files(source.root)
    parser = BatchParser(source.parser, file, math.inf)
    block = Lines("\n".join(lines).encode())
    ranges = parser.build_ranges(block, 1, parser.parse_lines(block, 1, np.arange(len(lines))))
    rows = zip(
        ranges.earliest.tolist(), ranges.latest.tolist(), map(ranges.get_ambiguity, range(len(lines))), strict=True
    )
    return list(rows), parser.time_note


def call_tool(tool, **arguments):
    try:
        return tool(**arguments)
    except ToolError as error:
        return str(error)


def disable_vectorization(monkeypatch):
    monkeypatch.setattr(batch_parser, "MIN_VECTORIZED_LINES", 10**9)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("seed", range(25))
def test_vectorized_ranges_equal_those_of_each_line(build_tools, tmp_path, monkeypatch, syntax, seed):
    random = Random(seed)
    lines = format_records(syntax, generate_records(random))
    build_tools({"a.log": "\n".join(lines)})
    source = logs.open_source(tmp_path / "logs", random.choice(["UTC", "Europe/Berlin"]), False, "", 60)
    actual = parse_ranges(source, lines)
    disable_vectorization(monkeypatch)
    assert actual == parse_ranges(source, lines)


@pytest.mark.parametrize("seed", range(9))
def test_vectorization_does_not_change_the_results_of_the_tools(build_tools, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 7_000)
    files = {"a.log": "\n".join(format_records(SYNTAXES[seed % 3], generate_records(random)))}
    settings = {"time_field": random.choice(["", "", "", "due"])}

    def call_tools():
        tools = build_tools(files, **settings)
        return [
            tools.list_logs().splitlines()[1:],  # the first line has the current time
            call_tool(tools.count, by="hour"),
            call_tool(tools.count, since="2027-01-14 11:31"),
            call_tool(tools.find, newest=True),
        ]

    actual = call_tools()
    disable_vectorization(monkeypatch)
    assert actual == call_tools()


def test_stack_trace_in_a_later_block_has_the_range_of_a_vectorized_record(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 9_000)
    record = {"start": "2026-05-05T05:05:05Z", "end": "2027-01-14T11:30:00Z", "msg": "job"}
    lines = [*format_records("json", [record] * 99), *["  at frame"] * 2_000, "  at job"]
    tools = build_tools({"a.log": "\n".join(lines)})
    assert tools.count("job", since="2026-01-01").startswith("100 matching lines")


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("has_fixed_columns", [True, False])
@pytest.mark.parametrize("duration_seconds", [0, 70])
@pytest.mark.parametrize("keys", KEY_SETS)
def test_records_are_not_parsed_one_at_a_time(
    build_tools, monkeypatch, syntax, has_fixed_columns, duration_seconds, keys
):
    records = [
        {"msg": "paid" if has_fixed_columns else f"GET /?id={index}"}
        | {
            key: (START + timedelta(seconds=index // 10 + duration_seconds * position)).isoformat()
            for position, key in enumerate(keys)
        }
        for index in range(1_000)
    ]
    tools = build_tools({"a.log": "\n".join(format_records(syntax, records))})
    calls = []
    read_time = RecordTimeReader.read_time
    monkeypatch.setattr(RecordTimeReader, "read_time", lambda *values: calls.append(values) or read_time(*values))
    assert tools.count("paid|GET").startswith("1,000 matching lines")
    assert not calls
    assert tools.count(by="hour", since="2027-01-14").startswith("1,000 matching lines")
    assert len(calls) < 200
