"""What a command passes to a run: the message, its attachments and `--deps`."""

import sys
from typing import Any

import click
import msgspec

from ..agent import Agent
from ..core.messages import Media
from ..core.prompts import Prompt
from ..errors import UsageError
from ..journal.arguments import parse_metadata_entries

MAX_STDIN_BYTES = 20_000_000


def _parse_deps(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--deps takes JSON, such as '{{"user": "ada"}}'. {error}.""") from None


deps_option = click.option("--deps", metavar="JSON", callback=_parse_deps, help="What tools get as ToolContext.deps.")
metadata_option = click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _parameter, entries: parse_metadata_entries(entries),
    help="Store it with a new run. Repeat it for several entries.",
)
attach_option = click.option(
    "--attach", "-a", multiple=True, type=click.Path(exists=True, dir_okay=False), help="Add an image or a PDF."
)


def read_prompt(agent: Agent[Any] | str, words: tuple[str, ...], attachment_paths: tuple[str, ...]) -> Prompt:
    """Return the message for an agent, or the validated arguments for a workflow, which may have none."""
    if isinstance(agent, str) or not agent.config.program:
        return read_message(words, attachment_paths)
    if attachment_paths:
        raise UsageError(f"{agent.name} is a workflow, which takes no attachments. Pass the path as an argument.")
    return agent.config.program.encode_input(_read_text(words))


def read_message(words: tuple[str, ...], attachment_paths: tuple[str, ...] = ()) -> list[str | Media]:
    text = _read_text(words)
    if not (text.strip() or attachment_paths):
        raise UsageError("The message is empty. Pass it as an argument or on standard input.")
    return [text, *map(Media.from_file, attachment_paths)]


def _read_text(words: tuple[str, ...]) -> str:
    """Join `words`. Standard input is appended if one of them is `-`, or if there are none."""
    text = " ".join(word for word in words if word != "-")
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    if "-" in words or (is_piped and not words):
        text = "\n\n".join(part for part in (text, _read_stdin()) if part)
    return text


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise UsageError(f"Standard input exceeds {MAX_STDIN_BYTES:,} bytes, which fits in no model's context window.")
    try:
        return data.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text. For an image or a PDF, use --attach.") from None
