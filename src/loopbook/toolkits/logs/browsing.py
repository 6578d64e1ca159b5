"""The `list_logs` and `read` tools."""

import time

from ...errors import ToolError
from .ambiguity import AmbiguousTimeFieldError
from .dates import AmbiguousDateError
from .discovery import LogFile, list_log_files
from .formatting import format_excerpt, join_rows
from .reading import READ_ERRORS, ScanTimeoutError, describe_error
from .scan import LogSource, Scan

MAX_LISTED_FILES = 50
READ_LINE_CHARS = 1_500


def format_file_list(source: LogSource, file_filter: str) -> str:
    files = list_log_files(source.root, file_filter)
    rows = [f"{len(files):,} files, newest first. It is now {source.parser.format_timestamp(time.time())}."]
    deadline = time.monotonic() + source.timeout
    rows += [f"{file.name}: {_describe_file(source, file, deadline)}" for file in reversed(files[-MAX_LISTED_FILES:])]
    if len(files) > MAX_LISTED_FILES:
        rows.append("Older files are not shown. Narrow the list with `file`.")
    return join_rows(rows)


def read_lines(source: LogSource, name: str, start_line: int, line_count: int) -> str:
    scan = Scan(source, file_filter=name)
    scan.files = [file for file in scan.files if file.name == name] or scan.files  # an exact name excludes rotations
    if len(scan.files) > 1:
        raise ToolError(f"Name one file: {', '.join(file.name for file in scan.files)[:500]}")
    rows: list[str] = []
    for batch in scan:
        end_line = min(start_line + line_count, batch.start_line + len(batch.lines))
        for number in range(max(start_line, batch.start_line), end_line):
            line = batch.lines[number - batch.start_line]
            rows.append(f"{number}: {format_excerpt(line, scan.pattern, READ_LINE_CHARS)}")
        if len(rows) == line_count:
            break
    if not rows:
        rows.append(f"No line {start_line:,} was found in {scan.match_count:,} lines.")
    return join_rows([*scan.format_omissions(), *rows])


def _describe_file(source: LogSource, file: LogFile, deadline: float) -> str:
    size = file.status.st_size if file.status else 0
    try:
        period = source.periods.read_period(file, deadline)
    except AmbiguousDateError as error:
        return f"{size:,} bytes, {error}"
    except ScanTimeoutError:
        return f"{size:,} bytes, period unknown (stopped after {source.timeout:g} seconds; narrow `file`)"
    except READ_ERRORS as error:
        return f"cannot be read ({describe_error(error)})"
    if period.ambiguous_bounds:
        return f"{size:,} bytes, period unknown. {AmbiguousTimeFieldError(period.ambiguous_bounds[0].cause)}"
    bounds, time_note = period
    if not bounds:
        return f"{size:,} bytes, no readable times ({time_note or 'the user can set time_format'})"
    first, last = (source.parser.format_timestamp(bound.earliest) for bound in bounds)
    return f"{size:,} bytes, from {first} to {last}" + (f" ({time_note})" if time_note else "")
