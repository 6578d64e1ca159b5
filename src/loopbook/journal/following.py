"""The methods of `Journal` that follow a run."""

from collections.abc import AsyncGenerator, Generator

from ..core.events import Delta, Event
from .run import Run
from .store import Store


class FollowingMethods:
    store: Store

    def subscribe(self, id: str, *, after: int = -1) -> Generator[Event | Delta]:
        """Replay the events of a run and then follow it, from any process. Leaving early never affects the run.

        Args:
            id: The run's id.
            after: Only events whose `seq` is greater than this.

        Returns:
            Each event once and in order, until the run is neither queued nor running. In the process that executes
            the run there are deltas too, starting with the text of the current reply so far.

        Raises:
            NotFound: No run has that id, or it is deleted meanwhile. The iteration raises it.
        """
        from .subscription import subscribe

        return subscribe(self.store, id, after)

    def asubscribe(self, id: str, *, after: int = -1) -> AsyncGenerator[Event | Delta]:
        """The async form of `subscribe`, with the same arguments, items and errors."""
        from .subscription import asubscribe

        return asubscribe(self.store, id, after)

    def wait(self, id: str, *, timeout: float | None = None) -> Run[str]:
        """Block until a run is neither queued nor running.

        Args:
            id: The run's id.
            timeout: The maximum wait in seconds, or None for no maximum.

        Returns:
            The run. After a timeout it is still queued or running.

        Raises:
            NotFound: No run has that id.
            UsageError: `timeout` is invalid.
        """
        from .subscription import wait

        return wait(self.store, id, timeout)

    async def await_run(self, id: str, *, timeout: float | None = None) -> Run[str]:
        """The async form of `wait`, with the same arguments, result and errors. `await` is a keyword."""
        from .subscription import await_run

        return await await_run(self.store, id, timeout)
