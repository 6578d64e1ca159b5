"""Generating and validating run ids."""

import os
import time

from ..errors import UsageError

MAX_LENGTH = 200


def generate_run_id() -> str:
    """The random part comes first, so that a short prefix identifies the run."""
    return f"{os.urandom(6).hex()}-{time.strftime('%y%m%d')}"


def validate_run_id(run_id: object) -> str:
    if not (isinstance(run_id, str) and run_id.strip() and run_id.isprintable() and len(run_id) <= MAX_LENGTH):
        raise UsageError(f"A run id is 1 to {MAX_LENGTH} printable characters, not {run_id!r:.60}.")
    return run_id
