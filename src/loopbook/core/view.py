"""The read-only interface to a run's state, for watchers, hooks, toolkits and views."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, overload

from . import events as ev
from .limits import Limits
from .messages import Call, Message, Usage
from .state import RunState
from .tool_calls import ToolCallState


class ReadOnlyList[Item](Sequence[Item]):
    """A list without its mutating methods. Unlike a tuple, it costs nothing to create."""

    __slots__ = ("_items",)

    def __init__(self, items: list[Item]) -> None:
        self._items = items

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Item]:
        return reversed(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


class RunView:
    """The current state of one run, without its sub-agents. It follows the run, and cannot change it.

    A watcher receives it as its first argument. The attribute `id` is the id of the run.
    """

    __slots__ = ("_state",)

    def __init__(self, state: RunState) -> None:
        self._state = state

    def __repr__(self) -> str:
        return f"<RunView {self.id}>"

    @property
    def id(self) -> str:
        """The id of the run."""
        return self._state.id

    @property
    def events(self) -> Sequence[ev.Event]:
        """All events so far. The index of an event is its `seq`."""
        return ReadOnlyList(self._state.events)

    @property
    def started(self) -> ev.Started:
        """The first event, with the prompt, the agent's name, `deps` and the parent's id."""
        return self._state.started

    @property
    def deps(self) -> Any:
        """A copy of the current `deps`: those of the start, or of the latest `send` to the run or an ancestor."""
        return self._state.lifecycle.load_deps()

    @property
    def metadata(self) -> Mapping[str, str]:
        """The labels that the run was started with."""
        return MappingProxyType(self._state.lifecycle.metadata)

    @property
    def ended(self) -> ev.Ended | None:
        """How the run last ended, or None if it has been resumed since."""
        return self._state.lifecycle.ended

    @property
    def next_ending(self) -> ev.Ended | None:
        """How the run is about to end, if the outcome of the last request ends it."""
        return self._state.turn.next_ending

    @property
    def cancelled(self) -> ev.Cancelled | None:
        """The cancellation that is in force, if any."""
        return self._state.lifecycle.cancelled

    @property
    def forked(self) -> ev.Forked | None:
        """Where the run was forked from, or None if it is not a fork."""
        return self._state.lifecycle.forked

    @property
    def launch(self) -> ev.Launch | None:
        """How the command line built the agent, or None if a program started the run."""
        return self._state.lifecycle.launch

    @property
    def configured(self) -> ev.Configured | None:
        """The current models, system prompt and tools, or None before the first request."""
        return self._state.requests.configuration

    @property
    def enabled_tool_names(self) -> Sequence[str] | None:
        """The names of the tools of the current step, or None if they are all of the agent's tools."""
        return self._state.enabled_tool_names

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation, with nothing truncated or compacted."""
        return ReadOnlyList(self._state.conversation.messages)

    @property
    def user_message_indexes(self) -> Sequence[int]:
        """The indexes in `messages` of prompts and steering messages, which excludes loopbook's own feedback."""
        return ReadOnlyList(self._state.conversation.user_message_indexes)

    @property
    def user_results(self) -> Mapping[int, Call]:
        """The calls whose results are a person's answer or denial reason, by the index of the result in `messages`."""
        return MappingProxyType(self._state.conversation.user_results)

    @property
    def pinned_chars(self) -> Mapping[int, int]:
        """The length of the instructions at the start of a result, by the index of the result in `messages`."""
        return MappingProxyType(self._state.conversation.pinned_chars)

    @property
    def prompt_index(self) -> int:
        """The index in `messages` of the latest prompt."""
        return self._state.conversation.prompt_index

    @property
    def answer(self) -> str | None:
        """The answer that the model has proposed. It is final when the run is done."""
        return self._state.conversation.answer

    @property
    def calls(self) -> Sequence[ToolCallState]:
        """All tool calls, in order."""
        return ReadOnlyList(self._state.calls.all)

    @property
    def open_calls(self) -> Sequence[ToolCallState]:
        """The calls of the last reply, until each of them has a result."""
        return ReadOnlyList(self._state.calls.open)

    @property
    def request_seqs(self) -> Sequence[int]:
        """The `seq` of each `requested` event."""
        return ReadOnlyList(self._state.requests.seqs)

    @property
    def last_request(self) -> ev.Requested | None:
        """The latest request to a model, or None before the first."""
        return self._state.requests.latest

    @property
    def steps(self) -> int:
        """The number of model replies, not counting summaries."""
        return self._state.ledger.step_count

    @property
    def usage(self) -> Usage:
        """The tokens of all requests."""
        return self._state.ledger.usage

    @property
    def cost(self) -> float | None:
        """US dollars, or None if the cost of any request is unknown."""
        return self._state.ledger.cost

    @property
    def seconds(self) -> float:
        """The time for which a process has worked on the run."""
        return self._state.lifecycle.active_seconds

    def get_call(self, step: int, position: int) -> ToolCallState:
        """Return the call at `position` (from 1) in the reply of `step`. Raises `KeyError` if there is none."""
        return self._state.calls.get((step, position))

    def get_instructions_digest(self, name: str) -> str | None:
        """Return the digest of the latest pinned instructions `name` in the conversation, or None if there are none."""
        instructions = self._state.conversation.instructions.get(name)
        return instructions.digest if instructions else None

    def get_source_event(self, message_index: int) -> ev.Event:
        """Return the event that added `messages[message_index]`. Raises `IndexError` if there is no such message."""
        return self._state.events[self._state.conversation.source_seqs[message_index]]

    def derive_key(self, *parts: object) -> str:
        """Return an identifier for `parts` that no other run shares. `ToolContext.key` is that of (step, position)."""
        return self._state.derive_key(*parts)

    def resolve_limits(self, agent_limits: Limits) -> Limits:
        """Return the limits in force: `agent_limits`, with the changes that were made when the run was resumed."""
        return self._state.lifecycle.resolve_limits(agent_limits)


def iter_history(run_id: str, events: Iterable[ev.Event]) -> Iterator[tuple[RunView, ev.Event]]:
    """Yield each of `events` with a view of the run just after it, as a watcher would have received them."""
    state = RunState(run_id)
    view = RunView(state)
    for event in events:
        state.apply(event)
        yield view, event
