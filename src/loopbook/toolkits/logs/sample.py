"""Deterministic sample logs of an online shop around one outage.

On 12 March 2026 a deploy at 14:02 UTC shrinks the database pool. Checkouts fail from 14:05 until the rollback at 14:35.
"""

import gzip
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

START_TIME = datetime(2026, 3, 10, tzinfo=UTC)
DEPLOY_TIME = datetime(2026, 3, 12, 14, 2, tzinfo=UTC)
OUTAGE_TIME = datetime(2026, 3, 12, 14, 5, tzinfo=UTC)
ROLLBACK_TIME = datetime(2026, 3, 12, 14, 35, tzinfo=UTC)
END_TIME = datetime(2026, 3, 12, 18, 0, tzinfo=UTC)
INTERVAL = timedelta(seconds=30)
API_LOGS_BY_DAY = ("api.log.2.gz", "api.log.1", "api.log")
AGE_DAYS = {"api.log.1": 1, "api.log.2.gz": 2}
DEPLOY_MESSAGES = {
    DEPLOY_TIME: "deployed api v2.4.0 (pool_size=2)",
    ROLLBACK_TIME: "rolled back api to v2.3.9 (pool_size=20)",
}
TRACEBACK = """
Traceback (most recent call last):
  File "shop/checkout.py", line 88, in pay
    with pool.connection() as db:
shop.db.PoolExhausted: all 2 connections are in use"""


def write_sample(directory: Path) -> None:
    entries_by_file: dict[str, list[str]] = {}
    for name, entry in _generate_entries():
        entries_by_file.setdefault(name, []).append(f"{entry}\n")
    for name, entries in entries_by_file.items():
        data = "".join(entries).encode()
        (directory / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)
        modified_at = (END_TIME - timedelta(days=AGE_DAYS.get(name, 0))).timestamp()
        os.utime(directory / name, (modified_at, modified_at))  # the year of syslog lines derives from this


def _generate_entries() -> Iterator[tuple[str, str]]:
    """Yield the file name and text of each entry."""
    for step in range((END_TIME - START_TIME) // INTERVAL):
        now = START_TIME + step * INTERVAL
        is_outage = OUTAGE_TIME <= now < ROLLBACK_TIME
        api_log = API_LOGS_BY_DAY[(now - START_TIME).days]
        yield api_log, f"{now:%Y-%m-%dT%H:%M:%SZ} {_format_api_message(step, is_outage)}"
        if now.day == END_TIME.day:
            request = f'"POST /checkout HTTP/1.1" {503 if is_outage else 200} {310 + step % 50}'
            yield "access.log", f"192.0.2.{1 + step % 7} - - [{now:%d}/Mar/{now:%Y:%H:%M:%S} +0000] {request}"
        if step % 20 == 0:
            level, message = ("warn", "receipt queue is empty") if is_outage else ("info", "receipts sent")
            yield "worker.jsonl", json.dumps({"ts": int(now.timestamp()), "level": level, "msg": message})
        if now in DEPLOY_MESSAGES:
            yield "syslog", f"Mar {now:%d %H:%M:%S} web1 deploy[812]: {DEPLOY_MESSAGES[now]}"


def _format_api_message(step: int, is_outage: bool) -> str:
    order_id = 7000 + step
    if is_outage:
        return f"ERROR checkout failed for order {order_id}: database timeout after 5000 ms{TRACEBACK}"
    if step % 700 == 350:
        return f"ERROR card declined for order {order_id}"
    if step % 200 == 100:
        return f"WARN slow query took {900 + step % 333} ms"
    return f"INFO order {order_id} placed in {40 + step * 7 % 90} ms"
