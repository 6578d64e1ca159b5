"""Standard error, shared by all displayed runs: permanent lines, and below them one status line that is redrawn."""

import os
import sys
import threading
from contextlib import suppress
from typing import IO, Any, TextIO

_SGR_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_ERASE_LINE = "\r\x1b[K"
_DISABLE_WRAP = "\x1b[?7l"
_ENABLE_WRAP = "\x1b[?7h"


def is_terminal(stream: IO[Any] | None = None) -> bool:
    """Return whether `stream`, by default standard error, interprets escape codes."""
    stream = stream or sys.stderr
    if sys.platform == "win32" and not any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM")):
        return False  # the legacy Windows console prints escape codes as text
    return bool(stream and stream.isatty()) and os.environ.get("TERM") != "dumb"


def supports_color(stream: IO[Any]) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def apply_style(text: str, style: str) -> str:
    """Wrap `text` in the escape codes for `style`, if standard error supports color."""
    if text and style and supports_color(sys.stderr):
        return f"\x1b[{_SGR_CODES[style]}m{text}\x1b[0m"
    return text


class Screen:
    """Keeps the output of concurrent writers on separate lines. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._has_status = False
        self._line_owner: object = None  # the writer that left the last line unterminated

    @property
    def has_partial_line(self) -> bool:
        return self._line_owner is not None

    def write(self, text: str, writer: object, style: str = "") -> None:
        """Append `text` to the unterminated line of `writer`, or start a new line."""
        with self._lock:
            separator = self._claim_line(writer, text)
            self._emit(separator + apply_style(text, style))

    def write_line(self, text: str = "") -> None:
        """Write `text` on a line of its own."""
        self.write(f"{text}\n", object())

    def reset_line(self) -> None:
        """Erase the status line and move the cursor to the start of an empty line."""
        with self._lock:
            self._emit("\n" if self.has_partial_line else "")
            self._line_owner = None

    def show_status(self, text: str) -> None:
        """Show `text` until the next write. It does not wrap, so that erasing one line removes it."""
        with self._lock:
            self.reset_line()
            self._emit(f"{_DISABLE_WRAP}{text}{_ENABLE_WRAP} ")
            self._has_status = True

    def forward_write(self, text: str, stream: TextIO) -> int:
        """Erase the status line, then write `text` to `stream` on behalf of other code."""
        with self._lock:
            self._emit(self._claim_line(stream, text))
            stream.write(text)
            stream.flush()
        return len(text)

    def _claim_line(self, writer: object, text: str) -> str:
        """Record that `writer` is about to write `text`. Return the separator that must precede it."""
        separator = "" if self._line_owner in (None, writer) else "\n"
        self._line_owner = None if text.endswith("\n") else writer
        return separator

    def _emit(self, text: str) -> None:
        if self._has_status:
            text = _ERASE_LINE + text
            self._has_status = False
        if text and sys.stderr:
            with suppress(OSError, ValueError):  # a closed terminal must not end the run
                stream = getattr(sys.stderr, "wrapped_stream", sys.stderr)
                stream.write(text)
                stream.flush()


screen = Screen()


class SharedStream:
    """A proxy for a standard stream, which keeps what tools print apart from the live view."""

    def __init__(self, stream: TextIO) -> None:
        self.wrapped_stream = stream

    def write(self, text: str) -> int:
        if not text:
            return self.wrapped_stream.write(text)
        return screen.forward_write(text, self.wrapped_stream)

    def __getattr__(self, name: str) -> object:
        return getattr(self.wrapped_stream, name)
