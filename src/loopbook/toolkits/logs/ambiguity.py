"""Describes a record whose time depends on which of its fields is selected."""

from typing import NamedTuple

from ...errors import ToolError


class Ambiguity(NamedTuple):
    """Every choice of field gives the record a timestamp from `earliest` to `latest`."""

    earliest: int
    latest: int
    cause: str  # names the line and the fields


class AmbiguousTimeFieldError(ToolError):
    """The result of a query depends on an `Ambiguity`."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The result depends on which field has the time of a record: {cause}."
            " The user must set time_field to the name of that field."
        )
