"""Sends many statements to PostgreSQL in one round trip, with the pipeline mode of libpq.

psycopg's `Pipeline` flushes after each statement and needs a second round trip to close, so this uses `psycopg.pq`.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, overload

import psycopg
from psycopg import errors, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from .base import Row

PREPARE_THRESHOLD = 2  # executions of a statement before it is prepared
MAX_PREPARED_STATEMENTS = 200
MAX_COUNTED_STATEMENTS = 1_000
MAX_QUEUED_STATEMENTS = 500
MAX_QUEUED_BYTES = 4_000_000

type _Signature = tuple[bytes, tuple[int, ...]]  # a statement and the types of its parameters


class Statement(Sequence[Row]):
    """A queued statement, and the sequence of its rows. Reading them sends the queue, if it has not been sent."""

    def __init__(self, pipeline: Pipeline, text: bytes, parameters: Sequence[object]) -> None:
        transformer = pipeline.transformer
        self.values = transformer.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        self.formats = transformer.formats
        self.signature: _Signature = (text, transformer.types or ())
        self.rows: list[Row] | None = None
        self._pipeline = pipeline

    def _fetch_rows(self) -> list[Row]:
        if self.rows is None:
            self._pipeline.flush()
        assert self.rows is not None, "The rows of a statement were read after its transaction failed."
        return self.rows

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._fetch_rows()[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._fetch_rows())

    def __len__(self) -> int:
        return len(self._fetch_rows())

    def __eq__(self, other: object) -> bool:
        return self._fetch_rows() == other


class Pipeline:
    """The queue of one connection. The server executes it in order, and skips what follows a failed statement."""

    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.transformer = Transformer(connection)
        self.can_prepare = False
        self._connection = connection
        self._prepared_names: dict[_Signature, bytes] = {}
        self._execution_counts: Counter[_Signature] = Counter()
        self._name_numbers = itertools.count()
        self.clear()

    def clear(self) -> None:
        self._queue: list[Statement] = []
        self._queued_bytes = 0

    def add_statement(self, statement: Statement) -> Statement:
        self._queue.append(statement)
        self._queued_bytes += sum(map(len, filter(None, statement.values)))
        if len(self._queue) >= MAX_QUEUED_STATEMENTS or self._queued_bytes >= MAX_QUEUED_BYTES:
            self.flush()
        return statement

    def flush(self) -> None:
        """Execute the queued statements and store their rows. Raises the error of the first that fails."""
        statements = self._queue
        if not statements:
            return
        self.clear()
        try:
            outcomes = self._connection.wait(self._exchange_messages(statements))
        except BaseException:
            self._connection.pgconn.finish()  # results may be left unread
            raise
        failures = []
        for target, result in outcomes:
            if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                failures.append(result)
                if not isinstance(target, Statement):
                    del self._prepared_names[target]
            elif isinstance(target, Statement):
                target.rows = self._load_rows(result)
        if failures:
            raise errors.error_from_result(failures[0], self._connection.info.encoding)
        if len(self._prepared_names) >= MAX_PREPARED_STATEMENTS:
            self._prepared_names.clear()
            self._execution_counts.clear()
            self.add_statement(Statement(self, b"DEALLOCATE ALL", ()))
            self.flush()

    def _exchange_messages(self, statements: list[Statement]) -> PQGen[list[tuple[Statement | _Signature, PGresult]]]:
        """Return each result with its statement or, for a preparation, with its signature."""
        pgconn = self._connection.pgconn
        pgconn.enter_pipeline_mode()
        targets: list[Statement | _Signature] = []
        for statement in statements:
            text, types = signature = statement.signature
            name = self._prepared_names.get(signature)
            if name is None and self._should_prepare(signature):
                name = b"loopbook_%d" % next(self._name_numbers)
                self._prepared_names[signature] = name
                pgconn.send_prepare(name, text, types)
                targets.append(signature)
            if name is None:
                pgconn.send_query_params(text, statement.values, types, statement.formats)
            else:
                pgconn.send_query_prepared(name, statement.values, statement.formats)
            targets.append(statement)
        pgconn.pipeline_sync()
        yield from generators.send(pgconn)
        outcomes = []
        for target in targets:
            outcomes.append((target, (yield from self._fetch_result())))
        yield from self._fetch_result()  # of the sync
        pgconn.exit_pipeline_mode()
        return outcomes

    def _fetch_result(self) -> PQGen[PGresult]:
        results: list[PGresult] = yield from generators.fetch_many(self._connection.pgconn)
        if not results or self._connection.closed:
            reason = results[0].get_error_message() if results else "the connection was lost"
            raise psycopg.OperationalError(reason)
        return results[0]

    def _should_prepare(self, signature: _Signature) -> bool:
        if not self.can_prepare or signature[0].startswith((b"BEGIN", b"COMMIT")):  # these have no plan to reuse
            return False
        if len(self._execution_counts) >= MAX_COUNTED_STATEMENTS:
            self._execution_counts.clear()
        self._execution_counts[signature] += 1
        return self._execution_counts[signature] > PREPARE_THRESHOLD

    def _load_rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self.transformer.set_pgresult(result)
        rows: list[Row] = self.transformer.load_rows(0, result.ntuples, tuple)
        self.transformer.set_pgresult(None)  # frees the result
        return rows
