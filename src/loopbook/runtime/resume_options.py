"""How to continue a run, in a form that can be sent to another process."""

from dataclasses import replace

from msgspec import Struct

from ..journal import Journal
from .request import RunRequest


class ForkPoint(Struct, frozen=True):
    id: str  # of the new run
    step: int  # the last step to copy
    prompt: str | None = None  # replaces the text of the prompt


class ResumeOptions(Struct, frozen=True):
    """The defaults continue a run as it is, and leave a cancelled run cancelled.

    Attributes:
        revive: Whether to continue a cancelled run.
        message: A message to send.
        model: Replaces the agent's models.
        limits: New values of single limits, by name.
        fork: Continue a copy of the run, and not the run itself.
    """

    revive: bool = False
    message: str | None = None
    model: str | None = None
    limits: dict[str, float] = {}
    fork: ForkPoint | None = None

    def prepare_request(self, journal: Journal, run_id: str) -> RunRequest:
        """Create the fork, if there is to be one, and return the request. An invalid message leaves no fork behind."""
        if self.message is None:
            request = RunRequest(run_id, revive=self.revive)
        else:
            request = RunRequest.send(run_id, self.message)
        if self.fork:
            forked_run = journal.fork(run_id, self.fork.step, id=self.fork.id, prompt=self.fork.prompt)
            request = replace(request, id=forked_run.id)
        return request
