"""Interactive prompts: showing pending items at the terminal, and reading the user's decisions."""

import getpass
import json
import sys
from collections.abc import Collection, Sequence
from functools import cache
from textwrap import indent
from types import ModuleType
from typing import Any

from ..console.screen import apply_style, screen
from ..console.text import escape_control_characters, format_single_line, format_timestamp
from ..core.events import Verdict
from ..core.forms import describe_field, list_fields, list_required_names, parse_value
from ..errors import AlreadyDecided, NotFound, UsageError
from ..journal import Journal
from ..journal.run import Pending
from ..runtime.service import DEFAULT_WRITE_RESULT, RunService

_TITLES = {
    "approval": "{tool} needs approval",
    "question": "The agent asks",
    "in_doubt": "{tool} may or may not have happened",
    "deferred": "{tool} waits for its result",
}


def is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


@cache
def load_line_editor() -> ModuleType | None:
    """Import and configure `readline`. Return None if it is unavailable."""
    try:
        import readline

        readline.set_auto_history(False)
    except ImportError, AttributeError:  # Windows has none, or a partial one; its console edits lines itself
        return None
    if "libedit" not in (readline.__doc__ or ""):
        readline.parse_and_bind("set enable-bracketed-paste on")  # so that pasted lines are one message
    return readline


def read_line(prompt: str) -> str:
    load_line_editor()
    screen.reset_line()
    try:
        return input(prompt)
    except EOFError, KeyboardInterrupt:
        screen.write_line()
        raise


def read_choice(question: str, choices: Collection[str]) -> str:
    """Accept a whole choice or its first letter. There is no default, so an accidental Enter decides nothing."""
    menu = " / ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        response = read_line(f"{question} {menu}: ").strip().lower()
        for choice in choices:
            if response in (choice, choice[0]):
                return choice


def read_secret(name: str, redacted_value: str) -> str:
    setting = format_single_line(f"{name}={redacted_value}", 200)
    try:
        return getpass.getpass(f"Secrets are not stored. Enter the complete value of {setting}: ")
    except EOFError:
        raise UsageError(f"The run needs --set {name}=...") from None


def print_pending_item(item: Pending) -> None:
    """Print `item` without truncation. Every line has a margin, so its text cannot imitate loopbook's output."""
    is_from_server = item.schema is not None
    if item.kind == "question" and not is_from_server:
        lines = [str(item.args.get("question", ""))]
    else:
        lines = [_format_argument(name, value) for name, value in item.args.items()]
    if item.detail:
        lines += ["", item.detail.rstrip("\n")]
    if item.expires_at is not None:
        lines += ["", f"Expires: {format_timestamp(item.expires_at, '%Y-%m-%d %H:%M:%S')}"]
    for message in item.messages:
        lines += ["", f"Unread message: {message}"]
    title = ("{tool} needs an answer" if is_from_server else _TITLES[item.kind]).format(
        tool=format_single_line(item.tool, 64)
    )
    body = escape_control_characters("\n".join(lines) or "(no arguments)")
    screen.write_line()
    screen.write_line(apply_style(f"┌ {title}", "yellow"))
    for line in body.split("\n"):
        screen.write_line(f"{apply_style('│', 'yellow')} {line}")
    screen.write_line(f"{apply_style('└', 'yellow')} {apply_style(escape_control_characters(item.id), 'dim')}")


def _format_argument(name: str, value: object) -> str:
    if isinstance(value, str) and "\n" in value and "\r" not in value:
        return f"{name}:\n" + indent(value, "    ")
    return f"{name}: {json.dumps(value, ensure_ascii=False, indent=2)}"


def prompt_for_decisions(journal: Journal, items: Sequence[Pending]) -> bool:
    """Prompt for each item in order, until the user postpones one. Return True if all of one or more were decided."""
    service = RunService(journal)
    decidable_items = [item for item in items if item.kind != "deferred"]  # another system completes those
    for item in decidable_items:
        print_pending_item(item)
        try:
            decision = _DECISION_READERS[item.kind]() if item.schema is None else _read_form(item.schema)
        except EOFError:
            return False
        if decision is None:
            return False
        try:
            service.decide(item.id, *decision)
        except (AlreadyDecided, NotFound) as error:  # another process decided while the prompt was open
            screen.write_line(apply_style(escape_control_characters(str(error)), "yellow"))
    return bool(decidable_items)


def _read_approval() -> tuple[Verdict, str] | None:
    choice = read_choice("Run it?", ("yes", "no", "later"))
    if choice == "yes":
        return "approve", ""
    if choice == "no":
        return "deny", read_line("A reason for the model (optional): ").strip()
    return None


def _read_answer() -> tuple[Verdict, str] | None:
    text = read_line("Your answer (empty for later): ").strip()
    return ("answer", text) if text else None


def _read_form(schema: dict[str, Any]) -> tuple[Verdict, str] | None:
    choice = read_choice("Fill in the form?" if list_fields(schema) else "Continue?", ("yes", "no", "later"))
    if choice != "yes":
        return ("deny", "") if choice == "no" else None
    return "answer", json.dumps({name: _read_field(schema, name) for name in list_fields(schema)})


def _read_field(schema: dict[str, Any], name: str) -> object:
    """Return None if the user leaves a field empty that needs no value."""
    is_required = name in list_required_names(schema) and list_fields(schema)[name].get("default") is None
    while True:
        text = read_line(f"{format_single_line(describe_field(schema, name), 200)}: ").strip()
        try:
            if text or not is_required:
                return parse_value(schema, name, text) if text else None
        except UsageError as error:
            screen.write_line(apply_style(escape_control_characters(str(error)), "yellow"))


def _read_resolution() -> tuple[Verdict, str] | None:
    choice = read_choice("Check whether it took effect, then choose.", ("done already", "run again", "later"))
    if choice == "done already":
        return "result", read_line("Its result, for the model (optional): ").strip() or DEFAULT_WRITE_RESULT
    if choice == "run again":
        return "retry", ""
    return None


_DECISION_READERS = {"approval": _read_approval, "question": _read_answer, "in_doubt": _read_resolution}
