"""The methods of `Journal` that copy and delete runs."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from ..._internal.clock import get_clock
from ...core.events import Cancelled
from ...core.messages import escape_surrogates
from ...core.metadata import validate_metadata
from ...core.prompts import check_message_length
from ...errors import NotFound, UsageError, check_argument_type
from .. import maintenance, repository
from ..arguments import convert_to_timestamp, resolve_author
from ..backends.base import Sql
from ..ids import generate_run_id, validate_run_id
from ..run import Run
from .async_methods import build_async_method
from .reading import ReadingMethods

if TYPE_CHECKING:
    from .. import Journal
    from ..copying import CopyReport


class MaintenanceMethods(ReadingMethods):
    def fork(self, run_id: str, step: int, *, id: str | None = None, prompt: str | None = None) -> Run[str]:
        """Copy a run up to the end of a step.

        Args:
            run_id: The id of the run to copy. The copy of a sub-agent's run is a top-level run of that sub-agent.
            step: The last step to copy. Step 0 is only the prompt.
            id: The id of the copy. The default is a generated id.
            prompt: With step 0, replaces the text of the prompt. `check_input` sees it when the copy is continued.

        Returns:
            The copy, with the status "stopped". `resume` or `send` continues it.

        Raises:
            NotFound: No run has the id `run_id`.
            UsageError: The run has no such step, `id` is invalid or in use, or `prompt` is blank, too long or
                given with a `step` other than 0.
        """
        check_argument_type(step, int, "A step", "a whole number")
        check_argument_type(prompt, str | None, "prompt", "a string")
        if prompt is not None:
            if step != 0:
                raise UsageError(f"The prompt can be replaced only in a fork at step 0, not at step {step}.")
            if not prompt.strip():
                raise UsageError("The new prompt is empty.")
            prompt = escape_surrogates(prompt)
            check_message_length(prompt)
        fork_id = generate_run_id() if id is None else validate_run_id(id)
        self.db.write(lambda sql: maintenance.fork_run(sql, self.db, escape_surrogates(run_id), step, fork_id, prompt))
        return self.run(fork_id)

    def prune(self, older_than: datetime | timedelta, *, unfinished: bool = False, dry_run: bool = False) -> list[str]:
        """Delete old runs with their sub-agents. A run that a process is executing is never deleted.

        Args:
            older_than: Delete runs that were last active before this time. A timedelta means that long ago.
            unfinished: Whether to also delete runs that are not done.
            dry_run: If True, delete nothing.

        Returns:
            The ids of the top-level runs that were deleted or, with `dry_run`, would be.

        Raises:
            UsageError: `older_than` is in the future.
            JournalError: The runs were deleted, but a reader kept their text from being erased. Call it again.
        """
        cutoff = convert_to_timestamp(older_than)
        if cutoff is None or cutoff > get_clock().time():
            raise UsageError("`prune` needs an age, or a time in the past.")
        records = self.db.read(lambda sql: maintenance.list_prunable_runs(sql, self.db, cutoff, unfinished))
        if dry_run:
            return [record.id for record in records]
        return maintenance.delete_runs(self.db, records)

    def delete(
        self,
        id: str | None = None,
        *,
        metadata: Mapping[str, str] | None = None,
        dry_run: bool = False,
        timeout: float = 60,
    ) -> list[str]:
        """Erase runs, with their sub-agents, forks, queued messages, eval scores and the memories that they saved.

        A live run is cancelled first, and is erased once its process has released it.

        Args:
            id: The id of a top-level run.
            metadata: In place of `id`, selects the runs that have all of these metadata entries.
            dry_run: If True, delete nothing.
            timeout: The seconds to wait for live runs to stop.

        Returns:
            The ids of the top-level runs that were deleted or, with `dry_run`, would be, oldest first.

        Raises:
            NotFound: No run has the id `id`.
            UsageError: Both or neither of `id` and `metadata` are given, or `id` is that of a sub-agent's run.
            RunBusy: A run was still live after `timeout` seconds. Call it again.
            JournalError: The runs were deleted, but a reader kept their text from being erased. Call it again.
        """
        from ..erasure import erase_runs, list_with_forks
        from ..memories.erasure import erase_memories_of_pruned_runs

        entries = validate_metadata(metadata)
        if (id is None) == (metadata is None) or (id is None and not entries):
            raise UsageError("`delete` needs either a run id, or metadata with at least one entry.")
        if id is not None:
            check_argument_type(id, str, "id", "a run id")

        def select(sql: Sql) -> list[repository.RunRecord]:
            if id is None:
                return repository.list_runs(sql, self.db, repository.RunFilter(metadata=entries), None)
            record = repository.find_run(sql, self.db, escape_surrogates(id))
            if record and record.parent:
                raise UsageError(f"Run {id} belongs to a sub-agent, and is deleted only with its top-level run.")
            return [record] if record else []

        if dry_run:
            records = self.db.read(lambda sql: list_with_forks(sql, self.db, select(sql)))
            run_ids = [record.id for record in reversed(records)]
        else:
            if entries:
                self.db.write(lambda sql: erase_memories_of_pruned_runs(sql, self.db, entries))
            run_ids = erase_runs(self.db, select, Cancelled(resolve_author(None)), timeout)
        if id is not None and not run_ids:
            raise NotFound(f"There is no run {id!r} in the journal {self.db.location}.")
        return run_ids

    def copy_from(self, source: Journal) -> CopyReport:
        """Copy a journal file, with its memories and evals, into this empty PostgreSQL journal.

        Afterwards `source` stays readable, and refuses to continue the copied runs.

        Args:
            source: The journal file to copy.

        Returns:
            What was copied and verified.

        Raises:
            UsageError: This journal is not on PostgreSQL or not empty, or `source` is not a file or was already
                copied to another journal.
            RunBusy: A process is executing a run of `source`.
            JournalError: A copied request does not match its hash. Nothing was copied.
        """
        if source.is_shared or not self.db.is_shared:
            raise UsageError(
                f"Cannot copy {source.location} into {self.db.location}: "
                "the source must be a file, and the target a PostgreSQL journal."
            )
        from ..copying import copy_journal

        return copy_journal(source.db, self.db)

    afork = build_async_method(fork)
    aprune = build_async_method(prune)
    adelete = build_async_method(delete)
    acopy_from = build_async_method(copy_from)
