"""Records with several times, and files whose later records differ from the first."""

import json
from datetime import UTC, datetime

import pytest

from loopbook.errors import ToolError
from loopbook.toolkits.logs import reading

WINDOW = {"since": "2027-01-14 11:00", "until": "2027-01-14 12:00"}
TIME = "2027-01-14T11:30:00Z"
OTHER_TIME = "2026-05-05T05:05:05Z"
EPOCH = int(datetime(2027, 1, 14, 11, 30, tzinfo=UTC).timestamp())


def format_log(syntax, records):
    if syntax == "json":
        return "".join(f"{json.dumps(record)}\n" for record in records)
    if syntax == "logfmt":
        return "".join(" ".join(f'{key}="{value}"' for key, value in record.items()) + "\n" for record in records)
    keys = list({key: None for record in records for key in record})
    rows = [[str(record.get(key, "")) for key in keys] for record in records]
    return "".join(f"{','.join(row)}\n" for row in ([keys, *rows] if syntax == "csv" else rows))


def build_jobs(build_tools, duration_seconds):
    records = [{"start": EPOCH + 60 * index, "end": EPOCH + 60 * index + duration_seconds} for index in range(9)]
    return build_tools({"a.log": format_log("json", records)})


@pytest.mark.parametrize("syntax", ["json", "logfmt", "csv"])
@pytest.mark.parametrize("keys", [("created", "at"), ("date", "due"), ("timestamp", "time"), ("time", "ts")])
def test_neither_a_name_nor_the_order_selects_a_field(build_tools, syntax, keys):
    sorted_key, other_key = keys
    records = [{sorted_key: EPOCH - 10**6 + index, other_key: EPOCH + index % 3, "msg": "a"} for index in range(60)]
    files = {"a.log": format_log(syntax, records)}
    tools = build_tools(files)
    message = rf"of a\.log has several times, in `{sorted_key}`, `{other_key}`\. The user must set time_field"
    for tool, arguments in [
        *((tool, WINDOW) for tool in (tools.count, tools.find, tools.group)),
        (tools.count, {"by": "day"}),
        (tools.count, {"since": "11:00"}),
        (tools.find, {"newest": True}),
    ]:
        with pytest.raises(ToolError, match=message):
            tool(**arguments)
    assert "period unknown" in tools.list_logs()
    assert tools.find(r"\ba\b").startswith("60 matching lines. 5 of them, not in time order.")
    for tool in (tools.count, tools.group):
        assert tool(r"\ba\b").startswith("60 matching lines")
    assert build_tools(files, time_field=other_key).count(**WINDOW).startswith("60 matching lines")


def test_query_is_answered_if_each_field_gives_the_same_result(build_tools):
    tools = build_jobs(build_tools, duration_seconds=30)
    assert tools.count(since="11:32", until="11:35").startswith("3 matching lines")
    assert tools.count(by="minute").splitlines()[1] == "2027-01-14 11:30+00:00: 1"
    assert tools.find(newest=True, limit=1).splitlines()[1].startswith("a.log:9: ")
    assert "first occurrence.\na.log:1: " in tools.find(limit=1)


def test_query_is_refused_if_a_record_spans_a_boundary(build_tools):
    tools = build_jobs(build_tools, duration_seconds=90)
    assert tools.count(by="hour").startswith("9 matching lines")
    for arguments in ({"since": "11:32"}, {"until": "11:32"}, {"by": "minute"}):
        with pytest.raises(ToolError, match="`start`, `end`"):
            tools.count(**arguments)


def test_ambiguous_record_affects_only_the_queries_that_match_it(build_tools):
    records = [{"time": TIME, "msg": "paid"}, {"start": OTHER_TIME, "end": TIME, "msg": "job"}]
    assert build_tools({"a.log": format_log("json", records)}).count("paid", **WINDOW).startswith("1 matching line")


def test_ambiguous_record_within_the_period_does_not_change_it(build_tools):
    records = [{"time": EPOCH}, {"start": EPOCH + 1, "end": EPOCH + 2}, {"time": EPOCH + 3}]
    assert "11:30:00+00:00 to 2027-01-14 11:30:03" in build_tools({"a.log": format_log("json", records)}).list_logs()


def test_stack_trace_in_a_later_block_has_the_ambiguity_of_its_record(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 100)
    log = format_log("json", [{"start": OTHER_TIME, "end": TIME}] * 2) + "  at frame\n" * 300 + "  at main\n"
    with pytest.raises(ToolError, match="line 2 of"):
        build_tools({"a.log": log}).count("main", **WINDOW)


@pytest.mark.parametrize("syntax", ["json", "logfmt", "csv", "headerless"])
@pytest.mark.parametrize("has_fixed_column", [True, False])
@pytest.mark.parametrize(
    "other_time",
    [OTHER_TIME, "5/25/26 5:05", 1777957505, 1777957505123, "1.777957505E9", "20260505T050505", "990525 050505"],
)
def test_second_time_in_one_later_record_is_detected(build_tools, syntax, has_fixed_column, other_time):
    records = [{"id": 1 if has_fixed_column else "x" * (index % 40), "at": TIME, "due": "-"} for index in range(300)]
    assert build_tools({"a.log": format_log(syntax, records)}).count(**WINDOW).startswith("300 matching lines")
    records[250]["due"] = other_time
    with pytest.raises(ToolError, match=r"line 25[12] of a\.log has several times"):
        build_tools({"a.log": format_log(syntax, records)}).count(**WINDOW)


@pytest.mark.parametrize("syntax", ["json", "logfmt", "csv"])
@pytest.mark.parametrize("message_chars", [1, 200], ids=["fixed column", "projection"])
@pytest.mark.parametrize("keys", [("timestamp", "time"), ("time", "timestamp"), ("time", "ts"), ("at", "time")])
def test_common_key_in_one_later_record_is_detected(build_tools, syntax, message_chars, keys):
    own_key, other_key = keys
    records = [{"msg": "x" * message_chars, own_key: TIME, other_key: 5} for _ in range(300)]
    records[250][other_key] = OTHER_TIME
    with pytest.raises(ToolError, match=r"line 25[12] of a\.log has several times"):
        build_tools({"a.log": format_log(syntax, records)}).count(**WINDOW)


@pytest.mark.parametrize("first_count", [1, 100])
@pytest.mark.parametrize("first_key", ["time", "at"])
def test_second_service_with_a_nonstandard_key_needs_time_field(build_tools, first_count, first_key):
    files = {"a.log": format_log("json", [{first_key: TIME}] * first_count + [{"logged_at": TIME}] * 100)}
    with pytest.raises(ToolError, match=r"has a time only in `\w+`, while other entries have times in") as error:
        build_tools(files).count(**WINDOW)
    assert f"`{first_key}`" in str(error.value)
    assert "`logged_at`" in str(error.value)
    tools = build_tools(files, time_field="at, logged_at")
    assert tools.count(**WINDOW).startswith(f"{first_count + 100} matching lines")


@pytest.mark.parametrize("first_key", ["time", "at"])
def test_second_service_with_a_standard_key_is_read(build_tools, first_key):
    log = format_log("json", [{first_key: TIME}] * 100 + [{"ts": EPOCH, "expires": OTHER_TIME}] * 100)
    assert build_tools({"a.log": log}).count(**WINDOW).startswith("200 matching lines")


def test_time_in_another_column_of_a_headerless_table_is_ambiguous(build_tools):
    with pytest.raises(ToolError, match=r"line 101 .* only in `column 3`"):
        build_tools({"a.csv": f"a,{TIME},\n" * 100 + f"a,,{TIME}\n"}).count(**WINDOW)


@pytest.mark.parametrize("syntax", ["json", "csv"])
def test_no_other_field_substitutes_for_time_field(build_tools, syntax):
    log = format_log(syntax, [{"start": OTHER_TIME, "end": TIME}, {"start": TIME}])
    assert "At least 1 matching line" in build_tools({"a.log": log}, time_field="end").count(**WINDOW)
