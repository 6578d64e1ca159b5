"""Lists the calendar dates that the date text of a timestamp can denote."""

import re
from datetime import date
from functools import lru_cache
from typing import Literal, NamedTuple

from ...errors import ToolError

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
LEAP_YEAR = 2000  # validates a date without a year

type DateOrder = Literal["YMD", "DMY", "MDY"]

_FINAL_WEEKDAY = re.compile(rf"\b({'|'.join(WEEKDAYS)})(?:[a-z]*day)?,? +$")


class Date(NamedTuple):
    year: int | None
    month: int
    day: int


class AmbiguousDateError(ToolError):
    """A date such as 01/02/2027 is valid in more than one field order."""

    def __init__(self, text: str, day_first: bool | None, is_mixed: bool = False) -> None:
        settings = "day_first=true or false, or time_format" if day_first is None else "time_format"
        cause = ", because the file mixes several orders" if is_mixed else ""
        super().__init__(
            f"the order of day, month and year in {text} is ambiguous{cause}: the user must set {settings}"
        )


@lru_cache(maxsize=1024)
def parse_date_candidates(text: str, day_first: bool | None) -> dict[DateOrder, Date]:
    """Return the valid dates by field order. `day_first` applies only if `text` is valid in several orders."""
    candidates = {order: value for order, value in _assign_fields(text).items() if _is_valid(value)}
    if day_first is None:
        return candidates
    return {order: value for order, value in candidates.items() if (order == "DMY") == day_first} or candidates


def is_usually_day_first(text: str) -> bool:
    """Whether `text` has dots and a four-digit year, as in 01.02.2027."""
    return bool(re.fullmatch(r"\d+\.\d+\.\d{4}", text))


def find_weekday_year(text_before_date: str, value: Date, max_year: int) -> int | None:
    """If `text_before_date` ends with a weekday, return the latest year in which `value` has that weekday."""
    if match := _FINAL_WEEKDAY.search(text_before_date[-20:]):
        for year in range(max_year, max_year - 28, -1):  # the calendar repeats after 28 years
            if _is_valid(value._replace(year=year)) and WEEKDAYS[date(year, *value[1:]).weekday()] == match[1]:
                return year
    return None


def expand_year(year: int) -> int:
    """Expand a two-digit `year` as POSIX does, to the range 1969 to 2068."""
    if year >= 100:
        return year
    return year + (1900 if year >= 69 else 2000)


def _assign_fields(text: str) -> dict[DateOrder, Date]:
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if month_name := re.search("[a-z]{3}", text.lower()):
        year = expand_year(numbers[1]) if len(numbers) > 1 else None
        return {"DMY": Date(year, MONTHS.index(month_name[0]) + 1, numbers[0])}
    if len(numbers) == 1:  # MMDD, YYMMDD or YYYYMMDD, after klog's level letter if there is one
        numbers = [numbers[0] // 10_000, numbers[0] // 100 % 100, numbers[0] % 100]
        if len(text) != len("YYMMDD"):
            return {"YMD": Date(numbers[0] or None, numbers[1], numbers[2])}
    if len(numbers) == 2:
        return {"MDY": Date(None, numbers[0], numbers[1]), "DMY": Date(None, numbers[1], numbers[0])}
    first, second, third = numbers
    if re.match(r"\d{4}\D", text):
        return {"YMD": Date(first, second, third)}
    dates: dict[DateOrder, Date] = {
        "DMY": Date(expand_year(third), second, first),
        "MDY": Date(expand_year(third), first, second),
    }
    if third < 100 and text[:2].isdigit():
        dates["YMD"] = Date(expand_year(first), second, third)
    return dates


def _is_valid(value: Date) -> bool:
    try:
        date(value.year or LEAP_YEAR, value.month, value.day)
    except ValueError:
        return False
    return True
