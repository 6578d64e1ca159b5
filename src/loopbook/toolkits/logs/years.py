"""Infers the years of a file that has none in its timestamps, from the order of its dates."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from .dates import MONTHS
from .timestamps import DAY_SECONDS

YEAR_SECONDS = 365 * DAY_SECONDS
CLOCK_SKEW_SECONDS = 2 * DAY_SECONDS
MAX_DATE_RUNS = 50_000
WEEKDAY_CYCLE_SECONDS = 5 * YEAR_SECONDS  # the shortest time after which a date has the same weekday
MAX_UNREPORTED_REVERSAL_SECONDS = 7 * DAY_SECONDS
MAX_REVERSAL_SECONDS = 31 * DAY_SECONDS  # a longer step back is a step forward to the next year
MIN_SHUFFLED_GAPS = 4
MIN_SHUFFLED_FRACTION = 0.2  # of the date changes. About 0.4 appear to be gaps in a shuffled file.


class YearlessRun(NamedTuple):
    """Consecutive entries with one date. The timestamps are in the latest year that fits the modification time."""

    line_number: int
    timestamp: int  # of the first entry
    duration: int  # negative if the last entry is earlier than the first
    month_and_day: tuple[int, int]
    weekday_timestamp: int | None  # `timestamp` in the latest year that also fits the entry's weekday, if it has one


class _Step(NamedTuple):
    """The position of a run."""

    offset: int  # seconds from the first run
    is_gap: bool = False  # it is over six months from the previous run
    is_reversal: bool = False  # it is over a week against the direction of the file
    is_outlier: bool = False  # it does not affect the other runs


@dataclass(frozen=True)
class Timeline:
    """The approximate time at each of `line_numbers`, which selects the year of the entries from that line on."""

    line_numbers: Sequence[int]
    timestamps: Sequence[float]
    assumption: str = ""  # describes an inference that the file does not prove

    @cached_property
    def has_unique_dates(self) -> bool:
        """Whether equal dates have the same year in all lines."""
        return max(self.timestamps) - min(self.timestamps) < YEAR_SECONDS - MAX_REVERSAL_SECONDS

    def get_max_timestamp(self, line_number: int) -> float:
        return self.timestamps[bisect_right(self.line_numbers, line_number, lo=1) - 1] + YEAR_SECONDS / 2


def infer_timeline(all_runs: Iterable[YearlessRun], modified_at: float) -> Timeline:
    """Assume that the lines move in one direction in time, and that the newest is not later than `modified_at`."""
    last_year = [modified_at + CLOCK_SKEW_SECONDS - YEAR_SECONDS / 2]
    runs, direction_votes = _collect_runs(all_runs)
    if not runs:
        return Timeline([1], last_year)
    line_numbers = [run.line_number for run in runs]
    weekday_timestamps = [run.weekday_timestamp for run in runs if run.weekday_timestamp]
    if len(weekday_timestamps) == len(runs) <= MAX_DATE_RUNS and (
        max(weekday_timestamps) - min(weekday_timestamps) < WEEKDAY_CYCLE_SECONDS - MAX_REVERSAL_SECONDS
    ):
        return Timeline(line_numbers, weekday_timestamps)
    direction = -1 if _is_descending(runs, direction_votes, modified_at) else 1
    steps = _unwrap_years(runs, direction)
    if len(runs) > MAX_DATE_RUNS or _is_unordered(runs[::direction], steps, modified_at):
        return Timeline([1], last_year, "its dates are not in order, and are assumed to be within twelve months")
    # No run may be later than its own timestamp, which fits the modification time and puts 29 February in a leap year.
    pairs = list(zip(runs, steps, strict=True))
    origin = min(run.timestamp - step.offset for run, step in pairs if not step.is_outlier)
    timestamps = [min(run.timestamp, origin + step.offset) for run, step in pairs]
    return Timeline(
        line_numbers, timestamps, next(filter(None, map(_describe_assumption, runs, steps, strict=True)), "")
    )


def _collect_runs(all_runs: Iterable[YearlessRun]) -> tuple[list[YearlessRun], int]:
    """Return the runs, and how many more of the short steps in time go forward than back.

    A run within a day of the previous one is omitted, because hosts in different time zones alternate between dates.
    """
    runs: list[YearlessRun] = []
    direction_votes = 0
    previous = None
    for run in all_runs:
        step = _compute_step(previous, run) if previous else 0
        for seconds in (run.duration, step if abs(step) <= MAX_REVERSAL_SECONDS else 0):
            direction_votes += (seconds > 0) - (seconds < 0)
        previous = run
        if not runs or abs(_compute_step(runs[-1], run)) > DAY_SECONDS or run.month_and_day == (2, 29):
            runs.append(run)
        if len(runs) > MAX_DATE_RUNS:
            break
    return runs, direction_votes


def _compute_step(start: YearlessRun, end: YearlessRun) -> int:
    """Return the signed seconds from `start` to the occurrence of `end` within six months. Leap days are ignored."""
    return (end.timestamp - start.timestamp + YEAR_SECONDS // 2) % YEAR_SECONDS - YEAR_SECONDS // 2


def _is_descending(runs: Sequence[YearlessRun], direction_votes: int, modified_at: float) -> bool:
    if direction_votes:
        return direction_votes < 0
    first_age = abs(modified_at - runs[0].timestamp)
    last_age = abs(modified_at - runs[-1].timestamp)
    backward_count = sum(_compute_step(start, end) < 0 for start, end in pairwise(runs))
    return first_age < MAX_UNREPORTED_REVERSAL_SECONDS < last_age and backward_count > len(runs) / 2


def _unwrap_years(runs: Sequence[YearlessRun], direction: int) -> list[_Step]:
    """Return a step for each run. `direction` is 1 if the oldest entry is first, and -1 if it is last."""
    steps = [_Step(0)]
    previous_index = 0  # of the last run that is not an outlier
    for index, run in enumerate(runs[1:], 1):
        seconds = _compute_step(runs[previous_index], run)
        offset = steps[previous_index].offset + seconds
        if abs(seconds) > MAX_REVERSAL_SECONDS and _is_outlier(runs[previous_index], run, runs[index + 1 : index + 2]):
            steps.append(_Step(offset, is_reversal=True, is_outlier=True))
            continue
        previous_index = index
        if direction * seconds < -MAX_REVERSAL_SECONDS:
            steps.append(_Step(offset + direction * YEAR_SECONDS, is_gap=True))
        else:
            steps.append(_Step(offset, is_reversal=direction * seconds < -MAX_UNREPORTED_REVERSAL_SECONDS))
    return steps


def _is_outlier(previous: YearlessRun, run: YearlessRun, following_runs: Sequence[YearlessRun]) -> bool:
    """Whether the dates continue from `previous` after `run`, as they do after a clock was reset to 1 January."""
    max_step = MAX_REVERSAL_SECONDS if run.month_and_day in ((12, 31), (1, 1)) else 2 * CLOCK_SKEW_SECONDS
    return any(abs(_compute_step(previous, following)) <= max_step for following in following_runs)


def _is_unordered(runs_from_oldest: Sequence[YearlessRun], steps: Sequence[_Step], modified_at: float) -> bool:
    """Whether there are too many gaps, or the modification time shows that the newest entry is not at the end."""
    gap_count = sum(step.is_gap for step in steps)
    if gap_count >= max(MIN_SHUFFLED_GAPS, MIN_SHUFFLED_FRACTION * len(steps)):
        return True
    ages = [abs(modified_at - run.timestamp) for run in runs_from_oldest]
    return gap_count > 0 and min(ages) < CLOCK_SKEW_SECONDS and ages[-1] > MAX_REVERSAL_SECONDS


def _describe_assumption(run: YearlessRun, step: _Step) -> str:
    """The dates alone cannot distinguish a gap of over six months from lines that are out of order."""
    month, day = run.month_and_day
    location = f"{MONTHS[month - 1].title()} {day} at line {run.line_number}"
    if step.is_gap:
        return f"{location} is assumed to follow a gap of over six months, but may be out of order"
    if step.is_reversal:
        return f"{location} is assumed to be out of order, but may follow a gap of over six months"
    return ""
