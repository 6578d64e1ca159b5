"""The times of JSON, logfmt and CSV records."""

import json
from datetime import UTC, datetime

import pytest

from loopbook.errors import ToolError
from loopbook.toolkits.logs import reading

WINDOW = {"since": "2027-01-14 11:00", "until": "2027-01-14 12:00"}
FIRST_RECORD = '{"time": "2027-01-14T10:00:00Z", "msg": "first"}\n'
TIME = "2027-01-14T11:30:00Z"
OTHER_TIME = "2026-05-05T05:05:05Z"
EPOCH = int(datetime(2027, 1, 14, 11, 30, tzinfo=UTC).timestamp())


def format_json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize(
    ("line", "key"),
    [
        (f'{{"msg": "{"x" * 200}", "logged_at": "{TIME}"}}', "logged_at"),
        (f'{{"when": {EPOCH}123, "user_id": 1234567890}}', "when"),
        (f'{{"when": {EPOCH}, "bytes": 1999999999}}', "when"),
        (f'{{"meta": {{"emitted": {{"seconds": {EPOCH}}}}}}}', "meta.emitted.seconds"),
        (f'{{"msg": "retry at {OTHER_TIME}", "at": "{TIME}"}}', "at"),
        (f'{{"jobs": [{{"at": "{OTHER_TIME}"}}], "at": "{TIME}"}}', "at"),
        (f'{{"at": "{TIME}", "epoch": {EPOCH}}}', "at"),
        ('{"at": "Thu, 14 Jan 2027 11:30:00 GMT"}', "at"),
        ('{"log": "2027-01-14 11:30:00 ERROR the request failed"}', "log"),
        (f'{{"time": 12, "at": "{TIME}", "msg": "trunc', "at"),
        (f'{{"closed": "0001-01-01T00:00:00Z", "at": "{TIME}"}}', "at"),
        ('{"date": "2027-01-14 11:30:00.5 +0000 UTC m=+0.000123"}', "date"),
        (f'level=info msg="{"x" * 200}" when={EPOCH}', "when"),
        ("level=info at=2027-01-14 12:30:00 CET msg=a", "at"),
    ],
)
def test_only_time_field_is_used_and_named(build_tools, line, key):
    result = build_tools({"a.log": line}).count(**WINDOW)
    assert result.startswith("1 matching line")
    assert f"is read from `{key}`" in result


@pytest.mark.parametrize(
    "line",
    [
        f'{{"expires": "{OTHER_TIME}", "time": "{TIME}"}}',
        f'{{"time": "{TIME}", "time": "{OTHER_TIME}"}}',
        f'{{"msg": "}}", "job": {{"time": "{OTHER_TIME}"}}, "time": "{TIME}"}}',
        f'{{"ts": {EPOCH / 1e9}e+09}}',
        f'{{"time": "{OTHER_TIME}", "@timestamp": "{TIME}"}}',
        f'{{"time": "{TIME}", "ts": {EPOCH}}}',
        f'{{"time": 0.25, "ts": {EPOCH}}}',
        f'{{"t": {{"$date": "{TIME}"}}, "attr": {{"expires": "{OTHER_TIME}"}}}}',
        f'{{"if_modified_since": "{OTHER_TIME}", "time_iso8601": "{TIME}"}}',
        '{"time": "2027-01-14T12:30:00\\u002B01:00"}',
        '{"time": "14\\/Jan\\/2027:11:30:00 +0000"}',
        '{"date": "2027-01-14", "level": "info", "time": "11:30:00"}',
        f'web-1  | {{"expires": "{OTHER_TIME}", "time": "{TIME}"}}',
        f'  {{"time": "{TIME}"}},',
        f"expires={OTHER_TIME} time={TIME}",
        f'msg="time={OTHER_TIME} {"x" * 200}" ts={EPOCH}',
        "date=2027-01-14 time=11:30:00 action=deny",
        f"type=SYSCALL msg=audit({EPOCH}.123:45): arch=c000003e",
        f"pid=12 {TIME} the token has expires={OTHER_TIME}",
    ],
)
def test_standard_time_field_needs_no_assumption(build_tools, line):
    result = build_tools({"a.log": FIRST_RECORD + line}).count(**WINDOW)
    assert result.startswith("1 matching line")
    assert "read from" not in result


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"msg": "a"}', "has no field with a recognized time"),
        (f'{{"msg": "retry at {OTHER_TIME}"}}', "has no field with a recognized time"),
        ('{"time": "14 janvier"}', "has '14 janvier' in `time`"),
        ('{"time": "0001-01-01T00:00:00Z"}', "has '0001-01-01T00:00:00Z' in `time`"),
        ('{"time": "2027-01-14T10:00', "has no field with a recognized time"),
        (f'{{"time": "14 janvier", "due": "{TIME}"}}', "has '14 janvier' in `time`"),
        ('{"time": 1.79993E+09}', "has '1.79993E+09' in `time`"),
        ("level=info msg=a", "has no field with a recognized time"),
    ],
)
def test_record_with_unknown_time_is_reported_with_the_cause(build_tools, line, cause):
    tools = build_tools({"a.log": f"{FIRST_RECORD}{line}\n  at stack.frame\n"})
    warning, count, *_ = tools.count(since="2020-01-01").splitlines()
    assert warning.startswith("INCOMPLETE: 2 matching lines of a.log were left out")
    assert count.startswith("At least 1 matching line")
    for result in (warning, tools.list_logs(), tools.find()):
        assert f"line 2 {cause}" in result


def test_time_field_resolves_an_ambiguity(build_tools):
    files = {"a.log": format_json_lines([{"job": {"start": OTHER_TIME, "end": TIME}}] * 40)}
    with pytest.raises(ToolError, match=r"`job\.start`, `job\.end`"):
        build_tools(files).count(**WINDOW)
    assert build_tools(files, time_field="at, job.end").count(**WINDOW).splitlines()[1:] == ["a.log: 40"]


def test_record_without_the_configured_time_field_is_reported(build_tools):
    assert "is read from `time`" in build_tools({"a.log": FIRST_RECORD}, time_field="tiem").count(by="day")


def test_time_format_applies_to_an_inferred_field(build_tools):
    tools = build_tools({"a.log": '{"at": "2027|14|01 11h30"}'}, time_format="%Y|%d|%m %Hh%M")
    assert tools.count(**WINDOW).startswith("1 matching line")


def test_payload_in_a_text_log_continues_its_entry(build_tools):
    log = f'{TIME} request body:\n{{"user": 7}}\n  {{"time": "{OTHER_TIME}"}}\n'
    result = build_tools({"a.log": log}).count(**WINDOW)
    assert result.startswith("3 matching lines")
    assert "assumed to continue the preceding entry" in result


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "rows",
    [
        ["expires,timestamp,message", f"{OTHER_TIME},{TIME},a"],
        ["message,Logged at", f"{'x' * 200},{TIME}"],
        ["id,Date,Time", "1,2027-01-14,11:30:00"],
        ["Month,Day,Time,message", "Jan,14,11:30:00,a"],
    ],
)
def test_csv_time_column_is_found(build_tools, rows, delimiter):
    header, row = (row.replace(",", delimiter) for row in rows)
    assert build_tools({"a.csv": f"{header}\n" + f"{row}\n" * 40}).count(**WINDOW).startswith("40 matching lines")


def test_csv_row_without_a_time_is_reported_but_a_multiline_cell_continues_its_row(build_tools):
    log = f'level,time,message\nERROR,{TIME},"failed\nin checkout"\nINFO,,started\n'
    result = build_tools({"a.csv": log}).count(**WINDOW)
    assert result.startswith("INCOMPLETE: 1 matching lines of a.csv were left out")
    assert "line 4 has '' in `time`" in result
    assert "At least 2 matching lines" in result


def test_csv_row_without_a_time_is_reported_without_a_header(build_tools):
    result = build_tools({"a.csv": f"INFO,{TIME},a\nINFO,{TIME},b\nERROR,,c\n"}).count(**WINDOW)
    assert "line 3 has no cell with a recognized time" in result
    assert "At least 2 matching lines" in result


def test_time_that_an_inferred_field_only_mentions_is_not_used(build_tools):
    log = format_json_lines([{"log": f"{TIME} the request failed"}, {"log": f"retry at {TIME}"}])
    assert "At least 1 matching line" in build_tools({"a.log": log}).count(**WINDOW)


@pytest.mark.parametrize(
    "log",
    [
        "Date,Time\n2027-01-14 00:00:00,11:30:00",
        "Date,Time\n1/14/2027 12:00:00 AM,11:30:00 AM",
        "Date,Time,Time Zone\n2027-01-14,03:30:00,PST",
        'date=2027-01-14 time=12:30:00 tz="+0100"',
    ],
)
def test_time_of_day_is_joined_with_its_date_and_zone(build_tools, log):
    assert build_tools({"a.log": log}).count(**WINDOW).startswith("1 matching line")


def test_time_of_day_is_joined_with_its_year(build_tools):
    assert "2024-01-14: 1" in build_tools({"a.csv": "Year,Month,Day,Time\n2024,Jan,14,11:30:00"}).count(by="day")


@pytest.mark.parametrize("template", ["a,{other},{own},b", "a;{other};{own}", "a\t{other}\t{own}"])
@pytest.mark.parametrize(("own", "other"), [(TIME, OTHER_TIME), (EPOCH, EPOCH - 10**6)])
def test_several_time_columns_without_a_header_are_ambiguous(build_tools, template, own, other):
    files = {"a.csv": f"{template.format(own=own, other=other)}\n" * 40}
    with pytest.raises(ToolError, match="has several times, in `column 2`, `column 3`"):
        build_tools(files).count(**WINDOW)
    assert build_tools(files, time_field="column 3").count(**WINDOW).splitlines()[1:] == ["a.csv: 40"]


def test_local_date_and_time_columns_agree_with_an_epoch(build_tools):
    tools = build_tools({"a.csv": f"Timestamp,Date,Time\n{EPOCH},2027-01-14,03:30:00"})
    assert tools.count(**WINDOW).startswith("1 matching line")


@pytest.mark.parametrize("block_bytes", [210, 500, 2**20])
@pytest.mark.parametrize(
    ("header", "template"),
    [("timestamp,level,message", "{time},ERROR,{cell}"), ("id,message,timestamp,due", "1,{cell},{time},{other}")],
)
def test_each_line_of_a_multiline_row_has_the_time_of_the_row(build_tools, monkeypatch, block_bytes, header, template):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    cell = f'"failed\nError: expired at {OTHER_TIME}\n{OTHER_TIME},a,b\n  File ""a.py"", line 8, in pay"'
    row = template.format(time=TIME, other=OTHER_TIME, cell=cell)
    tools = build_tools({"a.csv": f"{header}\n" + f"{row}\n" * 10})
    assert tools.count(**WINDOW).startswith("40 matching lines")
    assert "20 matching lines, in 10 entries" in tools.count("failed|File")
    assert tools.find("File", limit=1).splitlines()[1].startswith("a.csv:2: ")
    assert "2026" not in tools.list_logs()


def test_unbalanced_quote_does_not_join_csv_rows(build_tools):
    rows = [f"{TIME},a"] * 9 + [f'{OTHER_TIME},5" disk', f'{TIME},7"', f'{OTHER_TIME},"trunc', f'{TIME},"a\nb"']
    assert build_tools({"a.csv": "\n".join(["time,message", *rows])}).count(**WINDOW).startswith("12 matching lines")
