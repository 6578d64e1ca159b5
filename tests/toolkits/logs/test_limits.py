import gzip
import itertools
import os
import tracemalloc
from contextlib import contextmanager
from random import Random
from types import SimpleNamespace

import pytest
from support.embedded import EMBEDDED_CONTEXT

from loopbook import ToolError
from loopbook.toolkits import logs
from loopbook.toolkits.logs import counting, discovery, formatting, grouping, matching, reading, scan

LINE = "2027-01-14 10:00:00 ERROR failed\n"


@contextmanager
def assert_peak_memory(max_megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_megabytes * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["../secret", "{root}/secret", "*/../../secret", ".env", ".git/config"])
def test_file_argument_cannot_select_outside_or_hidden_files(build_tools, tmp_path, name):
    (tmp_path / "secret").write_text("hunter2")
    tools = build_tools({"a.log": LINE, ".env": "hunter2", ".git/config": "hunter2"})
    report = tools.find(file=name.format(root=tmp_path), context=EMBEDDED_CONTEXT)
    assert report.splitlines()[1:] == [f"a.log:1: {LINE.strip()}"]
    for tool in (tools.read, tools.list_logs, tools.find, tools.count, tools.group):
        with pytest.raises(ToolError, match=r"No log is named .* use: a\.log$"):
            tool(file=name.format(root=tmp_path))


def test_symlinks_neither_leave_the_root_nor_duplicate_a_file(build_tools, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    tools = build_tools({"a.log": LINE, ".env": "hunter2"})
    for name, target in {"out": "../secret", "up": "..", "env": ".env", "current": "a.log", "self": "."}.items():
        (tmp_path / "logs" / name).symlink_to(target)
    os.mkfifo(tmp_path / "logs" / "pipe")
    result = tools.find()
    assert "hunter2" not in result + tools.read("out")
    assert result.count("a link to outside") == 3
    assert "At least 1 matching line.\na.log:1" in result


def test_path_to_a_file_excludes_its_rotations(build_tools, tmp_path):
    build_tools({"a.log": LINE, "a.log.1": LINE})
    assert logs.tools(tmp_path / "logs" / "a.log")[2]() == "1 matching line.\na.log: 1"


def test_a_file_replaced_after_it_was_listed_is_not_read(tmp_path):
    (tmp_path / "a.log").write_text(LINE)
    [file] = discovery.list_log_files(tmp_path)
    (tmp_path / "a.log").rename(tmp_path / "a.log.1")
    (tmp_path / "a.log").write_text("new")
    with pytest.raises(OSError, match="rotated"), reading.open_log(file):
        pass


@pytest.mark.parametrize(
    "corrupt_content",
    [
        gzip.compress(LINE.encode() * 99)[:-12],
        b"\x1f\x8b\x08junk" * 9,
        LINE.encode("utf-16-le"),
        Random(1).randbytes(999),
    ],
    ids=["truncated gzip", "bad gzip", "UTF-16 without BOM", "binary"],
)
def test_an_unreadable_file_makes_the_count_a_minimum(build_tools, corrupt_content):
    tools = build_tools({"a.log": LINE, "b.log": corrupt_content})
    for tool in (tools.count, tools.find, tools.group):
        warning, count, *_ = tool("failed").splitlines()
        assert warning.startswith("INCOMPLETE: b.log could not be read")
        assert count.startswith("At least")


def test_time_window_reports_lines_without_timestamps(build_tools):
    result = build_tools({"a.log": LINE, "b.log": "failed\nfailed\n"}).count("failed", since="2027-01-01")
    assert result.startswith("INCOMPLETE: 2 matching lines of b.log were left out")


@pytest.mark.parametrize("content", [LINE * 99, "x" * 999], ids=["many lines", "one line"])
def test_scan_timeout_is_reported(build_tools, tiny_blocks, monkeypatch, content):
    monkeypatch.setattr(reading, "MAX_LINE_CHARS", 50)
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in (scan, reading):
        monkeypatch.setattr(module, "time", clock)
    result = build_tools({"a.log": content}, seconds=5).count("failed")
    assert result.startswith("INCOMPLETE: stopped after 5 seconds in a.log")
    assert "\nAt least " in result


@pytest.mark.parametrize("pattern", ["(a|aa)+$", "^(a|aa)+[^a!]", "((a{999}){999}){999}", "a" * 2000], ids=range(4))
@pytest.mark.parametrize("length", [200, 3 * reading.MAX_LINE_CHARS // 2])
def test_pathological_pattern_raises_tool_error(build_tools, monkeypatch, pattern, length):
    monkeypatch.setattr(matching, "BLOCK_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(ToolError, match="The pattern"):
        build_tools({"a.log": "a" * 200 + "!" * length}).count(pattern.replace("[^a!]", "[^a!]+$"))


def test_a_long_line_is_searched_to_its_end_and_counted_once(build_tools, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(reading, "MAX_LINE_CHARS", 5000)
    for offset in range(14_950, 14_975):  # across a chunk boundary
        tools = build_tools({"a.log": f"{LINE}{'x' * offset}needle{'x' * 20_000}end\nneedle\n"})
        assert tools.count("needle").startswith("2 matching lines")
    assert tools.count("x$|^x+needlex+end$|^xxend").startswith("0 matching")
    assert tools.count("xend$").startswith("1 matching")
    assert "xxneedlexx" in tools.find("needlex")
    assert tools.read("a.log", 3) == "3: needle"


@pytest.mark.parametrize("unit", [b"x" * 2**20, LINE.encode() * 2**15], ids=["one line", "many lines"])
@pytest.mark.slow
def test_scan_memory_is_bounded_by_the_block_size(build_tools, unit):
    tools = build_tools({"a.log.gz": gzip.compress(unit) * 24 + gzip.compress(b"needle")})
    with assert_peak_memory(max_megabytes=12):
        assert tools.find("needle").startswith("1 matching line")


@pytest.mark.slow
def test_json_projection_does_not_retain_blocks(build_tools):
    lines = "".join(f'{{"msg": "{index:0200}", "time": "2027-01-14T10:00:00Z"}}\n' for index in range(4_000))
    tools = build_tools({"a.log.gz": gzip.compress(lines.encode()) * 40})
    with assert_peak_memory(max_megabytes=22):
        assert tools.count(since="2027-01-14").startswith("160,000 matching lines")


@pytest.mark.slow
def test_prefilter_memory_is_bounded_on_repetitive_text(build_tools):
    tools = build_tools({"a.log": ("=" * 999 + "\n") * 999})
    with assert_peak_memory(max_megabytes=16):
        assert tools.count("=" * 32).startswith("999 matching lines")


def test_every_result_is_bounded(build_tools):
    def encode_as_letters(number):
        return "".join(chr(ord("a") + int(digit)) for digit in str(number))

    text = "".join(
        f"2027-01-14 {index // 60}:{index % 60:02}:00 {f'{encode_as_letters(index)} ' * 500}\n" for index in range(200)
    )
    tools = build_tools({"a.log": text, **{f"{'b' * 100}{index}": LINE for index in range(99)}})
    results = [tools.find(limit=999), tools.group(limit=999), tools.read("a.log", 1, 999), tools.list_logs()]
    for result in results:
        assert len(result) < formatting.MAX_RESULT_CHARS + 100
        assert result.endswith("more do not fit. Narrow the request.]")
    assert tools.count(by="minute", file="a.log").endswith("140 others, none larger: 140")


def test_exceeding_the_template_or_key_limit_is_reported(build_tools, monkeypatch):
    monkeypatch.setattr(grouping, "MAX_TEMPLATES", 2)
    monkeypatch.setattr(counting, "MAX_KEYS", 2)
    tools = build_tools({"a.log": "a\nb\nc\nd\na\n"})
    assert "INCOMPLETE: 2 lines were too varied" in tools.group()
    assert "(too many others to tell apart): 2" in tools.count(".", by="match")


def test_too_many_files_raise_tool_error(build_tools, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FILES", 2)
    with pytest.raises(ToolError, match="narrower path"):
        build_tools(dict.fromkeys("abc", LINE)).count()


def test_secrets_and_open_databases_are_not_logs(build_tools):
    tools = build_tools(
        {"a.log": LINE, "prod.env": "ERROR", "credentials.json": "ERROR", "j.db": "ERROR", "j.db-wal": "ERROR"}
    )
    assert tools.count("error") == "1 matching line.\na.log: 1"
