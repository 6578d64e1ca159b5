"""What the status code of an exception (HTTP, gRPC, SQL or process exit) says about a write's effect."""

import errno
from enum import IntEnum
from typing import Any

from . import error_types
from .error_types import is_instance


class WriteEffect(IntEnum):
    """The effect of a write that failed. The greatest value wins when errors are combined."""

    NONE = 0  # an error result, and the call may be repeated
    POSSIBLE = 1  # an error result, and an identical call is refused
    UNKNOWN = 2  # the call is in doubt


GRPC_REJECTIONS = frozenset({
    "ABORTED", "ALREADY_EXISTS", "FAILED_PRECONDITION", "INVALID_ARGUMENT", "NOT_FOUND", "OUT_OF_RANGE",
    "PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED",
})  # fmt: skip
# Connection exception, server shutdown, and statement completion unknown.
SQLSTATE_LOST_CONNECTION = ("08", "57P", "40003")
# Server shutdown, error during COMMIT, connection killed, server gone, and connection lost.
MYSQL_LOST_CONNECTION = (1053, 1180, 1927, 2006, 2013, 2055)
NETWORK_ERRNOS = (errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH)
SHELL_SIGNAL_EXIT_CODES = range(129, 193)  # 128 plus the signal number
WINDOWS_CRASH_EXIT_CODE = 0xC0000000
HTTP_STATUS_PATHS = (
    ("status_code",),
    ("http_status",),
    ("status",),
    ("response", "status_code"),
    ("response", "status"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
)


def classify_http_status(status: int) -> WriteEffect:
    if status >= 500 or status in (408, 499):  # 499: the request was cancelled while the server processed it
        return WriteEffect.UNKNOWN
    return WriteEffect.NONE if status >= 400 else WriteEffect.POSSIBLE


def classify_code(error: BaseException) -> WriteEffect | None:
    """None if `error` has no code that decides."""
    if is_instance(error, error_types.GRPC_ERRORS):
        return _classify_grpc_error(error)
    if _is_killed_process(error) or _is_lost_connection(error):
        return WriteEffect.UNKNOWN
    if status := _get_http_status(error):
        # After a redirect, the status is that of a later request: the POST may have succeeded.
        is_redirected = _get_path(error, "history") or _get_path(error, "response", "history")
        return max(classify_http_status(status), WriteEffect.POSSIBLE if is_redirected else WriteEffect.NONE)
    return None


def _classify_grpc_error(error: Any) -> WriteEffect:
    name = error.code().name
    if name == "RESOURCE_EXHAUSTED":  # a quota, or a response that was too large
        return WriteEffect.POSSIBLE
    return WriteEffect.NONE if name in GRPC_REJECTIONS else WriteEffect.UNKNOWN


def _is_killed_process(error: BaseException) -> bool:
    if not is_instance(error, error_types.PROCESS_ERRORS):
        return False
    code: int = _get_path(error, "returncode")
    return code < 0 or code in SHELL_SIGNAL_EXIT_CODES or code >= WINDOWS_CRASH_EXIT_CODE


def _is_lost_connection(error: BaseException) -> bool:
    if is_instance(error, error_types.MYSQL_ERRORS):
        return bool(error.args) and error.args[0] in MYSQL_LOST_CONNECTION
    if sqlstate := _get_path(error, "sqlstate") or _get_path(error, "pgcode"):
        return str(sqlstate).startswith(SQLSTATE_LOST_CONNECTION)
    return (
        is_instance(error, error_types.POSTGRES_CLIENT_ERRORS)
        or _get_path(error, "connection_invalidated") is True  # SQLAlchemy
        or (isinstance(error, OSError) and error.errno in NETWORK_ERRNOS)
    )


def _get_http_status(error: BaseException) -> int | None:
    candidates = [_get_path(error, *path) for path in HTTP_STATUS_PATHS]
    if is_instance(error, error_types.HTTP_STATUS_IN_CODE):
        candidates.append(_get_path(error, "code"))
    return next((status for status in candidates if isinstance(status, int) and 100 <= status < 600), None)


def _get_path(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value
