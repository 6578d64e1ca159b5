"""Keeps standard output for the result of a command, whatever the user's code prints."""

import os
import sys
from functools import cache
from typing import BinaryIO

from ..console.screen import SharedStream, screen
from ..console.text import escape_control_characters


@cache
def reserve_stdout() -> BinaryIO:
    """Return the real standard output, and redirect all other output, even that of subprocesses, to standard error."""
    sys.stdout.flush()
    real_stdout = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Reopened, since Windows uses a different API for a console than for a file.
    redirected_stdout = os.fdopen(1, "w", encoding=sys.stderr.encoding, errors="backslashreplace", closefd=False)
    sys.stdout = SharedStream(redirected_stdout)
    sys.stderr = SharedStream(sys.stderr)
    return real_stdout


def print_answer(text: str) -> None:
    """Write `text` to the real standard output, with a final newline."""
    stream = reserve_stdout()
    screen.reset_line()
    if stream.isatty():
        text = escape_control_characters(text)
    stream.write(text.removesuffix("\n").encode() + b"\n")
    stream.flush()
