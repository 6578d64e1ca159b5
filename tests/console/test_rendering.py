import subprocess
import sys

import pytest
from click import unstyle

from loopbook.console.rendering import StyledText, measure_width, render_progress_bar, render_table


def render_plain_table(*arguments, **options):
    return [unstyle(line) for line in render_table(*arguments, **options)]


def test_columns_align_by_terminal_width():
    lines = render_plain_table(["NAME", "N", "NOTE"], [["事故", "1", "a"], ["x", "100", ""]], right_aligned=[1])
    assert lines == ["NAME    N  NOTE", "事故    1  a", "x     100"]


@pytest.mark.parametrize("text", ["[bold red]x[/]", "[/unopened]", ":smile:", "[link=file:///x]y[/link]"])
def test_cells_are_not_parsed_as_markup(text):
    assert render_table(["A"], [[text]])[1] == text


def test_control_characters_in_cells_are_escaped():
    lines = render_table(["A", "B"], [["\x1b[2J\x07\r", "a\nb\tc"]])
    assert lines[1:] == [r"\x1b[2J\x07\r  a\nb\tc"]


def test_long_rows_are_neither_wrapped_nor_truncated(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    text = " ".join(["word"] * 1_000)
    assert render_table(["A", "B"], [[text, "end"]])[1:] == [f"{text}  end"]


def test_every_row_has_its_own_line_even_if_cells_are_empty():
    rows = [["", ""], ["a", ""], ["", "b"], ["", ""]]
    assert render_plain_table(["A", "B"], rows) == ["A  B", "", "a", "   b", ""]


def test_style_applies_to_one_cell_and_does_not_affect_width():
    lines = render_table(["A", "B"], [[StyledText("red", "red"), "x"], ["plain", "y"]])
    assert lines[1:] == ["\x1b[31mred\x1b[0m    x", "plain  y"]
    assert measure_width(lines[1]) == len(lines[2])


@pytest.mark.parametrize(("completed", "filled_width"), [(0, 0), (2, 12), (4, 24)])
def test_progress_bar_without_color_has_constant_width(completed, filled_width):
    assert render_progress_bar(completed, 4, color=False) == ("━" * filled_width).ljust(24)


def test_importing_the_commands_does_not_import_rich():
    modules = "loopbook.cli.searching, loopbook.cli.eval_tables, loopbook.console.live"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'rich' not in sys.modules"], check=True)
