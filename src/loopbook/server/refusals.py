"""Converts exceptions to what a client is told. An exception of any other type is logged, and its text is withheld."""

import logging

import msgspec

from ..errors import InputRejected, JournalError, NotFound, RunBusy

logger = logging.getLogger("loopbook.server")


class Refusal(Exception):
    """A request is refused. The message is written for the client."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


def convert_error(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case NotFound():
            return Refusal(404, "The conversation does not exist.")
        case InputRejected():
            return Refusal(422, "The message was rejected.")
        case RunBusy():
            return Refusal(409, "The previous message is unfinished.")
    logger.error("A request failed", exc_info=error)
    if isinstance(error, JournalError):
        return Refusal(503, "The journal is unavailable.")
    return Refusal(500, "Internal server error.")


def decode_json[Value](data: bytes | msgspec.Raw, value_type: type[Value]) -> Value:
    """Decode JSON from a client. Raises `Refusal` with the location of the first error."""
    try:
        return msgspec.json.decode(data, type=value_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, f"Invalid request body: {error}.") from None
