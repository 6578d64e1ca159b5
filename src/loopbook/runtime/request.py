"""What a caller asks of a run: to start it, to resume it, or to send it a message."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import msgspec

from ..core.events import Launch, Sent, Started
from ..core.limits import Limits
from ..core.messages import escape_surrogates
from ..core.metadata import validate_metadata
from ..core.prompts import Content, Prompt, parse_content, parse_prompt
from ..core.sink import Watcher
from ..errors import UsageError, check_argument_type
from ..journal.ids import generate_run_id, validate_run_id
from ..tools.json_text import encode_input


class StreamConsumer(Protocol):
    """The reader of a run's stream, whose pace limits the run's."""

    @property
    def is_behind(self) -> bool:
        """Whether so many events are unread that no further step may start."""

    @property
    def has_left(self) -> bool:
        """Whether it has dropped the stream, so that the run is about to be interrupted."""

    async def wait_until_caught_up(self) -> None: ...


@dataclass(frozen=True)
class RunRequest:
    id: str
    started: Started | None = None  # creates the run, unless it exists
    sent: Sent | None = None
    limits: Limits | None = None
    revive: bool = False  # continue even if the run was cancelled
    wrap_up: bool = False
    parent_updated_at: float = math.inf  # for a sub-agent: when its parent last recorded an event about it
    launch: Launch | None = None  # if the command line now builds the agent differently
    watchers: Sequence[Watcher] = ()  # of this run and its sub-agents
    consumer: StreamConsumer | None = None  # likewise
    is_input_checked: bool = False  # the text of `started` or `sent` has passed the agent's `check_input`
    resources: object = None  # replaces the agent's own
    run_key: int | None = None  # if set, a run that has reused the id of this deleted one is not found

    @classmethod
    def start(
        cls,
        agent: str,
        prompt: Prompt,
        id: str | None,
        deps: Any,
        launch: Launch | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> RunRequest:
        text, media, history, system = parse_prompt(prompt)
        started = Started(
            agent,
            text,
            media,
            history,
            system,
            _validate_deps(deps),
            launch=launch,
            metadata=validate_metadata(metadata),
        )
        return cls(generate_run_id() if id is None else validate_run_id(id), started)

    @classmethod
    def resume(cls, id: str, limits: Limits | None = None, wrap_up: bool = False) -> RunRequest:
        check_argument_type(limits, Limits | None, "limits", "a Limits, such as Limits(steps=100)")
        return cls(validate_run_id(id), limits=limits, revive=True, wrap_up=wrap_up)

    @classmethod
    def send(cls, id: str, message: Content, deps: Any = None) -> RunRequest:
        return cls(validate_run_id(id), sent=Sent(*parse_content(message), deps=_validate_deps(deps)))

    def with_resources(self, resources: object) -> RunRequest:
        return self if resources is None else replace(self, resources=resources)

    def check_needs_no_model(self) -> None:
        """Raise `UsageError` unless a workflow can serve this request."""
        if self.sent or self.wrap_up or (self.started and (self.started.history or self.started.media)):
            raise UsageError(
                f"Run {self.id} is a workflow's, so it takes neither messages nor a wrap-up. Use `Journal.emit`."
            )

    def check_same_task(self, stored: Started) -> None:
        """Starting an existing run continues it. Raise `UsageError` if it was started with other arguments."""
        if self.started is None or self.started is stored:
            return
        if difference := _describe_difference(self.started, stored):
            raise UsageError(
                f"Run {self.id} was started with {difference}. To add a message to it use `send`; "
                "to start a new run choose another id."
            )


def _describe_difference(requested: Started, stored: Started) -> str | None:
    if requested.agent != stored.agent:
        return f"the agent {stored.agent!r}"
    is_same_history = [message.text for message in requested.history] == [message.text for message in stored.history]
    if (requested.text, requested.media) != (stored.text, stored.media) or not is_same_history:
        return "another prompt"
    if requested.deps not in (None, stored.deps):
        return "other deps"
    if requested.metadata and requested.metadata != stored.metadata:
        return "other metadata"
    if requested.launch and stored.launch and requested.launch.settings != stored.launch.settings:
        return "other --set values"
    return None


def _validate_deps(deps: Any) -> Any:
    """Return a copy of `deps`. Raises `UsageError` if they are too large, or a resume would read other values."""
    if deps is None:
        return None
    try:
        copied_deps = _copy_json_value(deps, "deps")
        encode_input(copied_deps, "deps", msgspec.json.encode)
    except RecursionError:
        raise UsageError("deps must be JSON, but they are nested too deeply or refer to themselves.") from None
    return copied_deps


def _copy_json_value(value: Any, path: str) -> Any:
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is str and escape_surrogates(value) == value:
        return value
    if type(value) is list:
        return [_copy_json_value(item, f"{path}[{index}]") for index, item in enumerate(value)]
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _copy_json_value(item, f"{path}[{key!r}]") for key, item in value.items()}
    raise UsageError(
        f"deps must be JSON, but {path}, of type {type(value).__name__}, would not come back unchanged. Use dicts with "
        "string keys, lists, strings, finite numbers, booleans and None. Pass clients and secrets as `resources`."
    )
