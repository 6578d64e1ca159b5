"""Shorthands for the events of a run, for tests of the reducer and the planner."""

from loopbook import Usage
from loopbook.core import events as ev
from loopbook.core.messages import Call
from loopbook.core.state import fold_events

REQUEST = ev.Requested("host:model", 1, "digest")
CANCEL = ev.Cancelled("ada")


def build_state(*items):
    """Fold a `started` event and `items`, each of which is an event or a list of events."""
    events = [event for item in items for event in (item if isinstance(item, list) else [item])]
    return fold_events("r", [ev.Started("agent", "prompt"), *events])


def reply(*tool_names, text="", **fields):
    """A request and its reply, which calls the tools `tool_names`."""
    calls = tuple(Call(f"id-{position}", name, "{}") for position, name in enumerate(tool_names, 1))
    fields.setdefault("usage", Usage(100, 10))
    return [REQUEST, ev.Replied(text, calls=calls, **fields)]


def start_call(effect="write", position=1, step=1, child=None):
    return ev.CallStarted(step, position, "tool", effect, child)


def finish_call(text="ok", position=1, step=1, **fields):
    return ev.CallFinished(step, position, "tool", text, **fields)


def ask(kind, position=1):
    return ev.Asked(1, position, "tool", f"r:{position}", kind)


def decide(verdict, text="", position=1):
    return ev.Decided(f"r:{position}", verdict, "ada", text)
