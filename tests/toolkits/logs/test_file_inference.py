"""The modification time of each file is 2027-01-20 00:00 UTC."""

import gzip
import os
import re
import unicodedata
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from random import Random

import pytest
from support.embedded import EMBEDDED_CONTEXT

from loopbook import UsageError
from loopbook.toolkits.logs import reading, scan


def join_lines(*timestamps):
    return "".join(f"{timestamp} job failed\n" for timestamp in timestamps)


def count_by_day(tools):
    report = tools.count(by="day")
    assert "INCOMPLETE" not in report
    return {day: int(count) for day, count in re.findall(r"(?m)^(\d{4}-\d\d-\d\d): (\d+)", report)}


@pytest.mark.parametrize("block_bytes", [64, reading.BLOCK_BYTES])
@pytest.mark.parametrize(
    ("timestamps", "expected_days"),
    [
        (["03/04/2026 10:00", "25/04/2026 10:00"], ["2026-04-03", "2026-04-25"]),
        (["03/04/2026 10:00", "03/25/2026 10:00"], ["2026-03-04", "2026-03-25"]),
        (["03/04/2026 23:58", "04/04/2026 00:01"], ["2026-04-03", "2026-04-04"]),
        (["03/04/2026 23:58", "03/05/2026 00:01"], ["2026-03-04", "2026-03-05"]),
        (["21/03/04 10:00:00", "21/03/30 10:00:00"], ["2021-03-04", "2021-03-30"]),
        (["21/03/24 10:00:00", "30/03/24 10:00:00"], ["2024-03-21", "2024-03-30"]),
        (["19/01/27 23:59:00"], ["2027-01-19"]),
        (["[03.04 10:00:00]", "[03.25 10:00:00]"], ["2026-03-04", "2026-03-25"]),
        (["21/03/04 10:00:00 WARN storage.Disk:"], ["2021-03-04"]),
        (["210304 100000 7 INFO"], ["2021-03-04"]),
        (["03-04 10:00:00.123   12   34 E Camera:"], ["2026-03-04"]),
    ],
)
def test_date_order_is_inferred_from_the_file(build_tools, monkeypatch, block_bytes, timestamps, expected_days):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    assert count_by_day(build_tools({"a.log": join_lines(*timestamps)})) == dict.fromkeys(expected_days, 1)


def test_date_order_is_inferred_from_the_middle_of_a_compressed_file(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 256)
    text = join_lines(*["03/04/2026 10:00"] * 99, "03/25/2026 10:00", *["05/06/2026 10:00"] * 99)
    tools = build_tools({"a.gz": gzip.compress(text.encode())})
    assert count_by_day(tools) == {"2026-03-04": 99, "2026-03-25": 1, "2026-05-06": 99}


@pytest.mark.parametrize(
    "timestamps",
    [
        ["21/03/04 10:00:00"],
        ["03-04 10:00:00"],
        ["01/02/2026 10:00", "01/03/2026 10:00"],
    ],
)
def test_unsettled_date_order_is_reported_with_the_settings(build_tools, timestamps):
    tools = build_tools({"a.log": join_lines(*timestamps) + "  at stack.frame\n"})
    expected_error = f"{timestamps[0].split()[0]} is ambiguous.*day_first.*time_format"
    assert re.match(f"INCOMPLETE: .*{expected_error}", tools.count(by="day"))
    assert re.search(expected_error, tools.list_logs())
    assert "stack.frame" in tools.find("failed")


@pytest.mark.parametrize(
    ("days", "expected_days"),
    [
        (["Jan 10", "Feb 20"], ["2026-01-10", "2026-02-20"]),
        (["Dec 30", "Jan  2"], ["2026-12-30", "2027-01-02"]),
        (["Dec 30", "Jan 21", "Mar  1"], ["2025-12-30", "2026-01-21", "2026-03-01"]),
        (["Feb 20", "Jan 25", "Jan 10"], ["2026-02-20", "2026-01-25", "2026-01-10"]),
        (["Jan 10", "Jan 11", "Mar  9", "Feb 20"], ["2026-01-10", "2026-01-11", "2026-03-09", "2026-02-20"]),
    ],
)
def test_missing_years_are_consistent_within_a_file(build_tools, days, expected_days):
    tools = build_tools({"syslog": join_lines(*(f"{day} 10:00:00" for day in days))})
    assert count_by_day(tools) == dict.fromkeys(expected_days, 1)
    start, end = re.search("from (.+) to (.+)", tools.list_logs()).groups()
    assert start < end


def list_days(count, interval):
    return [date(2027, 1, 15) - timedelta(interval * index) for index in reversed(range(count))]


def format_syslog(days):
    return join_lines(*(f"{day:%b} {day.day:2} 10:00:00" for day in days))


@pytest.mark.parametrize("block_bytes", [64, reading.BLOCK_BYTES])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize("days", [list_days(14, 29), list_days(30, 73), list_days(30, 73)[::-1], list_days(6, 73)])
def test_missing_years_are_counted_in_a_file_of_over_a_year(build_tools, monkeypatch, block_bytes, encode, days):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    days = [day for day in days for _ in range(2)]
    assert count_by_day(build_tools({"syslog": encode(format_syslog(days).encode())})) == Counter(map(str, days))


def test_equal_timestamps_of_different_years_are_distinguished(build_tools):
    tools = build_tools(
        {"syslog": format_syslog(list_days(11, 73)).replace("Jan 15 10:00:00 job", "Jan 15 10:00:00 x")}
    )
    assert tools.count("x failed", since="2026-01-01").startswith("2 matching lines")
    assert "syslog:1:" in tools.find("x failed", limit=1)
    assert "from 2025-01-15 10:00:00+00:00 to 2027-01-15" in tools.list_logs()


def test_a_reset_clock_does_not_add_a_year(build_tools):
    days = list_days(40, 11)
    days.insert(20, date(2026, 1, 1))
    assert count_by_day(build_tools({"syslog": format_syslog(days)})) == Counter(map(str, days))


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_dates_stay_within_one_year(build_tools, seed):
    days = list_days(50, 7)
    Random(seed).shuffle(days)
    counted_days = list(map(date.fromisoformat, count_by_day(build_tools({"syslog": format_syslog(days)}))))
    assert max(counted_days) - min(counted_days) <= timedelta(365)


def test_missing_years_are_consistent_in_a_large_compressed_file(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 64)
    text = join_lines(*["Dec 30 10:00:00"] * 9, "Feb 20 10:00:00")
    assert count_by_day(build_tools({"a.gz": gzip.compress(text.encode())})) == {"2025-12-30": 9, "2026-02-20": 1}


@pytest.mark.parametrize("template", ["7 node-1 disk {} 1", "a,b,{}123,c", "- | {}.5 |", "- {} host Mar 4 10:00:00"])
def test_epoch_column_is_inferred(build_tools, template):
    text = join_lines(*(template.format(1614852000 + offset) for offset in range(3))) + "  order 1234567890\n"
    assert count_by_day(build_tools({"a.log": text})) == {"2021-03-04": 4}


def test_epoch_column_is_inferred_without_a_final_newline(build_tools):
    assert count_by_day(build_tools({"a.log": "\n".join(["7 disk 1614852000"] * 3)})) == {"2021-03-04": 3}


@pytest.mark.parametrize("timestamp", ["2026-03-04 10:00:00", "Mar  4 10:00:00"])
def test_numbers_in_messages_are_not_timestamps(build_tools, timestamp):
    text = f"{timestamp} order 1234567890\n" * 3 + "3/4 10:00 remaining\nfor order 1234567890\n"
    assert count_by_day(build_tools({"a.log": text})) == {"2026-03-04": 5}


@pytest.mark.parametrize(
    ("time_format", "line"),
    [
        ("%y/%m/%d %H:%M:%S", "26/03/04 10:00:00 a"),
        ("%d/%m/%y %H:%M", "worker-1 04/03/26 10:00 a"),
        ("%H:%M:%S.%f (%d %B)", "10:00:00.25 (4 March) a"),
        ("%Y年%m月%d日 %I:%M %p %z", "2026年3月4日 1:00 PM +03:00 a"),
        ("%Hh%M %d.%m.%Y", '{"time": "10h00 04.03.2026"}'),
    ],
)
def test_time_format_is_used_beside_the_built_in_formats(build_tools, time_format, line):
    tools = build_tools({"a.log": line, "b.log": "2026-03-04T10:00:00Z b"}, time_format=time_format)
    assert tools.count(since="2026-03-04 10:00", until="2026-03-04 10:01").startswith("2 matching lines")


@pytest.mark.parametrize(
    ("time_format", "expected_error"),
    [("yy/MM/dd", "are required"), ("%m %d %H %Q", "%Q is not"), ("%m %d %d %H", "twice"), ("%m %d %I", "requires %p")],
)
def test_invalid_time_format_raises_usage_error(build_tools, time_format, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        build_tools({"a.log": ""}, time_format=time_format)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_with_a_byte_order_mark_is_decoded(build_tools, monkeypatch, encoding):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 128)
    text = "\ufeff" + "2026-03-04 10:00:00 ошибка\r\n" * 20 + "2026-03-05 10:00:00 end\r\n"
    tools = build_tools({"a.log": text.encode(encoding)})
    assert tools.count("^2026.*ошибка$").startswith("20 matching lines")
    assert "from 2026-03-04 10:00:00+00:00 to 2026-03-05" in tools.list_logs()


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_composed_and_decomposed_accents_match(build_tools, form):
    tools = build_tools({"cafe\u0301.log": 'Zo\u00eb\nZoe\u0308\n{"user": "Zoe\\u0308"}\n', "b.log": "Zo\u00eb"})
    report = tools.count(unicodedata.normalize(form, "zoë"), file=unicodedata.normalize(form, "café.log"))
    assert report.startswith("3 matching lines")


@pytest.mark.parametrize("day_count", range(357, 368))
def test_syslog_of_about_one_year_keeps_its_order(build_tools, day_count):
    last_day = date(2027, 1, 19)
    days = [last_day - timedelta(offset) for offset in (day_count, 240, 120, 0)]
    tools = build_tools({"syslog": join_lines(*(f"{day:%b %d} 10:00:00" for day in days))})
    assert count_by_day(tools) == dict.fromkeys(map(str, days), 1)


@pytest.mark.parametrize(
    ("other_date", "expected_days"),
    [("02.13.2026", ["2026-02-03", "2026-02-13"]), ("02.05.2026", ["2026-03-02", "2026-05-02"])],
)
def test_dates_with_dots_are_day_first_unless_the_file_contradicts_it(build_tools, other_date, expected_days):
    tools = build_tools({"a.log": join_lines("02.03.2026 10:00", f"{other_date} 10:00")})
    assert count_by_day(tools) == dict.fromkeys(expected_days, 1)


def test_ambiguity_that_day_first_leaves_is_reported_with_time_format_only(build_tools):
    tools = build_tools({"a.log": join_lines("01/02/03 10:00:00")}, day_first=False)
    assert tools.list_logs().endswith("is ambiguous: the user must set time_format")


@pytest.mark.parametrize("time_text", ["11:30:00 PM", "18:30:00 -0500", "18:30:00.123 EST"])
def test_meridiem_and_zone_are_read_if_time_format_omits_them(build_tools, time_text):
    tools = build_tools({"a.log": join_lines(f"06/05/26 {time_text}")}, time_format="%d/%m/%y %H:%M:%S")
    assert "from 2026-05-06 23:30:00+00:00" in tools.list_logs()


@pytest.fixture(params=[bytes, gzip.compress])
def unsorted_tools(build_tools, monkeypatch, request):
    """The earliest and the latest entry are far from both ends of the file."""
    monkeypatch.setattr(reading, "BLOCK_BYTES", 9_999)
    days = [*[4] * 2_500, 9, 1, *[5] * 2_500]
    return build_tools({"a.log": request.param(join_lines(*(f"2026-03-0{day} 10:00:00" for day in days)).encode())})


def test_period_of_an_unsorted_file_covers_its_entries(unsorted_tools):
    assert "from 2026-03-01 10:00:00+00:00 to 2026-03-09 10:00:00+00:00" in unsorted_tools.list_logs()
    assert unsorted_tools.count(since="09:00").startswith("1 matching line from 2026-03-09 09:00")
    assert "latest entry in the logs is at 2026-03-09" in unsorted_tools.count(since="2026-04-01")
    report = unsorted_tools.count(since="2026-03-02", until="2026-03-03", context=EMBEDDED_CONTEXT)
    assert "The logs begin after" not in report


def test_find_selects_by_time_in_an_unsorted_file(unsorted_tools):
    assert re.findall(r"a.log:(\d+)", unsorted_tools.find("failed", limit=2)) == ["2502", "1"]
    assert re.findall(r"a.log:(\d+)", unsorted_tools.find("failed", limit=2, newest=True)) == ["2501", "5002"]


def test_period_is_not_claimed_after_a_timeout(build_tools, monkeypatch):
    files = {"a.log": join_lines("2026-03-01 10:00")}
    assert "period unknown (stopped after" in build_tools(files, seconds=1e-9).list_logs()
    monkeypatch.setattr(scan, "PERIOD_TIMEOUT_SECONDS", -1)
    assert build_tools(files).count(since="09:00").splitlines() == [
        "0 matching lines from 2027-01-20 09:00:00+00:00.",
        "To search all times, leave out since and until.",
    ]


def test_period_is_read_again_after_the_file_changes(build_tools):
    tools = build_tools({"a.log": join_lines("2026-03-01 10:00")})
    assert "to 2026-03-01" in tools.list_logs()
    build_tools({"a.log": join_lines("2026-03-01 10:00", "2026-03-02 10:00")})
    assert "to 2026-03-02" in tools.list_logs()


@pytest.mark.parametrize("block_bytes", [64, reading.BLOCK_BYTES])
@pytest.mark.parametrize(
    "timestamps",
    [
        ["25/03/2026 10:00", "03/04/2026 10:00", "04/26/2026 10:00"],
        ["25/03/2026 10:00", "25/03/2026 10:01", "03/26/2026 10:00", "25/03/2026 10:02", "03/04/2026 10:00"],
        ["03/04/2026 23:59", "04/04/2026 00:01", "04/26/2026 10:00"],
        ["03/04/2026 10:00", "04/03/2026 10:01", "04/26/2026 10:00"],
        ["25.03.2026 10:00", "03.04.2026 10:00", "04.26.2026 10:00"],
    ],
)
def test_mixed_date_orders_are_reported(build_tools, monkeypatch, block_bytes, timestamps):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    tools = build_tools({"a.log": join_lines(*timestamps)})
    assert re.match("INCOMPLETE: .*mixes several orders.*time_format", tools.count(by="day"))
    assert "mixes several orders" in tools.list_logs()


def test_mixed_date_orders_are_read_if_each_date_has_one_meaning(build_tools):
    assert count_by_day(build_tools({"a.log": join_lines("25/03/2026 10:00", "03/25/2026 11:00")})) == {"2026-03-25": 2}


@pytest.mark.parametrize(
    "days",
    [
        ["2026-01-10", "2026-08-20"],
        ["2026-02-01", "2026-02-05", "2026-11-20", "2026-11-25"],
        ["2025-03-01", "2025-06-01", "2026-02-01", "2026-05-01"],
        ["2025-06-14", "2026-01-30", "2026-09-01"],
        ["2025-03-01", "2025-10-01", "2026-03-20"],
    ],
)
def test_gap_of_over_six_months_is_read_forward_and_named(build_tools, days):
    tools = build_tools({"syslog": format_syslog(map(date.fromisoformat, days))})
    assert count_by_day(tools) == dict.fromkeys(days, 1)
    assert f"from {days[0]} 10:00:00+00:00 to {days[-1]}" in tools.list_logs()
    for report in (tools.list_logs(), tools.count(by="day"), tools.find()):
        assert re.search(r"syslog has no years: \w+ \d+ at line \d is assumed to follow a gap", report)


def test_short_reversal_without_years_is_named(build_tools):
    report = build_tools({"syslog": join_lines("Mar  8 10:00:00", "Mar 10 10:00:00", "Feb 20 10:00:00")}).count(
        by="day"
    )
    assert "Feb 20 at line 3 is assumed to be out of order" in report


def test_modification_time_distinguishes_concatenated_rotations_from_a_gap(build_tools):
    days = ["2027-01-05", "2027-01-19", "2026-11-01", "2026-11-15"]
    assert count_by_day(build_tools({"syslog": format_syslog(map(date.fromisoformat, days))})) == dict.fromkeys(days, 1)


def test_weekdays_determine_missing_years(build_tools):
    days = [date(2023, 6, 14), date(2025, 6, 20), date(2026, 6, 1)]
    tools = build_tools({"a.log": join_lines(*(f"{day:%a %b %d} 10:00:00" for day in days))})
    assert count_by_day(tools) == Counter(map(str, days))
    assert "assumed" not in tools.list_logs()


def test_leap_day_determines_the_year_of_the_other_dates(build_tools):
    days = [date(2024, 2, 28), date(2024, 2, 29), date(2024, 3, 1)]
    assert count_by_day(build_tools({"syslog": format_syslog(days)})) == Counter(map(str, days))


def test_period_without_years_is_the_same_for_any_modification_time(build_tools, tmp_path):
    tools = build_tools({"syslog": join_lines("Jun 14 10:00:00", "Jul  1 10:00:00", "Jul 27 10:00:00")})
    for day_count in range(0, 366, 5):
        modified_at = (datetime(2025, 1, 1, tzinfo=UTC) + timedelta(day_count)).timestamp()
        os.utime(tmp_path / "logs" / "syslog", (modified_at, modified_at))
        assert re.search(r"from (\d+)-06-14 \S+ to \1-07-27 \S+$", tools.list_logs())


def test_end_of_a_utf16_file_is_found_after_a_partial_write(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 256)
    text = join_lines(*["2026-03-01 10:00"] * 20, "2026-03-05 10:00")
    assert "to 2026-03-05" in build_tools({"a.log": text.encode("utf-16") + b"2"}).list_logs()


def test_non_ascii_pattern_reports_text_in_another_encoding(build_tools):
    tools = build_tools({"a.log": "2026-03-01 10:00 café\n".encode("cp1252")})
    assert tools.count("café").startswith("INCOMPLETE: a.log has invalid bytes")
    assert tools.count("caf.").startswith("1 matching line.")
