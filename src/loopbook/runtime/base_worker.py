"""What the embedded worker and the Temporal worker have in common: their arguments, and how they stop."""

import math
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from .._internal import portal
from ..core.sink import Watcher
from ..errors import UsageError, check_argument_type
from ..journal import Journal
from ..journal.input_checks import record_input_checks
from ..journal.run import Run
from .config import AgentConfig
from .request import RunRequest

# A tool that holds the GIL stops lease renewal, and another worker only waits for the lease, so this duration decides
# takeover. Leases are renewed after a third of it: a worker keeps its runs through a stall of up to 14 seconds, and a
# dead worker's leases expire within 21.
MAX_LEASE_SECONDS = 21.0
MAX_CONCURRENCY = 10_000
MAX_DRAIN_SECONDS = 86_400


@runtime_checkable
class WorkerAgent(Protocol):
    """What a worker needs of an `Agent` or a `Workflow`."""

    name: str

    @property
    def journal(self) -> Journal: ...

    @property
    def config(self) -> AgentConfig: ...

    async def execute(self, request: RunRequest) -> Run[Any]: ...


class BaseWorker(ABC):
    def __init__(
        self, agents: Sequence[WorkerAgent], concurrency: int, drain: float, watchers: Sequence[Watcher]
    ) -> None:
        _check_agents(agents)
        if not (isinstance(concurrency, int) and 1 <= concurrency <= MAX_CONCURRENCY):
            raise UsageError(f"concurrency must be an integer from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}.")
        if not (isinstance(drain, int | float) and 0 <= drain <= MAX_DRAIN_SECONDS):
            raise UsageError(f"drain must be from 0 to {MAX_DRAIN_SECONDS:,} seconds, not {drain!r}.")
        self.agents = {agent.name: agent for agent in agents}
        self.journal = agents[0].journal
        self.concurrency = concurrency
        self.drain = drain
        self.watchers = watchers
        self._drain_deadline = math.inf

    def stop(self) -> None:
        """Accept no more runs, and requeue each running one when its step ends. It is safe to call from any thread."""
        self._drain_deadline = min(self._drain_deadline, time.monotonic() + self.drain)

    def run(self) -> None:
        """Execute runs until `stop`, SIGTERM or Ctrl-C, then drain. A second signal ends the drain.

        Raises:
            LoopbookError: The worker cannot start, as described for `arun`.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        with portal.start_coroutine(self.arun) as future:
            with suppress(KeyboardInterrupt):
                while not future.done():
                    wait([future], timeout=1)  # with no timeout, Windows would not deliver Ctrl-C
            self.stop()
            future.result()

    @abstractmethod
    async def arun(self) -> None: ...

    def _is_draining(self) -> bool:
        return self._drain_deadline < math.inf

    async def _prepare_journal(self) -> None:
        store = self.journal.store
        store.lease_seconds = min(store.lease_seconds, MAX_LEASE_SECONDS)
        has_check_by_agent = {name: agent.config.check_input is not None for name, agent in self.agents.items()}
        await record_input_checks(store.db, has_check_by_agent)


def _check_agents(agents: Sequence[WorkerAgent]) -> None:
    if not agents:
        raise UsageError("A Worker needs an Agent, and got none.")
    for agent in agents:
        check_argument_type(agent, WorkerAgent, "Each of a worker's agents", "an Agent")
    names = [agent.name for agent in agents]
    if len(set(names)) < len(names):
        raise UsageError(f"The agents of a worker need distinct names, but are named {', '.join(names)}.")
    if any(agent.journal.store is not agents[0].journal.store for agent in agents):
        raise UsageError("The agents of a worker must use the same journal.")
    for agent in agents:
        agent.config.validate()
