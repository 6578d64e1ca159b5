"""The `loopbook` commands that continue a run, as the terminal and the web page suggest them."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from ..agents import list_redacted_settings
from ..journal import Journal
from ..journal.lookup import RunLookup
from ..journal.run import Run
from ..runtime.service import Continuer, RunService

AGENT_PLACEHOLDER = "--agent=FILE.py:NAME"
_LIMIT_NAMES = {"step_limit": "steps", "token_limit": "tokens", "cost_limit": "cost", "time_limit": "seconds"}


def format_command(name: str, options: Sequence[str], arguments: Sequence[str]) -> str:
    """Return a `loopbook` command that can be pasted into a shell."""
    if any(argument.startswith("-") for argument in arguments):
        return shlex.join(["loopbook", name, *options, "--", *arguments])
    return shlex.join(["loopbook", name, *arguments, *options])


def add_agent_options(journal: Journal, run: Run[Any], options: Sequence[str]) -> list[str]:
    """Return `options`, and those that a command needs to build the agent of `run` unless a worker does that."""
    is_for_workers = RunService(journal).get_continuation(run).successor is Continuer.WORKER
    if is_for_workers and "--wrap-up" not in options:  # a wrap-up is never queued
        return list(options)
    return [*options, *list_agent_options(journal, run)]


def list_agent_options(journal: Journal, run: Run[Any]) -> list[str]:
    launch = RunLookup(journal).find_origin(run).launch
    if launch is None:
        return [AGENT_PLACEHOLDER]
    if not journal.is_shared:
        return [f"--set={name}={launch.settings[name]}" for name in list_redacted_settings(launch.settings)]
    # Code named in a shared journal is not imported, so the user reads the whole launch and passes it explicitly.
    return [
        f"--agent={launch.agent}",
        *(f"--model={model}" for model in launch.model),
        *(f"--set={name}={value}" for name, value in launch.settings.items()),
        *(f"--mcp={path}" for path in launch.mcp),
        *(f"--skills={path}" for path in launch.skills),
    ]


def suggest_limits(run: Run[Any]) -> dict[str, float]:
    """If a limit stopped `run`, return its name with twice the largest of its figures."""
    name = _LIMIT_NAMES.get(run.reason_code or "")
    exceeded = run.view.ended.exceeded_limit if run.view.ended else None
    if name is None or exceeded is None:
        return {}
    limit = 2 * max(exceeded.limit, exceeded.used, exceeded.required)
    return {name: math.ceil(limit * 100) / 100 if name == "cost" else math.ceil(limit)}


def suggest_limit_option(run: Run[Any]) -> list[str]:
    """Return `suggest_limits(run)` as an option and its value."""
    words = []
    for name, limit in suggest_limits(run).items():
        words += [f"--{name}", f"{limit:.2f}" if name == "cost" else str(limit)]
    return words
