"""The process that `RunService.resume_detached` starts.

It reads `ResumeOptions` from standard input, and writes one `ResumeReport` to standard output.
"""

import sys
from contextlib import suppress

import click
import msgspec

from ..core.events import Delta, Event, Resumed
from ..core.view import RunView
from ..errors import LoopbookError, RunBusy
from ..journal import Journal
from ..runtime.detached import Claimed, Failed, ResumeReport
from ..runtime.resume_options import ResumeOptions
from ..runtime.subagent_lookup import SubagentNotFound
from . import run_and_exit
from .launcher import Launcher
from .stdout import reserve_stdout


class _Reporter:
    """Sends the first report, and ignores later ones."""

    def __init__(self) -> None:
        self._pipe = reserve_stdout()

    def send(self, report: ResumeReport) -> None:
        if self._pipe.closed:
            return
        with suppress(OSError), self._pipe:  # the run continues even if the parent has exited
            self._pipe.write(msgspec.json.encode(report) + b"\n")

    def report_resume(self, _view: RunView, event: Event | Delta) -> None:
        if isinstance(event, Resumed):
            self.send(Claimed())


@click.command()
@click.argument("journal_location")
@click.argument("run_id")
def resume_detached(journal_location: str, run_id: str) -> None:
    reporter = _Reporter()
    try:
        journal = Journal(journal_location)
        options = msgspec.json.decode(sys.stdin.buffer.read(), type=ResumeOptions)
        models = (options.model,) if options.model else ()
        launcher = Launcher(model=models, journal=journal, quiet=True, no_input=True, limit_changes=options.limits)
        session = launcher.restore_session(journal, journal.run(run_id), is_fork_source=options.fork is not None)
        session.check_configuration(run_id)
        session.watchers = (reporter.report_resume,)
        session.execute(options.prepare_request(journal, run_id))
    except RunBusy as error:
        reporter.send(Claimed() if options.message is None else Failed(str(error)))
    except (LoopbookError, OSError) as error:
        reporter.send(Failed(str(error), needs_agent=isinstance(error, SubagentNotFound)))
        raise
    else:
        reporter.send(Claimed())  # there is no `Resumed` event if another process has finished the run


if __name__ == "__main__":
    run_and_exit(resume_detached)
