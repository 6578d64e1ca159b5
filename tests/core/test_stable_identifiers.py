"""Values that journals and remote systems already hold. They derive from names in the code, and must never change."""

from typing import get_args

import msgspec
import pytest

from loopbook import Agent, Limits, ToolContext, tool
from loopbook.core import events
from loopbook.core.state import fold_events
from loopbook.evals import Task, evaluate
from loopbook.evals.store import find_plan
from loopbook.testing import ScriptedModel, call

FORMAT_1_EVENT_FIELDS = {
    "started": "agent text media history system deps parent handoff launch",
    "resumed": "limits revive launch limit_changes",
    "configured": "endpoints system tools result_chars",
    "forked": "source step",
    "ended": "status reason",
    "sent": "text media key",
    "nudged": "text cause",
    "requested": "model messages sha256 summary",
    "request_failed": "error cause retry_in window usage cost",
    "replied": "text reasoning calls stop detail usage cost protocol native continuation",
    "compacted": "method view tokens_before tokens_after",
    "call_cleared": "step position tool arguments",
    "call_started": "step position tool effect child",
    "call_paused": "step position tool status reason",
    "call_finished": "step position tool text media is_error traceback final edited",
    "asked": "step position tool id about detail arguments",
    "decided": "id verdict by text",
    "steered": "text by",
    "cancelled": "by",
}
EVENT_TYPES_BY_TAG = {event_type.__struct_config__.tag: event_type for event_type in get_args(events.Event)}


@pytest.mark.parametrize("tag", FORMAT_1_EVENT_FIELDS)
def test_event_keeps_its_stored_tag_and_field_names(tag):
    event_type = EVENT_TYPES_BY_TAG[tag]
    stored_names = {field.encode_name for field in msgspec.structs.fields(event_type)}
    assert event_type.kind == tag
    assert stored_names >= {"at", *FORMAT_1_EVENT_FIELDS[tag].split()}


def test_key_derivation_is_unchanged():
    state = fold_events("order-7", [events.Started("agent", "Pay.", at=1_800_000_000.5)])
    assert state.derive_key(3, 2) == "a7ee81047d7dd598373b92d5cb6ca258"


def test_idempotency_key_derives_from_the_step_and_position_of_the_call():
    def pay(context: ToolContext):
        return context.key

    run = Agent(ScriptedModel([call("pay"), call("pay")], "Paid."), tools=[pay]).run("Pay.")
    assert [tool_call.result for tool_call in run.calls] == [run.view.derive_key(1, 1), run.view.derive_key(1, 2)]


def test_eval_digests_are_unchanged(journal):
    @tool(effect="read")
    def get_stock(sku: str, warehouse: int = 1):
        """Return the stock of one article."""

    agent = Agent(ScriptedModel(then="7"), tools=[get_stock], system="Count.", name="clerk", limits=Limits(steps=9))
    evaluate(agent, [Task("How many?", contains=["7"])], id="pinned")
    assert find_plan(journal, "pinned").digests == {
        "name": "011d10d69a0aaec2",
        "model": "ebd9da342a5b7475",
        "system prompt": "079befdb7971f7f4",
        "tools": "41e6804feffa4872",
        "limits": "b28abd57436fcd20",
        "file, folder or --set values": "dc937b59892604f5",
    }
