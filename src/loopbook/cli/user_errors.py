"""Reporting an exception in the user's code as one line with its location."""

import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import LoopbookError, WatcherError


@contextmanager
def wrap_user_errors(context: str, error_type: type[LoopbookError] = LoopbookError) -> Iterator[None]:
    """Raise `error_type`, with `context` as the start of its message, for an exception in the block.

    A `LoopbookError` passes unchanged. With LOOPBOOK_DEBUG set, so does every exception.
    """
    try:
        yield
    except WatcherError as error:
        cause = error.__cause__ or error
        if os.environ.get("LOOPBOOK_DEBUG"):
            raise cause from None
        raise error_type(f"{context}: {error!s:.1000}{_format_location(cause)}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, LoopbookError) or os.environ.get("LOOPBOOK_DEBUG"):
            raise
        description = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
        raise error_type(
            f"{context}: {description:.1000}{_format_location(error)}. LOOPBOOK_DEBUG=1 shows the traceback."
        ) from error


def _format_location(error: BaseException) -> str:
    """Return the file and line of the innermost frame that is outside loopbook and installed libraries."""
    if isinstance(error, SyntaxError):
        return f" ({error.filename}, line {error.lineno})"
    package_directory = str(Path(__file__).parents[1])
    library_prefixes = ("<", package_directory, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(library_prefixes):
            return f" ({frame.filename}, line {frame.lineno})"
    return ""
