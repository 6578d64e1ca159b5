"""The query string of the read endpoints."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from ...core.events import Status
from ...core.metadata import validate_metadata
from ...errors import UsageError
from ...journal.arguments import parse_metadata_entries
from ...journal.ranking import SortColumn

MAX_DAYS = 3_660
MIN_DATE = date(1971, 1, 1)
MAX_DATE = date(2999, 12, 31)
_METADATA_SEPARATOR = re.compile(r",\s*(?=[^,=]+=)")  # a value may contain a comma


class Query(Struct, frozen=True):
    """The query parameters of all endpoints."""

    id: str = ""  # of a run, an eval or a pending item
    before: str = ""  # the id of the other eval in a comparison
    request_number: int = msgspec.field(default=1, name="n")
    index: Annotated[int, Meta(ge=0)] = 0  # of a timeline entry, or the seq of an event
    step: Annotated[int, Meta(ge=0)] = 0  # the last step that a fork copies
    text: str = msgspec.field(default="", name="q")
    agent: str | None = None
    status: Status | None = None
    tool: str | None = None
    role: str | None = None
    errors: bool = False
    metadata_text: str = msgspec.field(default="", name="metadata")  # KEY=VALUE, KEY=VALUE
    days: Annotated[int, Meta(ge=1, le=MAX_DAYS)] | None = None  # including today
    first_date: date | None = msgspec.field(default=None, name="from")
    last_date: date | None = msgspec.field(default=None, name="to")
    sort: SortColumn = "started"
    order: Literal["asc", "desc"] = "desc"
    includes_trials: bool = msgspec.field(default=False, name="trials")
    after_time: float = -1.0  # with `after_id`, the last pending item of the previous page
    after_id: str = ""
    before_key: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # the last stalled run of the previous page
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 50

    def __post_init__(self) -> None:
        for name, value in (("from", self.first_date), ("to", self.last_date)):
            if value and not MIN_DATE <= value <= MAX_DATE:
                raise UsageError(f"The date `{name}` must be between {MIN_DATE} and {MAX_DATE}, not {value}.")
        if self.first_date and self.last_date and self.first_date > self.last_date:
            raise UsageError(f"The date `from`, {self.first_date}, is after the date `to`, {self.last_date}.")

    @property
    def metadata(self) -> dict[str, str]:
        entries = _METADATA_SEPARATOR.split(self.metadata_text) if self.metadata_text else []
        return validate_metadata(parse_metadata_entries(entries))

    @property
    def since(self) -> datetime | None:
        first_date = date.today() - timedelta(days=self.days - 1) if self.days else self.first_date
        return datetime.combine(first_date, time.min) if first_date else None

    @property
    def until(self) -> datetime | None:
        return datetime.combine(self.last_date + timedelta(days=1), time.min) if self.last_date else None


class ApiEndpoint(NamedTuple):
    read: Callable[[Query], object]
    get_revision: Callable[[Query], str] | None = None  # a cheap value that changes whenever the result does
