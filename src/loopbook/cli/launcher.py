"""The options that select an agent, and building that agent for a new or a recorded run."""

import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast
from urllib.parse import urlsplit

import click
import msgspec

from .. import agents
from ..agent import Agent
from ..console.screen import screen
from ..console.text import escape_control_characters
from ..core.events import Endpoint, Launch
from ..core.sink import Watcher
from ..errors import NotFound, UsageError
from ..journal import Journal
from ..journal.lookup import RunLookup
from ..journal.run import Run
from ..models.model import Model
from ..models.protocols.base import ReasoningEffort
from ..models.settings import REASONING_EFFORTS
from ..runtime.config import AgentConfig
from ..runtime.service import Continuation, Continuer, RunService
from ..runtime.subagent_lookup import select_agent
from . import hints, loader, prompts
from .options import Command, format_json, quiet_option, resolve_run_id, summarize_run
from .session import Session, install_signal_handlers
from .stdout import print_answer, reserve_stdout

LIMIT_NAMES = ("steps", "tokens", "cost", "seconds")


def _parse_settings(_context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator:
            raise UsageError("--set takes NAME=VALUE.")
        settings[name.strip().replace("-", "_")] = value
    return settings


OPTIONS = {
    "spec": click.option("--agent", "spec", metavar="AGENT", help="Default: the one that the run last used."),
    "model": click.option("--model", "-m", multiple=True, metavar="HOST:NAME", help="Repeat it for fallbacks."),
    "temperature": click.option("--temperature", type=click.FloatRange(0), metavar="N", help="Sampling temperature."),
    "reasoning_effort": click.option(
        "--reasoning-effort", type=click.Choice(REASONING_EFFORTS), help="How much the model reasons."
    ),
    "settings": click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", callback=_parse_settings, help="Configure the agent."
    ),
    "mcp": click.option(
        "--mcp", multiple=True, type=click.Path(exists=True, dir_okay=False), help="Add the tools of its MCP servers."
    ),
    "skills": click.option(
        "--skills", multiple=True, type=click.Path(exists=True, file_okay=False), help="Add the skills in it."
    ),
    "steps": click.option("--steps", type=click.IntRange(0), metavar="N", help="Limit on model replies."),
    "tokens": click.option("--tokens", type=click.IntRange(0), metavar="N", help="Limit on tokens."),
    "cost": click.option("--cost", type=click.FloatRange(0), metavar="DOLLARS", help="Limit on cost."),
    "seconds": click.option("--seconds", type=click.FloatRange(0), metavar="N", help="Limit on execution time."),
    "journal": click.option(
        "--journal",
        metavar="PATH",
        callback=lambda _context, _parameter, location: Journal(location) if location else None,
        help="Default: the agent's own, else LOOPBOOK_JOURNAL, else the one in your data directory.",
    ),
    "as_json": click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON."),
    "quiet": quiet_option,
    "trace": click.option("--trace", is_flag=True, help="Export OpenTelemetry spans, as the OTEL_* variables specify."),
    "no_input": click.option("--no-input", is_flag=True, help="Leave the run waiting instead of prompting."),
}


def launch_options(*excluded_names: str) -> Callable[[Command], Command]:
    """Add the `OPTIONS`, apart from `excluded_names`, to a command. It receives them as one `launcher` argument."""
    option_names = [name for name in OPTIONS if name not in excluded_names]

    def add_options(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_launcher(**arguments: Any) -> Any:
            values = {name: arguments.pop(name) for name in option_names}
            limits = {name: values.pop(name, None) for name in LIMIT_NAMES}
            limit_changes = {name: limit for name, limit in limits.items() if limit is not None}
            return command(launcher=Launcher(**values, limit_changes=limit_changes), **arguments)

        decorated: Command = call_with_launcher
        for name in reversed(option_names):
            decorated = OPTIONS[name](decorated)
        return decorated

    return add_options


@dataclass
class Launcher:
    """The values of the `OPTIONS`. `spec` names the agent, as `file.py:name`, `module:name` or a ready-made one."""

    spec: str | None = None
    model: tuple[str, ...] = ()
    temperature: float | None = None
    reasoning_effort: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    mcp: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    journal: Journal | None = None
    as_json: bool = False
    quiet: bool = False
    trace: bool = False
    no_input: bool = False
    limit_changes: dict[str, float] = field(default_factory=dict)

    @property
    def has_sampling_options(self) -> bool:
        return self.temperature is not None or self.reasoning_effort is not None

    def locate_run(self, id_prefix: str) -> tuple[Journal, str]:
        """Return the journal and the full id of a run."""
        return self.search_journals(lambda journal: resolve_run_id(journal, id_prefix))

    def search_journals(self, find_run_id: Callable[[Journal], str]) -> tuple[Journal, str]:
        """Return the journal in which `find_run_id` succeeds, and its result. That of `spec` is searched second."""
        journal = self.journal or Journal()
        try:
            return journal, find_run_id(journal)
        except NotFound:
            if self.journal or not self.spec or self.spec in agents.NAMES:
                raise
        reserve_stdout()
        self.journal = loader.load_agent(self.spec, self.settings, model=self.model).journal
        return self.journal, find_run_id(self.journal)

    def start_session(self, run_id: str | None = None) -> Session:
        """Build the agent in the current directory or, if `run_id` exists, in the directory where it started."""
        launch = self._apply_options(_create_empty_launch())
        session = self._create_session(launch, self.settings, self.journal)
        journal = session.agent.journal
        existing_run = session.find_run(run_id) if run_id else None
        if existing_run is None:
            return session
        if journal.is_shared:
            self._require_explicit_launch(existing_run, existing_run.view.launch)
            return session
        recorded = existing_run.view.launch
        if recorded is None or recorded.folder == launch.folder or not os.path.isdir(recorded.folder):
            return session
        return self._create_session(msgspec.structs.replace(launch, folder=recorded.folder), self.settings, journal)

    def restore_session(self, journal: Journal, run: Run[Any], *, is_fork_source: bool = False) -> Session:
        """Build the agent that `run` last used, in its directory, with the changes that the options specify."""
        if not is_fork_source and (parent_id := run.view.started.parent):
            raise UsageError(f"Run {run.id} belongs to a sub-agent. Pass its parent run, {parent_id}.")
        origin = RunLookup(journal).find_origin(run)
        launch = self._resolve_launch(journal, run, origin.launch)
        settings = self._read_redacted_settings(launch.settings | self.settings)
        endpoint = run.view.configured.endpoints[0] if run.view.configured else None
        # An agent that names no model keeps the one it had, whichever API keys are in the environment.
        default_model = os.environ.get("LOOPBOOK_MODEL") or (endpoint.model if endpoint else None)
        with loader.override_environment({"LOOPBOOK_MODEL": default_model}):
            session = self._create_session(launch, settings, journal)
        session.agent = select_agent(session.agent, run.agent, origin.tool_path)
        if endpoint and not self.model:
            _check_same_server(session.agent.config.models[0], endpoint)
        return session

    def is_for_workers(self, journal: Journal, run: Run[Any]) -> bool:
        """Return whether a request for `run` is queued, and not executed in this process."""
        if self.spec or RunService(journal).get_continuation(run).successor is not Continuer.WORKER:
            return False
        if self.model or self.has_sampling_options or self.settings or self.mcp or self.skills or self.trace:
            raise UsageError(f"Workers build the agent of run {run.id}. To build it here, with options, add --agent.")
        return True

    def can_continue(self, continuation: Continuation) -> bool:
        """Return whether this process can continue the run: from its launch, or with `--agent` if it has no owner."""
        if self.spec:
            return continuation.continuer is not Continuer.OWNER
        return continuation.continuer is Continuer.LAUNCH

    def report_submission(self, journal: Journal, run: Run[Any]) -> None:
        if not self.quiet:
            status = f"queued for a worker that has the agent {run.agent!r}" if run.status == "queued" else run.status
            screen.write_line(escape_control_characters(f"Run {run.id} is {status}."))
            if run.status in ("queued", "running"):
                hints.print_command(journal, "show", ["--follow"], [run.id])
        print_answer(format_json(summarize_run(run)) if self.as_json else run.id)

    def _resolve_launch(self, journal: Journal, run: Run[Any], recorded: Launch | None) -> Launch:
        """Combine the launch of `run` with the options. A launch in a shared journal is checked, but never used."""
        if journal.is_shared:
            self._require_explicit_launch(run, recorded)
            recorded = None
        if not (recorded or self.spec):
            raise UsageError(f"Run {run.id} was started from Python or submitted: add --agent file.py:name.")
        launch = self._apply_options(recorded or _create_empty_launch())
        if os.path.isdir(launch.folder):
            return launch
        if not self.spec:
            raise UsageError(
                f"The directory of run {run.id}, {launch.folder}, does not exist. "
                "To continue in the current directory, add --agent."
            )
        return msgspec.structs.replace(launch, folder=os.getcwd())

    def _read_redacted_settings(self, settings: dict[str, str]) -> dict[str, str]:
        """Return `settings` with each redacted value replaced by what the user enters."""
        secrets = {}
        for name in agents.list_redacted_settings(settings):
            if self.no_input or not prompts.is_interactive():
                raise UsageError(f"The setting {name} contained a secret, which was not stored. Add --set {name}=...")
            secrets[name] = prompts.read_secret(name, settings[name])
        return settings | secrets

    def _require_explicit_launch(self, run: Run[Any], launch: Launch | None) -> None:
        """Raise `UsageError` unless the options and the current directory cover all that the launch of `run` has."""
        recorded = launch or _create_empty_launch()
        missing_options = []
        if not self.spec:
            missing_options.append(f"--agent {recorded.agent or 'FILE.py:NAME'}")
        for name, value in recorded.settings.items():
            if name not in self.settings:
                missing_options.append(f"--set {name}={value}")
        if not self.model:
            missing_options += [f"--model {model}" for model in recorded.model]
        if self.temperature is None and recorded.temperature is not None:
            missing_options.append(f"--temperature {recorded.temperature}")
        if not self.reasoning_effort and recorded.reasoning_effort:
            missing_options.append(f"--reasoning-effort {recorded.reasoning_effort}")
        if not self.mcp:
            missing_options += [f"--mcp {path}" for path in recorded.mcp]
        if not self.skills:
            missing_options += [f"--skills {path}" for path in recorded.skills]
        instructions = []
        if os.path.isdir(recorded.folder) and not os.path.samefile(recorded.folder, os.getcwd()):
            instructions.append(f"change to the directory {recorded.folder}")
        if missing_options:
            instructions.append(f"add {' '.join(missing_options)}")
        if instructions:
            raise UsageError(
                "loopbook does not use an agent, directory or setting that is stored in a shared journal. "
                f"To continue run {run.id} as it was started, {' and '.join(instructions)}"
            )

    def _apply_options(self, launch: Launch) -> Launch:
        return msgspec.structs.replace(
            launch,
            agent=loader.make_spec_absolute(self.spec) if self.spec else launch.agent,
            model=self.model or launch.model,
            temperature=launch.temperature if self.temperature is None else self.temperature,
            reasoning_effort=self.reasoning_effort or launch.reasoning_effort,
            mcp=tuple(map(os.path.abspath, self.mcp)) or launch.mcp,
            skills=tuple(map(os.path.abspath, self.skills)) or launch.skills,
        )

    def _create_session(self, launch: Launch, settings: dict[str, str], journal: Journal | None) -> Session:
        reserve_stdout()
        install_signal_handlers()
        if self.spec and self.spec not in agents.NAMES:
            sys.path.append(os.getcwd())  # a module in `spec` is relative to the directory before the `chdir`
        hints.get_default_journal_location()  # cached now, since `chdir` changes what a relative LOOPBOOK_JOURNAL means
        os.chdir(launch.folder)
        agent = _load_agent_with_skills(launch, settings, journal)
        for config_path in launch.mcp:
            agent = _add_mcp_tools(agent, config_path)
        if launch.temperature is not None or launch.reasoning_effort:
            agent.config = agent.config.map_tree(functools.partial(_apply_sampling, launch))
        agent.verbose = False  # the session has its own live view
        return Session(
            agent,
            msgspec.structs.replace(launch, settings=agents.redact_settings(settings)),
            as_json=self.as_json,
            quiet=self.quiet,
            no_input=self.no_input,
            limit_changes=self.limit_changes,
            watchers=(_create_tracing_watcher(),) if self.trace else (),
        )


def _create_empty_launch() -> Launch:
    return Launch("", os.getcwd())


def _apply_sampling(launch: Launch, config: AgentConfig) -> AgentConfig:
    reasoning_effort = cast(ReasoningEffort | None, launch.reasoning_effort)
    models = tuple(model.with_sampling(launch.temperature, reasoning_effort) for model in config.models)
    return replace(config, models=models)


def _check_same_server(model: Model, recorded: Endpoint) -> None:
    """A conversation with a private server must not go to the vendor because a variable is unset in this shell."""
    url_variable = model.host.url_variable
    vendor_url = model.host.get_default_url()
    if model.name != recorded.model or not (url_variable and vendor_url) or os.environ.get(url_variable):
        return
    if model.host.location_variable and _is_same_cloud(recorded.url, vendor_url):
        return
    if model.endpoint.url.startswith(vendor_url) and not recorded.url.startswith(vendor_url):
        raise UsageError(f"The run used {recorded.url}, but {url_variable} is not set. Set it, or pass --model.")


def _is_same_cloud(recorded_url: str, vendor_url: str) -> bool:
    """A run may continue in another region or project of its cloud."""
    aws_domains = {"api.aws": "amazonaws.com"}
    domains = (".".join(str(urlsplit(url).hostname).split(".")[-2:]) for url in (recorded_url, vendor_url))
    return len({aws_domains.get(domain, domain) for domain in domains}) == 1


def _create_tracing_watcher() -> Watcher:
    from ..views.otel import Tracing

    return Tracing.from_environment()


def _load_agent_with_skills(launch: Launch, settings: dict[str, str], journal: Journal | None) -> Agent[Any]:
    if launch.skills and launch.agent == "code":  # it also gives its shell access to their scripts
        settings = {"skills": json.dumps(launch.skills)} | settings
    agent = loader.load_agent(launch.agent, settings, model=launch.model, journal=journal)
    if not launch.skills:
        return agent
    from ..toolkits.skills import require_skills
    from ..toolkits.skills.library import add_skills

    return add_skills(agent, require_skills(launch.skills))


def _add_mcp_tools(agent: Agent[Any], config_path: str) -> Agent[Any]:
    from ..toolkits.mcp import from_config

    servers = from_config(config_path, taken=agent.config.tools)
    return agent.using(extra_tools=click.get_current_context().with_resource(servers))
