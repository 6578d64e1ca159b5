"""The lease of an eval, by which other processes tell a running eval from one whose process died."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..errors import JournalError
from ..journal import Journal, leases
from ..journal.evals import EvalRepository


@asynccontextmanager
async def hold_lease(journal: Journal, eval_id: str) -> AsyncIterator[None]:
    """The lease excludes no other process: the leases of the trials' runs do that."""
    repository = EvalRepository(journal)
    owner = leases.create_owner()

    async def renew_periodically() -> None:
        while True:
            await asyncio.sleep(leases.LEASE_SECONDS / 3)
            with suppress(JournalError):  # the trials get the same error
                await repository.renew_lease(eval_id, owner)

    renewal = asyncio.create_task(renew_periodically())
    try:
        await repository.renew_lease(eval_id, owner)
        yield
    finally:
        renewal.cancel()
        leases.discard_owner(owner)
        with suppress(JournalError):  # the lease then expires
            await repository.release_lease(eval_id)
