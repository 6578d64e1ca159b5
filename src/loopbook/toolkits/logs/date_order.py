"""Infers the order of day, month and year from all the dates of one format in a file."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .dates import DateOrder
from .years import YEAR_SECONDS

MAX_MIDNIGHT_GAP_SECONDS = 6 * 3_600
MAX_WRITE_DELAY_SECONDS = 600

# Line layouts whose date order is fixed by the software that writes them.
_LAYOUT_ORDERS: dict[re.Pattern[str], DateOrder] = {
    re.compile(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d (?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL) [\w.$]+: "): "YMD",  # Spark
    re.compile(r"\d{6} [\d ]\d:?\d\d"): "YMD",  # HDFS, MySQL
    re.compile(r"\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} +(?:\d+ +\d+ [VDIWEF] |[VDIWEF]/)"): "MDY",  # Android logcat
}


class AmbiguousRun(NamedTuple):
    """Consecutive entries with one date text, and their timestamps in each order in which that text is valid."""

    first_timestamps: dict[DateOrder, int]
    last_timestamps: dict[DateOrder, int]
    last_line: str


def infer_date_orders(runs: Iterable[AmbiguousRun], modified_at: float) -> set[DateOrder]:
    """Return the orders that fit all `runs`. The result is empty if the file mixes orders."""
    orders: set[DateOrder] = {"YMD", "DMY", "MDY"}
    past_orders = set(orders)  # an entry cannot be years later than the modification time
    previous = None
    for run in runs:
        timestamps = run.first_timestamps
        orders &= timestamps.keys()
        if previous:
            orders &= _find_continuous_orders(previous.last_timestamps, timestamps)
        if not orders:
            return orders
        past_orders &= {order for order in orders if timestamps[order] < modified_at + YEAR_SECONDS} or orders
        previous = run
    if previous is None:
        return orders
    orders = orders & past_orders or orders
    delays = {order: abs(modified_at - timestamp) for order, timestamp in previous.last_timestamps.items()}
    return (
        orders & {order for order, delay in delays.items() if delay < MAX_WRITE_DELAY_SECONDS}
        or orders & {order for layout, order in _LAYOUT_ORDERS.items() if layout.match(previous.last_line)}
        or orders
    )


def _find_continuous_orders(before: dict[DateOrder, int], after: dict[DateOrder, int]) -> set[DateOrder]:
    """Return the orders that fit two adjacent entries with different date texts.

    A log that continues through midnight shows which field is the day. One that continues only if the order changes,
    as from 03/04 10:00 to 04/03 10:01, fits no order.
    """
    orders = before.keys() & after.keys()
    if midnight_orders := {order for order in orders if abs(after[order] - before[order]) < MAX_MIDNIGHT_GAP_SECONDS}:
        return midnight_orders
    changes_order = any(
        0 < end - start < MAX_WRITE_DELAY_SECONDS for start in before.values() for end in after.values()
    )
    return set() if changes_order else orders
