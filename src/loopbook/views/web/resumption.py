"""What the page offers for continuing a run: a button, a command, or both."""

from typing import Any

from ..._internal.clock import get_clock
from ...journal import Journal
from ...journal.run import Pending, Run
from ...runtime.resume_options import ResumeOptions
from ...runtime.service import ResumeState, RunService
from ..commands import (
    AGENT_PLACEHOLDER,
    add_agent_options,
    format_command,
    list_agent_options,
    suggest_limit_option,
    suggest_limits,
)
from .data import JsonObject


def describe_resumption(service: RunService, run: Run[Any]) -> JsonObject | None:
    """Return None for the run of a sub-agent, which continues with its top-level run."""
    if run.view.started.parent:
        return None
    state = service.get_resume_state(run)
    is_idle = state in (ResumeState.NEEDS_RESUME, ResumeState.NEEDS_AGENT, ResumeState.CANCELLED)
    can_resume = service.can_resume(run)
    return {
        "id": run.id,
        "status": run.status,
        "reason": run.reason,
        "is_stalled": is_idle and all(map(has_expired, run.list_decidable_items())),
        "can_resume": can_resume,
        "can_send": can_resume and run.view.configured is not None,
        "limits": suggest_limits(run),
        "command": format_resume_command(service.journal, run, ResumeOptions()),
    }


def has_expired(item: Pending) -> bool:
    return item.expires_at is not None and item.expires_at <= get_clock().time()


def format_resume_command(journal: Journal, run: Run[Any], options: ResumeOptions, needs_agent: bool = False) -> str:
    """Return the command that does what `RunService.resume(run, options)` would. `needs_agent` adds `--agent`."""
    common_options = ["--journal", journal.location]
    if needs_agent and not any(word.startswith("--agent=") for word in list_agent_options(journal, run)):
        common_options.insert(0, AGENT_PLACEHOLDER)
    if options.fork:
        words = list_agent_options(journal, run)
        if options.model:
            words = [word for word in words if not word.startswith("--model=")] + [f"--model={options.model}"]
        if options.message is not None:
            words.append(f"--message={options.message}")
        if options.fork.prompt is not None:
            words.append(f"--prompt={options.fork.prompt}")
        return format_command("fork", words + common_options, [run.id, str(options.fork.step)])
    words = add_agent_options(journal, run, suggest_limit_option(run)) + common_options
    if options.message is None:
        return format_command("resume", words, [run.id])
    return format_command("send", words, [run.id, options.message])
