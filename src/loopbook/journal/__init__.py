"""`Journal`, the facade over stored runs and their inboxes. This package contains all SQL on the journal."""

import os
from typing import TYPE_CHECKING

from ..core.messages import escape_surrogates
from .facade.decisions import DecisionMethods
from .facade.maintenance import MaintenanceMethods
from .following import FollowingMethods
from .locations import open_store
from .run import Run

if TYPE_CHECKING:  # imported on first use, so that a program which only runs agents starts sooner
    from .listing import RunSummary


class Journal(DecisionMethods, MaintenanceMethods, FollowingMethods):
    """The database that stores every run. Each method raises `JournalError` if the database is unusable.

    Each method has an async version with the prefix `a` and the same parameters, such as `aapprove`.

    Args:
        path_or_url: A file path, a postgresql:// URL, or ":memory:". The default is the environment variable
            `LOOPBOOK_JOURNAL`, or else a file in the user's data directory.

    Raises:
        UsageError: `path_or_url` is not a valid location.
        MissingExtra: The location is a URL, and the `postgres` extra is not installed.
    """

    def __init__(self, path_or_url: str | os.PathLike[str] | None = None) -> None:
        self.store = open_store(path_or_url)
        self.db = self.store.db

    @property
    def location(self) -> str:
        """The absolute path of the file, or the URL without its password."""
        return self.db.location

    @property
    def is_shared(self) -> bool:
        """Whether the journal is on a server, where other machines and users can write to it."""
        return self.db.is_shared

    def __repr__(self) -> str:
        return f"Journal({self.location!r})"

    def listing(self, runs: list[Run[str]]) -> list[RunSummary]:
        """Summarize runs without loading all their events.

        Args:
            runs: The runs to summarize.

        Returns:
            The prompt, totals and pending items of each run, in order. A run that has been pruned is omitted.
        """
        from .listing import summarize_runs

        return summarize_runs(self.db, runs)

    def revision(self, run_id: str) -> str:
        """Compute a cheap token for detecting changes to a run.

        Args:
            run_id: The run's id.

        Returns:
            A token that changes whenever the run, its inbox or one of its sub-agents does.

        Raises:
            NotFound: No run has that id.
        """
        from .listing import compute_revision

        return self.db.read(lambda sql: compute_revision(sql, self.db, escape_surrogates(run_id)))
