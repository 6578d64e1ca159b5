"""Progress reports on standard error."""

import sys

from .rendering import render_progress_bar
from .screen import screen, supports_color


def show_progress_bar(completed: int, total: int, description: str) -> None:
    """Draw a bar on the status line. The caller must check that standard error is a terminal."""
    bar = render_progress_bar(completed, total, color=supports_color(sys.stderr))
    screen.show_status(f"{bar} {description}")
