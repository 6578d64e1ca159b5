"""Describes the logs for a system prompt, so that a model need not guess file names and dates."""

import re
import time
from contextlib import suppress

from .dates import AmbiguousDateError
from .discovery import LogFile, LogNotFoundError, list_log_files
from .reading import READ_ERRORS, ScanTimeoutError
from .scan import LogSource

MAX_FILES = 8
MAX_DATED_FILE_BYTES = 2**24  # the period of a file requires a pass over all of it
TIMEOUT_SECONDS = 5

_PLAIN_NAME = re.compile(r"[\w./-]{1,80}")


def format_overview(source: LogSource) -> str:
    """Describe the newest files. Their text is untrusted, so none of it is included."""
    try:
        files = list_log_files(source.root)
    except LogNotFoundError:
        return ""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    descriptions = sorted(
        file.name + _format_dates(source, file, deadline)
        for file in files[-MAX_FILES:]
        if _PLAIN_NAME.fullmatch(file.name)
    )
    if other_count := len(files) - len(descriptions):
        descriptions.append(f"{other_count:,} that list_logs shows")
    return f"Log files: {', '.join(descriptions)}."


def _format_dates(source: LogSource, file: LogFile, deadline: float) -> str:
    if file.status and file.status.st_size > MAX_DATED_FILE_BYTES:
        return ""
    with suppress(*READ_ERRORS, AmbiguousDateError, ScanTimeoutError):
        bounds = source.periods.read_period(file, deadline).bounds
        if bounds and all(source.parser.is_same_day(bound.earliest, bound.latest) for bound in bounds):
            first_date, last_date = (source.parser.format_timestamp(bound.earliest)[:10] for bound in bounds)
            return f" (from {first_date} to at least {last_date})"
    return ""
