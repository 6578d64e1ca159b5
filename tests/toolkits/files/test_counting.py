from random import Random

import pytest
import regex
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.regex_generator import generate_expression, generate_lines

from loopbook import ToolError
from loopbook._internal.patterns import Pattern
from loopbook._internal.regex_syntax import parse_expression
from loopbook.toolkits.files import prefilter
from loopbook.toolkits.files.counting import CountingPattern
from loopbook.toolkits.files.rewriting import build_alternatives

TOKENS = r"a b ab | | ( ) (?: (?= (?<= (?i) (?s) (a|b) [a|] [^a] []|] [a-b] . * + ? {2} ^ $ \b \s \s* \w \S \n \1 \| \Z"
NEWLINE_CLASSES = r"\W \D [^]a] [^-a] [^a-] [\w\s] [[:space:]] [\t-z] \P{L} \x0a"
SOURCES = st.lists(st.sampled_from(f"{TOKENS} {NEWLINE_CLASSES}".split()), min_size=1, max_size=6).map("".join)


@pytest.mark.slow
@settings(max_examples=1_000)
@given(SOURCES, st.text("aAb |\n\n", max_size=12), st.booleans())
@example(r"a\s*b", "a\nb a b\n", False)
@example(r"^\s*ab", "\n\n ab\nab", False)
@example(r"\w+\s*b", "a\nb ab", False)
@example(r"\w+\s+b", "a\nb\nab", False)
@example(r"\w\s*b", "ab a\nb\n", False)
@example(r"\w\s*b", "a\nb ab\n", False)
@example(r"\s\Sb\s*", "\nab\n bbab ", False)
@example("^$", "a\n\n", False)
@example("$", "a\nb", False)
@example(r"(a)\1|(b)\2", "bb\naa", False)
@example(r"\w+", "a\n\\w+", True)
def test_count_agrees_with_find_lines(source, text, or_literal):
    try:
        pattern = CountingPattern(source, or_literal=or_literal)
    except ToolError:
        return
    assert pattern.count_lines(text) == len(list(pattern.find_lines(text)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_generated_expression_matches_the_same_lines_as_per_line_search(seed):
    random = Random(seed)
    for _ in range(500):
        source = generate_expression(random)
        if "\\A" in source or "\\Z" in source:  # these refer to the file
            continue
        try:
            reference = Pattern(source)
        except ToolError:
            continue
        pattern = CountingPattern(source)
        lines = generate_lines(random, 40)
        expected = [line for line in lines if reference.search(line)]
        text = "".join(f"{line}\n" for line in lines)
        assert [text[start:end] for start, _, end in pattern.find_lines(text)] == expected, source
        assert pattern.count_lines(text) == len(expected), source
        assert [line for line in lines if pattern.count_lines(f"{line}\n")] == expected, source


@pytest.mark.parametrize("element", [r"\s", "[^a]", *NEWLINE_CLASSES.split()])
@pytest.mark.parametrize("template", ["{}", "{}+$", "b{}*a", "(?<!{})b", "^{}*.", "a(?!{})"])
def test_lines_agree_with_per_line_search(element, template):
    source = template.format(element)
    lines = ["b", "", "a", " ", "b a", "1", "]", "-", "a ", "", "ab"]
    text = "\n".join(lines)
    expected = [line for line in lines if Pattern(source).search(line)]
    pattern = CountingPattern(source)
    assert [text[start:end] for start, _, end in pattern.find_lines(text)] == expected
    assert pattern.count_lines(text) == len(expected)


@pytest.mark.parametrize("source", [r"a\n\s*b", "a\n\\s*b", r"a[\s\S]*b", r"(?s)a.*b", r"a[\r\n]+b"])
def test_explicit_newline_matches_across_lines(source):
    assert CountingPattern(source).count_lines("a\n\nb\n") == 1


@pytest.mark.parametrize("source", ["^import.*function", r"\bfoo\S+function", r"\d+.*function", "(foo|bar).*function"])
def test_long_line_does_not_time_out(source):
    assert CountingPattern(source).count_lines("function" * 100_000) == 0


def test_anchored_repeat_is_not_moved_to_a_lookbehind():
    branches = parse_expression(r"^\w+function\d")
    assert build_alternatives(branches) == branches


@pytest.mark.parametrize("source", ["^(a|aa)+$", "b|^(a|aa)+$", r"(a|aa)+\1$"])
def test_backtracking_times_out(source):
    with pytest.raises(ToolError, match="too long"):
        CountingPattern(source, timeout=0.05).count_lines("b\n" + "a" * 80 + "é")  # the prefilter keeps this line


def test_prefilter_prevents_backtracking_on_a_line_that_cannot_match():
    assert CountingPattern("^(a|aa)+$").count_lines("a" * 400 + "!\naa\n") == 1


def filter_lines(source, text):
    return prefilter.Prefilter(parse_expression(source), regex.IGNORECASE).filter_lines(text)


def test_prefilter_keeps_only_candidates_and_blocks_outside_ascii():
    padding = "x" * 300  # makes each line a block
    lines = [f"{padding} {ending}\n" for ending in ["May 2027", "May 20277", "é\udcff", "end"]]
    assert filter_lines(r"\b[a-z]+ \d{4}\b", "".join(lines)) == lines[0] + lines[2]


@pytest.mark.parametrize("line_length", [0, 1, 149, 299, 300, 301, 1_000])
def test_blocks_have_whole_lines_and_cover_the_text(line_length):
    text = f"{'1' * line_length}\n" * 700
    blocks = prefilter.BLOCK_PATTERN.findall(text)
    assert "".join(blocks) == text
    assert {line for block in blocks for line in block.splitlines()} == {"1" * line_length}


def test_prefilter_keeps_a_text_that_could_exceed_max_steps(monkeypatch):
    monkeypatch.setattr(prefilter, "MAX_STEPS", 1_000)
    assert filter_lines(r"\d", "a\n") == ""
    assert filter_lines(r"\d", "a\n" * 500) == "a\n" * 500


@pytest.mark.parametrize(("source", "line"), [(r"\d{1001}", "1" * 1_001), (r"\d.{30}\d", "1" + " " * 30 + "1")])
def test_large_counted_repeat_is_matched_exactly(source, line, capfd):
    assert CountingPattern(source).count_lines(f"{line}\n{line[:10]}{line[11:]}\n") == 1
    assert not capfd.readouterr().err
