import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopbook import ToolError
from loopbook._internal.patterns import Pattern


def test_backtracking_times_out():
    with pytest.raises(ToolError, match="too long"):
        Pattern("(a|aa)+$", timeout=0.05).search("a" * 80 + "!")


@pytest.mark.parametrize(
    "source",
    [
        "(a{999}){999}",
        "a{999999}",
        "(" * 20 + "a" + ")+" * 20,
        "(?x)(a{9 9 9}) {9 9 9}",
        "a" * 1_001,
        "(?R)",
        "(?V1i)[a-z]{9999}",
    ],
)
def test_pattern_that_compiles_slowly_is_rejected(source):
    with pytest.raises(ToolError, match="pattern is too"):
        Pattern(source)


def test_ordinary_repeats_are_allowed():
    assert Pattern(r"\(?555\)? (?i:x)(?P<n>\d+)").search("(555) X1")
    uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    assert Pattern(rf"(\d{{1,3}}\.){{3}}\d+ {uuid} {uuid}").search(
        "1.2.3.4" + " 00000000-0000-0000-0000-000000000000" * 2
    )


@given(st.text(r"ab()[]{}*+?|\^$.-,1PK<=!", max_size=10))
def test_any_source_matches_itself_or_raises_tool_error(source):
    try:
        matching_lines = list(Pattern(source, timeout=1, or_literal=True).find_lines(f"{source}\n"))
    except ToolError as error:
        assert "pattern" in str(error)
    else:
        assert len(matching_lines) == 1


@given(st.lists(st.text("ab", max_size=3)), st.sampled_from(["a", "^b", "a$", "^$", "a*", "ab|ba"]))
def test_find_lines_agrees_with_per_line_search(lines, source):
    text = "".join(f"{line}\n" for line in lines).encode()
    matching_lines = [text[start:end].decode() for start, _, end in Pattern(source.encode()).find_lines(text)]
    assert matching_lines == [line for line in lines if re.search(source, line)]


@pytest.mark.parametrize("letter", "deis")
def test_format_placeholder_matches_literally(letter):
    text = f"rows\nrow 7\nrow \nrow {{{letter}}}\n"
    assert [text[start:end] for start, _, end in Pattern(f"row {{{letter}}}").find_lines(text)] == [f"row {{{letter}}}"]


def test_braces_in_repeats_and_unicode_classes_are_not_escaped():
    assert Pattern(r"^a{2}b{1,}c{,2}d{1,2}\p{Greek}\{[{]$").search("aabbdλ{{")
