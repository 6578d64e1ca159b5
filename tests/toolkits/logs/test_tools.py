import bz2
import gzip
import json
import lzma
import re
from compression import zstd
from functools import partial

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.embedded import EMBEDDED_CONTEXT

from loopbook import ToolError
from loopbook.toolkits.logs.lines import Lines
from loopbook.toolkits.logs.matching import LinePattern

LOG = """\
2027-01-14 10:00:00 INFO [api] started
2027-01-14 10:05:00 ERROR job 17 failed
Traceback (most recent call last):
  File "job.py", line 3, in run()
KeyError: 'Zoë'
2027-01-14 11:00:00 INFO done
2027-01-14 10:06:00 ERROR job 230 failed
"""


@pytest.fixture(params=["one block", "many blocks"])
def tools(build_tools, request):
    if request.param == "many blocks":
        request.getfixturevalue("tiny_blocks")
    return build_tools({"a.log": LOG})


def get_alternative(report):
    """Return the text after the two lines that report no match for the query as written."""
    count_line, _, alternative = report.split("\n", 2)
    assert count_line.startswith("0 matching lines")
    return alternative


def test_find_shows_the_whole_entry_of_a_match_in_a_stack_trace(tools):
    _, first, *trace = tools.find("job.py").splitlines()
    assert first == "a.log:2: 2027-01-14 10:05:00 ERROR job 17 failed"
    assert trace == [f"  {line}" for line in LOG.splitlines()[2:5]]


def test_count_distinguishes_lines_from_entries(tools):
    assert tools.count("error").startswith("3 matching lines, in 2 entries")


def test_time_window_includes_stack_traces_and_out_of_order_lines(tools):
    assert tools.count(since="10:05", until="11:00").startswith("5 matching lines from 2027-01-14 10:05:00+00:00")
    assert tools.count("ZOË", since="10:05", until="10:06").startswith("1 matching line ")
    assert "latest entry in the logs is at" in tools.count("zoë", since="10:06")
    with pytest.raises(ToolError, match="later than"):
        tools.count(since="2027-01-14", until="2027-01-14")


def test_count_by_period_and_by_match(tools):
    assert tools.count("info", by="hour").splitlines()[1:] == ["2027-01-14 10:00+00:00: 1", "2027-01-14 11:00+00:00: 1"]
    assert tools.count(r"job (\d+)", by="match").splitlines()[1:] == ["17: 1", "230: 1"]


@pytest.mark.parametrize("pattern", ["[api]", "in run()", "Traceback (most"])
def test_text_that_looks_like_an_expression_is_found_as_text(tools, pattern):
    assert tools.count(pattern).startswith("1 matching line.")


def test_read_returns_numbered_lines(tools):
    assert tools.read("a.log", 5, 2) == "5: KeyError: 'Zoë'\n6: 2027-01-14 11:00:00 INFO done"
    assert tools.read("a.log", 99) == "No line 99 was found in 7 lines."


@pytest.mark.parametrize(
    "content",
    [
        *(module.compress(LOG.encode()) for module in (gzip, bz2, lzma, zstd)),
        gzip.compress(LOG[:50].encode()) + gzip.compress(LOG[50:].encode()),
        *(LOG.replace("\n", "\r\n"), LOG.rstrip(), "\ufeff" + LOG, "\0" * 5000 + LOG),
        LOG.encode().replace(b"started", b"d\xe9marr\xe9"),
    ],
    ids=["gzip", "bzip2", "xz", "zstd", "two gzips", "CRLF", "no last newline", "BOM", "copytruncate", "bad bytes"],
)
def test_result_does_not_depend_on_compression_or_encoding_details(build_tools, content):
    expected = build_tools({"a.log": LOG}).find("failed$", since="2027-01-14")
    assert build_tools({"a.log": content}).find("failed$", since="2027-01-14") == expected
    assert build_tools({}).count("^2027", by="day").endswith("2027-01-14: 4")


def test_rotated_files_are_included_and_merged_by_timestamp(build_tools):
    days = {"a.log": 14, "a.log.1": 13, "a.log.10": 11, "a.log-20270112.gz": 12, "old/a.log.2": 10, "data.log": 15}
    tools = build_tools({name: f"2027-01-{day} 10:00:00 day {day}\n" for name, day in days.items()})
    assert re.findall(r"day (\d+)", tools.find(file="a.log")) == ["10", "11", "12", "13", "14"]
    assert re.findall(r"day (\d+)", tools.find(limit=2, newest=True)) == ["15", "14"]
    assert tools.count(file="*.gz").startswith("1 matching")
    assert "a.log.1: 27 bytes, from 2027-01-13 10:00:00+00:00 to 2027-01-13" in tools.list_logs()


def test_each_line_is_an_entry_in_a_file_without_timestamps(build_tools):
    assert build_tools({"a": "x\nx\ny\nx\n"}).find("x") == "3 matching lines.\na:1: x\na:2: x\na:4: x"
    assert build_tools({}).count("x") == "3 matching lines.\na: 3"


def test_group_ignores_ids_and_names_but_not_statuses_or_outcomes(build_tools):
    lines = [
        f"Jan {index + 1} 10:00:00 sshd[{index}]: Invalid user {name} from 10.0.{index}.1"
        for index, name in enumerate("abcdefghi")
    ]
    lines += [
        f'"GET /u/{index * 977:x}0 HTTP/1.1" {status} {index}ms' for index, status in enumerate([200] * 4 + [500] * 3)
    ]
    lines += ["job 3fa85f64-5717-4562 failed", "job a1b2c3d4-e5f6-7a8b failed", "job 7 passed"]
    assert re.findall(r"(\d+) lines like", build_tools({"a": "\n".join(lines)}).group()) == ["9", "4", "3", "2", "1"]


def test_group_keeps_different_messages_apart_in_compact_json(build_tools):
    lines = [json.dumps({"level": "error", "msg": word, "user": "bob"}, separators=(",", ":")) for word in "abcdefghij"]
    assert "of 10 kinds" in build_tools({"a": "\n".join(lines)}).group()
    lines = [json.dumps({"level": "error", "msg": "no", "user": word}, separators=(",", ":")) for word in "abcdefghij"]
    assert (
        build_tools({"a": "\n".join(lines)})
        .group()
        .endswith(f"10 lines like: {lines[0]} (at a:1). The word a varies; commonest values: a (1), b (1), c (1)")
    )


def test_ansi_colors_and_json_escapes_do_not_prevent_matches(build_tools):
    colored = "\x1b[2m2027-01-14 10:00:00\x1b[0m \x1b[31mERROR\x1b[0m Zoë 🎉"
    escaped = json.dumps({"time": "2027-01-14T10:00:00Z", "msg": "error Zoë 🎉", "path": "C:\\uface"})
    tools = build_tools({"a": f"{colored}\n{escaped}"})
    assert tools.count("error zoë 🎉", since="2027-01-14").startswith("2 matching lines")
    assert tools.count("uface").startswith("1 matching line")


PATTERN_PARTS = st.sampled_from(
    ["a", "b", " ", "^", "$", r"\s", r"\s*", r"\W", "[^a]", "a*", ".", "|", r"\b", r"(?!\s)", r"\Z"]
)


@settings(max_examples=300)
@given(st.lists(PATTERN_PARTS, min_size=1, max_size=4).map("".join), st.lists(st.text("aB ", max_size=4), min_size=1))
def test_block_search_agrees_with_per_line_search(pattern, lines):
    assume("||" not in pattern)  # that operator is literal
    expected = [index for index, line in enumerate(lines) if re.search(pattern, line, re.IGNORECASE)]
    assert list(LinePattern(pattern).find_line_indexes(Lines("\n".join(lines).encode()))) == expected


@pytest.mark.parametrize("text", ["[core:error]", "[pid 123]", "$5.00", "args[0]", "502"])
def test_tags_prices_subscripts_and_statuses_match_literally(build_tools, text):
    assert build_tools({"a": f"at {text} now\nerror pid 15023\nmore\n"}).count(text).startswith("1 matching line.")


@pytest.mark.parametrize("text", ["c++", "a || b"])
def test_code_operators_match_literally(build_tools, text):
    assert build_tools({"a": f"at {text} now\na c\n"}).count(text).startswith("1 matching line.")


def test_wrong_file_or_window_is_reported_and_widened(build_tools):
    tools = build_tools({"a.log": LOG, "b.log": "2027-01-14 10:00:00 other\n"})
    count = partial(tools.count, context=EMBEDDED_CONTEXT)
    assert count("failed", file="c.log").startswith("No log is named 'c.log'. In all the logs: 2 matching")
    assert get_alternative(count("failed", file="b.log")).startswith(
        "No line of b.log matches. In all the logs:\n2 matching"
    )
    assert get_alternative(count("failed", until="2020-01-01")).startswith(
        "The logs begin after that time. In all the logs:\n2"
    )
    assert count("failed", since="10:30").startswith("0 matching lines from")


def test_approximate_matches_are_labeled(tools):
    count = partial(tools.count, context=EMBEDDED_CONTEXT)
    assert get_alternative(count("failing jobs")).startswith("The closest lines in all the logs have only fail")
    assert get_alternative(count("failed job")).startswith(
        "A different search, in all the logs, for these words in any order and with any ending:\n2 matching"
    )
    assert count("job 18") == "0 matching lines.\nThere is no such line."


def test_short_word_does_not_match_part_of_another(build_tools):
    tools = build_tools({"a": "notice: found child\n" * 2 + "directory forbidden\n"})
    assert "have only director:" in tools.find("directory not found", context=EMBEDDED_CONTEXT)


def test_other_models_get_no_approximate_matches(tools):
    assert tools.count("failed job") == "0 matching lines.\nThere is no such line."


def test_group_counts_the_values_of_a_varying_word(build_tools):
    names = [*"abcdefgh", "root", "root", "root", "h", "test1"]
    result = build_tools({"a": "".join(f"denied login for {name}\n" for name in names)}).group()
    assert result.endswith("The word a varies; commonest values without digits: root (3), h (2), a (1)")


def test_group_ignores_the_weekday(build_tools):
    tools = build_tools({"a": "[Sun Dec 04 04:47:44 2005] child died\n[Mon Dec 05 03:21:02 2005] child died\n"})
    assert "Most common, 2 lines like" in tools.group()


def test_count_by_address(build_tools):
    tools = build_tools({"a": "10.0.0.1 x\n10:00:00 x from 10.0.0.1:22\n2001:db8::1 x\nx Chrome/1.2.3.4\n"})
    assert tools.count("x", by="ip").splitlines()[1:] == ["10.0.0.1: 2", "2001:db8::1: 1", "(no address): 1"]


def test_entry_that_spans_blocks_is_counted_once(build_tools, tiny_blocks):
    entry = "2027-01-14 10:00:00 error\n" + "  at error\n" * 300
    tools = build_tools({"a.log": entry * 2, "b.log": "error\nerror\n"})
    assert tools.count("error").startswith("604 matching lines, in 4 entries")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("::1 - - GET", "::1"),
        ("::ffff:10.0.0.1 - - GET", "10.0.0.1"),
        ("src: /10.0.0.1:54106", "10.0.0.1"),
        ("client:10.0.0.1", "10.0.0.1"),
        ("Chrome/120.0.0.0 tcp://10.0.0.1", "10.0.0.1"),
    ],
)
def test_count_by_ip_reads_common_notations(build_tools, line, expected):
    assert build_tools({"a.log": line}).count(by="ip").endswith(f"\n{expected}: 1")


def test_windows_account_name_is_not_a_json_escape(build_tools):
    tools = build_tools({"a.log": 'login CORP\\u123456 {"name": "Zo\\u00eb"}\n'})
    assert tools.count("u123456.*Zoë").startswith("1 matching line")


@pytest.mark.parametrize("zone", ["", "Asia/Tokyo", "America/New_York"])
def test_placeholder_dates_are_not_timestamps(build_tools, zone):
    log = "2027-01-14 10:00:00 a\n0001-01-01T00:00:00Z b\n9999-12-31T23:59:59Z c\n"
    tools = build_tools({"a.log": log}, timezone=zone)
    assert tools.list_logs().count("2027-01-14 10:00:00") == 2
    assert tools.count(since="0001-01-01", until="9999-12-31 23:59").startswith("3 matching lines")


@pytest.mark.parametrize("line_count", [1, 100])
def test_start_of_the_epoch_is_a_timestamp(build_tools, line_count):
    tools = build_tools({"a.log": "2027-01-14T10:00:00Z halt\n" + "1970-01-01T00:00:00Z boot\n" * line_count})
    assert "from 1970-01-01 00:00:00" in tools.list_logs()
    assert tools.count(since="2027-01-14").startswith("1 matching line ")
    assert tools.find(limit=1).endswith("boot")


@pytest.mark.parametrize(
    ("time", "is_ambiguous"),
    [("01:59:59", False), ("02:00:00", True), ("02:59:59", True), ("03:00:00", False), ("02:30:00+02:00", False)],
)
def test_repeated_hour_without_a_zone_is_reported(build_tools, time, is_ambiguous):
    tools = build_tools({"a.log": f"2026-10-25 {time} a\n" * 50}, timezone="Europe/Berlin")
    for report in (tools.count(by="hour"), tools.list_logs()):
        assert ("daylight saving time" in report) == is_ambiguous


def test_maximum_limit_is_lower_for_the_embedded_model(build_tools):
    tools = build_tools({"a": "error\n" * 60})
    assert "The oldest 50" in tools.find(limit=100)
    assert "The oldest 10" in tools.find(limit=100, context=EMBEDDED_CONTEXT)
