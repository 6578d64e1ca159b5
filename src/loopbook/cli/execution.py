"""The commands `run`, `resume` and `send`."""

import os
from dataclasses import replace
from typing import Any

import click

from .. import agents
from ..core.prompts import Prompt
from ..runtime.request import RunRequest
from ..runtime.service import RunService
from .inputs import attach_option, deps_option, metadata_option, read_message, read_prompt
from .launcher import Launcher, launch_options


@click.command()
@click.argument("agent")
@click.argument("prompt", nargs=-1)
@click.option("--id", help="The id of the run. If it exists, it is continued.")
@attach_option
@deps_option
@metadata_option
@launch_options("spec")
def run(
    launcher: Launcher,
    agent: str,
    prompt: tuple[str, ...],
    id: str | None,
    attach: tuple[str, ...],
    deps: Any,
    metadata: dict[str, str],
) -> int:
    """Run AGENT on PROMPT, and print the answer.

    AGENT is file.py:name, module:name, or a ready-made agent: code, logs, oncall, research or sql.
    For a workflow, PROMPT is a JSON object of its arguments, or the first one as text.
    With no PROMPT, or with - in it, standard input is read.
    """
    # A ready-made agent is never a workflow, so an empty message is refused before that agent is built.
    message: Prompt | None = read_message(prompt, attach) if agent in agents.NAMES else None
    attach = tuple(map(os.path.abspath, attach))  # `start_session` may change the directory
    session = replace(launcher, spec=agent).start_session(id)
    message = message or read_prompt(session.agent, prompt, attach)
    return session.execute_and_report(RunRequest.start(session.agent.name, message, id, deps, session.launch, metadata))


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option("--wrap-up", is_flag=True, help="Ask for a best-effort answer in one more step.")
@launch_options()
def resume(launcher: Launcher, run_id: str, wrap_up: bool) -> int:
    """Continue RUN, in its recorded directory and with its recorded agent."""
    journal, run_id = launcher.locate_run(run_id)
    return _continue_run(launcher, RunService(journal), RunRequest.resume(run_id, wrap_up=wrap_up))


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("words", metavar="[MESSAGE]", nargs=-1)
@attach_option
@launch_options()
def send(launcher: Launcher, run_id: str, words: tuple[str, ...], attach: tuple[str, ...]) -> int:
    """Add MESSAGE to the conversation RUN, and print the answer."""
    journal, run_id = launcher.locate_run(run_id)
    return _continue_run(launcher, RunService(journal), RunRequest.send(run_id, read_message(words, attach)))


def _continue_run(launcher: Launcher, service: RunService, request: RunRequest) -> int:
    """Queue `request` if workers continue its run, and otherwise execute it in this process."""
    journal = service.journal
    stored_run = journal.run(request.id)
    if stored_run.view.calls and not stored_run.steps:  # a workflow's run
        request.check_needs_no_model()
    if not request.wrap_up and launcher.is_for_workers(journal, stored_run):
        launcher.report_submission(journal, service.submit(request, launcher.limit_changes))
        return 0
    return launcher.restore_session(journal, stored_run).execute_and_report(request)
