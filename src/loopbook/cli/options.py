"""The options, run id arguments and JSON output that several commands share."""

import os
import re
import sys
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import click
import msgspec

from ..console.text import escape_json_control_characters
from ..core.messages import escape_surrogates
from ..errors import NotFound, UsageError
from ..journal import Journal
from ..journal.lookup import RunLookup
from ..journal.run import Run

Command = Callable[..., Any]

_AGE_PATTERN = re.compile(r"(\d+(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)", re.IGNORECASE)
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_MAX_AGE_SECONDS = 1e10  # a greater age selects the same runs, and would overflow a date
_MAX_LISTED_IDS = 5


class AgeOrDate(click.ParamType[datetime | timedelta]):
    """An age such as 7d, or a date in the local time zone."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime | timedelta:
        text = str(value).strip()
        try:
            if match := _AGE_PATTERN.fullmatch(text):
                count, unit = match.groups()
                seconds = float(count) * _SECONDS_PER_UNIT[unit[0].lower()]
                return timedelta(seconds=min(seconds, _MAX_AGE_SECONDS))
            return datetime.fromisoformat(text)
        except ValueError, OverflowError:
            self.fail(f"{text!r} is neither an age (30m, 12h, 7d, 2w) nor a date (2027-01-04, 2027-01-04T09:30).")


def journal_exists(journal: Journal) -> bool:
    return journal.is_shared or os.path.exists(journal.location)


def is_in_memory(journal: Journal) -> bool:
    return journal.location == ":memory:"


def _open_journal(_context: click.Context, _parameter: click.Parameter, location: str | None) -> Journal:
    return Journal(location)


def _open_existing_journal(_context: click.Context, _parameter: click.Parameter, location: str | None) -> Journal:
    """Reading a mistyped path would create an empty journal there."""
    journal = Journal(location)
    if location and not journal_exists(journal):
        raise NotFound(f"There is no journal at {journal.location}.")
    return journal


_create_journal_option = partial(
    click.option,
    "--journal",
    metavar="PATH|URL",
    help="Default: LOOPBOOK_JOURNAL, else the one in your data directory.",
)
journal_option = _create_journal_option(callback=_open_journal)
existing_journal_option = _create_journal_option(callback=_open_existing_journal)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


def resolve_run_id(journal: Journal, id_prefix: str) -> str:
    """Return the one run id that starts with `id_prefix`. An exact match wins, and a parent wins over its children."""
    id_prefix = escape_surrogates(id_prefix)
    run_ids = RunLookup(journal).list_ids_with_prefix(id_prefix, _MAX_LISTED_IDS + 1)
    if not (run_ids and id_prefix):
        raise NotFound(f"There is no run {id_prefix!r} in the journal {journal.location}. `loopbook ls` lists them.")
    first_id, *other_ids = run_ids
    if first_id == id_prefix or all(other_id.startswith(f"{first_id}/") for other_id in other_ids):
        return first_id
    listed_ids = ", ".join(run_ids[:_MAX_LISTED_IDS])
    if len(run_ids) > _MAX_LISTED_IDS:
        listed_ids += ", ..."
    raise UsageError(f"The prefix {id_prefix!r} matches several runs: {listed_ids}")


def summarize_run(run: Run[Any]) -> dict[str, Any]:
    """Return the fields that `--json` prints for `run`."""
    return {
        "id": run.id,
        "agent": run.agent,
        "status": run.status,
        "reason": run.reason,
        "reason_code": run.reason_code,
        "output": run.output if run.status == "done" else None,
        "pending": run.pending,
        "steps": run.steps,
        "usage": msgspec.structs.asdict(run.usage),
        "cost": run.cost,
    }


def format_json(value: object) -> str:
    """Return `value` as indented JSON that is safe to print to a terminal."""
    encoded = msgspec.json.encode(value, enc_hook=_convert_unsupported_value)
    return escape_json_control_characters(msgspec.json.format(encoded).decode())


def print_json(value: object) -> None:
    sys.stdout.buffer.write(f"{format_json(value)}\n".encode())


def _convert_unsupported_value(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=str)
