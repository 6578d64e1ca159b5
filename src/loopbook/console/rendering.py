"""Tables and progress bars, rendered to strings. rich, which measures text and draws bars, is imported on first use.

The strings contain style codes. `click.echo` removes them if the output is not a terminal.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

import click

from .text import escape_control_characters

_COLUMN_GAP = "  "
_PROGRESS_BAR_WIDTH = 24


class StyledText(NamedTuple):
    text: str
    style: str  # "dim", a color such as "red", or ""


type Cell = str | StyledText


def render_table(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], right_aligned: Container[int] = ()
) -> list[str]:
    """Return a heading line and exactly one line per row. `right_aligned` contains column indexes.

    Cells are literal text: control characters are escaped, and markup is not interpreted.
    """
    heading_row = [StyledText(heading, "dim") for heading in headings]
    columns = [
        _render_column(cells, is_right_aligned=index in right_aligned)
        for index, cells in enumerate(zip(heading_row, *rows, strict=True))
    ]
    return [_COLUMN_GAP.join(cells).rstrip(" ") for cells in zip(*columns, strict=True)]


def render_progress_bar(completed: int, total: int, *, color: bool) -> str:
    from rich.console import Console
    from rich.progress_bar import ProgressBar

    bar = ProgressBar(total, completed, _PROGRESS_BAR_WIDTH, style="dim", complete_style="cyan", finished_style="green")
    console = Console(width=_PROGRESS_BAR_WIDTH, height=1, color_system="standard", no_color=not color)
    line = "".join(style.render(text) if style and color else text for text, style, _ in console.render(bar))
    return line.ljust(_PROGRESS_BAR_WIDTH)  # without color, rich omits the incomplete part


def measure_width(line: str) -> int:
    """Return the number of terminal columns that `line` occupies, without its style codes."""
    from rich.cells import cell_len

    return cell_len(click.unstyle(line))


def _render_column(cells: Sequence[Cell], *, is_right_aligned: bool) -> list[str]:
    """Pad `cells` to one width. `rich.table` would take 50 ms to import, and 0.4 ms for each row."""
    distinct_texts = {cell: _render_cell(cell) for cell in set(cells)}
    widths = {cell: measure_width(text) for cell, text in distinct_texts.items()}
    column_width = max(widths.values())
    lines = []
    for cell in cells:
        padding = " " * (column_width - widths[cell])
        lines.append(padding + distinct_texts[cell] if is_right_aligned else distinct_texts[cell] + padding)
    return lines


def _render_cell(cell: Cell) -> str:
    text, style = cell if isinstance(cell, StyledText) else (cell, "")
    text = escape_control_characters(text).replace("\n", r"\n").replace("\t", r"\t")
    if not (text and style):
        return text
    return click.style(text, dim=True) if style == "dim" else click.style(text, fg=style)
