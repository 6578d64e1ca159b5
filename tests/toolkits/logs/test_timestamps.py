import math
import re
import time
from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from loopbook import ToolError
from loopbook.toolkits.logs.file_parser import FileParser
from loopbook.toolkits.logs.timestamps import TimestampParser


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


MODIFIED_AT = parse_utc("2027-01-20")
TIMESTAMP = parse_utc("2027-01-14 15:04:05")
EPOCH = int(TIMESTAMP)


def parse_line(line, zone=UTC):
    """Parse `line` without evidence from other lines."""
    unreadable_file = SimpleNamespace(status=None, error="no content", modified_at=MODIFIED_AT)
    return FileParser(TimestampParser(zone), unreadable_file, math.inf).parse_line(line, 1)


@pytest.mark.parametrize(
    "line",
    [
        "2027-01-14T15:04:05Z a",
        "2027-01-14 15:04:05,123 - a",
        "2027-01-14T20:34:05.123456789+05:30 a",
        "[2027-01-14 10:04:05 -0500] a",
        "2027-01-14 12:04:05.1 -03 [7] LOG: a",
        "2027-01-14 12:04:05 -03 LOG: a",
        "2027-01-14 15:04:05 -10 degrees",
        "2027-01-14 15:04:05 +12",
        "2027-01-14 16:04:05 CET a",
        "2027/01/14 15:04:05 [error] a",
        "[GIN] 2027/01/14 - 15:04:05 | 200",
        " INFO 2027-01-14 15:04:05 a",
        "web_1  | 2027-01-14T15:04:05Z a",
        "<34>1 2027-01-14T15:04:05Z host a",
        "2027-01-14_15:04:05-1234-INFO",
        "2027-01-14 23:04:05 GMT+8 a",
        '192.0.2.1 - bob [14/Jan/2027:07:04:05 -0800] "GET /"',
        "1:M 14 Jan 2027 15:04:05.123 * a",
        "14-Jan-2027 15:04:05.123 INFO a",
        "Jan 14 15:04:05 host a",
        "Jan 14 15:04:05 am a",
        "2027-01-14 3:04:05 pm a",
        "2027-01-15 04:04:05 NZDT a",
        '{7} 2027-01-14 15:04:05 received {"time": "2020-01-01T00:00:00Z"}',
        f'{{"msg": "{"x" * 300}", "ratio": NaN, "ts": {EPOCH}}}',
        "[Thu Jan 14 15:04:05.1 2027] a",
        "Thu Jan 14 10:04:05 EST 2027 a",
        "Jan 14, 2027 3:04:05 PM a",
        "Thu, 14 Jan 2027 15:04:05 GMT a",
        "E0114 15:04:05.123456 1 a.go:7] a",
        "14.01.2027 15:04:05 a",
        "20270114-15:4:5:606|a",
        "20270114T160405+0100 a",
        "20270114150405 a",
        "[INFO] 20270114 150405.123 a",
        "01-14 15:04:05.811  12  34 D a",
        "[01.14 15:04:05] a",
        "1/14/27, 3:04:05 PM a",
        "14-Jan-27 15:04:05 a",
        "web_1  | 01/14/27 15:04:05 retry until 2020-01-01 00:00:00",
        '{"time": "20270114T150405Z"}',
        "api.log.2027-01-15_00:00:00 2027-01-14 15:04:05 a",
        "01/14/2027 03:04:05 PM a",
        "14/01/2027 15:04:05",
        'level=info time="2027-01-14T15:04:05Z"',
        f"{EPOCH}.123 a",
        f"[{EPOCH}123] a",
        f"level=info ts={EPOCH}",
        f'{{"time": {EPOCH}123}}',
        f'{{"ts": {EPOCH}.5}}',
        f'{{"__REALTIME_TIMESTAMP": "{EPOCH}000000"}}',
        '{"log": "2020-01-01 00:00:00 a", "job": {"time": "2021-01-01T00:00:00Z"}, "time": "2027-01-14T15:04:05Z"}',
        '{"t": {"$date": "2027-01-14T15:04:05.000+00:00"}}',
        '{"time": "2027-01-14T15:04:05Z", "msg": "cut sho',
    ],
)
def test_common_timestamp_formats_are_parsed(line):
    assert parse_line(line) == TIMESTAMP


@pytest.mark.parametrize(
    "line",
    [
        "",
        "  at a.B.c(B.java:12)",
        '    expires = "2020-01-01 00:00:00"',
        "ValueError: 2020-01-01 00:00:00",
        "token expired at 2020-01-01 00:00:00",
        "2027-13-45 25:00:00 a",
        "Feb 30 10:00:00 a",
        "1.5 120000 rows",
        "999999 101010 a",
        "order 1234567890 failed",
    ],
)
def test_line_without_its_own_timestamp_returns_none(line):
    assert parse_line(line) is None


def test_a_missing_year_is_the_latest_that_fits_the_file():
    timestamps = [parse_line(f"{day} 00:00:00 a") for day in ("Dec 31", "Jan  1", "Feb 29")]
    assert timestamps == [parse_utc("2026-12-31"), parse_utc("2027-01-01"), parse_utc("2024-02-29")]


def test_missing_zone_uses_the_configured_zone_with_daylight_saving():
    zone = ZoneInfo("Europe/Berlin")
    assert parse_line("2027-01-14 16:04:05", zone) == parse_line("2027-01-14 15:04:05Z", zone) == TIMESTAMP
    assert parse_line("2026-07-01 12:00:00", zone) == parse_utc("2026-07-01 10:00")
    assert TimestampParser(zone).format_timestamp(TIMESTAMP) == "2027-01-14 16:04:05+01:00"


def test_an_ambiguous_date_is_never_guessed(build_tools):
    files = {"a.log": "01/02/2027 10:00:00 a\n"}
    assert "1 matching line" in build_tools(files).find("a")
    assert re.match(r"INCOMPLETE: a\.log .*01/02/2027.*day_first.*\nAt least 0", build_tools(files).count(by="day"))
    assert "2027-02-01: 1" in build_tools(files, day_first=True).count(by="day")
    assert "2027-01-02: 1" in build_tools(files, day_first=False).count(by="day")


@pytest.mark.parametrize("text", ["2027-01-14 15:04:05", "2027-01-14T16:04:05+01:00", "15:04:05", "Jan 14 3:04:05 pm"])
def test_absolute_time_arguments_are_parsed(text):
    assert TimestampParser(UTC).parse_argument(text, lambda: parse_utc("2027-01-14 23:00")) == TIMESTAMP


def test_ages_dates_and_empty_arguments_are_parsed(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: TIMESTAMP)
    timestamps = [
        TimestampParser(UTC).parse_argument(text, time.time)
        for text in ("2h", "5 minutes ago", "yesterday", "2027-01-02", "")
    ]
    assert timestamps == [TIMESTAMP - 7200, TIMESTAMP - 300, parse_utc("2027-01-13"), parse_utc("2027-01-02"), None]


def test_invalid_time_argument_raises_tool_error():
    with pytest.raises(ToolError, match="YYYY-MM-DD"):
        TimestampParser(UTC).parse_argument("teatime", time.time)


@pytest.mark.parametrize("name", ["pm-web1", "pm.example.com", "pm[12]:"])
def test_host_or_program_name_is_not_a_meridiem(name):
    assert parse_line(f"Jan 14 03:04:05 {name} a") == parse_utc("2027-01-14 03:04:05")
