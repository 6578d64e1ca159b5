"""Compares the vectorized scan with a plain loop over the lines, on seeded random logs."""

import gzip
import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from random import Random

import numpy as np
import pytest
import regex

from loopbook.toolkits import logs
from loopbook.toolkits.logs import normalization, reading
from loopbook.toolkits.logs.discovery import list_log_files
from loopbook.toolkits.logs.file_parser import FileParser
from loopbook.toolkits.logs.lines import Lines
from loopbook.toolkits.logs.matching import LinePattern
from loopbook.toolkits.logs.scan import Scan

START = datetime(2026, 12, 31, 23, 57, tzinfo=UTC)
TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S",
    "[%Y/%m/%d %H:%M:%S,%f]",
    "%b %d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "10.0.0.%S - [%d/%b/%Y:%H:%M:%S +0100]",
    "10.0.0.1 - - [%d/%b/%Y:%H:%M:%S +0100]",
    '{"time": "%Y-%m-%dT%H:%M:%SZ"}',
    "%Y-%m-%d %H:%M",
]
# Each template has a timestamp at `@`. The other values look like timestamps, but are not the line's own.
RECORD_TEMPLATES = [
    '{"id": %d, "time": "@"}',
    '{"request": {"id": %d, "time": "2020-01-01T00:00:00Z"}, "time": "@"}',
    '{"created": "2020-01-01T00:00:00Z", "id": %d, "time": "@"}',
    '{"timestamp": "é\\n%d", "time": "@"}',
    '{"id": %d, "ratio": NaN, "time": "@", "msg": "trunc',
    '10.0.0.%d - - [@] "GET /2020-01-01T00:00:00Z"',
    '::ffff:10.0.0.%d - zoë [@] "GET /"',
    "@ worker %d",
    '{"time": "@", "id": %d, "time": "2020-01-01T00:00:00Z"}',
    '{"id": %d, "time": "@", "time": "2020-01-01T00:00:00Z"}',
    '{"time": "@", "id": %d}',
    '{"time": "2020-01-01T00:00:00Z", "id": %d, "asctime": "@"}',
    '{"id": %d, "time_local": "@"}',
    '{"t": {"$date": "@"}, "id": %d}',
    '{"time": "@", "id": %d}{"time": "2020-01-01T00:00:00Z"}',
    'time="@" id=%d',
    'time="2020-01-01T00:00:00Z" id=%d asctime="@"',
    'id=%d expires=2020-01-01T00:00:00Z ts="@"',
]
# Each changes the meaning of the timestamp before it.
TIME_SUFFIXES = ["+05:30", "-0800", " UTC+05:30", " UTC+05:45", " EST", " PM", " IST 2025", " IST 2024", ".5", "7"]
WORDS = ["timeout", "TimeOut", "fatal", "Zoe\u0308", "Zo\u00eb", "a@b", "a`b", "503", "1503", "t\u0130meout", "\x1b[0m"]
PATTERNS = ["", "timeout", "timeout|FATAL", "timeout [^ ]+", "zoë", "a@b", r"\b503\b", r"^\s+at", "fatal$", r"\d{4}$"]
PATTERN_PARTS = [
    *(
        "a",
        "aba",
        "aba",
        "bab",
        "abaa",
        "Ksi",
        "a b",
        "a@a",
        "a`a",
        "é",
        r"\.",
        r"\|",
        r"\x61",
        r"\1",
        "|",
        "|",
        "^",
        "$",
        ".",
        r"\b",
    ),
    *("(", "(", "(?:", "(?=", "(?!", "(?<!", "(?-i:", ")", ")", ")", "?", "*", "+", "{0}", "{,2}", "[ab]", "[^]a]"),
    *("[[:alpha:]]", "(aba)?", "(aba|bab)", "(?:Ksi)*", "(?!aba)", "(?<!bab)", "(?=.*Ksi)"),
]


def generate_log(random):
    time_format = random.choice(TIME_FORMATS)
    anomaly_rate = random.choice([0, 0.02, 0.2])
    lines = []
    for index in range(300):
        is_displaced = random.random() < anomaly_rate
        seconds = random.uniform(0, 400) if is_displaced else index * 1.3
        line = (START + timedelta(seconds=seconds)).strftime(time_format)
        if random.random() < anomaly_rate:
            line += random.choice(TIME_SUFFIXES)
        if random.random() < anomaly_rate:
            line = re.sub(r"(:\d\d:)\d\d", rf"\g<1>{random.choice(['60', '99', '5x', '0:'])}", line)
        lines.append(f"{line} host service: {' '.join(random.choices(WORDS, k=2))}")
        while random.random() < anomaly_rate:
            lines.append(random.choice(["", f"  at {random.choice(WORDS)}"]))
    return lines


def encode_log(random, lines):
    newline = random.choice(["\n", "\n", "\r\n", "\r"])
    data = (newline.join(lines) + newline).encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return gzip.compress(data) if random.random() < 0.3 else data


def date_each_line(source, lines):
    """Yield the number, the entry's timestamp and the normalized text of each line."""
    [file] = list_log_files(source.root)
    parser = FileParser(source.parser, file, math.inf)
    timestamp = None
    for number, line in enumerate(lines, 1):
        text = unicodedata.normalize("NFC", line.replace("\x1b[0m", ""))
        timestamp = parser.parse_line(text, number) or timestamp
        yield number, timestamp, text


def record_parsed_lines(monkeypatch):
    parsed_lines = []
    parse_line = FileParser.parse_line
    monkeypatch.setattr(FileParser, "parse_line", lambda *values: parsed_lines.append(values) or parse_line(*values))
    return parsed_lines


def scan_timestamps(tmp_path):
    scan = Scan(logs.open_source(tmp_path / "logs", "UTC", None, "", 60), needs_timestamps=True)
    return [timestamp for batch in scan for timestamp in batch.ranges.earliest.tolist()]


@pytest.mark.parametrize("seed", range(40))
def test_scan_equals_a_loop_over_the_lines(build_tools, tmp_path, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(reading, "BLOCK_BYTES", random.choice([999, 9_999, 99_999]))
    lines = generate_log(random)
    tools = build_tools({"a.log": encode_log(random, lines)})
    source = logs.open_source(tmp_path / "logs", "UTC", None, "", 60)
    rows = [row for row in date_each_line(source, lines) if row[1]]
    timestamps = sorted({timestamp for _, timestamp, _ in rows})
    format_timestamp = source.parser.format_timestamp
    assert f"from {format_timestamp(timestamps[0])} to {format_timestamp(timestamps[-1])}" in tools.list_logs()

    for pattern in ["", *random.sample(PATTERNS, 3)]:
        since, until = sorted(random.sample(timestamps, 2)) if pattern else (timestamps[0], timestamps[-1] + 1)
        expected = [row for row in rows if since <= row[1] < until and regex.search(pattern, row[2], regex.I)]
        actual = [
            (batch.start_line + index, timestamp, batch.lines[index])
            for batch in Scan(source, pattern, str(since), str(until))
            for index, timestamp in zip(batch.match_indexes.tolist(), batch.ranges.earliest.tolist(), strict=True)
        ]
        assert actual == expected, pattern


@pytest.mark.parametrize("template", RECORD_TEMPLATES)
@pytest.mark.parametrize("time_format", ["%Y-%m-%dT%H:%M:%S.%fZ", "%d/%b/%Y:%H:%M:%S +0000"])
def test_records_get_their_own_timestamps(build_tools, tmp_path, template, time_format):
    random = Random(0)
    times = [START + timedelta(seconds=index * 1.3) for index in range(300)]
    templates = [template if random.random() < 0.9 else random.choice(RECORD_TEMPLATES) for _ in times]
    lines = [
        (line_template % random.randrange(256)).replace("@", time.strftime(time_format))
        for line_template, time in zip(templates, times, strict=True)
    ]
    build_tools({"a.log": "\n".join(lines)})
    assert scan_timestamps(tmp_path) == [int(time.timestamp()) for time in times]


@pytest.mark.parametrize("message_chars", [0, 200], ids=["fixed column", "projection"])
@pytest.mark.parametrize(
    "template",
    [
        '{"time": "2026-12-31T23:57:00Z", "asctime": "@"}',
        '{"time": "@", "time": "2026-12-31T23:57:00Z"}',
        '{"time": 1, "job": {"time": "2026-12-31T23:57:00Z"}, "ts": "@"}',
    ],
)
def test_one_record_with_the_prefix_of_the_others_gets_its_own_timestamp(
    build_tools, tmp_path, template, message_chars
):
    lines = ['{"time": "2026-12-31T23:57:00Z", "id": 1}'] * 200
    lines[101] = template.replace("@", "2026-12-31T23:56:00Z")
    build_tools({"a.log": "".join(f'{{"msg": "{"x" * message_chars}", {line[1:]}\n' for line in lines)})
    assert scan_timestamps(tmp_path) == [START.timestamp() - 60 * (index == 101) for index in range(200)]


@pytest.mark.parametrize("scale", [1, 1.0, 1_000, 10**9])
def test_json_epochs_are_parsed_once_per_hundred_seconds(build_tools, tmp_path, monkeypatch, scale):
    epochs = [int(START.timestamp()) + index for index in range(1_000)]
    build_tools({"a.log": "".join(f'{{"id": {epoch % 777}, "ts": {epoch * scale}}}\n' for epoch in epochs)})
    parsed_lines = record_parsed_lines(monkeypatch)
    assert scan_timestamps(tmp_path) == epochs
    assert len(parsed_lines) < 20


@pytest.mark.parametrize("seed", range(4))
def test_prefilter_never_changes_the_matching_lines(seed):
    random = Random(seed)
    for _ in range(250):
        pattern = LinePattern("".join(random.choices(PATTERN_PARTS, k=random.randint(1, 6))))
        fragments = ["a", "A", "b", "aba", "BaB", "kSI", " ", "a@", "a`", ".", "|", "(", "é"]
        fragments += random.choice([[], [], [], ["\u212asi", "k\u017fi", "ks\u0130", "ks\u0131"]])
        lines = ["".join(random.choices(fragments, k=random.randint(0, 6))) for _ in range(40)]
        expected = [index for index, line in enumerate(lines) if pattern.search(line)]
        assert pattern.find_line_indexes(Lines("\n".join(lines).encode())).tolist() == expected, pattern._compiled


def test_lines_are_located_as_split_does():
    random = Random(0)
    expected = ["é" * random.choice([0, 0, 1, 31, 32, 200]) for _ in range(500)]
    lines = Lines("\n".join(expected).encode())
    assert [lines[index] for index in range(len(lines))] == expected
    assert list(lines.select(np.arange(0, 500, 5))) == expected[::5]
    for offsets in (lines.starts, lines.ends):
        assert lines.convert_offsets(offsets).tolist() == list(range(500))


@pytest.mark.parametrize("seed", range(10))
def test_reader_equals_normalization_of_the_whole_file(build_tools, tmp_path, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(reading, "BLOCK_BYTES", random.choice([1, 7, 500]))
    monkeypatch.setattr(normalization, "MAX_SEPARATE_LINES", 3)
    fragments = [b"text", b"\n", b"\r", b"\r\n", b"\xff", b"\xe2\x82", b"\x1b[0m", b'"\\u00eb', "e\u0308🎉".encode()]
    data = b"".join(random.choices(fragments, k=300)) + b"end"
    build_tools({"a.log": data})
    text = data.decode(errors="replace").replace("\x1b[0m", "\0").replace("\\u00eb", "ë")
    expected = [unicodedata.normalize("NFC", line.replace("\0", "")) for line in text.splitlines()]
    [file] = list_log_files(tmp_path / "logs")
    assert [line for _, lines in reading.read_line_blocks(file, math.inf) for line in lines] == expected


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("id,expires,time,message", '{id},"{other}",{time},a'),
        ("id;logged", "{id};{time}"),
        ("id,time,timestamp", "{id},1.{id:09},{time}"),
        ("", '{{"id": {id}, "time": 1.{id:09}, "ts": "{time}"}}'),
        ("", 'ts="{time}" time={id}ms'),
        ("", "{time} | INFO | retry {id} at {other}"),
        ("", '{{"id": {id}, "job": {{"time": "{other}"}}, "time": "{time}"}}'),
        ("", '{{"id": {id}, "meta": {{"at": "{time}"}}}}'),
        ("", '{{"id": {id}, "time": "{time}\\u002B00:00"}}'),
        ("", "level={level} ts={time} msg=a"),
        ("", 'id={id} msg="a time={other}" ts={time}'),
    ],
)
def test_records_with_varying_columns_are_parsed_once_per_minute(build_tools, tmp_path, monkeypatch, header, template):
    times = [START + timedelta(seconds=index // 10) for index in range(1_000)]
    lines = [
        template.format(
            id=index, level="abc"[: index % 3], other="2020-01-01T00:00:00Z", time=f"{time:%Y-%m-%dT%H:%M:%S}"
        )
        for index, time in enumerate(times)
    ]
    build_tools({"a.log": "\n".join([header, *lines])})
    parsed_lines = record_parsed_lines(monkeypatch)
    assert scan_timestamps(tmp_path) == [time.timestamp() for time in times]
    assert len(parsed_lines) < 100
