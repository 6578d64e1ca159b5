"""The output of one run within a live view: buffered model text, and lines with the run's prefix."""

from collections.abc import Callable

from .screen import apply_style, screen
from .text import escape_control_characters, format_single_line

MAX_MESSAGE_WIDTH = 600


class RunOutput:
    """`depth` is 0 for the top-level run. `get_root_prefix` labels concurrent runs; `on_write` follows each write."""

    def __init__(
        self, label: str, depth: int, get_root_prefix: Callable[[], str], on_write: Callable[[], None]
    ) -> None:
        self.label = label
        self.depth = depth
        self.streamed_kinds: set[str] = set()  # the kinds of delta received for the current request
        self._get_root_prefix = get_root_prefix
        self._on_write = on_write
        self._buffer: list[str] = []
        self._buffered_kind = ""

    def buffer_delta(self, kind: str, text: str) -> None:
        if kind != self._buffered_kind:
            self.flush()
            self._buffered_kind = kind
        if kind not in self.streamed_kinds:
            text = text.lstrip("\r\n")
            if not text:
                return
            self.streamed_kinds.add(kind)
        self._buffer.append(text)

    def flush(self, *, keep_incomplete: bool = False) -> None:
        """Write the buffered text. With `keep_incomplete`, retain any suffix that needs more text to be displayed."""
        if not self._buffer:
            return
        text = "".join(self._buffer)
        self._buffer = []
        prefix = self._format_prefix()
        if keep_incomplete:
            # Prefixed output consists of whole lines. Otherwise only a final \r is kept, as a \n may follow.
            split_index = text.rfind("\n") + 1 if prefix else len(text.removesuffix("\r"))
            self._buffer = [text[split_index:]]
            text = text[:split_index]
        if not text:
            return
        text = escape_control_characters(text)
        style = "dim" if self._buffered_kind == "reasoning_delta" or self.depth else ""
        if prefix:
            for line in filter(str.strip, text.splitlines()):
                screen.write_line(prefix + apply_style(line, style))
        else:
            screen.write(text, (self, self._buffered_kind), style)
        self._on_write()

    def write_message(self, text: str, style: str = "") -> None:
        """Write untrusted `text` on one line."""
        self.write_line(apply_style(format_single_line(text, MAX_MESSAGE_WIDTH), style))

    def write_line(self, line: str) -> None:
        """Write a `line` that is already escaped and styled."""
        screen.write_line(self._format_prefix() + line)
        self._on_write()

    def _format_prefix(self) -> str:
        prefix = self._get_root_prefix()
        if self.depth:
            prefix += f"{'  ' * self.depth}{self.label} │ "
        return apply_style(prefix, "cyan")
