"""The commands `worker`, `submit`, `message`, `schedule`, `schedules` and `unschedule`."""

import logging
from typing import TYPE_CHECKING, Any, get_args

import click

from .. import temporal
from .._internal import portal
from ..agent import Agent
from ..console.screen import screen
from ..console.text import escape_control_characters, format_single_line
from ..errors import UsageError
from ..journal import Journal
from ..journal.messages import IfBusy
from ..runtime.embedded_worker import Worker
from ..runtime.request import RunRequest
from ..runtime.submission import submit_message
from ..temporal.submission import open_worker_journal, validate_agent_name
from . import loader
from .inputs import attach_option, deps_option, metadata_option, read_message, read_prompt
from .launcher import LIMIT_NAMES, Launcher, launch_options
from .options import format_json, journal_option, json_option, print_json
from .stdout import print_answer, reserve_stdout
from .worker_setup import configure_logging, load_agents

if TYPE_CHECKING:
    from ..temporal import Schedule

# The options that configure an agent are excluded, since the workers build it.
_AGENT_OPTIONS = ("spec", "model", "temperature", "reasoning_effort", "settings", "mcp", "skills", "trace", "no_input")
submission_options = launch_options(*_AGENT_OPTIONS)


@click.command()
@click.argument("specs", metavar="AGENT...", nargs=-1, required=True)
@click.option("--concurrency", "-j", default=20, metavar="N", show_default=True, help="Runs of each agent at once.")
@click.option("--drain", default=25.0, metavar="SECONDS", show_default=True, help="Time for steps to end on SIGTERM.")
@click.option("--embedded", is_flag=True, help="Take runs straight from the journal, without Temporal.")
@click.option("--heartbeat-interval", type=float, metavar="SECONDS", help="Between heartbeats to Temporal. Default: 1.")
@launch_options("spec", "as_json", "no_input")
def worker(
    launcher: Launcher,
    specs: tuple[str, ...],
    concurrency: int,
    drain: float,
    embedded: bool,
    heartbeat_interval: float | None,
) -> None:
    """Execute the runs that are submitted for each AGENT, until SIGTERM or Ctrl-C.

    Without --embedded, TEMPORAL_ADDRESS is the address of Temporal.
    With several agents, --set AGENT.NAME=VALUE configures only one.
    """
    if embedded and heartbeat_interval is not None:
        raise UsageError("--heartbeat-interval applies to Temporal, which --embedded does not use.")
    options: dict[str, Any] = {} if heartbeat_interval is None else {"heartbeat_interval": heartbeat_interval}
    worker_class = Worker if embedded else temporal.Worker  # raises `MissingExtra` before any agent is loaded
    agents, watchers = load_agents(launcher, specs)
    configure_logging(logging.WARNING if launcher.quiet else logging.INFO)
    worker_class(*agents, concurrency=concurrency, drain=drain, watchers=watchers, **options).run()


@click.command()
@click.argument("agent")
@click.argument("prompt", nargs=-1)
@click.option("--id", help="The id of the run. If it exists, it is continued.")
@attach_option
@deps_option
@metadata_option
@submission_options
def submit(
    launcher: Launcher,
    agent: str,
    prompt: tuple[str, ...],
    id: str | None,
    attach: tuple[str, ...],
    deps: Any,
    metadata: dict[str, str],
) -> None:
    """Queue a run of AGENT on PROMPT for a worker, and print its id.

    AGENT is the name of an agent that workers have, or file.py:name or module:name to take the name from.
    """
    agent_or_name = _load_agent_or_name(launcher, agent)
    message = read_prompt(agent_or_name, prompt, attach)
    journal = launcher.journal or (agent_or_name.journal if isinstance(agent_or_name, Agent) else Journal())
    run = temporal.submit(
        agent_or_name, message, id=id, deps=deps, metadata=metadata, limits=launcher.limit_changes, journal=journal
    )
    launcher.report_submission(journal, run)


@click.command()
@click.argument("agent")
@click.argument("run_id", metavar="RUN")
@click.argument("words", metavar="[MESSAGE]", nargs=-1)
@click.option("--idempotency-key", metavar="KEY", help="A repeated message with this key is ignored.")
@click.option(
    "--if-busy",
    type=click.Choice(get_args(IfBusy.__value__)),
    default="queue",
    show_default=True,
    help="What happens if the previous message is unfinished.",
)
@attach_option
@deps_option
@metadata_option
@launch_options(*_AGENT_OPTIONS, *LIMIT_NAMES)
def message(
    launcher: Launcher,
    agent: str,
    run_id: str,
    words: tuple[str, ...],
    idempotency_key: str | None,
    if_busy: IfBusy,
    attach: tuple[str, ...],
    deps: Any,
    metadata: dict[str, str],
) -> None:
    """Queue MESSAGE for the conversation RUN of AGENT, and print its id. The first message creates the run.

    AGENT is the name of an agent that workers have, or file.py:name or module:name to take the name from.
    """
    agent_or_name = _load_agent_or_name(launcher, agent)
    journal = open_worker_journal(launcher.journal, agent_or_name)
    recipient = validate_agent_name(agent_or_name) if isinstance(agent_or_name, str) else agent_or_name.config
    request = RunRequest.send(run_id, read_message(words, attach), deps)
    run = portal.run_sync(lambda: submit_message(recipient, journal, request, idempotency_key, if_busy, metadata))
    launcher.report_submission(journal, run)


@click.command()
@click.argument("agent")
@click.argument("prompt", nargs=-1)
@click.option("--cron", required=True, metavar="EXPRESSION", help="When, such as '0 8 * * MON-FRI'.")
@click.option("--timezone", "--tz", default="UTC", metavar="NAME", show_default=True, help="Such as Europe/Berlin.")
@click.option("--id", help="The id of the schedule. If it exists, it is replaced.")
@attach_option
@deps_option
@submission_options
def schedule(launcher: Launcher, agent: str, prompt: tuple[str, ...], attach: tuple[str, ...], **options: Any) -> None:
    """Submit a run of AGENT on PROMPT at each time that --cron matches, and print the schedule's id."""
    agent_or_name = _load_agent_or_name(launcher, agent)
    message = read_prompt(agent_or_name, prompt, attach)
    saved_schedule = temporal.schedule(
        agent_or_name, message, limits=launcher.limit_changes, journal=launcher.journal, **options
    )
    if not launcher.quiet:
        screen.write_line(_format_schedule(saved_schedule))
    print_answer(format_json(saved_schedule) if launcher.as_json else saved_schedule.id)


@click.command()
@journal_option
@json_option
def schedules(journal: Journal, as_json: bool) -> None:
    """List schedules, each with its next time."""
    stored_schedules = temporal.schedules(journal=journal)
    if as_json:
        print_json(stored_schedules)
    elif stored_schedules:
        click.echo("\n".join(map(_format_schedule, stored_schedules)))
    else:
        screen.write_line("There are no schedules.")


@click.command()
@click.argument("id")
@journal_option
def unschedule(id: str, journal: Journal) -> None:
    """Delete the schedule ID. Runs that it has submitted are not affected."""
    temporal.unschedule(id, journal=journal)
    screen.write_line(escape_control_characters(f"Schedule {id} is deleted."))


def _format_schedule(entry: Schedule) -> str:
    next_time = f"next {entry.next:%a %Y-%m-%d %H:%M:%S %Z}" if entry.next else "no next time"
    prompt = format_single_line(entry.prompt, 60)
    return escape_control_characters(f"{entry.id}  {entry.agent}  {entry.cron} {entry.timezone}  {next_time}  {prompt}")


def _load_agent_or_name(launcher: Launcher, spec: str) -> Agent[Any] | str:
    reserve_stdout()
    return loader.load_agent(spec, journal=launcher.journal) if loader.is_code_reference(spec) else spec
