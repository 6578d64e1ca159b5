"""Read-only tools that stream through a log file or a directory of log files."""

import math
import os
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import partial
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from ...errors import UsageError
from ...tools.context import ToolContext, is_embedded_model
from ...tools.definition import tool
from .browsing import format_file_list, read_lines
from .counting import PERIOD_PREFIX_CHARS, count_matches
from .fallback import run_with_fallback
from .finding import find_matches
from .grouping import group_matches
from .scan import LogSource, Scan
from .time_format import compile_time_format
from .timestamps import TimestampParser

__all__ = ["tools"]

MAX_LIMIT = 50
EMBEDDED_MAX_LIMIT = 10  # that model asks for 100 rows, and each takes seconds to process on a CPU
MAX_READ_LINES = 200

_NO_CONTEXT = ToolContext()  # for a direct call


def tools(
    path: str | os.PathLike[str],
    *,
    timezone: str = "",
    day_first: bool | None = None,
    time_format: str = "",
    time_field: str = "",
    seconds: float = 60,
) -> list[Callable[..., str]]:
    """Create the tools that read logs.

    Args:
        path: A log file, or a directory of log files.
        timezone: The IANA time zone of timestamps that have none, and of the times in results. The default is the
            local time zone.
        day_first: Whether 01/02/2027 is 1 February. With None, the order is inferred from each file, and a date that
            remains ambiguous is reported in the result.
        time_format: The format of timestamps in `strftime` directives, such as `%y/%m/%d %H:%M:%S`. It takes
            precedence over the built-in formats.
        time_field: The JSON key, logfmt key or CSV column that has a record's time, such as `meta.logged_at`, or
            several with commas between them. By default, it is a standard key or the only field with a time.
        seconds: The timeout of one scan. A scan that times out returns a result marked INCOMPLETE.

    Returns:
        The tools `list_logs`, `find`, `count`, `group` and `read`, in that order.

    Raises:
        UsageError: If `path` does not exist, `timezone` is unknown, `time_format` is invalid, or `seconds` is not
            positive and finite.
    """
    return build_tools(open_source(path, timezone, day_first, time_format, seconds, time_field))


def open_source(
    path: str | os.PathLike[str],
    timezone: str,
    day_first: bool | None,
    time_format: str,
    seconds: float,
    time_field: str = "",
) -> LogSource:
    """Validate the arguments of `tools`."""
    root = Path(os.path.realpath(os.path.expanduser(path)))
    if not (os.fspath(path) and (os.path.isfile(root) or os.path.isdir(root))):
        raise UsageError(f"There is no log file or directory at {os.fspath(path)!r}.")
    if not 0 < seconds < math.inf:
        raise UsageError(f"seconds must be a positive finite number, got {seconds}.")
    time_pattern = compile_time_format(time_format) if time_format else None
    time_keys = tuple(filter(None, map(str.strip, time_field.split(","))))
    return LogSource(root, TimestampParser(_load_time_zone(timezone), day_first, time_pattern, time_keys), seconds)


def build_tools(source: LogSource) -> list[Callable[..., str]]:
    read_tool = tool(effect="read", timeout=source.timeout + 60)  # a fallback: the scan enforces its own timeout

    def create_scan(
        pattern: str, since: str, until: str, file: str, context: ToolContext, needs_timestamps: bool = False
    ) -> Scan:
        return Scan(
            source, pattern, since, until, file, needs_timestamps, allows_unknown_file=is_embedded_model(context)
        )

    @read_tool
    def list_logs(file: str = "") -> str:
        """List the log files and the times they cover."""
        return format_file_list(source, file)

    @read_tool
    def find(
        pattern: str = "",
        since: str = "",
        until: str = "",
        file: str = "",
        limit: int = 5,
        newest: bool = False,
        context: ToolContext = _NO_CONTEXT,
    ) -> str:
        """Show matching log lines with their stack traces, oldest first.

        Args:
            pattern: A word or regular expression.
            since: YYYY-MM-DD HH:MM, or HH:MM, or an age such as 2h.
        """
        build_report = partial(find_matches, limit=_clamp_limit(limit, context), newest=newest)
        return run_with_fallback(build_report, create_scan(pattern, since, until, file, context), context)

    @read_tool
    def count(
        pattern: str = "",
        since: str = "",
        until: str = "",
        file: str = "",
        by: Literal["file", "minute", "hour", "day", "ip", "match"] = "file",
        context: ToolContext = _NO_CONTEXT,
    ) -> str:
        """Count matching lines. by=match counts each value of the pattern's first (group)."""
        scan = create_scan(pattern, since, until, file, context, needs_timestamps=by in PERIOD_PREFIX_CHARS)
        return run_with_fallback(partial(count_matches, by=by), scan, context)

    @read_tool
    def group(
        pattern: str = "",
        since: str = "",
        until: str = "",
        file: str = "",
        limit: int = 10,
        context: ToolContext = _NO_CONTEXT,
    ) -> str:
        """Show the most common messages among matching lines."""
        build_report = partial(group_matches, limit=_clamp_limit(limit, context))
        return run_with_fallback(build_report, create_scan(pattern, since, until, file, context), context)

    @read_tool
    def read(file: str, line: int = 1, lines: int = 20) -> str:
        """Read a file from a line number."""
        return read_lines(source, file, max(1, line), _clamp_count(lines, MAX_READ_LINES))

    return [list_logs, find, count, group, read]


def _clamp_limit(limit: int, context: ToolContext) -> int:
    return _clamp_count(limit, EMBEDDED_MAX_LIMIT if is_embedded_model(context) else MAX_LIMIT)


def _clamp_count(count: int, maximum: int) -> int:
    return max(1, min(count, maximum))


def _load_time_zone(name: str) -> tzinfo | None:
    if not name:
        return None
    if name.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise UsageError(f"{name!r} is not a time zone. Use an IANA name such as UTC or Europe/Berlin.") from None
