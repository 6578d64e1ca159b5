"""The connection to Temporal, and the names that one journal uses there."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ..errors import LoopbookError, UsageError
from ..journal import Journal
from ..journal.queue import RunQueue

DEFAULT_ADDRESS = "localhost:7233"


@dataclass(frozen=True)
class Connection:
    client: Client
    journal: Journal
    journal_id: str  # part of every name, so that journals that share a namespace never get each other's tasks

    def qualify_name(self, kind: str, name: str) -> str:
        return f"loopbook/{self.journal_id}/{kind}/{name}"

    def get_task_queue(self, agent_name: str) -> str:
        return self.qualify_name("agent", agent_name)


@asynccontextmanager
async def open_connection(journal: Journal, client: Client | None) -> AsyncIterator[Connection]:
    """Connect with `client` or, if it is None, as Temporal's environment variables and profiles specify."""
    journal_id = await RunQueue(journal).load_journal_id()
    try:
        client = client or await _create_client()
        # A wrong namespace or API key fails here, and not later as a misleading NOT_FOUND.
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        yield Connection(client, journal, journal_id)
    except RPCError as error:
        error_type = UsageError if error.status == RPCStatusCode.INVALID_ARGUMENT else LoopbookError
        raise error_type(f"Temporal rejected the request: {error.message}") from error


async def _create_client() -> Client:
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise UsageError(f"Cannot read the Temporal client configuration: {error}") from error
    address = settings.setdefault("target_host", DEFAULT_ADDRESS)
    try:
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise LoopbookError(
            f"Cannot connect to Temporal at {address}. Check TEMPORAL_ADDRESS and the TLS settings. {error}"
        ) from error
