"""What the commands that run a worker have in common: loading several agents, and the log."""

import logging
import sys
from dataclasses import replace
from typing import Any

import msgspec

from ..agent import Agent
from ..console.text import escape_control_characters
from ..core.sink import Watcher
from ..errors import UsageError
from ..runtime.worker import logger
from .launcher import Launcher


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def load_agents(launcher: Launcher, specs: tuple[str, ...]) -> tuple[list[Agent[Any]], tuple[Watcher, ...]]:
    """Return the agent of each spec, and the watchers for all their runs."""
    agents: list[Agent[Any]] = []
    watchers: tuple[Watcher, ...] = ()
    for spec, settings in _distribute_settings(specs, launcher.settings):
        # All agents share the tracing watcher of the first.
        session = replace(launcher, spec=spec, settings=settings, trace=launcher.trace and not agents).start_session()
        limits = msgspec.structs.replace(session.agent.config.limits, **launcher.limit_changes)
        agents.append(session.agent.using(limits=limits))
        watchers = watchers or session.watchers
    return agents, watchers


def _distribute_settings(specs: tuple[str, ...], settings: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """Pair each spec with its settings: those without a prefix, overridden by those with the prefix `SPEC.`."""
    settings_by_prefix: dict[str, dict[str, str]] = {spec.replace("-", "_"): {} for spec in ("", *specs)}
    for key, value in settings.items():
        prefix, _, name = key.rpartition(".")
        if prefix not in settings_by_prefix:
            raise UsageError(f"--set {key} names none of the agents: {', '.join(specs)}.")
        settings_by_prefix[prefix][name] = value
    return [(spec, settings_by_prefix[""] | settings_by_prefix[spec.replace("-", "_")]) for spec in specs]


def configure_logging(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(message)s"))
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(level)
