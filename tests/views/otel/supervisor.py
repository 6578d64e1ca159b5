"""A supervisor agent with one sub-agent and known token counts, and the span tree that it produces."""

from loopbook import Agent, Price, Usage, tool
from loopbook.testing import Reply, ScriptedModel, call

PRICE = Price(input=3, output=15, cache_read=0.3)
CHAT_SPAN = ("chat scripted", [])
WORKER_TREE = ("invoke_agent worker", [CHAT_SPAN, CHAT_SPAN, ("execute_tool inspect", [])])
EXPECTED_TREE = [
    (
        "invoke_agent supervisor",
        [CHAT_SPAN, CHAT_SPAN, ("execute_tool fail", []), ("execute_tool worker", [WORKER_TREE])],
    )
]


@tool(effect="read")
def fail() -> str:
    raise ValueError("PRIVATE error")


def build_supervisor(*watchers, approval=False):
    @tool(effect="read", approval=approval)
    def inspect(target: str) -> str:
        return "PRIVATE result"

    worker_model = ScriptedModel(
        Reply(calls=[call("inspect", target="PRIVATE argument")], usage=Usage(100, 1)),
        Reply("PRIVATE report", usage=Usage(200, 2)),
        price=PRICE,
    )
    supervisor_model = ScriptedModel(
        Reply(calls=[call("worker", task="PRIVATE task"), call("fail")], usage=Usage(1_010, 5, 1_000)),
        Reply("PRIVATE answer", reasoning="PRIVATE thought", usage=Usage(2_000, 20)),
        price=PRICE,
    )
    worker = Agent(worker_model, name="worker", tools=[inspect])
    return Agent(supervisor_model, name="supervisor", tools=[worker.as_tool(), fail], watchers=watchers)


def build_tree(spans, root_id=None):
    """Convert (id, parent id, name) tuples to sorted (name, children) tuples."""
    return sorted((name, build_tree(spans, span_id)) for span_id, parent_id, name in spans if parent_id == root_id)
